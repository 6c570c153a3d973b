//! `manifest.json`: what made a bundle, and how each run ended.
//!
//! People publish bundles, so no field may hold a host name, user name, absolute path or environment variable.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::experiment::Experiment;
use crate::finding::Finding;
use crate::run::{Config, Facts, InputRecord, Run, Seeds, Status};
use crate::series::Precision;

/// The bundle format that this version writes.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    /// Lockstep's version.
    pub version: String,
    /// Raised by a deliberate change to the order of sums or to a random stream.
    pub numerics: u32,
    /// The state of the repository that the command ran in, if any.
    pub git: Option<Git>,
    /// Digests of the code that trained: the user's as `project`, and for a built-in algorithm Lockstep's as `trainer`.
    #[serde(default, skip_serializing_if = "Facts::is_empty")]
    pub sources: Facts,
    /// Operating system and processor architecture, such as `linux-x86_64`.
    pub platform: String,
    pub engine: String,
    /// Versions of the libraries and environments that shape the results.
    pub libraries: Facts,
    /// Its workers raced, so the same seeds would give another result.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unrepeatable: bool,
    pub runs: Vec<RunEntry>,
    /// The trials of a search.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub experiment: Option<Experiment>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Git {
    pub commit: String,
    pub dirty: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunEntry {
    /// The run's folder under `runs/`.
    pub id: String,
    pub seeds: Seeds,
    #[serde(flatten)]
    pub status: Status,
    /// `cpu` or `cuda:N`.
    pub device: String,
    /// The series that measure the clock or the machine.
    pub timing_series: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logged: Option<Logged>,
}

/// What an outside command's own logs recorded, beside their series.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Logged {
    pub config: Config,
    pub code: Facts,
    pub platform: Facts,
    pub findings: Vec<Finding>,
    pub task: Option<String>,
    pub consecutive_seeds: Option<u32>,
    /// The series that were logged at 32 bits.
    pub single_precision: Vec<String>,
    #[serde(skip_serializing_if = "InputRecord::is_empty")]
    pub input: InputRecord,
}

impl Logged {
    pub fn of(run: &Run) -> Self {
        let single = run.series.iter().filter(|series| series.precision == Precision::Single);
        Self {
            config: run.config.clone(),
            code: run.code.clone(),
            platform: run.platform.clone(),
            findings: run.findings.clone(),
            task: run.task.clone(),
            consecutive_seeds: run.consecutive_seeds,
            single_precision: single.map(|series| series.name.clone()).collect(),
            input: run.input.clone(),
        }
    }

    /// What the bundle itself says of the run comes first.
    pub(super) fn add_to(self, run: &mut Run) {
        if !self.config.is_empty() {
            run.config_sources.push("the command's logs".into());
        }
        run.config = self.config.into_iter().chain(std::mem::take(&mut run.config)).collect();
        run.code = self.code.into_iter().chain(std::mem::take(&mut run.code)).collect();
        run.platform = self.platform.into_iter().chain(std::mem::take(&mut run.platform)).collect();
        run.findings.extend(self.findings);
        run.task = run.task.take().or(self.task);
        run.consecutive_seeds = self.consecutive_seeds;
        run.input = self.input;
        let single: BTreeSet<String> = self.single_precision.into_iter().collect();
        for series in run.series.iter_mut().filter(|series| single.contains(&series.name)) {
            series.precision = Precision::Single;
        }
    }
}
