//! Which logs make up a run, going by their folders and names.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use regex_lite::Regex;

use super::log::{Format, Log, Note};
use super::{join, names, workers};
use crate::finding::Code;
use crate::sorting::CompactSort;

/// Parts of a training that tools log apart. The last is the folder that PyTorch's `add_hparams` makes.
pub const PHASES: [&str; 9] =
    ["train", "training", "eval", "evaluation", "test", "val", "valid", "validation", "hparams"];

/// Folders that only sort a run's files by kind.
#[rustfmt::skip]
const DRAWERS: [&str; 20] = [
    ".summary", "csv", "events", "files", "info", "log", "logs", "metrics", "monitor", "monitor_logs", "monitors", "summaries",
    "summary", "tb", "tb_log", "tb_logs", "tboard", "tensorboard", "tensorboard_log", "tensorboard_logs",
];

/// A run's logs, not yet merged.
pub struct Draft {
    /// Relative to the root, as all these paths are.
    pub folder: String,
    /// What tells the run from others in its folder, or nothing.
    pub label: String,
    /// Its place among several trainings in the folder, from 1, and their number.
    pub training: (usize, usize),
    pub parts: Vec<Part>,
}

pub struct Part {
    pub phase: Option<&'static str>,
    /// The file's name without extension, phase and worker.
    pub stem: String,
    pub log: Log,
}

impl Part {
    fn new(log: Log, folder_phase: Option<&'static str>) -> Self {
        let (stem, phase) =
            if log.format >= Format::Events { ("", None) } else { without_phase(names::stem(&log.file)) };
        Self { phase: phase.or(folder_phase), stem: stem.into(), log }
    }
}

/// Takes nothing from the folders but their phases.
pub fn arrange_as_one(mut logs: Vec<Log>) -> Vec<Draft> {
    gather_lines(&mut logs);
    let part = |log: Log| {
        let phase = names::ancestors(log.folder()).find_map(|folder| run_folder(folder).1);
        Part::new(log, phase)
    };
    separate("", "", logs.into_iter().map(part).collect())
}

pub fn arrange(mut logs: Vec<Log>) -> Vec<Draft> {
    gather_lines(&mut logs);
    let home = |log: &Log| run_folder(log.folder()).0.to_owned();
    let folders: BTreeSet<String> = logs.iter().map(home).collect();
    let monitored: BTreeSet<String> = logs.iter().filter(|log| log.format == Format::Monitor).map(home).collect();
    let mut by_folder: BTreeMap<String, Vec<Part>> = BTreeMap::new();
    for log in logs {
        let (mut folder, mut phase) = run_folder(log.folder());
        // Each launch of Stable-Baselines3 adds a folder of events, and overwrites the monitor files above it.
        let is_monitored = |parent: &str| monitored.contains(parent) && !monitored.contains(folder);
        if let Some((parent, outer_phase)) = launch_of(folder, &folders, is_monitored) {
            (folder, phase) = (parent, phase.or(outer_phase));
        }
        by_folder.entry(folder.into()).or_default().push(Part::new(log, phase));
    }
    let mut drafts = Vec::new();
    for (folder, parts) in by_folder {
        for (label, parts) in by_label(parts) {
            drafts.extend(separate(&folder, &label, parts));
        }
    }
    drafts
}

fn phase_named(name: &str) -> Option<&'static str> {
    PHASES.into_iter().find(|phase| name.eq_ignore_ascii_case(phase))
}

/// The folder without the phases and drawers at its end, and the phase among them.
pub fn run_folder(mut folder: &str) -> (&str, Option<&'static str>) {
    static HPARAMS: LazyLock<Regex> = LazyLock::new(|| names::pattern(r"^\d{10}\.\d+$"));
    let mut phase = None;
    loop {
        let (parent, name) = names::split(folder);
        let own = phase_named(name).or_else(|| HPARAMS.is_match(name).then_some("hparams"));
        // RL Zoo names a directory within the run's after the environment.
        let repeats_task = names::split(parent).1.strip_prefix(name).is_some_and(|rest| rest.starts_with('_'))
            && names::task_in(name) == Some(name);
        let is_first_policy = name == "0" && names::is_policy_directory(folder);
        let is_drawer = DRAWERS.iter().any(|drawer| name.eq_ignore_ascii_case(drawer));
        if own.is_none() && !(is_drawer || repeats_task || is_first_policy) {
            return (folder, phase);
        }
        (folder, phase) = (parent, phase.or(own));
    }
}

/// `add_scalars` logs each line of a chart under the chart's tag, in a folder of its own within the writer's:
/// `<tag>_<line>` in PyTorch, `<tag>/<line>` in tensorboardX. They become the writer's series `<tag>/<line>`.
fn gather_lines(logs: &mut [Log]) {
    let events = logs.iter().filter(|log| log.format == Format::Events);
    let writers: HashSet<String> = events.map(|log| names::split(&log.file).0.into()).collect();
    for log in logs.iter_mut().filter(|log| log.format == Format::Events && log.left_out.is_empty()) {
        let [series] = &mut log.series[..] else { continue };
        let directory = names::split(&log.file).0;
        let prefixes = [series.name.replace('/', "_") + "_", format!("{}/", series.name)];
        // A slash in the line's key adds a level of directories.
        let mut candidates = names::ancestors(directory).skip(1).filter(|writer| writers.contains(*writer));
        let found = candidates.find_map(|writer| {
            let relative_path = directory[writer.len()..].trim_start_matches('/');
            Some((writer, prefixes.iter().find_map(|prefix| relative_path.strip_prefix(prefix))?))
        });
        if let Some((writer, line)) = found {
            series.name = format!("{}/{line}", series.name);
            log.home = Some(writer.into());
        }
    }
}

/// The run's folder, if `folder` counts a launch and either there was no other or the run has episodes there.
fn launch_of<'a>(
    folder: &'a str,
    folders: &BTreeSet<String>,
    is_monitored: impl Fn(&str) -> bool,
) -> Option<(&'a str, Option<&'static str>)> {
    let (parent, name) = names::split(folder);
    let (parent, phase) = run_folder(parent);
    let prefix = if parent.is_empty() { String::new() } else { format!("{parent}/") };
    let mut below = folders.range(prefix.clone()..).take_while(|other| other.starts_with(&prefix));
    let alone = below.all(|other| other == folder || other == parent);
    // In the root it is the user's own name for a run, unless the run has more files there.
    let has_home = !parent.is_empty() || folders.contains(parent) || folder.contains('/');
    (((alone && has_home) || is_monitored(parent)) && names::is_launch(name)).then_some((parent, phase))
}

/// Takes a first or last word such as `eval` off a file's stem, and the `.monitor` that tools add to it.
fn without_phase(stem: &str) -> (&str, Option<&'static str>) {
    const SEPARATORS: [char; 4] = ['_', '-', '.', ' '];
    let stem = stem.strip_suffix(".monitor").unwrap_or(stem);
    let last = stem.rsplit_once(SEPARATORS).unwrap_or(("", stem));
    let first = stem.split_once(SEPARATORS).map(|(word, rest)| (rest, word));
    let phased = [Some(last), first].into_iter().flatten().find_map(|(rest, word)| Some((rest, phase_named(word)?)));
    // TensorBoard's downloads end in a tag, whose words are part of the series' name.
    phased.filter(|_| !stem.contains("-tag-")).map_or((stem, None), |(rest, phase)| (rest, Some(phase)))
}

/// Divides a folder's logs by the runs that they name, in their content or by a seed in the file's name.
fn by_label(parts: Vec<Part>) -> BTreeMap<String, Vec<Part>> {
    let mut groups: BTreeMap<String, Vec<Part>> = BTreeMap::new();
    for mut part in parts {
        let seeded = names::seed_in(&part.stem).map(|(_, end)| part.stem[..end].to_owned());
        part.log.label = part.log.label.take().or(seeded);
        groups.entry(part.log.label.clone().unwrap_or_default()).or_default().push(part);
    }
    // A single named run beside logs that name none is the folder's one run.
    if groups.len() == 2 && groups.contains_key("") {
        return BTreeMap::from([(String::new(), groups.into_values().flatten().collect())]);
    }
    groups
}

/// Files that may continue one another: of one phase and format, with stems that differ at most in a counter.
type Stream = (Option<&'static str>, Format, String);

/// The runs among logs that share a folder and a label.
fn separate(folder: &str, label: &str, parts: Vec<Part>) -> Vec<Draft> {
    let streams = streams(parts);
    let own_stems = rivals(&streams.iter().flatten().collect::<Vec<_>>());

    // Tools overwrite their tables but add event files, so what there is one of belongs to the last training.
    let mut from_last: Vec<Vec<Part>> = Vec::new();
    let mut by_stem: BTreeMap<String, Vec<Part>> = BTreeMap::new();
    for stream in streams {
        let (own, common): (Vec<_>, Vec<_>) = stream.into_iter().partition(|part| own_stems.contains(&part.stem));
        own.into_iter().for_each(|part| by_stem.entry(part.stem.clone()).or_default().push(part));
        from_last.resize_with(from_last.len().max(common.len()), Vec::new);
        from_last.iter_mut().zip(common.into_iter().rev()).for_each(|(parts, part)| parts.push(part));
    }
    let count = from_last.len();
    let draft = |label: String, training, parts| Draft { folder: folder.into(), label, training, parts };
    let trainings = from_last.into_iter().rev().zip(1..).map(|(mut parts, number)| {
        if let Some(first) = parts.first_mut().filter(|_| count > 1) {
            let message =
                format!("{} is training {number} of {count} in its folder, each read as a run", first.log.file);
            first.log.notes.push(Note::new(
                Code::Restarted,
                message,
                "Give each training its own folder, or choose with --runs.",
            ));
        }
        draft(label.into(), (number, count), parts)
    });
    trainings.chain(by_stem.into_iter().map(|(stem, parts)| draft(names::join(&stem, label), (1, 1), parts))).collect()
}

/// Each stream's trainings, oldest first, with workers pooled and resumed files joined.
fn streams(parts: Vec<Part>) -> Vec<Vec<Part>> {
    static COUNTER: LazyLock<Regex> =
        LazyLock::new(|| names::pattern(r"(?i)(?:[-_. ]?(?:\d+|resumed?|continued|part))+$"));
    let mut files: BTreeMap<Stream, Vec<Log>> = BTreeMap::new();
    let mut pools: BTreeMap<Stream, Vec<(String, Log)>> = BTreeMap::new();
    let mut stems = BTreeMap::new();
    for Part { phase, stem, log } in parts {
        let worker = worker_in(&stem, log.format);
        stems.insert(log.file.clone(), worker.map_or(stem.as_str(), |(_, rest)| rest).to_owned());
        match worker {
            Some((name, rest)) => pools.entry((phase, log.format, rest.into())).or_default().push((name.into(), log)),
            None => files.entry((phase, log.format, COUNTER.replace(&stem, "").into())).or_default().push(log),
        }
    }
    let pooled = pools.into_iter().map(|(stream, mut logs)| {
        logs.compact_sort_by_key(|(name, _)| names::natural_key(name));
        (stream, workers::pool(logs))
    });
    let all = pooled.chain(files.into_iter().map(|(stream, logs)| (stream, join::trainings(logs))));
    let part = |phase, log: Log| Part { phase, stem: stems.get(&log.file).cloned().unwrap_or_default(), log };
    all.map(|((phase, ..), logs)| logs.into_iter().map(|log| part(phase, log)).collect()).collect()
}

/// The worker and the rest of a stem such as a monitor's `3` or `env_3`, or Coach's `worker_3.<graph>`.
fn worker_in(stem: &str, format: Format) -> Option<(&str, &str)> {
    static MONITOR: LazyLock<Regex> =
        LazyLock::new(|| names::pattern(r"^(?:(?:env|worker|rank|proc|monitor)[-_]?)?\d+(?:\.\d+)?$"));
    static COACH: LazyLock<Regex> = LazyLock::new(|| names::pattern(r"^worker_\d+(?:\.|$)"));
    match format {
        Format::Monitor => MONITOR.is_match(stem).then_some((stem, "")),
        _ => COACH.is_match(stem).then(|| stem.split_once('.').unwrap_or((stem, ""))),
    }
}

/// The stems of files that are runs of their own. Two files that hold mostly the same series are two runs, and files
/// with different series are parts of one.
fn rivals(parts: &[&Part]) -> BTreeSet<String> {
    let kind = |part: &Part| (part.phase, part.log.format);
    let names: Vec<HashSet<&str>> = parts.iter().map(|part| part.log.names().collect()).collect();
    // Each file is held against the last one before it that has a name, not against all of them.
    let mut holders = HashMap::new();
    let mut stems: HashMap<_, HashSet<&str>> = HashMap::new();
    let mut rivals = BTreeSet::new();
    for (index, part) in parts.iter().enumerate() {
        stems.entry(kind(part)).or_default().insert(&part.stem);
        let mut shared: HashMap<usize, usize> = HashMap::new();
        for other in names[index].iter().filter_map(|name| holders.insert((kind(part), *name), index)) {
            *shared.entry(other).or_default() += 1;
        }
        for (other, count) in shared {
            if parts[other].stem != part.stem && 2 * count > names[index].len().min(names[other].len()) {
                rivals.extend([&part.stem, &parts[other].stem]);
            }
        }
    }
    // A file with no rows yet is a run that must not vanish into its neighbour.
    let empty = parts.iter().filter(|part| part.log.series.is_empty() && stems[&kind(part)].len() > 1);
    let all = rivals.into_iter().chain(empty.map(|part| &part.stem));
    all.filter(|stem| !names::is_conventional(stem)).cloned().collect()
}
