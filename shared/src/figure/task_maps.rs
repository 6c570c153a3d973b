//! Maps of tasks by steps, for runs that train several tasks at once: how each does, and which share which layer.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::axis::{Span, linear_ticks};
use super::spec::Side;
use crate::compare::tasks_of;
use crate::run::Run;
use crate::series::Series;
use crate::sorting::CompactSort;
use crate::stats::mean;

const COLUMNS: usize = 48;

/// The first that the runs log for each task is mapped.
const MEASURES: [&str; 4] = ["eval/success", "train/success", "eval/return", "train/return"];

/// Splitting networks log the copy that a task uses as `sharing/<network>/<layer>/<task>`.
const SHARING: &str = "sharing/";

/// For each task a value in each of some equal stretches of steps, or none where it was not logged.
pub type Rows = Vec<Vec<Option<f64>>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskMaps {
    /// The name that the tasks' series begin with.
    pub measure: String,
    /// In the order in which they are first logged, so held-out tasks come last.
    pub tasks: Vec<String>,
    /// How many further tasks there are.
    pub left_out: usize,
    pub steps: Span,
    /// Round steps, each at its share of the way along.
    pub ticks: Vec<(f64, String)>,
    /// What the ends of the colour scale stand for.
    pub scale: Span,
    /// Each side's mean over its runs.
    pub sides: Vec<Rows>,
    /// The second side less the first.
    pub difference: Option<Rows>,
    pub sharing: Vec<Sharing>,
}

/// The layers of one run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sharing {
    pub side: usize,
    pub run: String,
    pub layers: Vec<Layer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    /// Such as `actor/layer0`.
    pub name: String,
    /// The index of the copy that each task uses.
    pub copies: Rows,
    /// The tasks that share each copy at the end.
    pub groups: Vec<Vec<String>>,
    /// How many of the side's runs end with these groups, this one included.
    pub agreeing: usize,
}

/// The measure that runs log for several tasks, and those tasks. `names` are of all their series.
pub fn task_measure<'a>(names: &BTreeSet<&'a str>) -> Option<(&'static str, BTreeSet<&'a str>)> {
    MEASURES.into_iter().map(|name| (name, tasks_of(name, names.iter().copied()))).find(|(_, tasks)| !tasks.is_empty())
}

impl TaskMaps {
    /// Copies are numbered run by run, so a side shows the layers of one: the `chosen` run if it has it, else its first.
    pub fn new(sides: &[Side], chosen: Option<&(usize, String)>, most_tasks: usize) -> Option<Self> {
        let runs = || sides.iter().flat_map(|side| side.runs);
        let mut names = BTreeSet::new();
        runs().for_each(|run| names.extend(run.series.iter().map(|series| series.name.as_str())));
        let (measure, tasks) = task_measure(&names)?;
        let reach = |task: &str| {
            let name = format!("{measure}/{task}");
            let ends = runs().filter_map(|run| run.series(&name)).flat_map(|s| [s.steps.first(), s.steps.last()]);
            Span::around(ends.flatten().map(|&step| step as f64))
        };
        let mut tasks: Vec<(&str, Span)> = tasks.into_iter().filter_map(|task| Some((task, reach(task)?))).collect();
        tasks.compact_sort_by(|a, b| a.1.from.total_cmp(&b.1.from));
        let steps = Span::around(tasks.iter().flat_map(|(_, reach)| [reach.from, reach.to]))?.padded(0.0);
        let left_out = tasks.len().saturating_sub(most_tasks);
        let tasks: Vec<String> = tasks.into_iter().take(most_tasks).map(|(task, _)| task.to_owned()).collect();

        let means =
            |side: &Side| tasks.iter().map(|task| mean_row(side.runs, &format!("{measure}/{task}"), steps)).collect();
        let maps: Vec<Rows> = sides.iter().map(means).collect();
        let rates = if measure.ends_with("success") { &[0.0, 1.0][..] } else { &[] };
        let scale = Span::around(maps.iter().flatten().flatten().flatten().chain(rates).copied())?.padded(0.0);
        let sharing = sides.iter().enumerate().filter_map(|(place, side)| {
            let is_chosen = |run: &&Run| chosen.is_some_and(|(side, name)| (*side, name) == (place, &run.name));
            let run = side.runs.iter().find(is_chosen).or(side.runs.iter().find(|run| !layers_of(run).is_empty()))?;
            let layers: Vec<_> = layers_of(run).into_iter().map(|name| layer(side, run, name, &tasks, steps)).collect();
            (!layers.is_empty()).then(|| Sharing { side: place, run: run.name.clone(), layers })
        });
        Some(Self {
            measure: measure.into(),
            ticks: linear_ticks(steps, 3.0, 1.0)
                .into_iter()
                .map(|tick| (steps.fraction_of(tick.at), tick.text))
                .collect(),
            difference: match (sides, &maps[..]) {
                ([a, b, ..], [baseline, new, ..]) if !a.runs.is_empty() && !b.runs.is_empty() => {
                    Some(less(new, baseline))
                }
                _ => None,
            },
            sharing: sharing.collect(),
            sides: maps,
            tasks,
            left_out,
            steps,
            scale,
        })
    }
}

fn less(new: &Rows, baseline: &Rows) -> Rows {
    let row = |(new, old): (&Vec<Option<f64>>, &Vec<Option<f64>>)| {
        new.iter().zip(old).map(|(a, b)| Some((*a)? - (*b)?)).collect()
    };
    new.iter().zip(baseline).map(row).collect()
}

/// The values that stand for each stretch: those logged in it, or else the one before, while the series goes on.
fn stretches(series: &Series, steps: Span) -> impl Iterator<Item = &[f64]> {
    let edge = move |column: usize| match column {
        COLUMNS => series.len(),
        _ => series.steps.partition_point(|&step| (step as f64) < steps.at(column as f64 / COLUMNS as f64)),
    };
    (0..COLUMNS).map(move |column| match (edge(column), edge(column + 1)) {
        (from, to) if from == to && from > 0 && from < series.len() => &series.values[from - 1..from],
        (from, to) => &series.values[from..to],
    })
}

fn mean_row(runs: &[Run], name: &str, steps: Span) -> Vec<Option<f64>> {
    let mut columns = vec![Vec::new(); COLUMNS];
    for series in runs.iter().filter_map(|run| run.series(name)) {
        for (column, values) in columns.iter_mut().zip(stretches(series, steps)) {
            column.extend(Some(mean(values)).filter(|mean| mean.is_finite()));
        }
    }
    columns.iter().map(|values| Some(mean(values)).filter(|mean| mean.is_finite())).collect()
}

fn layers_of(run: &Run) -> BTreeSet<&str> {
    let layers = run.series.iter().filter_map(|series| Some(series.name.strip_prefix(SHARING)?.rsplit_once('/')?.0));
    layers.filter(|layer| layer.contains('/')).collect()
}

fn layer(side: &Side, run: &Run, name: &str, tasks: &[String], steps: Span) -> Layer {
    let names: Vec<String> = tasks.iter().map(|task| format!("{SHARING}{name}/{task}")).collect();
    let groups = |run: &Run| {
        let mut by_copy: BTreeMap<u64, Vec<usize>> = BTreeMap::new();
        for (task, name) in names.iter().enumerate() {
            if let Some(copy) = run.series(name).and_then(|series| series.values.last()) {
                by_copy.entry(copy.to_bits()).or_default().push(task);
            }
        }
        by_copy.into_values().collect::<BTreeSet<_>>()
    };
    let row = |name: &String| match run.series(name) {
        Some(series) => stretches(series, steps).map(|values| values.last().copied()).collect(),
        None => vec![None; COLUMNS],
    };
    let own = groups(run);
    Layer {
        name: name.into(),
        copies: names.iter().map(row).collect(),
        agreeing: side.runs.iter().filter(|other| groups(other) == own).count(),
        groups: own.iter().map(|group| group.iter().map(|&task| tasks[task].clone()).collect()).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::tests::run_of;

    fn maps(sides: &[&[Run]], chosen: Option<(usize, String)>) -> TaskMaps {
        let sides: Vec<_> = sides.iter().map(|runs| Side { name: "side", runs, renamed: &[] }).collect();
        TaskMaps::new(&sides, chosen.as_ref(), 10).unwrap()
    }

    #[test]
    fn a_task_is_mapped_only_where_it_was_logged() {
        let run = |level: f64| {
            let trained = Series::from_points("eval/success/trained", [(0, 0.0), (240, level)]);
            run_of("run", [trained, Series::from_points("eval/success/held-out", [(240, 0.25), (480, 0.5)])])
        };
        let maps = maps(&[&[run(1.0), run(0.5)], &[run(0.25)]], None);
        assert_eq!(maps.tasks, ["trained", "held-out"]);
        let cells = |row: &[Option<f64>]| [0, 23, 24, 25, 47].map(|column| row[column]);
        assert_eq!(cells(&maps.sides[0][0]), [Some(0.0), Some(0.0), Some(0.75), None, None]);
        assert_eq!(cells(&maps.sides[0][1]), [None, None, Some(0.25), Some(0.25), Some(0.5)]);
        assert_eq!(maps.difference.unwrap()[0][24], Some(-0.5));
    }

    #[test]
    fn runs_agree_on_who_shares_whatever_the_copies_are_called() {
        let run = |name: &str, copies: [f64; 3]| {
            let task = |(task, copy): (&str, f64)| {
                ["eval/success", "sharing/actor/layer0"]
                    .map(|prefix| Series::from_points(format!("{prefix}/{task}"), [(0, 0.0), (48, copy)]))
            };
            let splits = Series::from_points("sharing/actor/splits", [(48, 1.0)]);
            run_of(name, ["a", "b", "c"].into_iter().zip(copies).flat_map(task).chain([splits]))
        };
        let runs = [run("x", [0.0, 0.0, 1.0]), run("y", [1.0, 0.0, 1.0]), run("z", [0.0, 1.0, 0.0])];
        let sharing = &maps(&[&runs], Some((0, "y".into()))).sharing[0];
        let [layer] = &sharing.layers[..] else { panic!("{sharing:?}") };
        assert_eq!((sharing.run.as_str(), layer.name.as_str(), layer.agreeing), ("y", "actor/layer0", 2));
        assert_eq!(layer.groups, [vec!["a", "c"], vec!["b"]]);
        assert_eq!(layer.copies[0][46..], [Some(0.0), Some(1.0)]);
    }
}
