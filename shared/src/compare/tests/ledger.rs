//! Input that is excluded, unread or ambiguous, from files to the verdict.

use super::*;
use crate::load::tests::{file, zip_of};
use crate::load::{self, Bytes};
use crate::report;

fn format_table(run: &Run) -> String {
    let rows: String = run.series[0].points().map(|(step, value)| format!("{step},{value}\n")).collect();
    format!("step,{METRIC}\n{rows}")
}

/// A log for each of six seeds, with `{}` in `pattern` replaced by the seed. `noise_seed` makes the sides differ.
fn write_runs(pattern: &str, noise_seed: u64, level: f64) -> Vec<Bytes> {
    let write_run =
        |seed: u64| file(&pattern.replace("{}", &seed.to_string()), format_table(&learner(noise_seed + seed, level)));
    (0..6).map(write_run).collect()
}

fn write_baseline() -> Vec<Bytes> {
    write_runs("seed_{}/progress.csv", 0, 100.0)
}

fn write_healthy() -> Vec<Bytes> {
    write_runs("seed_{}/progress.csv", 50, 100.0)
}

fn compare_with(baseline: &[Bytes], new: &[Bytes], reading: &load::Options, options: &Options) -> Comparison {
    compare(&load::load(baseline, reading).runs, &load::load(new, reading).runs, options).unwrap()
}

fn compare_files(baseline: &[Bytes], new: &[Bytes]) -> Comparison {
    compare_with(baseline, new, &Default::default(), &Options::default())
}

#[track_caller]
fn assert_inconclusive(result: &Comparison, input: &str, option: &str) {
    assert_eq!(result.verdict, Verdict::Inconclusive, "{}", result.reason);
    assert_says(&result.reason, input);
    assert_says(&result.next_step, option);
}

fn list_task_verdicts(result: &Comparison) -> Vec<String> {
    result.tasks.iter().map(|task| format!("{} {}", task.name.as_deref().unwrap_or(""), task.verdict.name())).collect()
}

#[test]
fn launches_give_a_verdict_only_if_they_agree() {
    let compare_levels = |first, second| {
        let new = [
            write_runs("seed_{}/PPO_1/progress.csv", 50, first),
            write_runs("seed_{}/PPO_2/progress.csv", 100, second),
        ];
        compare_files(&write_baseline(), &new.concat())
    };
    assert_eq!(compare_levels(100.0, 100.0).verdict, Verdict::Pass);
    assert_eq!(compare_levels(50.0, 40.0).verdict, Verdict::Regressed);
    assert_inconclusive(&compare_levels(100.0, 0.0), "seed_0/PPO_1 and seed_0/PPO_2", "--runs");
    assert_inconclusive(&compare_levels(0.0, 100.0), "launch 2 of 2 gives `pass`", "--runs");
    assert_inconclusive(&compare_levels(100.0, 86.0), "launch 1 of 2 gives `pass`", "--runs");
}

#[test]
fn runs_of_one_seed_are_grouped_by_config_or_path() {
    let write_side = |noise_seed: u64, level, has_config: bool| {
        let mut files = Vec::new();
        for (algorithm, level, noise_seed) in [("ppo", 100.0, noise_seed), ("sac", level, noise_seed + 10)] {
            let directory = format!("Ant-v4__{algorithm}__{{}}__17000000{noise_seed}");
            files.extend(write_runs(&format!("{directory}/progress.csv"), noise_seed, level));
            let create_config = |seed: u64| {
                let config = format!(r#"{{"algo": "{algorithm}", "seed": {seed}, "gpu": {}}}"#, seed % 2);
                file(&format!("{}/config.json", directory.replace("{}", &seed.to_string())), config)
            };
            files.extend((0..6).filter(|_| has_config).map(create_config));
        }
        files
    };
    let by_config = compare_files(&write_side(10, 100.0, true), &write_side(50, 60.0, true));
    assert_eq!(list_task_verdicts(&by_config), ["algo=ppo pass", "algo=sac regressed"]);
    let by_path = compare_files(&write_side(10, 100.0, false), &write_side(50, 60.0, false));
    assert_eq!(list_task_verdicts(&by_path), ["Ant-v*__ppo__*__* pass", "Ant-v*__sac__*__* regressed"]);
    assert!(!codes(&by_path).contains(&"seed-duplicated"));
    let without_sac = compare_files(&write_side(10, 100.0, true), &write_side(50, 60.0, true)[..12]);
    assert_inconclusive(&without_sac, "on algo=sac, the new side has no run of this group", "--runs");
}

#[test]
fn each_task_has_its_own_metric() {
    let write_side = |noise_seed: u64, level, name: &str| {
        let mut renamed = write_runs("push/seed_{}/progress.csv", noise_seed + 10, level);
        for log in &mut renamed {
            log.bytes = String::from_utf8_lossy(&log.bytes).replace(METRIC, name).into_bytes();
        }
        [write_runs("walk/seed_{}/progress.csv", 0, 100.0), renamed].concat()
    };
    let result = compare_files(&write_side(0, 100.0, "success"), &write_side(50, 50.0, "success"));
    assert_eq!(list_task_verdicts(&result), ["push regressed", "walk identical"]);
    assert_eq!(result.metric.as_deref(), Some("success"));
    let unknown = compare_files(&write_side(0, 100.0, "height"), &write_side(50, 50.0, "height"));
    assert_inconclusive(&unknown, "On push", "--metric");
}

#[test]
fn directory_without_a_log_fails() {
    for (pattern, directory) in [("seed_{}/progress.csv", "seed_6"), ("run{}/tb/progress.csv", "run10")] {
        let baseline = write_runs(pattern, 0, 100.0);
        let compare_extra =
            |name: &str| compare_files(&baseline, &[baseline.clone(), vec![file(name, "Traceback")]].concat());
        let result = compare_extra(&format!("{directory}/stderr.log"));
        assert_eq!(result.verdict, Verdict::Failed);
        assert_says(&result.reason, directory);
        assert_eq!(compare_extra("plots/curve.png").verdict, Verdict::Identical);
    }
}

#[test]
fn missing_seeds_block_success_unless_selected() {
    let baseline = write_baseline();
    assert_inconclusive(&compare_files(&baseline, &baseline[3..5]), "lacks 4 runs of the baseline", "--runs");
    assert_inconclusive(&compare_files(&baseline, &write_healthy()[..5]), "(seed 5)", "--runs");
    let reading = load::Options { runs: vec!["seed_3".into()], ..Default::default() };
    let selected = compare_with(&baseline, &baseline[3..5], &reading, &Options::default());
    assert_eq!(selected.verdict, Verdict::Identical);
    assert_eq!(selected.scope, "1 baseline run and 1 new run, 1 task, steps 0 to 10,000, filtered by --runs 'seed_3'");
    assert_says(&report::markdown(&selected, ["a", "b"]), "filtered by --runs");
    assert_says(&report::terminal(&selected, ["a", "b"], report::Terminal::default()), &selected.scope);
}

#[test]
fn unread_file_on_either_side_blocks_success() {
    let exclude_extra = load::Options { exclude: vec!["extra*".into()], ..Default::default() };
    let with_metric = Options { metric: Some(METRIC.into()), ..Options::default() };
    for (name, content, verdict_with_metric) in [
        ("extra.zip", "not a zip", Verdict::Inconclusive),
        ("seed_2/extra.csv", "tick,eval/return\n1,5\n2,6\n", Verdict::Inconclusive),
        ("seed_2/extra.csv", "tick,reward\n1,5\n2,6\n", Verdict::Pass),
        ("seed_2/extra.csv", "1,5\n2,6\n", Verdict::Pass),
    ] {
        for side in [0, 1] {
            let mut sides = [write_baseline(), write_healthy()];
            sides[side].push(file(name, content));
            let [baseline, new] = &sides;
            assert_inconclusive(&compare_files(baseline, new), name, "--exclude");
            assert_eq!(compare_with(baseline, new, &exclude_extra, &Options::default()).verdict, Verdict::Pass);
            assert_eq!(compare_with(baseline, new, &Default::default(), &with_metric).verdict, verdict_with_metric);
        }
    }
    let not_logs = [file("prices.csv", "item,cost\ntea,3\npie,4\n"), file("final.csv", "name,reward\nppo,5\n")];
    assert_eq!(compare_files(&write_baseline(), &[write_healthy(), not_logs.into()].concat()).verdict, Verdict::Pass);
}

#[test]
fn metric_values_without_a_step_block_success() {
    let files = [file("log.csv", "step,loss,reward\n1,1,5\n,,7\n2,1,6\n3,1,6\n")];
    assert_inconclusive(&compare_files(&files, &files), "reward in rows with no `step`", "--exclude");
}

#[test]
fn no_verdict_rests_on_an_unterminated_value() {
    let compare_tails = |tails: [&str; 2]| {
        let [baseline, new] = tails.map(|tail| [file("log.csv", format!("step,return\n1,-900\n2,-300\n{tail}"))]);
        compare_files(&baseline, &new)
    };
    assert_inconclusive(&compare_tails(["3,-150\n", "3,-1"]), "return of side at step 3", "newline");
    assert_eq!(compare_tails(["3,-150\n", "3,-150"]).verdict, Verdict::Identical);
    assert_eq!(compare_tails(["3,-150\n", "3,-1\n"]).verdict, Verdict::Diverged);
    assert_eq!(compare_tails(["3,-150\n", "3,\"-1\""]).verdict, Verdict::Diverged);
}

#[test]
fn site_examples_are_not_runs() {
    let example = zip_of([("run/progress.csv", &b"step,y\n1,2\n"[..])]);
    let site = [file("site/example/baseline.zip", example), file(&format!("site/{}", load::SITE_MARKER), "")];
    assert_eq!(compare_files(&write_baseline(), &[write_baseline(), site.into()].concat()).new_runs.len(), 6);
}

#[test]
fn different_step_units_are_refused() {
    let load_side = |column: &str, interval: i64| {
        let rows: String = (1..=20).map(|row| format!("{},{row}\n", row * interval)).collect();
        load::load(&[file("log.csv", format!("{column},return\n{rows}"))], &Default::default()).runs
    };
    for (column, interval) in [("timesteps", 2048), ("step", 4)] {
        let error = compare(&load_side("iteration", 1), &load_side(column, interval), &Options::default()).unwrap_err();
        assert_says(&error.to_string(), &format!("`iteration` (up to 20), and the new side by `{column}`"));
    }
    assert_eq!(judge(&load_side("iteration", 1), &load_side("step", 1)).verdict, Verdict::Identical);
}

#[test]
fn aborted_baseline_runs_do_not_shorten_the_range() {
    let collapse = |run: Run| edited(run, |run| run.series[0].values[80..].fill(0.0));
    let collapsed: Vec<Run> = learners(20..30, 100.0).into_iter().map(collapse).collect();
    for last_step in [200, 7000] {
        let aborted = learners(5..11, 100.0).into_iter().map(|run| cut(run, last_step));
        let result = judge(&Vec::from_iter(learners(0..5, 100.0).into_iter().chain(aborted)), &collapsed);
        assert_eq!((result.verdict, scores(&result).last_step), (Verdict::Regressed, 10_000));
        assert_says(&result.scope, "5 of 11 baseline runs and 10 new runs");
    }
    let shorten = |runs: Vec<Run>| runs.into_iter().map(|run| cut(run, 6000));
    let one_long = Vec::from_iter(shorten(learners(0..9, 100.0)).chain([learner(9, 100.0)]));
    assert_eq!(judge(&one_long, &Vec::from_iter(shorten(learners(20..30, 100.0)))).verdict, Verdict::Pass);
}
