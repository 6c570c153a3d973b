//! One training under one seed, from a bundle or from another tool's logs.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::experiment::Membership;
use crate::finding::Finding;
use crate::fingerprint::Fingerprint;
use crate::gate::Gate;
use crate::load;
use crate::series::{self, Series};
use crate::sorting::CompactSort;
use crate::summary::SeriesSummary;

/// Settings by dotted key, such as `ppo.gamma`. Values are never tables.
pub type Config = BTreeMap<String, serde_json::Value>;

/// Recorded facts by name, such as `commit` or `engine`.
pub type Facts = BTreeMap<String, String>;

/// The base seed of each stream. A tool with one seed has it in every field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seeds {
    /// The seed the run is known by, and the default of the others.
    pub run: u64,
    pub agent: u64,
    pub environment: u64,
    pub evaluation: u64,
}

impl Seeds {
    pub fn all(seed: u64) -> Self {
        Self { run: seed, agent: seed, environment: seed, evaluation: seed }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Seeding {
    /// Nothing records a seed.
    #[default]
    Unknown,
    /// The record says that there was none.
    Unseeded,
    Seeded(Seeds),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
pub enum Status {
    /// Other tools' logs do not say how a run ended.
    #[default]
    Unknown,
    /// It used its whole budget.
    Finished,
    Interrupted,
    Failed {
        reason: String,
    },
}

/// The episodes of one of several workers, by that worker's own steps, so that wall-clock order plays no part.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Worker {
    pub name: String,
    pub series: Vec<Series>,
}

/// The loader's part of the ledger: how a run was read, and what beside it was not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InputRecord {
    pub unread: Vec<UnreadInput>,
    /// The user's options that left out input, as they were typed.
    pub filters: Vec<String>,
    /// The names of the step columns of its tables.
    pub step_columns: Vec<String>,
}

impl InputRecord {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A file, or rows of one, that may hold results and gave no points.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnreadInput {
    /// Relative to the side's root.
    pub file: String,
    /// A predicate whose subject is `file`.
    pub reason: String,
    /// The series that it holds. None if it may hold any series, or whole runs.
    pub series: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    /// Unique among the runs loaded together, and never an absolute path.
    pub name: String,
    /// What it is compared within: its environment, where a record or the folder layout names it, or its trial.
    pub task: Option<String>,
    /// Sorted by name, with no name twice.
    pub series: Vec<Series>,
    /// Empty unless several workers logged. A series here is also in `series`, merged by wall clock.
    pub workers: Vec<Worker>,
    pub seeding: Seeding,
    /// Where the seed was read, in words, such as `config.yaml` or `the folder name`.
    pub seed_source: Option<String>,
    /// How many environments took the seeds `seed`, `seed + 1` and so on, for tools known to seed that way.
    pub consecutive_seeds: Option<u32>,
    pub config: Config,
    /// Where the config was read, in words.
    pub config_sources: Vec<String>,
    /// Versions of the code that trained.
    pub code: Facts,
    /// The machine and libraries it trained on.
    pub platform: Facts,
    pub status: Status,
    /// Its budget is not recorded, as with an outside command, so that finishing does not show that it was not cut short.
    pub open_ended: bool,
    /// Its producer says that a seed does not fix the result, so only statistics can judge it.
    pub unrepeatable: bool,
    /// The gates of its spec.
    pub gates: Vec<Gate>,
    pub fingerprints: Vec<Fingerprint>,
    /// What the reader noticed, such as damage or a restart.
    pub findings: Vec<Finding>,
    /// Its trial, if it is part of a search.
    pub experiment: Option<Box<Membership>>,
    pub input: InputRecord,
    /// For each series that has been downsampled, the statistics of its original points.
    pub original_summaries: BTreeMap<String, SeriesSummary>,
}

impl Run {
    /// The statistics of the series `name` as it was logged.
    pub fn summarize_series(&self, name: &str) -> Option<SeriesSummary> {
        self.original_summaries.get(name).copied().or_else(|| self.series(name).map(SeriesSummary::new))
    }

    pub fn series(&self, name: &str) -> Option<&Series> {
        let index = self.series.binary_search_by(|series| series.name.as_str().cmp(name)).ok()?;
        self.series.get(index)
    }

    /// Workers step together, so each keeps its share of the range by its own steps, whatever the wall clock did.
    pub fn keep_steps(&mut self, steps: RangeInclusive<i64>) {
        let workers = self.workers.len().max(1) as i64;
        for series in self.workers.iter_mut().flat_map(|worker| &mut worker.series) {
            series.keep_steps(steps.start() / workers..=steps.end() / workers);
        }
        for index in 0..self.series.len() {
            if self.series[index].keep_steps(steps.clone()) {
                series::share_last(&mut self.series[..=index]);
            }
        }
        self.all_series_mut().for_each(|all| all.retain(|series| !series.is_empty()));
        self.fingerprints.retain(|fingerprint| steps.contains(&fingerprint.step));
    }

    /// For a training that was stopped on purpose some time after `step`, perhaps in the middle of a record.
    pub fn cut_after(&mut self, step: i64) {
        self.keep_steps(i64::MIN..=step);
        self.findings.retain(|finding| !load::is_cut_ending(finding));
    }

    /// Puts each list of series in the order of their names.
    pub(crate) fn sort_series(&mut self) {
        self.all_series_mut().for_each(|all| all.compact_sort_by(|one, other| one.name.cmp(&other.name)));
    }

    /// Readers make findings before the run has its name.
    pub(crate) fn sign_findings(&mut self) {
        self.findings.iter_mut().for_each(|finding| finding.runs = vec![self.name.clone()]);
    }

    /// The run's own series, and each worker's.
    pub fn all_series_mut(&mut self) -> impl Iterator<Item = &mut Vec<Series>> {
        self.workers.iter_mut().map(|worker| &mut worker.series).chain([&mut self.series])
    }
}
