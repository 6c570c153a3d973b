//! GitHub-flavoured Markdown, for a pull request or a job summary.

use super::{Case, Labels, Outcome, content, headline, plot, total};
use crate::compare::Comparison;
use crate::text::printable;

pub fn markdown(comparison: &Comparison, labels: Labels) -> String {
    let title = format!("## {} Lockstep: {}\n\n", icon(Outcome::Compared(comparison)), headline(comparison));
    title + &body(comparison, labels)
}

/// A row for each case, and under the table the whole report of each that needs attention.
pub fn markdown_summary(cases: &[Case]) -> String {
    let mut text = format!("## Lockstep: {}\n\n| Case | Verdict | Why |\n| --- | --- | --- |\n", total(cases));
    for Case { name, outcome, remarks, .. } in cases {
        let mut why: Vec<String> =
            [outcome.first_line()].into_iter().chain(remarks.iter().map(String::as_str)).map(escape).collect();
        if let Outcome::Compared(comparison) = outcome {
            why.push(format!("Compared: {}.", escape(&comparison.scope)));
        }
        text += &format!("| {} | {} {} | {} |\n", escape(name), icon(*outcome), outcome.headline(), why.join(" "));
    }
    for case in cases.iter().filter(|case| case.outcome.has_more_to_say()) {
        text += &format!("\n### {}: {}\n\n", escape(case.name), case.outcome.headline());
        text += &match case.outcome {
            Outcome::Compared(comparison) => body(comparison, case.labels),
            other => verbatim(other.reason()),
        };
        if !case.output.is_empty() {
            text += &format!("\n#### Output\n\n{}", verbatim(case.output));
        }
    }
    text
}

/// An indented block, which unlike a fenced one no text can close.
fn verbatim(text: &str) -> String {
    text.lines().map(|line| format!("    {}\n", printable(line))).collect()
}

fn icon(outcome: Outcome) -> &'static str {
    match outcome.exit_code() {
        Some(0) => "✅",
        Some(3) | None => "❔",
        Some(_) => "❌",
    }
}

fn body(comparison: &Comparison, labels: Labels) -> String {
    let mut text =
        format!("**Why:** {}\n\n**Next:** {}\n\n", escape(&comparison.reason), escape(&comparison.next_step));
    for (label, fact) in content::facts(comparison, labels) {
        text += &format!("- **{label}:** {}\n", escape(&fact));
    }
    if let Some((task, scores)) = content::shown_task(comparison).filter(|(_, scores)| !scores.curve.is_empty()) {
        let subject = escape(&content::subject(comparison, task));
        let plot = plot::lines(scores, content::marked_step(comparison, task, scores));
        text += &format!("\n#### {subject}\n\n```text\n{}\n```\n", plot.join("\n"));
    }
    for table in content::tables(comparison) {
        text += &format!("\n#### {}\n\n", escape(&table.title));
        for (index, row) in table.rows.iter().enumerate().filter(|_| table.rows.len() > 1) {
            text += &format!("| {} |\n", row.iter().map(|cell| escape(cell)).collect::<Vec<_>>().join(" | "));
            if index == 0 {
                text += &format!("|{}\n", " --- |".repeat(row.len()));
            }
        }
        text.extend(table.remarks.iter().map(|remark| format!("\n{}\n", escape(remark))));
    }
    if !comparison.gates.is_empty() {
        text += "\n#### Gates\n\n";
    }
    for (is_met, message) in content::gates(comparison) {
        text += &format!("- **{}:** {}\n", if is_met { "met" } else { "fails" }, escape(&message));
    }
    let (findings, more) = content::findings(comparison);
    if !findings.is_empty() {
        text += "\n#### Findings\n\n";
    }
    for finding in findings {
        text += &format!("- `{}`: {}. {}\n", finding.code.name(), escape(&finding.message), escape(&finding.remedy));
    }
    text.extend(more.map(|more| format!("\n{more}\n")));
    text
}

/// Keeps text from becoming markup. It must not start a line, where other characters have a meaning too.
///
/// GitHub makes links of bare addresses, and notifies whoever `@name` or `#12` stands for, even when those are
/// escaped; a word joiner, which has no width, breaks them up.
fn escape(text: &str) -> String {
    let text = printable(text);
    let mut escaped = String::with_capacity(text.len());
    for (index, c) in text.char_indices() {
        let (before, after) = (&text[..index], &text[index + c.len_utf8()..]);
        let within_word = before.ends_with(char::is_alphanumeric) && after.starts_with(char::is_alphanumeric);
        match c {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '_' if within_word => escaped.push(c),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
        let is_address = (c == ':' && after.starts_with("//"))
            || (matches!(c, 'w' | 'W') && after.starts_with('.') && before.ends_with(['w', 'W']));
        if is_address || (matches!(c, '@' | '#') && after.starts_with(char::is_alphanumeric)) {
            escaped += "&#8288;";
        }
    }
    escaped
}
