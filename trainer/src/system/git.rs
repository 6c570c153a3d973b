//! Running git. The build script uses this file too, so it needs only `std`.

use std::path::Path;
use std::process::{Command, Stdio};

/// The variables of `git rev-parse --local-env-vars` that select a repository, an index or an object store.
pub const REPOSITORY_VARIABLES: [&str; 10] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_SHALLOW_FILE",
    "GIT_GRAFT_FILE",
    "GIT_PREFIX",
];

/// A git command for the repository that contains `directory`.
///
/// A hook inherits `GIT_DIR` and others, often as relative paths, and with those git takes any directory for the top of
/// that one repository. They are kept only for a `GIT_WORK_TREE` that has no `.git`, where discovery cannot work.
pub fn create_command(directory: &Path) -> Command {
    let mut git = Command::new("git");
    git.arg("--no-optional-locks").arg("-C").arg(directory).stdin(Stdio::null());
    for name in REPOSITORY_VARIABLES {
        git.env_remove(name);
    }
    let resolve_variable = |name| Path::new(&std::env::var_os(name)?).canonicalize().ok();
    if let (Some(git_directory), Some(work_tree)) = (resolve_variable("GIT_DIR"), resolve_variable("GIT_WORK_TREE")) {
        let real_directory = directory.join(".").canonicalize().unwrap_or_default();
        let top = real_directory.ancestors().find(|path| *path == work_tree || path.join(".git").exists());
        if top == Some(&work_tree) && !work_tree.join(".git").exists() {
            git.env("GIT_DIR", git_directory).env("GIT_WORK_TREE", work_tree);
        }
    }
    git
}

/// The stdout of a git command, or its stderr if it fails.
pub fn capture_output(git: &mut Command) -> Result<Vec<u8>, String> {
    let output = git.output().map_err(|error| format!("cannot run git: {error}"))?;
    if output.status.success() { Ok(output.stdout) } else { Err(String::from_utf8_lossy(&output.stderr).trim().into()) }
}

/// As [`capture_output`], as trimmed text.
pub fn run(directory: &Path, arguments: &[&str]) -> Result<String, String> {
    let stdout = capture_output(create_command(directory).args(arguments))?;
    Ok(String::from_utf8_lossy(&stdout).trim().to_owned())
}

/// The commit checked out around `folder`, and whether tracked files differ from it.
pub fn state(folder: &Path) -> Option<(String, bool)> {
    let commit = run(folder, &["rev-parse", "--verify", "HEAD"]).ok()?;
    Some((commit, !run(folder, &["status", "--porcelain", "--untracked-files=no"]).ok()?.is_empty()))
}
