//! A table's cells by column, whatever its syntax was.

use std::collections::HashMap;
use std::ops::Range;

use super::number::{self, Decimal, Evidence};
use super::{labels, roles};
use crate::load::log::Damage;
use crate::load::{Context, Error, limits};
use crate::{cells, text};

#[derive(Default)]
pub struct Sheet {
    pub columns: Vec<Column>,
    /// The line on which each row begins.
    pub lines: Vec<u32>,
    pub header_line: u64,
    /// The JSON comment above a monitor file's header.
    pub comment: serde_json::Value,
    pub damage: Damage,
    /// Where the last row is, if the file ends in its last cell with no line terminator or closing quote.
    pub unterminated_row: Option<String>,
    /// With none, only numbers as programs write them are read, and `evidence` learns of the others.
    pub decimal: Option<Decimal>,
    pub evidence: Evidence,
    by_name: HashMap<String, usize>,
    /// The memory taken so far and its limit, in cells of 8 bytes.
    pub cells: usize,
    most_cells: usize,
}

#[derive(Default)]
pub struct Column {
    pub name: String,
    /// The name as [`roles::key`] gives it.
    pub key: String,
    /// The rows that hold numbers, rising, and those numbers.
    pub rows: Rows,
    pub values: Vec<f64>,
    /// The rows that hold anything else.
    pub text_rows: Rows,
    /// The first of those is a number with a unit.
    pub has_units: bool,
    /// Kept only for columns that may name a row's run or series.
    pub labels: Option<Labels>,
    /// The text cells of any other column, while it may yet prove to be a label column.
    pub text_labels: Option<Labels>,
}

/// Rising rows, as stretches, so that a column with no gaps takes no memory for them.
#[derive(Default)]
pub struct Rows {
    stretches: Vec<Range<u32>>,
    count: usize,
}

impl Rows {
    /// Returns the cells of memory that it took.
    #[inline]
    fn push(&mut self, row: u32) -> usize {
        self.count += 1;
        match self.stretches.last_mut() {
            Some(last) if last.end == row => last.end += 1,
            _ => return push(&mut self.stretches, row..row + 1),
        }
        0
    }

    pub fn stretches(&self) -> impl Iterator<Item = Range<usize>> {
        self.stretches.iter().map(|stretch| stretch.start as usize..stretch.end as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.stretches().flatten()
    }
}

/// Grows by an eighth, where doubling would claim far more than the limits allow for.
#[inline]
pub fn reserve<T>(items: &mut Vec<T>, more: usize) {
    if items.capacity() - items.len() < more {
        items.reserve_exact(more.max(4 + items.len() / if items.len() < 1 << 10 { 1 } else { 8 }));
    }
}

/// Returns the cells that it took.
#[inline]
fn push<T>(items: &mut Vec<T>, item: T) -> usize {
    reserve(items, 1);
    items.push(item);
    size_of::<T>().div_ceil(8)
}

#[derive(Clone, Default)]
pub struct Labels {
    pub names: Vec<String>,
    /// Each stretch of rows that has one label, and its index in `names`.
    pub rows: Vec<(Range<u32>, u32)>,
    by_name: HashMap<String, u32>,
}

impl Labels {
    /// Returns the cells of memory that it took.
    pub fn push(&mut self, row: u32, name: &str) -> usize {
        let name = &*short(name);
        if let Some((rows, index)) = self.rows.last_mut()
            && rows.end == row
            && self.names[*index as usize] == name
        {
            rows.end += 1;
            return 0;
        }
        let mut cells = 0;
        let index = self.by_name.get(name).copied().unwrap_or_else(|| {
            cells = 2 * limits::SERIES_AS_POINTS + name.len() / 4;
            self.by_name.insert(name.into(), self.names.len() as u32);
            self.names.push(name.into());
            self.names.len() as u32 - 1
        });
        cells + push(&mut self.rows, (row..row + 1, index))
    }
}

/// Names are repeated for each run and in messages.
pub fn short(name: &str) -> std::borrow::Cow<'_, str> {
    if name.len() <= limits::NAME_CHARS { name.into() } else { text::shorten(name, limits::NAME_CHARS) }
}

impl Column {
    /// Returns the cells of memory that it took.
    fn push_text_label(&mut self, row: u32, cell: &str) -> usize {
        if self.text_rows.count == 0 {
            self.text_labels = Some(Labels::default());
        }
        let Some(text_labels) = &mut self.text_labels else { return 0 };
        let cell_count = text_labels.push(row, cells::read_text(cell));
        let max_count = if labels::has_label_name(&self.key) { limits::RUNS } else { labels::MAX_LABEL_COUNT };
        if text_labels.names.len() > max_count {
            self.text_labels = None;
        }
        cell_count
    }

    pub fn is_numeric(&self) -> bool {
        !self.values.is_empty() && self.values.len() >= self.text_rows.count
    }

    pub fn points(&self) -> impl Iterator<Item = (usize, f64)> + '_ {
        self.rows.iter().zip(self.values.iter().copied())
    }
}

impl Sheet {
    pub fn new(decimal: Option<Decimal>, context: &Context) -> Self {
        Self { decimal, most_cells: context.most_points, ..Self::default() }
    }

    /// The column of this name, which is added if new.
    pub fn column(&mut self, name: &str) -> Result<usize, Error> {
        if let Some(&index) = self.by_name.get(name) {
            return Ok(index);
        }
        limits::check_columns(self.columns.len() + 1)?;
        let key = roles::key(name);
        let labels = roles::may_label(&key).then(Labels::default);
        self.by_name.insert(name.into(), self.columns.len());
        self.columns.push(Column { name: name.into(), key, labels, ..Column::default() });
        Ok(self.columns.len() - 1)
    }

    /// Adds a column under a header that may repeat an earlier one.
    pub fn add_column(&mut self, header: &str) -> Result<(), Error> {
        let (header, position) = (short(cells::read_text(header)), self.columns.len() + 1);
        let mut name = if header.is_empty() { format!("Unnamed: {position}") } else { header.into_owned() };
        while self.by_name.contains_key(&name) {
            name = format!("{name} (column {position})");
        }
        self.column(&name).map(drop)
    }

    /// The line of the next row, given the count of line feeds. Rows that end in a carriage return alone add to it.
    pub fn line_after(&self, by_line_feeds: u64) -> u64 {
        by_line_feeds.max(self.lines.last().map_or(self.header_line, |&last| last.into()) + 1)
    }

    pub fn begin_row(&mut self, line: u64) -> Result<(), Error> {
        if self.cells >= self.most_cells {
            return Err(Error::limit(self.most_cells, "cells in a table", "split it"));
        }
        self.cells += push(&mut self.lines, line as u32);
        Ok(())
    }

    fn row(&self) -> u32 {
        self.lines.len().saturating_sub(1) as u32
    }

    #[inline]
    pub fn push_number(&mut self, column: usize, value: f64) {
        let (row, column) = (self.row(), &mut self.columns[column]);
        self.cells += column.rows.push(row) + push(&mut column.values, value);
    }

    pub fn push_cell(&mut self, index: usize, cell: &str) {
        let (row, column) = (self.row(), &mut self.columns[index]);
        if cell.is_empty() {
            return;
        }
        if let Some(labels) = &mut column.labels {
            self.cells += labels.push(row, cells::read_text(cell));
        }
        let value = match self.decimal {
            None => cell.parse().ok().inspect(|_| self.evidence.add_plain(cell)),
            Some(decimal) => [decimal, Decimal::Point, Decimal::Comma]
                .into_iter()
                .find_map(|decimal| number::parse(cell, decimal))
                .or_else(|| cell.parse().ok()),
        };
        match value.or_else(|| number::unwrap_python(cell)) {
            Some(value) => self.push_number(index, value),
            None if number::is_blank(cell) => {}
            None => {
                if column.labels.is_none() {
                    self.evidence.add_other(cell, self.lines[row as usize].into());
                    self.cells += column.push_text_label(row, cell);
                }
                column.has_units |= column.text_rows.count == 0 && number::has_unit(cell);
                self.cells += column.text_rows.push(row);
            }
        }
    }

    /// The columns' names, for a message.
    pub fn describe_columns<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
        const SHOWN: usize = 12;
        let more = names.len().saturating_sub(SHOWN);
        let names: Vec<String> = names.take(SHOWN).map(|name| name.chars().take(40).collect()).collect();
        format!(
            "its columns are {}{}",
            names.join(", "),
            if more > 0 { format!(" and {more} more") } else { "".into() }
        )
    }
}
