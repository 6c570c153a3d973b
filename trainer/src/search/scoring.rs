//! From a trial's runs to its objective.

use std::sync::Mutex;

use anyhow::{Result, bail};
use shared::compare::{is_cost, usual_metric};
use shared::experiment::{Objective, Outcome};
use shared::metrics::{self, Curve, Undefined};
use shared::run::{Config, Run, Status};
use shared::text::{list, printable};

use crate::spec::SearchSettings;
use crate::system::message;
use crate::trial::Ended;

/// If so many runs finish before one can be scored, it is the objective that is at fault, and the search stops.
const PATIENCE: usize = 8;

pub struct Scorer<'a> {
    settings: &'a SearchSettings,
    /// Settled by the first trial to log a return, where the spec names no series.
    series: Option<String>,
    doubt: Mutex<Doubt>,
}

#[derive(Default)]
struct Doubt {
    is_dispelled: bool,
    runs: usize,
    reason: String,
}

/// As much of a run as scoring reads.
pub fn as_run(id: String, ended: Ended, settings: &Config) -> Run {
    let (mut series, task) = (ended.files.series, ended.logged.and_then(|logged| logged.task));
    series.sort_by(|one, other| one.name.cmp(&other.name));
    Run { name: id, task, series, config: settings.clone(), status: ended.status, ..Run::default() }
}

fn names(run: &Run) -> impl Iterator<Item = &str> {
    run.series.iter().map(|series| series.name.as_str())
}

impl<'a> Scorer<'a> {
    pub fn new(settings: &'a SearchSettings) -> Self {
        Self { settings, series: settings.series.clone(), doubt: Mutex::default() }
    }

    pub fn objective(&self) -> Objective {
        let series = self.series.clone().unwrap_or("return".into());
        let (measure, random_return) = (self.settings.objective, self.settings.random_return);
        let lower_is_better = self.settings.lower_is_better.unwrap_or(!measure.is_metric() && is_cost(&series));
        Objective { series, measure, lower_is_better, random_return }
    }

    /// Why no run like this one could be scored, however well it had learnt.
    fn misfit(&self, run: &Run) -> Option<String> {
        let Some(series) =
            self.series.as_deref().or(usual_metric(names(run))).filter(|name| run.series(name).is_some())
        else {
            let wanted = self.series.as_ref().map_or("a known name for a return".into(), |name| format!("`{name}`"));
            let hint = self.series.as_ref().map(|name| message::did_you_mean(name, names(run))).unwrap_or_default();
            return Some(format!("no series has {wanted}; set search.series to one of {}{hint}", list(names(run))));
        };
        let remedy = match Curve::new(run, series, self.settings.random_return).measure(self.settings.objective) {
            Err(why @ Undefined::NoRandomReturn) => format!("{why}; set search.random_return"),
            Err(why @ (Undefined::NoUpdates | Undefined::TooFewPoints)) => format!("{why}; choose another objective"),
            _ => return None,
        };
        Some(format!("{} of {series} is undefined, since {remedy}", self.settings.objective))
    }

    /// Sees each run as it ends, so that a mistyped series does not cost the whole search.
    pub fn notice(&self, run: &Run) -> Result<()> {
        let mut doubt = self.doubt.lock().expect("doubting does not panic");
        if run.status == Status::Finished && !doubt.is_dispelled {
            match self.misfit(run) {
                Some(reason) => (doubt.runs, doubt.reason) = (doubt.runs + 1, reason),
                None => doubt.is_dispelled = true,
            }
        }
        doubt.raise(PATIENCE)
    }

    /// Fails if runs have finished and none could be scored.
    pub fn confirm_fit(&self) -> Result<()> {
        self.doubt.lock().expect("doubting does not panic").raise(1)
    }

    pub fn score(&mut self, runs: &[Run]) -> (Option<f64>, Outcome) {
        let failed = |reason| (None, Outcome::Failed { reason });
        for run in runs {
            if let Status::Failed { reason } = &run.status {
                return failed(format!("{}: {reason}", run.name));
            }
        }
        if self.series.is_none() {
            self.series = usual_metric(runs.iter().flat_map(names)).map(String::from);
        }
        let objective = self.objective();
        match metrics::of_trial(&objective.curves(runs), objective.measure) {
            Ok(value) => (Some(value), Outcome::Finished),
            Err(why) => failed(format!("{objective} is undefined, since {why}")),
        }
    }
}

impl Doubt {
    fn raise(&self, patience: usize) -> Result<()> {
        if !self.is_dispelled && self.runs >= patience {
            bail!("the runs cannot be scored: {}", printable(&self.reason));
        }
        Ok(())
    }
}
