use serde_json::json;
use shared::fingerprint::Fingerprint;
use shared::run::{Seeding, Seeds, Status};
use shared::series::Precision;
use shared::stats::Random;

use super::*;

const ODD_NAME: &str = "loss \"a.b\"\n[[run]] é";

/// A thousand rows of a return that rises to `level`, and of a 32-bit loss.
fn run(seed: u64, level: f64) -> Run {
    let noise = |step: i64| libm::sin(step as f64 * (1.7 + seed as f64));
    let steps = || (1..=1000).map(|row| 10 * row);
    let returns = steps().map(|step| (step, level * (step as f64 / 4000.0).min(1.0) + noise(step)));
    let loss = Series::from_points(ODD_NAME, steps().map(|step| (step, f64::from(noise(step) as f32 * 1e-7))));
    let config =
        json!({"seed": seed, "none": null, "layers": [64, null], "huge": u64::MAX, "text": "a\nb", "rate": 3e-4});
    Run {
        name: format!("seed-{seed}"),
        seeding: Seeding::Seeded(Seeds::all(seed)),
        series: vec![Series::from_points("eval/return", returns), Series { precision: Precision::Single, ..loss }],
        config: serde_json::from_value(config).unwrap(),
        platform: [("engine".into(), "torch".into()), ("processor".into(), "one".into())].into(),
        fingerprints: steps().map(|step| Fingerprint { step, hashes: [u64::MAX - step as u64; 5] }).collect(),
        status: Status::Finished,
        ..Run::default()
    }
}

fn runs(level: f64) -> Vec<Run> {
    (0..6).map(|seed| run(seed, level)).collect()
}

/// Through the file's text, as `check` does it.
fn held(baseline: &[Run], new: &[Run]) -> Comparison {
    let stored = Baseline::parse(&Baseline::new(baseline, None).to_text()).unwrap();
    stored.compare(new, &Options::default()).unwrap().0
}

fn after(edit: impl FnOnce(&mut Run)) -> Comparison {
    let mut new = run(0, 100.0);
    edit(&mut new);
    held(&[run(0, 100.0)], &[new])
}

#[test]
fn a_baseline_is_small_and_reads_back_as_it_was() {
    let mut runs = runs(100.0);
    runs[0].series[1].values[..3].copy_from_slice(&[f64::from(7.038531e-26_f32), f64::NAN, f64::NEG_INFINITY]);
    let text = Baseline::new(&runs, None).to_text();
    assert!(text.len() < 6 * 5000, "{}", text.len());
    assert_eq!(Baseline::parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap().runs.len(), 6);
    assert_eq!(Baseline::parse(&text).unwrap().to_text(), text);
    let result = held(&runs, &runs);
    assert_eq!((result.verdict, result.config_diff), (Verdict::Identical, vec![]));
}

#[test]
fn no_change_to_any_point_or_fingerprint_is_identical() {
    for index in (0..1000).step_by(37) {
        let nudged = after(|run| run.series[0].values[index] = run.series[0].values[index].next_up());
        let swapped = after(|run| run.series[1].values.swap(index, 999 - index));
        let rehashed = after(|run| run.fingerprints[index].hashes[4] ^= 1);
        assert_eq!([nudged, swapped, rehashed].map(|result| result.verdict), [Verdict::Diverged; 3], "{index}");
    }
    let first = after(|run| run.series[0].values[500] += 1.0).first_divergence.unwrap();
    assert_eq!((first.step, first.series), (4870, vec!["eval/return".to_owned()]));
}

#[test]
fn a_longer_run_is_identical_and_a_shorter_one_is_not() {
    for end in [5120, 7770] {
        let mut short = run(0, 100.0);
        short.keep_steps(0..=end);
        assert_eq!(held(&[short.clone()], &[run(0, 100.0)]).verdict, Verdict::Identical);
        assert_eq!(held(&[run(0, 100.0)], &[short]).verdict.exit_code(), 1);
    }
}

#[test]
fn the_test_sees_in_thinned_runs_what_it_sees_in_whole_ones() {
    for (level, verdict) in [(93.0, Verdict::Pass), (87.0, Verdict::Regressed)] {
        let whole = compare::compare(&runs(100.0), &runs(level), &Options::default()).unwrap();
        let [whole, thinned] = [whole, held(&runs(100.0), &runs(level))].map(|mut result| {
            assert_eq!(result.verdict, verdict);
            result.tasks.remove(0).scores.unwrap()
        });
        assert!(
            (whole.margin - thinned.margin).abs() < 0.05 && (whole.new.last_tenth - thinned.new.last_tenth).abs() < 0.1
        );
        assert!((whole.new.whole - thinned.new.whole).abs() < 1.0);
    }
}

#[test]
fn gates_see_every_point() {
    let gates = |min: u32| {
        gate::from_toml(&format!("gates = [{{ series = 'eval/return', reaches = {min}, window = 500 }}]")).unwrap()
    };
    assert_eq!(after(|run| run.gates = gates(99)).verdict, Verdict::Identical);
    assert_eq!(after(|run| run.gates = gates(101)).verdict, Verdict::Failed);
}

#[test]
fn only_the_fused_engine_must_match_on_another_platform() {
    let on = |facts: &[(&str, &str)], run: Run| Run {
        platform: facts.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
        ..run
    };
    let verdict = |engine| {
        let [baseline, new] = [("x86", 100.0), ("arm", 99.0)]
            .map(|(kind, level)| [on(&[("engine", engine), ("platform", kind)], run(0, level))]);
        held(&baseline, &new).verdict
    };
    assert_eq!(
        ["fused", "torch", "command"].map(verdict),
        [Verdict::Diverged, Verdict::Inconclusive, Verdict::Inconclusive]
    );
}

/// How the runs of one case of [`check_agrees_with_diff`] are logged.
#[derive(Clone, Copy, Debug)]
struct Logging {
    row_count: usize,
    task_count: usize,
    nan_rate: f64,
    /// Each row comes after a random number of steps, as when it is an episode.
    is_irregular: bool,
}

/// The first task is multiplied by `factor` from the fraction `onset` of the rows on.
fn create_logged_run(seed: u64, logging: Logging, (factor, onset): (f64, f64), random: &mut Random) -> Run {
    let level = 100.0 + 2.0 * random.normal();
    let mut task_points = vec![Vec::new(); logging.task_count];
    let (mut mean_points, mut step) = (Vec::new(), 0);
    for row in 0..logging.row_count {
        let progress = row as f64 / logging.row_count as f64;
        let is_nan = random.uniform() < logging.nan_rate;
        let mut sum = 0.0;
        for (task, points) in task_points.iter_mut().enumerate() {
            let scale = if task == 0 && progress >= onset { factor } else { 1.0 };
            let value = if is_nan { f64::NAN } else { scale * level * (4.0 * progress).min(1.0) + random.normal() };
            points.push((step, value));
            sum += value;
        }
        mean_points.push((step, sum / logging.task_count as f64));
        step += if logging.is_irregular { 20 + random.below(160) as i64 } else { 100 };
    }
    let tasks = task_points.into_iter().enumerate().filter(|_| logging.task_count > 1);
    let tasks = tasks.map(|(task, points)| Series::from_points(format!("eval/return/t{task}"), points));
    Run {
        name: format!("seed-{seed}"),
        seeding: Seeding::Seeded(Seeds::all(seed)),
        series: [Series::from_points("eval/return", mean_points)].into_iter().chain(tasks).collect(),
        status: Status::Finished,
        open_ended: true,
        ..Run::default()
    }
}

/// Whether a difference or bound is within 2% of a margin of the threshold that it is compared with.
fn is_borderline(comparison: &Comparison) -> bool {
    comparison.tasks.iter().filter_map(|task| task.scores.as_ref()).any(|scores| {
        scores.test.iter().any(|test| {
            test.intervals.zip(&scores.margins).each().any(|&(interval, &margin)| {
                let distances = [interval.lower + margin, interval.difference + margin];
                distances.iter().any(|distance| distance.abs() < 0.02 * margin)
            })
        })
    })
}

#[test]
fn check_agrees_with_diff() {
    let mut verdicts = Vec::new();
    for case_seed in 0..200 {
        let random = &mut Random(case_seed);
        let logging = Logging {
            row_count: [60, 260, 1000][random.below(3)],
            task_count: [1, 1, 4][random.below(3)],
            nan_rate: [0.0, 0.0, 0.05, 0.7][random.below(4)],
            is_irregular: random.below(3) == 0,
        };
        let change = ([1.0, 0.95, 0.85, 0.6, 0.0, f64::NAN][random.below(6)], [0.0, 0.5, 0.9, 0.96][random.below(4)]);
        let [baseline, new] = [(1.0, 0.0), change]
            .map(|change| Vec::from_iter((0..6).map(|seed| create_logged_run(seed, logging, change, random))));
        let options = Options { verdict_only: true, ..Options::default() };
        let stored = Baseline::parse(&Baseline::new(&baseline, None).to_text()).unwrap();
        let check = |new: &[Run]| stored.compare(new, &options).unwrap().0;
        assert_eq!(check(&baseline).verdict, Verdict::Identical, "seed {case_seed}");
        let expected = compare::compare(&baseline, &new, &options).unwrap();
        if !is_borderline(&expected) {
            let actual = check(&new);
            let context = format!("seed {case_seed}, {logging:?}, {change:?}: {} / {}", actual.reason, expected.reason);
            assert_eq!(actual.verdict, expected.verdict, "{context}");
            verdicts.push(actual.verdict);
        }
    }
    println!("{} of 200 cases compared", verdicts.len());
    assert!(verdicts.len() >= 180);
    assert!([Verdict::Pass, Verdict::Regressed, Verdict::Failed].iter().all(|verdict| verdicts.contains(verdict)));
}

/// The baseline as a file of format 1 holds it.
fn store_in_format_1(whole: &[Run]) -> Baseline {
    let mut baseline = Baseline::new(whole, None);
    baseline.method = Method::MeansAtBinEnds;
    for (name, bin_size) in &mut baseline.stretches {
        *bin_size = if name == "eval/return" { *bin_size / 2 } else { *bin_size * 4 };
    }
    baseline.runs = whole.iter().map(|run| thinning::thin(run, &baseline.stretches, baseline.method, None)).collect();
    let text = baseline.to_text();
    assert!(text.contains("format = 1\n"));
    Baseline::parse(&text).unwrap()
}

#[test]
fn format_1_is_scored_only_if_its_means_are_usable() {
    for (task_count, nan_rate, defect) in [(1, 0.0, None), (1, 0.9, Some("not finite")), (4, 0.0, Some("as only"))] {
        let logging = Logging { row_count: 1000, task_count, nan_rate, is_irregular: false };
        let random = &mut Random(0);
        let [accepted, worse] = [1.0, 0.3]
            .map(|factor| Vec::from_iter((0..6).map(|seed| create_logged_run(seed, logging, (factor, 0.0), random))));
        let check = |new: &[Run]| store_in_format_1(&accepted).compare(new, &Options::default()).unwrap().0;
        assert_eq!(check(&accepted).verdict, Verdict::Identical);
        let result = check(&worse);
        match defect {
            None => assert_eq!(result.verdict, Verdict::Regressed),
            Some(defect) => {
                assert_eq!(result.verdict, Verdict::Inconclusive, "{}", result.reason);
                assert!(
                    result.reason.contains(defect) && result.next_step.contains("trainer accept"),
                    "{}",
                    result.reason
                );
            }
        }
    }
}
