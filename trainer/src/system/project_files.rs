//! The files of a user's project, and a digest that identifies its code by content.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use walkdir::WalkDir;
use xxhash_rust::xxh3::Xxh3;

use super::git;
use super::overwrite::FileKind;

const SCRIPT_EXTENSIONS: [&str; 12] = ["py", "sh", "bash", "zsh", "jl", "r", "lua", "js", "ts", "java", "scala", "rb"];
const NATIVE_EXTENSIONS: [&str; 14] =
    ["c", "cc", "cpp", "cxx", "h", "hh", "hpp", "cu", "cuh", "pyx", "pxd", "rs", "go", "f90"];
/// Formats of configs and of simulator models. Untracked JSON, TOML and XML files are more often results.
const CONFIG_EXTENSIONS: [&str; 7] = ["yaml", "yml", "gin", "ini", "cfg", "urdf", "mjcf"];
const DATA_EXTENSIONS: [&str; 3] = ["json", "toml", "xml"];
const DOCUMENTATION_EXTENSIONS: [&str; 2] = ["md", "rst"];

/// Where tools put installed packages or the output of runs, which may include copies of source files.
const GENERATED_DIRECTORIES: [&str; 10] = [
    "__pycache__",
    "node_modules",
    "site-packages",
    "wandb",
    "mlruns",
    "outputs",
    "multirun",
    "ray_results",
    "lightning_logs",
    "target",
];
/// The extensions of the directories beside a bundle.
const BUNDLE_DIRECTORY_EXTENSIONS: [&str; 3] = ["logs", "checkpoints", "slurm"];

/// Outside a repository the directory may be as large as a home directory.
const MAX_WALKED_ENTRIES: usize = 50_000;
/// A larger file is data. Its digest covers its length and [`SAMPLE_BYTES`] at each end.
const MAX_FULLY_HASHED_BYTES: u64 = 64 << 20;
const SAMPLE_BYTES: u64 = 1 << 20;
/// A file that changed more recently could change again without a new timestamp, so its digest is not cached.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_secs(2);

/// Paths relative to the top of a working tree, including those inside submodules.
#[derive(Default)]
pub struct Listing {
    pub tracked: BTreeSet<PathBuf>,
    /// Neither tracked nor ignored, and not in a virtual environment or a generated directory.
    pub untracked: BTreeSet<PathBuf>,
    /// Tracked, but left out of a sparse checkout.
    pub sparse: BTreeSet<PathBuf>,
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|actual| extensions.iter().any(|expected| actual.eq_ignore_ascii_case(expected)))
}

/// Whether the file is the source of compiled code.
pub fn is_native_source(path: &Path) -> bool {
    has_extension(path, &NATIVE_EXTENSIONS)
}

pub fn is_source(path: &Path) -> bool {
    is_native_source(path) || has_extension(path, &SCRIPT_EXTENSIONS)
}

/// Whether an untracked file is part of the code. `command_directory` is relative to the same root as `path`.
fn is_untracked_code(path: &Path, command_directory: &Path) -> bool {
    let is_named_as_config = |name: &OsStr| {
        let name = name.to_string_lossy().to_lowercase();
        ["conf", "cfg", "hparam", "hyperparam", "param"].iter().any(|prefix| name.starts_with(prefix))
    };
    let is_beside_command = path.parent() == Some(command_directory);
    // A run's own `logs/1/config.yaml` is output, so deeper files need a directory that is named for configs.
    let is_in_config_directory = path.parent().is_some_and(|parent| parent.iter().any(is_named_as_config));
    let is_config = if has_extension(path, &CONFIG_EXTENSIONS) {
        is_beside_command || is_in_config_directory
    } else {
        let has_config_name = is_beside_command && path.file_name().is_some_and(is_named_as_config);
        has_extension(path, &DATA_EXTENSIONS) && (has_config_name || is_in_config_directory)
    };
    is_source(path) || is_config
}

fn is_beside_bundle(directory: &Path) -> bool {
    has_extension(directory, &BUNDLE_DIRECTORY_EXTENSIONS) && has_extension(&directory.with_extension(""), &["zip"])
}

fn is_generated_directory(directory: &Path) -> bool {
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    GENERATED_DIRECTORIES.contains(&&*name)
        || name.starts_with("lockstep-")
        || is_beside_bundle(directory)
        || is_python_environment(directory)
}

/// Whether `directory` is the top of a virtual or conda environment.
pub fn is_python_environment(directory: &Path) -> bool {
    ["pyvenv.cfg", "conda-meta"].iter().any(|marker| directory.join(marker).exists())
}

/// Splits the output of a git command that was given `-z`.
pub fn split_paths(output: &[u8]) -> impl Iterator<Item = &Path> {
    output.split(|&byte| byte == 0).filter(|bytes| !bytes.is_empty()).map(|bytes| Path::new(OsStr::from_bytes(bytes)))
}

impl Listing {
    pub fn from_repository(root: &Path) -> Result<Self> {
        let mut listing = Self::default();
        listing.add_repository(root, Path::new(""))?;
        Ok(listing)
    }

    fn add_repository(&mut self, root: &Path, prefix: &Path) -> Result<()> {
        let top = root.join(prefix);
        let list_files = |options: &[&str]| {
            git::capture_output(git::create_command(&top).args(["ls-files", "-z"]).args(options))
                .map_err(|stderr| anyhow!("cannot list the files of {}: {stderr}", top.display()))
        };
        // Each entry starts with a tag and a space. `S` marks a file whose absence git does not take for a deletion.
        for entry in list_files(&["--cached", "-t"])?.split(|&byte| byte == 0) {
            let [tag, b' ', name @ ..] = entry else { continue };
            let path = Path::new(OsStr::from_bytes(name));
            if *tag == b'S' && !top.join(path).exists() {
                self.sparse.insert(prefix.join(path));
            } else if top.join(path).join(".git").exists() && !top.join(path).is_symlink() {
                self.add_repository(root, &prefix.join(path))?;
            } else {
                self.tracked.insert(prefix.join(path));
            }
        }
        let mut generated_cache = HashMap::new();
        for path in split_paths(&list_files(&["--others", "--exclude-standard"])?) {
            let mut directories = path.ancestors().skip(1).filter(|directory| !directory.as_os_str().is_empty());
            if directories.any(|directory| {
                *generated_cache.entry(directory).or_insert_with(|| is_generated_directory(&top.join(directory)))
            }) {
                continue;
            }
            // git lists a nested repository as one entry with a trailing slash.
            if path.as_os_str().as_bytes().ends_with(b"/") {
                self.add_repository(root, &prefix.join(path))?;
            } else {
                self.untracked.insert(prefix.join(path));
            }
        }
        Ok(())
    }

    fn from_directory(root: &Path) -> Self {
        // Files sort first, so the limit drops the deepest ones.
        let walk =
            WalkDir::new(root).min_depth(1).sort_by_key(|entry| (entry.path().is_dir(), entry.path().to_owned()));
        let entries = walk.into_iter().filter_entry(|entry| {
            let is_hidden = entry.file_name().as_bytes().starts_with(b".");
            !(is_hidden || (entry.file_type().is_dir() && is_generated_directory(entry.path())))
        });
        let files = entries.flatten().take(MAX_WALKED_ENTRIES).filter(|entry| !entry.file_type().is_dir());
        let untracked = files.filter_map(|entry| Some(entry.path().strip_prefix(root).ok()?.to_owned())).collect();
        Self { untracked, ..Self::default() }
    }
}

/// Whether the file is a suite, spec, baseline or bundle, and so not part of the code under test.
fn is_lockstep_file(path: &Path, spec_name: &str) -> bool {
    if !has_extension(path, &["toml", "json"]) {
        return has_extension(path, &["zip"]) && FileKind::Bundle.matches(path);
    }
    let mut head = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(SAMPLE_BYTES).read_to_end(&mut head));
    let (text, stem) = (String::from_utf8_lossy(&head), path.file_stem().unwrap_or_default().to_string_lossy());
    let is_command_spec = text.contains("command") && text.contains("{out}");
    let is_training_spec = (stem == spec_name || stem.ends_with(".best")) && text.contains("algorithm");
    is_command_spec || is_training_spec || path.ends_with("lockstep.toml") || FileKind::Baseline.matches(path)
}

/// A digest of the code that a program started in `directory` can run.
///
/// It covers the repository's tracked files except documentation, its untracked source files and configs, and those
/// among `arguments` even if git ignores them. Outside a repository it covers the source files and configs below
/// `directory`. Specs, such as the one called `spec_name`, are left out, since they are compared key by key.
pub fn compute_code_digest(directory: &Path, spec_name: &str, arguments: &[String]) -> Option<String> {
    let directory = directory.join(".").canonicalize().ok()?;
    let repository = git::run(&directory, &["rev-parse", "--show-toplevel"]).ok().map(PathBuf::from);
    let repository = repository
        .filter(|root| *root == directory || git::run(&directory, &["check-ignore", "--quiet", "."]).is_err());
    let listed = repository.and_then(|root| Some((Listing::from_repository(&root).ok()?, root)));
    let (listing, root) = listed.unwrap_or_else(|| (Listing::from_directory(&directory), directory.clone()));
    let relative_directory = directory.strip_prefix(&root).ok()?;

    let tracked = listing.tracked.into_iter().filter(|path| {
        !has_extension(path, &DOCUMENTATION_EXTENSIONS) && !path.ancestors().skip(1).any(is_beside_bundle)
    });
    let untracked = listing.untracked.into_iter().filter(|path| is_untracked_code(path, relative_directory));
    let named = arguments.iter().filter_map(|argument| find_named_code(argument, &directory, &root));
    let files = tracked.chain(untracked).chain(named).filter(|path| !is_lockstep_file(&root.join(path), spec_name));
    // A deleted file counts as absent, whether or not the deletion is committed.
    let digests: BTreeMap<PathBuf, u128> =
        files.filter_map(|path| compute_file_digest(&root.join(&path)).map(|digest| (path, digest))).collect();

    let mut hasher = Xxh3::new();
    for (path, digest) in digests {
        hasher.update(path.as_os_str().as_bytes());
        hasher.update(&[0]);
        hasher.update(&digest.to_le_bytes());
    }
    Some(format!("{:016x}", hasher.digest()))
}

/// The script, config or program below `root` that an argument such as `train.py` or `--config=a.yaml` names.
fn find_named_code(argument: &str, directory: &Path, root: &Path) -> Option<PathBuf> {
    let path = directory.join(argument.rsplit('=').next()?).canonicalize().ok()?;
    let is_installed = path.ancestors().take_while(|&ancestor| ancestor != root).any(is_python_environment);
    let metadata = path.metadata().ok().filter(|metadata| metadata.is_file() && !is_installed)?;
    let is_executable = metadata.mode() & 0o111 != 0 && path.extension().is_none();
    let is_config = has_extension(&path, &CONFIG_EXTENSIONS) || has_extension(&path, &DATA_EXTENSIONS);
    // A JSON file among the arguments may be where the command writes its results.
    let is_config = is_config && (!has_extension(&path, &["json"]) || argument.contains("conf"));
    (is_executable || is_config || is_source(&path)).then_some(path.strip_prefix(root).ok()?.to_owned())
}

/// None if `path` does not lead to a readable file.
pub fn compute_file_digest(path: &Path) -> Option<u128> {
    /// By device, inode, length and the time of the last change, which no program can set back.
    type Cache = HashMap<(u64, u64, u64, i64, i64), u128>;
    static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

    let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
    let key = (metadata.dev(), metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec());
    if let Some(&digest) = CACHE.lock().ok()?.get(&key) {
        return Some(digest);
    }
    let changed_at = std::time::UNIX_EPOCH + Duration::from_secs(metadata.ctime().unsigned_abs() + 1);
    let is_stable = changed_at.elapsed().is_ok_and(|age| age > TIMESTAMP_RESOLUTION);
    let digest = hash_content(File::open(path).ok()?, metadata.len()).ok()?;
    if is_stable {
        CACHE.lock().ok()?.insert(key, digest);
    }
    Some(digest)
}

fn hash_content(mut file: File, length: u64) -> io::Result<u128> {
    let mut hasher = Xxh3::with_seed(length);
    let mut buffer = vec![0; 1 << 16];
    let ranges = match length > MAX_FULLY_HASHED_BYTES {
        true => vec![0..SAMPLE_BYTES, length - SAMPLE_BYTES..length],
        false => std::iter::once(0..length).collect(),
    };
    for range in ranges {
        file.seek(SeekFrom::Start(range.start))?;
        let mut part = (&mut file).take(range.end - range.start);
        while let count @ 1.. = part.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
        }
    }
    Ok(hasher.digest128())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_digest_depends_on_code_and_not_on_output() {
        let directory = tempfile::tempdir().unwrap();
        let write_and_digest = |name: &str| {
            let path = directory.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("algorithm = {name:?}")).unwrap();
            compute_code_digest(directory.path(), "config", &["--config=start.json".into()]).unwrap()
        };
        let mut previous = write_and_digest("train.py");
        for name in ["config.toml", "results.json", "logs/1/config.yaml", "a.zip.logs/x.py", "wandb/train.py"] {
            assert_eq!(write_and_digest(name), previous, "{name}");
        }
        for name in ["agent/loss.py", "sim.cpp", "ppo.yaml", "configs/env/a.json", "params.json", "start.json"] {
            let actual = write_and_digest(name);
            assert_ne!(actual, previous, "{name}");
            previous = actual;
        }
    }
}
