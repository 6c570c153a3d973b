//! Collects the findings of a comparison, and which runs each concerns. What holds for several tasks is said once.

use std::collections::{BTreeMap, BTreeSet};

use super::ALL_TASKS;
use super::ledger::{Blocks, Exclusion};
use super::member::{Member, Side};
use crate::finding::{Code, Finding};
use crate::sorting::CompactSort;
use crate::text::list_up_to;

/// Atari's 57 games are the largest common set of tasks.
const MOST_NAMED_TASKS: usize = 57;

#[derive(Default)]
pub struct Notes {
    /// The task in hand, if there are several.
    pub task: Option<String>,
    /// The ledger, in the order of recording.
    pub exclusions: Vec<Exclusion>,
    recorded_exclusions: BTreeSet<Exclusion>,
    notes: Vec<Note>,
    /// The place in `notes` of each code and statement.
    places: BTreeMap<(Code, String), usize>,
    flags: BTreeMap<(Side, usize), BTreeSet<Code>>,
}

struct Note {
    /// Its message is the bare statement.
    finding: Finding,
    named_runs: BTreeSet<String>,
    tasks: Vec<Option<String>>,
    /// Of the first task.
    figures: Option<String>,
}

impl Notes {
    /// Adds a finding about some runs, unless there are none.
    pub fn add<'m, 'a: 'm>(
        &mut self,
        code: Code,
        members: impl IntoIterator<Item = &'m Member<'a>>,
        statement: String,
        remedy: &str,
    ) {
        self.add_with_figures(code, &mut members.into_iter(), (statement, None), remedy);
    }

    /// The figures differ from task to task, so those of the first stand for all that share the statement.
    pub fn add_with_figures<'m, 'a: 'm>(
        &mut self,
        code: Code,
        members: &mut dyn Iterator<Item = &'m Member<'a>>,
        (message, figures): (String, Option<String>),
        remedy: &str,
    ) {
        let Some(first) = members.next() else { return };
        let place = *self.places.entry((code, message.clone())).or_insert(self.notes.len());
        if place == self.notes.len() {
            let finding = Finding { code, runs: Vec::new(), message, remedy: remedy.to_owned() };
            self.notes.push(Note { finding, named_runs: BTreeSet::new(), tasks: Vec::new(), figures });
        }
        let note = &mut self.notes[place];
        if note.tasks.last() != Some(&self.task) {
            note.tasks.push(self.task.clone());
        }
        for member in std::iter::once(first).chain(members) {
            self.flags.entry((member.side, member.index)).or_default().insert(code);
            if note.named_runs.insert(member.name().to_owned()) {
                note.finding.runs.push(member.name().to_owned());
            }
        }
    }

    /// Records in the ledger that some input of the current task is not covered.
    pub fn exclude(&mut self, blocks: Blocks, reason: String, remedy: &str) {
        let exclusion = Exclusion { task: self.task.clone(), reason, remedy: remedy.to_owned(), blocks };
        if self.recorded_exclusions.insert(exclusion.clone()) {
            self.exclusions.push(exclusion);
        }
    }

    pub fn flags(&self, member: &Member) -> Vec<Code> {
        self.flags.get(&(member.side, member.index)).into_iter().flatten().copied().collect()
    }

    pub fn into_findings(self) -> Vec<Finding> {
        let mut findings: Vec<Finding> = self.notes.into_iter().map(Note::into_finding).collect();
        findings.compact_sort_by_key(|finding| finding.code.rank());
        findings
    }
}

impl Note {
    fn into_finding(self) -> Finding {
        let names: Vec<&str> = self.tasks.iter().map(|task| task.as_deref().unwrap_or(ALL_TASKS)).collect();
        let (statement, tasks) = (&self.finding.message, list_up_to(MOST_NAMED_TASKS, &names));
        let figures = |lead: &str| self.figures.as_ref().map_or(String::new(), |figures| format!("{lead} {figures}"));
        let message = match self.tasks[..] {
            [None] => format!("{statement}{}", figures(":")),
            [_] => format!("{tasks}: {statement}{}", figures(":")),
            _ => format!("{statement}, on {tasks}{}", figures(&format!("; on {}", names[0]))),
        };
        Finding { message, ..self.finding }
    }
}
