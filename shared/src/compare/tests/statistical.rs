//! Scores, the margin and the test.

use super::*;

/// Runs that stay at one level each.
fn flat(first_seed: u64, levels: &[f64]) -> Vec<Run> {
    (first_seed..).zip(levels).map(|(seed, &level)| seeded(seed, [curve(METRIC, |_| level)])).collect()
}

fn five(first_seed: u64, shape: impl Fn(f64) -> f64) -> Vec<Run> {
    let run = |seed| seeded(seed, [curve(METRIC, &shape), learner(seed, 0.0).series.remove(1)]);
    (first_seed..first_seed + 5).map(run).collect()
}

#[track_caller]
fn assert_near(got: f64, want: f64) {
    assert!((got - want).abs() < 1e-6, "got {got}, want {want}");
}

#[test]
fn the_test_passes_improves_and_regresses() {
    for seeds in [0..10, 10..20] {
        let outcome = |level| {
            let result = judge(&learners(0..10, 100.0), &learners(seeds.clone(), level));
            (result.verdict, result.improved)
        };
        assert_eq!(outcome(95.0), (Verdict::Pass, false));
        assert_eq!(outcome(105.0), (Verdict::Pass, true));
        assert_eq!(outcome(85.0), (Verdict::Regressed, false));
    }
    assert_eq!(judge(&learners(0..10, 100.0), &learners(10..14, 10.0)).verdict, Verdict::Inconclusive);
    assert_eq!(judge(&learners(0..4, 100.0), &learners(0..10, 10.0)).verdict, Verdict::Diverged);
}

#[test]
fn each_bound_decides_as_scipy_places_it() {
    // `ttest_ind` gives a difference of -1308.8, a 95% lower bound of -2570.7, and a 97.5% upper bound of 229.5.
    let baseline = flat(0, &[11920.0, 12544.5, 9871.25, 13002.0, 12230.75, 11408.0, 12788.5]);
    let levels = [10110.0, 12650.25, 7420.0, 11890.5, 9933.0, 12012.0, 8605.75, 11377.0, 11920.0];
    let verdict = |shift: f64, margin: f64| {
        let new = flat(10, &levels.map(|level| level + shift));
        let result = compare(&baseline, &new, &Options { margin: Some(margin), ..Options::default() }).unwrap();
        (result.verdict, result.improved)
    };
    assert_eq!([verdict(0.0, 2571.0).0, verdict(0.0, 2570.0).0], [Verdict::Pass, Verdict::Inconclusive]);
    assert_eq!([verdict(-230.0, 1000.0).0, verdict(-229.0, 1000.0).0], [Verdict::Regressed, Verdict::Inconclusive]);
    assert_eq!([verdict(-230.0, 1538.0).0, verdict(-230.0, 1539.0).0], [Verdict::Regressed, Verdict::Inconclusive]);
    assert_eq!([verdict(2848.0, 1.0).1, verdict(2847.0, 1.0).1], [true, false]);
}

#[test]
fn with_no_variance_the_difference_decides() {
    let outcome = |before, after| {
        let result = judge(&flat(0, &[before; 5]), &flat(5, &[after; 5]));
        (result.verdict, result.improved)
    };
    assert_eq!([outcome(500.0, 500.0), outcome(500.0, 450.0), outcome(0.0, 0.0)], [(Verdict::Pass, false); 3]);
    assert_eq!([outcome(500.0, 449.0), outcome(0.0, -0.1)], [(Verdict::Regressed, false); 2]);
    assert_eq!(outcome(-200.0, -199.0), (Verdict::Pass, true));
}

#[test]
fn a_score_is_area_over_steps() {
    // The many points at the start must not outweigh the long stretch after them.
    let points = [(0, 0.0), (10, 0.0), (20, 0.0), (20, 0.0), (100, 0.0), (200, 100.0), (1000, 180.0)];
    let run = || seeded(0, [Series::from_points(METRIC, points)]);
    let score = judge_pair(run(), run()).new_runs[0].score.unwrap();
    assert_near(score.whole, (100.0 * 50.0 + 800.0 * 140.0) / 1000.0);
    assert_near(score.last_tenth, 175.0);
}

#[test]
fn the_margin_follows_progress_and_level() {
    let margin = |start: f64, end: f64| {
        let runs = five(0, |done| if done < 0.5 { start } else { end });
        scores(&judge(&runs, &runs)).margin
    };
    assert_near(margin(20.0, 500.0), 50.0);
    assert_near(margin(-1200.0, -200.0), 50.0);
    assert_near(margin(1000.0, 1050.0), 25.0);
    assert_near(margin(1000.0, 900.0), 90.0);

    let mut one_fell = five(0, |done| if done < 0.5 { 1000.0 } else { 1050.0 });
    one_fell[0] = with_point(one_fell[0].clone(), METRIC, 0, 1051.0);
    assert_near(scores(&judge(&one_fell, &one_fell)).margin, 19.9);
    one_fell[1] = with_point(one_fell[1].clone(), METRIC, 0, 1051.0);
    assert_near(scores(&judge(&one_fell, &one_fell)).margin, 105.0);
}

#[test]
fn slower_learning_and_a_late_collapse_both_regress() {
    let baseline = five(0, |done| 100.0 * (5.0 * done).min(1.0));
    let slower = judge(&baseline, &five(5, |done| 100.0 * (1.25 * done).min(1.0)));
    let collapsing = judge(&baseline, &five(5, |done| if done > 0.95 { 20.0 } else { 100.0 * (5.0 * done).min(1.0) }));
    assert_eq!([slower.verdict, collapsing.verdict], [Verdict::Regressed; 2]);
    assert_says(&slower.reason, "by 30 over the whole run");
    assert_says(&collapsing.reason, "over the last tenth");
}

#[test]
fn a_dip_that_recovers_is_shown() {
    let dip = |run: Run| (3000..4000).step_by(100).fold(run, |run, step| with_point(run, METRIC, step, 30.0));
    let result = judge(&learners(0..10, 100.0), &learners(10..20, 100.0).into_iter().map(dip).collect::<Vec<_>>());
    assert_eq!(result.verdict, Verdict::Pass);
    let [stretch] = test_of(&result).separations[..] else { panic!("{:?}", test_of(&result).separations) };
    assert!(stretch.worse && (2800..=3000).contains(&stretch.from_step) && (3900..=4100).contains(&stretch.to_step));
    assert_eq!(test_of(&judge(&learners(0..10, 100.0), &learners(10..20, 100.0))).separations, []);
}

#[test]
fn the_advised_number_of_seeds_is_that_of_the_power_formula() {
    // A deviation of 15.81 against a margin of 10 needs 2 (1.645 + 0.842)² 2.5 + 1 = 32 runs a side.
    let levels = [80.0, 90.0, 100.0, 110.0, 120.0];
    let result = judge(&flat(0, &levels), &flat(5, &levels));
    assert_eq!((result.verdict, test_of(&result).seeds_needed), (Verdict::Inconclusive, Some(32)));
    assert_says(&result.next_step, "32 seeds");
    let at_the_margin = judge(&flat(0, &levels), &flat(5, &levels.map(|level| level - 10.0)));
    assert_eq!((at_the_margin.verdict, test_of(&at_the_margin).seeds_needed), (Verdict::Inconclusive, None));
}

#[test]
fn stricter_levels_widen_the_bounds() {
    let levels = [94.0, 97.0, 100.0, 103.0, 106.0];
    let verdict = |looks| {
        let options = Options { levels: Levels::default().split(looks), ..Options::default() };
        compare(&flat(0, &levels), &flat(5, &levels.map(|level| level - 3.0)), &options).unwrap().verdict
    };
    assert_eq!([verdict(1), verdict(3)], [Verdict::Pass, Verdict::Inconclusive]);
}

#[test]
fn a_cost_is_mirrored() {
    let outcome = |end: f64, lower_is_better| {
        let side = |seeds: std::ops::Range<u64>, end: f64| -> Vec<Run> {
            seeds
                .map(|seed| seeded(seed, [curve("val_loss", |done| 10.0 + (end + seed as f64 / 100.0 - 10.0) * done)]))
                .collect()
        };
        let options = Options { metric: Some("val_loss".into()), lower_is_better, ..Options::default() };
        let result = compare(&side(0..5, 2.0), &side(5..10, end), &options).unwrap();
        (result.verdict, result.improved, test_of(&result).description.probability_of_improvement)
    };
    assert_eq!(outcome(4.0, None), (Verdict::Regressed, false, 0.0));
    assert_eq!(outcome(1.0, None), (Verdict::Pass, true, 1.0));
    assert_eq!(outcome(4.0, Some(false)), (Verdict::Pass, true, 1.0));
}

#[test]
fn sides_logged_at_different_intervals_are_read_at_the_sparser_steps() {
    // Straight lines between the sparse points would lose more than the margin of this quick rise.
    let shape = |done: f64| 100.0 * (1.0 - libm::exp(-40.0 * done));
    let sparse: Vec<Run> = five(5, shape).into_iter().map(|run| thinned(run, |_, step| step % 5000 == 0)).collect();
    for result in [judge(&five(0, shape), &sparse), judge(&sparse, &five(0, shape))] {
        assert_eq!((result.verdict, result.improved), (Verdict::Pass, false));
        assert_eq!(test_of(&result).intervals.whole.difference, 0.0);
    }
}

#[test]
fn runs_logged_by_episode_each_keep_their_own_steps() {
    let by_episode = |seed: u64| {
        let (mut random, mut step) = (Random(seed), 0);
        let steps = std::iter::repeat_with(|| {
            step += 10 + random.below(200) as i64;
            step
        });
        seeded(
            seed,
            [Series::from_points(METRIC, steps.take_while(|&step| step <= 10_000).map(|step| (step, step as f64)))],
        )
    };
    let result = judge(&five(0, |done| 10_000.0 * done), &(5..10).map(by_episode).collect::<Vec<_>>());
    assert_eq!(result.verdict, Verdict::Pass);
    assert!(test_of(&result).intervals.whole.difference.abs() < 10.0);
}

#[test]
fn a_run_that_finished_or_met_a_stopping_gate_keeps_its_last_value() {
    let gates = gate::from_toml("gates = [{ series = 'eval/return', reaches = 90, window = 3, stop = true }]").unwrap();
    let early = || learners(10..16, 100.0).into_iter().map(|run| cut(run, 6000));
    let stopped = early().map(|run| Run { gates: gates.clone(), ..run });
    assert_eq!(judge(&learners(0..6, 100.0), &early().collect::<Vec<_>>()).verdict, Verdict::Failed);
    for new in [early().map(finished).collect::<Vec<_>>(), stopped.collect()] {
        let result = judge(&learners(0..6, 100.0), &new);
        assert_eq!(result.verdict, Verdict::Pass);
        assert_eq!(result.new_runs[0].score.unwrap().last_tenth, new[0].series[0].values[60]);
    }
}

#[test]
fn short_and_crashed_baseline_runs_are_left_out() {
    let mut baseline = learners(0..7, 100.0);
    baseline[0] = cut(baseline[0].clone(), 1000);
    baseline[1] = crashed(learner(1, -900.0));
    let result = judge(&baseline, &learners(0..7, 99.0));
    assert_eq!((result.verdict, result.tasks[0].baseline_runs), (Verdict::Pass, 5));
    assert_eq!(finding(&result, Code::Incomplete).runs, ["seed-0", "seed-1"]);
    assert_eq!(judge(&baseline[..6], &learners(10..17, 100.0)).verdict, Verdict::Inconclusive);
}

#[test]
fn leading_nans_and_the_baselines_are_missing_points() {
    let holes = |runs: Vec<Run>, steps: [i64; 2]| -> Vec<Run> {
        runs.into_iter()
            .map(|run| steps.iter().fold(run, |run, &step| with_point(run, METRIC, step, f64::NAN)))
            .collect()
    };
    let result =
        judge(&holes(five(0, |done| 100.0 * done), [5000, 9500]), &holes(five(5, |done| 100.0 * done), [0, 100]));
    assert_eq!((result.verdict, result.improved, scores(&result).first_step), (Verdict::Pass, false, 200));
    assert_near(test_of(&result).intervals.whole.difference, 0.0);
}

#[test]
fn a_run_that_lacks_its_first_half_cannot_pass() {
    let mut new = learners(10..16, 100.0);
    new[0] = thinned(new[0].clone(), |_, step| step > 6000);
    let result = judge(&learners(0..6, 100.0), &new);
    assert_eq!(result.verdict, Verdict::Inconclusive);
    assert_eq!(finding(&result, Code::Incomplete).runs, ["seed-10"]);
}

#[test]
fn one_run_that_begins_late_does_not_hide_the_slower_learning_of_the_rest() {
    let baseline = five(0, |done| 100.0 * (20.0 * done).min(1.0));
    let mut slower = five(5, |done| 100.0 * (2.5 * done).min(1.0));
    slower[0] = thinned(slower[0].clone(), |_, step| step >= 4000);
    let result = judge(&baseline, &slower);
    assert_eq!(result.verdict, Verdict::Regressed);
    assert_near(test_of(&result).intervals.whole.difference, -17.5);
    assert_says(&finding(&result, Code::Incomplete).message, "begins late: seed-5 at step 4,000");

    let all_late: Vec<Run> = slower.into_iter().map(|run| thinned(run, |_, step| step >= 4000)).collect();
    assert_eq!(finding(&judge(&baseline, &all_late), Code::Incomplete).runs.len(), 5);
    let sparse = five(5, |done| done).into_iter().map(|run| thinned(run, |_, step| step > 0 && step % 2500 == 0));
    assert!(!codes(&judge(&five(0, |done| done), &sparse.collect::<Vec<_>>())).contains(&"incomplete"));
}

#[test]
fn a_side_that_finished_early_is_held_to_the_whole_baseline_at_any_interval() {
    for interval in [100, 1000] {
        let early = |run| finished(thinned(run, |_, step| step <= 5000 && step % interval == 0));
        let new: Vec<Run> = five(5, |done| 100.0 * done).into_iter().map(early).collect();
        let result = judge(&five(0, |done| 100.0 * done), &new);
        assert_eq!(result.verdict, Verdict::Regressed);
        assert_near(test_of(&result).intervals.last_tenth.difference, -45.0);
    }
}

#[test]
fn seeds_added_to_equal_pairs_are_no_improvement() {
    let with_more = |level| judge(&learners(0..10, 100.0), &[learners(0..10, 100.0), learners(10..20, level)].concat());
    let (lucky, unlucky) = (with_more(120.0), with_more(50.0));
    assert_eq!((lucky.verdict, lucky.improved, unlucky.verdict), (Verdict::Pass, false, Verdict::Regressed));
    for result in [lucky, unlucky] {
        assert_says(&result.reason, "Every run that has a partner equals it (10 pairs)");
    }
}

#[test]
fn the_metric_is_the_first_known_name() {
    let cases: [(&[&str], _); 7] = [
        (&["r", "l", "rollout/ep_rew_mean"], Some("rollout/ep_rew_mean")),
        (&["train/return", "eval/return", "eval/success"], Some("eval/return")),
        (&["ray/tune/episode_reward_mean", "ray/tune/episode_reward_max"], Some("ray/tune/episode_reward_mean")),
        (&["train/Metrics/AverageReturn", "eval/Metrics/AverageReturn"], Some("eval/Metrics/AverageReturn")),
        (&["Shaped Training Reward", "Training Reward"], Some("Training Reward")),
        (&["rollout_ep_rew_mean", "Reward"], Some("rollout_ep_rew_mean")),
        (&["loss", "reward_scale"], None),
    ];
    for (names, want) in cases {
        let run = || run_of("run", names.iter().map(|name| curve(name, |done| done)));
        assert_eq!(judge_pair(run(), run()).metric.as_deref(), want);
        assert_eq!(usual_metric(names.iter().copied()), want);
    }
}

#[test]
fn a_map_joins_series_that_two_tools_name_differently() {
    let foreign = |run: Run| {
        let returns = Series { name: "rollout/ep_rew_mean".into(), ..run.series[0].clone() };
        Run { seeding: run.seeding, ..run_of(&run.name, [returns, curve("eval/mean_reward", |_| 0.0)]) }
    };
    let ours =
        |run| edited(run, |run| run.series = vec![Series { name: "train/return".into(), ..run.series[0].clone() }]);
    let baseline: Vec<Run> = learners(0..5, 100.0).into_iter().map(foreign).collect();
    let new: Vec<Run> = learners(5..10, 100.0).into_iter().map(ours).collect();
    for metric in [None, Some("rollout/ep_rew_mean".to_owned()), Some("train/return".to_owned())] {
        let options =
            Options { metric, map: vec![("rollout/ep_rew_mean".into(), "train/return".into())], ..Options::default() };
        let result = compare(&baseline, &new, &options).unwrap();
        assert_eq!((result.verdict, result.metric.as_deref()), (Verdict::Pass, Some("train/return")));
    }
}

#[test]
fn folders_that_lack_the_metric_on_both_sides_are_listed_and_skipped() {
    let with_profile = |name, seed| {
        [learners(0..2, 100.0), vec![unseeded(name, thinned(learner(seed, 0.0), |name, _| name == "loss"))]].concat()
    };
    let result = judge(&with_profile("profile-1", 8), &with_profile("profile-2", 9));
    assert_eq!((result.verdict, result.new_runs[2].role), (Verdict::Inconclusive, Role::LeftOut));
    assert_eq!(judge(&with_profile("profile-1", 8), &with_profile("profile-2", 8)).verdict, Verdict::Identical);
    assert_eq!(
        result.findings.iter().flat_map(|finding| &finding.runs).collect::<Vec<_>>(),
        ["profile-1", "profile-2"]
    );
    assert_eq!(judge(&learners(0..2, 100.0), &with_profile("profile", 9)).verdict, Verdict::Failed);
}
