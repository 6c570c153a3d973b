//! `trace.csv` and `fingerprints.csv`.

use std::io::Read;

use csv::{Reader, StringRecord};

use crate::cells;
use crate::fingerprint::{Fingerprint, Stage};
use crate::load::limits::{self, ROW_BYTES};
use crate::load::{Context, Error};
use crate::series::{self, Series};

pub fn write_trace(all: &[&Series]) -> Vec<u8> {
    let mut file = b"step".to_vec();
    for series in all {
        file.push(b',');
        cells::push_text(&mut file, &series.name);
    }
    file.push(b'\n');
    let mut rows = series::Rows::new(all);
    while let Some((step, points)) = rows.next_row() {
        cells::push_step(&mut file, step);
        for (series, point) in all.iter().zip(points) {
            file.push(b',');
            if let Some(point) = *point {
                cells::push_number(&mut file, series.values[point]);
            }
        }
        file.push(b'\n');
    }
    file
}

pub fn write_fingerprints(fingerprints: &[Fingerprint]) -> Vec<u8> {
    let mut file = format!("step,{}\n", Stage::ALL.map(Stage::name).join(","));
    for Fingerprint { step, hashes } in fingerprints {
        // The prefix keeps spreadsheets and pandas from rounding a hash that looks like a number.
        file += &format!("{step},{}\n", hashes.map(|hash| format!("0x{hash:016x}")).join(","));
    }
    file.into_bytes()
}

/// Rows as far as the file is sound, and the offset of the first that is not.
pub struct Sound<T> {
    pub content: T,
    pub damage: Option<u64>,
}

pub fn read_trace(file: &[u8], context: &Context) -> Result<Sound<Vec<Series>>, Error> {
    let names = Reader::from_reader(file.take(ROW_BYTES as u64)).headers().cloned().unwrap_or_default();
    limits::check_series(names.len().saturating_sub(1))?;
    names.iter().try_for_each(|name| context.spend_series(name.len()))?;
    let mut all: Vec<Series> = names.iter().skip(1).map(|name| Series::new(cells::read_text(name))).collect();
    let wanted: Vec<bool> = all.iter().map(|series| context.wants_series(&series.name)).collect();
    let mut points = Vec::new();
    let mut spent = Ok(());
    let damage = each_row(file, |step, row| {
        points.clear();
        for (column, cell) in row.iter().skip(1).enumerate() {
            if !cell.is_empty() && *wanted.get(column)? {
                points.push((column, cell.parse().ok()?));
            }
        }
        spent = context.spend_points(points.len());
        spent.as_ref().ok()?;
        for &(column, value) in &points {
            all[column].steps.push(step);
            all[column].values.push(value);
        }
        Some(())
    });
    spent.map(|()| Sound { content: all, damage })
}

pub fn read_fingerprints(file: &[u8]) -> Sound<Vec<Fingerprint>> {
    let mut content = Vec::new();
    let damage = each_row(file, |step, row| {
        let mut hashes = [0; Stage::ALL.len()];
        for (column, hash) in hashes.iter_mut().enumerate() {
            *hash = u64::from_str_radix(row.get(column + 1)?.strip_prefix("0x")?, 16).ok()?;
        }
        content.push(Fingerprint { step, hashes });
        Some(())
    });
    Sound { content, damage }
}

/// Returns the offset of the first row that is cut, out of order or declined by `take`.
fn each_row(file: &[u8], mut take: impl FnMut(i64, &StringRecord) -> Option<()>) -> Option<u64> {
    // Every line is written with its end, so one without is cut, perhaps inside a number.
    let whole = file.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
    let mut reader = Reader::from_reader(file[..whole].take(ROW_BYTES as u64));
    if !reader.headers().is_ok_and(|names| names.get(0) == Some("step")) {
        return Some(0);
    }
    let (mut row, mut last) = (StringRecord::new(), i64::MIN);
    loop {
        let offset = reader.position().byte();
        // Each separator takes 8 bytes of memory, so a row is read only so far.
        reader.get_mut().set_limit(ROW_BYTES as u64);
        let step = match reader.read_record(&mut row) {
            _ if reader.get_ref().limit() == 0 => None,
            Ok(false) => return (whole < file.len()).then_some(whole as u64),
            Ok(true) => row.get(0).and_then(|step| step.parse().ok()).filter(|&step| step >= last),
            Err(_) => None,
        };
        match step.filter(|&step| take(step, &row).is_some()) {
            Some(step) => last = step,
            None => return Some(offset),
        }
    }
}
