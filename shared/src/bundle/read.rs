//! Reading a bundle, zipped or not.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{CACHE, CACHED, EVAL_EVENTS, FINGERPRINTS, FORMAT, MANIFEST, SPEC, TRACE, TRAIN_EVENTS, WORKERS};
use super::{HPARAMS_EVENTS, Manifest, RunEntry, cache, run_file, tables};
use crate::experiment::{Experiment, Membership, Outcome, TrialEntry};
use crate::finding::Code;
use crate::gate;
use crate::load::{self, Context, Entry, Error, Note, Source, limits};
use crate::run::{Config, Facts, Run, Seeding, Status, Worker};
use crate::series::Series;
use crate::sorting::CollectByInsertion;
use crate::text::shorten;

pub struct Reader<'a> {
    /// By name within the bundle.
    files: BTreeMap<String, Entry<'a>>,
    manifest: Manifest,
}

/// What tells our manifest, of any format, from another tool's.
#[derive(Default, Deserialize)]
struct Outline {
    format: Option<u64>,
    version: Option<String>,
    runs: Option<IgnoredAny>,
    numerics: Option<IgnoredAny>,
}

impl<'a> Reader<'a> {
    /// Opens a zipped bundle. Only its directory and manifest are read.
    pub fn open(zip: &'a dyn Source) -> Result<Self, Error> {
        Self::find(&load::unzip(zip, &Entry::new(zip))?, "")?.ok_or(Error::NotABundle)
    }

    /// The bundle whose files' names begin with `prefix`, or `None` if the manifest there is another tool's.
    pub(crate) fn find(entries: &[Entry<'a>], prefix: &str) -> Result<Option<Self>, Error> {
        let within = |entry: &Entry<'a>| Some((entry.name.strip_prefix(prefix)?.to_owned(), entry.clone()));
        let files: BTreeMap<_, _> = entries.iter().filter_map(within).collect_by_insertion();
        let Some(manifest) = files.get(MANIFEST) else { return Ok(None) };
        let bytes = manifest.read(limits::MANIFEST_BYTES)?;
        let Outline { format, version, runs, numerics } = serde_json::from_slice(&bytes).unwrap_or_default();
        if format.is_none_or(|_| runs.is_none() && numerics.is_none()) && !files.contains_key(SPEC) {
            return Ok(None);
        }
        if let Some(format) = format.filter(|&format| format > FORMAT.into()) {
            return Err(Error::NewerFormat { format, version: shorten(version.as_deref().unwrap_or("?"), 40).into() });
        }
        if limits::bulk(&bytes, b"{[") > limits::MANIFEST_VALUES {
            return Err(Error::limit(limits::MANIFEST_VALUES, "values in a manifest", "bundle fewer runs together"));
        }
        let manifest: Manifest = serde_json::from_slice(&bytes).map_err(|error| Error::in_bundle(MANIFEST, error))?;
        if let Some(run) = manifest.runs.iter().find(|run| !super::is_plain_name(&run.id)) {
            return Err(Error::in_bundle(MANIFEST, format!("`{}` cannot name a run", run.id)));
        }
        let mut ids = BTreeSet::new();
        if let Some(run) = manifest.runs.iter().find(|run| !ids.insert(&run.id)) {
            return Err(Error::in_bundle(MANIFEST, format!("it lists `{}` twice", run.id)));
        }
        Ok(Some(Self { files, manifest }))
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The text of `spec.toml`.
    pub fn spec(&self) -> Result<String, Error> {
        String::from_utf8(self.read(SPEC, limits::SETTINGS_BYTES)?).map_err(|error| Error::in_bundle(SPEC, error))
    }

    /// A file of a run's folder, such as `model.safetensors`.
    pub fn attachment(&self, run_id: &str, name: &str) -> Result<Vec<u8>, Error> {
        self.read(&run_file(run_id, name), limits::ATTACHMENT_BYTES)
    }

    /// The files that [`super::RunFiles::attachments`] gave a run.
    pub fn attachments(&self, run_id: &str) -> Result<Vec<(String, Vec<u8>)>, Error> {
        let is_attachment =
            |name: &&str| !name.contains('/') && ![TRACE, FINGERPRINTS, CACHE, HPARAMS_EVENTS].contains(name);
        let prefix = run_file(run_id, "");
        self.below(&prefix)
            .filter(is_attachment)
            .map(|name| Ok((name.into(), self.attachment(run_id, name)?)))
            .collect()
    }

    /// The rest of each name that begins so.
    fn below<'s>(&'s self, prefix: &'s str) -> impl Iterator<Item = &'s str> {
        self.files.range(prefix.to_owned()..).map_while(move |(name, _)| name.strip_prefix(prefix))
    }

    pub fn has_attachment(&self, run_id: &str, name: &str) -> bool {
        self.files.contains_key(&run_file(run_id, name))
    }

    fn read(&self, name: &str, limit: u64) -> Result<Vec<u8>, Error> {
        let entry = self.files.get(name).ok_or_else(|| Error::in_bundle(name, "it is missing"))?;
        entry.read(limit).map_err(|error| match error {
            Error::Io(cause) => Error::in_bundle(name, cause),
            refusal => refusal,
        })
    }

    /// Every run that the manifest lists, named by its id.
    pub(crate) fn runs(&self, context: &Context) -> Result<Vec<Run>, Error> {
        self.read_runs(&Vec::from_iter(&self.manifest.runs), context)
    }

    /// Some of the runs that the manifest lists.
    pub fn load(&self, entries: &[&RunEntry]) -> Result<Vec<Run>, Error> {
        let mut runs = self.read_runs(entries, &Context::new(&load::Options::default(), &|_, _| {}))?;
        runs.iter_mut().for_each(Run::sign_findings);
        runs.iter_mut().for_each(crate::redaction::redact_run);
        Ok(runs)
    }

    fn read_runs(&self, entries: &[&RunEntry], context: &Context) -> Result<Vec<Run>, Error> {
        let spec = self.spec()?;
        let config = super::settings_of(&spec).map_err(|error| Error::in_bundle(SPEC, error))?;
        let gates = gate::from_toml(&spec).map_err(|error| Error::in_bundle(SPEC, error.message()))?;
        let facts = self.code().into_iter().chain(self.manifest.libraries.clone());
        let texts =
            facts.map(|(name, value)| name + &value).chain([self.manifest.platform.clone() + &self.manifest.engine]);
        let each: usize =
            texts.chain(gates.iter().map(|gate| format!("{gate:?}"))).map(|text| limits::text_weight(&text)).sum();
        context.spend_runs(entries.len(), limits::weight(&config) + self.manifest.libraries.len() + each)?;
        let mut trials = BTreeMap::new();
        if let Some(Experiment { objective, trials: all, .. }) = &self.manifest.experiment {
            trials.extend(all.iter().flat_map(|trial| trial.runs.iter().map(move |id| (id, (objective, trial)))));
        }
        let run = |entry: &&RunEntry| {
            let Some(&(objective, listed @ TrialEntry { trial, changes, .. })) = trials.get(&entry.id) else {
                return Ok(Run { gates: gates.clone(), ..self.run(entry, &config, context)? });
            };
            let reason = if let Outcome::Failed { reason } = &trial.outcome { reason } else { "" };
            let texts: usize = [&objective.series, &trial.name, reason].map(limits::text_weight).iter().sum();
            context.spend_settings(limits::weight(changes.iter().chain(&trial.settings)) + 2 * texts)?;
            let config = listed.applied_to(&config);
            let membership = Membership { objective: objective.clone(), trial: trial.clone() };
            // Trials share their seeds, so two experiments are compared trial by trial.
            let task = Some(trial.name.clone());
            Ok(Run { task, experiment: Some(membership.into()), ..self.run(entry, &config, context)? })
        };
        let needed = entries.iter().flat_map(|entry| [FINGERPRINTS, CACHE].map(|name| run_file(&entry.id, name)));
        Entry::expect(&needed.filter_map(|name| self.files.get(&name)).collect::<Vec<_>>());
        context.map(entries, run).into_iter().collect()
    }

    fn run(&self, entry: &RunEntry, config: &Config, context: &Context) -> Result<Run, Error> {
        let mut run = Run {
            name: entry.id.clone(),
            task: config.get("env").and_then(|env| env.as_str()).map(String::from),
            seeding: Seeding::Seeded(entry.seeds),
            seed_source: Some(MANIFEST.into()),
            config: config.clone(),
            config_sources: vec![SPEC.into()],
            open_ended: config.contains_key("command"),
            unrepeatable: self.manifest.unrepeatable,
            code: self.code(),
            platform: self.platform(entry),
            ..Run::default()
        };
        let mut notes = Vec::new();
        if self.has_attachment(&entry.id, TRACE) {
            run.status = entry.status.clone();
            run.series = match self.cached_series(&entry.id, context)? {
                Some(series) => series,
                None => self.traced_series(&entry.id, context, &mut notes)?,
            };
            let fingerprints = self.table(&entry.id, FINGERPRINTS, &mut notes, |file| {
                // A row is as large as two points.
                context
                    .spend_points(2 * file.iter().filter(|&&byte| byte == b'\n').count())
                    .map(|()| tables::read_fingerprints(file))
            });
            run.fingerprints = fingerprints?;
            run.workers = self.workers(&entry.id, context, &mut notes)?;
        } else {
            let message = format!("the manifest lists this run, but {} is missing", run_file(&entry.id, TRACE));
            run.status = match &entry.status {
                Status::Failed { .. } => entry.status.clone(),
                _ => Status::Failed { reason: "it is listed in the bundle but absent from it".into() },
            };
            notes.push(Note::new(Code::Incomplete, message, "Copy the whole bundle again, or train this seed again."));
        }
        let timing: BTreeSet<&String> = entry.timing_series.iter().collect_by_insertion();
        run.sort_series();
        for all in run.all_series_mut() {
            all.retain(|series| !series.is_empty());
            all.dedup_by(|one, other| one.name == other.name);
            all.iter_mut().for_each(|series| series.timing = timing.contains(&series.name));
        }
        run.findings = notes.into_iter().map(Note::into_finding).collect();
        if let Some(logged) = entry.logged.clone() {
            logged.add_to(&mut run);
        }
        Ok(run)
    }

    fn workers(&self, id: &str, context: &Context, notes: &mut Vec<Note>) -> Result<Vec<Worker>, Error> {
        let prefix = run_file(id, WORKERS);
        let files = self.below(&prefix);
        let worker = |name: &str| {
            let file = format!("{WORKERS}{name}/{TRACE}");
            Ok(Worker {
                name: name.into(),
                series: self.table(id, &file, notes, |file| tables::read_trace(file, context))?,
            })
        };
        files.filter_map(|file| file.strip_suffix(TRACE)?.strip_suffix('/')).map(worker).collect()
    }

    /// Only a zip's directory has the CRCs that tell whether the cache is current.
    fn cached_series(&self, id: &str, context: &Context) -> Result<Option<Vec<Series>>, Error> {
        let sources = CACHED.map(|name| self.files.get(&run_file(id, name)).and_then(Entry::crc));
        match sources[0].and_then(|_| self.read(&run_file(id, CACHE), limits::TABLE_BYTES).ok()) {
            Some(file) => cache::decode(&file, sources, context),
            None => Ok(None),
        }
    }

    fn traced_series(&self, id: &str, context: &Context, notes: &mut Vec<Note>) -> Result<Vec<Series>, Error> {
        let mut all = self.table(id, TRACE, notes, |file| tables::read_trace(file, context))?;
        let mut clocked = BTreeMap::new();
        for events in [TRAIN_EVENTS, EVAL_EVENTS].iter().filter_map(|name| self.files.get(&run_file(id, name))) {
            // The values are the trace's, so damage here costs wall times and nothing else.
            let series = load::read_events(events, &context.apart()).map(|log| log.series).unwrap_or_default();
            clocked.extend(series.into_iter().map(|series| (series.name.clone(), series)));
        }
        for series in &mut all {
            if let Some(clocked) = clocked.remove(&series.name).filter(|clocked| clocked.steps == series.steps) {
                series.wall_times = clocked.wall_times;
            }
        }
        Ok(all)
    }

    /// Damage to one of a run's tables is a finding, so that the other runs still load.
    fn table<T: Default>(
        &self,
        id: &str,
        name: &str,
        notes: &mut Vec<Note>,
        parse: impl Fn(&[u8]) -> Result<tables::Sound<T>, Error>,
    ) -> Result<T, Error> {
        let name = run_file(id, name);
        let (content, damage) = match self.read(&name, limits::TABLE_BYTES) {
            Ok(file) => {
                let tables::Sound { content, damage } = parse(&file)?;
                (content, damage.map(|offset| format!("{name} is cut or damaged at byte {offset}")))
            }
            Err(Error::Bundle { cause, .. }) => (T::default(), Some(format!("{name} cannot be read: {cause}"))),
            Err(refusal) => return Err(refusal),
        };
        notes.extend(damage.map(Note::damaged));
        Ok(content)
    }

    fn code(&self) -> Facts {
        let Manifest { version, numerics, git, .. } = &self.manifest;
        let mut code = Facts::from([("version".into(), version.clone()), ("numerics".into(), numerics.to_string())]);
        if let Some(git) = git {
            code.extend([("commit".into(), git.commit.clone()), ("dirty".into(), git.dirty.to_string())]);
        }
        // Each run of an external command records its own digest.
        let project = self.manifest.sources.get("project").filter(|_| self.manifest.engine != "command");
        code.extend(project.map(|digest| ("sources".into(), digest.clone())));
        code
    }

    fn platform(&self, entry: &RunEntry) -> Facts {
        let Manifest { platform, engine, libraries, .. } = &self.manifest;
        let own = [("platform", platform), ("engine", engine), ("device", &entry.device)];
        libraries.clone().into_iter().chain(own.map(|(name, value)| (name.into(), value.clone()))).collect()
    }
}
