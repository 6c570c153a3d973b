//! An experiment: the trials of a search, and how they rank.
//!
//! A bundle's manifest holds an [`Experiment`]. Loading gives each run its trial's record, so whatever carries runs
//! carries the experiment too, and [`Leaderboard::of`] gathers it again.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::metrics::{self, Curve, Measure};
use crate::run::{Config, Run};
use crate::sorting::CompactSort;
use crate::stats::Uncertain;
use crate::text::number;

/// The best trial again, on seeds that played no part in choosing it.
pub const WINNER: &str = "winner";
/// The spec that the search began from, on those same seeds.
pub const START: &str = "start";

/// What trials are ranked by.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Objective {
    pub series: String,
    pub measure: Measure,
    pub lower_is_better: bool,
    /// A random policy's return, if the search was told it.
    pub random_return: Option<f64>,
}

impl Objective {
    pub fn curves<'a>(&self, runs: &'a [Run]) -> Vec<Curve<'a>> {
        runs.iter().map(|run| Curve::new(run, &self.series, self.random_return)).collect()
    }
}

/// How much better one trial's objective is than another's. Negative if it is worse.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ObjectiveGain {
    pub value: f64,
    /// Welch's two-sided 95% confidence interval. None for one run, or an objective that no single run has.
    pub interval: Option<(f64, f64)>,
}

impl Objective {
    /// The gain of `new` over `baseline`. None if the objective is undefined for either.
    pub fn compute_gain(&self, baseline: &[Run], new: &[Run]) -> Option<ObjectiveGain> {
        let sign = if self.lower_is_better { -1.0 } else { 1.0 };
        let compute_score = |runs| metrics::of_trial(&self.curves(runs), self.measure).ok();
        let compute_run_scores = |runs: &[Run]| {
            let scores =
                self.curves(runs).iter().map(|curve| curve.measure(self.measure).ok()).collect::<Option<Vec<_>>>();
            scores.filter(|scores| scores.len() > 1)
        };
        let value = sign * (compute_score(new)? - compute_score(baseline)?);
        let run_scores = compute_run_scores(baseline).zip(compute_run_scores(new));
        let interval =
            run_scores.map(|(baseline, new)| Uncertain::difference(&baseline, &new).times(sign).bounds(0.025));
        Some(ObjectiveGain { value, interval })
    }

    /// A sentence about the [`WINNER`] and [`START`] trials, by the score that ranks the trials.
    pub fn format_gain(&self, gain: ObjectiveGain) -> String {
        let relation = match gain.value {
            0.0 => "equal to it".into(),
            value => format!("{} by {}", if value > 0.0 { "better" } else { "worse" }, number(value.abs())),
        };
        let interval = gain.interval.map(|(low, high)| {
            let significance = if low > 0.0 || high < 0.0 { "" } else { ", not significant" };
            format!(" (95% confidence interval of the gain: {} to {}{significance})", number(low), number(high))
        });
        format!("Against the starting spec, the winner's {self} is {relation}{}.", interval.unwrap_or_default())
    }
}

impl fmt::Display for Objective {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}{}", self.measure, if self.measure.is_metric() { "of " } else { "" }, self.series)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
pub enum Outcome {
    Finished,
    /// Successive halving left it at this budget.
    Dropped {
        steps: u64,
    },
    /// Its spec is invalid, a run failed, or its objective is undefined.
    Failed {
        reason: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// `trial-0` and so on in the order of trying, or [`WINNER`] or [`START`].
    pub name: String,
    /// From 1. The two trials on fresh seeds have none.
    pub rank: Option<usize>,
    /// The value of each searched key.
    pub settings: Config,
    /// None if it failed.
    pub objective: Option<f64>,
    #[serde(flatten)]
    pub outcome: Outcome,
}

/// The part of `manifest.json` that makes a bundle an experiment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Experiment {
    pub objective: Objective,
    /// In the order of trying.
    pub trials: Vec<TrialEntry>,
    /// Which share of the trials these are, as `2/3`, unless they are all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrialEntry {
    #[serde(flatten)]
    pub trial: Trial,
    /// Where its runs' spec differs from `spec.toml`. Null is a key that it lacks.
    pub changes: Config,
    /// Its runs' ids.
    pub runs: Vec<String>,
}

impl TrialEntry {
    /// Its runs' settings, given those of `spec.toml`.
    pub fn applied_to(&self, base: &Config) -> Config {
        let mut settings = base.clone();
        settings.extend(self.changes.clone());
        settings.retain(|_, value| !value.is_null());
        settings
    }
}

impl Experiment {
    /// Numbers the searched trials: the finished by their objective, then the dropped by how far they got and their
    /// objective there, then the failed. Of equals the earlier comes first.
    pub fn rank(&mut self) {
        let sign = if self.objective.lower_is_better { 1.0 } else { -1.0 };
        let reach = |trial: &Trial| match trial.outcome {
            Outcome::Finished => u64::MAX,
            Outcome::Dropped { steps } => steps,
            Outcome::Failed { .. } => 0,
        };
        // Adding zero makes -0 equal to 0.
        let cost = |trial: &Trial| sign * trial.objective.unwrap_or(0.0) + 0.0;
        let trials = self.trials.iter_mut().map(|entry| &mut entry.trial);
        let mut searched: Vec<&mut Trial> = trials.filter(|trial| ![WINNER, START].contains(&&*trial.name)).collect();
        searched.compact_sort_by(|one, other| reach(other).cmp(&reach(one)).then(cost(one).total_cmp(&cost(other))));
        searched.into_iter().zip(1..).for_each(|(trial, rank)| trial.rank = Some(rank));
    }

    /// The first in rank, if it finished.
    pub fn best(&self) -> Option<&TrialEntry> {
        self.trials.iter().find(|entry| entry.trial.rank == Some(1) && entry.trial.outcome == Outcome::Finished)
    }
}

/// A run's place in its experiment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub objective: Objective,
    pub trial: Trial,
}

/// The trials among some loaded runs.
pub struct Leaderboard<'a> {
    pub objective: &'a Objective,
    /// The searched keys, in order of name.
    pub keys: Vec<&'a str>,
    /// By rank, then [`WINNER`] and [`START`].
    pub rows: Vec<Row<'a>>,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub trial: &'a Trial,
    /// A side for a comparison as they are.
    pub runs: &'a [Run],
}

impl<'a> Leaderboard<'a> {
    /// None unless the runs, in the order in which they were loaded, are all of one experiment.
    pub fn of(runs: &'a [Run]) -> Option<Self> {
        let objective = &runs.first()?.experiment.as_ref()?.objective;
        let row = |runs: &'a [Run]| {
            let membership = runs[0].experiment.as_ref().filter(|membership| membership.objective == *objective)?;
            Some(Row { trial: &membership.trial, runs })
        };
        let folder = |run: &'a Run| run.name.rsplit_once('/').map(|(folder, _)| folder);
        runs.iter().all(|run| folder(run) == folder(&runs[0])).then_some(())?;
        let mut rows =
            runs.chunk_by(|one, other| one.experiment == other.experiment).map(row).collect::<Option<Vec<_>>>()?;
        rows.compact_sort_by_key(|row| (row.trial.rank.unwrap_or(usize::MAX), row.trial.name != WINNER));
        let keys: BTreeSet<&str> = rows.iter().flat_map(|row| row.trial.settings.keys()).map(String::as_str).collect();
        Some(Self { objective, keys: keys.into_iter().collect(), rows })
    }

    /// The runs that stand for the experiment beside a side that is none: the winner's on fresh seeds, else the best's.
    pub fn champion(&self) -> Row<'a> {
        *self.rows.iter().find(|row| row.trial.name == WINNER).unwrap_or(&self.rows[0])
    }
}

/// The runs to compare. Two experiments face each other whole, and one alone is represented by its champion.
pub fn facing<'a>(baseline: &'a [Run], new: &'a [Run]) -> [&'a [Run]; 2] {
    match (Leaderboard::of(baseline), Leaderboard::of(new)) {
        (Some(experiment), None) => [experiment.champion().runs, new],
        (None, Some(experiment)) => [baseline, experiment.champion().runs],
        _ => [baseline, new],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finished_trials_rank_before_dropped_ones_and_failures_last() {
        let entry = |name: &str, objective, outcome| TrialEntry {
            trial: Trial { name: name.into(), rank: None, settings: Config::new(), objective, outcome },
            changes: Config::new(),
            runs: Vec::new(),
        };
        let trials = vec![
            entry("trial-0", None, Outcome::Failed { reason: "crash".into() }),
            entry("trial-1", Some(9.0), Outcome::Dropped { steps: 10 }),
            entry("trial-2", Some(-0.0), Outcome::Finished),
            entry("trial-3", Some(-5.0), Outcome::Dropped { steps: 30 }),
            entry("trial-4", Some(0.0), Outcome::Finished),
            entry("trial-5", Some(1.0), Outcome::Finished),
            entry(WINNER, Some(7.0), Outcome::Finished),
        ];
        for (lower_is_better, want) in [(false, [6, 5, 2, 4, 3, 1, 0]), (true, [6, 5, 1, 4, 2, 3, 0])] {
            let objective = Objective { lower_is_better, ..Objective::default() };
            let mut experiment = Experiment { objective, trials: trials.clone(), shard: None };
            experiment.rank();
            assert_eq!(experiment.trials.iter().map(|entry| entry.trial.rank.unwrap_or(0)).collect::<Vec<_>>(), want);
        }
    }
}
