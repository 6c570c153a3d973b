//! From files to runs: bundles, and the logs and configs of other tools.
//!
//! `scan` reads each file alone, by the reader for its kind. `layout` then decides which logs make up a run, `join`
//! and `merge` make them one, and `identity` adds the config, seed and task. `docs/logs.md` has the rules.

mod context;
mod continuation;
mod error;
mod events;
mod identity;
mod join;
mod layout;
pub mod limits;
mod log;
mod merge;
mod names;
mod npz;
mod records;
mod scan;
mod settings;
mod source;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod timing;
mod workers;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

pub(crate) use context::Context;
pub use error::Error;
pub(crate) use events::read as read_events;
pub(crate) use log::{Note, is_cut_ending};
pub use names::{SITE_MARKER, SeedPattern, is_relevant, may_describe, may_hold_logs};
pub(crate) use names::{is_launch, mask_digits, seed_in};
pub(crate) use settings::toml_config;
pub use source::{Bytes, Source, Stream};
pub(crate) use source::{Entry, unzip};

pub(crate) use timing::is_resource_cost;

use crate::run::{Run, UnreadInput};
use crate::sorting::CompactSort;

/// The unread files that each run records. Any one of them withholds a success, and `Loaded` lists all.
const MAX_RECORDED_FILES: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The column of tables that counts steps.
    pub x: Option<String>,
    /// Globs on names, in which `*` matches `/` too. With none, everything is kept.
    pub runs: Vec<String>,
    pub series: Vec<String>,
    /// Globs on the files and directories to leave out.
    pub exclude: Vec<String>,
    /// Takes each run's seed from its path, whatever its config says.
    pub seed_from: Option<SeedPattern>,
}

impl Options {
    /// The options that leave out input, as they are typed.
    fn format_filters(&self) -> Vec<String> {
        let filters = [("--runs", &self.runs), ("--series", &self.series), ("--exclude", &self.exclude)];
        filters.into_iter().flat_map(|(flag, globs)| globs.iter().map(move |glob| format!("{flag} '{glob}'"))).collect()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Loaded {
    /// In order of name, with numbers in names compared by value.
    pub runs: Vec<Run>,
    /// Logs that could not be read. What they hold is missing from `runs`.
    pub errors: Vec<Problem>,
    /// Tables that hold no curves, and configs that could not be parsed.
    pub skipped: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// The source's name, followed by a member's if it is a zip.
    pub file: String,
    /// Reads on from the file's name.
    pub message: String,
}

/// Loads one side: any number of bundles, logs and zips, with the configs among them.
pub fn load(sources: &[impl Source], options: &Options) -> Loaded {
    load_with_progress(sources, options, &|_, _| {})
}

/// `progress` is told how many files are done, of a total that grows as zips are opened.
pub fn load_with_progress(
    sources: &[impl Source],
    options: &Options,
    progress: &(dyn Fn(usize, usize) + Sync),
) -> Loaded {
    load_entries(&entries(sources), Scope::Side, Context::new(options, progress))
}

/// As [`load`], but refuses more than `point_quota` points, for a process that has little memory left.
pub fn load_with_point_quota(sources: &[impl Source], options: &Options, point_quota: usize) -> Loaded {
    let mut context = Context::new(options, &|_, _| {});
    context.most_points = point_quota.min(limits::POINTS);
    load_entries(&entries(sources), Scope::Side, context)
}

/// Loads what one training wrote, whatever folders it chose. Should the logs prove to hold several trainings, as when
/// the same series starts twice, there is a run for each.
pub fn load_as_one(sources: &[impl Source], options: &Options) -> Loaded {
    load_entries(&entries(sources), Scope::Training, Context::new(options, &|_, _| {}))
}

/// What the sources hold between them.
#[derive(PartialEq)]
enum Scope {
    Side,
    Training,
}

fn entries(sources: &[impl Source]) -> Vec<Entry<'_>> {
    sources.iter().map(|source| Entry::new(source)).collect()
}

fn load_entries(entries: &[Entry], scope: Scope, context: Context) -> Loaded {
    let context = &context.sized_for(entries);
    let scan::Found { root, logs, mut settings, bundled, mut errors, skipped, mut directories } =
        scan::scan(entries, context);
    let drafts = if scope == Scope::Training {
        settings.iter_mut().for_each(|settings| settings.file = names::split(&settings.file).1.into());
        directories.clear();
        layout::arrange_as_one(logs)
    } else {
        layout::arrange(logs)
    };
    let mut runs = bundled;
    match identity::describe(drafts, &settings, &directories, &root, context) {
        Ok(outside) => runs.extend(outside),
        Err(error) => errors.push(scan::Failure::new(&root, error)),
    }
    runs.compact_sort_by_key(|run| names::natural_key(&run.name));
    name_apart(&mut runs);
    continuation::join_continued_runs(&mut runs);

    let globs: Vec<_> = context.options.runs.iter().map(|glob| WildMatch::new(glob)).collect();
    let wanted = |name: &str| globs.is_empty() || globs.iter().any(|glob| glob.matches(name));
    runs.retain(|run| wanted(&run.name));
    errors.retain(|failure| failure.may_concern(wanted));
    for run in &mut runs {
        for series in run.all_series_mut() {
            series.retain(|series| context.wants_series(&series.name));
        }
        if run.workers.iter().all(|worker| worker.series.is_empty()) {
            run.workers.clear();
        }
        run.sign_findings();
        crate::redaction::redact_run(run);
    }
    // A limit that spans files is met by every file read after it.
    errors.dedup_by(|later, first| later.is_limit() && later.problem.message == first.problem.message);
    let unread_files = errors.iter().map(|failure| failure.to_unread_input(&root));
    let unread_tables = skipped.iter().filter(|failure| failure.may_hold_results() && failure.may_concern(wanted));
    let unread = unread_files.chain(unread_tables.map(|failure| failure.to_unread_table(&root)));
    record_input(&mut runs, &Vec::from_iter(unread.take(MAX_RECORDED_FILES)), context.options);
    let problems = |failures: Vec<scan::Failure>| failures.into_iter().map(|failure| failure.problem).collect();
    Loaded { runs, errors: problems(errors), skipped: problems(skipped) }
}

/// An unread file may belong to any run. Each run records it, so that no selection or regrouping of runs loses it.
fn record_input(runs: &mut [Run], unread: &[UnreadInput], options: &Options) {
    let filters = options.format_filters();
    for run in runs {
        run.input.unread.extend_from_slice(unread);
        run.input.filters.clone_from(&filters);
    }
}

fn name_apart(runs: &mut [Run]) {
    let mut taken = BTreeSet::new();
    let mut copy = 1;
    for run in runs {
        let name = run.name.clone();
        copy = if taken.contains(&name) { copy } else { 1 };
        while !taken.insert(run.name.clone()) {
            copy += 1;
            run.name = format!("{name} ({copy})");
        }
    }
}
