//! Cells of the CSV files that Lockstep writes.

use std::borrow::Cow;

/// Spreadsheets take a cell that begins with one of these for a formula, unless an apostrophe comes first.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

fn needs_apostrophe(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(FORMULA_STARTS)
}

/// Appends a name, quoted where CSV needs it, in a form that spreadsheets show as text.
pub fn push_text(line: &mut Vec<u8>, text: &str) {
    let text = if needs_apostrophe(text) { Cow::Owned(format!("'{text}")) } else { Cow::Borrowed(text) };
    // Semicolons and tabs separate cells for spreadsheets in some locales.
    if text.contains([',', ';', '\t', '"', '\n', '\r']) {
        line.extend_from_slice(format!("\"{}\"", text.replace('"', "\"\"")).as_bytes());
    } else {
        line.extend_from_slice(text.as_bytes());
    }
}

/// The name that [`push_text`] was given, from the cell that a CSV reader returns.
pub fn read_text(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| needs_apostrophe(text)).unwrap_or(cell)
}

pub fn push_step(line: &mut Vec<u8>, step: i64) {
    line.extend_from_slice(itoa::Buffer::new().format(step).as_bytes());
}

/// Appends the shortest digits that read back to the same bits, or `NaN`, `inf` or `-inf`.
pub fn push_number(line: &mut Vec<u8>, value: f64) {
    line.extend_from_slice(zmij::Buffer::new().format(value).as_bytes());
}
