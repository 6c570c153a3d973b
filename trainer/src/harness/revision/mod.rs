//! Another revision of the project beside the working tree, each set up to run its own code.
//!
//! The user's repository, working tree and Python environments are only read.

mod changes;
mod checkout;
mod overlay;
mod side;
mod verification;

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use changes::Changes;
use overlay::{Interpreter, is_virtual_environment};
pub use side::Side;
use side::{ENVIRONMENT_VARIABLES, Environments, find_python_sources};
use tempfile::TempDir;

use super::suite::{Case, Suite};
use crate::spec::{Spec, Work, presets};
use crate::system::project_files::Listing;
use crate::system::{git, output, python};
use crate::trial::runs_project_code;

pub struct Revision<'a> {
    suite: &'a Suite,
    /// The suite's directory, relative to the top of either tree.
    suite_directory: PathBuf,
    /// The suite as the revision had it, if it had one.
    earlier_suite: Option<Suite>,
    pub baseline: Side,
    /// The working tree, or if the suite has a build step, a snapshot of it.
    pub new: Side,
    changes: Changes,
    _temporary: Option<TempDir>,
}

/// The top of the suite's working tree, and the commit that `name` stands for there.
pub fn resolve_commit(name: &str, suite: &Suite) -> Result<(PathBuf, String)> {
    let root = git::run(&suite.folder().join("."), &["rev-parse", "--show-toplevel"])
        .map_err(|stderr| anyhow!("--against needs the suite to be in a git repository: {stderr}"))?;
    let root = PathBuf::from(root).canonicalize()?;
    let commit =
        git::run(&root, &["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")]);
    let commit = commit.map_err(|_| {
        anyhow!("git knows no commit `{name}`; in a shallow clone, as on most CI servers, fetch it first")
    })?;
    Ok((root, commit))
}

/// Makes `tree` a checkout of HEAD with the working tree's uncommitted changes and untracked files.
fn create_snapshot(working_tree: &Path, working: &Listing, tree: &Path) -> Result<()> {
    let head = git::run(working_tree, &["rev-parse", "--verify", "HEAD"]).map_err(|stderr| anyhow!(stderr))?;
    checkout::check_out(working_tree, &head, tree)?;
    let changes = Changes::compute(working_tree, working, tree, &Listing::from_repository(tree)?);
    changes.paths.iter().try_for_each(|path| output::remove_path(&tree.join(path)))?;
    for path in &changes.paths {
        let (from, to) = (working_tree.join(path), tree.join(path));
        let Some(metadata) = from.symlink_metadata().ok().filter(|it| it.is_file() || it.is_symlink()) else {
            continue;
        };
        fs::create_dir_all(to.parent().unwrap_or(tree))?;
        if metadata.is_symlink() {
            std::os::unix::fs::symlink(from.read_link()?, &to)?;
            continue;
        }
        fs::copy(&from, &to).with_context(|| output::cannot_write(&to))?;
        // An untracked build product must look older than its sources, or `make` would keep it.
        if working.untracked.contains(path) {
            fs::File::open(&to)?.set_modified(metadata.modified()?)?;
        }
    }
    Ok(())
}

/// The virtual environments and interpreters that the suite's cases and build can reach.
fn find_environments(suite: &Suite, working_tree: &Path) -> Environments {
    let mut environments = Environments::default();
    let mut programs: Vec<(String, PathBuf)> = Vec::new();
    let mut add_command = |words: &[String], directory: &Path| {
        let directory = directory.join(".").canonicalize().unwrap_or_default();
        let searched = directory.ancestors().take_while(|path| path.starts_with(working_tree));
        let entries = searched.flat_map(Path::read_dir).flatten().flatten().map(|entry| entry.path());
        environments.directories.extend(entries.filter(|path| is_virtual_environment(path)));
        let interpreters = words.iter().filter(|word| python::is_interpreter(word)).cloned();
        programs.extend(interpreters.map(|word| (word, directory.clone())));
    };
    add_command(&suite.against.build, suite.folder());
    for spec in suite.cases.iter().filter_map(|case| case.load(None).ok()) {
        match &spec.work {
            Work::Command(command) => add_command(&command.command, &command.folder),
            Work::Training(training) => add_command(&[], training.recipe().folder),
        }
    }
    add_command(&["python".into(), "python3".into()], suite.folder());
    let worker_python = std::env::var("LOCKSTEP_PYTHON").ok().filter(|name| !name.is_empty());
    programs.extend(worker_python.map(|name| (name, PathBuf::new())));
    programs.sort();
    programs.dedup_by(|later, first| later.0 == first.0);
    for (program, directory) in programs {
        environments.interpreters.extend(Interpreter::query(&program, &directory).map(|found| (program, found)));
    }
    let named = ENVIRONMENT_VARIABLES.iter().filter_map(std::env::var_os).map(PathBuf::from);
    environments.directories.extend(named.map(|path| working_tree.join(path)));
    environments
}

impl<'a> Revision<'a> {
    /// The checkouts are made in a cluster's directory, where a resumed check finds them, or else in a temporary one.
    pub fn check_out(name: &str, suite: &'a Suite, cluster: Option<&Path>) -> Result<Self> {
        let (root, commit) = resolve_commit(name, suite)?;
        let suite_directory = suite.folder().join(".").canonicalize()?.strip_prefix(&root)?.to_owned();
        let linked = normalize_paths(&suite_directory, &suite.against.link);
        let mut working = Listing::from_repository(&root)?;
        working.untracked.retain(|path| !linked.iter().any(|link| path.starts_with(link)));
        // Tasks are known by their paths among all else, so on a cluster the path depends on the commit alone.
        let (scratch, temporary) = match cluster {
            Some(directory) => (directory.join(format!("revision-{commit}")), None),
            None => {
                let temporary = output::scratch("lockstep-")?;
                (temporary.path().canonicalize()?, Some(temporary))
            }
        };

        let label = if commit.starts_with(name) { commit[..8].into() } else { format!("{name} ({})", &commit[..8]) };
        let baseline = Side::new_checkout(label, &root, scratch.join("baseline"), |tree| {
            checkout::check_out(&root, &commit, tree).with_context(|| format!("cannot check out {name}"))
        })?;
        let earlier = Listing::from_repository(&baseline.tree)?;
        let changes = Changes::compute(&root, &working, &baseline.tree, &earlier);
        // A build in the working tree would overwrite the user's own, and skipping it would test a stale one.
        // With no change at all, this `trainer` stands in for the working tree's.
        let has_project_code = |case: &Case| case.load(None).is_ok_and(|spec| runs_project_code(&spec));
        let needs_build = !changes.paths.is_empty() || suite.cases.iter().any(has_project_code);
        let new = if needs_build && !suite.against.build.is_empty() {
            Side::new_checkout("the working tree".into(), &root, scratch.join("new"), |tree| {
                create_snapshot(&root, &working, tree).context("cannot copy the working tree in order to build it")
            })?
        } else {
            Side::new("the working tree".into(), &root, root.clone(), scratch.join("new"))
        };

        let earlier_path = baseline.tree.join(&suite_directory).join(suite.path.file_name().unwrap_or_default());
        let earlier_suite = earlier_path.exists().then(|| Suite::read(&earlier_path)).transpose()?;
        let mut revision =
            Self { suite, suite_directory, earlier_suite, baseline, new, changes, _temporary: temporary };
        let environments = find_environments(suite, &root);
        for (side, listing) in [(&mut revision.baseline, &earlier), (&mut revision.new, &working)] {
            let directory = side.tree.join(&revision.suite_directory);
            if side.is_checkout() {
                fs::create_dir_all(&directory)?;
                side.layer_environments(&environments, !suite.against.build.is_empty())?;
                side.link_untracked(&linked)?;
            }
            side.set_variables(match &suite.against.python_path {
                Some(paths) => paths.iter().map(|path| directory.join(path)).collect(),
                None => find_python_sources(&side.tree, &listing.tracked),
            })?;
        }
        Ok(revision)
    }

    /// Paths that the suite gives, relative to the top of the tree.
    fn resolve_suite_paths(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        normalize_paths(&self.suite_directory, paths)
    }

    pub fn build(&self) -> Result<()> {
        let build = |side: &Side| side.build(&self.suite.against.build, &side.tree.join(&self.suite_directory));
        build(&self.baseline).and_then(|()| build(&self.new))
    }

    /// The side's own `trainer`, if it is a checkout, the suite names one and the work is a built-in algorithm's.
    pub fn find_trainer(&self, side: &Side, spec: &Spec) -> Option<PathBuf> {
        let is_applicable = side.is_checkout() && !matches!(spec.work, Work::Command(_));
        let trainer = self.suite.against.trainer.as_ref().filter(|_| is_applicable)?;
        Some(side.tree.join(&self.suite_directory).join(trainer))
    }

    /// The case as the side has it, since a changed setting is part of the change. What it lacks is the working tree's.
    pub fn get_case(&self, side: &Side, case: &Case) -> Case {
        if !side.is_checkout() {
            return case.clone();
        }
        let directory = side.tree.join(&self.suite_directory);
        let earlier_suite = self.earlier_suite.iter().filter(|_| std::ptr::eq(side, &self.baseline));
        let earlier = earlier_suite.flat_map(|suite| &suite.cases).find(|own| own.name == case.name);
        let has_spec = presets::find(&case.spec).is_some() || directory.join(&case.spec).exists();
        let mut own = earlier.unwrap_or(case).clone();
        own.dataset.clone_from(&case.dataset);
        if earlier.is_some() || has_spec {
            own.folder = directory;
        }
        own
    }

    /// A case's spec for one side. It runs in the side's tree, even if the spec is only in the working tree.
    pub fn load_spec(&self, side: &Side, case: &Case, seeds: &[u64]) -> Result<Spec> {
        let loaded = self.get_case(side, case).load(Some(seeds));
        let mut spec = if side.is_checkout() { loaded.with_context(|| format!("at {}", side.label)) } else { loaded }?;
        let mut variables = self.configure_probe(side, &case.name)?;
        match &mut spec.work {
            Work::Command(command) => {
                let directory = command.folder.join(".").canonicalize()?;
                if side.is_checkout() && !directory.starts_with(&side.tree) {
                    let missing = || format!("the command's folder {} is not in {}", directory.display(), side.label);
                    command.folder = side.translate_path(&directory).with_context(missing)?;
                }
                variables.push(("PWD".into(), Some(command.folder.join(".").canonicalize()?.into())));
                command.variables = variables;
                command.rewrite(|word| side.translate_word(word));
            }
            Work::Training(training) => {
                // A worker imports from its working directory too.
                let directory = side.translate_path(&std::env::current_dir()?);
                let fallback = side.is_checkout().then(|| side.tree.join(&self.suite_directory));
                variables.extend(directory.or(fallback).map(|path| ("PWD".into(), Some(path.into()))));
                if let Some(settings) = &mut training.gymnasium {
                    settings.variables = variables;
                }
            }
        }
        Ok(spec)
    }

    /// Runs a program of one side of a case to its end.
    pub fn run_program(&self, side: &Side, case: &Case, arguments: &[String]) -> Result<()> {
        side.run(arguments, &case.folder, &self.configure_probe(side, &case.name)?)
    }
}

/// Joins each path to `base`, and removes `.` and `..` from it.
fn normalize_paths(base: &Path, paths: &[PathBuf]) -> Vec<PathBuf> {
    let normalize_path = |path: &PathBuf| {
        let mut normalized = base.to_owned();
        for component in path.components() {
            match component {
                Component::ParentDir => _ = normalized.pop(),
                Component::CurDir => {}
                other => normalized.push(other),
            }
        }
        normalized
    };
    paths.iter().map(normalize_path).collect()
}
