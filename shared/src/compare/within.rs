//! Tasks that every run trains at once, and logs as `<metric>/<task>`.
//!
//! Each is judged as a task of its own, on its own series and so over its own range of steps. The metric itself, their
//! mean, stays as one more alarm: where seeds trade one task against another, it is far steadier than any of them.

use std::collections::BTreeSet;

use super::member::{Member, Named, counted};
use super::notes::Notes;
use super::overall::{self, Judged, Runs};
use super::scoring::{self, Sample};
use super::task::Task;
use super::verdict::{Case, Ruling};
use super::{Options, Overall, TaskResult, Verdict, Within, coverage, data, standing};
use crate::sorting::CompactSort;

/// What the runs as a whole are called in a list of their tasks.
pub const ALL_TASKS: &str = "all tasks";

/// Under any other name, such as `reward` or `loss`, what follows a slash is more often a term of a sum.
const METRICS: [&str; 4] = ["eval/return", "eval/success", "train/return", "train/success"];

const STATISTICS: [&str; 12] =
    ["mean", "avg", "median", "iqm", "std", "stdev", "var", "sem", "min", "max", "sum", "count"];

/// The tasks that some series hold a metric for. One alone is no set of tasks.
pub fn tasks_of<'a>(metric: &str, series: impl IntoIterator<Item = &'a str>) -> BTreeSet<&'a str> {
    let is_task = |name: &&str| !name.is_empty() && !name.contains('/') && !STATISTICS.contains(name);
    let names = series.into_iter().filter_map(|name| name.strip_prefix(metric)?.strip_prefix('/'));
    let names: BTreeSet<&str> = names.filter(is_task).collect();
    if names.len() > 1 && METRICS.contains(&metric) { names } else { BTreeSet::new() }
}

/// One task of the runs, with its scores.
pub struct Part<'a> {
    task: Task<'a>,
    series: &'a str,
    sample: Option<Sample>,
}

/// Scores the runs that count on each task that the baseline has.
pub fn parts<'a>(whole: &Task<'a>, options: &Options, notes: &mut Notes) -> Vec<Part<'a>> {
    let Some(metric) = whole.metric.filter(|_| counted(&whole.new).next().is_some()) else { return Vec::new() };
    let mut series = BTreeSet::new();
    counted(&whole.baseline).for_each(|member| series.extend(member.series.keys().copied()));
    let part = |name: &'a str| {
        let series = *series.get(format!("{metric}/{name}").as_str())?;
        let narrow = |member| narrowed(member, series, metric);
        let baseline = counted(&whole.baseline).map(narrow).filter(|member| member.metric.is_some()).collect();
        let new = counted(&whole.new).map(narrow).collect();
        let mut task = Task {
            name: Some(name),
            baseline,
            new,
            metric: Some(series),
            lower_is_better: whole.lower_is_better,
            ..Task::default()
        };
        notes.task = Some(whole.name.map_or(name.to_owned(), |outer| format!("{outer}/{name}")));
        task.range = standing::range(&task.baseline, &task.new);
        task.pair(options, notes);
        coverage::record_metric_gaps(&task, notes);
        data::late_starts(&task, notes);
        Some(Part { sample: scoring::score(&mut task, options, notes), task, series })
    };
    let parts = tasks_of(metric, series.iter().copied()).into_iter().filter_map(part);
    // A baseline with no finite value of a task has nothing to hold the new side to.
    parts.filter(|part| part.task.range.is_some()).collect()
}

/// A run as if it had logged one series only. One that lacks it keeps `otherwise`, and so is not taken for empty.
fn narrowed<'a>(member: &Member<'a>, series: &'a str, otherwise: &'a str) -> Member<'a> {
    let only = [series, otherwise].into_iter().find_map(|name| Some((name, *member.series.get(name)?)));
    let metric = member.clock_free(series);
    let metric_summary = metric.as_ref().and_then(|metric| member.run.summarize_series(&metric.name));
    let series = Named::from_iter(only);
    Member { series, metric, metric_summary, workers: Vec::new(), note: None, score: None, ..*member }
}

/// The options for each of the parts and for their whole, any of which may raise the alarm.
pub fn sharing_alarm(parts: &[Part], options: &Options) -> Options {
    let mut options = options.clone();
    options.levels.alarm /= (parts.len() + 1) as f64;
    options
}

/// The runs' tasks, the worst first and the whole last, and what they come to.
pub struct Judgement {
    pub results: Vec<TaskResult>,
    pub ruling: Ruling,
    pub overall: Option<Overall>,
}

/// `result` is that of the `whole` on the metric itself, under [`sharing_alarm`].
pub fn judge(whole: &Task, result: &TaskResult, parts: &[Part], metric: &str, options: &Options) -> Judgement {
    let shared = sharing_alarm(parts, options);
    let judge_part = |part: &Part| {
        let (task, sample) = (&part.task, part.sample.as_ref());
        let result = Case { task, sample, failed_gate: None, options: &shared }.judge();
        TaskResult { within: Some(within(task, part.series)), ..result }
    };
    let mut results: Vec<_> = parts.iter().map(|part| (part, judge_part(part))).collect();
    let samples = results.iter_mut().map(|(part, result)| (result, part.sample.as_ref()));
    overall::confirm_regressions(samples.collect(), options.levels.alarm);
    let standing = |(part, result): &(&Part, TaskResult)| match (result.verdict, &part.sample) {
        (Verdict::Failed, _) | (_, None) => f64::NEG_INFINITY,
        (_, Some(sample)) => overall::least_gain(sample),
    };
    results.compact_sort_by(|a, b| standing(a).total_cmp(&standing(b)));

    let judged: Vec<_> = results
        .iter()
        .map(|(part, result)| Judged { task: &part.task, result, sample: part.sample.as_ref() })
        .collect();
    let (of_parts, overall) = overall::judge(&judged, Runs::Shared, options.levels);
    let is_tested = result.scores.as_ref().is_some_and(|scores| scores.test.is_some());
    let whole_decides = match (result.verdict, of_parts.verdict) {
        (Verdict::Failed | Verdict::Identical, _) => true,
        (_, Verdict::Failed | Verdict::Regressed) => false,
        // Tasks that are all equal say nothing of the series in which the runs differ.
        (Verdict::Regressed, _) | (_, Verdict::Identical) => true,
        _ => !is_tested,
    };
    let ruling = if whole_decides { Ruling::of(result) } else { of_parts };
    let all = TaskResult { name: Some(ALL_TASKS.into()), within: Some(within(whole, metric)), ..result.clone() };
    Judgement { results: results.into_iter().map(|(_, result)| result).chain([all]).collect(), ruling, overall }
}

fn within(task: &Task, series: &str) -> Within {
    let scores = |members| counted(members).filter_map(|run| Some((run.name().to_owned(), run.score?))).collect();
    Within { series: series.to_owned(), baseline_scores: scores(&task.baseline), new_scores: scores(&task.new) }
}
