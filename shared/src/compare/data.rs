//! Findings about the data and the recorded settings.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::member::{Member, compared, kept};
use super::metric::name_set;
use super::notes::Notes;
use super::settings::{Settings, changes};
use super::standing::late_start;
use super::task::Task;
use super::{Role, SeedMatch};
use crate::finding::Code;
use crate::text::{count, list, steps};

/// Passes on what the readers noticed.
pub fn relay(members: &[Member], notes: &mut Notes) {
    for member in members {
        for finding in &member.run.findings {
            let message = format!("{} run {}: {}", member.side.name(), member.name(), finding.message);
            notes.add(finding.code, [member], message, &finding.remedy);
        }
    }
}

pub fn report(task: &Task, settings: &Settings, notes: &mut Notes) {
    changed_settings(task, settings, notes);
    different_series(task, notes);
    non_finite(&task.baseline, notes);
    non_finite(&task.new, notes);
    late_starts(task, notes);
    different_lengths(task, notes);
}

fn changed_settings(task: &Task, settings: &Settings, notes: &mut Notes) {
    let kinds = [
        (Code::ConfigDiffers, "config", settings.config_but_seeds(), "Check that each of these changes is meant."),
        (Code::CodeDiffers, "code", settings.code.iter().collect(), "Any change in results may come from this one."),
        (
            Code::PlatformDiffers,
            "platform",
            settings.platform.iter().collect(),
            "Results often change with the platform alone: to rule that out, train both sides on one.",
        ),
    ];
    for (code, kind, rows, remedy) in kinds.into_iter().filter(|(_, _, rows, _)| !rows.is_empty()) {
        notes.add(code, kept(&task.new), format!("the {kind} differs in {}", changes(&rows)), remedy);
    }
}

fn different_series(task: &Task, notes: &mut Notes) {
    let (mut dropped, mut added, mut concerned) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    let (all_before, all_after) = (name_set(kept(&task.baseline)), name_set(kept(&task.new)));
    let partners = task.matches.iter().map(|matched| matched.as_ref().map(|matched| &task.baseline[matched.baseline]));
    for (member, partner) in task.new.iter().zip(partners).filter(|(member, _)| !member.series.is_empty()) {
        // With no partner, only what a whole side lacks counts.
        let own = partner.map(|partner| (name_set([partner]), name_set([member])));
        let (before, after) = own.as_ref().map_or((&all_before, &all_after), |(before, after)| (before, after));
        let lost: Vec<_> = before.difference(after).filter(|name| !member.series.contains_key(**name)).collect();
        let gained: Vec<_> = after.difference(before).filter(|name| member.series.contains_key(**name)).collect();
        if !before.is_empty() && lost.len() + gained.len() > 0 {
            concerned.push(member);
            dropped.extend(lost.into_iter().copied());
            added.extend(gained.into_iter().copied());
        }
    }
    let parts = [("lacks", dropped), ("adds", added)].into_iter().filter(|(_, names)| !names.is_empty());
    let parts: Vec<String> = parts.map(|(verb, names)| format!("{verb} {}", list(names))).collect();
    let message = format!("the new side {}", parts.join("; it "));
    notes.add(Code::SeriesDiffer, concerned, message, "If a series was renamed, join the two with --map OLD=NEW.");
}

fn non_finite(members: &[Member], notes: &mut Notes) {
    let (mut points, mut names, mut concerned, mut first) = (0, BTreeSet::new(), Vec::new(), i64::MAX);
    for member in kept(members) {
        for (name, series) in compared(&member.series) {
            let found = series.values.iter().filter(|value| !value.is_finite()).count();
            if found > 0 {
                points += found;
                names.insert(name);
                concerned.push(member);
                first =
                    series.points().find(|(_, value)| !value.is_finite()).map_or(first, |(step, _)| first.min(step));
            }
        }
    }
    let Some(side) = concerned.first().map(|member| member.side.name()) else { return };
    let message = format!(
        "NaN or infinite at {} of {} on the {side} side, first at step {}",
        count(points, "point"),
        list(names),
        steps(first)
    );
    let remedy = "Some tools log NaN until a first episode ends; later ones mean that training broke down.";
    notes.add(Code::NonFinite, concerned, message, remedy);
}

pub fn late_starts(task: &Task, notes: &mut Notes) {
    let Some(range) = task.range else { return };
    for members in [&task.baseline, &task.new] {
        let late: Vec<_> = kept(members).filter_map(|member| Some((member, late_start(member, range)?))).collect();
        let Some(side) = late.first().map(|(member, _)| member.side.name()) else { continue };
        let starts = list(late.iter().map(|(member, step)| format!("{} at step {}", member.name(), steps(*step))));
        let message = format!("on the {side} side, the metric begins late: {starts}");
        let remedy =
            "Their learning before that is not judged. If a run was resumed, put its earlier logs in its folder.";
        notes.add(Code::Incomplete, late.iter().map(|&(member, _)| member), message, remedy);
    }
}

fn different_lengths(task: &Task, notes: &mut Notes) {
    let Some(range) = task.range else { return };
    let baseline_end = kept(&task.baseline).filter_map(Member::last_step).max().map_or(range.last, |step| step as f64);
    let (mut longer, mut shorter) = (Vec::new(), Vec::new());
    for (member, matched) in task.new.iter().zip(&task.matches).filter(|(member, _)| member.role != Role::Failed) {
        let Some(end) = member.last_step() else { continue };
        let equal = matched.as_ref().filter(|m| m.equality.divergence.is_none() && m.seeds != SeedMatch::Different);
        // Runs that differ seldom end on the same step, so only a tenth of the range or more is worth a word.
        match equal.map(|matched| matched.equality.length) {
            Some(Ordering::Greater) => longer.push((member, end)),
            Some(Ordering::Less) => shorter.push((member, end)),
            None if end as f64 > baseline_end + range.tenth() => longer.push((member, end)),
            None if (end as f64) < range.last_tenth() && member.complete => shorter.push((member, end)),
            _ => {}
        }
    }
    let kinds = [
        (
            longer,
            "the new side goes on beyond the baseline",
            "The extra steps are not judged: extend the baseline to cover them.",
        ),
        (
            shorter,
            "the baseline goes on beyond new runs that finished",
            "Give both sides one budget to compare all of it.",
        ),
    ];
    for (ends, words, remedy) in kinds {
        let details = list(ends.iter().map(|(member, end)| format!("{} ends at step {}", member.name(), steps(*end))));
        notes.add(Code::Longer, ends.iter().map(|&(member, _)| member), format!("{words}: {details}"), remedy);
    }
}
