//! Joining the bundles of one trial's or one search's shards. Runs' files are copied as they are.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use shared::bundle::{Manifest, Writer};
use shared::experiment::Experiment;
use shared::text::{list, printable};
use zip::ZipWriter;

use super::reuse::copy_run_files;
use super::stored_spec;
use crate::engine::device::{CUBLAS_WORKSPACE_KEY, GPU_KEY};
use crate::executor::Shard;
use crate::spec::Spec;
use crate::system::input::read_bundle;
use crate::system::output::PendingFile;
use crate::trial::{PROCESSOR_KEY, PROJECT_SOURCES, add_facts, run_id};

struct Part<'a> {
    path: &'a Path,
    manifest: Manifest,
    spec_text: String,
    spec: Spec,
}

impl<'a> Part<'a> {
    fn read(path: &'a Path) -> Result<Self> {
        let (manifest, spec_text) = read_bundle(path, |reader| Ok((reader.manifest().clone(), reader.spec()?)))?;
        Ok(Self { path, manifest, spec: stored_spec(path, spec_text.clone())?, spec_text })
    }

    /// What one manifest says for all its runs. Processors may differ, as those of a CI matrix do, and are all recorded.
    fn origin(&self) -> BTreeMap<&str, String> {
        let Manifest { version, numerics, git, platform, engine, experiment, .. } = &self.manifest;
        let commit = git.as_ref().map(|git| format!("{}{}", git.commit, if git.dirty { " with changes" } else { "" }));
        let objective = experiment.as_ref().map(|experiment| experiment.objective.to_string());
        let own = [
            ("version", version.clone()),
            ("numerics", numerics.to_string()),
            ("commit", commit.unwrap_or("unknown".into())),
            ("platform", platform.clone()),
            ("engine", engine.clone()),
            ("objective", objective.unwrap_or("none".into())),
        ];
        let libraries = self
            .manifest
            .libraries
            .iter()
            .filter(|(name, _)| ![PROCESSOR_KEY, GPU_KEY, CUBLAS_WORKSPACE_KEY].contains(&name.as_str()));
        let code = self.manifest.sources.get(PROJECT_SOURCES).map(|digest| ("code digest", digest.clone()));
        libraries.map(|(name, version)| (name.as_str(), version.clone())).chain(own).chain(code).collect()
    }

    /// A search's shards share their seeds; a trial's may each list their own.
    fn must_match(&self, first: &Self) -> Result<()> {
        let settings = self.spec.changes_since(&first.spec).into_iter();
        let settings = settings.filter(|(key, ..)| key != "seeds" || self.manifest.experiment.is_some());
        let (theirs, ours) = (first.origin(), self.origin());
        // A shard whose runs all crashed may not have come to know a library's version.
        let origin = ours.into_iter().filter_map(|(key, ours)| Some((key.to_owned(), theirs.get(key)?.clone(), ours)));
        let differences = settings.chain(origin).filter(|(_, theirs, ours)| theirs != ours);
        let differences = list(differences.map(|(key, theirs, ours)| format!("`{key}` ({theirs}, then {ours})")));
        ensure!(
            differences.is_empty(),
            "{} and {} are not shards of the same work: they differ in {}",
            first.path.display(),
            self.path.display(),
            printable(&differences)
        );
        Ok(())
    }
}

/// Writes one bundle with the runs of all. A missing shard is an error, since the rest could pass without it.
pub fn merge(paths: &[PathBuf], out: &mut PendingFile) -> Result<Manifest> {
    let parts = paths.iter().map(|path| Part::read(path)).collect::<Result<Vec<_>>>()?;
    let first = parts.first().context("there is no bundle to merge")?;
    let mut manifest = Manifest { runs: Vec::new(), ..first.manifest.clone() };
    let mut holders = BTreeMap::new();
    for part in &parts {
        part.must_match(first)?;
        for run in &part.manifest.runs {
            if let Some(other) = holders.insert(&run.id, part.path) {
                let (id, other) = (printable(&run.id), other.display());
                bail!("{id} is in both {other} and {}; give each shard once", part.path.display());
            }
        }
        manifest.runs.extend(part.manifest.runs.iter().cloned());
        add_facts(&mut manifest.libraries, part.manifest.libraries.clone());
    }
    let spec_text = match &mut manifest.experiment {
        Some(experiment) => {
            let order = join_trials(experiment, &parts)?;
            manifest.runs.sort_by_key(|run| order.get(&run.id).copied());
            first.spec_text.clone()
        }
        None => join_seeds(&mut manifest, &parts)?,
    };

    let mut zip = ZipWriter::new(BufWriter::new(out));
    for part in &parts {
        let ids = part.manifest.runs.iter().map(|run| run.id.as_str()).collect();
        copy_run_files(part.path, &ids, &mut zip)
            .with_context(|| format!("cannot copy the runs of {}", part.path.display()))?;
    }
    Writer::onto(zip).finish(&manifest, &spec_text)?.flush()?;
    Ok(manifest)
}

/// Puts the runs in the order of their seeds, and returns the spec that lists them all.
fn join_seeds(manifest: &mut Manifest, parts: &[Part]) -> Result<String> {
    let (mut spec, mut seen) = (parts[0].spec.clone(), BTreeSet::new());
    spec.seeds = parts.iter().flat_map(|part| &part.spec.seeds).copied().filter(|&seed| seen.insert(seed)).collect();
    let ids: Vec<String> = spec.seeds.iter().map(|&seed| run_id(spec.streams(seed))).collect();
    let present: BTreeSet<&String> = manifest.runs.iter().map(|run| &run.id).collect();
    let missing = list(ids.iter().filter(|id| !present.contains(id)));
    ensure!(missing.is_empty(), "a shard is missing: none of the bundles has {missing}");
    let order: BTreeMap<&String, usize> = ids.iter().zip(0..).collect();
    manifest.runs.sort_by_key(|run| order.get(&run.id).copied());
    Ok(spec.to_toml())
}

/// Ranks all trials together, and returns the place of each of their runs.
fn join_trials(experiment: &mut Experiment, parts: &[Part]) -> Result<BTreeMap<String, usize>> {
    let shares = parts.iter().flat_map(|part| &part.manifest.experiment);
    let given: HashSet<Shard> = shares.clone().filter_map(|share| share.shard.as_ref()?.parse().ok()).collect();
    let own = experiment.shard.as_ref().and_then(|shard| shard.parse::<Shard>().ok());
    if let Some(missing) = own.into_iter().flat_map(Shard::siblings).find(|shard| !given.contains(shard)) {
        bail!("a shard is missing: none of the bundles is {missing}");
    }
    experiment.shard = None;
    experiment.trials = shares.flat_map(|share| share.trials.iter().cloned()).collect();
    experiment.trials.sort_by_cached_key(|entry| (entry.trial.name.len(), entry.trial.name.clone()));
    let mut numbered = experiment.trials.iter().enumerate();
    if let Some((number, _)) = numbered.find(|(number, entry)| entry.trial.name != format!("trial-{number}")) {
        bail!("the trials break off at trial-{number}; a shard is given twice, or was stopped and needs --resume");
    }
    experiment.rank();
    Ok(experiment.trials.iter().flat_map(|entry| entry.runs.iter().cloned()).zip(0..).collect())
}
