//! Runs made to order, for the tests of comparing and reporting.

mod calibration;
mod disguises;
mod exact;
mod findings;
mod hostile;
mod ledger;
mod scoring;
mod statistical;
mod tasks;
mod within;

use super::*;
use crate::finding::Finding;
use crate::run::{Seeding, Seeds, Status, Worker};
use crate::series::Series;
use crate::stats::Random;

pub const METRIC: &str = "eval/return";

pub fn run_of(name: &str, series: impl IntoIterator<Item = Series>) -> Run {
    let mut series: Vec<Series> = series.into_iter().collect();
    series.sort_by(|a, b| a.name.cmp(&b.name));
    Run { name: name.to_owned(), series, ..Run::default() }
}

/// A series at steps 0, 100 and so on to 10,000, from a function of the share of training done.
pub fn curve(name: &str, mut value: impl FnMut(f64) -> f64) -> Series {
    Series::from_points(name, (0..=100).map(|row| (100 * row, value(row as f64 / 100.0))))
}

pub fn seeded(seed: u64, series: impl IntoIterator<Item = Series>) -> Run {
    Run { seeding: Seeding::Seeded(Seeds::all(seed)), ..run_of(&format!("seed-{seed}"), series) }
}

/// Its return rises from 0 to about `level` in the first half; it has a loss too.
pub fn learner(seed: u64, level: f64) -> Run {
    let mut random = Random(seed);
    let level = level + random.normal();
    let returns = curve(METRIC, |done| level * (2.0 * done).min(1.0) + if done > 0.0 { random.normal() } else { 0.0 });
    seeded(seed, [returns, curve("loss", |_| random.uniform())])
}

pub fn learners(seeds: std::ops::Range<u64>, level: f64) -> Vec<Run> {
    seeds.map(|seed| learner(seed, level)).collect()
}

pub fn edited(mut run: Run, edit: impl FnOnce(&mut Run)) -> Run {
    edit(&mut run);
    run
}

pub fn with_point(run: Run, name: &str, step: i64, value: f64) -> Run {
    edited(run, |run| {
        let series = run.series.iter_mut().find(|series| series.name == name).unwrap();
        series.values[series.steps.binary_search(&step).unwrap()] = value;
    })
}

/// Keeps the points at the steps that `keep` accepts.
pub fn thinned(mut run: Run, keep: impl Fn(&str, i64) -> bool) -> Run {
    for series in &mut run.series {
        *series = Series::from_points(&series.name, series.points().filter(|&(step, _)| keep(&series.name, step)));
    }
    run
}

pub fn cut(run: Run, last: i64) -> Run {
    thinned(run, |_, step| step <= last)
}

pub fn unseeded(name: &str, run: Run) -> Run {
    Run { name: name.to_owned(), seeding: Seeding::Unknown, ..run }
}

pub fn finished(run: Run) -> Run {
    Run { status: Status::Finished, ..run }
}

pub fn crashed(run: Run) -> Run {
    Run { status: Status::Failed { reason: "exit code 9".to_owned() }, ..run }
}

/// As a reader would mark it.
pub fn marked(run: Run, code: Code) -> Run {
    let finding =
        Finding { code, runs: vec![run.name.clone()], message: "at byte 4096".to_owned(), remedy: String::new() };
    Run { findings: vec![finding], ..run }
}

/// A run of monitor logs: each worker's episode returns, all ten steps long, merged in the given order of workers.
pub fn with_workers(returns: &[&[f64]], order: &[usize]) -> Run {
    let episodes = |values: Vec<f64>| Series::from_points("r", (1..).map(|episode| 10 * episode).zip(values));
    let rounds = 0..returns.iter().map(|own| own.len()).max().unwrap();
    let merged = rounds.flat_map(|round| order.iter().filter_map(move |&worker| returns[worker].get(round).copied()));
    let worker = |(index, own): (usize, &&[f64])| Worker {
        name: format!("{index}.monitor.csv"),
        series: vec![episodes(own.to_vec())],
    };
    Run { workers: returns.iter().enumerate().map(worker).collect(), ..seeded(0, [episodes(merged.collect())]) }
}

pub fn judge(baseline: &[Run], new: &[Run]) -> Comparison {
    compare(baseline, new, &Options::default()).unwrap()
}

pub fn judge_pair(baseline: Run, new: Run) -> Comparison {
    judge(&[baseline], &[new])
}

pub fn codes(comparison: &Comparison) -> Vec<&'static str> {
    let mut codes: Vec<_> = comparison.findings.iter().map(|finding| finding.code.name()).collect();
    codes.dedup();
    codes
}

#[track_caller]
pub fn finding(comparison: &Comparison, code: Code) -> &Finding {
    let found = comparison.findings.iter().find(|finding| finding.code == code);
    found.unwrap_or_else(|| panic!("no {code:?} among {:#?}", comparison.findings))
}

#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

/// The step and series of the first divergence.
pub fn parting(comparison: &Comparison) -> (i64, String) {
    let first = comparison.first_divergence.as_ref().unwrap();
    (first.step, first.series.join(" "))
}

pub fn scores(comparison: &Comparison) -> &Scores {
    comparison.tasks[0].scores.as_ref().unwrap()
}

pub fn test_of(comparison: &Comparison) -> &Test {
    scores(comparison).test.as_ref().unwrap()
}
