//! What there is to see of a bundle that is still being trained.

use std::path::{Path, PathBuf};

use anyhow::Result;
use shared::run::{Run, Seeding};

use super::destination::find_current_logs;
use super::stored_spec;
use crate::spec::Work;
use crate::training;
use crate::trial::{Checkpoints, run_id};

pub enum Unfinished {
    /// An outside command is writing its own logs to this folder.
    Logs(PathBuf),
    Training(Checkpoints),
}

impl Unfinished {
    /// None unless training for this bundle began after any bundle of the name was written.
    pub fn find(bundle: &Path) -> Option<Self> {
        let checkpoints = Checkpoints::beside(bundle);
        let began = checkpoints.began()?;
        if bundle.metadata().and_then(|file| file.modified()).is_ok_and(|written| written >= began) {
            return None;
        }
        let is_command = matches!(stored_spec(bundle, checkpoints.spec().ok()??).ok()?.work, Work::Command(_));
        Some(if is_command { Self::Logs(find_current_logs(bundle)) } else { Self::Training(checkpoints) })
    }

    /// The folder whose files change as training goes on.
    pub fn folder(&self) -> &Path {
        match self {
            Self::Logs(folder) => folder,
            Self::Training(checkpoints) => checkpoints.folder(),
        }
    }
}

/// The runs that have saved a checkpoint, each as far as its latest.
pub fn runs_so_far(bundle: &Path, checkpoints: &Checkpoints) -> Result<Vec<Run>> {
    let Some(text) = checkpoints.spec()? else { return Ok(Vec::new()) };
    let spec = stored_spec(bundle, text)?;
    let config = spec.settings()?;
    let mut runs = Vec::new();
    for seeds in spec.seeds.iter().map(|&seed| spec.streams(seed)) {
        let Some(mut saved) = checkpoints.open(&run_id(seeds))? else { continue };
        let mut journal = training::saved_journal(&mut saved)?;
        journal.series.sort_by(|one, other| one.name.cmp(&other.name));
        runs.push(Run {
            name: run_id(seeds),
            series: journal.series,
            fingerprints: journal.fingerprints.rows,
            seeding: Seeding::Seeded(seeds),
            config: config.clone(),
            gates: spec.gates.clone(),
            ..Run::default()
        });
    }
    Ok(runs)
}
