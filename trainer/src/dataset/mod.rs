//! Recorded episodes: what runs and people save, and what offline algorithms learn from.

mod arrays;
mod boundaries;
mod d4rl;
mod memory;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, Cursor};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
pub use d4rl::encode;
use shared::load::Stream;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::env::{Ending, Spaces};
use crate::system::input::read_bundle;
use crate::system::message;

/// The names of datasets in a run's folder of a bundle.
pub const REPLAY: &str = "replay.npz";
pub const EPISODES: &str = "episodes.npz";
/// A dataset is held in memory at four bytes a number.
pub const MOST_NUMBERS: usize = 1 << 31;
/// What a replay buffer keeps for each frame, beside the frame and its action.
pub const REPLAY_SLOT_BYTES: usize = 20;

/// Held while a run loads its dataset, so that the memory that a check finds free is not taken by another run's. It
/// guards the warnings printed so far, which every seed would repeat.
static LOADING: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Episodes for which a replay buffer is known to fit in memory. No other dataset loads until this is dropped.
pub struct LoadedDataset {
    pub episodes: Vec<Episode>,
    _loading: MutexGuard<'static, BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Episode {
    /// Single frames, never stacks. There is one more than there are steps.
    pub frames: Vec<f32>,
    pub actions: Vec<f32>,
    pub rewards: Vec<f32>,
    /// The task ended. Otherwise the episode was cut.
    pub terminated: bool,
}

impl Episode {
    pub fn starting(frame: &[f32]) -> Self {
        Self { frames: frame.into(), actions: Vec::new(), rewards: Vec::new(), terminated: false }
    }

    pub fn push(&mut self, action: &[f32], reward: f32, next_frame: &[f32], terminated: bool) {
        self.frames.extend_from_slice(next_frame);
        self.actions.extend_from_slice(action);
        self.rewards.push(reward);
        self.terminated = terminated;
    }

    pub fn ending_after(&self, step: usize) -> Ending {
        match (step + 1 == self.rewards.len(), self.terminated) {
            (false, _) => Ending::Continues,
            (true, true) => Ending::Terminated,
            (true, false) => Ending::Truncated,
        }
    }
}

/// Reads an `.npz` file, a folder of them, or the datasets of every run in a bundle.
pub fn load(path: &Path, spaces: &Spaces) -> Result<LoadedDataset> {
    let has_extension =
        |path: &Path, wanted| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted));
    let unreadable = |path: &Path| format!("cannot read the dataset {}", path.display());
    ensure!(
        path.exists(),
        "there is no dataset {}; set offline.dataset to an .npz file, a folder of them or a bundle",
        path.display()
    );
    let mut printed_warnings = LOADING.lock().unwrap_or_else(PoisonError::into_inner);
    let mut episodes = Vec::new();
    let mut number_count = 0;
    let mut read_file = |name: &str, file: &mut dyn Stream| {
        let first_index = episodes.len();
        for warning in d4rl::decode(file, spaces, &mut episodes)? {
            let warning = format!("{name}: {warning}");
            if printed_warnings.insert(warning.clone()) {
                message::warn(&warning);
            }
        }
        number_count += episodes[first_index..].iter().map(|episode| episode.frames.len()).sum::<usize>();
        ensure!(number_count <= MOST_NUMBERS, "its observations have more than the limit of {MOST_NUMBERS} numbers");
        Ok(())
    };
    if has_extension(path, "zip") {
        read_bundle(path, |reader| {
            let all = reader.manifest().runs.iter().flat_map(|run| [REPLAY, EPISODES].map(|name| (&run.id, name)));
            all.filter(|(id, name)| reader.has_attachment(id, name)).try_for_each(|(id, name)| {
                let label = format!("{name} of {id}");
                read_file(&label, &mut Cursor::new(reader.attachment(id, name)?)).context(label)
            })
        })?;
    } else {
        let listed = walkdir::WalkDir::new(path).max_depth(1).follow_links(true).sort_by_file_name().into_iter();
        let files: Vec<PathBuf> =
            listed.map(|entry| Ok(entry?.into_path())).collect::<Result<_>>().with_context(|| unreadable(path))?;
        for file in files.iter().filter(|&file| file.is_file() && (file == path || has_extension(file, "npz"))) {
            let mut read = || read_file(&file.display().to_string(), &mut BufReader::new(File::open(file)?));
            read().with_context(|| unreadable(file))?;
        }
    }
    ensure!(
        !episodes.is_empty(),
        "{} holds no steps; a run keeps them with save.replay or save.episodes",
        path.display()
    );
    let bytes_per_frame = spaces.frame_bytes() + spaces.actions.width() * size_of::<f32>() + REPLAY_SLOT_BYTES;
    let byte_count = number_count / spaces.frame() * bytes_per_frame;
    memory::ensure_available(byte_count, "its replay buffer").with_context(|| unreadable(path))?;
    Ok(LoadedDataset { episodes, _loading: printed_warnings })
}

/// Tells datasets apart by their steps, wherever they are kept.
pub fn digest(episodes: &[Episode]) -> u64 {
    episodes.iter().fold(0, |hash, episode| {
        let parts = [&episode.frames[..], &episode.actions, &episode.rewards, &[episode.terminated.into()]];
        parts.into_iter().fold(hash, |hash, part| xxh3_64_with_seed(bytemuck::cast_slice(part), hash))
    })
}
