//! What one log file holds, before it is known which run it belongs to.

use crate::finding::{Code, Finding};
use crate::run::{Config, UnreadInput, Worker};
use crate::series::Series;

/// In the order in which they are preferred for a series that two of them hold: text keeps 64 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Format {
    #[default]
    Table,
    JsonLines,
    Monitor,
    Events,
    /// Means that the reader computes, whose last bits may differ from those that the tool logged.
    Arrays,
}

#[derive(Debug, Default)]
pub struct Log {
    /// Relative to the folder that the user chose.
    pub file: String,
    /// The folder that it counts as lying in, if not its own.
    pub home: Option<String>,
    pub format: Format,
    /// The run's name, in a file that holds several or names its own.
    pub label: Option<String>,
    /// From a `seed` column.
    pub seed: Option<u64>,
    pub task: Option<String>,
    /// When the writer began, in seconds since 1970.
    pub start: Option<f64>,
    /// The step from which the writer discards the points of earlier files.
    pub purge_step: Option<i64>,
    pub step_column: Option<String>,
    pub unread: Vec<UnreadInput>,
    /// None is empty. A file's first series is kept whatever the filter, to tell a restart from a new training.
    pub series: Vec<Series>,
    /// The names of the series that the filter left out, so that it does not change which files make up a run.
    pub left_out: Vec<String>,
    pub workers: Vec<Worker>,
    /// Each with its place in words.
    pub configs: Vec<(String, Config)>,
    pub notes: Vec<Note>,
}

impl Log {
    pub fn folder(&self) -> &str {
        self.home.as_deref().unwrap_or(super::names::split(&self.file).0)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.series.iter().map(|series| &series.name).chain(&self.left_out).map(String::as_str)
    }
}

/// A finding about a run that has no name yet.
#[derive(Clone, Debug)]
pub struct Note(Finding);

impl Note {
    pub fn new(code: Code, message: String, remedy: &str) -> Self {
        Self(Finding { code, runs: Vec::new(), message, remedy: remedy.into() })
    }

    pub fn damaged(message: String) -> Self {
        Self::new(Code::Damaged, message, "Restore the file from a sound copy, or train this run again.")
    }

    pub fn into_finding(self) -> Finding {
        self.0
    }
}

const UNFINISHED: &str =
    "If it is still being written or copied, wait for that to end. Otherwise train this run again.";

/// Whether a finding says no more than that a file ends inside its last record.
pub fn is_cut_ending(finding: &Finding) -> bool {
    finding.code == Code::Damaged && finding.remedy == UNFINISHED
}

/// The places at which a file is damaged: the first in full, and how many more.
#[derive(Default)]
pub struct Damage {
    first: Option<String>,
    further: usize,
    cut: bool,
}

impl Damage {
    pub fn add(&mut self, describe: impl FnOnce() -> String) {
        match self.first {
            None => self.first = Some(describe()),
            Some(_) => self.further += 1,
        }
    }

    /// The file ends inside the record at this place.
    pub fn add_cut(&mut self, place: String) {
        self.add(|| format!("is cut off inside the record at {place}"));
        self.cut = true;
    }

    pub fn note(&self, file: &str) -> Option<Note> {
        let further = match self.further {
            0 => String::new(),
            1 => ", and is damaged in 1 more place".into(),
            count => format!(", and is damaged in {count} more places"),
        };
        let message = format!("{file} {}{further}; only whole records were read", self.first.as_ref()?);
        Some(if self.cut && self.further == 0 {
            Note::new(Code::Damaged, message, UNFINISHED)
        } else {
            Note::damaged(message)
        })
    }
}

/// Counts the points that later ones replaced, over the series of a log.
#[derive(Default)]
pub struct Replaced {
    points: usize,
    /// The earliest step that was logged again.
    step: Option<i64>,
}

impl Replaced {
    /// Drops the points of `series` at or beyond `step`.
    #[cold]
    pub fn truncate_from_step(&mut self, series: &mut Series, step: i64) {
        let kept_count = series.steps.partition_point(|&earlier| earlier < step);
        if kept_count < series.len() {
            self.points += series.len() - kept_count;
            self.step = Some(self.step.map_or(step, |earliest| earliest.min(step)));
            series.truncate(kept_count);
        }
    }

    pub fn points(&self) -> usize {
        self.points
    }

    pub fn note(&self, file: &str) -> Option<Note> {
        let (step, points) = (self.step?, self.points);
        let replaced = format!("later points replaced {points} earlier {}", if points == 1 { "one" } else { "ones" });
        Some(Note::new(Code::Restarted, format!("{file} goes back to step {step}; {replaced}"), RESUMED))
    }
}

pub const RESUMED: &str = "A resumed run repeats an unbroken one only if its checkpoint held the optimiser, the \
                           schedules, the buffers and the random streams.";

/// Wall times below this, in 1973, count from the start of a run rather than from 1970.
pub const CALENDAR_TIME: f64 = 1e8;
