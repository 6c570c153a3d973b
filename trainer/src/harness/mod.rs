//! The regression harness: suites of cases, what they are held against, and the seeding audit. See `docs/harness.md`.

pub mod audit;
pub mod baseline;
pub mod code_identity;
pub mod evidence;
pub mod revision;
pub mod staged;
pub mod suite;
mod thinning;

use std::io::BufWriter;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use shared::compare::{Comparison, Options};
use shared::gate::GateResult;
use shared::report;
use shared::run::{Run, Status};

use crate::bundling::Workplace;
use crate::engine::choice::NeedsTorch;
use crate::executor::{Executor, Shard};
use crate::system::output::PendingFile;
use crate::system::{aside, input, interrupt, message};
use crate::trial::{self, RunSummary, Saving, Trial};

/// Work that Ctrl-C or another case's failure ended. It says nothing of the code under test.
#[derive(Debug, thiserror::Error)]
#[error("it was stopped before its end")]
pub struct Stopped;

/// The runs of a trial, as its bundle holds them.
#[derive(Default)]
pub struct Trained {
    pub runs: Vec<Run>,
    summaries: Vec<RunSummary>,
}

impl Trained {
    /// An outside command gets a folder under `logs` for each run.
    pub fn new(trial: &Trial, bundle: &Path, logs: &Path, executor: &Executor) -> Result<Self> {
        ensure!(!interrupt::requested(), Stopped);
        let mut pending = PendingFile::create(bundle)?;
        let workplace = Workplace { executor, shard: Shard::WHOLE, saving: Saving::Never, logs };
        let summaries = workplace.fill(trial, BufWriter::new(&mut pending))?;
        ensure!(summaries.iter().all(|run| run.status != Status::Interrupted), Stopped);
        pending.replace()?;
        Ok(Self { summaries, ..Self::read(bundle)? })
    }

    fn read(bundle: &Path) -> Result<Self> {
        Ok(Self { runs: aside::run(|| input::Args::default().load(bundle))?, summaries: Vec::new() })
    }

    fn append(&mut self, mut later: Self) {
        self.runs.append(&mut later.runs);
        self.summaries.append(&mut later.summaries);
    }

    /// The last output of the first run that crashed or missed a failed gate, under a heading.
    pub fn telling_output(&self, gates: &[GateResult]) -> String {
        trial::telling_output(&self.summaries, gates)
    }

    pub fn table(&self) -> String {
        trial::table(&self.summaries)
    }

    /// The first run that crashed or left no data, in words.
    pub fn failure(&self) -> Option<String> {
        self.runs.iter().find_map(|run| match &run.status {
            Status::Failed { reason } => Some(format!("{} failed ({reason})", run.name)),
            _ => None,
        })
    }
}

/// A comparison, with all that it was made from.
pub struct Judged {
    pub comparison: Comparison,
    /// Of the baseline and of the new side.
    pub labels: [String; 2],
    pub sides: [Vec<Run>; 2],
    pub options: Options,
    /// What a reader should know beside the verdict.
    pub remarks: Vec<String>,
    /// The last output of a run that is at fault.
    pub output: String,
}

/// How a case ended.
pub enum Outcome {
    Judged(Box<Judged>),
    /// There is nothing to hold it against.
    NoBaseline(String),
    Error(String),
    Skipped,
}

impl From<Result<Judged>> for Outcome {
    fn from(result: Result<Judged>) -> Self {
        match result {
            Ok(judged) => Self::Judged(Box::new(judged)),
            Err(error) if error.is::<Stopped>() => Self::Skipped,
            Err(error) => Self::Error(message::with_causes(&error)),
        }
    }
}

impl Outcome {
    pub fn as_case<'a>(&'a self, name: &'a str) -> report::Case<'a> {
        let bare = |outcome| report::Case::new(name, ["", ""], outcome);
        match self {
            Self::Judged(judged) => report::Case {
                labels: judged.labels.each_ref().map(String::as_str),
                remarks: &judged.remarks,
                output: &judged.output,
                ..bare(report::Outcome::Compared(&judged.comparison))
            },
            Self::NoBaseline(why) => bare(report::Outcome::Failed(why)),
            Self::Error(why) => bare(report::Outcome::Error(why)),
            Self::Skipped => bare(report::Outcome::Skipped),
        }
    }
}

/// Finds out whether any of these needs `trainer-torch`, before anything is printed. Other errors are each case's own.
pub fn hand_over_if_needed<T>(attempts: impl IntoIterator<Item = Result<T>>) -> Result<()> {
    attempts.into_iter().filter_map(Result::err).find(|error| error.is::<NeedsTorch>()).map_or(Ok(()), Err)
}

/// Does `work` for each item, in order and several at a time. These threads only wait: the executor makes their runs.
pub fn each<I: Sync, T: Send>(executor: &Executor, items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let take = || {
        let index = next.fetch_add(1, Ordering::Relaxed);
        Some((index, work(items.get(index)?)))
    };
    let mut done: Vec<(usize, T)> = std::thread::scope(|scope| {
        let threads = (0..executor.width().min(items.len()))
            .map(|_| scope.spawn(|| std::iter::from_fn(&take).collect::<Vec<_>>()));
        let threads: Vec<_> = threads.collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("a case does not panic")).collect()
    });
    done.sort_by_key(|&(index, _)| index);
    done.into_iter().map(|(_, result)| result).collect()
}
