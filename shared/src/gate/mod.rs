//! Fixed requirements on runs, written as `[[gates]]` tables in a spec or in a file of their own.

mod evaluate;
#[cfg(test)]
mod tests;
mod watch;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use evaluate::{Failure, GateResult, RunOutcome, evaluate};
pub(crate) use watch::EPISODE_ROWS;
pub use watch::Watch;

use crate::series::Precision;
use crate::text::{count, number, steps};

/// How the reason begins when a run is ended for going over its time limit.
pub const TIME_LIMIT_REASON: &str = "time limit";

/// The timing series whose one value is how long an outside command ran, start-up included.
pub const COMMAND_SECONDS: &str = "time/command_seconds";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Table", into = "Table")]
pub struct Gate {
    pub rule: Rule,
    /// Every run must meet a rule on a series, not only the median run. A time limit always holds for every run.
    pub every: bool,
    /// The one task it applies to. Otherwise each task must meet it.
    pub task: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rule {
    /// The series lies within inclusive bounds at a step, or else at its last point.
    Range {
        series: String,
        at: Option<i64>,
        min: Option<f64>,
        max: Option<f64>,
    },
    Average(Average),
    TimeLimit {
        seconds: f64,
    },
}

/// A moving average over a full window gets to a threshold.
#[derive(Clone, Debug, PartialEq)]
pub struct Average {
    pub series: String,
    pub threshold: f64,
    /// It must fall to the threshold, not rise to it.
    pub falling: bool,
    /// In episodes for Lockstep's own `train/return`, whose rows each cover several; otherwise in points.
    pub window: u32,
    pub within_steps: Option<i64>,
    pub within_episodes: Option<u32>,
    /// Training ends once it is met.
    pub stop: bool,
}

impl Gate {
    /// The series that it reads, if any.
    pub fn series(&self) -> Option<&str> {
        match &self.rule {
            Rule::Range { series, .. } | Rule::Average(Average { series, .. }) => Some(series),
            Rule::TimeLimit { .. } => None,
        }
    }

    /// The step that a run may need to get to in order to meet it, where it names one.
    pub fn last_step(&self) -> Option<i64> {
        match &self.rule {
            Rule::Range { at, .. } => *at,
            Rule::Average(average) => average.within_steps,
            Rule::TimeLimit { .. } => None,
        }
    }

    /// Its wall-time limit, if it is one.
    pub fn max_seconds(&self) -> Option<f64> {
        if let Rule::TimeLimit { seconds } = self.rule { Some(seconds) } else { None }
    }

    pub fn applies_to(&self, task: Option<&str>) -> bool {
        self.task.is_none() || self.task.as_deref() == task
    }
}

/// The `[[gates]]` of a TOML document. Other keys are ignored, so a whole spec will do.
pub fn from_toml(text: &str) -> Result<Vec<Gate>, toml::de::Error> {
    #[derive(Deserialize)]
    struct Document {
        #[serde(default)]
        gates: Vec<Gate>,
    }
    toml::from_str(text).map(|document: Document| document.gates)
}

/// A bound as the series would have stored it, so that a logged 0.95 meets a minimum of 0.95 at 32 bits too.
fn as_stored(bound: f64, precision: Precision) -> f64 {
    match precision {
        Precision::Single => f64::from(bound as f32),
        Precision::Double => bound,
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.rule {
            Rule::Range { series, at, min, max } => {
                let bounds = [("at least", min), ("at most", max)];
                let bounds = bounds.iter().filter_map(|(words, bound)| Some(format!("{words} {}", (**bound)?)));
                let place = at.map_or("the end".to_owned(), |at| format!("step {}", steps(at)));
                write!(f, "{series} is {} at {place}", crate::text::list(bounds))?;
            }
            Rule::Average(Average { series, threshold, falling, window, within_steps, within_episodes, .. }) => {
                let verb = if *falling { "falls to" } else { "reaches" };
                write!(f, "{series}, averaged over {window}, {verb} {threshold}")?;
                if let Some(budget) = within_steps {
                    write!(f, " within {} steps", steps(*budget))?;
                }
                if let Some(budget) = within_episodes {
                    write!(f, " within {}", count(*budget as usize, "episode"))?;
                }
            }
            Rule::TimeLimit { seconds } => return write!(f, "each run takes at most {} s", number(*seconds)),
        }
        f.write_str(if self.every { " in every run" } else { "" })
    }
}

/// A gate as it is written.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    #[serde(skip_serializing_if = "Option::is_none")]
    series: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    min: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reaches: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    falls_to: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    window: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    within_steps: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    within_episodes: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stop: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    every: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<String>,
}

impl TryFrom<Table> for Gate {
    type Error = &'static str;

    fn try_from(mut table: Table) -> Result<Self, Self::Error> {
        let numbers = [table.min, table.max, table.reaches, table.falls_to, table.max_seconds];
        if numbers.iter().flatten().any(|number| !number.is_finite()) {
            return Err("a gate's bounds must be finite numbers; leave out a bound that is not wanted");
        }
        if [table.at, table.within_steps].iter().flatten().any(|&step| step < 0) {
            return Err("a gate's `at` and `within_steps` cannot be negative");
        }
        let gate = Self { rule: table.take_rule()?, every: table.every.take() == Some(true), task: table.task.take() };
        if table != Table::default() {
            return Err(
                "this gate mixes kinds; write one [[gates]] table for each of: `series` with `min`, `max` and \
                        `at`; `series` with `reaches` or `falls_to`, `window`, `within_steps`, `within_episodes` and \
                        `stop`; `max_seconds`",
            );
        }
        Ok(gate)
    }
}

impl Table {
    /// Takes the keys of one kind of rule, and leaves any others.
    fn take_rule(&mut self) -> Result<Rule, &'static str> {
        if let Some(seconds) = self.max_seconds.take() {
            return if seconds > 0.0 { Ok(Rule::TimeLimit { seconds }) } else { Err("`max_seconds` must be above 0") };
        }
        let series = self.series.take().ok_or("a gate needs `series`, such as \"eval/return\", or `max_seconds`")?;
        let falling = self.reaches.is_none();
        if let Some(threshold) = self.reaches.take().or_else(|| self.falls_to.take()) {
            let window = self.window.take().filter(|&window| window > 0);
            return Ok(Rule::Average(Average {
                series,
                threshold,
                falling,
                window: window.ok_or("a moving-average gate needs a `window` of 1 or more")?,
                within_steps: self.within_steps.take(),
                within_episodes: self.within_episodes.take(),
                stop: self.stop.take() == Some(true),
            }));
        }
        match (self.min.take(), self.max.take()) {
            (None, None) => Err("a gate on a series needs `min`, `max`, `reaches` or `falls_to`"),
            (Some(min), Some(max)) if min > max => Err("this gate's `min` is above its `max`, so nothing can meet it"),
            (min, max) => Ok(Rule::Range { series, at: self.at.take(), min, max }),
        }
    }
}

impl From<Gate> for Table {
    fn from(gate: Gate) -> Self {
        let common = Self { every: gate.every.then_some(true), task: gate.task, ..Self::default() };
        match gate.rule {
            Rule::Range { series, at, min, max } => Self { series: Some(series), at, min, max, ..common },
            Rule::Average(average) => Self {
                series: Some(average.series),
                reaches: (!average.falling).then_some(average.threshold),
                falls_to: average.falling.then_some(average.threshold),
                window: Some(average.window),
                within_steps: average.within_steps,
                within_episodes: average.within_episodes,
                stop: average.stop.then_some(true),
                ..common
            },
            Rule::TimeLimit { seconds } => Self { max_seconds: Some(seconds), ..common },
        }
    }
}
