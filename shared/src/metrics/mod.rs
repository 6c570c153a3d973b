//! Single numbers for how well a run or a trial learnt, after SLM-Lab.
//!
//! With `R_i` the return at the i-th finite point and `B` a random policy's return, the strength there is
//! `s_i = R_i - B`. A ratio means nothing once the strengths that it divides by sum to zero or less, and is undefined.

mod random;
#[cfg(test)]
mod tests;

use std::fmt;

pub use random::random_return;
use serde::{Deserialize, Serialize};

use crate::compare::{is_cost, is_return};
use crate::run::{Run, Status};
use crate::series::Series;
use crate::stats;

pub const FEWEST_POINTS: usize = 3;

/// The running count of optimiser steps, as Lockstep, Stable-Baselines3, SLM-Lab, Coach and RLlib call it.
const UPDATES: [&str; 5] =
    ["train/updates", "train/n_updates", "opt_step", "Training Iter", "num_grad_updates_lifetime"];

/// A way to make one number of a series.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Final,
    #[default]
    Mean,
    Max,
    Min,
    /// The mean of `s_i`.
    Strength,
    MaxStrength,
    FinalStrength,
    /// `sum(s_i / step_i) / sum(s_i)`. A point at step 0 counts below the line only.
    SampleEfficiency,
    /// The same, by optimiser steps.
    TrainingEfficiency,
    /// `1 - sum(falls from s_i to s_(i+1)) / sum(s_i)`, over all points but the last.
    Stability,
    /// `1 - 2 sum(deviation of s_i over runs) / sum(mean of s_i over runs)`, over the points that every run has.
    Consistency,
}

impl Measure {
    /// The measures that rest on a random policy's return.
    pub const METRICS: [Self; 7] = [
        Self::Strength,
        Self::MaxStrength,
        Self::FinalStrength,
        Self::SampleEfficiency,
        Self::TrainingEfficiency,
        Self::Stability,
        Self::Consistency,
    ];

    pub fn is_metric(self) -> bool {
        Self::METRICS.contains(&self)
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Undefined {
    #[error("a run failed or was interrupted")]
    Unfinished,
    #[error("a run has no finite point in the series")]
    NoPoints,
    #[error("the series ends in NaN or infinity")]
    NotFinite,
    #[error("a random policy's return is not known")]
    NoRandomReturn,
    #[error("a run has fewer than {FEWEST_POINTS} points")]
    TooFewPoints,
    #[error("a run does no better than a random policy")]
    NoStrength,
    #[error("no series counts the optimiser's steps")]
    NoUpdates,
    #[error("it takes two runs or more")]
    OneRun,
}

pub type Value = Result<f64, Undefined>;

/// One run's series, and what it takes to measure it.
#[derive(Clone, Copy)]
pub struct Curve<'a> {
    series: Option<&'a Series>,
    updates: Option<&'a Series>,
    random_return: Option<f64>,
    /// -1 where lower is better, so that strength is still what the policy gained.
    sign: f64,
    unfinished: bool,
}

impl<'a> Curve<'a> {
    /// A `random_return` that is given comes before the one known for the run's environment.
    pub fn new(run: &'a Run, name: &str, given_random_return: Option<f64>) -> Self {
        let known = || random_return(run).filter(|_| is_return(name));
        Self {
            series: run.series(name),
            updates: UPDATES.iter().find_map(|name| run.series(name)),
            random_return: given_random_return.or_else(known),
            sign: if is_cost(name) { -1.0 } else { 1.0 },
            unfinished: matches!(run.status, Status::Failed { .. } | Status::Interrupted),
        }
    }

    pub fn random_return(&self) -> Option<f64> {
        self.random_return
    }

    fn points(&self) -> Result<impl DoubleEndedIterator<Item = (i64, f64)> + use<'a>, Undefined> {
        if self.unfinished {
            return Err(Undefined::Unfinished);
        }
        let series = self.series.filter(|series| series.values.iter().any(|value| value.is_finite()));
        let series = series.ok_or(Undefined::NoPoints)?;
        // A run that blew up must not be scored on how it did before.
        if series.values.last().is_some_and(|last| !last.is_finite()) {
            return Err(Undefined::NotFinite);
        }
        Ok(series.points().filter(|(_, value)| value.is_finite()))
    }

    fn strengths(&self) -> Result<impl DoubleEndedIterator<Item = (i64, f64)> + use<'a>, Undefined> {
        let (points, sign) = (self.points()?, self.sign);
        let random = self.random_return.ok_or(Undefined::NoRandomReturn)?;
        self.points()?.nth(FEWEST_POINTS - 1).ok_or(Undefined::TooFewPoints)?;
        Ok(points.map(move |(step, value)| (step, sign * (value - random))))
    }

    /// `cost_at` gives what had been spent by a step.
    fn efficiency(&self, cost_at: impl Fn(i64) -> f64) -> Value {
        let (mut weighted, mut total) = (0.0, 0.0);
        for (step, strength) in self.strengths()? {
            let cost = cost_at(step);
            weighted += if cost > 0.0 { strength / cost } else { 0.0 };
            total += strength;
        }
        share(weighted, total)
    }

    fn stability(&self) -> Value {
        let pairs = self.strengths()?.zip(self.strengths()?.skip(1));
        let (falls, total) = pairs
            .fold((0.0, 0.0), |(falls, total), ((_, now), (_, next))| (falls + f64::max(now - next, 0.0), total + now));
        Ok(1.0 - share(falls, total)?)
    }

    pub fn measure(&self, measure: Measure) -> Value {
        let value = match measure {
            Measure::Final | Measure::Mean | Measure::Max | Measure::Min => reduce(measure, self.points()?),
            Measure::Strength => reduce(Measure::Mean, self.strengths()?),
            Measure::MaxStrength => reduce(Measure::Max, self.strengths()?),
            Measure::FinalStrength => reduce(Measure::Final, self.strengths()?),
            Measure::SampleEfficiency => self.efficiency(|step| step as f64)?,
            Measure::TrainingEfficiency => {
                let updates = self.strengths().and(self.updates.ok_or(Undefined::NoUpdates))?;
                let logged_by = |step| updates.steps.partition_point(|&logged| logged <= step);
                self.efficiency(|step| updates.values[..logged_by(step)].last().copied().unwrap_or(0.0))?
            }
            Measure::Stability => self.stability()?,
            Measure::Consistency => return self.strengths().and(Err(Undefined::OneRun)),
        };
        finite(value)
    }
}

fn finite(value: f64) -> Value {
    if value.is_finite() { Ok(value) } else { Err(Undefined::NotFinite) }
}

fn share(part: f64, total_strength: f64) -> Value {
    if total_strength > 0.0 { Ok(part / total_strength) } else { Err(Undefined::NoStrength) }
}

fn reduce(measure: Measure, points: impl DoubleEndedIterator<Item = (i64, f64)>) -> f64 {
    let mut values = points.map(|(_, value)| value);
    match measure {
        Measure::Final => values.next_back().unwrap_or(f64::NAN),
        Measure::Max => values.fold(f64::NEG_INFINITY, f64::max),
        Measure::Min => values.fold(f64::INFINITY, f64::min),
        _ => stats::mean(&values.collect::<Vec<_>>()),
    }
}

/// A trial's measure: the mean over its runs, and undefined if any run's is.
pub fn of_trial(curves: &[Curve], measure: Measure) -> Value {
    if measure == Measure::Consistency {
        return consistency(curves);
    }
    let values = curves.iter().map(|curve| curve.measure(measure)).collect::<Result<Vec<_>, _>>()?;
    if values.is_empty() { Err(Undefined::NoPoints) } else { finite(stats::mean(&values)) }
}

fn consistency(curves: &[Curve]) -> Value {
    let mut runs = curves.iter().map(Curve::strengths).collect::<Result<Vec<_>, _>>()?;
    if runs.len() < 2 {
        return Err(Undefined::OneRun);
    }
    let (mut deviations, mut means, mut row) = (0.0, 0.0, Vec::new());
    loop {
        row.clear();
        row.extend(runs.iter_mut().filter_map(Iterator::next).map(|(_, strength)| strength));
        if row.len() < runs.len() {
            return finite(1.0 - 2.0 * share(deviations, means)?);
        }
        deviations += stats::deviation(&row);
        means += stats::mean(&row);
    }
}

/// Every one of [`Measure::METRICS`]. In JSON each is a number or null, and `undefined` says why of those that are null.
#[derive(Clone, Debug)]
pub struct Metrics(pub [Value; Measure::METRICS.len()]);

impl Metrics {
    pub fn of(curves: &[Curve]) -> Self {
        Self(Measure::METRICS.map(|measure| of_trial(curves, measure)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Measure, Value)> {
        Measure::METRICS.into_iter().zip(self.0)
    }
}

impl Serialize for Metrics {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let values = self.iter().map(|(measure, value)| (measure.to_string(), value.ok().into()));
        let reasons = self.iter().filter_map(|(measure, value)| Some((measure.to_string(), value.err()?.to_string())));
        serializer.collect_map(values.chain([("undefined".into(), reasons.collect::<serde_json::Value>())]))
    }
}
