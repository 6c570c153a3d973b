//! Files of one kind in one place: a training that was resumed, or several trainings.

use std::collections::{HashMap, HashSet};

use super::log::{Log, Note, RESUMED, Replaced};
use super::names;
use crate::finding::Code;
use crate::sorting::CompactSort;

/// One log for each training, oldest first.
pub fn trainings(mut logs: Vec<Log>) -> Vec<Log> {
    let first_step = |log: &Log| log.series.iter().filter_map(|series| series.steps.first().copied()).min();
    logs.compact_sort_by_key(|log| names::natural_key(&log.file));
    let in_one_file = logs.windows(2).all(|pair| pair[0].file == pair[1].file);
    if logs.iter().all(|log| log.start.is_some() || log.series.is_empty()) {
        logs.compact_sort_by(|one, other| one.start.unwrap_or(f64::MAX).total_cmp(&other.start.unwrap_or(f64::MAX)));
    } else if !in_one_file {
        logs.compact_sort_by_key(|log| first_step(log).unwrap_or(i64::MAX));
    }
    let has_curves = logs.iter().any(|log| !log.series.is_empty() && !is_hparams_summary(log));
    let is_attached = |log: &Log| has_curves && is_hparams_summary(log);
    if logs.iter().any(is_attached) {
        let curves = logs.iter().filter(|log| !is_attached(log));
        let curve_names: HashSet<String> = curves.flat_map(Log::names).map(String::from).collect();
        let summaries = logs.iter_mut().filter(|log| is_attached(log)).flat_map(|log| &mut log.series);
        for series in summaries.filter(|series| curve_names.contains(&series.name)) {
            series.name = format!("hparams/{}", series.name);
        }
    }
    let mut trainings: Vec<Log> = Vec::new();
    let mut by_name = Index::new();
    for log in logs {
        match trainings.last_mut() {
            Some(earlier) if is_attached(&log) || !starts_over(earlier, &by_name, &log) => {
                resume(earlier, &mut by_name, log);
            }
            _ => {
                by_name = log.series.iter().map(|series| series.name.clone()).zip(0..).collect();
                trainings.push(log);
            }
        }
    }
    // A purge may have emptied a series.
    trainings.iter_mut().for_each(|log| log.series.retain(|series| !series.is_empty()));
    trainings
}

/// PyTorch's `add_hparams` writes a file of its own, with the settings and one value of each final metric.
fn is_hparams_summary(log: &Log) -> bool {
    log.configs.iter().any(|(source, _)| source == "hparams") && log.series.iter().all(|series| series.len() == 1)
}

/// The purge step of `later`, unless it would discard all of `earlier`: every new TensorFlow 1 writer purges from 0.
fn find_purge_step(earlier: &Log, later: &Log) -> Option<i64> {
    let first_step = earlier.series.iter().filter_map(|series| series.steps.first().copied()).min()?;
    later.purge_step.filter(|&step| step > first_step)
}

/// The place of each series in a log.
type Index = HashMap<String, usize>;

/// The series that both have vote by their points, since writers also log markers at step 0 whenever they start.
fn starts_over(earlier: &Log, earlier_series: &Index, later: &Log) -> bool {
    let (mut over, mut onward) = (0, 0);
    for series in &later.series {
        if let Some(&index) = earlier_series.get(&series.name) {
            let again = begins_again(&earlier.series[index].steps, &series.steps);
            *(if again { &mut over } else { &mut onward }) += series.len();
        }
    }
    over > 0 && over >= onward && find_purge_step(earlier, later).is_none()
}

/// Whether the `later` steps are those of a new training. Both rise.
pub fn begins_again(earlier: &[i64], later: &[i64]) -> bool {
    let (Some(&start), Some(&end), Some(&first)) = (earlier.first(), earlier.last(), later.first()) else {
        return false;
    };
    if first <= start || first > end {
        return first <= start;
    }
    // Series logged at the ends of episodes, or at another interval, begin at different steps in each training, but
    // within a few of their own intervals from zero. A resumed run on the same steps as before begins at one of them.
    let gaps = (later.len() - 1).min(10);
    let interval = (later[gaps] as f64 - first as f64) / gaps.max(1) as f64;
    let intervals = if earlier.binary_search(&first).is_ok() { 1.5 } else { 4.0 };
    first as f64 <= intervals * interval
}

fn resume(log: &mut Log, earlier_series: &mut Index, later: Log) {
    let mut replaced = Replaced::default();
    let mut resumed_at = find_purge_step(log, &later);
    if let Some(step) = resumed_at {
        log.series.iter_mut().for_each(|series| replaced.truncate_from_step(series, step));
    }
    for series in later.series {
        let first = series.steps.first().copied();
        let (Some(&index), Some(step)) = (earlier_series.get(&series.name), first) else {
            earlier_series.insert(series.name.clone(), log.series.len());
            log.series.push(series);
            continue;
        };
        let earlier = &mut log.series[index];
        if earlier.steps.first().is_some_and(|&first| step > first) {
            resumed_at = Some(resumed_at.map_or(step, |earliest: i64| earliest.min(step)));
        }
        replaced.truncate_from_step(earlier, step);
        earlier.append(&series);
    }
    if let Some(step) = resumed_at {
        let replaced = match replaced.points() {
            0 => String::new(),
            points => format!("; its points replaced {points} earlier ones"),
        };
        log.notes.push(Note::new(
            Code::Restarted,
            format!("{} resumes the run at step {step}{replaced}", later.file),
            RESUMED,
        ));
    }
    log.task = log.task.take().or(later.task);
    log.left_out.extend(later.left_out);
    log.workers.extend(later.workers);
    log.configs.extend(later.configs);
    log.notes.extend(later.notes);
    log.unread.extend(later.unread);
}
