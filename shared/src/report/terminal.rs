//! The report that `trainer diff` prints: the answer first, and then the evidence.

use unicode_width::UnicodeWidthStr;

use super::content::{self, Table};
use super::{Case, Labels, Outcome, headline, plot};
use crate::compare::{Comparison, Verdict};
use crate::finding::Finding;
use crate::text::printable;

/// What the output device can show. The default suits a file or a pipe.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terminal {
    pub colour: bool,
    /// Sentences are wrapped at this many columns.
    pub width: Option<usize>,
}

/// ANSI styles.
const PLAIN: &str = "";
const BOLD: &str = "1";
const DIM: &str = "2";
const RED: &str = "1;31";
const GREEN: &str = "1;32";
const YELLOW: &str = "1;33";
const CYAN: &str = "36";

/// A wider cell pushes only its own row aside.
const WIDEST_COLUMN: usize = 100;
const LABEL_WIDTH: usize = 10;
/// As wide as `pass, improved`.
const VERDICT_WIDTH: usize = 14;

pub fn terminal(comparison: &Comparison, labels: Labels, device: Terminal) -> String {
    let mut page = Page::new(device);
    page.comparison(comparison, labels, &[]);
    page.text
}

fn colour(outcome: Outcome) -> &'static str {
    match outcome.exit_code() {
        Some(0) => GREEN,
        Some(3) | None => YELLOW,
        Some(_) => RED,
    }
}

/// A case's verdict and its reason, beside a name that is padded to `width`.
pub fn case_line(case: &Case, width: usize, device: Terminal) -> String {
    let mut page = Page::new(device);
    let verdict = page.paint(&format!("{:VERDICT_WIDTH$}", case.outcome.headline()), colour(case.outcome));
    let (label, indent) = (format!("{verdict}  {:width$}  ", printable(case.name)), VERDICT_WIDTH + width + 4);
    page.paragraph((&label, PLAIN), indent, (case.outcome.first_line(), PLAIN));
    // The reason for `identical` gives its runs and steps, and any other verdict is followed by a full report.
    if let Outcome::Compared(comparison) = case.outcome
        && comparison.verdict == Verdict::Pass
    {
        page.paragraph(("", PLAIN), indent, (&format!("Compared: {}.", comparison.scope), DIM));
    }
    for remark in case.remarks.iter().filter(|_| !case.outcome.has_more_to_say()) {
        page.paragraph(("", PLAIN), indent, (remark, DIM));
    }
    page.text
}

/// All that there is to say of a case.
pub fn case_report(case: &Case, device: Terminal) -> String {
    let mut page = Page::new(device);
    page.paragraph(("Case", BOLD), LABEL_WIDTH, (case.name, BOLD));
    let lines = |text: &str| text.lines().map(|line| format!("{}\n", printable(line))).collect::<String>();
    match case.outcome {
        Outcome::Compared(comparison) => page.comparison(comparison, case.labels, case.remarks),
        other => page.text += &lines(other.reason()),
    }
    if !case.output.is_empty() {
        page.text += &format!("\n{}", lines(case.output));
    }
    page.text
}

pub(super) struct Page {
    device: Terminal,
    text: String,
}

impl Page {
    pub(super) fn new(device: Terminal) -> Self {
        Self { device, text: String::new() }
    }

    pub(super) fn into_text(self) -> String {
        self.text
    }

    fn paint(&self, text: &str, style: &str) -> String {
        if self.device.colour && !style.is_empty() { format!("\x1b[{style}m{text}\x1b[0m") } else { text.to_owned() }
    }

    pub(super) fn heading(&mut self, title: &str) {
        self.text += &format!("\n{}\n", self.paint(&printable(title), BOLD));
    }

    /// Text that is indented, with a label to the left of its first line.
    fn paragraph(&mut self, (label, label_style): (&str, &str), indent: usize, (text, style): (&str, &str)) {
        let room = self.device.width.map_or(usize::MAX, |width| width.saturating_sub(indent).max(20));
        let mut lines: Vec<(String, usize)> = Vec::new();
        for word in printable(text).split(' ') {
            match lines.last_mut().filter(|(_, used)| used + 1 + word.width() <= room) {
                Some((line, used)) => {
                    line.extend([" ", word]);
                    *used += 1 + word.width();
                }
                None => lines.push((word.to_owned(), word.width())),
            }
        }
        for (index, (line, _)) in lines.iter().enumerate() {
            let margin =
                if index == 0 { self.paint(&format!("{label:indent$}"), label_style) } else { " ".repeat(indent) };
            self.text += &format!("{margin}{}\n", self.paint(line, style));
        }
    }

    fn comparison(&mut self, comparison: &Comparison, labels: Labels, remarks: &[String]) {
        self.paragraph(("Verdict", BOLD), LABEL_WIDTH, (&headline(comparison), colour(Outcome::Compared(comparison))));
        self.paragraph(("Why", BOLD), LABEL_WIDTH, (&comparison.reason, PLAIN));
        self.paragraph(("Next", BOLD), LABEL_WIDTH, (&comparison.next_step, PLAIN));
        remarks.iter().for_each(|remark| self.paragraph(("Note", BOLD), LABEL_WIDTH, (remark, PLAIN)));
        self.text.push('\n');
        for (label, fact) in content::facts(comparison, labels) {
            self.paragraph((label, DIM), LABEL_WIDTH, (&fact, PLAIN));
        }
        self.plot(comparison);
        content::tables(comparison).iter().for_each(|table| self.table(table));
        self.gates(comparison);
        self.findings(comparison);
    }

    fn plot(&mut self, comparison: &Comparison) {
        let Some((task, scores)) = content::shown_task(comparison).filter(|(_, scores)| !scores.curve.is_empty())
        else {
            return;
        };
        self.heading(&content::subject(comparison, task));
        let new_mark = self.paint(&plot::NEW.to_string(), CYAN);
        for line in plot::lines(scores, content::marked_step(comparison, task, scores)) {
            self.text += &format!("  {}\n", line.replace(plot::NEW, &new_mark));
        }
    }

    pub(super) fn table(&mut self, table: &Table) {
        self.heading(&table.title);
        let rows: Vec<Vec<_>> = table.rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
        let width = |column: usize| {
            rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.width().min(WIDEST_COLUMN)).max()
        };
        let widths: Vec<usize> = (0..).map_while(width).collect();
        for (index, row) in rows.iter().enumerate().filter(|_| rows.len() > 1) {
            let cells = row
                .iter()
                .zip(&widths)
                .map(|(cell, width)| format!("  {cell}{}", " ".repeat(width.saturating_sub(cell.width()))));
            let line = self.paint(cells.collect::<String>().trim_end(), if index == 0 { DIM } else { PLAIN });
            self.text += &format!("{line}\n");
        }
        table.remarks.iter().for_each(|remark| self.paragraph(("", PLAIN), 2, (remark, PLAIN)));
    }

    fn gates(&mut self, comparison: &Comparison) {
        if !comparison.gates.is_empty() {
            self.heading("Gates");
        }
        for (is_met, message) in content::gates(comparison) {
            self.paragraph(if is_met { ("  met", GREEN) } else { ("  fails", RED) }, 9, (&message, PLAIN));
        }
    }

    fn findings(&mut self, comparison: &Comparison) {
        let (findings, more) = content::findings(comparison);
        self.list_findings(&findings);
        more.iter().for_each(|more| self.paragraph(("", PLAIN), 2, (more, PLAIN)));
    }

    pub(super) fn list_findings(&mut self, findings: &[&Finding]) {
        let Some(widest) = findings.iter().map(|finding| finding.code.name().len()).max() else { return };
        self.heading("Findings");
        for finding in findings {
            self.paragraph((&format!("  {}", finding.code.name()), YELLOW), widest + 4, (&finding.message, PLAIN));
            self.paragraph(("", PLAIN), widest + 4, (&finding.remedy, DIM));
        }
    }
}
