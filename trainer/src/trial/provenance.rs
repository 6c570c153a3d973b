//! What a bundle records about the code and the platform that made it.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use shared::bundle::{FORMAT, Git, Manifest};
use shared::run::Facts;

use super::Trial;
use crate::spec::{Launch, Spec, Work};
use crate::system::project_files::compute_code_digest;
use crate::training::NUMERICS;

pub const PROCESSOR_KEY: &str = "processor";
/// The keys of [`Manifest::sources`].
pub const PROJECT_SOURCES: &str = "project";
pub const TRAINER_SOURCES: &str = "trainer";

/// The processor's model, where the system tells.
static PROCESSOR: LazyLock<Option<String>> = LazyLock::new(|| {
    let facts = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    let fact = |name| facts.lines().find_map(|line| line.split_once(':').filter(|(key, _)| key.trim() == name));
    let parts: Vec<&str> = ["model name", "cpu family", "model", "CPU part"]
        .into_iter()
        .filter_map(fact)
        .map(|(_, value)| value.trim())
        .collect();
    Some(parts.join(" / "))
});

/// Other numerical libraries pick their kernels by the processor, and their last bits follow.
pub fn processor(trial: &Trial) -> Option<(String, String)> {
    PROCESSOR.clone().filter(|_| !trial.is_portable()).map(|model| (PROCESSOR_KEY.into(), model))
}

/// Adds what one run found. Where runs disagree, as on a mixed cluster, every value is kept, in a fixed order.
pub fn add_facts(facts: &mut Facts, more: Facts) {
    const BETWEEN: &str = " | ";
    for (name, value) in more {
        let known = facts.entry(name).or_insert_with(|| value.clone());
        let all: BTreeSet<&str> = known.split(BETWEEN).chain(value.split(BETWEEN)).collect();
        *known = Vec::from_iter(all).join(BETWEEN);
    }
}

/// Whether the spec runs the user's code: a command, or the module of a Gymnasium environment.
pub fn runs_project_code(spec: &Spec) -> bool {
    !matches!(&spec.work, Work::Training(training) if !training.env.contains(':'))
}

/// The digest of the user's code, if the spec runs any.
pub fn compute_project_digest(spec: &Spec) -> Option<String> {
    let (directory, arguments) = match &spec.work {
        _ if !runs_project_code(spec) => return None,
        Work::Command(command) => {
            (&*command.folder, command.words(&Launch { seeds: spec.streams(0), out: "".as_ref(), turn: 0 }))
        }
        Work::Training(training) => (training.recipe().folder, Vec::new()),
    };
    compute_code_digest(directory, &spec.name, &arguments)
}

/// The digests of all the code that the spec runs.
pub fn compute_sources(spec: &Spec) -> Facts {
    let trainer = matches!(spec.work, Work::Training(_)).then(|| env!("LOCKSTEP_SOURCES").to_owned());
    let digests = [(PROJECT_SOURCES, compute_project_digest(spec)), (TRAINER_SOURCES, trainer)];
    digests.into_iter().filter_map(|(key, digest)| Some((key.to_owned(), digest?))).collect()
}

/// The manifest, as yet without runs.
pub fn manifest(trial: &Trial) -> Manifest {
    let mut libraries = trial.choice.as_ref().map_or_else(Facts::new, |choice| choice.libraries());
    // The code that trains is this binary for a built-in algorithm, and the user's for a command.
    let git = match &trial.spec.work {
        Work::Training(training) => {
            let maker = if training.gymnasium.is_some() { "Gymnasium" } else { "built in" };
            libraries.insert("environment".into(), format!("{} ({maker})", training.env));
            option_env!("LOCKSTEP_COMMIT")
                .map(|commit| Git { commit: commit.into(), dirty: option_env!("LOCKSTEP_DIRTY").is_some() })
        }
        Work::Command(command) => {
            crate::system::git::state(&command.folder).map(|(commit, dirty)| Git { commit, dirty })
        }
    };
    Manifest {
        format: FORMAT,
        version: env!("CARGO_PKG_VERSION").into(),
        numerics: NUMERICS,
        git,
        sources: compute_sources(&trial.spec),
        platform: format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH),
        engine: trial.choice.as_ref().map_or("command", |choice| choice.label()).into(),
        libraries,
        unrepeatable: !trial.is_repeatable(),
        runs: Vec::new(),
        experiment: None,
    }
}
