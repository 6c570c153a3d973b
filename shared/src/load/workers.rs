//! Several workers' files as one log.

use std::collections::BTreeMap;

use super::log::{Format, Log};
use crate::run::Worker;
use crate::series::Series;

/// A monitor file's series of episode lengths.
const LENGTH: &str = "l";

/// One log for each training among the files, which are in order of worker.
pub fn pool(mut workers: Vec<(String, Log)>) -> Vec<Log> {
    // A training with fewer workers than the one before it in the folder leaves that one's last files behind.
    let start = workers.first().and_then(|(_, log)| log.start).unwrap_or(f64::NEG_INFINITY);
    let is_stale = |log: &Log| {
        let ends = log.series.iter().filter_map(|series| series.wall_times.last().copied());
        log.format == Format::Monitor && ends.reduce(f64::max).is_some_and(|end| end < start)
    };
    let current = workers.iter().rposition(|(_, log)| !is_stale(log)).map_or(workers.len(), |last| last + 1);
    let stale = workers.split_off(current);
    [stale, workers].into_iter().filter_map(one_training).collect()
}

fn one_training(mut files: Vec<(String, Log)>) -> Option<Log> {
    if files.len() < 2 {
        return files.pop().map(|(_, log)| log);
    }
    let mut pooled = Log { file: files[0].1.file.clone(), format: files[0].1.format, ..Log::default() };
    for (name, log) in files {
        pooled.start = pooled.start.into_iter().chain(log.start).reduce(f64::min);
        pooled.task = pooled.task.or(log.task);
        pooled.notes.extend(log.notes);
        pooled.unread.extend(log.unread);
        pooled.workers.push(Worker { name, series: log.series });
    }
    let run_steps = (pooled.format == Format::Monitor).then(|| run_steps(&pooled.workers));
    let mut merged: BTreeMap<&str, Series> = BTreeMap::new();
    for (index, worker) in pooled.workers.iter().enumerate() {
        for series in &worker.series {
            let mut series_of_run = series.clone();
            if let Some(run_steps) = &run_steps {
                let own = lengths(worker).map_or(&[][..], |lengths| &lengths.steps);
                for step in series_of_run.steps.iter_mut() {
                    *step = run_steps[index].get(own.partition_point(|own| own < step)).copied().unwrap_or(*step);
                }
            }
            merged.entry(&series.name).or_insert_with(|| Series::new(&series.name)).append(&series_of_run);
        }
    }
    pooled.series = merged.into_values().collect();
    pooled.series.iter_mut().for_each(Series::sort_by_step);
    Some(pooled)
}

fn lengths(worker: &Worker) -> Option<&Series> {
    worker.series.iter().find(|series| series.name == LENGTH)
}

/// For each worker's episodes, the steps of all the episodes that had ended by then.
fn run_steps(workers: &[Worker]) -> Vec<Vec<i64>> {
    let mut episodes = Vec::new();
    for (index, lengths) in workers.iter().enumerate().filter_map(|(index, worker)| Some((index, lengths(worker)?))) {
        // A clock that was set back must not reorder one worker's own episodes.
        let mut time = f64::NEG_INFINITY;
        for (episode, (step, length)) in lengths.points().enumerate() {
            time = time.max(lengths.wall_times.get(episode).copied().unwrap_or(step as f64));
            episodes.push((time, index, length as i64));
        }
    }
    episodes.sort_by(|one, other| one.0.total_cmp(&other.0));
    let (mut steps, mut total) = (vec![Vec::new(); workers.len()], 0_i64);
    for (_, worker, length) in episodes {
        total = total.saturating_add(length);
        steps[worker].push(total);
    }
    steps
}
