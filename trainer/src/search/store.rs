//! A search on disk: the folder of its work so far, and the bundle that is made from it.
//!
//! The folder is that of a trial's checkpoints. It holds the spec, the journal, and a folder for each trial under way.

use std::collections::HashMap;
use std::fs;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail, ensure};
use shared::bundle::{Manifest, Reader, RunEntry, RunFiles, Writer, settings_of};
use shared::experiment::{Experiment, Objective, Outcome, Trial, TrialEntry, WINNER};
use shared::run::{Config, Status};
use xxhash_rust::xxh3::xxh3_64;

use super::journal::{Journal, Recipe};
use super::{Plan, Tried};
use crate::bundling::{Destination, Earlier, Existing};
use crate::system::input::read_bundle;
use crate::system::output::PendingFile;
use crate::trial::{self, Checkpoints, Ended, Job, Saving, run_id};

/// Named as a checkpoint is, since it is work that a resumed command continues from.
const JOURNAL: &str = "runs.checkpoint";
const TRIALS: &str = "trials";
/// So many runs are held at once when a bundle is taken up again.
const IMPORTED_TOGETHER: usize = 256;

pub struct Store {
    pub(super) journal: Journal,
    folder: Checkpoints,
    pub destination: Destination,
    /// How many of the earlier runs failed, and are tried again.
    pub retries: usize,
}

impl Store {
    /// To resume, it takes up the runs of a killed search, or else those of the bundle.
    pub fn open(plan: &Plan, bundle: PathBuf, existing: Existing) -> Result<Self> {
        let resumes = matches!(existing, Existing::Resume { .. });
        let earlier = if resumes { Earlier::find(&bundle)? } else { None };
        if let Some(earlier) = &earlier {
            check_resumable(plan, earlier, &bundle)?;
            earlier.check_code(&plan.base.spec, existing == Existing::Resume { force: true })?;
        }
        let existing = if resumes && earlier.is_none() { Existing::Refuse } else { existing };
        let (folder, mut destination) = (Checkpoints::beside(&bundle), Destination::claim(bundle, existing)?);
        let is_under_way = earlier.is_some() && folder.spec()?.is_some();
        destination.prepare(&plan.base.spec, earlier.as_ref())?;
        let mut store =
            Self { journal: Journal::open(folder.folder().join(JOURNAL))?, folder, destination, retries: 0 };
        if earlier.is_some() && !is_under_way {
            read_bundle(&store.destination.bundle, |reader| store.import(plan, reader))?;
        }
        store.retries = store.journal.retry_failures()?;
        store.folder.save_spec(&plan.to_toml(false))?;
        Ok(store)
    }

    /// How many runs it holds.
    pub fn runs(&self) -> usize {
        self.journal.runs()
    }

    pub(super) fn checkpoints(&self, identity: &str) -> Checkpoints {
        Checkpoints::at(self.folder.folder().join(TRIALS).join(format!("{:016x}", xxh3_64(identity.as_bytes()))))
    }

    /// What cannot be removed now is reported when the whole folder is.
    pub(super) fn discard(&self, checkpoints: &Checkpoints) {
        let _ = fs::remove_dir_all(checkpoints.folder());
    }

    pub(super) fn logs(&self, trial: &str) -> PathBuf {
        self.destination.logs().join(trial)
    }

    /// Once the search is complete, the bundle has all that is worth keeping.
    pub fn finish(&self) -> Result<()> {
        if self.destination.get_result_path() == self.destination.bundle { self.folder.remove() } else { Ok(()) }
    }

    fn import(&self, plan: &Plan, reader: &Reader) -> Result<()> {
        let Manifest { runs, experiment, libraries, .. } = reader.manifest();
        // The bundle's spec has lost its paths. The plan's is the same spec with them, but searched paths are gone.
        let base = plan.base.spec.settings()?;
        let is_whole =
            |entry: &&TrialEntry| entry.trial.settings.values().all(|value| !value.to_string().contains('…'));
        let mut recipes = HashMap::new();
        for trial in experiment.iter().flat_map(|experiment| &experiment.trials).filter(is_whole) {
            let recipe = Recipe::new(&trial.applied_to(&base));
            recipes.extend(trial.runs.iter().map(|id| (id, recipe)));
        }
        for entries in runs.chunks(IMPORTED_TOGETHER) {
            for (entry, run) in entries.iter().zip(reader.load(&Vec::from_iter(entries))?) {
                let recorded = entry.logged.as_ref().map_or(0, |logged| logged.findings.len());
                // A run that the bundle's damage touches is made again.
                let Some(recipe) = recipes.get(&entry.id).filter(|_| run.findings.len() == recorded) else { continue };
                let attachments = reader.attachments(&entry.id)?;
                let ended = Ended {
                    files: RunFiles {
                        series: run.series,
                        workers: run.workers,
                        fingerprints: run.fingerprints,
                        attachments,
                    },
                    status: run.status,
                    logged: entry.logged.clone(),
                    device: entry.device.clone(),
                    libraries: libraries.clone(),
                    ..Ended::default()
                };
                self.journal.add(recipe.key(entry.seeds), &ended)?;
            }
        }
        Ok(())
    }

    /// Runs go from the journal to the zip one at a time.
    pub(super) fn write_bundle(
        &self,
        plan: &Plan,
        mut manifest: Manifest,
        objective: Objective,
        all: &[Tried],
        is_complete: bool,
    ) -> Result<Experiment> {
        let shard = (!plan.shard.is_whole()).then(|| plan.shard.to_string());
        let mut experiment = Experiment { objective, trials: Vec::new(), shard };
        if all.is_empty() {
            return Ok(experiment);
        }
        let spec_toml = plan.to_toml(true);
        let base = settings_of(&spec_toml).map_err(Error::msg)?;
        let mut pending = PendingFile::create_in(self.folder.folder(), &self.destination.bundle)?;
        let mut writer = Writer::new(BufWriter::new(&mut pending));
        for tried in all {
            let entry = self.write_trial(plan, tried, &base, &mut manifest, &mut writer)?;
            experiment.trials.push(entry);
        }
        experiment.rank();
        manifest.experiment = Some(experiment);
        manifest.sources = self.destination.sources().clone();
        writer.finish(&manifest, &spec_toml)?;
        let has_best = manifest.experiment.as_ref().is_some_and(|experiment| experiment.best().is_some());
        let is_protected = self.destination.is_replacing() || has_confirmed_winner(&self.destination.bundle);
        self.destination.publish(pending, is_protected && !(is_complete && has_best))?;
        Ok(manifest.experiment.expect("it was just set"))
    }

    fn write_trial(
        &self,
        plan: &Plan,
        Tried { request, objective, outcome }: &Tried,
        base: &Config,
        manifest: &mut Manifest,
        writer: &mut Writer<BufWriter<&mut PendingFile>>,
    ) -> Result<TrialEntry> {
        let (prepared, settings) = (plan.prepare(request).ok(), plan.published(request.point.as_ref()));
        let trial = prepared.as_ref().map_or(&plan.base, |prepared| &prepared.trial);
        let changes = match prepared {
            Some(_) => changes(base, settings_of(&trial.spec.to_published_toml()).map_err(Error::msg)?),
            None => settings.clone(),
        };
        if let Some(choice) = trial.choice.as_ref().filter(|choice| !manifest.engine.contains(choice.label())) {
            manifest.engine += &format!(" | {}", choice.label());
            trial::add_facts(&mut manifest.libraries, choice.libraries());
        }
        manifest.unrepeatable |= !trial.is_repeatable();
        let mut runs = Vec::new();
        for &seed in plan.seeds(request) {
            let job = Job { trial, seed, turn: 0, saving: Saving::Never, logs: Path::new("") };
            let ended = match (&prepared, outcome) {
                (Some(prepared), _) => self.journal.get(prepared.recipe.key(job.seeds()))?,
                (None, Outcome::Failed { reason }) => {
                    Ended { status: Status::Failed { reason: reason.clone() }, ..Ended::default() }
                }
                (None, _) => bail!("{} was run, but its spec is no longer valid", request.name),
            };
            let entry = RunEntry { id: format!("{}.{}", request.name, run_id(job.seeds())), ..ended.entry(&job) };
            writer.add_run(&entry.id, &ended.files, &job.spec().to_published_toml())?;
            trial::add_facts(&mut manifest.libraries, ended.libraries);
            runs.push(entry.id.clone());
            manifest.runs.push(entry);
        }
        let (name, objective, outcome) = (request.name.clone(), *objective, outcome.clone());
        Ok(TrialEntry { trial: Trial { name, rank: None, settings, objective, outcome }, changes, runs })
    }
}

impl Drop for Store {
    /// An empty journal would pass for work, and stand in the way of the corrected command.
    fn drop(&mut self) {
        if self.runs() == 0 && !self.folder.folder().join(TRIALS).exists() {
            let _ = fs::remove_file(self.folder.folder().join(JOURNAL));
        }
    }
}

fn has_confirmed_winner(bundle: &Path) -> bool {
    let experiment = read_bundle(bundle, |reader| Ok(reader.manifest().experiment.clone())).ok().flatten();
    experiment.is_some_and(|experiment| experiment.trials.iter().any(|entry| entry.trial.name == WINNER))
}

/// Null stands for a key that is gone.
fn changes(base: &Config, settings: Config) -> Config {
    let gone = base.keys().filter(|key| !settings.contains_key(*key));
    let mut changes: Config = gone.map(|key| (key.clone(), serde_json::Value::Null)).collect();
    changes.extend(settings.into_iter().filter(|(key, value)| base.get(key) != Some(value)));
    changes
}

/// The search and the seeds may change, since runs are found by their settings. Another spec would find none, and
/// replace the earlier work with its own.
fn check_resumable(plan: &Plan, earlier: &Earlier, bundle: &Path) -> Result<()> {
    let name = bundle.display();
    let before = earlier.spec.search.as_ref().with_context(|| format!("{name} is no search; choose another --out"))?;
    // Its checkpoints may be past the new budgets.
    let same_rounds = before.settings.halving == plan.search.settings.halving;
    ensure!(same_rounds, "cannot resume {name}: `search.halving` differs; set it back, or choose another --out");
    earlier.allows_settings(&plan.base.spec, |key| ["seeds", "gates"].contains(&key))
}
