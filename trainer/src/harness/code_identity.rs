//! The code that a check on Slurm began with, so that `check --resume` takes over no task of other code.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::revision::resolve_commit;
use super::suite::Suite;
use crate::system::output;
use crate::system::project_files::compute_code_digest;
use crate::trial::compute_sources;

const FILE_NAME: &str = "code.json";

#[derive(Serialize, Deserialize)]
pub struct CodeIdentity {
    /// That of `--against`.
    commit: Option<String>,
    digests: BTreeSet<String>,
}

impl CodeIdentity {
    pub fn compute(suite: &Suite, against: Option<&str>) -> Result<Self> {
        let commit = against.map(|name| resolve_commit(name, suite)).transpose()?.map(|(_, commit)| commit);
        let specs = suite.cases.iter().filter_map(|case| case.load(None).ok());
        let mut digests: BTreeSet<String> = specs.flat_map(|spec| compute_sources(&spec).into_values()).collect();
        // A build step can make any file of the repository part of any case.
        if commit.is_some() && !suite.against.build.is_empty() {
            digests.extend(compute_code_digest(suite.folder(), "", &[]));
        }
        Ok(Self { commit, digests })
    }

    pub fn save(&self, tasks_directory: &Path) -> Result<()> {
        output::write_file(&tasks_directory.join(FILE_NAME), &serde_json::to_vec(self)?)
    }

    /// Call it before the executor starts, which cancels its tasks on any later error.
    pub fn ensure_matches(&self, tasks_directory: &Path) -> Result<()> {
        let bytes = std::fs::read(tasks_directory.join(FILE_NAME)).unwrap_or_default();
        let Ok(earlier) = serde_json::from_slice::<Self>(&bytes) else { return Ok(()) };
        let (directory, remedy) = (tasks_directory.display(), "or replace --resume with --force to cancel them");
        ensure!(
            earlier.commit == self.commit,
            "the tasks in {directory} are of a check against {}; repeat that check, {remedy}",
            earlier.commit.as_deref().unwrap_or("the stored baselines")
        );
        ensure!(
            self.digests.is_subset(&earlier.digests),
            "the code has changed since the tasks in {directory} were submitted; restore it, {remedy}"
        );
        Ok(())
    }
}
