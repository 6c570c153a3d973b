//! Checking out a commit, with its submodules and Git LFS files, in a repository of its own.
//!
//! The new repository borrows the source's objects as an alternate. What the source lacks, as a partial or shallow
//! clone does, is fetched from the source's remotes into the new repository, so the source is only read.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};

use crate::system::git;
use crate::system::project_files::split_paths;

/// The settings that decide the content of checked-out files. The checkout keeps them, for scripts that run git.
const CONTENT_SETTINGS: [&str; 4] = ["filter.", "core.autocrlf", "core.eol", "core.symlinks"];
/// The settings that reach remotes. They may hold credentials, so they are passed in the environment and never stored.
const REMOTE_SETTINGS: [&str; 8] =
    ["remote.", "url.", "http.", "credential.", "protocol.", "lfs.", "core.sshcommand", "core.askpass"];
const LFS_POINTER_PREFIX: &[u8] = b"version https://git-lfs.github.com/spec/";

type Settings = Vec<(String, String)>;

/// A repository to take objects and settings from.
#[derive(Default)]
struct Source {
    /// None for a submodule that was never cloned here.
    git_directory: Option<PathBuf>,
    /// The directory of its files in the user's working tree, which may not exist.
    work_tree: PathBuf,
    settings: Settings,
}

struct Checkout<'a> {
    source: Source,
    directory: &'a Path,
}

fn capture_output(command: &mut Command) -> Result<Vec<u8>> {
    git::capture_output(command).map_err(|stderr| anyhow!("git says: {stderr}"))
}

fn capture_text(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&capture_output(command)?).trim().to_owned())
}

/// Parses the output of `git config --list -z`.
fn parse_settings(output: &[u8]) -> Settings {
    let entries = output.split(|&byte| byte == 0).filter(|entry| !entry.is_empty()).map(String::from_utf8_lossy);
    let parse_entry = |entry: &str| {
        let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        (key.to_owned(), value.to_owned())
    };
    entries.map(|entry| parse_entry(&entry)).collect()
}

fn find_setting<'a>(settings: &'a Settings, key: &str) -> Option<&'a str> {
    settings.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.as_str())
}

/// Resolves a submodule URL such as `../other.git` against its superproject's, as git does.
fn resolve_submodule_url(mut url: &str, superproject_url: &str) -> String {
    if !(url.starts_with("./") || url.starts_with("../")) {
        return url.into();
    }
    let (mut base, mut separator) = (superproject_url.trim_end_matches('/'), "/");
    loop {
        if let Some(rest) = url.strip_prefix("../") {
            let index = base.rfind(['/', ':']).unwrap_or(0);
            (base, separator, url) = (&base[..index], if base[index..].starts_with(':') { ":" } else { "/" }, rest);
        } else if let Some(rest) = url.strip_prefix("./") {
            url = rest;
        } else {
            return format!("{base}{separator}{url}");
        }
    }
}

fn is_lfs_pointer(path: &Path) -> bool {
    let mut head = [0; LFS_POINTER_PREFIX.len()];
    fs::File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok() && head == LFS_POINTER_PREFIX
}

impl Source {
    fn from_work_tree(work_tree: &Path) -> Result<Self> {
        let git_directory = capture_text(git::create_command(work_tree).args(["rev-parse", "--absolute-git-dir"]))?;
        Self::from_git_directory(git_directory.into(), work_tree)
    }

    fn from_git_directory(git_directory: PathBuf, work_tree: &Path) -> Result<Self> {
        let mut source = Self { git_directory: Some(git_directory), work_tree: work_tree.into(), ..Self::default() };
        let listed = source.query(&["config", "--local", "--includes", "--list", "-z"]);
        source.settings = parse_settings(listed.context("cannot read the repository's config")?.as_bytes());
        for (key, value) in &mut source.settings {
            let is_url = key.starts_with("remote.") && key.ends_with(".url");
            if is_url && value.starts_with('.') {
                *value = work_tree.join(&*value).display().to_string();
            }
        }
        Ok(source)
    }

    fn query(&self, arguments: &[&str]) -> Option<String> {
        let git_directory = self.git_directory.as_ref()?;
        let mut command = git::create_command(git_directory);
        // A removed submodule's `core.worktree` names a directory that is gone.
        command.env("GIT_DIR", git_directory).env("GIT_WORK_TREE", git_directory).env("GIT_NO_LAZY_FETCH", "1");
        capture_text(command.args(arguments)).ok()
    }

    /// The path of a file in its git directory, which for a linked worktree may be in the common one.
    fn find_git_path(&self, name: &str) -> Option<PathBuf> {
        Some(self.git_directory.as_ref()?.join(self.query(&["rev-parse", "--git-path", name])?))
    }

    fn has_commit(&self, commit: &str) -> bool {
        self.query(&["cat-file", "-e", commit]).is_some()
    }

    /// The name of the remote to fetch from.
    fn find_remote(&self) -> Option<&str> {
        let names = self.settings.iter().filter_map(|(key, _)| key.strip_prefix("remote.")?.strip_suffix(".url"));
        names.min_by_key(|&name| name != "origin")
    }

    fn find_remote_url(&self) -> Option<&str> {
        find_setting(&self.settings, &format!("remote.{}.url", self.find_remote()?))
    }
}

/// Makes `directory` a repository at `commit` of the one at `work_tree`. Unlike an archive, that has every tracked file,
/// and answers a script or a build that asks git for its version.
pub fn check_out(work_tree: &Path, commit: &str, directory: &Path) -> Result<()> {
    Checkout { source: Source::from_work_tree(work_tree)?, directory }.populate(commit)
}

impl Checkout<'_> {
    /// A git command in the checkout, with the source's remote settings and then `overrides`.
    fn create_command(&self, overrides: &[(&str, &str)]) -> Command {
        let mut command = git::create_command(self.directory);
        git::REPOSITORY_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
        let is_remote_setting = |key: &str| REMOTE_SETTINGS.iter().any(|prefix| key.starts_with(prefix));
        let inherited = self.source.settings.iter().filter(|(key, _)| is_remote_setting(key));
        let mut settings: Vec<(&str, &str)> = inherited.map(|(key, value)| (&key[..], &value[..])).collect();
        // Older partial clones name their promisor remote only here.
        let promisor = find_setting(&self.source.settings, "extensions.partialclone");
        let promisor_key = promisor.map(|remote| format!("remote.{remote}.promisor"));
        settings.extend(promisor_key.as_deref().map(|key| (key, "true")));
        settings.extend([("core.hooksPath", "/dev/null"), ("core.sparseCheckout", "false"), ("gc.auto", "0")]);
        settings.extend([("maintenance.auto", "false"), ("lfs.storage", "lfs")].iter().chain(overrides));
        let first_index: usize = std::env::var("GIT_CONFIG_COUNT").ok().and_then(|it| it.parse().ok()).unwrap_or(0);
        for (index, (key, value)) in (first_index..).zip(&settings) {
            command.env(format!("GIT_CONFIG_KEY_{index}"), key).env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        command.env("GIT_CONFIG_COUNT", (first_index + settings.len()).to_string());
        command.env_remove("GIT_NO_LAZY_FETCH").env_remove("GIT_LFS_SKIP_SMUDGE");
        command
    }

    fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        capture_output(self.create_command(&[]).args(arguments))
    }

    fn populate(&self, commit: &str) -> Result<()> {
        self.initialize(commit)?;
        if !self.source.has_commit(commit) {
            self.fetch_commit(commit)?;
        }
        let without_lfs = [("filter.lfs.process", ""), ("filter.lfs.smudge", ""), ("filter.lfs.required", "false")];
        let arguments = ["checkout", "--quiet", "--no-recurse-submodules", "--detach", commit];
        capture_output(self.create_command(&without_lfs).args(arguments))
            .context("cannot write its files; a partial clone needs access to its remote for those that it lacks")?;
        // git can exit with 0 after it failed to write a file.
        let missing = self.run(&["ls-files", "-z", "--deleted"])?;
        if let Some(path) = split_paths(&missing).next() {
            return Err(anyhow!("cannot read {} from the repository or its remote", path.display()));
        }
        self.smudge_lfs_files()?;
        self.populate_submodules()
    }

    fn initialize(&self, commit: &str) -> Result<()> {
        fs::create_dir_all(self.directory)?;
        let format = if commit.len() > 40 { "--object-format=sha256" } else { "--object-format=sha1" };
        self.run(&["init", "--quiet", "--template=", format])?;
        let git_directory = self.directory.join(".git");
        if let Some(objects) = self.source.find_git_path("objects") {
            fs::create_dir_all(git_directory.join("objects/info"))?;
            fs::write(git_directory.join("objects/info/alternates"), [objects.as_os_str().as_bytes(), b"\n"].concat())?;
        }
        if let Some(shallow) = self.source.find_git_path("shallow").filter(|path| path.exists()) {
            fs::copy(shallow, git_directory.join("shallow"))?;
        }
        let is_content_setting = |key: &str| CONTENT_SETTINGS.iter().any(|prefix| key.starts_with(prefix));
        for (key, value) in self.source.settings.iter().filter(|(key, _)| is_content_setting(key)) {
            self.run(&["config", "--local", "--", key, value])?;
        }
        Ok(())
    }

    fn fetch_commit(&self, commit: &str) -> Result<()> {
        let remedy = || format!("commit {commit} is not in this clone; fetch it, or allow access to the remote");
        let remote = self.source.find_remote().with_context(remedy)?;
        let fetch = |arguments: &[&str]| {
            self.run(&[&["fetch", "--quiet", "--no-tags", "--no-recurse-submodules"][..], arguments].concat())
        };
        // Some servers give out only what a branch points to.
        fetch(&["--depth=1", "--", remote, commit])
            .or_else(|_| fetch(&["--depth=2147483647", "--", remote, "+refs/heads/*:refs/remotes/fetched/*"]))
            .and_then(|_| self.run(&["cat-file", "-e", commit]))
            .map(drop)
            .with_context(remedy)
    }

    /// Replaces LFS pointers by their content, except where the user's working tree has only pointers too.
    fn smudge_lfs_files(&self) -> Result<()> {
        let listed = self.run(&["ls-files", "-z", "--", ":(attr:filter=lfs)"])?;
        let is_required = |path: &&Path| {
            is_lfs_pointer(&self.directory.join(path)) && !is_lfs_pointer(&self.source.work_tree.join(path))
        };
        let paths: Vec<&Path> = split_paths(&listed).filter(is_required).collect();
        let Some(first) = paths.first() else { return Ok(()) };
        let pathspecs = self.directory.join(".git/lfs-paths");
        fs::write(&pathspecs, paths.iter().map(|path| path.as_os_str().as_bytes()).collect::<Vec<_>>().join(&0))?;
        paths.iter().try_for_each(|path| fs::remove_file(self.directory.join(path)))?;
        // git-lfs finds the source's objects through the alternate, and downloads the others.
        let mut command = self.create_command(&[
            ("filter.lfs.process", "git-lfs filter-process"),
            ("filter.lfs.required", "true"),
            ("lfs.fetchinclude", ""),
            ("lfs.fetchexclude", ""),
            ("lfs.skipdownloaderrors", "false"),
        ]);
        command.args(["--literal-pathspecs", "checkout", "--quiet", "--pathspec-file-nul", "--pathspec-from-file"]);
        let describe_failure = |path: &Path| {
            format!(
                "cannot get Git LFS files such as {}; install git-lfs and run `git lfs fetch --all`",
                path.display()
            )
        };
        capture_output(command.arg(&pathspecs)).with_context(|| describe_failure(first))?;
        for path in paths {
            ensure!(!is_lfs_pointer(&self.directory.join(path)), describe_failure(path));
        }
        Ok(())
    }

    fn populate_submodules(&self) -> Result<()> {
        let list_declared = |directory: &Path| {
            let mut command = self.create_command(&[]);
            command.args(["config", "--list", "-z", "--file"]).arg(directory.join(".gitmodules"));
            parse_settings(&capture_output(&mut command).unwrap_or_default())
        };
        let index = self.run(&["ls-files", "-z", "--stage"])?;
        for entry in index.split(|&byte| byte == 0).filter_map(|entry| entry.strip_prefix(b"160000 ")) {
            // Each entry is `MODE COMMIT STAGE\tPATH`.
            let tab_index = entry.iter().position(|&byte| byte == b'\t').context("git listed an invalid entry")?;
            let commit = String::from_utf8_lossy(&entry[..tab_index - 2]);
            let path = Path::new(OsStr::from_bytes(&entry[tab_index + 1..]));
            let declared = [self.directory, &self.source.work_tree].map(list_declared);
            let populated = self.find_submodule_source(path, &commit, &declared).and_then(|source| match source {
                Some(source) => Checkout { source, directory: &self.directory.join(path) }.populate(&commit),
                None => Ok(()),
            });
            populated.with_context(|| format!("submodule {}", path.display()))?;
        }
        Ok(())
    }

    /// None for a submodule that the user has not initialised, which the working tree therefore does without.
    ///
    /// `declared` holds `.gitmodules` of the checkout and of the working tree.
    fn find_submodule_source(&self, path: &Path, commit: &str, declared: &[Settings; 2]) -> Result<Option<Source>> {
        let [earlier, current] = declared.each_ref().map(|settings| {
            let entries = settings.iter().filter_map(|(key, value)| {
                Some((key.strip_prefix("submodule.")?.strip_suffix(".path")?, Path::new(value)))
            });
            entries.collect::<Vec<_>>()
        });
        let name = earlier.iter().find(|entry| entry.1 == path).map(|entry| entry.0);
        // `git mv` keeps a submodule's name.
        let current_path = current.iter().find(|entry| Some(entry.0) == name).map_or(path, |entry| entry.1);
        let work_tree = self.source.work_tree.join(current_path);
        if work_tree.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
            return Ok(None);
        }
        let open_work_tree = |path: &Path| path.join(".git").exists().then(|| Source::from_work_tree(path).ok())?;
        let stored = name.filter(|name| !name.contains("..")).map(|name| format!("modules/{name}"));
        let stored = stored.and_then(|name| self.source.find_git_path(&name)).filter(|path| path.exists());
        let stored = stored.and_then(|directory| Source::from_git_directory(directory, &work_tree).ok());
        let mut candidates: Vec<Source> = open_work_tree(&work_tree).into_iter().chain(stored).collect();
        let own_count = candidates.len();
        candidates.extend(current.iter().filter_map(|entry| open_work_tree(&self.source.work_tree.join(entry.1))));
        if let Some(index) = candidates.iter().position(|source| source.has_commit(commit)) {
            return Ok(Some(candidates.swap_remove(index)));
        }

        candidates.truncate(own_count);
        let mut source = candidates.into_iter().next().unwrap_or_else(|| {
            let shared = self.source.settings.iter().filter(|(key, _)| !key.starts_with("remote."));
            let shared = shared.filter(|(key, _)| !key.starts_with("extensions.") && !key.starts_with("lfs."));
            Source { git_directory: None, work_tree, settings: shared.cloned().collect() }
        });
        // A submodule that has moved to another URL may have left the commit at the earlier one.
        let url_key = format!("submodule.{}.url", name.unwrap_or_default());
        let [earlier_url, current_url] = declared.each_ref().map(|settings| find_setting(settings, &url_key));
        if let Some(url) = earlier_url.filter(|_| source.find_remote().is_none() || earlier_url != current_url) {
            let own_directory = self.source.work_tree.display().to_string();
            let url = resolve_submodule_url(url, self.source.find_remote_url().unwrap_or(&own_directory));
            source.settings.retain(|(key, _)| key != "remote.origin.url");
            source.settings.push(("remote.origin.url".into(), url));
        }
        Ok(Some(source))
    }
}

#[cfg(test)]
mod tests {
    use super::resolve_submodule_url;

    #[test]
    fn relative_submodule_urls_resolve_against_the_superproject() {
        for (url, superproject_url, expected) in [
            ("../b.git", "https://example.org/lab/a.git/", "https://example.org/lab/b.git"),
            ("../../other/b", "git@example.org:lab/a", "git@example.org:other/b"),
            ("./b", "/srv/a", "/srv/a/b"),
            ("/srv/b", "/srv/a", "/srv/b"),
        ] {
            assert_eq!(resolve_submodule_url(url, superproject_url), expected);
        }
    }
}
