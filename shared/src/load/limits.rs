//! Sizes past which input is refused. Each is well above real use, and `docs/logs.md` lists them.

use serde_json::Value;

use super::Error;

const MIB: u64 = 1 << 20;

/// Points kept by one load. Each takes 24 bytes, so a load is refused before it has taken 2 GB.
pub const POINTS: usize = 50_000_000;
/// The same for a load of one table, whose series share their steps and times. A browser has no room.
pub const LONE_TABLE_POINTS: usize = if cfg!(target_arch = "wasm32") { POINTS } else { 150_000_000 };
/// A table and the series that are being made of it, in cells of 8 bytes.
pub const TABLE_MEMORY: usize = 200_000_000;
/// A series takes about as much memory as this many points, before its name and its own points.
pub const SERIES_AS_POINTS: usize = 16;
/// Series in one file.
pub const SERIES: usize = 100_000;
/// Columns in a table: its series, and a few for the step, the clock and labels.
pub const COLUMNS: usize = SERIES + 16;
/// Runs in one load.
pub const RUNS: usize = 100_000;
/// Settings over all the runs of one load, each of which has its own copy, by [`weight`].
pub const SETTINGS: usize = 5_000_000;
/// Values in one config file, with YAML's aliases expanded.
pub const CONFIG_VALUES: usize = 100_000;
/// Levels of tables and lists in a config.
pub const NESTING: usize = 64;

/// One record of an event file.
pub const RECORD_BYTES: u64 = 512 * MIB;
/// One CSV, TSV or JSON Lines file. Its lines can then be counted in 32 bits.
pub const LOG_BYTES: u64 = 3072 * MIB;
/// One row of such a file.
pub const ROW_BYTES: usize = 16 << 20;
/// A table that is read whole: a bundle's trace or cache, or a JSON array of rows.
pub const TABLE_BYTES: u64 = 512 * MIB;
/// The name of a column, or of a run in a table. A longer one is cut.
pub const NAME_CHARS: usize = 1024;
/// One config file, or a model's `data` entry.
pub const SETTINGS_BYTES: u64 = 16 * MIB;
pub const MANIFEST_BYTES: u64 = 64 * MIB;
/// The [`bulk`] of a manifest, which has the settings that outside commands logged.
pub const MANIFEST_VALUES: usize = 2 * SETTINGS;
pub const ATTACHMENT_BYTES: u64 = 4096 * MIB;

/// Files in one zip.
pub const ZIP_ENTRIES: usize = 1_000_000;
/// The directory of one zip.
pub const ZIP_DIRECTORY_BYTES: u64 = 128 * MIB;
/// The folders in the path of a file in a zip, and its bytes.
pub const PATH_PARTS: usize = 64;
pub const PATH_BYTES: usize = 4096;
/// Zips within zips, the outermost included.
pub const ZIP_DEPTH: usize = 3;
/// A zip within a zip, which has to be held in memory.
pub const INNER_ZIP_BYTES: u64 = 512 * MIB;
/// What is read from a zip may unpack to this many times the zip's size, plus [`UNPACKED_SLACK`].
pub const UNPACKED_RATIO: u64 = 100;
pub const UNPACKED_SLACK: u64 = 256 * MIB;

pub fn check_series(count: usize) -> Result<(), Error> {
    if count > SERIES { Err(Error::limit(SERIES, "series in a file", "log fewer names")) } else { Ok(()) }
}

pub fn check_columns(count: usize) -> Result<(), Error> {
    check_series(count.saturating_sub(COLUMNS - SERIES))
}

/// A table or list takes about as much memory as this many plain values, and so do this many bytes of text as one.
const CONTAINER: usize = 8;
const TEXT_BYTES: usize = 100;

/// As how many settings a text counts, beyond the one that holds it.
pub fn text_weight(text: &str) -> usize {
    text.len() / TEXT_BYTES
}

/// As how many plain settings these count, by their memory.
pub fn weight<'a>(settings: impl IntoIterator<Item = (&'a String, &'a Value)>) -> usize {
    fn of(value: &Value) -> usize {
        1 + match value {
            Value::String(text) => text_weight(text),
            Value::Array(items) => items.iter().map(of).sum(),
            Value::Object(table) => CONTAINER + weight(table),
            _ => 0,
        }
    }
    settings.into_iter().map(|(key, value)| text_weight(key) + of(value)).sum()
}

/// The most [`weight`] that parsing could make of a text in which `openers` begin tables and lists. Two bytes of `[],`
/// become hundreds in memory, so the size of the text alone is no bound.
pub fn bulk(text: &[u8], openers: &[u8]) -> usize {
    let count = |byte: &u8| text.iter().filter(|other| *other == byte).count();
    let values: usize = b",=".iter().map(count).sum();
    openers.iter().map(count).sum::<usize>().saturating_mul(CONTAINER).saturating_add(values)
}
