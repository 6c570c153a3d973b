//! Logs that are rows of named cells: CSV, TSV and JSON Lines.
//!
//! A reader for the syntax fills a [`sheet::Sheet`], [`roles`] says what its columns are for, [`placement`] where
//! its rows belong, and [`curves`] cuts it into runs and series.

mod blocks;
mod curves;
mod delimited;
mod exports;
mod json_lines;
mod labels;
mod number;
mod order;
mod placement;
#[cfg(not(target_arch = "wasm32"))]
mod plain_rows;
mod roles;
mod sheet;

#[cfg(test)]
pub use blocks::BLOCK;
pub use json_lines::looks_like_log as looks_like_json_lines;

use super::log::{Format, Log};
use super::{Context, Entry, Error};

/// One log for each run in the file.
pub fn read(entry: &Entry, format: Format, context: &Context) -> Result<Vec<Log>, Error> {
    let sheet = match format {
        Format::JsonLines => json_lines::read(entry, context)?,
        _ => delimited::read(entry, context)?,
    };
    curves::cut(sheet, &entry.name, format, context)
}
