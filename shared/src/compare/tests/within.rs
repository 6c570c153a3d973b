//! Several tasks in every run.

use super::*;
use crate::report::{Terminal, terminal};

/// Ten runs. Task `t0`, `t1` and so on each rise to the level given for a seed, and the metric is their mean.
fn joint<const N: usize>(first_seed: u64, levels: impl Fn(u64) -> [f64; N]) -> Vec<Run> {
    let run = |seed: u64| {
        let mut random = Random(seed);
        let levels = levels(seed).map(|level| level * (1.0 + 0.01 * random.normal()));
        let rising = |name: &str, level: f64| curve(name, |done| level * (2.0 * done).min(1.0));
        let tasks = levels.iter().enumerate().map(|(task, &level)| rising(&format!("{METRIC}/t{task}"), level));
        seeded(seed, tasks.chain([rising(METRIC, crate::stats::mean(&levels))]))
    };
    (first_seed..first_seed + 10).map(run).collect()
}

fn verdicts(result: &Comparison) -> Vec<String> {
    result.tasks.iter().map(|task| format!("{} {}", task.name.as_ref().unwrap(), task.verdict.name())).collect()
}

#[test]
fn one_tasks_collapse_is_not_hidden_by_the_mean() {
    let result = judge(&joint(0, |_| [1000.0, 20.0, 1000.0]), &joint(10, |_| [1100.0, 1.0, 1000.0]));
    assert_eq!(verdicts(&result), ["t1 regressed", "t2 pass", "t0 pass", "all tasks pass"]);
    assert_eq!((result.verdict, result.overall.as_ref().unwrap().worst_task.as_str()), (Verdict::Regressed, "t1"));
    assert_says(&result.reason, "On t1: eval/return/t1 is worse by 19");
    assert_says(&finding(&result, Code::Collapsed).message, "t1: ");
    assert_eq!(test_of(&result).strict_confidence, 1.0 - 0.025 / 4.0);
    assert_says(&terminal(&result, ["a", "b"], Terminal::default()), "The worst task is t1.");
}

#[test]
fn the_exact_verdicts_are_of_the_whole_runs() {
    let baseline = joint(0, |_| [100.0, 100.0]);
    assert_says(&judge(&baseline, &baseline).reason, "10 runs, 10,000 steps each");
    let result = judge(&baseline[..1], &joint(0, |_| [100.0, 50.0])[..1]);
    assert_eq!(result.verdict, Verdict::Diverged);
    assert_eq!(verdicts(&result), ["t1 diverged", "t0 identical", "all tasks diverged"]);
    assert_says(&terminal(&result, ["a", "b"], Terminal::default()), "The worst task is t1");
}

#[test]
fn a_task_that_is_lost_or_turns_nan_fails() {
    let against = |spoil: fn(Run) -> Run| {
        let mut new = joint(10, |_| [100.0, 100.0]);
        new[3] = spoil(new[3].clone());
        let result = judge(&joint(0, |_| [100.0, 100.0]), &new);
        assert_eq!(result.verdict, Verdict::Failed);
        result.reason
    };
    assert_says(&against(|run| thinned(run, |name, _| !name.ends_with("t1"))), "seed-13 lacks eval/return/t1");
    assert_says(&against(|run| thinned(run, |name, step| !name.ends_with("t1") || step < 5000)), "stops at step 4,900");
    assert_says(&against(|run| with_point(run, "eval/return/t0", 500, f64::NAN)), "On t0");
}

#[test]
fn each_phase_of_meta_learning_has_its_own_range() {
    let phased = |runs: Vec<Run>| -> Vec<Run> {
        let is_logged = |name: &str, step| name == METRIC || name.ends_with("t1") == (step >= 8000);
        runs.into_iter().map(|run| thinned(run, is_logged)).collect()
    };
    let baseline = phased(joint(0, |_| [100.0, 100.0]));
    let same = judge(&baseline, &phased(joint(10, |_| [100.0, 100.0])));
    assert_eq!(same.verdict, Verdict::Pass);
    assert!(!codes(&same).contains(&"incomplete"));
    let result = judge(&baseline, &phased(joint(10, |_| [100.0, 60.0])));
    let range = |task: usize| result.tasks[task].scores.as_ref().map(|scores| (scores.first_step, scores.last_step));
    assert_eq!((range(0), range(1)), (Some((8000, 10_000)), Some((0, 7900))));
    assert_says(&result.reason, "On t1");
}

#[test]
fn tasks_that_rise_and_fall_together_are_not_counted_as_separate_evidence() {
    let lucky = |seed: u64| [if seed.is_multiple_of(2) { 80.0 } else { 120.0 }; 8];
    let result = judge(&joint(0, lucky), &joint(10, lucky));
    // One task's bound: t(18) = 1.734 times 21.08 * sqrt(2/10), in margins of 10. Eight apart would give 0.55.
    assert!((result.overall.unwrap().intervals.last_tenth.lower + 1.635).abs() < 0.06);
    assert_eq!(result.verdict, Verdict::Inconclusive);
}

#[test]
fn the_mean_decides_where_seeds_trade_one_task_for_another() {
    let trading = |level: f64| move |seed: u64| if seed.is_multiple_of(2) { [level, 0.0] } else { [0.0, level] };
    let result = judge(&joint(0, trading(100.0)), &joint(10, trading(70.0)));
    assert_eq!(result.verdict, Verdict::Regressed);
    assert!(verdicts(&result)[..2].iter().all(|task| task.ends_with("inconclusive")));
    assert!(judge(&joint(0, trading(100.0)), &joint(10, |_| [100.0, 100.0])).improved);
}

#[test]
fn statistics_and_terms_of_a_sum_are_not_tasks() {
    assert!(tasks_of(METRIC, ["eval/return/std", "eval/return/max", "eval/return/a", "eval/return/b/c"]).is_empty());
    assert!(tasks_of("reward", ["reward/forward", "reward/control"]).is_empty());
}

#[test]
fn tasks_that_did_not_learn_are_named_in_one_finding() {
    let result = judge(&joint(0, |_| [0.0, 100.0, 0.0, 0.0]), &joint(10, |_| [0.0, 100.0, 0.0, 0.0]));
    let stuck: Vec<_> = result.findings.iter().filter(|finding| finding.code == Code::NoProgress).collect();
    let [only] = stuck[..] else { panic!("{stuck:?}") };
    let words = "the baseline did not clearly learn, on t0, t2 and t3; on t0 it starts at 0 and ends at 0";
    assert_eq!((only.message.as_str(), only.runs.len()), (words, 10));
}

#[test]
fn undecided_tasks_within_one_of_several_sets_do_not_pass_by_their_mean() {
    let trading = |seed: u64| if seed.is_multiple_of(2) { [200.0, 0.0] } else { [0.0, 200.0] };
    let sets = |first_seed| -> Vec<Run> {
        let of_set = |set: &'static str| {
            move |run: Run| Run { name: format!("{set}/{}", run.name), task: Some(set.into()), ..run }
        };
        let steady = joint(first_seed, |_| [100.0, 100.0]).into_iter().map(of_set("steady"));
        steady.chain(joint(first_seed, trading).into_iter().map(of_set("trading"))).collect()
    };
    let result = judge(&sets(0), &sets(10));
    assert_eq!(verdicts(&result), ["steady pass", "trading inconclusive"]);
    assert_eq!(result.verdict, Verdict::Inconclusive);
}

#[test]
fn lucky_seeds_added_to_equal_pairs_improve_no_task() {
    let baseline = joint(0, |_| [100.0, 100.0]);
    let result = judge(&baseline, &[baseline.clone(), joint(10, |_| [120.0, 120.0])].concat());
    assert_eq!((result.verdict, result.improved), (Verdict::Pass, false));
}
