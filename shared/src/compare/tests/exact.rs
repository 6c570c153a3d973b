//! Pairing, equality, and the verdicts that need no statistics.

use super::*;
use crate::fingerprint::{Fingerprint, Stage};
use crate::series::Precision;

fn base() -> Run {
    learner(0, 100.0)
}

#[test]
fn equal_runs_are_identical_and_the_reason_says_how_much_that_covers() {
    let result = judge(&learners(0..6, 100.0), &learners(0..6, 100.0));
    assert_eq!((result.verdict, result.improved, codes(&result)), (Verdict::Identical, false, vec![]));
    assert_says(&result.reason, "6 runs, 10,000 steps each, 1,212 points");
    assert_eq!(result.first_divergence, None);
    let one_seed = judge(&learners(0..6, 100.0), &[finished(learner(2, 100.0))]);
    assert_eq!((one_seed.verdict, codes(&one_seed)), (Verdict::Identical, vec!["incomplete", "seed-differs"]));
    assert_eq!(judge(&learners(0..2, 100.0), &learners(0..3, 100.0)).verdict, Verdict::Inconclusive);
}

#[test]
fn runs_pair_by_seed_then_name_then_as_the_only_ones() {
    let pairs = |baseline: &[Run], new: &[Run]| -> Vec<_> {
        judge(baseline, new).pairs.iter().map(|pair| (pair.baseline, pair.new, pair.by)).collect()
    };
    let misnamed =
        [edited(learner(1, 9.0), |run| run.name = "seed-0".into()), unseeded("seed-2", base()), unseeded("x", base())];
    assert_eq!(pairs(&learners(0..3, 9.0), &misnamed), [(1, 0, PairedBy::Seed), (2, 1, PairedBy::Name)]);
    assert_eq!(pairs(&[unseeded("a", base())], &[unseeded("b", base())]), [(0, 0, PairedBy::OnlyRuns)]);
}

#[test]
fn the_first_divergence_is_the_earliest_in_any_series() {
    let new = with_point(with_point(base(), METRIC, 7200, 1.0), "loss", 4900, 2.0);
    let result = judge_pair(base(), new);
    assert_eq!((result.verdict, parting(&result)), (Verdict::Diverged, (4900, "loss".into())));
    assert_eq!(result.first_divergence.unwrap().values[0].new.as_deref(), Some("2.0"));
    let later: Vec<_> =
        result.differing_series.iter().map(|series| (series.name.as_str(), series.first_step)).collect();
    assert_eq!(later, [("loss", 4900), (METRIC, 7200)]);
}

#[test]
fn one_spike_among_many_points_is_found() {
    let zeros = || run_of("run", [Series::from_points("value", (0..100_000).map(|step| (step, 0.0)))]);
    let result = judge_pair(zeros(), with_point(zeros(), "value", 54_321, 1000.0));
    assert_eq!((result.verdict, parting(&result).0, result.metric), (Verdict::Diverged, 54_321, None));
}

#[test]
fn a_point_on_one_side_or_a_dropped_series_is_a_difference() {
    for step in [300, 10_000] {
        let holed = || thinned(base(), |name, other| (name, other) != ("loss", step));
        assert_eq!(parting(&judge_pair(base(), holed())), (step, "loss".into()));
        assert_eq!(parting(&judge_pair(holed(), base())), (step, "loss".into()));
    }
    let without_loss = || thinned(base(), |name, _| name != "loss");
    let dropped = judge_pair(base(), without_loss());
    assert_eq!((dropped.verdict, parting(&dropped)), (Verdict::Diverged, (0, "loss".into())));
    assert_says(&finding(&dropped, Code::SeriesDiffer).message, "lacks loss");

    let added = judge_pair(without_loss(), base());
    assert_eq!((added.verdict, codes(&added)), (Verdict::Identical, vec!["series-differ"]));
}

#[test]
fn a_longer_run_is_only_a_finding() {
    let result = judge_pair(cut(base(), 5000), base());
    assert_eq!((result.verdict, codes(&result), result.pairs[0].last_step), (Verdict::Identical, vec!["longer"], 5000));

    // The shorter run closes with an evaluation that the longer has no cause to make.
    let longer = || thinned(base(), |name, step| (name, step) != (METRIC, 5000));
    assert_eq!(judge_pair(finished(cut(base(), 5000)), longer()).verdict, Verdict::Identical);
    assert_eq!(judge_pair(cut(base(), 5000), longer()).verdict, Verdict::Diverged);
}

#[test]
fn nan_equals_nan_and_timing_is_left_out_and_listed() {
    let timed = |speed: f64| {
        let run = with_point(with_point(base(), METRIC, 0, f64::NAN), METRIC, 500, f64::NAN);
        edited(run, |run| run.series.push(Series { timing: true, ..curve("time/fps", |_| speed) }))
    };
    let result = judge_pair(timed(1.0), timed(2.0));
    assert_eq!((result.verdict, &result.timing_series[..]), (Verdict::Identical, &["time/fps".to_owned()][..]));
    assert_says(&finding(&result, Code::NonFinite).message, "2 points of eval/return");
}

#[test]
fn values_are_equal_at_the_narrower_width_or_within_the_tolerance() {
    let narrow = edited(base(), |run| {
        for series in &mut run.series {
            series.precision = Precision::Single;
            series.values.iter_mut().for_each(|value| *value = f64::from(*value as f32));
        }
    });
    assert_eq!(judge_pair(base(), narrow.clone()).verdict, Verdict::Identical);
    assert_eq!(judge_pair(narrow, base()).verdict, Verdict::Identical);

    let verdict = |baseline, new, rtol, atol| {
        let [baseline, new] = [baseline, new].map(|value| [with_point(base(), "loss", 100, value)]);
        compare(&baseline, &new, &Options { rtol, atol, ..Options::default() }).unwrap().verdict
    };
    assert_eq!(verdict(100.0, 100.0 + 1e-13, 0.0, 0.0), Verdict::Diverged);
    assert_eq!([verdict(100.0, 101.0, 0.01, 0.0), verdict(100.0, 101.0, 0.0, 1.0)], [Verdict::Identical; 2]);
    assert_eq!([verdict(100.0, 101.0, 0.009, 0.0), verdict(f64::INFINITY, 1.0, 0.5, 0.0)], [Verdict::Diverged; 2]);
}

#[test]
fn workers_are_compared_one_by_one_whatever_the_clock() {
    let (first, second) = ([1.0, 2.0, 4.0, 8.0], [3.0, 5.0, 7.0, 9.0]);
    let baseline = || with_workers(&[&first, &second], &[0, 1]);
    let result = judge_pair(baseline(), with_workers(&[&first, &second], &[1, 0]));
    assert_eq!((result.verdict, codes(&result)), (Verdict::Identical, vec![]));
    assert_eq!(result.baseline_runs[0].score, result.new_runs[0].score);

    let result = judge_pair(baseline(), with_workers(&[&first, &[3.0, 5.0, 6.0, 9.0]], &[1, 0]));
    assert_eq!((result.verdict, parting(&result)), (Verdict::Diverged, (60, "r".into())));
    assert_eq!(result.first_divergence.unwrap().values[0].worker, Some(("1.monitor.csv".into(), 30)));

    assert_eq!(judge_pair(baseline(), with_workers(&[&first, &second[..3]], &[0, 1])).verdict, Verdict::Failed);
    assert_eq!(judge_pair(baseline(), with_workers(&[&first, &second, &[6.0]], &[0, 1, 2])).verdict, Verdict::Diverged);
}

/// The hashes of `stage` and of all later stages change from step `from` on.
fn fingerprinted(run: Run, stage: Stage, from: i64) -> Run {
    let row = |step| Fingerprint { step, hashes: Stage::ALL.map(|each| u64::from(each >= stage && step >= from)) };
    Run { fingerprints: (0..=100).map(|index| row(100 * index)).collect(), ..run }
}

#[test]
fn fingerprints_give_the_stage_and_count_by_themselves() {
    let baseline = [fingerprinted(base(), Stage::Weights, i64::MAX)];
    let first = |new: Run| {
        let result = judge(&baseline, &[new]);
        let first = result.first_divergence.unwrap();
        assert_eq!(result.verdict, Verdict::Diverged);
        (first.step, first.series.len(), first.stage, first.stage_step)
    };
    let changed = || with_point(base(), "loss", 900, 2.0);
    assert_eq!(first(fingerprinted(changed(), Stage::Actions, 900)), (900, 1, Some(Stage::Actions), Some(900)));
    assert_eq!(first(fingerprinted(changed(), Stage::Batches, 200)), (900, 1, Some(Stage::Batches), Some(200)));
    assert_eq!(first(fingerprinted(changed(), Stage::Weights, 1000)), (900, 1, None, None));
    assert_eq!(first(fingerprinted(base(), Stage::Weights, 200)), (200, 0, Some(Stage::Weights), Some(200)));

    let tolerant = Options { rtol: 1e-6, ..Options::default() };
    assert_eq!(
        compare(&baseline, &[fingerprinted(base(), Stage::Weights, 200)], &tolerant).unwrap().verdict,
        Verdict::Identical
    );
}

#[test]
fn a_new_run_that_cannot_be_judged_fails() {
    let cases = [
        (crashed(base()), "crashed (exit code 9)", Code::Incomplete),
        (crashed(seeded(0, [])), "crashed", Code::Incomplete),
        (marked(seeded(0, []), Code::Incomplete), "is listed but absent", Code::Incomplete),
        (cut(learner(0, 90.0), 8900), "stops at step 8,900 of 10,000", Code::Incomplete),
        (cut(base(), 9900), "equals its partner but ends earlier", Code::Incomplete),
        (thinned(base(), |name, _| name != METRIC), "lacks eval/return", Code::Incomplete),
        (with_point(base(), METRIC, 700, f64::NAN), "NaN at step 700", Code::NonFinite),
        (with_point(base(), METRIC, 0, f64::INFINITY), "inf at step 0", Code::NonFinite),
        (seeded(0, [curve(METRIC, |_| f64::NAN)]), "NaN at step 0", Code::NonFinite),
    ];
    for (run, reason, code) in cases {
        let among_many = judge(&learners(0..7, 100.0), &[vec![run.clone()], learners(1..7, 101.0)].concat());
        for result in [judge_pair(base(), run), among_many] {
            assert_eq!((result.verdict, result.new_runs[0].role), (Verdict::Failed, Role::Failed), "{reason}");
            assert_says(&result.reason, reason);
            assert!(result.new_runs[0].flags.contains(&code));
        }
    }
}

#[test]
fn some_early_ends_are_not_short() {
    assert_eq!(judge_pair(base(), cut(learner(0, 90.0), 9000)).verdict, Verdict::Diverged);
    let result = judge_pair(base(), finished(cut(base(), 2000)));
    assert_eq!((result.verdict, result.pairs[0].last_step), (Verdict::Identical, 2000));
    let of_a_command = Run { open_ended: true, ..finished(cut(base(), 2000)) };
    assert_eq!(judge_pair(base(), of_a_command).verdict, Verdict::Failed);

    let one_ends_early = || [vec![cut(base(), 4000)], learners(1..3, 100.0)].concat();
    let result = judge(&one_ends_early(), &one_ends_early());
    assert_eq!((result.verdict, codes(&result)), (Verdict::Identical, vec![]));

    let sparse = thinned(learner(0, 90.0), |name, step| name != METRIC || step % 4000 == 0);
    assert_eq!(judge_pair(base(), sparse).verdict, Verdict::Diverged);
}

#[test]
fn damage_on_either_side_turns_good_news_inconclusive() {
    let cut_in_a_row = thinned(base(), |name, step| (name, step) != ("loss", 10_000));
    for new in [base(), cut_in_a_row] {
        let result = judge_pair(base(), marked(new, Code::Damaged));
        assert_eq!(result.verdict, Verdict::Inconclusive);
        assert_eq!(finding(&result, Code::Damaged).message, "new run seed-0: at byte 4096");
    }
    assert_eq!(judge_pair(marked(base(), Code::Damaged), base()).verdict, Verdict::Inconclusive);
    assert_eq!(judge_pair(base(), marked(learner(0, 90.0), Code::Damaged)).verdict, Verdict::Diverged);

    let mut new = learners(10..16, 100.0);
    assert_eq!(judge(&learners(0..6, 100.0), &new).verdict, Verdict::Pass);
    new[3] = marked(new[3].clone(), Code::Damaged);
    assert_eq!(judge(&learners(0..6, 100.0), &new).verdict, Verdict::Inconclusive);
}

#[test]
fn runs_that_are_not_repeatable_do_not_diverge() {
    let loose = Options { unrepeatable: true, ..Options::default() };
    let marked = judge_pair(base(), Run { unrepeatable: true, ..learner(0, 99.0) });
    for result in [marked, compare(&[base()], &[learner(0, 99.0)], &loose).unwrap()] {
        assert_eq!((result.verdict, codes(&result)), (Verdict::Inconclusive, vec![]));
    }
}

#[test]
fn exact_rules_out_the_test() {
    let exact = Options { exact: true, ..Options::default() };
    let verdict = |new: Vec<Run>| compare(&learners(0..6, 100.0), &new, &exact).unwrap().verdict;
    assert_eq!(verdict(learners(0..6, 100.5)), Verdict::Diverged);
    assert_eq!(verdict(learners(6..12, 100.0)), Verdict::Inconclusive);
    assert_eq!(verdict(learners(0..6, 100.0)), Verdict::Identical);
}

#[test]
fn a_failed_gate_comes_before_any_other_verdict() {
    let gates = |min: f64| gate::from_toml(&format!("gates = [{{ series = '{METRIC}', min = {min} }}]")).unwrap();
    let given = |min| compare(&[base()], &[base()], &Options { gates: gates(min), ..Options::default() }).unwrap();
    assert_eq!((given(50.0).verdict, given(50.0).gates[0].failure), (Verdict::Identical, None));
    assert_eq!(given(150.0).verdict, Verdict::Failed);
    assert_says(&given(150.0).reason, "eval/return is at least 150 at the end: too low");

    let carrying = || Run { gates: gates(150.0), ..base() };
    assert_eq!(judge_pair(base(), carrying()).verdict, Verdict::Failed);
    assert_eq!(judge_pair(carrying(), base()).verdict, Verdict::Identical);
}

#[test]
fn unusable_input_is_an_error() {
    let named = |name: &str, seeds: std::ops::Range<u64>| -> Vec<Run> {
        seeds.map(|seed| seeded(seed, [curve(name, |done| done * seed as f64)])).collect()
    };
    let error =
        |baseline: &[Run], new: &[Run], options: Options| compare(baseline, new, &options).unwrap_err().to_string();
    let plain = Options::default;
    assert_says(&error(&[], &[base()], plain()), "baseline side holds no points");
    assert_says(&error(&[base()], &[seeded(0, [])], plain()), "new side holds no points");
    assert_says(&error(&named("a", 0..1), &named("b", 0..1), plain()), "no series in common");
    assert_says(&error(&named("a", 0..5), &named("a", 5..10), plain()), "--metric one of: a");
    assert_says(&error(&[base()], &[base()], Options { metric: Some("x".into()), ..plain() }), "eval/return, loss");
    assert_says(&error(&[base()], &[base()], Options { margin: Some(-1.0), ..plain() }), "--margin");
    assert_says(&error(&[base()], &[base()], Options { rtol: f64::NAN, ..plain() }), "--rtol");
    assert_eq!(judge(&named("a", 0..5), &named("a", 0..5)).verdict, Verdict::Identical);
}
