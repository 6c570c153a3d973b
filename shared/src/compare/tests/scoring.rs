//! What is scored: a run's end, the metric and its direction, NaN rows, the default margin, and many tasks.

use serde_json::json;

use super::*;

/// 300 episodes whose return is their length, at the cumulative step of each.
fn play_episodes(seed: u64, episode_count: usize) -> Run {
    let random = &mut Random(seed);
    let takeoff = 120.0 + 25.0 * random.normal();
    let mut step = 0;
    let points = (0..episode_count).map(|episode| {
        let length =
            (20.0 + 480.0 / (1.0 + libm::exp((takeoff - episode as f64) / 15.0)) + 5.0 * random.normal()).max(8.0);
        step += length as i64;
        (step, length.floor())
    });
    seeded(seed, [Series::from_points(METRIC, points)])
}

#[test]
fn equal_episode_budgets_are_complete() {
    let create_side =
        |first_seed: u64| Vec::from_iter((first_seed..first_seed + 10).map(|seed| play_episodes(seed, 300)));
    for trial in 0..10 {
        assert_eq!(judge(&create_side(100 * trial), &create_side(100 * trial + 50)).verdict, Verdict::Pass, "{trial}");
    }
    let mut with_crash = create_side(50);
    with_crash[0] = play_episodes(50, 200);
    assert_eq!(judge(&create_side(0), &with_crash).verdict, Verdict::Failed);
}

#[test]
fn equal_step_budgets_are_complete_when_logged_by_episode() {
    let create_run = |seed: u64, step_budget: i64| {
        let by_step = play_episodes(seed, 1000).series.remove(0);
        let lengths =
            || (0..).zip(by_step.points().take_while(|&(step, _)| step <= step_budget).map(|(_, length)| length));
        seeded(seed, [Series::from_points(METRIC, lengths()), Series::from_points("length", lengths())])
    };
    let baseline = Vec::from_iter((0..10).map(|seed| create_run(seed, 60_000)));
    let mut new = Vec::from_iter((50..60).map(|seed| create_run(seed, 60_000)));
    assert_ne!(judge(&baseline, &new).verdict.exit_code(), 1);
    new[0] = create_run(50, 10_000);
    assert_eq!(judge(&baseline, &new).verdict, Verdict::Failed);
}

#[test]
fn run_ends_at_the_last_step_of_any_series() {
    let compare_gaps = |run_count: usize, last_step: i64| {
        let mut new = learners(10..16, 100.0);
        for run in &mut new[..run_count] {
            *run = thinned(run.clone(), |name, step| name != METRIC || step <= last_step);
        }
        judge(&learners(0..6, 100.0), &new)
    };
    assert_eq!(compare_gaps(1, 8500).verdict, Verdict::Pass);
    for (result, gap) in [(compare_gaps(6, 8500), "8,500 to 10,000"), (compare_gaps(1, 5000), "5,000 to 10,000")] {
        assert_eq!(result.verdict, Verdict::Inconclusive);
        assert_says(&result.reason, &format!("seed-10 has no eval/return from step {gap}"));
    }
}

#[test]
fn automatic_metric_spans_the_run() {
    let create_side = |seeds: std::ops::Range<u64>, training_name: &str| -> Vec<Run> {
        let create_run = |seed: u64| {
            let final_evaluation = Series::from_points("eval/episodic_return", (0..10).map(|episode| (episode, 500.0)));
            seeded(
                seed,
                [final_evaluation, Series { name: training_name.into(), ..learner(seed, 100.0).series.remove(0) }],
            )
        };
        seeds.map(create_run).collect()
    };
    let result = judge(&create_side(0..5, "charts/episodic_return"), &create_side(5..10, "charts/episodic_return"));
    assert_eq!((result.verdict, result.metric.as_deref()), (Verdict::Pass, Some("charts/episodic_return")));
    let result = judge(&create_side(0..5, "height"), &create_side(5..10, "height"));
    assert_eq!(result.verdict, Verdict::Inconclusive);
    assert_says(&result.reason, "eval/episodic_return ends at step 9");
}

#[test]
fn direction_comes_from_the_last_path_component() {
    let costs = "Metrics/EpCost|AverageEpCost|LossQ|valLoss|MSELoss|reward_loss|losses/value_loss|loss/train|Loss/value_function";
    let gains = "losses/explained_variance|losses/return|cost/reward|losses/alpha|loss/entropy|eval/return|Costume|r";
    assert_eq!(costs.split('|').find(|name| !is_cost(name)), None);
    assert_eq!(gains.split('|').find(|name| is_cost(name)), None);
}

#[test]
fn timing_metric_is_tested_when_named() {
    let compare_levels = |name: &str, new_level: f64, run_count: u64| {
        let create_side = |level: f64| -> Vec<Run> {
            let create_run = |seed: u64| {
                let speed = Series { timing: true, ..curve(name, |_| level + seed as f64) };
                seeded(seed, learner(seed, 100.0).series.into_iter().chain([speed]))
            };
            (0..run_count).map(create_run).collect()
        };
        let options = Options { metric: Some(name.into()), ..Options::default() };
        compare(&create_side(4000.0), &create_side(new_level), &options).unwrap().verdict
    };
    assert_eq!(
        [2000.0, 3990.0].map(|level| compare_levels("charts/SPS", level, 5)),
        [Verdict::Regressed, Verdict::Pass]
    );
    assert_eq!(
        [8000.0, 2000.0].map(|level| compare_levels("perf/step_time", level, 5)),
        [Verdict::Regressed, Verdict::Pass]
    );
    assert_eq!(compare_levels("charts/SPS", 2000.0, 1), Verdict::Inconclusive);
}

#[test]
fn nan_at_the_baselines_rate_is_a_missing_point() {
    let add_nan = |runs: Vec<Run>, rate: f64| -> Vec<Run> {
        let random = &mut Random(runs.len() as u64);
        let edit = |run: &mut Run, random: &mut Random| {
            run.series[0].values.iter_mut().filter(|_| random.uniform() < rate).for_each(|value| *value = f64::NAN);
        };
        runs.into_iter().map(|run| edited(run, |run| edit(run, random))).collect()
    };
    let baseline = add_nan(learners(0..10, 100.0), 0.05);
    let mut new = add_nan(learners(10..21, 100.0), 0.05);
    assert_eq!(judge(&baseline, &new).verdict, Verdict::Pass);
    assert_eq!(judge(&baseline, &add_nan(learners(10..21, 100.0), 0.5)).verdict, Verdict::Failed);
    new[0].series[0].values[88..].fill(f64::NAN);
    assert_eq!(judge(&baseline, &new).verdict, Verdict::Failed);
}

#[test]
fn equal_success_curves_of_different_seeds_are_different_runs() {
    let create_run =
        |seed: u64| seeded(seed, [curve(METRIC, |done| f64::from(done > 0.03 + 0.01 * (seed % 3) as f64))]);
    let result = judge(&Vec::from_iter((0..10).map(create_run)), &Vec::from_iter((10..20).map(create_run)));
    assert_eq!((result.verdict, result.tasks[0].new_runs, codes(&result)), (Verdict::Pass, 10, vec!["seed-differs"]));
}

#[test]
fn margin_is_not_set_by_the_untrained_score() {
    let create_side = |first_seed: u64, end: f64| -> Vec<Run> {
        let create_run = |seed: u64| {
            seeded(seed, [curve(METRIC, |done| if done == 0.0 { -20_000.0 } else { end + (seed % 5) as f64 })])
        };
        (first_seed..first_seed + 5).map(create_run).collect()
    };
    let result = judge(&create_side(0, -12.0), &create_side(5, -1500.0));
    assert_eq!(
        (result.verdict, scores(&result).margin_basis.as_str()),
        (Verdict::Regressed, "1% of the baseline's progress")
    );
    assert!((scores(&result).margins.last_tenth - 199.9).abs() < 1e-9);
}

#[test]
fn margin_is_within_the_progress_although_one_run_did_not_learn() {
    let create_run = |seed: u64, gain: f64| seeded(seed, [curve(METRIC, |done| -200.0 + gain * (5.0 * done).min(1.0))]);
    let baseline =
        Vec::from_iter((0..10).map(|seed| create_run(seed, if seed == 0 { 0.0 } else { 13.0 + seed as f64 / 5.0 })));
    assert_eq!(
        judge(&baseline, &Vec::from_iter((0..10).map(|seed| create_run(seed, 0.0)))).verdict,
        Verdict::Regressed
    );
}

#[test]
fn one_split_among_many_all_or_nothing_tasks_is_neither_regressed_nor_pass() {
    let create_side = |first_seed: u64, first_task_level: f64, is_steady: bool| -> Vec<Run> {
        let random = &mut Random(first_seed);
        let mut create_run = |task: u64, seed: u64| {
            let other_level = if is_steady { 100.0 + random.normal() } else { 200.0 * random.below(2) as f64 };
            let level = if task == 0 { first_task_level } else { other_level };
            Run {
                name: format!("{task}/{seed}"),
                task: Some(format!("t{task}")),
                ..seeded(seed, [curve(METRIC, |_| level)])
            }
        };
        (0..250).map(|index| create_run(index / 5, first_seed + index % 5)).collect()
    };
    let by_chance = judge(&create_side(0, 200.0, false), &create_side(5, 0.0, false));
    assert_eq!(by_chance.verdict, Verdict::Inconclusive);
    assert_says(&by_chance.tasks[0].reason, "permutation test");
    assert_eq!(judge(&create_side(0, 200.0, true), &create_side(5, 0.0, true)).verdict, Verdict::Regressed);
}

#[test]
fn neighbouring_seeds_with_several_environments_may_overlap() {
    let find_overlap = |seeds: [u64; 2], env_count: u64| {
        let config = || serde_json::from_value(json!({"env.num_envs": env_count})).unwrap();
        let runs = seeds.map(|seed| Run { config: config(), ..learner(seed, 100.0) });
        judge(&runs, &runs).findings.into_iter().find(|finding| finding.code == Code::SeedOverlap)
    };
    assert_says(&find_overlap([0, 1], 4).unwrap().message, "may share environment streams");
    assert_eq!([find_overlap([0, 4], 4), find_overlap([0, 1], 1)], [None, None]);
}
