//! A comparison as text: for a terminal, a pull request or a CI server.
//!
//! Names and values come from files that anyone may have written, so each format escapes all that it is given.

mod case;
mod content;
mod junit;
mod listing;
mod markdown;
mod plot;
mod terminal;
#[cfg(test)]
mod tests;
mod trials;

pub use case::{Case, Outcome, total};
pub use junit::junit;
pub use listing::listing;
pub use markdown::{markdown, markdown_summary};
pub use terminal::{Terminal, case_line, case_report, terminal};
pub use trials::leaderboard;

use crate::compare::Comparison;

/// What the baseline and the new side are called, such as their file names.
pub type Labels<'a> = [&'a str; 2];

/// The verdict's name, and whether the new side improved.
pub fn headline(comparison: &Comparison) -> String {
    content::verdict_words(comparison.verdict, comparison.improved)
}
