//! Holds a new side against a baseline. `docs/verdicts.md` states the rules.
//!
//! The runs are split by task and group. Within a task they are paired and compared point by point, the runs that cannot
//! be judged or that repeat another are set aside, and the rest are scored. The verdict is the first that applies, and a
//! success stands only if the `ledger` and all `readings` allow it.

mod budget;
mod coverage;
mod curve;
mod data;
mod equality;
mod grouping;
mod inference;
mod ledger;
mod member;
mod metric;
mod notes;
mod options;
mod overall;
mod pairing;
mod readings;
mod repeats;
mod result;
mod scoring;
mod seeding;
mod settings;
mod standing;
mod task;
#[cfg(test)]
pub(crate) mod tests;
mod verdict;
mod within;

use std::collections::{BTreeMap, BTreeSet};

pub use inference::FEWEST_RUNS;
pub use ledger::{Blocks, Exclusion};
pub use metric::{is_cost, is_return, usual_metric};
pub use options::{Error, Levels, Options};
pub use result::*;
pub use within::{ALL_TASKS, tasks_of};

use self::member::{Member, RunInput, Side};
use self::notes::Notes;
use self::scoring::Sample;
use self::settings::Settings;
use self::task::{Partners, Task};
use self::verdict::{Case, Ruling};
use self::within::Part;
use crate::finding::Code;
use crate::gate::{self, Gate, GateResult, Watch};
use crate::load::is_resource_cost;
use crate::run::Run;
use crate::series::Series;
use crate::sorting::CompactSort;
use crate::text::list;

/// The one comparison, for the command line and the browser alike.
pub fn compare(baseline: &[Run], new: &[Run], options: &Options) -> Result<Comparison, Error> {
    options.validate()?;
    let mut sides = [baseline, new].map(|runs| runs.iter().map(RunInput::new).collect::<Vec<_>>());
    let options = &include_timing_metric(&mut sides, options);
    grouping::assign_groups(&mut sides, options);
    let mut comparison = compare_inputs(sides.each_ref().map(Vec::from_iter), options)?;
    if let Some(ruling) = readings::reconcile_readings(&sides, &comparison, options) {
        if let [task] = &mut comparison.tasks[..] {
            *task = ruling.clone().over(task.clone());
        }
        let Ruling { verdict, improved, reason, next_step } = ruling;
        comparison = Comparison { verdict, improved, reason, next_step, ..comparison };
    }
    let all_series = baseline.iter().flat_map(|run| &run.series).filter(|series| !series.timing);
    let first_step = all_series.filter_map(|series| series.steps.first().copied()).min();
    comparison.scope = ledger::format_scope(&comparison, first_step, [baseline, new]);
    Ok(comparison)
}

/// Makes a timing series that `--metric` names count like any other. No seed fixes it, so runs may then differ.
fn include_timing_metric(sides: &mut [Vec<RunInput>; 2], options: &Options) -> Options {
    let mut adjusted = options.clone();
    let Some(metric) = metric::get_requested(options) else { return adjusted };
    let old_names = options.map.iter().filter(|(_, new)| new == metric).map(|(old, _)| old.as_str());
    for name in old_names.chain([metric]) {
        for input in sides.iter_mut().flatten() {
            let Some(series) = input.run.series(name).filter(|series| series.timing) else { continue };
            input.replace_series(Series { timing: false, ..series.clone() });
            adjusted.unrepeatable = true;
            adjusted.lower_is_better.get_or_insert_with(|| is_resource_cost(metric));
        }
    }
    adjusted
}

/// Compares one reading of the input.
fn compare_inputs([baseline, new]: [Vec<&RunInput>; 2], options: &Options) -> Result<Comparison, Error> {
    let (baseline, new) = (members(Side::Baseline, &baseline, options), members(Side::New, &new, options));
    check_comparable(&baseline, &new)?;
    metric::check_requested(&baseline, options)?;
    let timing_series = timing_series(baseline.iter().chain(&new));

    let mut notes = Notes::default();
    data::relay(&baseline, &mut notes);
    data::relay(&new, &mut notes);
    let default_metric = metric::choose(&baseline, &new, options);
    let mut tasks = task::split(baseline.into_iter().chain(new).collect())?;
    let skipped: Vec<Member> =
        tasks.iter_mut().flat_map(|task| select_metric(task, default_metric, options, &mut notes)).collect();
    tasks.retain(|task| !task.baseline.is_empty() || !task.new.is_empty());
    notes.task = None;
    let all: Vec<&Member> =
        tasks.iter().flat_map(|task| task.baseline.iter().chain(&task.new)).chain(&skipped).collect();
    ledger::record_unread_input(&all, &tasks.iter().filter_map(|task| task.metric).collect(), options, &mut notes);
    let mut new: Vec<&Member> = tasks.iter().flat_map(|task| &task.new).collect();
    new.compact_sort_by_key(|member| member.index);
    let gates = [apply_gates(&new, &options.gates), options.judged_gates.clone()].concat();

    tasks.iter().try_for_each(coverage::check_step_units)?;
    let mut settings = Settings::default();
    let samples: Vec<Option<Sample>> =
        tasks.iter_mut().map(|task| examine(task, options, &mut settings, &mut notes)).collect();
    let parts: Vec<_> = tasks.iter().map(|task| within::parts(task, options, &mut notes)).collect();
    let (results, ruling, overall) = judge(&tasks, (&samples, &parts), &gates, options)?;
    let exclusions = [std::mem::take(&mut notes.exclusions), options.exclusions.clone()].concat();
    let ruling = ledger::restrict_verdict(ruling, &exclusions);
    let restrict_task = |result: TaskResult| {
        let is_relevant = |exclusion: &&Exclusion| exclusion.task.is_none() || exclusion.task == result.name;
        ledger::restrict_verdict(Ruling::of(&result), exclusions.iter().filter(is_relevant)).over(result)
    };
    let results: Vec<TaskResult> = results.into_iter().map(restrict_task).collect();

    let is_deciding =
        |result: &&TaskResult| result.within.is_none() && result.verdict == ruling.verdict && result.metric.is_some();
    let (metric, lower_is_better) = match results.iter().find(is_deciding) {
        Some(result) => (result.metric.clone(), result.lower_is_better),
        None => {
            let task = tasks.iter().find(|task| task.metric.is_some()).unwrap_or(&tasks[0]);
            (task.metric.map(str::to_owned), task.lower_is_better)
        }
    };
    let pairs: Vec<Partners> = tasks.iter().flat_map(Task::pairs).collect();
    let (first_divergence, differing_series) = first_differences(&pairs);
    let pairs = pairs.into_iter().map(Partners::to_pair).collect();
    let members = tasks.into_iter().flat_map(|task| task.baseline.into_iter().chain(task.new)).chain(skipped);
    let (baseline_runs, new_runs) = run_results(members.collect(), &notes);
    Ok(Comparison {
        verdict: ruling.verdict,
        improved: ruling.improved,
        reason: ruling.reason,
        next_step: ruling.next_step,
        scope: String::new(),
        exclusions,
        metric,
        lower_is_better,
        first_divergence,
        findings: notes.into_findings(),
        config_diff: distinct(settings.config),
        code_diff: distinct(settings.code),
        platform_diff: distinct(settings.platform),
        tasks: results,
        overall,
        gates,
        pairs,
        differing_series,
        timing_series,
        baseline_runs,
        new_runs,
    })
}

/// Gives a task its metric and direction. Removes and returns the runs that have nothing to be compared with.
fn select_metric<'a>(
    task: &mut Task<'a>,
    default_metric: Option<&'a str>,
    options: &'a Options,
    notes: &mut Notes,
) -> Vec<Member<'a>> {
    notes.task = task.name.map(str::to_owned);
    // Runs that name no task are often directories of another kind, such as profiles.
    let uses_default =
        task.name == Some(task::UNNAMED) || task.baseline.iter().all(|member| member.last_step().is_none());
    task.metric = metric::choose(&task.baseline, &task.new, options).or(default_metric.filter(|_| uses_default));
    task.lower_is_better = options.lower_is_better.unwrap_or_else(|| task.metric.is_some_and(metric::is_cost));
    task.baseline.iter_mut().chain(&mut task.new).for_each(|member| member.set_metric(task.metric));
    standing::skip_without_metric(&mut task.baseline, &mut task.new, task.metric, notes);
    ledger::exclude_unmatched_group(task, notes);
    let sides = [&mut task.baseline, &mut task.new];
    sides.into_iter().flat_map(|members| members.extract_if(.., |member| member.role == Role::LeftOut)).collect()
}

fn members<'a>(side: Side, inputs: &[&'a RunInput], options: &'a Options) -> Vec<Member<'a>> {
    let member = |(index, input): (usize, &'a RunInput)| {
        let run = input.run;
        let mut member = Member::new(side, index, input, &options.map);
        member.content = repeats::content(&member);
        member.complete |=
            Watch::new(&run.gates).should_stop(&run.series) || Watch::new(&options.gates).should_stop(&run.series);
        member
    };
    inputs.iter().copied().enumerate().map(member).collect()
}

fn check_comparable(baseline: &[Member], new: &[Member]) -> Result<(), Error> {
    let (before, after) = (metric::name_set(baseline), metric::name_set(new));
    // A new side that crashed before its first point has failed; it is not bad input.
    let has_failed = new.iter().any(|member| member.crash().is_some() || standing::is_absent(member));
    if before.is_empty() {
        Err(Error::Empty(Side::Baseline.name()))
    } else if has_failed || !before.is_disjoint(&after) {
        Ok(())
    } else if after.is_empty() {
        Err(Error::Empty(Side::New.name()))
    } else {
        Err(Error::NoSeriesInCommon { baseline: metric::names(baseline), new: metric::names(new) })
    }
}

fn timing_series<'m, 'a: 'm>(members: impl Iterator<Item = &'m Member<'a>>) -> Vec<String> {
    let mut names = BTreeSet::new();
    names.extend(members.flat_map(|member| &member.series).filter(|(_, series)| series.timing).map(|(name, _)| *name));
    names.into_iter().map(str::to_owned).collect()
}

/// The given gates hold for all new runs, and those that runs carry for the runs that carry the same.
fn apply_gates(new: &[&Member], given: &[Gate]) -> Vec<GateResult> {
    let runs: Vec<&Run> = new.iter().map(|member| member.run).collect();
    let mut carriers: BTreeMap<String, Vec<&Run>> = BTreeMap::new();
    for run in runs.iter().filter(|run| !run.gates.is_empty()) {
        carriers.entry(format!("{:?}", run.gates)).or_default().push(run);
    }
    let carried = carriers.values().flat_map(|runs| gate::evaluate(&runs[0].gates, runs));
    gate::evaluate(given, &runs).into_iter().chain(carried.filter(|result| !given.contains(&result.gate))).collect()
}

/// Pairs and scores a task's runs, and notes all that is worth knowing about them.
fn examine(task: &mut Task, options: &Options, all_settings: &mut Settings, notes: &mut Notes) -> Option<Sample> {
    notes.task = task.name.map(str::to_owned);
    if task.baseline.is_empty() {
        task.new
            .iter_mut()
            .for_each(|member| member.set_aside(Role::LeftOut, "has a task that the baseline lacks".to_owned()));
        let message = "only the new side has this task, so it is not compared".to_owned();
        let remedy = "Add it to the baseline, or leave it out with --runs.";
        notes.add(Code::SeriesDiffer, &task.new, message, remedy);
        let reason = format!("the baseline has no run to compare with {}", list(task.new.iter().map(Member::name)));
        notes.exclude(Blocks::PassAndIdentical, reason, remedy);
        return None;
    }
    if task.new.is_empty() {
        let message = "the new side has no run of this task".to_owned();
        notes.add(Code::Incomplete, &task.baseline, message, "Train it too, or leave it out with --runs.");
    }
    task.settle(options, notes);
    ledger::record_incomplete_runs(task, notes);
    coverage::record_metric_gaps(task, notes);
    if options.metric.is_none() {
        coverage::record_partial_metric(task, notes);
    }
    let settings =
        Settings::differences(&task.baseline.iter().collect::<Vec<_>>(), &task.new.iter().collect::<Vec<_>>());
    seeding::report(task, notes);
    data::report(task, &settings, notes);
    all_settings.config.extend(settings.config);
    all_settings.code.extend(settings.code);
    all_settings.platform.extend(settings.platform);
    scoring::score(task, options, notes)
}

fn judge(
    tasks: &[Task],
    (samples, parts): (&[Option<Sample>], &[Vec<Part>]),
    gates: &[GateResult],
    options: &Options,
) -> Result<(Vec<TaskResult>, Ruling, Option<Overall>), Error> {
    let compared: Vec<_> =
        tasks.iter().zip(samples.iter().zip(parts)).filter(|(task, _)| !task.baseline.is_empty()).collect();
    // Any one task may raise the alarm, so they share its error rate.
    let levels = Levels { alarm: options.levels.alarm / compared.len().max(1) as f64, ..options.levels };
    let task_options = Options { levels, ..options.clone() };
    let failed_gates = || gates.iter().filter(|gate| gate.failure.is_some());
    let (mut results, mut inner) = (Vec::new(), None);
    for &(task, (sample, parts)) in &compared {
        let failed_gate = failed_gates().find(|gate| task.name.is_none() || gate.task.as_deref() == task.name);
        let options = &within::sharing_alarm(parts, &task_options);
        let result = Case { task, sample: sample.as_ref(), failed_gate, options }.judge();
        let is_testable = result.baseline_runs.min(result.new_runs) >= FEWEST_RUNS && !options.exact;
        let has_metric = tasks.iter().any(|task| task.metric.is_some()) || options.unscorable_baseline.is_some();
        if is_testable && !has_metric && result.verdict == Verdict::Inconclusive {
            return Err(Error::NoMetric { candidates: metric::names(&task.baseline) });
        }
        inner = task
            .metric
            .filter(|_| !parts.is_empty())
            .map(|name| within::judge(task, &result, parts, name, &task_options));
        results.push(inner.iter().fold(result, |result, inner| inner.ruling.clone().over(result)));
    }
    let (ruling, overall) = match (results.as_slice(), inner) {
        ([], _) => return Err(Error::Empty(Side::Baseline.name())),
        ([only], None) => (Ruling::of(only), None),
        ([_], Some(inner)) => {
            results = inner.results;
            (inner.ruling, inner.overall)
        }
        _ => {
            // A task with tasks of its own has had this test among those.
            let plain = compared.iter().zip(&mut results).filter(|((_, (_, parts)), _)| parts.is_empty());
            let samples = plain.map(|((_, (sample, _)), result)| (result, sample.as_ref()));
            overall::confirm_regressions(samples.collect(), options.levels.alarm);
            let judged = compared.iter().zip(&results).map(|(&(task, (sample, parts)), result)| {
                // The mean of a task's own tasks must not pass for those that are undecided.
                let speaks = parts.is_empty() || result.verdict != Verdict::Inconclusive;
                overall::Judged { task, result, sample: sample.as_ref().filter(|_| speaks) }
            });
            overall::judge(&judged.collect::<Vec<_>>(), overall::Runs::Apart, options.levels)
        }
    };
    // A gate may fail on a task that is not compared.
    let stray_gate = failed_gates().next().filter(|_| ruling.verdict != Verdict::Failed);
    Ok((results, stray_gate.map_or(ruling, verdict::gate_failed), overall))
}

/// Runs of different seeds differ as a matter of course, so they speak only where there are no others.
fn first_differences(pairs: &[Partners]) -> (Option<Divergence>, Vec<SeriesDifference>) {
    let all_differ = pairs.iter().all(|pair| pair.seeds == SeedMatch::Different);
    let telling =
        pairs.iter().filter(|pair| all_differ || pair.seeds != SeedMatch::Different).map(|pair| pair.equality);
    let first = telling.clone().filter_map(|equality| equality.divergence.as_ref()).min_by_key(|first| first.step);
    let mut first_steps: BTreeMap<&str, i64> = BTreeMap::new();
    for &(name, step) in telling.flat_map(|equality| &equality.differing) {
        first_steps.entry(name).and_modify(|first| *first = step.min(*first)).or_insert(step);
    }
    let mut series: Vec<_> = first_steps
        .into_iter()
        .map(|(name, first_step)| SeriesDifference { name: name.to_owned(), first_step })
        .collect();
    series.compact_sort_by_key(|series| series.first_step);
    (first.cloned(), series)
}

fn run_results(mut members: Vec<Member>, notes: &Notes) -> (Vec<RunResult>, Vec<RunResult>) {
    members.compact_sort_by_key(|member| (member.side, member.index));
    let baseline_runs = members.partition_point(|member| member.side == Side::Baseline);
    let result = |member: Member| {
        let flags = notes.flags(&member);
        member.into_result(flags)
    };
    let mut results: Vec<RunResult> = members.into_iter().map(result).collect();
    let new = results.split_off(baseline_runs);
    (results, new)
}

/// Several tasks mostly differ in the same way.
fn distinct(mut rows: Vec<Difference>) -> Vec<Difference> {
    let mut seen = BTreeSet::new();
    rows.retain(|row| seen.insert((row.key.clone(), row.texts())));
    rows.compact_sort_by(|a, b| a.key.cmp(&b.key));
    rows
}
