//! Verifying, from the records of `python_probe.py`, that each side of a case ran its own code.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::Revision;
use super::side::Side;
use crate::harness::suite::Case;
use crate::spec::{Spec, Work};
use crate::system::process::Variables;
use crate::system::project_files::is_python_environment;
use crate::system::{output, python};
use crate::trial::runs_project_code;

/// What the Python processes of one side of a case reported.
struct Records(Vec<(String, String)>);

fn get_records_path(side: &Side, case_name: &str) -> PathBuf {
    side.scratch.join("cases").join(format!("{case_name}.records"))
}

impl Records {
    fn read(side: &Side, case_name: &str) -> Self {
        Self(python::read_records(&get_records_path(side, case_name)))
    }

    fn get_paths(&self, kind: &str) -> BTreeSet<&Path> {
        self.0.iter().filter(|(key, _)| key == kind).map(|(_, path)| Path::new(path)).collect()
    }
}

/// The real path of the program that a command starts.
fn resolve_program(spec: &Spec) -> Option<PathBuf> {
    let Work::Command(command) = &spec.work else { return None };
    let program = command.command.first()?;
    let directories = match program.contains('/') {
        true => vec![PathBuf::new()],
        false => python::get_search_path(&command.variables, "PATH"),
    };
    let mut candidates = directories.iter().map(|directory| command.folder.join(directory).join(program));
    let is_executable =
        |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    candidates.find(is_executable)?.canonicalize().ok()
}

impl Revision<'_> {
    /// The side's variables, with those that make its Python processes report on the case.
    pub(super) fn configure_probe(&self, side: &Side, case_name: &str) -> Result<Variables> {
        let records_path = get_records_path(side, case_name);
        let config_path = records_path.with_extension("config");
        if !config_path.exists() {
            let mut rows =
                vec![("report", &*records_path), ("working_tree", &side.working_tree), ("checkout", &side.tree)];
            rows.extend(std::ptr::eq(side, &self.baseline).then_some(("audit", Path::new(""))));
            let modules = self.changes.list_modules();
            rows.extend(modules.iter().map(|module| ("module", module.as_path())));
            let text: String = rows.iter().map(|(key, path)| format!("{key}\t{}\n", path.display())).collect();
            output::write_file(&config_path, text.as_bytes())?;
        }
        Ok([side.variables.clone(), vec![(python::CONFIG_VARIABLE.into(), Some(config_path.into()))]].concat())
    }

    /// Fails if the runs so far may have shared code that differs between the revision and the working tree.
    pub fn verify_isolation(&self, case: &Case) -> Result<()> {
        let case_name = &case.name;
        let (label, working_tree) = (&self.baseline.label, &self.baseline.working_tree);
        let [baseline, new] = [&self.baseline, &self.new].map(|side| Records::read(side, case_name));
        let find_changed = |path: &Path| self.changes.paths.get(path.strip_prefix(working_tree).ok()?);
        let shorten = |path: &Path| path.strip_prefix(working_tree).unwrap_or(path).display().to_string();

        // The probe reaches the working tree's side only through `PYTHONPATH`. If it did not, that side is taken to have
        // loaded whatever the baseline loaded from outside its own checkout and overlays.
        let find_shared = |kind: &str| {
            let (mut paths, new_paths) = (baseline.get_paths(kind), new.get_paths(kind));
            let is_own = |path: &Path| path.starts_with(&self.baseline.scratch);
            paths.retain(|path| new_paths.contains(path) || (new.0.is_empty() && !is_own(path)));
            paths
        };

        let executed = baseline.get_paths("executed").into_iter().filter_map(find_changed);
        // A file that only the working tree has, such as a dataset, is the same input for both sides.
        let read = baseline.get_paths("read").into_iter().filter_map(find_changed);
        let read = read.filter(|path| self.baseline.tree.join(path).is_file());
        if let Some(path) = executed.chain(read).next() {
            bail!(
                "the runs of {label} loaded {} from the working tree, where it differs; name it by a relative path, or \
                 list its import root in `against.python_path`",
                path.display()
            );
        }
        if let Some(path) = find_shared("module").first() {
            bail!(
                "both sides imported the same copy of a changed module, {}; list the directory that holds the \
                 project's packages in `against.python_path`, or install the project in `against.build`",
                shorten(path)
            );
        }

        // A revision with its own `trainer` may have a spec that this one cannot load.
        let [earlier_program, program] =
            [&self.baseline, &self.new].map(|side| resolve_program(&self.load_spec(side, case, &[0]).ok()?));
        let shared_program =
            program.filter(|path| Some(path) == earlier_program.as_ref() && path.starts_with(working_tree));
        let shared_program = shared_program.filter(|path| !path.ancestors().any(is_python_environment));
        for path in find_shared("library").into_iter().chain(shared_program.as_deref()) {
            if let Some(change) = find_changed(path).map(PathBuf::as_path).or(self.changes.find_native_change()) {
                bail!(
                    "{} has changed, but both sides ran the same build, {}; give the command that builds it in \
                     `against.build`, and name it by a relative path",
                    change.display(),
                    shorten(path)
                );
            }
        }
        let new_spec = case.load(None)?;
        if let Some(path) =
            self.changes.find_later_edit().filter(|_| !self.new.is_checkout() && runs_project_code(&new_spec))
        {
            bail!("{} was edited during the check, so the runs may mix two versions; check again", path.display());
        }
        Ok(())
    }

    /// Fails if Python dependencies have changed and both sides ran with the same installed packages.
    pub fn verify_dependencies(&self, case_name: &str, spec: &Spec) -> Result<()> {
        let against = &self.suite.against;
        let listed = against.dependencies.as_ref().map(|paths| self.resolve_suite_paths(paths));
        let Some(path) = self.changes.find_dependency_change(listed.as_deref()) else { return Ok(()) };
        let list_prefixes = |side: &Side| {
            let resolve_prefix = |prefix: &Path| {
                let overlay = side.overlays.iter().find(|it| it.directory == prefix && !it.has_own_packages());
                overlay.map_or(prefix, |overlay| &overlay.original).to_owned()
            };
            Records::read(side, case_name).get_paths("prefix").into_iter().map(resolve_prefix).collect::<BTreeSet<_>>()
        };
        let [baseline, new] = [&self.baseline, &self.new].map(list_prefixes);
        let names_python = matches!(&spec.work, Work::Command(it) if python::is_interpreter(&it.command[0]));
        let uses_python = names_python || !baseline.is_empty() || (listed.is_some() && runs_project_code(spec));
        // An installer that finds every requirement met leaves no trace in the overlay.
        let build_installs = against
            .build
            .iter()
            .any(|word| word.contains("pip install") || word.ends_with("pip") || word.ends_with("pip3"));
        let is_own =
            |prefix: &PathBuf| prefix.starts_with(&self.baseline.scratch) || !(new.is_empty() || new.contains(prefix));
        if uses_python && !baseline.iter().any(is_own) && !build_installs {
            bail!(
                "{} has changed, but both sides ran with the same installed packages, so that change was not tested; \
                 install them in `against.build`, start the command with `uv run`, or list only the files that matter \
                 in `against.dependencies`",
                path.display()
            );
        }
        Ok(())
    }
}
