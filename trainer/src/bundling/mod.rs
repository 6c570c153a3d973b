//! From a trial to its bundle: where that goes, what earlier work it continues, and joining shards.

mod destination;
mod earlier;
mod merge;
mod reuse;
mod unfinished;

use std::collections::HashMap;
use std::io::{Seek, Write};
use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;
pub use destination::{Destination, Existing};
pub use earlier::{Earlier, stored_spec};
pub use merge::merge;
use reuse::ReusedRuns;
use shared::bundle::{Manifest, Writer};
pub use unfinished::{Unfinished, runs_so_far};
use zip::ZipWriter;

use crate::executor::{Executor, Shard};
use crate::trial::{Job, PROJECT_SOURCES, RunSummary, Saving, Trial, add_facts, run_id};

/// Where a trial's runs are made, which of them, and what they may write to.
#[derive(Clone, Copy)]
pub struct Workplace<'a> {
    pub executor: &'a Executor,
    pub shard: Shard,
    pub saving: Saving<'a>,
    /// Where an outside command gets a folder for each run.
    pub logs: &'a Path,
}

impl Workplace<'_> {
    /// Writes each run to the bundle as it ends. A run that fails is recorded, and the others go on.
    pub fn fill(self, trial: &Trial, bundle: impl Write + Seek + Send) -> Result<Vec<RunSummary>> {
        self.fill_with_reused(trial, trial.manifest(), ReusedRuns::default(), bundle)
    }

    /// As [`Self::fill`], but trains only the runs that are not among `reused`.
    fn fill_with_reused(
        self,
        trial: &Trial,
        mut manifest: Manifest,
        reused: ReusedRuns,
        bundle: impl Write + Seek + Send,
    ) -> Result<Vec<RunSummary>> {
        let Workplace { executor, shard, saving, logs } = self;
        let mut zip = ZipWriter::new(bundle);
        reused.copy_files(&mut zip)?;
        add_facts(&mut manifest.libraries, reused.libraries);
        let mut reused: HashMap<String, _> = reused.runs.into_iter().map(|run| (run.1.id.clone(), run)).collect();
        let (mut jobs, mut runs) = (Vec::new(), Vec::new());
        for (turn, (_, &seed)) in shard.share(&trial.spec.seeds, "seed")?.into_iter().enumerate() {
            match reused.remove(&run_id(trial.spec.streams(seed))) {
                Some((summary, entry)) => runs.push((turn, summary, entry)),
                None => jobs.push(Job { trial, seed, turn, saving, logs }),
            }
        }
        let written = Mutex::new((Writer::onto(zip), manifest, runs));
        executor.run(&jobs, |index, ended| {
            let (entry, spec_toml) = (ended.entry(&jobs[index]), jobs[index].spec().to_published_toml());
            let (writer, manifest, runs) = &mut *written.lock().expect("writing does not panic");
            writer.add_run(&entry.id, &ended.files, &spec_toml)?;
            runs.push((jobs[index].turn, RunSummary::new(&entry.id, &ended), entry));
            add_facts(&mut manifest.libraries, ended.libraries);
            Ok(())
        })?;
        let (writer, mut manifest, mut runs) = written.into_inner().expect("writing does not panic");
        runs.sort_by_key(|&(index, ..)| index);
        let summaries;
        (summaries, manifest.runs) = runs.into_iter().map(|(_, summary, entry)| (summary, entry)).unzip();
        // The code may have been edited between the starts of two runs.
        let run_digests = manifest.runs.iter().filter_map(|run| run.logged.as_ref()?.code.get("sources"));
        for digest in run_digests {
            add_facts(&mut manifest.sources, [(PROJECT_SOURCES.into(), digest.clone())].into());
        }
        writer.finish(&manifest, &trial.spec.to_published_toml())?;
        Ok(summaries)
    }
}
