//! Holding finished runs to their gates.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::watch::Tracker;
use super::{Average, COMMAND_SECONDS, Gate, Rule, TIME_LIMIT_REASON, as_stored};
use crate::run::{Run, Status};
use crate::series::Series;
use crate::stats::median;
use crate::text::{count, list, number, steps};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Failure {
    TooLow,
    TooHigh,
    TimeLimit,
    Crash,
    NoData,
}

impl Failure {
    pub fn words(self) -> &'static str {
        match self {
            Self::TooLow => "too low",
            Self::TooHigh => "too high",
            Self::TimeLimit => "time limit",
            Self::Crash => "crash",
            Self::NoData => "no data",
        }
    }
}

/// One gate on one task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GateResult {
    pub gate: Gate,
    pub task: Option<String>,
    /// None when the gate is met.
    pub failure: Option<Failure>,
    /// The gate and the evidence, in words.
    pub message: String,
    pub runs: Vec<RunOutcome>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunOutcome {
    pub run: String,
    pub failure: Option<Failure>,
    /// Where the value was read: for a moving average, where it met the gate or else was best.
    pub step: Option<i64>,
    /// Finite; seconds for a time limit.
    pub value: Option<f64>,
    /// What the run did, as words that follow its name.
    pub detail: String,
}

/// One result for each gate and each task that it applies to. A gate that finds no run fails.
pub fn evaluate(gates: &[Gate], runs: &[&Run]) -> Vec<GateResult> {
    let mut tasks: BTreeMap<Option<&str>, Vec<&Run>> = BTreeMap::new();
    runs.iter().for_each(|run| tasks.entry(run.task.as_deref()).or_default().push(run));
    let mut results = Vec::new();
    for gate in gates {
        let before = results.len();
        let concerned = tasks.iter().filter(|(task, _)| gate.applies_to(**task));
        results.extend(concerned.map(|(task, runs)| judge(gate, *task, runs)));
        if results.len() == before {
            results.push(judge(gate, gate.task.as_deref(), &[]));
        }
    }
    results
}

fn judge(gate: &Gate, task: Option<&str>, runs: &[&Run]) -> GateResult {
    let outcomes: Vec<RunOutcome> = runs.iter().map(|run| outcome(&gate.rule, run)).collect();
    let missed: Vec<&RunOutcome> = outcomes.iter().filter(|outcome| outcome.failure.is_some()).collect();
    let first_failure = missed.first().and_then(|outcome| outcome.failure);
    let mut evidence = format!("met by {} of {}", runs.len() - missed.len(), count(runs.len(), "run"));
    let failure = match &gate.rule {
        _ if runs.is_empty() => Some(Failure::NoData),
        Rule::Range { series, min, max, .. } if !gate.every => {
            // A run with no value counts against each bound.
            let middle =
                |worst: f64| median(&mut outcomes.iter().map(|o| o.value.unwrap_or(worst)).collect::<Vec<_>>());
            let (low, high) = (middle(f64::NEG_INFINITY), middle(f64::INFINITY));
            if low == high && runs.len() > 1 {
                evidence += &format!(", with a median of {}", number(low));
            }
            let precision = runs.iter().find_map(|run| run.series(series)).map(|s| s.precision).unwrap_or_default();
            let stored = |bound: &Option<f64>| bound.map(|bound| as_stored(bound, precision));
            let unread = missed.iter().find(|outcome| outcome.value.is_none()).and_then(|outcome| outcome.failure);
            match outside(low, stored(min), None).or(outside(high, None, stored(max))) {
                Some(_) if !low.is_finite() => unread,
                failure => failure,
            }
        }
        Rule::Average(_) if !gate.every => first_failure.filter(|_| 2 * missed.len() >= runs.len()),
        _ => first_failure,
    };
    let message = match failure {
        None => format!("{gate}: {evidence}"),
        Some(failure) if runs.is_empty() => {
            format!("{gate}: {} (no run{})", failure.words(), task.map_or(String::new(), |task| format!(" of {task}")))
        }
        Some(failure) => {
            let details = list(missed.iter().map(|outcome| format!("{} {}", outcome.run, outcome.detail)));
            format!("{gate}: {} ({evidence}; {details})", failure.words())
        }
    };
    GateResult { gate: gate.clone(), task: task.map(str::to_owned), failure, message, runs: outcomes }
}

fn outside(value: f64, min: Option<f64>, max: Option<f64>) -> Option<Failure> {
    let too_low = min.filter(|&min| value < min).map(|_| Failure::TooLow);
    too_low.or(max.filter(|&max| value > max).map(|_| Failure::TooHigh))
}

/// A value that was read, and how it stands.
struct Reading {
    step: Option<i64>,
    value: f64,
    failure: Option<Failure>,
    detail: String,
}

fn outcome(rule: &Rule, run: &Run) -> RunOutcome {
    let name = run.name.clone();
    let unread = |failure, detail| RunOutcome { run: name, failure: Some(failure), step: None, value: None, detail };
    if let Status::Failed { reason } = &run.status {
        let failure = if reason.starts_with(TIME_LIMIT_REASON) { Failure::TimeLimit } else { Failure::Crash };
        return unread(failure, format!("did not finish: {reason}"));
    }
    let reading = match rule {
        Rule::Range { series, at, min, max } => read_range(run, series, *at, *min, *max),
        Rule::Average(average) => read_average(run, average),
        Rule::TimeLimit { seconds } => read_time(run, *seconds),
    };
    match reading {
        Ok(Reading { step, value, failure, detail }) => {
            RunOutcome { run: run.name.clone(), failure, step, value: Some(value), detail }
        }
        Err(detail) => unread(Failure::NoData, detail),
    }
}

fn lacks(name: &str) -> String {
    format!("has no series {name}")
}

fn read_range(run: &Run, name: &str, at: Option<i64>, min: Option<f64>, max: Option<f64>) -> Result<Reading, String> {
    let series = run.series(name).ok_or_else(|| lacks(name))?;
    let (step, value) = match at {
        None => series.points().next_back().ok_or_else(|| lacks(name))?,
        Some(at) => point_near(run, series, at).ok_or_else(|| format!("has no point near step {}", steps(at)))?,
    };
    let detail = format!("has {} at step {}", number(value), steps(step));
    if !value.is_finite() {
        return Err(detail);
    }
    let stored = |bound: Option<f64>| bound.map(|bound| as_stored(bound, series.precision));
    Ok(Reading { step: Some(step), value, failure: outside(value, stored(min), stored(max)), detail })
}

/// Rollouts and episodes seldom end on a round step, so the nearest point stands for it: one within a tenth of the
/// step, in a run that got within a hundredth of it.
fn point_near(run: &Run, series: &Series, at: i64) -> Option<(i64, f64)> {
    let end = run.series.iter().filter_map(|series| series.steps.last()).max()?;
    let after = series.steps.partition_point(|&step| step <= at);
    let around =
        (after.saturating_sub(1)..=after).filter_map(|i| Some((*series.steps.get(i)?, *series.values.get(i)?)));
    let nearest = around.min_by_key(|(step, _)| step.abs_diff(at))?;
    (*end >= at - at / 100 && nearest.0.abs_diff(at) <= at.unsigned_abs() / 10).then_some(nearest)
}

fn read_average(run: &Run, average: &Average) -> Result<Reading, String> {
    run.series(&average.series).ok_or_else(|| lacks(&average.series))?;
    let mut tracker = Tracker::new(average);
    tracker.read(&run.series);
    if tracker.lacks_episodes {
        return Err("does not count its episodes, so give the budget as `within_steps`".to_owned());
    }
    let (step, value) = tracker.best.ok_or("has no full window within the budget")?;
    let failure = (!tracker.met).then_some(if average.falling { Failure::TooHigh } else { Failure::TooLow });
    let detail =
        format!("{} {} at step {}", if tracker.met { "has" } else { "has at best" }, number(value), steps(step));
    Ok(Reading { step: Some(step), value, failure, detail })
}

fn read_time(run: &Run, limit: f64) -> Result<Reading, String> {
    let times = run.series.iter().flat_map(|series| &series.wall_times).filter(|time| time.is_finite());
    let (first, last) = times.fold((f64::INFINITY, f64::NEG_INFINITY), |(min, max), &t| (min.min(t), max.max(t)));
    let value = run.series(COMMAND_SECONDS).and_then(|series| series.values.last().copied()).unwrap_or(last - first);
    if !value.is_finite() {
        return Err("records no wall time".to_owned());
    }
    let failure = (value > limit).then_some(Failure::TimeLimit);
    Ok(Reading { step: None, value, failure, detail: format!("took {} s", number(value)) })
}
