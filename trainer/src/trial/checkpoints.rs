//! The folder beside a bundle that holds its runs' checkpoints while they train.
//!
//! It has `spec.toml`, a checkpoint for each run that has saved one, and the bundle so far. It is removed once the
//! bundle has its name, unless a run's last state is too large to go in the bundle. Its lock keeps two commands from one
//! output. While `--force` replaces a bundle, it also holds the new logs, and in `previous/` the old checkpoints.

use std::fs::{self, File};
use std::io::{BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use shared::run::Facts;

use crate::system::output::{self, Lock, PendingFile};

/// The name of a run's last checkpoint in its folder of a bundle.
pub const IN_BUNDLE: &str = "checkpoint.bin";
const EXTENSION: &str = "checkpoint";
const SPEC: &str = "spec.toml";
const STATE: &str = "state.json";
const PREVIOUS: &str = "previous";
const STAGED_LOGS: &str = "logs";
const INCOMPLETE_BUNDLE: &str = "incomplete.zip";
/// A search keeps the checkpoints of its trials here.
const TRIALS: &str = "trials";

/// What the work in the directory was started with, apart from its spec. Version 0.1.0 wrote none.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ResumeState {
    /// Lockstep's version.
    pub version: String,
    /// As in a manifest.
    pub sources: Facts,
    /// The work is to replace the bundle of this name, and does not continue it.
    pub replaces_bundle: bool,
}

pub struct Checkpoints {
    folder: PathBuf,
}

impl Checkpoints {
    pub fn beside(bundle: &Path) -> Self {
        Self { folder: bundle.with_added_extension("checkpoints") }
    }

    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn lock(&self) -> Result<Lock> {
        Lock::take(&self.folder, &self.folder.with_extension(""))
    }

    pub fn in_use(&self) -> bool {
        self.folder.exists() && self.lock().is_err()
    }

    fn file(&self, id: &str) -> PathBuf {
        self.folder.join(id).with_added_extension(EXTENSION)
    }

    pub fn has(&self, id: &str) -> bool {
        self.file(id).exists()
    }

    /// For a run whose result is kept elsewhere. What cannot be removed now is reported when the folder is.
    pub fn discard(&self, id: &str) {
        let _ = fs::remove_file(self.file(id));
    }

    pub fn save(&self, id: &str, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        PendingFile::filled(&self.file(id), write)?.replace()
    }

    pub fn open(&self, id: &str) -> Result<Option<BufReader<File>>> {
        Ok(open_if_present(&self.file(id))?.map(BufReader::new))
    }

    /// The spec that the checkpoints were made under. It is written last, so a folder without it has nothing to resume.
    pub fn spec(&self) -> Result<Option<String>> {
        Ok(open_if_present(&self.folder.join(SPEC))?.map(std::io::read_to_string).transpose()?)
    }

    /// When the latest command began to train here.
    pub fn began(&self) -> Option<std::time::SystemTime> {
        self.folder.join(SPEC).metadata().ok()?.modified().ok()
    }

    pub fn save_spec(&self, text: &str) -> Result<()> {
        output::write_file(&self.folder.join(SPEC), text.as_bytes())
    }

    pub fn holds_work(&self) -> bool {
        let is_checkpoint = |path: PathBuf| path.extension().is_some_and(|extension| extension == EXTENSION);
        self.folder.join(SPEC).exists() && self.files().any(is_checkpoint)
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    pub fn read_state(&self) -> ResumeState {
        let bytes = fs::read(self.folder.join(STATE)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    pub fn save_state(&self, state: &ResumeState) -> Result<()> {
        output::write_file(&self.folder.join(STATE), &serde_json::to_vec(state)?)
    }

    /// Where an external command writes while its bundle replaces another.
    pub fn get_staged_logs(&self) -> PathBuf {
        self.folder.join(STAGED_LOGS)
    }

    /// Where a bundle goes that lacks finished runs of the one that it is to replace.
    pub fn get_incomplete_bundle(&self) -> PathBuf {
        self.folder.join(INCOMPLETE_BUNDLE)
    }

    /// The checkpoints of the bundle that is being replaced.
    pub fn get_previous(&self) -> Self {
        Self::at(self.folder.join(PREVIOUS))
    }

    /// An entry that Lockstep did not write, in a directory that therefore is another program's.
    pub fn find_foreign_entry(&self) -> Option<PathBuf> {
        let has_own_marker = [SPEC, STATE].iter().any(|name| self.folder.join(name).exists());
        let is_own = |path: &Path| output::is_pending(path) || path.extension().is_some_and(|kind| kind == EXTENSION);
        self.files()
            .find(|path| !has_own_marker && !is_own(path) && !path.ends_with(PREVIOUS) && !path.ends_with(TRIALS))
    }

    /// Moves the work to another directory. The spec goes first, so that a part is never taken for the whole.
    pub fn move_work_to(&self, target: &Self) -> Result<()> {
        let move_entry = |path: &Path| fs::rename(path, target.folder.join(path.file_name().unwrap_or_default()));
        let (spec, parked_spec) = (self.folder.join(SPEC), self.folder.join(SPEC).with_added_extension(EXTENSION));
        if !spec.exists() {
            return Ok(());
        }
        fs::create_dir_all(&target.folder)
            .and_then(|()| fs::rename(&spec, &parked_spec))
            .and_then(|()| self.files().filter(|path| is_own_work(path)).try_for_each(|path| move_entry(&path)))
            .and_then(|()| {
                fs::rename(target.folder.join(SPEC).with_added_extension(EXTENSION), target.folder.join(SPEC))
            })
            .with_context(|| output::cannot_write(&target.folder))
    }

    /// Removes what a killed command left half written, or with `everything`, its work too. `previous/` stays.
    pub fn clear(&self, everything: bool) -> Result<()> {
        if everything && self.folder.join(SPEC).exists() {
            fs::remove_file(self.folder.join(SPEC))?;
        }
        let mut doomed = self.files().filter(|path| (everything && is_own_work(path)) || output::is_pending(path));
        doomed.try_for_each(|path| output::remove_path(&path))
    }

    /// The directory itself stays if someone else has put files in it.
    pub fn remove(&self) -> Result<()> {
        self.clear(true)?;
        output::remove_path(self.get_previous().folder())?;
        if self.files().next().is_some() {
            return Ok(());
        }
        fs::remove_dir(&self.folder).with_context(|| format!("cannot remove {}", self.folder.display()))
    }
}

fn is_own_work(path: &Path) -> bool {
    let is_checkpoint = path.extension().is_some_and(|extension| extension == EXTENSION);
    is_checkpoint || [STATE, STAGED_LOGS, INCOMPLETE_BUNDLE, TRIALS].iter().any(|name| path.ends_with(name))
}

fn open_if_present(path: &Path) -> Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}
