//! Seeded property tests that attack the verdict through the loader: no layout of the input may hide a regression, and
//! none may invent one.

use super::*;
use crate::load::tests::file;
use crate::load::{self, Bytes};

const SEED_COUNT: usize = 8;
const ROW_COUNT: usize = 30;
const CASE_COUNT: u64 = 600;

type Rows = Vec<(usize, f64)>;

/// One side: for each of two variants (tasks, algorithms or launches), the run of each seed.
type Variants = [Vec<RunData>; 2];

#[derive(Clone)]
struct RunData {
    rows: Rows,
    is_worse: bool,
    /// What stands in its directory in place of the log.
    replacement: Option<(&'static str, &'static str)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    TaskDirectories,
    /// The second variant is a later launch of the new side. The baseline has only the first.
    StaleLaunchDirectories,
    StaleLaunchInOneFile,
    AlgorithmsInConfig,
    AlgorithmsInPath,
    MixedMetrics,
    LabelColumn {
        name: &'static str,
        values: [&'static str; 2],
        is_interleaved: bool,
    },
}

fn choose_layout(random: &mut Random) -> Layout {
    let labels = [("env", ["reach", "walk"]), ("optimizer", ["adam", "sgd"]), ("lr", ["0.001", "0.01"])];
    let (name, values) = labels[random.below(labels.len())];
    let label_column = Layout::LabelColumn { name, values, is_interleaved: random.below(2) == 0 };
    let layouts = [
        Layout::TaskDirectories,
        Layout::StaleLaunchDirectories,
        Layout::StaleLaunchInOneFile,
        Layout::AlgorithmsInConfig,
        Layout::AlgorithmsInPath,
        Layout::MixedMetrics,
        label_column,
        label_column,
    ];
    layouts[random.below(layouts.len())]
}

fn create_healthy_side(random: &mut Random) -> Variants {
    let mut create_run = || {
        let level = 100.0 + 3.0 * random.normal();
        let create_row = |row: usize| (1000 * row, level * (row as f64 / 8.0).min(1.0) + random.normal());
        RunData { rows: (0..=ROW_COUNT).map(create_row).collect(), is_worse: false, replacement: None }
    };
    [(); 2].map(|()| (0..SEED_COUNT).map(|_| create_run()).collect())
}

/// Makes one variant clearly worse: every run by 30%, every run over its last third, or some runs entirely.
fn inject_regression(side: &mut Variants, random: &mut Random) {
    let (factor, first_row, run_count) = match random.below(3) {
        0 => (0.7, 0, SEED_COUNT),
        1 => (0.4, 2 * ROW_COUNT / 3, SEED_COUNT),
        _ => (0.05, 0, 1 + random.below(SEED_COUNT / 2)),
    };
    for run in side[random.below(2)].iter_mut().rev().take(run_count) {
        run.rows[first_row..].iter_mut().for_each(|(_, value)| *value *= factor);
        run.is_worse = true;
    }
}

/// Removes or spoils data. On the new side it hits the worse runs, or two arbitrary runs if there are none.
fn damage_input([baseline, new]: &mut [Variants; 2], random: &mut Random) {
    if random.below(4) == 0 {
        for (_, value) in baseline.iter_mut().chain(&mut *new).flatten().flat_map(|run| &mut run.rows) {
            *value = if random.below(15) == 0 { f64::NAN } else { *value };
        }
    }
    if random.below(4) == 0 {
        let aborted_count = 1 + random.below(5);
        let row_count = 3 + random.below(ROW_COUNT / 2);
        baseline.iter_mut().flat_map(|runs| &mut runs[..aborted_count]).for_each(|run| run.rows.truncate(row_count));
    }
    let has_regression = new.iter().flatten().any(|run| run.is_worse);
    let kind = random.below(14);
    let is_target = |(index, run): &(usize, &mut RunData)| run.is_worse || (!has_regression && *index < 2);
    for (_, run) in new.iter_mut().flatten().enumerate().filter(is_target) {
        let late_rows = &mut run.rows[2 * ROW_COUNT / 3..];
        match kind {
            0 => late_rows.iter_mut().for_each(|(_, value)| *value = f64::NAN),
            1 => run.rows.truncate(2 * ROW_COUNT / 3),
            2 => run.rows.clear(),
            3 => run.replacement = Some(("stderr.log", "Traceback (most recent call last):\n")),
            4 => run.replacement = Some(("progress.csv", "\u{feff}tick,eval/return\n1,2\n2,3\n")),
            5 => run.replacement = Some(("events.out.tfevents.1", "version https://git-lfs.github.com/spec/v1\n")),
            6 => run.replacement = Some(("returns.csv", "1,2\n2,3\n")),
            _ => {}
        }
    }
}

fn format_rows(rows: &Rows) -> String {
    rows.iter().map(|(step, value)| format!("{step},{value}\n")).collect()
}

fn write_side(side: &Variants, layout: Layout, is_new: bool) -> Vec<Bytes> {
    let mut files: Vec<Bytes> = Vec::new();
    let mut table_rows = Vec::new();
    for (variant, runs) in side.iter().enumerate() {
        for (seed, run) in runs.iter().enumerate() {
            let name = ["alpha", "beta"][variant];
            let (directory, metric) = match layout {
                Layout::StaleLaunchDirectories | Layout::StaleLaunchInOneFile if variant == 1 && !is_new => continue,
                Layout::TaskDirectories => (format!("{name}/seed_{seed}"), METRIC),
                Layout::StaleLaunchDirectories => (format!("seed_{seed}/PPO_{}", variant + 1), METRIC),
                Layout::StaleLaunchInOneFile => (format!("seed_{seed}"), METRIC),
                Layout::AlgorithmsInConfig => (format!("job{}", 2 * seed + variant), METRIC),
                Layout::AlgorithmsInPath => {
                    (format!("Hopper-v4__{name}__{seed}__{}", 1_700_000_000 + seed + 50 * usize::from(is_new)), METRIC)
                }
                Layout::MixedMetrics => (format!("{name}/seed_{seed}"), ["reward", "success"][variant]),
                Layout::LabelColumn { values, .. } => {
                    let rows = run.rows.iter().filter(|_| run.replacement.is_none());
                    table_rows.extend(
                        rows.map(|(step, value)| (*step, format!("{step},{},{seed},{value}\n", values[variant]))),
                    );
                    continue;
                }
            };
            if let Some((file_name, content)) = run.replacement {
                files.push(file(&format!("{directory}/{file_name}"), content));
                continue;
            }
            let log = file(&format!("{directory}/progress.csv"), format!("step,{metric}\n{}", format_rows(&run.rows)));
            match files.iter_mut().find(|earlier| earlier.name == log.name) {
                Some(earlier) => earlier.bytes.extend(log.bytes),
                None if run.rows.is_empty() => continue,
                None => files.push(log),
            }
            if layout == Layout::AlgorithmsInConfig {
                files.push(file(
                    &format!("{directory}/config.json"),
                    format!(r#"{{"algo": "{name}", "seed": {seed}}}"#),
                ));
            }
        }
    }
    if let Layout::LabelColumn { name, is_interleaved, .. } = layout {
        if is_interleaved {
            table_rows.sort_by_key(|&(step, _)| step);
        }
        let body: String = table_rows.into_iter().map(|(_, row)| row).collect();
        files.push(file("results.csv", format!("step,{name},seed,{METRIC}\n{body}")));
    }
    files
}

/// None if the comparison is refused. Unreadable files do not stop it, as in the viewer.
fn compare_case(seed: u64, has_regression: bool) -> (Layout, Option<Comparison>) {
    let random = &mut Random(seed);
    let layout = choose_layout(random);
    let mut sides = [create_healthy_side(random), create_healthy_side(random)];
    if has_regression {
        inject_regression(&mut sides[1], random);
    }
    damage_input(&mut sides, random);
    if matches!(layout, Layout::StaleLaunchDirectories | Layout::StaleLaunchInOneFile) {
        // An extra launch that left nothing, or only part of a shared directory, cannot be known of.
        for run in sides[1].iter_mut().flatten().filter(|run| run.rows.is_empty() || run.replacement.is_some()) {
            run.rows = vec![(0, 0.0), (1000, 5.0), (2000, 9.0)];
            run.replacement = run.replacement.filter(|_| layout == Layout::StaleLaunchDirectories);
        }
    }
    let [baseline, new] =
        [0, 1].map(|side| load::load(&write_side(&sides[side], layout, side == 1), &Default::default()).runs);
    (layout, compare(&baseline, &new, &Options { verdict_only: true, ..Options::default() }).ok())
}

#[test]
fn disguised_regression_never_succeeds() {
    let (mut regressed_count, mut false_passes) = (0, Vec::new());
    for seed in 0..CASE_COUNT {
        let (layout, Some(result)) = compare_case(seed, true) else { continue };
        if result.verdict.exit_code() == 0 {
            false_passes.push(format!("seed {seed}, {layout:?}: {} {}", result.reason, result.scope));
        }
        regressed_count += u64::from(result.verdict == Verdict::Regressed);
    }
    println!("regressed: {regressed_count} of {CASE_COUNT}");
    assert!(false_passes.is_empty(), "{false_passes:#?}");
    assert!(regressed_count > CASE_COUNT / 6, "{regressed_count}");
}

#[test]
fn disguised_unchanged_data_regresses_within_the_stated_rate() {
    let verdicts: Vec<Verdict> =
        (0..CASE_COUNT).filter_map(|seed| Some(compare_case(seed, false).1?.verdict)).collect();
    let count_of = |verdict| verdicts.iter().filter(|&&other| other == verdict).count() as u64;
    println!("regressed: {}, pass: {} of {CASE_COUNT}", count_of(Verdict::Regressed), count_of(Verdict::Pass));
    assert!(count_of(Verdict::Regressed) <= CASE_COUNT / 20);
    // A rule that refused everything would satisfy both properties.
    assert!(count_of(Verdict::Pass) > CASE_COUNT / 3, "{}", count_of(Verdict::Pass));
}
