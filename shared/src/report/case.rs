//! One of several comparisons that are reported together.

use super::{Labels, headline};
use crate::compare::Comparison;
use crate::sorting::CompactSort;
use crate::text::{count, list};

#[derive(Clone, Copy, Debug)]
pub struct Case<'a> {
    pub name: &'a str,
    pub labels: Labels<'a>,
    pub outcome: Outcome<'a>,
    /// Sentences that a reader should have beside the verdict.
    pub remarks: &'a [String],
    /// The last lines that a run at fault printed.
    pub output: &'a str,
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome<'a> {
    Compared(&'a Comparison),
    /// It fails with no comparison, for this reason.
    Failed(&'a str),
    /// It could not be run or compared. The reason may have several lines.
    Error(&'a str),
    Skipped,
}

impl<'a> Case<'a> {
    pub fn new(name: &'a str, labels: Labels<'a>, outcome: Outcome<'a>) -> Self {
        Self { name, labels, outcome, remarks: &[], output: "" }
    }
}

impl<'a> Outcome<'a> {
    pub fn name(self) -> &'static str {
        match self {
            Self::Compared(comparison) => comparison.verdict.name(),
            Self::Failed(_) => "failed",
            Self::Error(_) => "error",
            Self::Skipped => "skipped",
        }
    }

    pub(super) fn headline(self) -> String {
        if let Self::Compared(comparison) = self { headline(comparison) } else { self.name().to_owned() }
    }

    pub fn reason(self) -> &'a str {
        match self {
            Self::Compared(comparison) => &comparison.reason,
            Self::Failed(reason) | Self::Error(reason) => reason,
            Self::Skipped => "The check was stopped first.",
        }
    }

    /// The reason, as far as it fits a row.
    pub(super) fn first_line(self) -> &'a str {
        if let Self::Error(reason) = self { reason.lines().next().unwrap_or_default() } else { self.reason() }
    }

    /// None for a case that was skipped.
    pub fn exit_code(self) -> Option<u8> {
        match self {
            Self::Compared(comparison) => Some(comparison.verdict.exit_code()),
            Self::Failed(_) => Some(1),
            Self::Error(_) => Some(2),
            Self::Skipped => None,
        }
    }

    /// Whether it needs attention, and its row does not say all.
    pub fn has_more_to_say(self) -> bool {
        match self {
            Self::Compared(comparison) => comparison.verdict.exit_code() != 0,
            _ => self.first_line() != self.reason(),
        }
    }
}

/// Such as `3 of 5 cases hold: 1 diverged and 1 skipped`.
pub fn total(cases: &[Case]) -> String {
    let others = cases.iter().filter(|case| case.outcome.exit_code() != Some(0));
    let mut names: Vec<&str> = others.map(|case| case.outcome.name()).collect();
    names.compact_sort();
    let good = cases.len() - names.len();
    let others = list(names.chunk_by(|a, b| a == b).map(|same| format!("{} {}", same.len(), same[0])));
    let verb = if cases.len() == 1 { "holds" } else { "hold" };
    format!("{good} of {} {verb}{}{others}", count(cases.len(), "case"), if others.is_empty() { "" } else { ": " })
}
