//! From a path on the command line to its runs.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use shared::bundle::Reader;
use shared::load::{self, Loaded, Options, Problem, SeedPattern, Source, Stream};
use shared::run::Run;
use shared::text::printable;
use walkdir::{DirEntry, WalkDir};

use super::message::warn;

/// How many files a message lists.
const LISTED: usize = 10;

/// The options of every command that reads logs.
#[derive(clap::Args, Clone, Debug, Default)]
#[group(id = "input")]
#[command(next_help_heading = "Reading logs")]
pub struct Args {
    /// Keep only the runs whose names match, such as 'seed_*' (may be repeated)
    #[arg(long, value_name = "GLOB")]
    pub runs: Vec<String>,
    /// Keep only the series whose names match, such as 'eval/*' (may be repeated)
    #[arg(long, value_name = "GLOB")]
    pub series: Vec<String>,
    /// Leave out the files and directories that match, such as 'old/*' or 'notes.csv' (may be repeated)
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
    /// The column of a table that counts steps, where its name does not tell
    #[arg(long, value_name = "COLUMN")]
    pub x: Option<String>,
    /// Take each run's seed from its path, by the first group of a pattern such as 'run(\d+)'
    #[arg(long, value_name = "REGEX")]
    pub seed_from: Option<SeedPattern>,
}

impl Args {
    pub fn options(&self) -> Options {
        let Self { runs, series, exclude, x, seed_from } = self.clone();
        Options { runs, series, exclude, x, seed_from }
    }

    /// Fails if any log is unreadable or there is no run. Files that were skipped are named on stderr.
    pub fn load(&self, path: &Path) -> Result<Vec<Run>> {
        let point_quota = super::memory::compute_point_quota().unwrap_or(usize::MAX);
        let Loaded { runs, errors, skipped } =
            load::load_with_point_quota(&sources(path)?, &self.options(), point_quota);
        if !errors.is_empty() {
            bail!("{}", describe(path, &errors).join("\n"));
        }
        if runs.is_empty() && !self.runs.is_empty() {
            bail!(
                "no run in {0} matches --runs {1}; `trainer show {0}` lists them",
                path.display(),
                self.runs.join(" ")
            );
        }
        if runs.is_empty() && !skipped.is_empty() {
            bail!("{}", describe(path, &skipped).join("\n"));
        }
        if runs.is_empty() {
            bail!("{} holds no runs; give a bundle, or event files, CSV, TSV or JSON Lines", path.display());
        }
        if !self.series.is_empty() && runs.iter().all(|run| run.series.is_empty()) {
            let globs = self.series.join(" ");
            bail!("no series in {0} matches --series {globs}; `trainer show {0}` lists them", path.display());
        }
        describe(path, &skipped).iter().for_each(|problem| warn(&format!("skipped: {problem}")));
        Ok(runs)
    }
}

/// The steps that `show` and `export` cover.
#[derive(clap::Args, Clone, Copy, Debug)]
pub struct StepRange {
    /// Leave out the points before this step
    #[arg(long, value_name = "STEP", allow_negative_numbers = true)]
    from: Option<i64>,
    /// Leave out the points after this step
    #[arg(long, value_name = "STEP", allow_negative_numbers = true)]
    to: Option<i64>,
}

impl StepRange {
    pub fn apply(self, mut runs: Vec<Run>) -> Result<Vec<Run>> {
        let (from, to) = (self.from.unwrap_or(i64::MIN), self.to.unwrap_or(i64::MAX));
        ensure!(from <= to, "--from {from} is after --to {to}");
        runs.iter_mut().for_each(|run| run.keep_steps(from..=to));
        Ok(runs)
    }
}

/// A line for each problem, with its file named as the user would type it.
fn describe(path: &Path, problems: &[Problem]) -> Vec<String> {
    let folder = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
    let line = |Problem { file, message }: &Problem| {
        let file = file.split_once('/').map_or(path.to_owned(), |(_, within)| folder.join(within));
        printable(&format!("{} {message}", file.display())).into_owned()
    };
    let more = (problems.len() > LISTED).then(|| format!("and {} more files", problems.len() - LISTED));
    problems.iter().take(LISTED).map(line).chain(more).collect()
}

pub fn read_bundle<T>(path: &Path, read: impl FnOnce(&Reader) -> Result<T>) -> Result<T> {
    let file = DiskFile::new(path);
    (Reader::open(&file).map_err(Into::into).and_then(|reader| read(&reader)))
        .with_context(|| format!("cannot read the bundle {}", path.display()))
}

/// A file on disk, under the name that the loader knows it by.
#[derive(Clone, Debug)]
pub struct DiskFile {
    pub path: PathBuf,
    name: String,
    neighbour: bool,
}

impl DiskFile {
    /// Named without its folder.
    pub fn new(path: &Path) -> Self {
        Self {
            path: path.into(),
            name: path.file_name().unwrap_or_default().to_string_lossy().into(),
            neighbour: false,
        }
    }

    fn within(folder: &Path, folder_name: &str, path: PathBuf) -> Self {
        let parts = path.strip_prefix(folder).unwrap_or(&path).iter();
        let name = parts.fold(folder_name.to_owned(), |name, part| name + "/" + &part.to_string_lossy());
        Self { path, name, neighbour: false }
    }
}

impl Source for DiskFile {
    fn name(&self) -> &str {
        &self.name
    }

    fn open(&self) -> io::Result<Box<dyn Stream + '_>> {
        Ok(Box::new(File::open(&self.path)?))
    }

    fn is_neighbour(&self) -> bool {
        self.neighbour
    }
}

/// The files to load for a path: those below a folder, or one file with the configs that may lie beside it.
pub fn sources(path: &Path) -> Result<Vec<DiskFile>> {
    let cannot_read = || format!("cannot read {}", path.display());
    let metadata = path.metadata().with_context(cannot_read)?;
    if metadata.is_dir() {
        return below(path).with_context(cannot_read);
    }
    if !metadata.is_file() {
        bail!("{} is neither a file nor a folder; save its content to a file first", path.display());
    }
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let folder_name = name_of(folder);
    let chosen = DiskFile::within(folder, &folder_name, folder.join(path.file_name().unwrap_or_default()));
    // A folder that cannot be listed may still let its files be read.
    let beside = folder.read_dir().into_iter().flatten().flatten();
    let beside =
        beside.map(|entry| DiskFile { neighbour: true, ..DiskFile::within(folder, &folder_name, entry.path()) });
    let beside = beside.filter(|file| load::may_describe(&file.name, &chosen.name) && file.path.is_file());
    Ok(beside.chain([chosen.clone()]).collect())
}

fn below(folder: &Path) -> Result<Vec<DiskFile>> {
    let folder_name = name_of(folder);
    let (mut files, mut directories) = (Vec::new(), Vec::new());
    // Tools keep links such as `latest-run` to folders and logs beside them, which must not count twice.
    let real_folder = folder.canonicalize()?;
    let leads_inside = |link: &Path| {
        let real = link.canonicalize().ok().filter(|real| real.starts_with(&real_folder));
        let is_read = |real: PathBuf| load::is_relevant(&DiskFile::within(&real_folder, "root", real).name);
        real.is_some_and(|real| real.is_dir() || (link.to_string_lossy().contains("tfevents") && is_read(real)))
    };
    let is_wanted = |entry: &DirEntry| {
        load::may_hold_logs(&entry.file_name().to_string_lossy())
            && !(entry.path_is_symlink() && leads_inside(entry.path()))
    };
    let walk = WalkDir::new(folder).follow_links(true).into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || is_wanted(entry)) {
        let path = match entry {
            Ok(entry) if entry.file_type().is_file() => entry.into_path(),
            Ok(entry) => {
                directories.extend((entry.file_type().is_dir() && entry.depth() > 0).then(|| entry.into_path()));
                continue;
            }
            Err(error) if error.loop_ancestor().is_some() => continue,
            // A broken link is an unreadable log only if it is named like one.
            Err(error) => match error.path().filter(|path| !path.exists()) {
                Some(path) => path.to_owned(),
                None => return Err(error.into()),
            },
        };
        let neighbour = path.ends_with(load::SITE_MARKER);
        let file = DiskFile { neighbour, ..DiskFile::within(folder, &folder_name, path) };
        files.extend(Some(file).filter(|file| neighbour || load::is_relevant(&file.name)));
    }
    // A run that crashed before its first log row leaves a directory with no file to load. The loader learns of the
    // outermost such directories through placeholders, which it never opens.
    let used: HashSet<&Path> = files.iter().flat_map(|file| file.path.ancestors().skip(1)).collect();
    directories
        .retain(|path| !used.contains(path.as_path()) && path.parent().is_some_and(|parent| used.contains(parent)));
    for path in directories {
        let directory = DiskFile::within(folder, &folder_name, path);
        files.push(DiskFile { name: format!("{}/.", directory.name), neighbour: true, ..directory });
    }
    Ok(files)
}

/// A folder's own name, even when it is given as `.` or `..`.
fn name_of(folder: &Path) -> String {
    let real = || Some(folder.canonicalize().ok()?.file_name()?.to_owned());
    folder.file_name().map(Into::into).or_else(real).map_or("logs".into(), |name| name.to_string_lossy().into())
}
