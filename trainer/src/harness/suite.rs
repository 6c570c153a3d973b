//! `lockstep.toml`: the cases that a project checks.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use shared::compare::Options;
use wildmatch::WildMatch;

use super::Trained;
use crate::engine::choice::TorchAccess;
use crate::executor::Executor;
use crate::spec::{Override, SeedList, Spec, Work};
use crate::system::message::did_you_mean;
use crate::trial::Trial;

const FILE_NAME: &str = "lockstep.toml";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    baselines: Option<PathBuf>,
    #[serde(default)]
    against: Against,
    #[serde(default)]
    case: Vec<Entry>,
}

/// What it takes to run another revision. Paths are from the suite's folder.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Against {
    /// Run once for each side: in the revision's checkout, and in a snapshot of the working tree.
    pub build: Vec<String>,
    /// The revision's own `trainer`, for a project that changes the built-in algorithms.
    pub trainer: Option<String>,
    /// What git does not track and both sides need, such as data.
    pub link: Vec<PathBuf>,
    /// The folders that Python imports the project from, in place of those that are found.
    pub python_path: Option<Vec<PathBuf>>,
    /// The files that declare what training needs installed, in place of those that are found.
    pub dependencies: Option<Vec<PathBuf>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: Option<String>,
    spec: String,
    seeds: Option<SeedList>,
    #[serde(default)]
    set: toml::Table,
    environments: Option<Vec<String>>,
    dataset_from: Option<String>,
    metric: Option<String>,
    lower_is_better: Option<bool>,
    margin: Option<f64>,
    #[serde(default)]
    exact: bool,
}

pub struct Suite {
    pub path: PathBuf,
    pub baselines: PathBuf,
    pub against: Against,
    pub cases: Vec<Case>,
}

/// One spec on one environment.
#[derive(Clone)]
pub struct Case {
    /// It is a file name too.
    pub name: String,
    /// The name without the environment.
    family: String,
    /// A preset, or a file found from `folder`.
    pub spec: String,
    pub folder: PathBuf,
    pub overrides: Vec<Override>,
    seeds: Option<SeedList>,
    pub options: Options,
    pub baseline: PathBuf,
    pub dataset: Option<Dataset>,
}

/// What an offline algorithm learns from: the bundle of another case, which is trained anew for it.
#[derive(Clone)]
pub struct Dataset {
    source: Box<Case>,
    /// Empty until it is trained.
    folder: PathBuf,
}

impl Dataset {
    fn file_name(&self) -> String {
        format!("{}.zip", self.source.name)
    }
}

/// Which cases of which suite, for `check` and `accept`.
#[derive(clap::Args)]
#[group(skip)]
pub struct Selection {
    /// Only the cases of these names; * stands for any text [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Leave out the cases of this name; may be repeated
    #[arg(long, value_name = "NAME")]
    skip: Vec<String>,
    /// The suite [default: lockstep.toml, here or in a folder above]
    #[arg(long, value_name = "FILE")]
    suite: Option<PathBuf>,
}

impl Selection {
    pub fn is_whole(&self) -> bool {
        self.names.is_empty() && self.skip.is_empty()
    }

    /// The suite, with only the chosen cases.
    pub fn load(&self) -> Result<Suite> {
        if let Some(file) = self.names.iter().find(|name| name.ends_with(".toml")) {
            bail!("NAME chooses among a suite's cases; to use {file} as the suite, write --suite {file}");
        }
        let mut suite = Suite::read(&self.suite.clone().map_or_else(nearest_suite, Ok)?)?;
        let matches = |glob: &String, case: &Case| {
            [&case.name, &case.family].iter().any(|name| WildMatch::new(glob).matches(name))
        };
        for glob in self.names.iter().chain(&self.skip) {
            let names = || suite.cases.iter().map(|case| case.name.as_str());
            ensure!(
                suite.cases.iter().any(|case| matches(glob, case)),
                "{} has no case `{glob}`{} (it has {})",
                suite.path.display(),
                did_you_mean(glob, names()),
                shared::text::list(names())
            );
        }
        let among = |globs: &[String], case: &Case| globs.iter().any(|glob| matches(glob, case));
        suite.cases.retain(|case| (self.names.is_empty() || among(&self.names, case)) && !among(&self.skip, case));
        ensure!(!suite.cases.is_empty(), "--skip leaves no case to run");
        Ok(suite)
    }
}

/// As a relative path, so that messages and reports hold no other.
fn nearest_suite() -> Result<PathBuf> {
    let levels = std::env::current_dir()?.ancestors().count();
    let mut candidates = (0..levels).map(|up| PathBuf::from("../".repeat(up)).join(FILE_NAME));
    candidates.find(|path| path.is_file()).with_context(|| {
        format!(
            "there is no {FILE_NAME} here or in a folder above. Name one with --suite, or write one such as:\n\n\
             [[case]]\nspec = \"ppo-cartpole\"\nseeds = \"0..10\""
        )
    })
}

/// Safe on every file system and in every shell.
fn as_file_name(text: &str) -> String {
    let name = text.replace(|letter: char| !(letter.is_alphanumeric() || "-_.".contains(letter)), "_");
    name.trim_start_matches(['.', '-']).to_owned()
}

impl Suite {
    pub fn read(path: &Path) -> Result<Self> {
        let text =
            std::fs::read_to_string(path).with_context(|| format!("cannot read the suite {}", path.display()))?;
        Self::parse(&text, path).with_context(|| path.display().to_string())
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        let File { baselines, against, case } = toml::from_str(text)?;
        ensure!(!case.is_empty(), "it has no cases; begin each with a line `[[case]]`");
        let is_inside =
            |path: &PathBuf| path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(against.link.iter().all(is_inside), "`against.link` takes only paths below the suite's folder");
        let folder = path.parent().unwrap_or(Path::new(""));
        let baselines = folder.join(baselines.unwrap_or("traces".into()));
        let mut cases = Vec::new();
        for (index, entry) in case.into_iter().enumerate() {
            cases.extend(entry.cases(folder, &baselines, &cases).with_context(|| format!("case {}", index + 1))?);
        }
        // Some file systems do not tell letter cases apart.
        let mut names = BTreeSet::new();
        if let Some(case) = cases.iter().find(|case| !names.insert(case.name.to_lowercase())) {
            bail!("two cases are called `{}`; give each its own `name`", case.name);
        }
        Ok(Self { path: path.into(), baselines, against, cases })
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// The files among the baselines that belong to no case.
    pub fn stray_baselines(&self) -> BTreeSet<PathBuf> {
        let files = self.baselines.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let files = files.filter(|path| path.extension().is_some_and(|kind| kind == "toml"));
        files.filter(|path| self.cases.iter().all(|case| case.baseline != *path)).collect()
    }
}

impl Entry {
    fn cases(self, folder: &Path, baselines: &Path, above: &[Case]) -> Result<Vec<Case>> {
        let dataset = |name: &String| {
            let source = above.iter().find(|case| case.name == *name).cloned().map(Box::new);
            let source = source.with_context(|| format!("`dataset_from`: no case above it is called `{name}`"))?;
            anyhow::Ok(Dataset { source, folder: PathBuf::new() })
        };
        let dataset = self.dataset_from.as_ref().map(dataset).transpose()?;
        let stem = Path::new(&self.spec).file_stem().unwrap_or_default().to_string_lossy();
        let family = self.name.unwrap_or_else(|| as_file_name(&stem));
        let is_usable = !family.is_empty() && family == as_file_name(&family);
        ensure!(is_usable, "the name `{family}` is a file name too, so use letters, digits, `-`, `_` and `.`");
        let Self { metric, lower_is_better, margin, exact, .. } = self;
        let options = Options { metric, lower_is_better, margin, exact, ..Options::default() };
        options.validate()?;
        let case = |environment: Option<&String>| {
            let name = environment.map_or(family.clone(), |name| format!("{family}-{}", as_file_name(name)));
            let environment = environment.map(|name| Override::new("env", name.as_str()));
            Case {
                baseline: baselines.join(format!("{name}.toml")),
                name,
                family: family.clone(),
                spec: self.spec.clone(),
                folder: folder.into(),
                overrides: Override::all_in(&self.set).into_iter().chain(environment).collect(),
                seeds: self.seeds.clone(),
                options: options.clone(),
                dataset: dataset.clone(),
            }
        };
        match &self.environments {
            None => Ok(vec![case(None)]),
            Some(names) if names.is_empty() => bail!("`environments` is empty; leave it out to use the spec's"),
            Some(names) => Ok(names.iter().map(Some).map(case).collect()),
        }
    }
}

impl Case {
    /// For the given seeds, else the case's, else the spec's, else seed 0: a drawn seed would match no baseline.
    pub fn load(&self, seeds: Option<&[u64]>) -> Result<Spec> {
        let seeds = seeds.or(self.seeds.as_ref().map(|list| &list.0[..]));
        let seeds = seeds.map(toml::Value::try_from).transpose()?.map(|seeds| Override::new("seeds", seeds));
        let overrides: Vec<Override> = self.overrides.iter().cloned().chain(seeds).collect();
        let mut spec = Spec::load(&self.spec, &self.folder, &overrides)?;
        if spec.seeds.is_empty() {
            spec.seeds.push(0);
        }
        if let (Some(dataset), Work::Training(training)) = (&self.dataset, &mut spec.work) {
            // Only the file's name is a setting, so the baseline does not depend on where the check ran.
            (training.offline.folder, training.offline.dataset) = (dataset.folder.clone(), dataset.file_name().into());
        }
        Ok(spec)
    }

    pub fn dataset_path(&self) -> Option<PathBuf> {
        self.dataset.as_ref().map(|dataset| dataset.folder.join(dataset.file_name()))
    }

    /// The case once it can run: its dataset, if another case makes one, is trained into `folder`.
    pub fn prepared(&self, folder: &Path, torch: TorchAccess, executor: &Executor) -> Result<Self> {
        let mut case = self.clone();
        if let Some(dataset) = &mut case.dataset {
            dataset.folder = folder.join("dataset");
            let train = || {
                let trial = dataset.source.prepared(&dataset.folder, torch, executor)?.trial(torch)?;
                let bundle = dataset.folder.join(dataset.file_name());
                let trained = Trained::new(&trial, &bundle, &dataset.folder.join("logs"), executor)?;
                trained.failure().map_or(Ok(()), |failure| bail!("{failure}"))
            };
            train().with_context(|| format!("cannot make its dataset with {}", dataset.source.name))?;
        }
        Ok(case)
    }

    /// Its own trial, and those that make its dataset.
    pub fn trials(&self, torch: TorchAccess) -> impl Iterator<Item = Result<Trial>> {
        let chain = std::iter::successors(Some(self), |case| case.dataset.as_ref().map(|dataset| &*dataset.source));
        chain.map(move |case| case.trial(torch))
    }

    pub fn trial(&self, torch: TorchAccess) -> Result<Trial> {
        Trial::resolve(self.load(None)?, torch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::presets;

    fn parse(text: &str) -> Result<Suite> {
        Suite::parse(text, Path::new(FILE_NAME))
    }

    #[test]
    fn every_preset_has_a_case_in_the_projects_suite() {
        let suite = parse(include_str!("../../../lockstep.toml")).unwrap();
        for preset in presets::ALL {
            assert!(suite.cases.iter().any(|case| case.spec == preset.name), "lockstep.toml lacks {}", preset.name);
        }
    }

    #[test]
    fn each_environment_is_a_case_with_a_safe_name() {
        let suite = parse("[[case]]\nspec = 'specs/my ppo.toml'\nenvironments = ['ALE/Pong-v5', '../up']").unwrap();
        let baselines: Vec<_> = suite.cases.iter().map(|case| case.baseline.to_str().unwrap()).collect();
        assert_eq!(baselines, ["traces/my_ppo-ALE_Pong-v5.toml", "traces/my_ppo-_up.toml"]);
    }

    #[test]
    fn a_bad_suite_is_refused_with_the_reason() {
        for (text, reason) in [
            ("", "no cases"),
            ("[[case]]\nspec = 'a'\nsteps = 5", "line 3"),
            ("[[case]]\nspec = 'a'\nname = '../a'", "file name"),
            ("[[case]]\nspec = 'a'\n[[case]]\nspec = 'b/A.toml'", "two cases are called `A`"),
            ("[[case]]\nspec = 'a'\nseeds = 10", "a seed or a count"),
            ("[[case]]\nspec = 'a'\nenvironments = []", "is empty"),
            ("[[case]]\nspec = 'a'\ndataset_from = 'a'", "no case above it"),
            ("[[case]]\nspec = 'a'\nmargin = -1", "zero or more"),
            ("against.link = ['../data']\n[[case]]\nspec = 'a'", "below the suite's folder"),
        ] {
            let error = format!("{:#}", parse(text).err().unwrap());
            assert!(error.contains(reason), "{error}");
        }
    }
}
