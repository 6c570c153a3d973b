//! Trainings that continue in a new directory from another run's checkpoint, as RL Zoo's `--trained-agent` does.

use std::collections::BTreeMap;

use super::log::{Note, RESUMED};
use super::names;
use crate::finding::Code;
use crate::run::{Run, Seeding};
use crate::series::Series;
use crate::sorting::CollectByInsertion;

/// Appends each such run to the run that it continues. `runs` are in launch order.
///
/// Both must have one seed and the same number of workers, and a checkpoint with several continuations joins none.
pub fn join_continued_runs(runs: &mut Vec<Run>) {
    let mut continuations: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    let indices: BTreeMap<&str, usize> = runs.iter().map(|run| run.name.as_str()).zip(0..).collect_by_insertion();
    for (index, run) in runs.iter().enumerate() {
        let Some(checkpoint) = get_checkpoint(run) else { continue };
        let source_name = names::join(names::split(&run.name).0, names::split(names::split(checkpoint).0).1);
        let Some(&source_index) = indices.get(source_name.as_str()).filter(|&&source| source < index) else { continue };
        let source = &runs[source_index];
        let has_same_seed = matches!(run.seeding, Seeding::Seeded(_)) && run.seeding == source.seeding;
        if has_same_seed && run.workers.len() == source.workers.len() && !run.series.is_empty() {
            continuations.entry(source_index).or_default().push(index);
        }
    }
    let mut is_joined = vec![false; runs.len()];
    // In reverse, so that a chain of continuations ends up in its first run.
    for (&source_index, indices) in continuations.iter().rev() {
        if let [index] = indices[..] {
            let continuation = std::mem::take(&mut runs[index]);
            append_run(&mut runs[source_index], continuation);
            is_joined[index] = true;
        }
    }
    let mut is_joined = is_joined.into_iter();
    runs.retain(|_| is_joined.next() == Some(false));
}

fn get_checkpoint(run: &Run) -> Option<&str> {
    run.config.get("trained_agent")?.as_str().filter(|path| !path.is_empty())
}

fn append_run(run: &mut Run, continuation: Run) {
    let named_step = get_checkpoint(&continuation)
        .and_then(|path| names::stem(path).strip_suffix("_steps")?.rsplit('_').next()?.parse().ok());
    let last_step = run.series.iter().filter_map(|series| series.steps.last().copied()).max();
    let checkpoint_step: i64 = named_step.or(last_step).unwrap_or(0);
    run.keep_steps(i64::MIN..=checkpoint_step);

    let worker_step = checkpoint_step / run.workers.len().max(1) as i64;
    for (worker, later) in run.workers.iter_mut().zip(continuation.workers) {
        append_series(&mut worker.series, later.series, worker_step);
    }
    append_series(&mut run.series, continuation.series, checkpoint_step);
    run.sort_series();
    run.findings.extend(continuation.findings);
    run.input.unread.extend(continuation.input.unread);
    let message = format!("{} continues the run from its checkpoint at step {checkpoint_step}", continuation.name);
    run.findings.push(Note::new(Code::Restarted, message, RESUMED).into_finding());
}

/// A continuation counts its steps from zero, so they are shifted by `step_offset`.
fn append_series(all: &mut Vec<Series>, continuation: Vec<Series>, step_offset: i64) {
    let indices: BTreeMap<String, usize> = all.iter().map(|series| series.name.clone()).zip(0..).collect_by_insertion();
    for mut series in continuation {
        series.steps = series.steps.iter().map(|step| step_offset.saturating_add(*step.max(&0))).collect();
        series.uncertain_step = series.uncertain_step.map(|step| step.saturating_add(step_offset));
        match indices.get(&series.name) {
            Some(&index) => all[index].append(&series),
            None => all.push(series),
        }
    }
}
