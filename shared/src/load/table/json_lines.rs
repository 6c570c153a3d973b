//! JSON Lines: one object a row. Nested keys are joined by `/`, as in the CSV that RLlib writes beside it.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::blocks::{self, Block};
use super::roles;
use super::sheet::Sheet;
use crate::load::settings::quote_non_finite;
use crate::load::{Context, Entry, Error, limits};

/// Whether the beginning of a `.json` file is that of a log rather than of a config: objects on two lines in a row.
pub fn looks_like_log(head: &[u8]) -> bool {
    let mut lines =
        without_mark(head).split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    let is_row = |line: &[u8]| line.starts_with(b"{") && (line.ends_with(b"}") || line.ends_with(b"},"));
    lines.next().is_some_and(is_row) && lines.next().is_some_and(|line| line.starts_with(b"{"))
}

fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

pub fn read(entry: &Entry, context: &Context) -> Result<Sheet, Error> {
    let mut sheet = Sheet::new(None, context);
    if without_mark(&entry.head(1024)?).trim_ascii_start().starts_with(b"[") {
        return read_array(without_mark(&entry.read(limits::TABLE_BYTES)?), sheet);
    }
    let (mut row, mut line, mut unsound) = (Row::default(), 0, 0);
    let mut line_end = None;
    blocks::read(entry, |Block { bytes, offset, is_last }| {
        let mut next = if offset == 0 { bytes.len() - without_mark(bytes).len() } else { 0 };
        // A carriage return at the very end may yet be followed by a line feed.
        line_end = line_end.or((*b"\n\r").into_iter().find(|end| bytes[..bytes.len().saturating_sub(1)].contains(end)));
        for text in bytes[next..].split(|&byte| byte == line_end.unwrap_or(b'\n')) {
            let start = next;
            next += text.len() + 1;
            if next > bytes.len() && !is_last {
                return Ok(start);
            }
            line += 1;
            let text = text.trim_ascii();
            let text = text.strip_suffix(b",").unwrap_or(text);
            let place = || format!("byte {} (line {line})", offset + start as u64);
            if text.is_empty() {
                continue;
            }
            if row.parse(text)? || row.parse(&quote_non_finite(text))? {
                row.add_to(&mut sheet, line)?;
                continue;
            }
            unsound += 1;
            if next > bytes.len() {
                sheet.damage.add_cut(place());
            } else {
                sheet.damage.add(|| format!("has a row that is no JSON object at {}", place()));
            }
        }
        Ok(bytes.len())
    })?;
    if sheet.lines.is_empty() && unsound > 1 {
        return Err(Error::NotALog("no line of it is a JSON object; write one object a line, or one array of them"));
    }
    Ok(sheet)
}

/// One array of rows, which are objects or the `[wall time, step, value]` of TensorBoard's downloads.
fn read_array(bytes: &[u8], mut sheet: Sheet) -> Result<Sheet, Error> {
    let json = quote_non_finite(bytes);
    let mut row = Row::default();
    let (mut rest, mut line) = (json.trim_ascii_start().get(1..).unwrap_or_default(), 1);
    while !rest.trim_ascii_start().starts_with(b"]") {
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
        if !matches!(values.next(), Some(Ok(_))) {
            sheet.damage.add(|| format!("is no JSON after line {line}"));
            break;
        }
        let (text, after) = rest.split_at(values.byte_offset());
        line += text.iter().filter(|&&byte| byte == b'\n').count() as u64;
        let named = name_triple(text);
        if !row.parse(named.as_ref().map_or(text, String::as_bytes))? {
            return Err(Error::NotALog("it is an array of something other than rows"));
        }
        row.add_to(&mut sheet, line)?;
        rest = after.trim_ascii_start().strip_prefix(b",").unwrap_or(after);
    }
    Ok(sheet)
}

fn name_triple(text: &[u8]) -> Option<String> {
    let cells = std::str::from_utf8(text.trim_ascii().strip_prefix(b"[")?.strip_suffix(b"]")?).ok()?;
    let [time, step, value] = cells.splitn(4, ',').collect::<Vec<_>>()[..] else { return None };
    Some(format!(r#"{{"Wall time":{time},"Step":{step},"Value":{value}}}"#))
}

enum Cell {
    Number(f64),
    Text(String),
}

/// One line's cells, held back until the whole line has proved sound.
#[derive(Default)]
struct Row {
    /// The key being read.
    path: String,
    /// The cells' names, end to end.
    names: String,
    /// Where each cell's name ends.
    cells: Vec<(usize, Cell)>,
}

impl Row {
    /// Returns whether the line is an object.
    fn parse(&mut self, line: &[u8]) -> Result<bool, Error> {
        self.path.clear();
        self.names.clear();
        self.cells.clear();
        let mut json = serde_json::Deserializer::from_slice(line);
        let is_object = json.deserialize_map(&mut *self).and_then(|()| json.end()).is_ok();
        limits::check_columns(self.cells.len())?;
        Ok(is_object)
    }

    fn add_to(&self, sheet: &mut Sheet, line: u64) -> Result<(), Error> {
        sheet.begin_row(line)?;
        let (mut start, mut column) = (0, usize::MAX);
        for (end, cell) in &self.cells {
            let name = &self.names[start..*end];
            start = *end;
            // Rows mostly have their keys in one order, which spares the hashing.
            column = column.wrapping_add(1);
            if sheet.columns.get(column).is_none_or(|guess| guess.name != name) {
                column = sheet.column(name)?;
            }
            match cell {
                Cell::Number(value) if sheet.columns[column].labels.is_none() => sheet.push_number(column, *value),
                Cell::Number(value) => sheet.push_cell(column, &value.to_string()),
                Cell::Text(text) => sheet.push_cell(column, text),
            }
        }
        Ok(())
    }

    fn push<E>(&mut self, cell: Cell) -> Result<(), E> {
        if self.cells.len() <= limits::COLUMNS {
            self.names += &self.path;
            self.cells.push((self.names.len(), cell));
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Row {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Row {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let length = self.path.len();
        while let Some(key) = map.next_key::<String>()? {
            if length > 0 {
                self.path.push('/');
            }
            self.path += &key;
            // Longer names are no series, and repeating them for each nested key would cost more than the file's size.
            if roles::holds_settings(&self.path) || self.path.len() > limits::NAME_CHARS {
                map.next_value::<IgnoredAny>()?;
            } else {
                map.next_value_seed(&mut *self)?;
            }
            self.path.truncate(length);
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<(), A::Error> {
        IgnoredAny.visit_seq(list).map(drop)
    }

    fn visit_f64<E>(self, value: f64) -> Result<(), E> {
        self.push(Cell::Number(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<(), E> {
        self.push(Cell::Number(value as f64))
    }

    fn visit_u64<E>(self, value: u64) -> Result<(), E> {
        // A seed can be too large for a float, and text keeps all of it.
        self.push(if value >> 53 == 0 { Cell::Number(value as f64) } else { Cell::Text(value.to_string()) })
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.push(Cell::Text(text.into()))
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
