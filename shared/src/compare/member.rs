//! A run as one comparison sees it: its series under their mapped names, and what has been decided about it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{Role, RunResult, Score, SeedMatch, Stream};
use crate::finding::Code;
use crate::run::{Run, Seeding, Seeds, Status};
use crate::series::Series;
use crate::sorting::CompactSort;
use crate::summary::SeriesSummary;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Baseline,
    New,
}

impl Side {
    pub fn name(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::New => "new",
        }
    }
}

/// The series that have points, by mapped name.
pub type Named<'a> = BTreeMap<&'a str, &'a Series>;

/// A run, with what a comparison changes about it before it begins.
#[derive(Clone)]
pub struct RunInput<'a> {
    pub run: &'a Run,
    /// The run's task, or its group within that.
    pub task: Option<String>,
    /// Series that stand in for the run's own of the same name.
    replacements: Vec<Series>,
}

impl<'a> RunInput<'a> {
    pub fn new(run: &'a Run) -> Self {
        Self { run, task: run.task.clone(), replacements: Vec::new() }
    }

    pub fn replace_series(&mut self, series: Series) {
        self.replacements.retain(|other| other.name != series.name);
        self.replacements.push(series);
    }

    /// `original`, or its replacement.
    pub fn get_series<'s>(&'s self, original: &'s Series) -> &'s Series {
        self.replacements.iter().find(|series| series.name == original.name).unwrap_or(original)
    }
}

pub struct Member<'a> {
    pub side: Side,
    /// Its place among the runs of its side.
    pub index: usize,
    pub run: &'a Run,
    pub task: Option<&'a str>,
    pub series: Named<'a>,
    /// Sorted by the worker's name.
    pub workers: Vec<(&'a str, Named<'a>)>,
    pub metric: Option<Cow<'a, Series>>,
    pub metric_summary: Option<SeriesSummary>,
    /// A digest of its series.
    pub content: u64,
    /// It used its whole budget or met its stopping gates, so it is never short.
    pub complete: bool,
    /// Its logs show the same budget as the other runs', in episodes or in steps.
    pub used_budget: bool,
    pub role: Role,
    pub note: Option<String>,
    pub score: Option<Score>,
}

impl<'a> Member<'a> {
    pub fn new(side: Side, index: usize, input: &'a RunInput, map: &'a [(String, String)]) -> Self {
        let run = input.run;
        let named = |all: &mut dyn Iterator<Item = &'a Series>| {
            let mut named: Named = all.filter(|s| !s.is_empty()).map(|s| (s.name.as_str(), s)).collect();
            for (old, new) in map {
                // Where a run has both names, the baseline's old one stands for the new side's new one.
                if (side == Side::Baseline || !named.contains_key(new.as_str()))
                    && let Some(series) = named.remove(old.as_str())
                {
                    named.insert(new, series);
                }
            }
            named
        };
        let mut workers: Vec<_> = run.workers.iter().map(|w| (w.name.as_str(), named(&mut w.series.iter()))).collect();
        workers.compact_sort_by_key(|(name, _)| *name);
        Self {
            side,
            index,
            run,
            task: input.task.as_deref(),
            series: named(&mut run.series.iter().map(|series| input.get_series(series))),
            workers,
            metric: None,
            metric_summary: None,
            used_budget: false,
            content: 0,
            complete: run.status == Status::Finished && !run.open_ended,
            role: Role::Counted,
            note: None,
            score: None,
        }
    }

    pub fn name(&self) -> &'a str {
        &self.run.name
    }

    pub fn set_metric(&mut self, name: Option<&str>) {
        self.metric = name.and_then(|name| self.clock_free(name));
        self.metric_summary = self.metric.as_ref().and_then(|metric| self.run.summarize_series(&metric.name));
    }

    /// Whether it ended where it was meant to, whatever its last step.
    pub fn is_complete(&self) -> bool {
        self.complete || self.used_budget
    }

    pub fn set_aside(&mut self, role: Role, note: String) {
        (self.role, self.note) = (role, Some(note));
    }

    pub fn seeds(&self) -> Option<Seeds> {
        match self.run.seeding {
            Seeding::Seeded(seeds) => Some(seeds),
            Seeding::Unknown | Seeding::Unseeded => None,
        }
    }

    /// The seeds that shape the run, in the order of [`STREAMS`].
    pub fn streams(&self) -> Option<[u64; 3]> {
        self.seeds().map(|seeds| [seeds.agent, seeds.environment, seeds.evaluation])
    }

    pub fn seed_match(&self, other: &Self) -> (SeedMatch, Vec<Stream>) {
        let Some((own, others)) = self.streams().zip(other.streams()) else { return (SeedMatch::Unknown, Vec::new()) };
        let differing = (0..STREAMS.len()).filter(|&i| own[i] != others[i]).map(|i| STREAMS[i].0).collect();
        (if own == others { SeedMatch::Same } else { SeedMatch::Different }, differing)
    }

    pub fn has_finding(&self, code: Code) -> bool {
        self.run.findings.iter().any(|finding| finding.code == code)
    }

    pub fn crash(&self) -> Option<&'a str> {
        match &self.run.status {
            Status::Failed { reason } => Some(reason),
            _ => None,
        }
    }

    pub fn is_by_worker(&self, name: &str) -> bool {
        self.workers.iter().any(|(_, series)| series.contains_key(name))
    }

    pub fn last_step(&self) -> Option<i64> {
        last_step(&self.series)
    }

    /// A series in a form that wall-clock order plays no part in.
    pub fn clock_free(&self, name: &str) -> Option<Cow<'a, Series>> {
        let merged = *self.series.get(name)?;
        if !self.is_by_worker(name) {
            return Some(Cow::Borrowed(merged));
        }
        let parts = self.workers.iter().filter_map(|(_, series)| series.get(name).copied());
        Some(Cow::Owned(merged.in_step_order(parts)))
    }

    pub fn into_result(self, flags: Vec<Code>) -> RunResult {
        RunResult {
            name: self.run.name.clone(),
            task: self.task.map(str::to_owned),
            role: self.role,
            seeding: self.run.seeding,
            seed_source: self.run.seed_source.clone(),
            config_sources: self.run.config_sources.clone(),
            last_step: self.last_step(),
            score: self.score,
            note: self.note,
            flags,
        }
    }
}

pub const STREAMS: [(Stream, &str); 3] =
    [(Stream::Agent, "agent"), (Stream::Environment, "environment"), (Stream::Evaluation, "evaluation")];

/// The series that are compared: all but those that measure the clock or the machine.
pub fn compared<'a>(series: &Named<'a>) -> impl Iterator<Item = (&'a str, &'a Series)> {
    series.iter().map(|(name, series)| (*name, *series)).filter(|(_, series)| !series.timing)
}

/// Timing series do not count, since some are logged by the clock.
pub fn last_step(series: &Named) -> Option<i64> {
    compared(series).filter_map(|(_, series)| series.steps.last().copied()).max()
}

pub fn counted<'m, 'a>(members: &'m [Member<'a>]) -> impl Iterator<Item = &'m Member<'a>> + Clone {
    members.iter().filter(|member| member.role == Role::Counted)
}

/// All but the runs that are left out.
pub fn kept<'m, 'a>(members: &'m [Member<'a>]) -> impl Iterator<Item = &'m Member<'a>> + Clone {
    members.iter().filter(|member| member.role != Role::LeftOut)
}
