//! Which files differ between a revision and the working tree, and what kind of change each is.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::system::project_files::{Listing, compute_file_digest, is_native_source, is_source};

const LOCK_FILES: [&str; 11] = [
    "uv.lock",
    "poetry.lock",
    "pdm.lock",
    "pixi.lock",
    "pylock.toml",
    "Pipfile",
    "Pipfile.lock",
    "conda-lock.yml",
    "environment.yml",
    "environment.yaml",
    ".python-version",
];
/// The tables of `pyproject.toml` and `pixi.toml` that decide what is installed for training.
const DEPENDENCY_KEYS: [&str; 10] = [
    "project.dependencies",
    "project.optional-dependencies",
    "tool.poetry.dependencies",
    "tool.uv.sources",
    "tool.uv.override-dependencies",
    "tool.uv.constraint-dependencies",
    "tool.pixi.dependencies",
    "tool.pixi.pypi-dependencies",
    "dependencies",
    "pypi-dependencies",
];
/// Words in the paths of files that training does not use.
const AUXILIARY_WORDS: [&str; 7] = ["dev", "doc", "docs", "lint", "test", "tests", "examples"];
const NATIVE_BUILD_FILES: [&str; 4] = ["CMakeLists.txt", "meson.build", "Cargo.toml", "Cargo.lock"];

pub struct Changes {
    working_tree: PathBuf,
    checkout: PathBuf,
    /// Added, modified and deleted, relative to the top of either tree.
    pub paths: BTreeSet<PathBuf>,
    /// The working tree's source files when the check began.
    source_digests: BTreeMap<PathBuf, Option<u128>>,
}

fn is_auxiliary(path: &Path) -> bool {
    let text = path.to_string_lossy().to_lowercase();
    text.split(|letter: char| !letter.is_alphanumeric()).any(|word| AUXILIARY_WORDS.contains(&word))
}

/// The part of a file that declares Python dependencies, or None for a file of another kind.
fn extract_dependencies(path: &Path, relative_path: &Path) -> Option<String> {
    let name = path.file_name()?.to_str()?;
    let read_text = || String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
    let select_lines = |is_selected: fn(&str) -> bool| {
        let text = read_text();
        let lines = text.lines().map(|line| line.split(" #").next().unwrap_or(line).trim());
        let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#') && is_selected(line));
        Vec::from_iter(lines).join("\n")
    };
    let is_pip_list = (name.ends_with(".txt") || name.ends_with(".in"))
        && ["requirements", "constraints"].iter().any(|word| relative_path.to_string_lossy().contains(word));
    if is_pip_list || LOCK_FILES.contains(&name) {
        Some(select_lines(|_| true))
    } else if ["setup.py", "setup.cfg"].contains(&name) {
        Some(select_lines(|line| ["==", ">=", "<", "~=", "git+"].iter().any(|operator| line.contains(operator))))
    } else if ["pyproject.toml", "pixi.toml"].contains(&name) {
        let text = read_text();
        let Ok(table) = text.parse::<toml::Table>() else { return Some(text) };
        let root = toml::Value::Table(table);
        let values =
            DEPENDENCY_KEYS.iter().filter_map(|key| key.split('.').try_fold(&root, |value, part| value.get(part)));
        Some(values.map(ToString::to_string).collect())
    } else {
        None
    }
}

impl Changes {
    pub fn compute(working_tree: &Path, working: &Listing, checkout: &Path, earlier: &Listing) -> Self {
        let differs = |path: &&PathBuf| {
            let [before, now] = [checkout, working_tree].map(|tree| tree.join(path));
            if before.is_symlink() || now.is_symlink() {
                return before.read_link().ok() != now.read_link().ok();
            }
            compute_file_digest(&before) != compute_file_digest(&now)
        };
        let tracked = working.tracked.union(&earlier.tracked).filter(|path| !working.sparse.contains(*path));
        let tracked = tracked.filter(differs);
        let added = working.untracked.difference(&earlier.tracked);
        let sources = working.tracked.union(&working.untracked).filter(|path| is_source(path));
        Self {
            working_tree: working_tree.into(),
            checkout: checkout.into(),
            paths: tracked.chain(added).cloned().collect(),
            source_digests: sources.map(|path| (path.clone(), compute_file_digest(&working_tree.join(path)))).collect(),
        }
    }

    /// A source file that was edited since the check began.
    pub fn find_later_edit(&self) -> Option<&Path> {
        let mut sources = self.source_digests.iter();
        sources.find(|(path, digest)| compute_file_digest(&self.working_tree.join(path)) != **digest).map(|it| &**it.0)
    }

    pub fn find_native_change(&self) -> Option<&Path> {
        let is_native = |path: &Path| is_native_source(path) || NATIVE_BUILD_FILES.iter().any(|it| path.ends_with(it));
        self.paths.iter().map(PathBuf::as_path).find(|path| is_native(path))
    }

    /// A changed file that declares dependencies: one of `listed`, or without a list, any of a known kind.
    pub fn find_dependency_change(&self, listed: Option<&[PathBuf]>) -> Option<&Path> {
        let is_dependency_change = |path: &Path| match listed {
            Some(listed) => listed.iter().any(|prefix| path.starts_with(prefix)),
            None => {
                let [before, now] =
                    [&self.checkout, &self.working_tree].map(|tree| extract_dependencies(&tree.join(path), path));
                !is_auxiliary(path) && before != now
            }
        };
        self.paths.iter().map(PathBuf::as_path).find(|path| is_dependency_change(path))
    }

    /// Each changed Python file under every path, such as `agent/loss.py`, by which it could be imported.
    ///
    /// A package's `__init__.py` stands for its other changed files, such as configs and simulator models.
    pub fn list_modules(&self) -> BTreeSet<PathBuf> {
        let is_package = |directory: &Path| {
            [&self.checkout, &self.working_tree].iter().any(|tree| tree.join(directory).join("__init__.py").exists())
        };
        let find_module = |path: &PathBuf| match path.extension().is_some_and(|extension| extension == "py") {
            true => Some(path.clone()),
            false => Some(path.ancestors().skip(1).find(|directory| is_package(directory))?.join("__init__.py")),
        };
        let mut modules = BTreeSet::new();
        for file in self.paths.iter().filter_map(find_module) {
            let import_roots = file.ancestors().skip(1).filter(|root| !is_package(root) && !is_auxiliary(root));
            modules.extend(import_roots.filter_map(|root| file.strip_prefix(root).ok().map(Path::to_owned)));
        }
        modules
    }
}
