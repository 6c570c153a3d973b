//! Reading each file alone, by the reader for its kind. Zips are opened and their files read likewise.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::Ordering;

use super::log::{Format, Log};
use super::names::{self, Kind};
use super::settings::{self, Settings};
use super::{Bytes, Context, Entry, Error, Problem, Source, events, limits, npz, table, unzip};
use crate::bundle;
use crate::run::{Run, UnreadInput};
use crate::sorting::CompactSort;
use crate::tfevents::record;

/// Enough of a file to tell JSON Lines from a config, whose first line may be long.
const HEAD_BYTES: u64 = 1 << 20;

/// Names in it, but for those of problems, are relative to `root`.
#[derive(Default)]
pub struct Found {
    /// The name of the folder or zip that holds everything, if one does.
    pub root: String,
    pub logs: Vec<Log>,
    pub settings: Vec<Settings>,
    pub bundled: Vec<Run>,
    pub errors: Vec<Failure>,
    pub skipped: Vec<Failure>,
    /// The directory of every file outside a bundle, whether or not it is a log.
    pub directories: BTreeSet<String>,
}

pub struct Failure {
    pub problem: Problem,
    /// Relative to the root. `None` if the file may hold runs of any name.
    path: Option<String>,
    limit: bool,
    /// For a skipped table, the columns that have the name of a metric.
    metrics: Vec<String>,
    /// It is a table of numbers with no header.
    is_headerless: bool,
}

impl Failure {
    pub fn new(file: &str, error: Error) -> Self {
        let limit = matches!(error, Error::Limit { .. });
        let is_headerless = matches!(error, Error::NoHeader);
        let problem = Problem { file: file.into(), message: error.to_string() };
        let metrics = match error {
            Error::NoStepColumn { metrics, .. } | Error::NoSuchColumn { metrics, .. } => metrics,
            _ => Vec::new(),
        };
        Self { problem, path: None, limit, metrics, is_headerless }
    }

    /// Whether a skipped file may hold results. Any other is known not to be a log.
    pub fn may_hold_results(&self) -> bool {
        self.is_headerless || !self.metrics.is_empty()
    }

    /// The ledger entry of a file that could not be read, which may hold anything.
    pub fn to_unread_input(&self, root: &str) -> UnreadInput {
        let file = &self.problem.file;
        let relative_path = file.strip_prefix(root).and_then(|rest| rest.strip_prefix('/')).unwrap_or(file);
        UnreadInput { file: relative_path.into(), reason: self.problem.message.clone(), series: None }
    }

    /// The ledger entry of a skipped table.
    pub fn to_unread_table(&self, root: &str) -> UnreadInput {
        UnreadInput { series: Some(self.metrics.clone()), ..self.to_unread_input(root) }
    }

    pub fn is_limit(&self) -> bool {
        self.limit
    }

    /// Whether the file could belong to a run whose name is `wanted`.
    pub fn may_concern(&self, wanted: impl Fn(&str) -> bool) -> bool {
        self.path.as_deref().is_none_or(|path| names::ancestors(path).any(&wanted))
    }
}

impl Found {
    fn absorb(&mut self, other: Self) {
        self.logs.extend(other.logs);
        self.settings.extend(other.settings);
        self.bundled.extend(other.bundled);
        self.errors.extend(other.errors);
        self.skipped.extend(other.skipped);
        self.directories.extend(other.directories);
    }
}

pub fn scan(entries: &[Entry], context: &Context) -> Found {
    let root = common_folder(entries);
    let chosen: Vec<&Entry> = entries.iter().filter(|entry| !entry.is_neighbour()).collect();
    let scanner = Scanner { context, shown: root.into(), depth: 0, alone: chosen.len() == 1 };
    let mut found = scanner.all(without_folder(entries.to_vec(), root));
    if found.root.is_empty() {
        found.root = root.into();
    }
    // A table that is named as the logs beside it are is a run's log, and must not go missing with a mere warning.
    let shape = |file: &str| names::split(file).1.replace(|c: char| c.is_ascii_digit(), "");
    let shapes: HashSet<String> = found.logs.iter().map(|log| shape(&log.file)).collect();
    found.errors.extend(found.skipped.extract_if(.., |failure| shapes.contains(&shape(&failure.problem.file))));
    let has_tables = found.logs.iter().any(|log| matches!(log.format, Format::Table | Format::JsonLines));
    if let Some(x) = context.options.x.as_ref().filter(|_| has_tables && !context.found_x.load(Ordering::Relaxed)) {
        let error = Error::NoSuchColumn {
            name: x.clone(),
            columns: "`trainer show` lists the others".into(),
            metrics: Vec::new(),
        };
        found.errors.push(Failure::new(chosen.first().filter(|_| scanner.alone).map_or(root, |one| &one.name), error));
    }
    found
}

/// The first part of the names, if they all have the same.
fn common_folder<'a>(entries: &'a [Entry]) -> &'a str {
    let mut firsts = entries.iter().map(|entry| entry.name.split_once('/').map(|(first, _)| first));
    let first = firsts.next().flatten();
    first.filter(|_| firsts.all(|other| other == first)).unwrap_or("")
}

fn without_folder<'a>(mut entries: Vec<Entry<'a>>, folder: &str) -> Vec<Entry<'a>> {
    if !folder.is_empty() {
        entries.iter_mut().for_each(|entry| entry.name = entry.name[folder.len() + 1..].into());
    }
    entries
}

struct Scanner<'a> {
    context: &'a Context<'a>,
    /// What goes before a name to give the one that the user knows.
    shown: String,
    /// How many zips enclose these files.
    depth: usize,
    /// The user chose a single file, so it is read whatever its name.
    alone: bool,
}

impl Scanner<'_> {
    fn all(&self, mut entries: Vec<Entry>) -> Found {
        let mut found = Found::default();
        remove_site_examples(&mut entries);
        entries.retain(|entry| !self.context.is_excluded(&entry.name));
        entries.compact_sort_by(|one, other| one.name.cmp(&other.name));
        let mut bundled = vec![false; entries.len()];
        for (index, manifest) in entries.iter().enumerate().filter(|(_, entry)| !entry.is_neighbour()) {
            let (folder, file) = names::split(&manifest.name);
            if file != bundle::MANIFEST || bundled[index] {
                continue;
            }
            let prefix = &manifest.name[..manifest.name.len() - file.len()];
            let start = entries.partition_point(|entry| entry.name.as_str() < prefix);
            let within = start..start + entries[start..].partition_point(|entry| entry.name.starts_with(prefix));
            match bundle::Reader::find(&entries[within.clone()], prefix).transpose() {
                None => continue,
                Some(reader) => match reader.and_then(|reader| reader.runs(self.context)) {
                    Ok(runs) => found.bundled.extend(runs.into_iter().map(|run| within_folder(folder, run))),
                    Err(error) => found.errors.push(Failure::new(&names::join(&self.shown, folder), error)),
                },
            }
            bundled[within].fill(true);
        }
        let mut others: Vec<&Entry> =
            entries.iter().zip(bundled).filter(|(_, bundled)| !bundled).map(|(entry, _)| entry).collect();
        found.directories.extend(others.iter().map(|entry| names::split(&entry.name).0.to_owned()));
        others.retain(|entry| self.reads(entry));
        Entry::expect(&others);
        for one in self.context.map(&others, |entry| self.one(entry)) {
            found.root += &one.root;
            found.absorb(one);
        }
        found
    }

    fn reads(&self, entry: &Entry) -> bool {
        let kind = names::kind(&names::join("root", &entry.name));
        if entry.is_neighbour() {
            return !matches!(kind, None | Some(Kind::Log(_)));
        }
        self.alone || (kind.is_some() && names::split(&entry.name).1 != bundle::FINGERPRINTS)
    }

    fn one(&self, entry: &Entry) -> Found {
        let error = match self.read(entry) {
            Ok(found) => return found,
            // Whatever else lies beside a chosen file is no concern of this load.
            Err(_) if entry.is_neighbour() && names::kind(&entry.name) == Some(Kind::Zip) => return Found::default(),
            Err(error) => error,
        };
        let is_log = names::is_conventional(names::stem(&entry.name)) || entry.name.contains("tfevents");
        let skipped = match error {
            Error::Config(_) => true,
            Error::NoStepColumn { .. } | Error::NoSuchColumn { .. } | Error::NotALog(_) | Error::NoHeader => !is_log,
            _ => entry.is_neighbour(),
        };
        let mut failure = Failure::new(&names::join(&self.shown, &entry.name), error);
        let is_zip = names::kind(&entry.name) == Some(Kind::Zip);
        failure.path =
            ((is_log || skipped) && !is_zip && entry.name.contains('/') && !failure.limit).then(|| entry.name.clone());
        let failures = vec![failure];
        if skipped {
            Found { skipped: failures, ..Found::default() }
        } else {
            Found { errors: failures, ..Found::default() }
        }
    }

    fn read(&self, entry: &Entry) -> Result<Found, Error> {
        // Once the side is past a limit, reading the other files would only delay the refusal.
        self.context.spend_points(0).and(self.context.spend_recorded(0))?;
        let format = match names::kind(&entry.name).map_or_else(|| sniff(entry), Ok)? {
            Kind::Zip => return self.zip(entry),
            Kind::Log(format) => format,
            Kind::Json if is_json_log(entry, self.alone && !entry.is_neighbour())? => Format::JsonLines,
            kind => return self.with_settings(settings::read(entry, kind)?),
        };
        let logs = match format {
            _ if entry.is_neighbour() => Vec::new(),
            Format::Events => vec![events::read(entry, self.context)?],
            Format::Arrays => {
                let archive = Bytes { name: entry.name.clone(), bytes: entry.read(limits::INNER_ZIP_BYTES)? };
                vec![npz::read_evaluations(&entry.name, &unzip(&archive, entry)?, self.context)?]
            }
            Format::Table | Format::Monitor | Format::JsonLines => table::read(entry, format, self.context)?,
        };
        Ok(Found { logs, ..Found::default() })
    }

    fn with_settings(&self, settings: Option<Settings>) -> Result<Found, Error> {
        self.context.spend_recorded(settings.as_ref().map_or(0, |settings| limits::weight(&settings.config)))?;
        Ok(Found { settings: settings.into_iter().collect(), ..Found::default() })
    }

    fn zip(&self, entry: &Entry) -> Result<Found, Error> {
        if self.depth == limits::ZIP_DEPTH {
            return Err(Error::limit(limits::ZIP_DEPTH, "zips within one another", "unpack the outer ones"));
        }
        let in_memory;
        let source: &dyn Source = match entry.whole() {
            Some(source) => source,
            None => {
                in_memory = Bytes { name: entry.name.clone(), bytes: entry.read(limits::INNER_ZIP_BYTES)? };
                &in_memory
            }
        };
        let mut members = unzip(source, entry)?;
        if let Some(model) = settings::from_model(&entry.name, &members)? {
            return self.with_settings(Some(model));
        }
        if entry.is_neighbour() {
            return Ok(Found::default());
        }
        // A zip stands for a folder of its own name, or for the one folder that it holds.
        members.retain(|member| !member.name.starts_with("__MACOSX/"));
        let (stem, wrapper) = (names::stem(&entry.name), common_folder(&members).to_owned());
        let unwrap = self.alone || wrapper == stem;
        let wrapper = if unwrap { wrapper.as_str() } else { "" };
        let shown = names::join(&names::join(&self.shown, &entry.name), wrapper);
        let inner = Scanner { context: self.context, shown, depth: self.depth + 1, alone: false };
        let mut found = inner.all(without_folder(members, wrapper));
        if self.alone {
            found.root = names::join(stem, if wrapper == stem { "" } else { wrapper });
            return Ok(found);
        }
        let folder = names::join(names::split(&entry.name).0, stem);
        found.logs.iter_mut().for_each(|log| log.file = names::join(&folder, &log.file));
        found.settings.iter_mut().for_each(|settings| settings.file = names::join(&folder, &settings.file));
        found.directories = found.directories.iter().map(|directory| names::join(&folder, directory)).collect();
        found.bundled = found.bundled.into_iter().map(|run| within_folder(&folder, run)).collect();
        found.errors.iter_mut().chain(&mut found.skipped).for_each(|failure| failure.path = None);
        Ok(found)
    }
}

/// A site written by `trainer report` holds the viewer's example bundles, which are not the user's runs.
fn remove_site_examples(entries: &mut Vec<Entry>) {
    let markers = entries.iter().map(|entry| names::split(&entry.name)).filter(|(_, file)| *file == names::SITE_MARKER);
    let example_directories: HashSet<String> = markers.map(|(site, _)| names::join(site, "example")).collect();
    if !example_directories.is_empty() {
        entries.retain(|entry| !example_directories.contains(names::split(&entry.name).0));
    }
}

fn within_folder(folder: &str, run: Run) -> Run {
    Run { name: names::join(folder, &run.name), ..run }
}

/// Stable-Baselines3 and RLlib write JSON Lines to `progress.json` and `result.json`, which begin as a single line.
fn is_json_log(entry: &Entry, chosen: bool) -> Result<bool, Error> {
    let head = entry.head(HEAD_BYTES)?;
    let one_line = head.is_empty() || (head.starts_with(b"{\"") && head.ends_with(b"}\n"));
    let has_steps = |key: &[u8]| head.windows(key.len()).any(|window| window == key);
    let begun = match names::stem(&entry.name) {
        "progress" => one_line,
        "result" => one_line && has_steps(b"\"training_iteration\""),
        _ => false,
    };
    let stem = names::stem(&entry.name);
    let may_list_rows = chosen || stem.contains("-tag-") || (names::is_conventional(stem) && has_steps(b"step\""));
    Ok(begun || (may_list_rows && head.trim_ascii_start().starts_with(b"[")) || table::looks_like_json_lines(&head))
}

/// The kind of a file whose name does not say.
fn sniff(entry: &Entry) -> Result<Kind, Error> {
    let head = entry.head(64)?;
    Ok(match head.trim_ascii_start() {
        [b'P', b'K', 3, 4, ..] => Kind::Zip,
        _ if record::begins_record(&head) => Kind::Log(Format::Events),
        [b'{' | b'[', ..] => Kind::Log(Format::JsonLines),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Kind::Log(Format::Table),
        _ if head.contains(&0) => return Err(Error::NotALog("it is no bundle, zip, event file, table or JSON Lines")),
        _ => Kind::Log(Format::Table),
    })
}
