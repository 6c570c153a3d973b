//! Each finding, and a near case that must not raise it.

use serde_json::json;

use super::*;

fn reseeded(run: Run, seed: u64) -> Run {
    seeded(seed, run.series)
}

fn configured(run: Run, config: serde_json::Value) -> Run {
    Run { config: serde_json::from_value(config).unwrap(), ..run }
}

#[test]
fn codes_have_their_json_names() {
    for name in
        ["seed-differs", "same-seed-diverged", "seed-ignored", "seed-duplicated", "seed-overlap", "seed-unknown"]
            .into_iter()
            .chain(["config-differs", "code-differs", "platform-differs", "collapsed", "no-progress", "incomplete"])
            .chain(["damaged", "restarted", "non-finite", "series-differ", "longer"])
    {
        assert_eq!(serde_json::from_value::<Code>(json!(name)).unwrap().name(), name);
    }
}

#[test]
fn different_seeds_are_inconclusive_and_the_stream_is_named() {
    let result = judge_pair(learner(0, 100.0), learner(1, 100.0));
    assert_eq!((result.verdict, codes(&result)), (Verdict::Inconclusive, vec!["seed-differs"]));

    let other_world = Run { seeding: Seeding::Seeded(Seeds { environment: 7, ..Seeds::all(0) }), ..learner(0, 99.0) };
    let result = judge_pair(learner(0, 100.0), other_world);
    assert_eq!(
        (result.verdict, &result.pairs[0].differing_streams[..]),
        (Verdict::Inconclusive, &[Stream::Environment][..])
    );
    assert_eq!(
        finding(&result, Code::SeedDiffers).message,
        "the environment seeds differ: the baseline has 0, the new side 7"
    );
}

#[test]
fn one_seed_with_two_results_names_what_else_differs() {
    let message = |edit: fn(&mut Run, &str)| {
        let [baseline, new] =
            [(100.0, "a"), (99.0, "b")].map(|(level, text)| edited(learner(0, level), |run| edit(run, text)));
        let result = judge_pair(baseline, new);
        assert_eq!(result.verdict, Verdict::Diverged);
        (finding(&result, Code::SameSeedDiverged).message.clone(), codes(&result).pop().unwrap())
    };
    type Edit = fn(&mut Run, &str);
    let cases: [(Edit, _, _); 4] = [
        (|_, _| {}, "step 100; no recorded config, code or platform differs", "same-seed-diverged"),
        (|run, text| _ = run.config.insert("net".into(), text.into()), "the config (net: a → b)", "config-differs"),
        (|run, text| _ = run.code.insert("commit".into(), text.into()), "the code (commit: a → b)", "code-differs"),
        (|run, text| _ = run.platform.insert("os".into(), text.into()), "the platform (os: a → b)", "platform-differs"),
    ];
    for (edit, words, code) in cases {
        assert_says(&message(edit).0, words);
        assert_eq!(message(edit).1, code);
    }
}

#[test]
fn the_odd_one_of_three_repeats_is_named() {
    let repeat = |name: &str| Run { name: name.to_owned(), ..learner(0, 100.0) };
    let repeats = [with_point(repeat("a"), "loss", 1200, 5.0), repeat("b"), repeat("c")];
    for result in [judge(&[repeat("z")], &repeats), judge(&repeats, &[repeat("z")])] {
        assert_eq!(result.verdict, Verdict::Inconclusive);
        let odd = finding(&result, Code::SameSeedDiverged);
        assert_eq!(odd.runs, ["a"]);
        assert_says(&odd.message, "against b, a parts at step 1,200");
    }
}

#[test]
fn different_seeds_with_one_varying_result_are_ignored_seeds() {
    let across = judge_pair(learner(1, 100.0), reseeded(learner(1, 100.0), 2));
    assert_eq!((across.verdict, codes(&across)), (Verdict::Inconclusive, vec!["seed-ignored", "seed-differs"]));

    let copies: Vec<Run> = (10..20).map(|seed| reseeded(learner(10, 100.0), seed)).collect();
    let within = judge(&learners(0..10, 100.0), &copies);
    assert_eq!((within.verdict, within.tasks[0].new_runs), (Verdict::Inconclusive, 1));
    assert_eq!(finding(&within, Code::SeedIgnored).runs.len(), 10);
}

#[test]
fn ten_dead_runs_are_ten_runs() {
    let dead = |seed| {
        seeded(
            seed,
            [curve(METRIC, |_| 0.0), curve("episodes", |done| done), curve("rate", |done| done * (1.0 - done))],
        )
    };
    let result = judge(&learners(0..10, 100.0), &(0..10).map(dead).collect::<Vec<_>>());
    assert_eq!((result.verdict, result.tasks[0].new_runs), (Verdict::Regressed, 10));
    assert_eq!(codes(&result), ["collapsed", "same-seed-diverged", "series-differ"]);
}

#[test]
fn a_repeated_seed_or_run_is_counted_once() {
    let same_seed = Run { name: "again".to_owned(), ..learner(10, 99.0) };
    for (repeat, role) in [(same_seed.clone(), Role::Counted), (unseeded("again", learner(10, 100.0)), Role::Duplicate)]
    {
        let result = judge(&learners(0..5, 100.0), &[learners(10..14, 100.0), vec![repeat]].concat());
        assert_eq!((result.verdict, result.new_runs[4].role), (Verdict::Inconclusive, role));
        assert_eq!(finding(&result, Code::SeedDuplicated).runs, ["seed-10", "again"]);
    }
    let result = judge(
        &learners(0..5, 100.0),
        &[learners(10..14, 100.0), vec![Run { unrepeatable: true, ..same_seed }]].concat(),
    );
    assert_eq!((result.verdict, codes(&result)), (Verdict::Pass, vec!["seed-differs"]));
}

#[test]
fn overlapping_streams_are_found() {
    let overlap =
        |runs: &[Run]| judge(runs, runs).findings.into_iter().find(|f| f.code == Code::SeedOverlap).map(|f| f.message);
    let of_four = |seeds: [u64; 2]| seeds.map(|seed| Run { consecutive_seeds: Some(4), ..learner(seed, 100.0) });
    assert_says(&overlap(&of_four([0, 3])).unwrap(), "seeds 0 and 3 have 1 in common");
    assert_eq!(overlap(&of_four([0, 4])), None);

    let (varying, other) = ([1.0, 3.0, 2.0], [1.0, 3.0, 4.0]);
    assert_says(
        &overlap(&[with_workers(&[&varying, &other, &varying], &[0, 1, 2])]).unwrap(),
        "0.monitor.csv and 2.monitor.csv",
    );
    assert_eq!(overlap(&[with_workers(&[&[-200.0; 3], &[-200.0; 3]], &[0, 1])]), None);

    assert_says(&overlap(&[configured(learner(3, 100.0), json!({"eval.seed": 3}))]).unwrap(), "evaluation reuses");
    assert_eq!(overlap(&[configured(learner(3, 100.0), json!({"eval.seed": 1003, "seed": 3}))]), None);
}

#[test]
fn an_unknown_seed_is_never_a_match() {
    for (seeding, words) in [(Seeding::Unknown, "no seed is recorded"), (Seeding::Unseeded, "unseeded")] {
        for (level, verdict) in [(100.0, Verdict::Identical), (99.0, Verdict::Diverged)] {
            let result = judge_pair(learner(0, 100.0), Run { seeding, ..learner(0, level) });
            assert_eq!(
                (result.verdict, result.pairs[0].seeds, codes(&result)),
                (verdict, SeedMatch::Unknown, vec!["seed-unknown"])
            );
            assert_says(&result.findings[0].message, words);
        }
    }
}

#[test]
fn only_the_settings_that_differ_are_rows() {
    let rows = |baseline: &[Run], new: &[Run]| serde_json::to_value(judge(baseline, new).config_diff).unwrap();
    let baseline =
        [configured(learner(1, 100.0), json!({"seed": 1, "ppo.gamma": 0.99, "n": 1, "net": [64, 64], "old": true}))];
    let new =
        [configured(learner(2, 100.0), json!({"net": [64.0, 64], "n": 1.0, "ppo.gamma": 0.9, "seed": 2, "x": null}))];
    let want = json!([
        {"key": "old", "baseline": true, "new": null},
        {"key": "ppo.gamma", "baseline": 0.99, "new": 0.9},
        {"key": "seed", "baseline": 1, "new": 2},
    ]);
    assert_eq!(rows(&baseline, &new), want);
    assert_eq!(rows(&baseline, &[learner(1, 100.0)]), json!([]));

    let side = |seeds: [u64; 2]| seeds.map(|seed| configured(learner(seed, 100.0), json!({"seed": seed})));
    assert_eq!(rows(&side([0, 1]), &side([1, 0])), json!([]));
    assert_eq!(rows(&side([0, 1]), &side([10, 9])), json!([{"key": "seed", "baseline": [0, 1], "new": [9, 10]}]));
    assert_eq!(codes(&judge(&side([0, 1]), &side([10, 9]))), ["seed-differs"]);
}

#[test]
fn one_collapsed_run_is_named_and_blocks_pass() {
    let with_one_at =
        |level| judge(&learners(0..40, 100.0), &[learners(0..39, 100.1), vec![learner(39, level)]].concat());
    let result = with_one_at(50.0);
    assert_eq!(
        (result.verdict, &finding(&result, Code::Collapsed).runs[..]),
        (Verdict::Inconclusive, &["seed-39".to_owned()][..])
    );
    assert!(!codes(&with_one_at(75.0)).contains(&"collapsed"));
}

#[test]
fn a_baseline_that_did_not_learn_is_flagged() {
    let noise = |seed| {
        let mut random = Random(seed);
        seeded(seed, [curve(METRIC, |_| 20.0 + random.normal())])
    };
    let runs: Vec<Run> = (0..10).map(noise).collect();
    assert_eq!(codes(&judge(&runs, &runs)), ["no-progress"]);
}

#[test]
fn a_resumed_run_whose_schedule_restarts_is_caught_after_the_resume() {
    let scheduled = |rate: fn(f64) -> f64| edited(learner(0, 100.0), |run| run.series.push(curve("rate", rate)));
    let resumed = marked(scheduled(|done| if done <= 0.5 { 1.0 - done } else { 1.5 - done }), Code::Restarted);
    let result = judge_pair(scheduled(|done| 1.0 - done), resumed);
    assert_eq!((parting(&result), codes(&result)), ((5100, "rate".into()), vec!["same-seed-diverged", "restarted"]));
}
