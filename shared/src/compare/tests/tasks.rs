//! Several tasks a side.

use super::*;

/// Tasks `t0`, `t1` and so on, each with ten runs about its level. Each task's returns are ten times the last's.
fn suite(first_seed: u64, levels: &[f64]) -> Vec<Run> {
    let mut runs = Vec::new();
    for (index, &level) in levels.iter().enumerate() {
        for mut run in learners(first_seed..first_seed + 10, level) {
            run.series[0].values.iter_mut().for_each(|value| *value *= libm::exp10(index as f64));
            runs.push(Run { name: format!("t{index}/{}", run.name), task: Some(format!("t{index}")), ..run });
        }
    }
    runs
}

fn verdicts(result: &Comparison) -> (Verdict, Vec<Verdict>) {
    (result.verdict, result.tasks.iter().map(|task| task.verdict).collect())
}

#[test]
fn each_task_has_a_verdict_and_a_small_ones_loss_is_not_hidden() {
    use Verdict::*;
    let against = |first_seed, levels: [f64; 3]| judge(&suite(0, &[100.0; 3]), &suite(first_seed, &levels));
    assert_eq!(verdicts(&against(0, [100.0; 3])), (Identical, vec![Identical; 3]));
    assert_eq!(verdicts(&against(0, [100.0, 98.0, 100.0])), (Pass, vec![Identical, Pass, Identical]));

    let result = against(10, [70.0, 120.0, 120.0]);
    assert_eq!(verdicts(&result), (Regressed, vec![Regressed, Pass, Pass]));
    assert_says(&result.reason, "On t0");
    assert!(!codes(&result).contains(&"seed-duplicated"));
    let overall = result.overall.unwrap();
    assert_eq!(overall.worst_task, "t0");
    assert!((overall.intervals.last_tenth.difference - 1.0 / 3.0).abs() < 0.1);
    assert!((overall.description.probability_of_improvement - 2.0 / 3.0).abs() < 1e-9);
    assert_eq!(result.tasks[0].scores.as_ref().unwrap().test.as_ref().unwrap().strict_confidence, 1.0 - 0.025 / 3.0);
    assert!(against(10, [110.0; 3]).improved);
}

#[test]
fn the_mean_may_lose_one_margin_and_a_task_three() {
    // Each task's bound is about `spread` below zero, in a margin of 10.
    let spread_out = |spreads: &[f64]| {
        let run = |task: usize, seed: u64, level: f64| Run {
            name: format!("{task}/{seed}"),
            task: Some(task.to_string()),
            ..seeded(seed, [curve(METRIC, |_| level)])
        };
        let side = |first: u64, scale: f64| -> Vec<Run> {
            let levels = |task: usize| {
                (0..10).map(move |i| {
                    run(task, first + i, 100.0 + scale * spreads[task] * if i % 2 == 0 { 1.64 } else { -1.64 })
                })
            };
            (0..spreads.len()).flat_map(levels).collect()
        };
        judge(&side(0, 1.0), &side(10, 0.0)).verdict
    };
    assert_eq!(spread_out(&[29.0, 0.0, 0.0, 0.0]), Verdict::Pass);
    assert_eq!(spread_out(&[31.0, 0.0, 0.0, 0.0]), Verdict::Inconclusive);
    assert_eq!(spread_out(&[29.0, 29.0]), Verdict::Inconclusive);
}

#[test]
fn a_task_that_fails_diverges_or_is_too_small_decides() {
    let baseline = suite(0, &[100.0; 2]);
    let missing = judge(&baseline, &suite(0, &[100.0]));
    assert_eq!(verdicts(&missing), (Verdict::Failed, vec![Verdict::Identical, Verdict::Failed]));
    assert_eq!(judge(&baseline, &suite(0, &[100.0, 99.0])[..12]).verdict, Verdict::Diverged);
    assert_eq!(judge(&baseline, &suite(10, &[100.0; 2])[..12]).verdict, Verdict::Inconclusive);

    let added = judge(&baseline, &suite(0, &[100.0; 3]));
    assert_eq!((added.verdict, codes(&added)), (Verdict::Inconclusive, vec!["series-differ"]));
}

#[test]
fn single_tasks_are_compared_whatever_their_names() {
    let on = |task: &str| Run { task: Some(task.to_owned()), ..learner(0, 100.0) };
    assert_eq!(judge_pair(on("CartPole-v0"), on("CartPole-v1")).verdict, Verdict::Identical);
    let error = compare(&suite(0, &[100.0; 2]), &[on("other")], &Options::default()).unwrap_err();
    assert_says(&error.to_string(), "no task in common");
}

#[test]
fn a_gate_holds_for_each_task_or_for_the_one_it_names() {
    let with_gate = |keys: &str| {
        let gates = gate::from_toml(&format!("gates = [{{ series = '{METRIC}', min = 500, {keys} }}]")).unwrap();
        verdicts(
            &compare(&suite(0, &[100.0; 2]), &suite(0, &[100.0; 2]), &Options { gates, ..Options::default() }).unwrap(),
        )
    };
    assert_eq!(with_gate("every = false"), (Verdict::Failed, vec![Verdict::Failed, Verdict::Identical]));
    assert_eq!(with_gate("task = 't1'").0, Verdict::Identical);
    assert_eq!(with_gate("task = 'typo'").0, Verdict::Failed);
}

#[test]
fn what_holds_for_every_task_is_said_once() {
    let result = judge(&suite(0, &[100.0; 3]), &suite(10, &[100.0; 3]));
    let [only] = &result.findings[..] else { panic!("{:?}", result.findings) };
    assert!(only.message.ends_with("the new side 10 to 19, on t0, t1 and t2"), "{}", only.message);
    assert_eq!(only.runs.len(), 60);
}
