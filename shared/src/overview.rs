//! What runs hold, without their points.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::compare::usual_metric;
use crate::experiment::{Leaderboard, Objective, Trial};
use crate::finding::Finding;
use crate::metrics::{Curve, Metrics};
use crate::run::{Config, Facts, Run, Seeding, Status};
use crate::series::Series;

/// All that `trainer show` says.
#[derive(Debug, Serialize)]
pub struct Overview<'a> {
    /// The series that the metrics are of.
    pub metric: Option<&'a str>,
    /// What an experiment's trials were ranked by.
    pub objective: Option<&'a Objective>,
    /// An experiment's trials by rank, or else the runs of each task together.
    pub trials: Vec<TrialOverview<'a>>,
    pub runs: Vec<RunOverview<'a>>,
}

#[derive(Debug, Serialize)]
pub struct TrialOverview<'a> {
    #[serde(flatten)]
    pub record: Option<&'a Trial>,
    pub task: Option<&'a str>,
    pub runs: Vec<&'a str>,
    pub random_return: Option<f64>,
    pub metrics: Option<Metrics>,
}

impl<'a> Overview<'a> {
    /// The metrics are of `metric`, or else of an experiment's objective, or else of the usual return.
    pub fn new(runs: &'a [Run], metric: Option<&'a str>, random_return: Option<f64>) -> Self {
        #[cfg(not(target_arch = "wasm32"))]
        use rayon::prelude::*;

        let leaderboard = Leaderboard::of(runs);
        let objective = leaderboard.as_ref().map(|leaderboard| leaderboard.objective);
        let names = || runs.iter().flat_map(|run| &run.series).map(|series| &*series.name).collect::<BTreeSet<_>>();
        let metric = metric.or(objective.map(|objective| &*objective.series)).or_else(|| usual_metric(names()));
        let recorded = objective.filter(|objective| Some(&*objective.series) == metric);
        let random_return = random_return.or(recorded.and_then(|objective| objective.random_return));
        let curve = |run: &'a Run| metric.map(|name| Curve::new(run, name, random_return));

        let trial = |record, task, runs: Vec<&'a Run>| {
            let curves: Option<Vec<Curve>> = runs.iter().map(|run| curve(run)).collect();
            TrialOverview {
                record,
                task,
                runs: runs.iter().map(|run| run.name.as_str()).collect(),
                random_return: curves.iter().flatten().find_map(Curve::random_return),
                metrics: curves.as_deref().map(Metrics::of),
            }
        };
        let trials = match leaderboard {
            Some(board) => {
                board.rows.iter().map(|row| trial(Some(row.trial), None, row.runs.iter().collect())).collect()
            }
            None => {
                let mut by_task: BTreeMap<Option<&str>, Vec<&Run>> = BTreeMap::new();
                runs.iter().for_each(|run| by_task.entry(run.task.as_deref()).or_default().push(run));
                by_task.into_iter().map(|(task, runs)| trial(None, task, runs)).collect()
            }
        };
        #[cfg(not(target_arch = "wasm32"))]
        let each = runs.par_iter();
        #[cfg(target_arch = "wasm32")]
        let each = runs.iter();
        let run = |run| RunOverview { metrics: curve(run).map(|curve| Metrics::of(&[curve])), ..RunOverview::new(run) };
        Self { metric, objective, trials, runs: each.map(run).collect() }
    }
}

/// In JSON, a value that is not finite is null.
#[derive(Debug, Serialize)]
pub struct RunOverview<'a> {
    pub name: &'a str,
    pub task: Option<&'a str>,
    pub seed: Option<u64>,
    pub seeding: Seeding,
    pub seed_source: Option<&'a str>,
    #[serde(flatten)]
    pub status: &'a Status,
    pub first_step: Option<i64>,
    pub last_step: Option<i64>,
    /// From the run's first point to its last.
    pub wall_seconds: Option<f64>,
    pub workers: usize,
    pub metrics: Option<Metrics>,
    pub series: Vec<SeriesOverview<'a>>,
    pub config: &'a Config,
    pub config_sources: &'a [String],
    pub code: &'a Facts,
    pub platform: &'a Facts,
    pub findings: &'a [Finding],
}

#[derive(Debug, Serialize)]
pub struct SeriesOverview<'a> {
    pub name: &'a str,
    pub points: usize,
    pub non_finite: usize,
    pub first_step: i64,
    pub last_step: i64,
    pub first: f64,
    pub last: f64,
    /// Over the finite values.
    pub min: f64,
    pub max: f64,
    pub wall_seconds: Option<f64>,
    pub timing: bool,
}

impl<'a> RunOverview<'a> {
    pub fn new(run: &'a Run) -> Self {
        let series: Vec<_> = run.series.iter().filter_map(SeriesOverview::new).collect();
        let clocks = run.series.iter().filter_map(clock_span);
        let clock =
            clocks.reduce(|(start, end), (other_start, other_end)| (start.min(other_start), end.max(other_end)));
        Self {
            name: &run.name,
            task: run.task.as_deref(),
            seed: if let Seeding::Seeded(seeds) = run.seeding { Some(seeds.run) } else { None },
            seeding: run.seeding,
            seed_source: run.seed_source.as_deref(),
            status: &run.status,
            first_step: series.iter().map(|series| series.first_step).min(),
            last_step: series.iter().map(|series| series.last_step).max(),
            wall_seconds: clock.map(|(start, end)| end - start),
            workers: run.workers.len(),
            metrics: None,
            series,
            config: &run.config,
            config_sources: &run.config_sources,
            code: &run.code,
            platform: &run.platform,
            findings: &run.findings,
        }
    }
}

impl<'a> SeriesOverview<'a> {
    fn new(series: &'a Series) -> Option<Self> {
        let ((first_step, first), (last_step, last)) = (series.points().next()?, series.points().next_back()?);
        let (mut min, mut max, mut finite) = (f64::INFINITY, f64::NEG_INFINITY, 0);
        for &value in series.values.iter().filter(|value| value.is_finite()) {
            // Plain comparisons, since `f64::min` spends most of its time on NaN.
            (min, max) = (if value < min { value } else { min }, if value > max { value } else { max });
            finite += 1;
        }
        let (min, max) = if finite == 0 { (f64::NAN, f64::NAN) } else { (min, max) };
        Some(Self {
            name: &series.name,
            points: series.len(),
            non_finite: series.len() - finite,
            first_step,
            last_step,
            first,
            last,
            min,
            max,
            wall_seconds: clock_span(series).map(|(start, end)| end - start),
            timing: series.timing,
        })
    }
}

fn clock_span(series: &Series) -> Option<(f64, f64)> {
    Some((*series.wall_times.first()?, *series.wall_times.last()?))
}
