//! What the readers of one load share: the options, the limits that span files, and progress.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use wildmatch::WildMatch;

use super::log::Format;
use super::names::Kind;
use super::{Entry, Error, Options, layout, limits, names};

pub(crate) struct Context<'a> {
    pub options: &'a Options,
    /// Whether any table has the column that `--x` names.
    pub found_x: AtomicBool,
    series: Vec<WildMatch>,
    excluded_files: Vec<WildMatch>,
    /// The limit on points, and on the cells of a table.
    pub most_points: usize,
    points: AtomicUsize,
    runs: AtomicUsize,
    settings: AtomicUsize,
    recorded: AtomicUsize,
    progress: &'a (dyn Fn(usize, usize) + Sync),
    done: AtomicUsize,
    total: AtomicUsize,
}

impl<'a> Context<'a> {
    pub fn new(options: &'a Options, progress: &'a (dyn Fn(usize, usize) + Sync)) -> Self {
        let series = options.series.iter().map(|glob| WildMatch::new(glob)).collect();
        let excluded_files = options.exclude.iter().map(|glob| WildMatch::new(glob)).collect();
        let [points, runs, settings, recorded, done, total] = [0; 6].map(AtomicUsize::new);
        let (found_x, most_points) = (AtomicBool::new(false), limits::POINTS);
        Self {
            options,
            found_x,
            most_points,
            series,
            excluded_files,
            points,
            runs,
            settings,
            recorded,
            progress,
            done,
            total,
        }
    }

    /// For a load of these files.
    pub fn sized_for(self, entries: &[Entry]) -> Self {
        let kinds = entries.iter().filter(|entry| !entry.is_neighbour()).filter_map(|entry| names::kind(&entry.name));
        let mut logs = kinds.filter(|kind| matches!(kind, Kind::Log(_) | Kind::Zip));
        let is_lone_table =
            matches!((logs.next(), logs.next()), (Some(Kind::Log(Format::Table | Format::JsonLines)), None));
        let may_raise_limit = is_lone_table && self.most_points == limits::POINTS;
        Self { most_points: if may_raise_limit { limits::LONE_TABLE_POINTS } else { self.most_points }, ..self }
    }

    /// For reading what will not be kept, and so counts towards no limit of this load.
    pub fn apart(&self) -> Self {
        Self::new(self.options, &|_, _| {})
    }

    /// Whether `--exclude` matches `path`, a directory above it, or the last component of either.
    pub fn is_excluded(&self, path: &str) -> bool {
        let get_candidates =
            || names::ancestors(path).filter(|path| !path.is_empty()).flat_map(|path| [path, names::split(path).1]);
        self.excluded_files.iter().any(|glob| get_candidates().any(|candidate| glob.matches(candidate)))
    }

    pub fn wants_series(&self, name: &str) -> bool {
        self.series.is_empty() || self.series.iter().any(|glob| glob.matches(name))
    }

    /// Whether a file's series could be wanted under the name that it has in its run, which may begin with a phase or
    /// with the file's name.
    pub fn may_want_series(&self, name: &str, file: &str) -> bool {
        let mut prefixes = layout::PHASES.into_iter().chain([names::stem(file)]);
        self.wants_series(name) || prefixes.any(|prefix| self.wants_series(&format!("{prefix}/{name}")))
    }

    pub fn spend_points(&self, count: usize) -> Result<(), Error> {
        spend(&self.points, count, self.most_points, "points on a side", "keep fewer with --series, or give fewer runs")
    }

    /// Counts a series itself, since millions of short ones would fill memory too.
    pub fn spend_series(&self, name_bytes: usize) -> Result<(), Error> {
        self.spend_points(limits::SERIES_AS_POINTS + name_bytes / 8)
    }

    pub fn spend_runs(&self, count: usize, settings_each: usize) -> Result<(), Error> {
        spend(&self.runs, count, limits::RUNS, "runs on a side", "give fewer runs")?;
        self.spend_settings(count.saturating_mul(settings_each))
    }

    pub fn spend_settings(&self, count: usize) -> Result<(), Error> {
        spend(&self.settings, count, limits::SETTINGS, "settings over the runs of a side", "give fewer runs")
    }

    /// Settings as they are read, before it is known which runs they describe.
    pub fn spend_recorded(&self, count: usize) -> Result<(), Error> {
        spend(&self.recorded, count, limits::SETTINGS, "settings in the files of a side", "give a folder with fewer")
    }

    /// Does the jobs in parallel where there are threads, and reports progress.
    pub fn map<T: Sync, U: Send>(&self, jobs: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
        #[cfg(not(target_arch = "wasm32"))]
        use rayon::prelude::*;

        self.total.fetch_add(jobs.len(), Relaxed);
        let work = |job| {
            let result = work(job);
            (self.progress)(self.done.fetch_add(1, Relaxed) + 1, self.total.load(Relaxed));
            result
        };
        #[cfg(not(target_arch = "wasm32"))]
        if jobs.len() > 1 {
            return jobs.par_iter().with_max_len(1).map(work).collect();
        }
        jobs.iter().map(work).collect()
    }
}

fn spend(spent: &AtomicUsize, count: usize, limit: usize, unit: &str, remedy: &'static str) -> Result<(), Error> {
    // Capping each amount keeps the sum from wrapping on 32 bits.
    let count = count.min(limit + 1);
    if spent.load(Relaxed) > limit || spent.fetch_add(count, Relaxed) + count > limit {
        return Err(Error::limit(limit, unit, remedy));
    }
    Ok(())
}
