//! The user's files, read a stretch at a time, so that a bundle costs only the parts that are needed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use js_sys::{Array, Uint8Array};
use shared::load::{self, Source, Stream};
use shared::snapshot::Group;
use shared::sorting::CompactSort;
use wasm_bindgen::prelude::*;
use web_sys::{Blob, FileReaderSync};

use crate::browser::describe;

/// Each read is a round trip to the browser's own process, so small ones are rounded up.
const LEAST_READ: u64 = 1 << 16;
const MOST_READ: u64 = 1 << 23;

/// How much is fetched in one trip before it is asked for.
const MOST_AHEAD: u64 = 1 << 28;

const PROGRESS_REPORTS: usize = 20;

/// Stretches that were fetched ahead, by where they begin.
type Ahead = Mutex<BTreeMap<u64, Uint8Array>>;

thread_local! {
    /// Of the zip that is being read. Files are read in turn, so it is emptied when the next one expects anything.
    static LATEST: RefCell<Weak<Ahead>> = const { RefCell::new(Weak::new()) };
}

pub struct File {
    name: String,
    blob: Blob,
    ahead: Arc<Ahead>,
}

impl File {
    pub fn new(name: String, blob: Blob) -> Self {
        Self { name, blob, ahead: Arc::default() }
    }

    fn size(&self) -> u64 {
        self.blob.size() as u64
    }

    fn slice(&self, Range { start, end }: &Range<u64>) -> Result<Blob, JsValue> {
        self.blob.slice_with_f64_and_f64(*start as f64, *end as f64)
    }

    /// The stretch fetched ahead that holds this byte, and where it begins.
    fn held(&self, position: u64) -> Option<(Uint8Array, u64)> {
        let ahead = self.ahead.lock().ok()?;
        let (&start, bytes) = ahead.range(..=position).next_back()?;
        (position - start < u64::from(bytes.length())).then(|| (bytes.clone(), start))
    }
}

fn read(blob: &Blob) -> Result<Uint8Array, JsValue> {
    Ok(Uint8Array::new(&FileReaderSync::new()?.read_as_array_buffer(blob)?.into()))
}

/// Reads stretches of files in one trip. If that fails, each is read in its turn, and the error is then its own.
fn fetch_ahead<'a>(stretches: impl Iterator<Item = (&'a File, Range<u64>)>) -> Option<()> {
    let (parts, mut places, mut total) = (Array::new(), Vec::new(), 0);
    for (file, stretch) in stretches {
        let length = stretch.end.min(file.size()).saturating_sub(stretch.start);
        if total + length <= MOST_AHEAD {
            parts.push(&file.slice(&stretch).ok()?.into());
            places.push((file, stretch.start, total as u32, (total + length) as u32));
            total += length;
        }
    }
    let bytes = read(&Blob::new_with_blob_sequence(&parts).ok()?).ok()?;
    for (file, start, from, to) in places.into_iter().filter(|_| total == u64::from(bytes.length())) {
        file.ahead.lock().ok()?.insert(start, bytes.subarray(from, to));
    }
    Some(())
}

impl Source for File {
    fn name(&self) -> &str {
        &self.name
    }

    fn open(&self) -> io::Result<Box<dyn Stream + '_>> {
        let (size, held) = (self.size(), Uint8Array::new_with_length(0));
        Ok(Box::new(Reader { file: self, size, position: 0, held, held_from: 0 }))
    }

    fn expect(&self, stretches: &[Range<u64>]) {
        if self.size() <= LEAST_READ || stretches.is_empty() {
            return;
        }
        if let Some(Ok(mut earlier)) = LATEST.replace(Arc::downgrade(&self.ahead)).upgrade().as_deref().map(Mutex::lock)
        {
            earlier.clear();
        }
        // A stretch costs as much as some kilobytes, so near neighbours are fetched as one.
        let mut joined: Vec<Range<u64>> = Vec::new();
        for (start, end) in BTreeMap::from_iter(stretches.iter().map(|stretch| (stretch.start, stretch.end))) {
            match joined.last_mut() {
                Some(last) if start <= last.end.saturating_add(LEAST_READ) && last.end - last.start < MOST_READ => {
                    last.end = end.max(last.end);
                }
                _ => joined.push(start..end),
            }
        }
        fetch_ahead(joined.into_iter().map(|stretch| (self, stretch)));
    }
}

struct Reader<'a> {
    file: &'a File,
    size: u64,
    position: u64,
    /// The latest stretch read, and where it begins.
    held: Uint8Array,
    held_from: u64,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.size {
            return Ok(0);
        }
        let held_length = u64::from(self.held.length());
        if !(self.held_from..self.held_from + held_length).contains(&self.position) {
            // A reader that goes straight on is likely to go further, and one that asks for much at once to the end.
            let ahead = if self.position == self.held_from + held_length { 8 * held_length } else { 0 };
            let length = if buffer.len() as u64 > LEAST_READ { MOST_READ } else { ahead.clamp(LEAST_READ, MOST_READ) };
            let end = self.position + length;
            let fetch = || Ok((read(&self.file.slice(&(self.position..end))?)?, self.position));
            let stretch = self.file.held(self.position).map_or_else(fetch, Ok);
            (self.held, self.held_from) = stretch.map_err(|error: JsValue| io::Error::other(describe(&error)))?;
        }
        let start = (self.position - self.held_from) as u32;
        let length = buffer.len().min((self.held.length() - start) as usize);
        self.held.subarray(start, start + length as u32).copy_to(&mut buffer[..length]);
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for Reader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// Loads a list of `[path, File]`.
pub fn load_group(list: &Array, report: &(dyn Fn(f64) + Sync)) -> Group<'static> {
    let file = |entry: JsValue| {
        let entry: Array = entry.unchecked_into();
        File::new(entry.get(0).as_string().unwrap_or_default(), entry.get(1).unchecked_into())
    };
    let mut files: Vec<File> = list.iter().map(file).collect();
    files.compact_sort_by(|a, b| a.name.cmp(&b.name));
    let small = files.iter().filter(|file| file.size() <= LEAST_READ && load::is_relevant(&file.name));
    fetch_ahead(small.map(|file| (file, 0..file.size())));
    let mut chosen: Vec<&str> = files.iter().filter_map(|file| file.name.split('/').next()).collect();
    chosen.dedup();
    let name = match chosen[..] {
        [only] => only.to_owned(),
        _ => format!("{} and {} more", chosen.first().unwrap_or(&""), chosen.len().saturating_sub(1)),
    };
    // The page draws its bar again for each report, and shares the processor with us.
    let progress = |done: usize, total: usize| {
        if done.is_multiple_of(total.div_ceil(PROGRESS_REPORTS)) {
            report(done as f64 / total as f64);
        }
    };
    let loaded = load::load_with_progress(&files, &Default::default(), &progress);
    Group { name, runs: loaded.runs.into(), errors: loaded.errors, skipped: loaded.skipped }
}
