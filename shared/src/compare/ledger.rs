//! The ledger: all input that a comparison did not use, and the one rule on whether it may still succeed.
//!
//! Code that sets data aside records an [`Exclusion`] here. [`restrict_verdict`] then withholds `pass` or `identical`
//! if any exclusion could have changed it. The command line, `check` and the viewer all get their verdict through it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::member::{Member, Side, counted, kept};
use super::notes::Notes;
use super::task::Task;
use super::verdict::Ruling;
use super::{Comparison, Options, Role, RunResult, Verdict};
use crate::finding::Code;
use crate::run::{Run, Status};
use crate::sorting::CollectByInsertion;
use crate::text::{count, list, ranges, steps};

/// The verdicts that an exclusion could have changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Blocks {
    Nothing,
    /// It concerns only the statistical test.
    Pass,
    PassAndIdentical,
}

/// A file, run, task or range of steps that the verdict does not cover.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Exclusion {
    /// None if it concerns every task.
    pub task: Option<String>,
    /// A clause that names the input and says why it is not covered.
    pub reason: String,
    /// The action or option that resolves it.
    pub remedy: String,
    pub blocks: Blocks,
}

/// Turns a `pass` or `identical` into `inconclusive` if one of `exclusions` could have changed it.
pub fn restrict_verdict<'e>(ruling: Ruling, exclusions: impl IntoIterator<Item = &'e Exclusion>) -> Ruling {
    let threshold = match ruling.verdict {
        Verdict::Pass => Blocks::Pass,
        Verdict::Identical => Blocks::PassAndIdentical,
        _ => return ruling,
    };
    let blocking: Vec<&Exclusion> = exclusions.into_iter().filter(|exclusion| exclusion.blocks >= threshold).collect();
    let Some(first) = blocking.first() else { return ruling };
    let reasons = list(blocking.iter().map(|exclusion| match &exclusion.task {
        Some(task) => format!("on {task}, {}", exclusion.reason),
        None => exclusion.reason.clone(),
    }));
    let reason = format!("The rest of the input would give `{}`, but {reasons}.", ruling.verdict.name());
    Ruling::new(Verdict::Inconclusive, reason, &first.remedy)
}

/// Records the files that the loader could not read. `metrics` are those of all tasks.
pub fn record_unread_input(members: &[&Member], metrics: &BTreeSet<&str>, options: &Options, notes: &mut Notes) {
    for &member in members {
        for unread in &member.run.input.unread {
            // A table beside the logs cannot change the test of another series that the user has named.
            let is_relevant = unread.series.as_ref().is_none_or(|names| {
                options.metric.is_none() || names.iter().any(|name| metrics.contains(name.as_str()))
            });
            let reason = format!("the {} side's file {} {}", member.side.name(), unread.file, unread.reason);
            let remedy = match unread.series {
                Some(_) => "Correct the file, leave it out with --exclude, or name another series with --metric.",
                None => "Correct the file, or leave it out with --exclude.",
            };
            notes.add(Code::Incomplete, [member], reason.clone(), remedy);
            notes.exclude(if is_relevant { Blocks::PassAndIdentical } else { Blocks::Nothing }, reason, remedy);
        }
    }
}

/// Records the damaged runs of a task, and the runs that the new side lacks. Call it once the runs have their roles.
pub fn record_incomplete_runs(task: &Task, notes: &mut Notes) {
    for member in kept(&task.baseline).chain(kept(&task.new)).filter(|member| member.has_finding(Code::Damaged)) {
        let reason = format!("the {} run {} is damaged", member.side.name(), member.name());
        let remedy = "Copy those logs again, wait until they are complete, or leave the run out with --runs.";
        notes.exclude(Blocks::PassAndIdentical, reason, remedy);
    }
    // Where the new side has seeds of its own, the baseline's say nothing of which runs were launched.
    let is_subset = counted(&task.new).next().is_some() && find_unmatched(task.new.iter(), &task.baseline).is_empty();
    let unmatched = find_unmatched(counted(&task.baseline), &task.new);
    if unmatched.is_empty() || !is_subset {
        return;
    }
    let seeds: BTreeSet<u64> = unmatched.iter().filter_map(|member| Some(member.seeds()?.run)).collect();
    let names = match seeds.len() == unmatched.len() {
        true => format!("{} {}", if seeds.len() == 1 { "seed" } else { "seeds" }, ranges(&seeds)),
        false => list(unmatched.iter().map(|member| member.name())),
    };
    let reason = format!("the new side lacks {} of the baseline ({names})", count(unmatched.len(), "run"));
    let remedy = "Train those runs too, or select the same runs on both sides with --runs.";
    // A bundle lists every run that was launched. In plain logs, a run that crashed may have left nothing.
    let has_manifest = task.new.iter().all(|member| member.run.status != Status::Unknown);
    notes.add(Code::Incomplete, unmatched, reason.clone(), remedy);
    notes.exclude(if has_manifest { Blocks::Nothing } else { Blocks::PassAndIdentical }, reason, remedy);
}

/// Sets aside a group that only the baseline has. Unlike a missing task it does not fail: it may be a stale launch.
pub fn exclude_unmatched_group(task: &mut Task, notes: &mut Notes) {
    if !task.new.is_empty() || kept(&task.baseline).all(|member| member.task == member.run.task.as_deref()) {
        return;
    }
    let reason = "the new side has no run of this group".to_owned();
    let remedy = "Train it too, or leave it out with --runs.";
    notes.add(Code::Incomplete, &task.baseline, reason.clone(), remedy);
    notes.exclude(Blocks::PassAndIdentical, reason, remedy);
    task.baseline
        .iter_mut()
        .for_each(|member| member.set_aside(Role::LeftOut, "is in a group that the new side lacks".into()));
}

/// The `members` whose seed none of `others` has. Where either seed is unknown, the name stands for it.
fn find_unmatched<'m, 'a>(members: impl Iterator<Item = &'m Member<'a>>, others: &[Member]) -> Vec<&'m Member<'a>> {
    let get_seed = |member: &Member| member.seeds().map(|seeds| seeds.run);
    let seeds: BTreeSet<u64> = others.iter().filter_map(get_seed).collect();
    let seeds_by_name: BTreeMap<&str, Option<u64>> =
        others.iter().map(|other| (other.name(), get_seed(other))).collect_by_insertion();
    let is_matched = |member: &Member| match (get_seed(member), seeds_by_name.get(member.name())) {
        (Some(seed), namesake) => seeds.contains(&seed) || namesake == Some(&None),
        (None, namesake) => namesake.is_some(),
    };
    members.filter(|member| !is_matched(member)).collect()
}

/// Records a run that has been set aside, with its note as the reason.
pub fn record_excluded_run(member: &Member, blocks: Blocks, remedy: &str, notes: &mut Notes) {
    let note = member.note.as_deref().unwrap_or_default();
    notes.exclude(blocks, format!("the {} run {} {note}", member.side.name(), member.name()), remedy);
}

/// The line on what was compared: runs, tasks, step range and filters.
pub fn format_scope(comparison: &Comparison, first_step: Option<i64>, sides: [&[Run]; 2]) -> String {
    let format_runs = |side: Side, runs: &[RunResult]| {
        let used_count = runs.iter().filter(|run| run.role != Role::LeftOut).count();
        let total = count(runs.len(), &format!("{} run", side.name()));
        if used_count == runs.len() { total } else { format!("{used_count} of {total}") }
    };
    let has_subtasks = comparison.tasks.iter().any(|task| task.within.is_some());
    let mut scope = format!(
        "{} and {}, {}",
        format_runs(Side::Baseline, &comparison.baseline_runs),
        format_runs(Side::New, &comparison.new_runs),
        count(comparison.tasks.len() - usize::from(has_subtasks), "task")
    );
    let scores =
        || comparison.tasks.iter().filter_map(|task| task.scores.as_ref()).filter(|scores| scores.test.is_some());
    let tested_range =
        scores().map(|scores| scores.first_step).min().zip(scores().map(|scores| scores.last_step).max());
    let last_step = comparison.pairs.iter().map(|pair| pair.last_step).max();
    let paired_range =
        first_step.zip(last_step.or(comparison.baseline_runs.iter().filter_map(|run| run.last_step).max()));
    if let Some((first, last)) = tested_range.filter(|_| comparison.verdict != Verdict::Identical).or(paired_range) {
        scope += &format!(", steps {} to {}", steps(first), steps(last));
    }
    let filters: BTreeSet<&str> =
        sides.into_iter().flatten().flat_map(|run| &run.input.filters).map(String::as_str).collect();
    match filters.is_empty() {
        true => scope + ", no filter",
        false => format!("{scope}, filtered by {}", Vec::from_iter(filters).join(" ")),
    }
}
