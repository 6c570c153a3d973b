//! Specs: what to train, under which seeds, and what it must achieve.

/// Declares tables of settings, which refuse other keys. Each key has its meaning as users read it, its type, its
/// default and perhaps its range. One that may be unset has an example.
macro_rules! settings {
    ($(pub struct $name:ident in $table:literal {$(
        #[doc = $meaning:literal]
        $(#[example = $example:literal])?
        $field:ident: $kind:ty = $default:expr $(=> $least:literal..=$most:expr)?,
    )*})*) => {$(
        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
        #[serde(default, deny_unknown_fields, expecting = "a table")]
        pub struct $name {
            $(pub $field: $kind,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl $name {
            pub(super) const KEYS: &[super::keys::Key] = &[$(
                super::keys::Key::new(concat!($table, ".", stringify!($field)), $meaning)
                    $(.example($example))?
                    $(.within($least as f64, $most as f64))?,
            )*];
        }
    )*};
}

mod algorithms;
mod command;
mod document;
mod keys;
mod limits;
mod mode;
mod multitask;
pub mod presets;
mod range;
mod search;
mod secrets;
mod seeds;
#[cfg(test)]
pub mod tests;
mod training;

use std::path::Path;

pub use algorithms::{AlgorithmName, ReplaySettings, Source};
use anyhow::{Context, Result, bail};
pub use command::{Command, Launch};
pub use document::{Document, Override};
use document::{Fault, flatten};
pub use keys::commented;
pub use mode::Mode;
pub use multitask::{Sharing, SplittingSettings};
pub use range::Range;
pub use search::{MOST_SEARCH_RUNS, Method, Search, SearchSettings, look_up};
pub use seeds::{SeedList, Seeding};
use serde::{Deserialize, Serialize};
use shared::gate::{Gate, Rule};
use shared::run::{Config, Seeds};
use toml::Table;
pub use training::{Network, Schedule, Training, WorkerMode};

use crate::system::message::did_you_mean;
use crate::system::privacy;

/// What produces a run.
#[derive(Clone, Debug)]
pub enum Work {
    Training(Box<Training>),
    Command(Command),
}

#[derive(Clone, Debug)]
pub struct Spec {
    /// The preset's name, or the file's without its extension.
    pub name: String,
    /// Empty until they are given or drawn.
    pub seeds: Vec<u64>,
    pub seeding: Seeding,
    pub gates: Vec<Gate>,
    pub work: Work,
    /// Only `trainer search` acts on it, so it is not among the settings.
    pub search: Option<Search>,
    /// The keys of the work as the user gave them, with no defaults.
    pub written: Table,
}

/// The keys that every kind of work has.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Common {
    seed: Option<u64>,
    seeds: Option<SeedList>,
    #[serde(skip_serializing_if = "Seeding::is_empty")]
    seeding: Seeding,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    gates: Vec<Gate>,
    search: Option<Table>,
}

const COMMON_KEYS: [&str; 5] = ["seed", "seeds", "seeding", "gates", "search"];

impl Work {
    fn from_table(table: Table, folder: &Path) -> Result<Self, Fault> {
        Ok(match table.contains_key("command") {
            true => Self::Command(Command::from_table(table, folder)?),
            false => Self::Training(Box::new(Training::from_table(table, folder)?)),
        })
    }

    fn folder(&self) -> &Path {
        match self {
            Self::Training(training) => training.recipe().folder,
            Self::Command(command) => &command.folder,
        }
    }
}

impl Spec {
    /// `source` is a preset's name, or a TOML or JSON file found from `folder`.
    pub fn load(source: &str, folder: &Path, overrides: &[Override]) -> Result<Self> {
        let path = folder.join(source);
        // An extension-less file or a folder of results may well be named after the preset that made it.
        if let Some(preset) = presets::find(source) {
            let mut spec =
                Self::parse(source, &Document::toml(format!("preset {source}"), preset.text), folder, overrides)?;
            presets::keep_gates_that_hold(&mut spec, overrides);
            return Ok(spec);
        }
        if !path.exists() {
            let hint = did_you_mean(source, presets::ALL.iter().map(|preset| preset.name));
            bail!("{} is neither a file nor a preset{hint} (`trainer presets` lists them)", path.display());
        }
        let name = path.file_stem().context("a spec is a file")?.to_string_lossy();
        let mut spec = Self::parse(&name, &Document::read(&path)?, path.parent().unwrap_or(folder), overrides)?;
        spec.check_secrets_present(&path)?;
        // A path is found from where it was written.
        if let Work::Training(training) = &mut spec.work
            && overrides.iter().any(|change| change.key.starts_with("offline"))
        {
            training.offline.folder = folder.into();
        }
        Ok(spec)
    }

    /// A command runs in `folder`.
    pub fn parse(name: &str, document: &Document, folder: &Path, overrides: &[Override]) -> Result<Self> {
        let table = document.table(overrides)?;
        Self::from_table(name, table, folder).map_err(|fault| document.locate(fault, overrides))
    }

    fn from_table(name: &str, table: Table, folder: &Path) -> Result<Self, Fault> {
        let (common, rest): (Table, Table) =
            table.into_iter().partition(|(key, _)| COMMON_KEYS.contains(&key.as_str()));
        let Common { seed, seeds, seeding, gates, search } = document::typed(common)?;
        let seeds = match (seed, seeds) {
            (Some(_), Some(_)) => return Err(Fault::new("seed", "give `seed` or `seeds`, not both")),
            (_, Some(list)) => list.0,
            (seed, None) => Vec::from_iter(seed),
        };
        let work = Work::from_table(rest.clone(), folder)?;
        let stops = |gate: &Gate| matches!(&gate.rule, Rule::Average(average) if average.stop);
        if matches!(&work, Work::Training(training) if training.meta.is_some()) && gates.iter().any(stops) {
            return Err(Fault::new(
                "gates",
                "a gate that stops could end the run before its meta-test; leave out `stop`",
            ));
        }
        let mut spec = Self { name: name.into(), seeds, seeding, gates, work, search: None, written: rest };
        spec.register_secrets();
        spec.check_seeds(&spec.seeds)?;
        spec.search = search.map(|search| Search::new(search, &spec.to_table())).transpose()?;
        Ok(spec)
    }

    /// This spec with other values for some keys of its work, and with no search.
    pub fn vary(&self, overrides: &[Override]) -> Result<Self> {
        let written = document::changed(self.written.clone(), overrides)?;
        let mut work = Work::from_table(written.clone(), self.work.folder())?;
        if let (Work::Training(now), Work::Training(before)) = (&mut work, &self.work) {
            now.offline.folder.clone_from(&before.offline.folder);
        }
        let spec = Self { work, written, ..self.with_seeds(self.seeds.clone()) };
        spec.register_secrets();
        Ok(spec)
    }

    /// This spec with other seeds, and with no search.
    pub fn with_seeds(&self, seeds: Vec<u64>) -> Self {
        let (name, gates, written) = (self.name.clone(), self.gates.clone(), self.written.clone());
        Self { name, seeds, seeding: self.seeding, gates, work: self.work.clone(), search: None, written }
    }

    /// The folder that its command, dataset or environment's module is found from, if it has any of them.
    pub fn home(&self) -> Option<&Path> {
        match &self.work {
            Work::Training(training) if training.algorithm.source() == Source::Dataset => {
                Some(&training.offline.folder)
            }
            Work::Training(training) if !training.env.contains(':') => None,
            work => Some(work.folder()),
        }
    }

    /// Keeps the importance schedule of the work that this spec resumes, which a new budget would otherwise stretch.
    pub fn inherit_importance_steps(&mut self, earlier: &Self) {
        if let (Work::Training(now), Work::Training(before)) = (&mut self.work, &earlier.work)
            && look_up(&self.written, training::IMPORTANCE_STEPS).is_none()
            && now.replay.prioritized
            && now.replay.importance_steps != before.replay.importance_steps
        {
            now.replay.importance_steps = before.replay.importance_steps;
            eprintln!(
                "`{}` stays {}, as in the resumed runs.",
                training::IMPORTANCE_STEPS,
                now.replay.importance_steps
            );
        }
    }

    pub fn keep_only_time_limits(&mut self) {
        self.gates.retain(|gate| gate.max_seconds().is_some());
    }

    pub fn check_seeds(&self, seeds: &[u64]) -> Result<(), Fault> {
        if seeds.len() > 1 && self.seeding.agent.is_some() && self.seeding.environment.is_some() {
            return Err(Fault::new("seeding", "with both streams fixed, every seed is the same run; give one seed"));
        }
        match &self.work {
            Work::Command(command) => command.check_seeds(seeds, self.seeding),
            Work::Training(_) => Ok(()),
        }
    }

    /// Draws a seed if there is none, and returns it.
    pub fn draw_missing_seed(&mut self) -> Result<Option<u64>> {
        if !self.seeds.is_empty() {
            return Ok(None);
        }
        self.seeds.push(crate::numerics::random::draw_seed()? / self.seed_spacing());
        Ok(self.seeds.first().copied())
    }

    fn seed_spacing(&self) -> u64 {
        match &self.work {
            Work::Command(command) => command.seed_spacing,
            Work::Training(_) => 1,
        }
    }

    /// The base seeds that the run of one listed seed really gets.
    pub fn streams(&self, seed: u64) -> Seeds {
        let spaced = |seed: u64| seed * self.seed_spacing();
        let environment = self.seeding.environment.unwrap_or(seed);
        Seeds {
            run: spaced(seed),
            agent: spaced(self.seeding.agent.unwrap_or(seed)),
            environment: spaced(environment),
            evaluation: spaced(self.seeding.evaluation.unwrap_or(environment)),
        }
    }

    /// Every setting, defaults and secrets included.
    pub fn to_table(&self) -> Table {
        self.beside_common(match &self.work {
            Work::Training(training) => training.to_table(),
            Work::Command(command) => Table::try_from(command).expect("every value came from TOML"),
        })
    }

    fn beside_common(&self, work: Table) -> Table {
        let seeds = (!self.seeds.is_empty()).then(|| SeedList(self.seeds.clone()));
        let common = Common { seeds, seeding: self.seeding, gates: self.gates.clone(), ..Common::default() };
        work.into_iter().chain(Table::try_from(common).expect("every value came from TOML")).collect()
    }

    /// Only the keys that the user gave, with secrets redacted.
    pub fn to_short_toml(&self) -> String {
        let mut table = self.beside_common(self.written.clone());
        self.work.redact_table(&mut table);
        table.to_string()
    }

    /// Every setting, with secrets redacted.
    pub fn to_toml(&self) -> String {
        self.to_redacted_table().to_string()
    }

    /// What it says of how each run learns, by dotted key.
    pub fn settings(&self) -> Result<Config> {
        shared::bundle::settings_of(&self.to_toml()).map_err(anyhow::Error::msg)
    }

    /// As a bundle holds it: without secrets, absolute paths, or the names of the host and the user.
    pub fn to_published_toml(&self) -> String {
        let mut table = self.to_redacted_table();
        let free_text = table.iter_mut().filter(|(key, _)| self.work.has_free_text(key));
        free_text.for_each(|(_, value)| privacy::scrub_toml(value));
        table.to_string()
    }

    /// The settings, by dotted key, with a value in `self` other than in `earlier`: the earlier value, then ours.
    /// A changed secret is not a change.
    pub fn changes_since(&self, earlier: &Self) -> Vec<(String, String, String)> {
        let (before, now) = (flatten(&earlier.to_redacted_table()), flatten(&self.to_redacted_table()));
        let keys: std::collections::BTreeSet<&String> = before.keys().chain(now.keys()).collect();
        let show = |value: Option<&toml::Value>| value.map_or("unset".into(), ToString::to_string);
        let changed = keys.into_iter().filter(|&key| before.get(key) != now.get(key));
        changed.map(|key| (key.clone(), show(before.get(key)), show(now.get(key)))).collect()
    }
}
