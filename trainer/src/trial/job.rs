//! One run of a trial: what is asked, and what comes of it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use shared::bundle::{Logged, RunEntry, RunFiles};
use shared::gate::{Gate, TIME_LIMIT_REASON};
use shared::run::{Facts, Seeds, Status};

use super::{Checkpoints, Progress, Trial, builtin, outside, provenance, run_id};
use crate::engine::device::explain_memory_error;
use crate::spec::{Spec, Work};
use crate::system::privacy;
use crate::training;

/// One run to be made.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub trial: &'a Trial,
    /// As a spec lists it.
    pub seed: u64,
    /// Its number among all runs. They take the listed devices in turn, so a run gets the same one every time.
    pub turn: usize,
    pub saving: Saving<'a>,
    /// Where an outside command gets a folder for this run, in place of any that it had.
    pub logs: &'a Path,
}

/// What becomes of a run's state. With a folder, it continues from its checkpoint there and saves more as it goes.
#[derive(Clone, Copy)]
pub enum Saving<'a> {
    Never,
    /// The last state is among the run's files, unless it is too large.
    InBundle(&'a Checkpoints),
    /// The last state stays in the folder, for a later job with more steps.
    Beside(&'a Checkpoints),
}

/// How a run ended, and what it leaves.
#[derive(Default, Serialize, Deserialize)]
pub struct Ended {
    pub status: Status,
    pub files: RunFiles,
    pub logged: Option<Logged>,
    /// The end of what an outside command printed, or an environment's traceback.
    pub output: String,
    /// The versions and the processor, which came to light only as it ran.
    pub libraries: Facts,
    pub device: String,
    pub seconds: f64,
    /// Its last checkpoint is in the folder, and not among its files.
    pub state_beside: bool,
}

impl<'a> Saving<'a> {
    pub fn folder(self) -> Option<&'a Checkpoints> {
        match self {
            Self::Never => None,
            Self::InBundle(folder) | Self::Beside(folder) => Some(folder),
        }
    }
}

impl Job<'_> {
    pub fn seeds(&self) -> Seeds {
        self.trial.spec.streams(self.seed)
    }

    pub fn id(&self) -> String {
        run_id(self.seeds())
    }

    /// The spec of this run alone. The trial's lists every seed, so a copy for each run would grow with their square.
    pub fn spec(&self) -> Spec {
        self.trial.spec.with_seeds(vec![self.seed])
    }

    pub(super) fn gates(&self) -> &[Gate] {
        &self.trial.spec.gates
    }

    /// The failure of a run that has gone on for `seconds`, if that is over a gate's limit.
    pub(super) fn overtime(&self, seconds: f64) -> Option<Status> {
        let limit = self.gates().iter().filter_map(Gate::max_seconds).find(|&limit| seconds > limit)?;
        Some(Status::Failed { reason: format!("{TIME_LIMIT_REASON}: stopped after {limit} s") })
    }

    /// Runs it on this thread. An error means that the work could not be begun or kept; a crash is a status.
    pub fn make(&self, progress: &Progress) -> Result<Ended> {
        let started = Instant::now();
        let attempt = catch_unwind(AssertUnwindSafe(|| match (&self.trial.spec.work, &self.trial.choice) {
            (Work::Training(spec), Some(choice)) => {
                let engine = choice.engine(choice.device_of(self.turn));
                training::on_threads(spec.workers.count, || builtin::run(spec, engine, self, progress))
            }
            (Work::Command(command), _) => outside::run(command, self, progress),
            (Work::Training(_), None) => unreachable!("`resolve` chooses an engine for training"),
        }));
        // tch reports libtorch's errors, such as a full GPU, by panicking.
        let ended = attempt.unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().and_then(|message| message.lines().next());
            let reason = match message.and_then(explain_memory_error) {
                Some(explanation) => explanation.into(),
                None => privacy::scrub(&format!("crash: {}", message.unwrap_or("see the message above"))),
            };
            Ok(Ended { status: Status::Failed { reason }, ..Ended::default() })
        });
        let mut ended = ended.with_context(|| self.id())?;
        ended.libraries.extend(provenance::processor(self.trial));
        if let Some(choice) = &self.trial.choice {
            match choice.describe_device(choice.device_of(self.turn)) {
                Ok(facts) => ended.libraries.extend(facts),
                // After a CUDA error every call fails, and the run's own failure is the one to report.
                Err(_) if matches!(ended.status, Status::Failed { .. }) => {}
                Err(error) => return Err(error.context(self.id())),
            }
        }
        // A command that finished earlier has its own time.
        Ok(Ended { seconds: started.elapsed().as_secs_f64().max(ended.seconds), device: self.device(), ..ended })
    }

    /// Makes an outside command start again next time, whatever it did last.
    pub fn forget_finishing(&self) {
        let _ = std::fs::remove_file(outside::receipt_path(self));
    }

    fn device(&self) -> String {
        let device = match &self.trial.spec.work {
            Work::Command(command) => command.device_of(self.turn),
            Work::Training(_) => self.trial.choice.as_ref().map(|choice| choice.device_of(self.turn)),
        };
        device.map(|device| device.to_string()).unwrap_or_default()
    }
}

impl Ended {
    /// Its row of a manifest.
    pub fn entry(&self, job: &Job) -> RunEntry {
        let timing = self.files.series.iter().filter(|series| series.timing);
        RunEntry {
            id: job.id(),
            seeds: job.seeds(),
            status: self.status.clone(),
            device: self.device.clone(),
            timing_series: timing.map(|series| series.name.clone()).collect(),
            logged: self.logged.clone(),
        }
    }
}
