//! The finished runs of an earlier bundle, which `--resume` copies instead of training them again.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use shared::bundle::{RunEntry, RunFiles};
use shared::gate::COMMAND_SECONDS;
use shared::run::{Facts, Status};
use zip::{ZipArchive, ZipWriter};

use crate::system::input::read_bundle;
use crate::training::NUMERICS;
use crate::trial::{Checkpoints, Ended, IN_BUNDLE, RunSummary};

#[derive(Default)]
pub struct ReusedRuns {
    bundle: PathBuf,
    pub(super) runs: Vec<(RunSummary, RunEntry)>,
    /// The library versions that they were trained with.
    pub(super) libraries: Facts,
}

impl ReusedRuns {
    /// The caller has checked that the settings are those of `bundle`. Damaged runs are left to be trained again.
    pub fn read(bundle: &Path, checkpoints: &Checkpoints) -> Result<Self> {
        read_bundle(bundle, |reader| {
            let manifest = reader.manifest();
            let is_reusable = |entry: &&RunEntry| {
                entry.status == Status::Finished && (entry.logged.is_some() || manifest.numerics == NUMERICS)
            };
            let mut runs = Vec::new();
            for entry in manifest.runs.iter().filter(is_reusable) {
                let Some(run) = reader.load(&[entry])?.pop() else { continue };
                let recorded_finding_count = entry.logged.as_ref().map_or(0, |logged| logged.findings.len());
                if run.status != Status::Finished || run.findings.len() > recorded_finding_count {
                    continue;
                }
                let ended = Ended {
                    seconds: run
                        .series(COMMAND_SECONDS)
                        .and_then(|series| series.values.last().copied())
                        .unwrap_or(0.0),
                    state_beside: checkpoints.has(&entry.id) && !reader.has_attachment(&entry.id, IN_BUNDLE),
                    files: RunFiles { series: run.series, ..RunFiles::default() },
                    status: Status::Finished,
                    ..Ended::default()
                };
                runs.push((RunSummary::new(&entry.id, &ended), entry.clone()));
            }
            let libraries = if runs.is_empty() { Facts::new() } else { manifest.libraries.clone() };
            Ok(Self { bundle: bundle.into(), runs, libraries })
        })
    }

    pub(super) fn copy_files(&self, to: &mut ZipWriter<impl Write + Seek>) -> Result<()> {
        let ids: BTreeSet<&str> = self.runs.iter().map(|(_, entry)| entry.id.as_str()).collect();
        if ids.is_empty() { Ok(()) } else { copy_run_files(&self.bundle, &ids, to) }
    }
}

/// Copies the files of the runs named by `ids` without decompressing them.
pub(super) fn copy_run_files(bundle: &Path, ids: &BTreeSet<&str>, to: &mut ZipWriter<impl Write + Seek>) -> Result<()> {
    let mut archive = ZipArchive::new(BufReader::new(File::open(bundle)?))?;
    for index in 0..archive.len() {
        let file = archive.by_index_raw(index)?;
        let name = String::from_utf8_lossy(file.name_raw()).into_owned();
        let id = name.strip_prefix("runs/").and_then(|rest| rest.split('/').next());
        if id.is_some_and(|id| ids.contains(id)) && !name.split(['/', '\\']).any(|part| part == "..") {
            to.raw_copy_file(file)?;
        }
    }
    Ok(())
}
