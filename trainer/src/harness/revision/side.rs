//! One side of `check --against`: the tree that it runs in, and the environment that keeps it to that tree's code.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use shared::run::Status;

use super::overlay::{Interpreter, Overlay, is_virtual_environment, write_launcher};
use crate::harness::Stopped;
use crate::system::process::{self, Process, Variables};
use crate::system::{git, output, python};

/// The files that mark a Python project, and the directories in one that usually hold its packages.
const PYTHON_PROJECTS: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];
const PYTHON_SOURCES: [&str; 4] = ["src", "lib", "python", ""];
/// The variables that name an environment which uv or pip would install into.
pub const ENVIRONMENT_VARIABLES: [&str; 2] = ["VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"];
/// The variables that name a directory of the project.
const PROJECT_VARIABLES: [&str; 3] = ["UV_PROJECT", "UV_WORKING_DIR", "PIXI_PROJECT_MANIFEST"];

/// Says that a side is checked out and built.
const BUILD_MARKER: &str = "built";

/// The user's Python environments that the suite can reach.
#[derive(Default)]
pub struct Environments {
    /// Virtual environments, by the path that they are known under.
    pub directories: BTreeSet<PathBuf>,
    /// By the word that names each in a command.
    pub interpreters: BTreeMap<String, Interpreter>,
}

pub struct Side {
    pub label: String,
    /// The top of the user's working tree.
    pub working_tree: PathBuf,
    /// The top of the tree that it runs in: a checkout, or `working_tree` itself.
    pub tree: PathBuf,
    /// Holds its checkout, overlays and probe records.
    pub scratch: PathBuf,
    pub variables: Variables,
    pub overlays: Vec<Overlay>,
    /// The overlay's interpreter for each path that names one of the user's.
    interpreter_paths: BTreeMap<String, PathBuf>,
}

impl Side {
    pub fn new(label: String, working_tree: &Path, tree: PathBuf, scratch: PathBuf) -> Self {
        // In a git hook these would aim a script's git commands at the user's repository.
        let is_discoverable = tree.join(".git").exists();
        let removed = git::REPOSITORY_VARIABLES.iter().filter(|_| is_discoverable);
        let variables = removed.map(|name| (name.to_string(), None)).collect();
        let working_tree = working_tree.into();
        Self { label, working_tree, tree, scratch, variables, overlays: Vec::new(), interpreter_paths: BTreeMap::new() }
    }

    /// A side whose tree `populate` makes. One that a killed check has built stays, since tasks may be running in it.
    pub fn new_checkout(
        label: String,
        working_tree: &Path,
        scratch: PathBuf,
        populate: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Self> {
        let tree = scratch.join("tree");
        if !scratch.join(BUILD_MARKER).exists() {
            output::remove_path(&scratch)?;
            populate(&tree)?;
        }
        Ok(Self::new(label, working_tree, tree, scratch))
    }

    pub fn is_checkout(&self) -> bool {
        self.tree != self.working_tree
    }

    /// This side's counterpart of an absolute path into the working tree or one of the user's environments.
    pub fn translate_path(&self, path: &Path) -> Option<PathBuf> {
        if !path.is_absolute() || !self.is_checkout() {
            return None;
        }
        // The last component is kept, since `bin/python` is a link that leads out of its environment.
        let located =
            path.parent().zip(path.file_name()).and_then(|(parent, name)| Some(parent.canonicalize().ok()?.join(name)));
        let mut spellings = located.into_iter().chain(path.canonicalize().ok());
        spellings.find_map(|real| {
            let layered = self.overlays.iter().filter(|overlay| is_virtual_environment(&overlay.original));
            let mut prefixes =
                layered.map(|it| (&it.original, &it.directory)).chain([(&self.working_tree, &self.tree)]);
            prefixes.find_map(|(from, to)| Some(to.join(real.strip_prefix(from).ok()?)).filter(|path| path.exists()))
        })
    }

    /// As [`Self::translate_path`], for a word of a command such as `/path` or `--config=/path`.
    pub fn translate_word(&self, word: &str) -> Option<String> {
        if let Some(interpreter) = self.interpreter_paths.get(word) {
            return Some(interpreter.display().to_string());
        }
        let start = if word.starts_with('/') { 0 } else { word.find("=/")? + 1 };
        Some(format!("{}{}", &word[..start], self.translate_path(Path::new(&word[start..]))?.display()))
    }

    /// Gives the checkout an overlay for each of the user's environments.
    ///
    /// A system interpreter gets one only if `may_install` or it has the project installed.
    pub fn layer_environments(&mut self, environments: &Environments, may_install: bool) -> Result<()> {
        let interpreter_prefixes = environments.interpreters.values().map(|interpreter| &interpreter.prefix);
        let mut directories: Vec<&PathBuf> = environments.directories.iter().chain(interpreter_prefixes).collect();
        // Those in the working tree come first, since their overlays must be at the same relative path.
        directories.sort_by_key(|directory| !directory.starts_with(&self.working_tree));
        for directory in directories.into_iter().filter(|directory| is_virtual_environment(directory)) {
            let relative = directory.strip_prefix(&self.working_tree).ok();
            if self.find_overlay(&directory.canonicalize()?).is_none() {
                let target = relative.map_or_else(|| self.get_next_overlay_path(), |relative| self.tree.join(relative));
                self.overlays.push(Overlay::from_virtual_environment(directory, target)?);
            }
        }
        for (word, interpreter) in &environments.interpreters {
            let needs_overlay = may_install || interpreter.has_project_install(&self.working_tree);
            if needs_overlay && self.find_overlay(&interpreter.prefix).is_none() {
                self.overlays.push(Overlay::from_base_interpreter(interpreter, self.get_next_overlay_path())?);
            }
            let Some(overlay) = self.find_overlay(&interpreter.prefix) else { continue };
            let bin = overlay.directory.join("bin");
            let named = Some(bin.join(Path::new(word).file_name().unwrap_or_default())).filter(|path| path.exists());
            let program = named.unwrap_or_else(|| bin.join("python"));
            if !word.contains('/') {
                write_launcher(&self.scratch.join("bin").join(word), &program, "")?;
                write_launcher(&self.scratch.join("bin").join(word.replace("python", "pip")), &program, "-m pip")?;
            } else if word.starts_with('/') || !program.starts_with(&self.tree) {
                self.interpreter_paths.insert(word.clone(), program);
            }
        }
        Ok(())
    }

    fn find_overlay(&self, original: &Path) -> Option<&Overlay> {
        self.overlays.iter().find(|overlay| overlay.original == original)
    }

    fn get_next_overlay_path(&self) -> PathBuf {
        self.scratch.join(format!("environment-{}", self.overlays.len()))
    }

    /// Links what git does not track, given relative to the top of the tree, into the checkout.
    pub fn link_untracked(&self, paths: &[PathBuf]) -> Result<()> {
        for path in paths {
            let link = self.tree.join(path);
            if link.symlink_metadata().is_err() {
                fs::create_dir_all(link.parent().unwrap_or(&self.tree))?;
                std::os::unix::fs::symlink(self.working_tree.join(path), &link)?;
            }
        }
        Ok(())
    }

    /// An installed project, editable or not, would give both sides the same code and call any change harmless. So
    /// `PYTHONPATH` starts with the import probe and the side's own `python_sources`.
    pub fn set_variables(&mut self, python_sources: Vec<PathBuf>) -> Result<()> {
        let probe_directory = self.scratch.join("probe");
        python::write_probe(&probe_directory)?;
        let translate_all = |name| {
            let inherited = python::get_search_path(&Vec::new(), name).into_iter();
            inherited.map(|path| self.translate_path(&path).unwrap_or(path)).collect::<Vec<_>>()
        };
        let python_path = [vec![probe_directory], python_sources, translate_all("PYTHONPATH")].concat();
        let mut variables: Variables = vec![("PYTHONPATH".into(), Some(std::env::join_paths(python_path)?))];
        if self.is_checkout() {
            let path = [vec![self.scratch.join("bin")], translate_all("PATH")].concat();
            variables.push(("PATH".into(), Some(std::env::join_paths(path)?)));
            variables.push(("CARGO_TARGET_DIR".into(), None));
            // pip then refuses to change a system interpreter that no overlay covers.
            variables.push(("PIP_REQUIRE_VIRTUALENV".into(), Some("1".into())));
            variables.push(("UV_SYSTEM_PYTHON".into(), None));
            variables.extend(self.translate_inherited_variables());
        }
        self.variables.extend(variables);
        Ok(())
    }

    fn translate_inherited_variables(&self) -> Variables {
        let mut variables = Variables::new();
        for (name, value) in std::env::vars_os() {
            let (name, path) = (name.to_string_lossy().into_owned(), Path::new(&value));
            let translated = if ENVIRONMENT_VARIABLES.contains(&&*name) && path.is_absolute() {
                Some(self.translate_path(path).unwrap_or_else(|| self.scratch.join(name.to_lowercase())))
            } else if name == "LOCKSTEP_PYTHON" && path.components().count() > 1 {
                let layered = self.interpreter_paths.get(&*value.to_string_lossy()).cloned();
                let absolute = std::path::absolute(path).ok();
                layered.or_else(|| self.translate_path(absolute.as_ref()?)).or(absolute)
            } else if PROJECT_VARIABLES.contains(&&*name) || (path.is_file() && !name.starts_with("GIT_")) {
                self.translate_path(path)
            } else {
                None
            };
            variables.extend(translated.map(|path| (name, Some(path.into()))));
        }
        variables
    }

    /// Runs a program of this side to its end. A failure comes with its last output.
    pub fn run(&self, arguments: &[String], directory: &Path, variables: &Variables) -> Result<()> {
        let output = tempfile::NamedTempFile::new_in(&self.scratch)?;
        let mut process = Process::start(arguments, directory, variables, output.path())?;
        let status = process.wait(|| None)?;
        process.end()?;
        match status {
            Status::Finished => Ok(()),
            Status::Interrupted => bail!(Stopped),
            _ => bail!("`{}` failed:\n{}", arguments.join(" "), process::tail(output.path())?),
        }
    }

    pub fn build(&self, command: &[String], directory: &Path) -> Result<()> {
        let marker = self.scratch.join(BUILD_MARKER);
        if self.is_checkout() && !command.is_empty() && !marker.exists() {
            eprintln!("Building {} with `{}`.", self.label, shared::text::printable(&command.join(" ")));
            let arguments = command.iter().map(|word| self.translate_word(word).unwrap_or_else(|| word.clone()));
            let built = self.run(&Vec::from_iter(arguments), directory, &self.variables);
            built.with_context(|| format!("cannot build {}", self.label))?;
        }
        output::write_file(&marker, b"")
    }
}

/// The directories that hold the packages of each Python project among `files`, which are relative to `top`.
pub fn find_python_sources(top: &Path, files: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
    let markers = files.iter().filter(|file| PYTHON_PROJECTS.iter().any(|name| file.ends_with(name)));
    let projects: BTreeSet<&Path> = markers.filter_map(|file| file.parent()).collect();
    let directories = projects.into_iter().flat_map(|project| PYTHON_SOURCES.map(|name| top.join(project).join(name)));
    // A package's own directory is no import root: its `types.py` would hide Python's own.
    directories.filter(|directory| directory.is_dir() && !directory.join("__init__.py").exists()).collect()
}
