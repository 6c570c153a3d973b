//! The runs that a search has made, in one file that only grows. So memory holds none of them, and a killed search
//! loses none.
//!
//! A record is the length of the rest, the rest's hash, a key and the run. Runs are known by what was asked of them and
//! not by their place, so a search resumes by starting again and finding its answers here.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result};
use shared::run::{Config, Seeds, Status};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::system::output;
use crate::training::NUMERICS;
use crate::trial::Ended;

const HEADER: u64 = 16;
const KEY: usize = 16;

/// All that decides a run's result, but for its seeds.
#[derive(Clone, Copy, PartialEq)]
pub struct Recipe(pub u128);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key([u8; KEY]);

impl Recipe {
    pub fn new(settings: &Config) -> Self {
        Self(xxh3_128(format!("{NUMERICS} {}", serde_json::json!(settings)).as_bytes()))
    }

    pub fn key(self, Seeds { run, agent, environment, evaluation }: Seeds) -> Key {
        Key(xxh3_128(format!("{} {run} {agent} {environment} {evaluation}", self.0).as_bytes()).to_le_bytes())
    }
}

pub struct Journal {
    path: PathBuf,
    file: File,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    /// The offset and length of each run.
    places: HashMap<Key, (u64, usize)>,
    end: u64,
    /// The runs that failed under an earlier command, and have not been tried again.
    due_again: HashSet<Key>,
}

impl Journal {
    /// Keeps the records up to the first that is cut or damaged.
    pub fn open(path: PathBuf) -> Result<Self> {
        let context = || output::cannot_write(&path);
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(&path).with_context(context)?;
        let (mut reader, mut index, mut record) = (BufReader::new(&file), Index::default(), Vec::new());
        let mut header = [[0; 8]; 2];
        while reader.read_exact(header.as_flattened_mut()).is_ok() {
            let [length, hash] = header.map(u64::from_le_bytes);
            record.clear();
            (&mut reader).take(length).read_to_end(&mut record).with_context(context)?;
            let is_sound = record.len() as u64 == length && xxh3_64(&record) == hash;
            let Some(&key) = record.first_chunk().filter(|_| is_sound) else { break };
            index.add(Key(key), record.len());
        }
        file.set_len(index.end).with_context(context)?;
        Ok(Self { path, file, index: Mutex::new(index) })
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().expect("indexing does not panic")
    }

    pub fn runs(&self) -> usize {
        self.index().places.len()
    }

    pub fn has(&self, key: Key) -> bool {
        self.index().places.contains_key(&key)
    }

    /// Whether a run is missing, or is to be tried again.
    pub fn wants(&self, key: Key) -> bool {
        !self.has(key) || self.index().due_again.contains(&key)
    }

    /// Wants the runs that have failed so far once more, since the cause may have passed. Returns their number.
    pub fn retry_failures(&self) -> Result<usize> {
        let keys: Vec<Key> = self.index().places.keys().copied().collect();
        for key in keys {
            if matches!(self.get(key)?.status, Status::Failed { .. }) {
                self.index().due_again.insert(key);
            }
        }
        Ok(self.index().due_again.len())
    }

    pub fn add(&self, key: Key, ended: &Ended) -> Result<()> {
        let mut record = key.0.to_vec();
        rmp_serde::encode::write_named(&mut record, ended)?;
        let header = [record.len() as u64, xxh3_64(&record)].map(u64::to_le_bytes);
        let mut index = self.index();
        let written = self.file.write_all_at(&[header.as_flattened(), &record].concat(), index.end);
        written.with_context(|| output::cannot_write(&self.path))?;
        index.add(key, record.len());
        Ok(())
    }

    pub fn get(&self, key: Key) -> Result<Ended> {
        let (offset, length) = *self.index().places.get(&key).context("a run is missing from the search's record")?;
        let mut bytes = vec![0; length];
        let context = || format!("cannot read a run from {}; --force starts again", self.path.display());
        self.file.read_exact_at(&mut bytes, offset).with_context(context)?;
        rmp_serde::from_slice(&bytes).with_context(context)
    }

    /// A killed process loses nothing that it wrote. This is for a machine that loses power.
    pub fn sync(&self) -> Result<()> {
        self.file.sync_data().with_context(|| output::cannot_write(&self.path))
    }
}

impl Index {
    fn add(&mut self, key: Key, length: usize) {
        self.places.insert(key, (self.end + HEADER + KEY as u64, length - KEY));
        self.due_again.remove(&key);
        self.end += HEADER + length as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_cut_or_damaged_anywhere_keeps_the_runs_before_and_takes_more() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let key = |seed| Recipe(7).key(Seeds::all(seed));
        let run = |seed: u64| Ended { output: seed.to_string(), ..Ended::default() };
        let journal = Journal::open(path.clone()).unwrap();
        (0..2).for_each(|seed| journal.add(key(seed), &run(seed)).unwrap());
        let whole = std::fs::read(&path).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 0x80;
            for content in [&whole[..at], &flipped] {
                std::fs::write(&path, content).unwrap();
                Journal::open(path.clone()).unwrap().add(key(9), &run(9)).unwrap();
                let journal = Journal::open(path.clone()).unwrap();
                assert_eq!((journal.has(key(0)), journal.has(key(1))), (at >= whole.len() / 2, false));
                assert_eq!(journal.get(key(9)).unwrap().output, "9");
            }
        }
    }
}
