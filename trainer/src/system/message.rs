//! Words for the person at the terminal.

use shared::text::printable;

use super::secrets::redact_text;

pub fn warn(message: &str) {
    eprintln!("{} {}", console::style("warning:").for_stderr().yellow().bold(), printable(&redact_text(message)));
}

/// As `{error:#}`, but a cause is not told twice where an error quotes it, as the zip crate's do.
pub fn with_causes(error: &anyhow::Error) -> String {
    let mut texts: Vec<String> = error.chain().map(ToString::to_string).collect();
    texts.dedup_by(|cause, effect| effect.ends_with(&format!(": {cause}")));
    redact_text(&texts.join(": "))
}

/// An error may quote a file or a program's output, of which only the line ends take effect.
pub fn error(error: &anyhow::Error) {
    let text = with_causes(error);
    let lines: Vec<_> = text.lines().map(printable).collect();
    eprintln!("{} {}", console::style("error:").for_stderr().red().bold(), lines.join("\n"));
}

/// The candidate that `wrong` is most likely a slip for, if any is near.
pub fn nearest<'a>(wrong: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = wrong.to_lowercase();
    let scored = candidates.map(|name| (strsim::jaro_winkler(&wrong, &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// A clause to end a message with, or nothing.
pub fn did_you_mean<'a>(wrong: &str, candidates: impl Iterator<Item = &'a str>) -> String {
    nearest(wrong, candidates).map(|name| format!("; did you mean `{name}`?")).unwrap_or_default()
}
