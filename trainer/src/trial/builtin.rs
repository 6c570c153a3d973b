//! Driving one run of a built-in algorithm to its end, with its gates and checkpoints.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use shared::gate::Watch;
use shared::run::Status;

use super::checkpoints::IN_BUNDLE;
use super::{Ended, Job, Progress, Saving};
use crate::env::Crash;
use crate::model::Engine;
use crate::spec::Training;
use crate::system::{interrupt, privacy};
use crate::training::Learner;

/// Training goes on for this many times a checkpoint's cost before the next, so checkpoints take about 2% of a run.
const WORK_PER_CHECKPOINT: u32 = 50;
/// What a checkpoint is taken to cost at least, since the first is not yet timed.
const LEAST_COST: Duration = Duration::from_millis(5);
/// A larger replay buffer would make a bundle too heavy to share, so its checkpoint stays beside it.
const MOST_REPLAY_IN_BUNDLE: usize = 4 << 20;

pub fn run(spec: &Training, engine: Box<dyn Engine>, job: &Job, progress: &Progress) -> Result<Ended> {
    let (id, checkpoints) = (job.id(), job.saving.folder());
    let begun = match checkpoints.map(|folder| folder.open(&id)).transpose()?.flatten() {
        Some(mut saved) => Learner::resume(spec, job.seeds(), engine, &mut saved)
            .context("cannot continue from its checkpoint (--force starts again)"),
        None if interrupt::requested() => return Ok(Ended { status: Status::Interrupted, ..Ended::default() }),
        None => match Learner::start(spec, job.seeds(), engine) {
            Err(error) if error.is::<Crash>() || job.trial.is_one_of_many => return Ok(failure(&error)),
            begun => begun,
        },
    };
    let mut learner = begun?;
    let bar = progress.start_run(&id, Some(spec.steps));
    let mut watch = Watch::new(job.gates());
    let (mut saved_at, mut cost) = (Instant::now(), LEAST_COST);
    let status = loop {
        if learner.steps() >= spec.steps || watch.should_stop(&learner.journal().series) {
            break Status::Finished;
        }
        if interrupt::requested() {
            break Status::Interrupted;
        }
        if let Some(failure) = job.overtime(learner.journal().seconds) {
            break failure;
        }
        if let Some(folder) = checkpoints.filter(|_| saved_at.elapsed() > WORK_PER_CHECKPOINT * cost) {
            let started = Instant::now();
            folder.save(&id, |out| learner.checkpoint(out))?;
            (saved_at, cost) = (Instant::now(), started.elapsed().max(LEAST_COST));
        }
        if let Err(error) = learner.advance() {
            // The round broke off, so there is no state to continue from.
            return Ok(Ended { libraries: learner.libraries(), files: learner.close()?, ..failure(&error) });
        }
        bar.show(learner.steps(), &learner.journal().series);
    };

    let state_beside = match job.saving {
        Saving::Never => false,
        Saving::InBundle(_) => learner.replay_bytes() > MOST_REPLAY_IN_BUNDLE,
        Saving::Beside(_) => true,
    };
    let mut last_state = Vec::new();
    if let Some(folder) = checkpoints {
        // The bundle gets its name only when every run has ended. Until then this copy is the one that survives a kill.
        let worth_keeping = progress.others_remain() && saved_at.elapsed() > WORK_PER_CHECKPOINT / 2 * cost;
        if state_beside || worth_keeping || status == Status::Interrupted {
            folder.save(&id, |out| learner.checkpoint(out))?;
        }
        if !state_beside {
            learner.checkpoint(&mut last_state)?;
        }
    }
    let finished = if status == Status::Finished { learner.finish() } else { Ok(()) };
    let ended = finished.map_or_else(|error| failure(&error), |()| Ended { status, ..Ended::default() });
    let (libraries, mut files) = (learner.libraries(), learner.close()?);
    files.attachments.extend((!last_state.is_empty()).then(|| (IN_BUNDLE.into(), last_state)));
    Ok(Ended { files, libraries, state_beside, ..ended })
}

/// An error's first line is the reason. The rest is an environment's traceback, which is shown but not published.
fn failure(error: &anyhow::Error) -> Ended {
    let text = format!("{error:#}");
    let (reason, traceback) = text.split_once('\n').unwrap_or((&text, ""));
    Ended { status: Status::Failed { reason: privacy::scrub(reason) }, output: traceback.into(), ..Ended::default() }
}
