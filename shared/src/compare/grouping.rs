//! Divides the runs of one task into groups that are compared separately: two algorithms, the cells of a sweep, or runs
//! that log different metrics. Each group then counts as a task.
//!
//! A division is used only if the baseline has every group of the new side. Runs that still share a seed are left to `readings`.

use std::collections::{BTreeMap, BTreeSet};

use super::member::RunInput;
use super::settings::is_seed;
use super::{FEWEST_RUNS, Options, usual_metric};
use crate::load::{is_launch, mask_digits, seed_in};
use crate::run::{Run, Seeding};
use crate::text::setting;

/// The label of each run, for the baseline and for the new side.
type Labels = [Vec<String>; 2];

/// Sets the task of each run that belongs to a group.
pub fn assign_groups(sides: &mut [Vec<RunInput>; 2], options: &Options) {
    let has_several_tasks = sides
        .iter()
        .any(|side| side.iter().filter_map(|input| input.run.task.as_ref()).collect::<BTreeSet<_>>().len() > 1);
    let mut tasks: BTreeMap<Option<&str>, [Vec<usize>; 2]> = BTreeMap::new();
    for (side, inputs) in sides.iter().enumerate() {
        for (index, input) in inputs.iter().enumerate() {
            tasks.entry(input.run.task.as_deref().filter(|_| has_several_tasks)).or_default()[side].push(index);
        }
    }
    for (task, indices) in tasks {
        let runs = [0, 1].map(|side| indices[side].iter().map(|&index| sides[side][index].run).collect::<Vec<_>>());
        let Some(labels) = find_groups(&runs, options) else { continue };
        for (side, labels) in labels.into_iter().enumerate() {
            for (&index, label) in indices[side].iter().zip(labels) {
                sides[side][index].task = Some(task.map_or(label.clone(), |task| format!("{task}, {label}")));
            }
        }
    }
}

fn find_groups(runs: &[Vec<&Run>; 2], options: &Options) -> Option<Labels> {
    let repeat_count = runs.iter().map(|side| count_seed_repeats(side)).max()?;
    let by_settings = if repeat_count > 1 {
        let by_path = |format_label: fn(&str) -> String| {
            Some(label_runs(runs, |run| format_label(strip_launch(&run.name))))
                .filter(|labels| is_valid_division(labels, repeat_count))
        };
        label_by_config(runs, repeat_count).or_else(|| by_path(mask_seed)).or_else(|| by_path(mask_numbers))
    } else if runs.iter().flatten().all(|run| !matches!(run.seeding, Seeding::Seeded(_))) {
        // Without seeds nothing shows that runs are of several kinds, so each group must be large enough to test.
        label_by_config(runs, runs[0].len() / FEWEST_RUNS).filter(|labels| {
            labels.iter().all(|side| count_labels(side).values().all(|&run_count| run_count >= FEWEST_RUNS))
        })
    } else {
        None
    };
    by_settings.or_else(|| label_by_metric(runs).filter(|_| options.metric.is_none()))
}

/// The most runs that share one seed.
fn count_seed_repeats(runs: &[&Run]) -> usize {
    let mut counts = BTreeMap::new();
    for run in runs {
        if let Seeding::Seeded(seeds) = run.seeding {
            *counts.entry(seeds).or_insert(0) += 1;
        }
    }
    counts.into_values().max().unwrap_or(0)
}

fn label_runs(runs: &[Vec<&Run>; 2], get_label: impl Fn(&Run) -> String) -> Labels {
    runs.each_ref().map(|side| side.iter().map(|run| get_label(run)).collect())
}

fn count_labels(labels: &[String]) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    labels.iter().for_each(|label| *counts.entry(label.as_str()).or_insert(0) += 1);
    counts
}

/// The baseline has every group of the new side, and at most `max_group_count`: a label for each run is only a name.
fn is_valid_division([baseline, new]: &Labels, max_group_count: usize) -> bool {
    let (baseline, new) = (count_labels(baseline), count_labels(new));
    (2..=max_group_count).contains(&baseline.len())
        && !new.is_empty()
        && new.keys().all(|label| baseline.contains_key(label))
}

fn label_by_config(runs: &[Vec<&Run>; 2], max_group_count: usize) -> Option<Labels> {
    if max_group_count < 2 {
        return None;
    }
    let format_value = |run: &Run, key: &str| run.config.get(key).map_or("(not set)".to_owned(), setting);
    let all_keys: BTreeSet<&str> = runs[0].iter().flat_map(|run| run.config.keys()).map(String::as_str).collect();
    let mut keys: Vec<&str> = Vec::new();
    let (mut best, mut group_count) = (None, 1);
    for key in all_keys.into_iter().filter(|key| !is_seed(key)) {
        if runs[0].iter().all(|run| run.config.get(key) == runs[0][0].config.get(key)) {
            continue;
        }
        keys.push(key);
        let format_label = |run: &Run| {
            keys.iter().map(|key| format!("{key}={}", format_value(run, key))).collect::<Vec<_>>().join(", ")
        };
        let labels = label_runs(runs, format_label);
        let label_count = count_labels(&labels[0]).len();
        // A key that follows from those before it would only lengthen the labels.
        if label_count > group_count && is_valid_division(&labels, max_group_count) && divides_a_seed(runs, key) {
            (best, group_count) = (Some(labels), label_count);
        } else {
            keys.pop();
        }
    }
    best
}

/// Whether `key` differs among baseline runs of one seed, or of no seed. A device that follows from the seed does not.
fn divides_a_seed(runs: &[Vec<&Run>; 2], key: &str) -> bool {
    let mut values = BTreeMap::new();
    runs[0].iter().any(|run| {
        let seeds = if let Seeding::Seeded(seeds) = run.seeding { Some(seeds) } else { None };
        *values.entry(seeds).or_insert(run.config.get(key)) != run.config.get(key)
    })
}

/// `name` without a last `#2` or `/PPO_2`, which count launches of one run.
fn strip_launch(name: &str) -> &str {
    let name = name.rsplit_once('#').map_or(name, |(stem, _)| stem);
    name.rsplit_once('/').filter(|(_, leaf)| is_launch(leaf)).map_or(name, |(parent, _)| parent)
}

fn mask_seed(name: &str) -> String {
    let mask_component = |component: &str| match seed_in(component) {
        Some((_, end)) => {
            format!("{}*{}", component[..end].trim_end_matches(|c: char| c.is_ascii_digit()), &component[end..])
        }
        None if component.bytes().all(|byte| byte.is_ascii_digit()) => "*".to_owned(),
        None => component.to_owned(),
    };
    name.split('/').map(mask_component).collect::<Vec<_>>().join("/")
}

/// For names that hold a timestamp or a counter beside the seed.
fn mask_numbers(name: &str) -> String {
    mask_digits(name).replace('#', "*")
}

/// Groups runs by their metric, where those of one group do not log the metric of another.
fn label_by_metric(runs: &[Vec<&Run>; 2]) -> Option<Labels> {
    let get_metric = |run: &Run| {
        usual_metric(run.series.iter().filter(|series| !series.timing).map(|series| series.name.as_str()))
            .map(String::from)
    };
    let labels = label_runs(runs, |run| get_metric(run).unwrap_or_default());
    if !is_valid_division(&labels, usize::MAX) {
        return None;
    }
    let metrics = count_labels(&labels[0]);
    let logs_one_metric = |run: &&Run| metrics.keys().filter(|metric| run.series(metric).is_some()).count() == 1;
    runs.iter().flatten().all(logs_one_metric).then(|| labels.clone())
}
