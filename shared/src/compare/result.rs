//! Everything that a comparison says. Reports and the viewer only lay it out.
//!
//! Every number here is finite, so the whole survives a round trip through JSON.

use serde::{Deserialize, Serialize};

use super::Exclusion;
use crate::finding::{Code, Finding};
use crate::fingerprint::Stage;
use crate::gate::GateResult;
use crate::run::Seeding;
use crate::text::number;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Failed,
    Identical,
    Pass,
    Regressed,
    Inconclusive,
    Diverged,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Identical => "identical",
            Self::Pass => "pass",
            Self::Regressed => "regressed",
            Self::Inconclusive => "inconclusive",
            Self::Diverged => "diverged",
        }
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Identical | Self::Pass => 0,
            Self::Failed | Self::Regressed | Self::Diverged => 1,
            Self::Inconclusive => 3,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub verdict: Verdict,
    /// Only with `pass`: the new side is clearly better.
    pub improved: bool,
    /// Why, in one sentence.
    pub reason: String,
    /// What to do next.
    pub next_step: String,
    /// One line on what was compared: runs, tasks, step range and filters.
    pub scope: String,
    /// The input that the verdict does not cover.
    pub exclusions: Vec<Exclusion>,
    /// The series that the runs are scored on, or that of the deciding task. The exact verdicts need none.
    pub metric: Option<String>,
    pub lower_is_better: bool,
    /// The earliest among pairs of the same or unknown seed; if there are no such pairs, among the others.
    pub first_divergence: Option<Divergence>,
    /// The gravest first.
    pub findings: Vec<Finding>,
    pub config_diff: Vec<Difference>,
    pub code_diff: Vec<Difference>,
    pub platform_diff: Vec<Difference>,
    /// One for each task. Sides with a single task have one entry, with no name. Tasks within the runs are listed
    /// the worst first, and followed by [`ALL_TASKS`](super::ALL_TASKS).
    pub tasks: Vec<TaskResult>,
    /// Present when several tasks were tested.
    pub overall: Option<Overall>,
    pub gates: Vec<GateResult>,
    pub pairs: Vec<Pair>,
    /// The series that differ in some pair, the earliest first.
    pub differing_series: Vec<SeriesDifference>,
    /// The series left out because they measure the clock or the machine.
    pub timing_series: Vec<String>,
    /// In the order of the runs given.
    pub baseline_runs: Vec<RunResult>,
    pub new_runs: Vec<RunResult>,
}

/// Where two runs first part.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Divergence {
    pub step: i64,
    /// All that differ at that step. Empty when only the fingerprints differ.
    pub series: Vec<String>,
    /// The first stage whose fingerprints differ, if they have parted by then.
    pub stage: Option<Stage>,
    /// The log row where that stage parts, which may be well before any series shows it.
    pub stage_step: Option<i64>,
    /// One for each of `series`.
    pub values: Vec<DifferingValue>,
    pub baseline_run: String,
    pub new_run: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DifferingValue {
    pub series: String,
    /// As text, since NaN is a value. None where that side has no point.
    pub baseline: Option<String>,
    pub new: Option<String>,
    /// The worker and its own step, for a series that is compared worker by worker.
    pub worker: Option<(String, i64)>,
}

/// A setting or recorded fact. A side whose runs hold several values has a list of them, and one that lacks it null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    pub key: String,
    pub baseline: serde_json::Value,
    pub new: serde_json::Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeriesDifference {
    pub name: String,
    pub first_step: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PairedBy {
    Seed,
    Name,
    /// Each is the only run of its side.
    OnlyRuns,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SeedMatch {
    Same,
    Different,
    /// One run or both record no seed.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    Agent,
    Environment,
    Evaluation,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    /// An index into `baseline_runs`.
    pub baseline: usize,
    /// An index into `new_runs`.
    pub new: usize,
    pub by: PairedBy,
    pub seeds: SeedMatch,
    /// The streams whose recorded seeds differ.
    pub differing_streams: Vec<Stream>,
    /// The earlier of the two ends, up to which they were compared.
    pub last_step: i64,
    /// How many points the two have in common before each series parts.
    pub equal_points: u64,
    /// None when they are equal.
    pub divergence: Option<Divergence>,
}

/// What a run was to the comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Counted,
    /// A repeat of a run that is counted.
    Duplicate,
    /// A run that the ledger lists as excluded, such as a short or crashed baseline run.
    LeftOut,
    /// A new run that makes the verdict `failed`.
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunResult {
    pub name: String,
    pub task: Option<String>,
    pub role: Role,
    /// Why it is not simply counted, as words that follow its name.
    pub note: Option<String>,
    pub seeding: Seeding,
    pub seed_source: Option<String>,
    pub config_sources: Vec<String>,
    pub last_step: Option<i64>,
    pub score: Option<Score>,
    /// The findings that concern it.
    pub flags: Vec<Code>,
}

/// The two numbers that a run, or a side, is judged by.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Score<T = f64> {
    /// Of the metric's mean over the whole range.
    pub whole: T,
    /// Of its mean over the last tenth.
    pub last_tenth: T,
}

impl<T> Score<T> {
    /// Each number with its name in words.
    pub fn named(&self) -> [(&'static str, &T); 2] {
        [("whole run", &self.whole), ("last tenth", &self.last_tenth)]
    }

    pub fn each(&self) -> impl Iterator<Item = &T> {
        [&self.whole, &self.last_tenth].into_iter()
    }

    pub fn map<U>(&self, change: impl Fn(&T) -> U) -> Score<U> {
        Score { whole: change(&self.whole), last_tenth: change(&self.last_tenth) }
    }

    pub fn zip<'a, U>(&'a self, other: &'a Score<U>) -> Score<(&'a T, &'a U)> {
        Score { whole: (&self.whole, &other.whole), last_tenth: (&self.last_tenth, &other.last_tenth) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskResult {
    pub name: Option<String>,
    pub verdict: Verdict,
    pub improved: bool,
    pub reason: String,
    pub next_step: String,
    /// The series that this task is scored on.
    pub metric: Option<String>,
    pub lower_is_better: bool,
    /// How many distinct runs count.
    pub baseline_runs: usize,
    pub new_runs: usize,
    /// Present whenever both sides have runs with the metric, whatever decided the verdict.
    pub scores: Option<Scores>,
    /// Present when every run trains all the tasks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub within: Option<Within>,
}

/// What stands for a task within the runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Within {
    /// The series that it is scored on, in place of the metric.
    pub series: String,
    /// Each run's name, and its score on that series.
    pub baseline_scores: Vec<(String, Score)>,
    pub new_scores: Vec<(String, Score)>,
}

/// The metric of two sides. Differences are new minus baseline in the metric's own units, never mirrored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scores {
    pub first_step: i64,
    pub last_tenth_step: i64,
    pub last_step: i64,
    /// The largest loss that passes, for each statistic. Never negative.
    pub margins: Score,
    /// That of the last tenth.
    pub margin: f64,
    /// Where `margin` comes from, in words.
    pub margin_basis: String,
    /// The means of the runs' scores.
    pub baseline: Score,
    pub new: Score,
    /// The sides' means along the range, in equal windows.
    pub curve: Vec<CurvePoint>,
    /// Present with five or more distinct runs a side, unless only exact verdicts were asked for.
    pub test: Option<Test>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CurvePoint {
    /// The middle of the window.
    pub step: i64,
    pub baseline: f64,
    pub new: f64,
    /// Pointwise one-sided bounds on the difference, as description. Present with the test.
    pub band: Option<(f64, f64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Test {
    pub intervals: Score<Interval>,
    /// The one-sided confidence of `lower` and `upper`, such as 0.95.
    pub confidence: f64,
    /// That of `strict_lower` and `strict_upper`, such as 0.975.
    pub strict_confidence: f64,
    /// With an undecided test: the runs a side that would probably settle it, if any practical number would.
    pub seeds_needed: Option<usize>,
    /// The stretches where the sides differ by more than chance, allowing for having looked at every step.
    pub separations: Vec<Separation>,
    /// Of the last tenth, in the metric's units.
    pub description: Description,
}

/// Welch's bounds on a difference.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub difference: f64,
    /// These decide `pass`.
    pub lower: f64,
    pub upper: f64,
    /// These decide `improved` and `regressed`.
    pub strict_lower: f64,
    pub strict_upper: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Separation {
    pub from_step: i64,
    pub to_step: i64,
    /// The widest difference in the stretch.
    pub difference: f64,
    pub worse: bool,
}

/// Figures that are shown and decide nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub baseline_iqm: Estimate,
    pub new_iqm: Estimate,
    /// The chance that a new run beats a baseline run, ties counting half.
    pub probability_of_improvement: f64,
}

/// A value with its 95% bootstrap interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub value: f64,
    pub lower: f64,
    pub upper: f64,
}

impl std::fmt::Display for Estimate {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} ({} to {})", number(self.value), number(self.lower), number(self.upper))
    }
}

/// Several tasks together, counted in each task's margins, where above zero is always better.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overall {
    /// On the mean difference over tasks.
    pub intervals: Score<Interval>,
    pub worst_task: String,
    /// Of the last tenth, from the baseline's mean of each task.
    pub description: Description,
}
