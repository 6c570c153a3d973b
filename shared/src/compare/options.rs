//! What the caller may choose, and what can make a comparison impossible.

use serde::{Deserialize, Serialize};

use crate::gate::{Gate, GateResult};
use crate::text::list;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// The series to score. By default the first known name for a return that the baseline has.
    pub metric: Option<String>,
    /// By default told from the metric's name.
    pub lower_is_better: Option<bool>,
    /// The largest loss that passes, in the metric's units.
    pub margin: Option<f64>,
    /// Never use the statistical test.
    pub exact: bool,
    /// The sides cannot be expected to be equal, as across platforms: runs that differ are left to gates and the test.
    pub unrepeatable: bool,
    /// Values are equal when `|new - baseline| <= atol + rtol * |baseline|`.
    pub rtol: f64,
    pub atol: f64,
    /// Series to rename before comparing, as (old, new).
    pub map: Vec<(String, String)>,
    /// Applied to the new side, along with the gates that its runs carry.
    pub gates: Vec<Gate>,
    /// Results that count beside those, for gates that were judged before the runs were thinned.
    pub judged_gates: Vec<GateResult>,
    pub levels: Levels,
    /// Why the baseline's points cannot be scored, for one that was stored in a lossy form. The test is then not used.
    pub unscorable_baseline: Option<String>,
    /// What the caller knows that the runs do not cover. It joins the ledger, and so can withhold a success.
    pub exclusions: Vec<super::Exclusion>,
    /// Leaves out the curves and resampled statistics, which decide nothing and take most of the time.
    #[serde(skip)]
    pub verdict_only: bool,
}

/// The test's one-sided error rates.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Levels {
    /// Of the bounds that give `pass`.
    pub pass: f64,
    /// Of the bounds that give `regressed` and `improved`.
    pub alarm: f64,
}

impl Default for Levels {
    fn default() -> Self {
        Self { pass: 0.05, alarm: 0.025 }
    }
}

impl Levels {
    /// The levels for each of several planned looks at a growing sample, so that all together keep to these.
    pub fn split(self, looks: usize) -> Self {
        let looks = looks.max(1) as f64;
        Self { pass: self.pass / looks, alarm: self.alarm / looks }
    }
}

impl Options {
    /// [`compare`](super::compare) does this too.
    pub fn validate(&self) -> Result<(), Error> {
        for (name, value) in [("margin", self.margin.unwrap_or(0.0)), ("rtol", self.rtol), ("atol", self.atol)] {
            if !(0.0..=super::curve::LARGEST).contains(&value) {
                return Err(Error::BadOption(format!("--{name} must be a finite number, zero or more; got {value}")));
            }
        }
        match [self.levels.pass, self.levels.alarm].into_iter().find(|level| !(1e-9..=0.5).contains(level)) {
            Some(level) => Err(Error::BadOption(format!("an error level must be from 1e-9 to 0.5; got {level}"))),
            None => Ok(()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    BadOption(String),
    #[error("the {0} side holds no points; check the path, and that training got as far as its first log row")]
    Empty(&'static str),
    #[error(
        "the sides have no series in common: the baseline has {}, and the new side {}; join series that are named \
         differently with --map OLD=NEW",
        list(.baseline),
        list(.new)
    )]
    NoSeriesInCommon { baseline: Vec<String>, new: Vec<String> },
    #[error(
        "the sides have no task in common: the baseline has {}, and the new side {}; choose one task a side with --runs",
        list(.baseline),
        list(.new)
    )]
    NoTaskInCommon { baseline: Vec<String>, new: Vec<String> },
    #[error(
        "the sides count steps in different units: the baseline by {baseline}, and the new side by {new}; name a \
         column that both have with --x"
    )]
    DifferentStepUnits { baseline: String, new: String },
    #[error("the baseline has no series named {name}; give --metric one of: {}", .candidates.join(", "))]
    UnknownMetric { name: String, candidates: Vec<String> },
    #[error(
        "the test needs a metric, and no series with finite values has a known name for a return; give --metric one of: {}",
        .candidates.join(", ")
    )]
    NoMetric { candidates: Vec<String> },
}
