//! Where `trainer run` puts its bundle, and what it does about work that is there already.

use std::collections::HashSet;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use shared::bundle::Manifest;
use shared::experiment::{START, WINNER};
use shared::run::{Facts, Status};

use super::earlier::unpack_checkpoints;
use super::reuse::ReusedRuns;
use super::{Earlier, Workplace};
use crate::executor::{Executor, Shard};
use crate::spec::Spec;
use crate::system::input::read_bundle;
use crate::system::output::{self, Lock, PendingFile};
use crate::system::overwrite::{FileKind, ensure_replaceable};
use crate::trial::{Checkpoints, PROJECT_SOURCES, ResumeState, RunSummary, Saving, Trial, add_facts, compute_sources};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What to do about a bundle or checkpoints under the chosen name.
#[derive(Clone, Copy, PartialEq)]
pub enum Existing {
    Refuse,
    Replace,
    /// With `force`, even if the code has changed.
    Resume {
        force: bool,
    },
}

pub struct Destination {
    pub bundle: PathBuf,
    existing: Existing,
    checkpoints: Checkpoints,
    /// As saved among the checkpoints, once [`Self::prepare`] has run.
    state: ResumeState,
    _lock: Lock,
}

fn logs_beside(bundle: &Path) -> PathBuf {
    bundle.with_added_extension("logs")
}

/// Where an external command that is training for `bundle` writes.
pub(super) fn find_current_logs(bundle: &Path) -> PathBuf {
    let checkpoints = Checkpoints::beside(bundle);
    if checkpoints.read_state().replaces_bundle { checkpoints.get_staged_logs() } else { logs_beside(bundle) }
}

/// Whether an entry of a logs directory is that of a run or of a search's trial, and not someone else's.
fn is_run_entry(path: &Path) -> bool {
    let stem = path.file_prefix().unwrap_or_default().to_string_lossy();
    let is_numbered = |prefix| stem.strip_prefix(prefix).is_some_and(|number: &str| number.parse::<u64>().is_ok());
    is_numbered("seed-") || is_numbered("trial-") || [START, WINNER].contains(&&*stem)
}

fn list_entries(directory: &Path) -> Vec<PathBuf> {
    directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

fn tasks_beside(bundle: &Path) -> PathBuf {
    bundle.with_added_extension("slurm")
}

fn is_taken(bundle: &Path) -> bool {
    bundle.exists()
        || logs_beside(bundle).exists()
        || tasks_beside(bundle).exists()
        || Checkpoints::beside(bundle).holds_work()
}

impl Destination {
    /// `NAME.zip`, `NAME-2.zip` and so on: the first that is free, or to resume or replace, the last that is not.
    pub fn default_path(name: &str, existing: Existing) -> PathBuf {
        let path = |number: usize| {
            PathBuf::from(if number > 1 { format!("{name}-{number}.zip") } else { format!("{name}.zip") })
        };
        let in_use =
            |path: &Path| is_taken(path) || (existing == Existing::Refuse && Checkpoints::beside(path).in_use());
        let taken = (1..).take_while(|&number| in_use(&path(number))).count();
        path(if existing == Existing::Refuse { taken + 1 } else { taken })
    }

    pub fn claim(bundle: PathBuf, existing: Existing) -> Result<Self> {
        let name = bundle.display();
        ensure!(!bundle.is_dir(), "{name} is a folder; give --out a file name that ends in .zip");
        let checkpoints = Checkpoints::beside(&bundle);
        if let Some(entry) = checkpoints.find_foreign_entry() {
            bail!("{} is not a Lockstep checkpoint; move its directory, or choose another --out", entry.display());
        }
        let (_lock, state) = (checkpoints.lock()?, checkpoints.read_state());
        let destination = Self { _lock, checkpoints, state, existing, bundle: bundle.clone() };
        if existing == Existing::Refuse && is_taken(&bundle) {
            let (logs, tasks) = (logs_beside(&bundle), tasks_beside(&bundle));
            let what = [&bundle, &tasks, &logs]
                .into_iter()
                .find(|path| path.exists())
                .map_or(destination.checkpoints.folder(), |path| path);
            bail!(
                "{} exists already; choose another --out, continue it with --resume, or replace it with --force",
                what.display()
            );
        }
        ensure_replaceable("--out", &bundle, FileKind::Bundle)?;
        Ok(destination)
    }

    /// Where a cluster's tasks and their results are kept meanwhile.
    pub fn tasks_folder(&self) -> PathBuf {
        tasks_beside(&self.bundle)
    }

    /// Where outside commands write.
    pub fn logs(&self) -> PathBuf {
        if self.state.replaces_bundle { self.checkpoints.get_staged_logs() } else { logs_beside(&self.bundle) }
    }

    /// The digests of all the code that has contributed runs.
    pub fn sources(&self) -> &Facts {
        &self.state.sources
    }

    /// Readies the checkpoint directory for `spec`. What belongs to a bundle that is to be replaced is set aside.
    pub fn prepare(&mut self, spec: &Spec, earlier: Option<&Earlier>) -> Result<()> {
        let is_in_place = earlier.is_some_and(|earlier| earlier.is_under_way_at(&self.bundle));
        let has_result = self.bundle.exists() || logs_beside(&self.bundle).exists() || self.checkpoints.holds_work();
        let starts_replacement = self.existing == Existing::Replace && has_result;
        if starts_replacement && !self.state.replaces_bundle {
            self.checkpoints.move_work_to(&self.checkpoints.get_previous())?;
        }
        // A file that is half written may be that of a task that is still running.
        if !(is_in_place && self.tasks_folder().exists()) {
            self.checkpoints.clear(!is_in_place)?;
        }
        output::remove_path(&self.checkpoints.get_incomplete_bundle())?;

        let mut sources = compute_sources(spec);
        if let Some(earlier) = earlier {
            let mut earlier_sources = earlier.state.sources.clone();
            // Another release of `trainer` may continue a run, and must then be able to continue it again.
            earlier_sources.retain(|key, _| key == PROJECT_SOURCES || earlier.state.version == VERSION);
            add_facts(&mut sources, earlier_sources);
        }
        let replaces_bundle = starts_replacement || (is_in_place && self.state.replaces_bundle);
        self.state = ResumeState { version: VERSION.into(), sources, replaces_bundle };
        self.checkpoints.save_state(&self.state)
    }

    /// Whether this command trains from the start in order to replace an earlier result.
    pub fn is_replacing(&self) -> bool {
        self.state.replaces_bundle
    }

    /// The bundle that this command wrote: under its name, or among the checkpoints if it may not have that name yet.
    pub fn get_result_path(&self) -> PathBuf {
        Some(self.checkpoints.get_incomplete_bundle()).filter(|path| path.exists()).unwrap_or(self.bundle.clone())
    }

    /// Gives a bundle its name, and its logs theirs, unless it `is_incomplete` beside the bundle that has the name.
    pub fn publish(&self, pending: PendingFile, is_incomplete: bool) -> Result<()> {
        if is_incomplete && self.bundle.exists() {
            let (name, path) = (self.bundle.display(), self.checkpoints.get_incomplete_bundle());
            eprintln!("{name} is unchanged, since its replacement is incomplete; --resume completes it.");
            return pending.replace_at(path);
        }
        if self.existing == Existing::Refuse { pending.keep_new() } else { pending.replace() }?;
        if self.state.replaces_bundle {
            self.replace_logs()?;
            self.checkpoints.save_state(&ResumeState { replaces_bundle: false, ..self.state.clone() })?;
            output::remove_path(self.checkpoints.get_previous().folder())?;
        }
        Ok(())
    }

    fn replace_logs(&self) -> Result<()> {
        let (staged, logs) = (self.checkpoints.get_staged_logs(), logs_beside(&self.bundle));
        list_entries(&logs).iter().filter(|path| is_run_entry(path)).try_for_each(|path| output::remove_path(path))?;
        // This fails, as intended, if someone else's files are left in it.
        let _ = std::fs::remove_dir(&logs);
        for path in list_entries(&staged) {
            let target = logs.join(path.file_name().unwrap_or_default());
            let moved = std::fs::create_dir_all(&logs).and_then(|()| std::fs::rename(&path, &target));
            moved.with_context(|| format!("cannot move {} to {}", path.display(), target.display()))?;
        }
        output::remove_path(&staged)
    }

    /// Whether checkpoints or a command's logs hold anything that the bundle does not have yet.
    fn holds_runs(&self) -> bool {
        let is_begun = self.checkpoints.spec().is_ok_and(|spec| spec.is_some());
        self.checkpoints.holds_work() || (is_begun && self.logs().exists())
    }

    /// Whether replacing the bundle with these runs would lose a finished run for an unfinished one.
    fn loses_finished_runs(&self, summaries: &[RunSummary]) -> bool {
        let Ok(entries) = read_bundle(&self.bundle, |reader| Ok(reader.manifest().runs.clone())) else { return false };
        let (finished, unfinished): (Vec<_>, Vec<_>) = entries.iter().partition(|run| run.status == Status::Finished);
        let [finished, unfinished] =
            [finished, unfinished].map(|runs| runs.into_iter().map(|run| &run.id).collect::<HashSet<_>>());
        let is_loss = |run: &RunSummary| match self.state.replaces_bundle {
            // Every earlier run is lost, whatever its seed. A seed that failed before as well is no obstacle.
            true => !finished.is_empty() && (run.status == Status::Interrupted || !unfinished.contains(&run.id)),
            false => finished.contains(&run.id),
        };
        summaries.iter().any(|run| run.status != Status::Finished && is_loss(run))
    }

    /// Trains, and gives the bundle its name once every run has ended or stopped.
    pub fn fill(
        &mut self,
        trial: &Trial,
        earlier: Option<&Earlier>,
        executor: &Executor,
        shard: Shard,
    ) -> Result<Vec<RunSummary>> {
        self.prepare(&trial.spec, earlier)?;
        if let Some(earlier) = earlier.filter(|earlier| !earlier.is_under_way_at(&self.bundle)) {
            earlier.copy_checkpoints(&self.checkpoints)?;
        }
        let reused = match earlier.filter(|_| matches!(self.existing, Existing::Resume { .. })) {
            Some(earlier) => earlier.find_reusable_runs(&trial.spec)?,
            None => ReusedRuns::default(),
        };
        self.checkpoints.save_spec(&trial.spec.to_toml())?;

        let logs = self.logs();
        let manifest = Manifest { sources: self.state.sources.clone(), ..trial.manifest() };
        let mut pending = PendingFile::create_in(self.checkpoints.folder(), &self.bundle)?;
        let workplace = Workplace { executor, shard, saving: Saving::InBundle(&self.checkpoints), logs: &logs };
        let summaries = workplace.fill_with_reused(trial, manifest, reused, BufWriter::new(&mut pending));
        let summaries = summaries.with_context(|| {
            let kept = if self.holds_runs() { " (--resume continues from what is kept beside it)" } else { "" };
            format!("{} was not written{kept}", self.bundle.display())
        })?;
        let is_incomplete = self.loses_finished_runs(&summaries);
        executor.progress.aside(|| self.publish(pending, is_incomplete))?;
        if !is_incomplete && !summaries.iter().any(|run| run.state_beside) {
            return self.checkpoints.remove().map(|()| summaries);
        }
        // Resuming reads the folder alone while it is there, so it needs the small checkpoints too.
        unpack_checkpoints(&self.get_result_path(), &self.checkpoints)?;
        if !is_incomplete {
            let folder = self.checkpoints.folder().display();
            executor.progress.aside(|| {
                eprintln!("{folder} keeps replay buffers and checkpoints for --resume; nothing else needs it.")
            });
        }
        Ok(summaries)
    }
}

impl Drop for Destination {
    /// A command that ends early leaves its folder only if there is something in it to resume.
    fn drop(&mut self) {
        if self.holds_runs() || self.tasks_folder().exists() || self.checkpoints.get_incomplete_bundle().exists() {
            return;
        }
        let previous = self.checkpoints.get_previous();
        // A replacement that never began gives the earlier checkpoints back.
        let _ = match previous.spec() {
            Ok(None) => self.checkpoints.remove(),
            _ => (self.checkpoints.clear(true))
                .and_then(|()| previous.move_work_to(&self.checkpoints))
                .and_then(|()| output::remove_path(previous.folder())),
        };
    }
}
