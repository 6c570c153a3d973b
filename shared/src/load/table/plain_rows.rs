//! A faster way through the rows of a CSV file that have no quote and no fault, which is nearly all of them.
//!
//! A number's parser finds the end of its cell, so each byte is looked at once. Any other row is left to `delimited`.

use csv::ByteRecord;

use super::sheet::Sheet;
use crate::load::Error;

enum Cell<'a> {
    Number(f64),
    Other(&'a str),
}

/// Takes rows from the start of `bytes`, which is on `line`, while they are plain. Returns the bytes after them.
pub fn read<'a>(
    mut bytes: &'a [u8],
    line: &mut u64,
    delimiter: u8,
    names: &ByteRecord,
    sheet: &mut Sheet,
) -> Result<&'a [u8], Error> {
    if sheet.decimal.is_some() || sheet.evidence.needs_plain() {
        return Ok(bytes);
    }
    let may_label: Vec<bool> = sheet.columns.iter().map(|column| column.labels.is_some()).collect();
    let mut cells = Vec::new();
    loop {
        while let [end @ (b'\r' | b'\n'), rest @ ..] = bytes {
            (bytes, *line) = (rest, *line + u64::from(*end == b'\n'));
        }
        let Some(rest) = split(bytes, delimiter, &may_label, &mut cells) else { return Ok(bytes) };
        // A row with no number may be blank, and one that looks like the header may repeat it.
        let has_number = cells.iter().any(|cell| matches!(cell, Cell::Number(_)));
        let is_name = |(cell, name): (&Cell, &[u8])| match cell {
            Cell::Number(_) => fast_float2::parse::<f64, _>(name).is_ok(),
            Cell::Other(text) => str::from_utf8(name).is_ok_and(|name| name.trim() == *text),
        };
        if !has_number || cells.iter().zip(names).all(is_name) || bytes[0] == b'#' {
            return Ok(bytes);
        }
        sheet.begin_row(sheet.line_after(*line))?;
        for (column, cell) in cells.iter().enumerate() {
            match *cell {
                Cell::Number(value) => sheet.push_number(column, value),
                Cell::Other(text) => sheet.push_cell(column, text),
            }
        }
        bytes = rest;
    }
}

/// Fills `cells` with one for each column, and returns the bytes from the line's end on.
fn split<'a>(mut bytes: &'a [u8], delimiter: u8, may_label: &[bool], cells: &mut Vec<Cell<'a>>) -> Option<&'a [u8]> {
    let ends_cell = |byte: &u8| *byte == delimiter || matches!(byte, b'\r' | b'\n' | b'"' | 0);
    cells.clear();
    for (column, &is_label) in may_label.iter().enumerate() {
        if column > 0 {
            bytes = bytes.strip_prefix(&[delimiter])?;
        }
        let (cell, length) = match fast_float2::parse_partial(bytes) {
            Ok((value, length)) if !is_label && ends_cell(bytes.get(length)?) => (Cell::Number(value), length),
            _ => {
                let length = bytes.iter().position(ends_cell)?;
                (Cell::Other(str::from_utf8(&bytes[..length]).ok()?.trim()), length)
            }
        };
        cells.push(cell);
        bytes = &bytes[length..];
    }
    matches!(bytes, [b'\r' | b'\n', _, ..]).then_some(bytes)
}
