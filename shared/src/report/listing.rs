//! What `trainer show` prints: the runs, their series and their config.

use std::collections::{BTreeMap, BTreeSet};

use super::content::Table;
use super::terminal::{Page, Terminal};
use super::trials::{metrics_table, trials_table};
use crate::overview::{Overview, RunOverview, SeriesOverview};
use crate::run::{Seeding, Status};
use crate::stats;
use crate::text::{count, list, number, setting, shorten, steps};

pub(super) const WIDEST_VALUE: usize = 80;

pub fn listing(label: &str, overview: &Overview, device: Terminal) -> String {
    let runs = &overview.runs[..];
    let mut by_name: BTreeMap<&str, Vec<&SeriesOverview>> = BTreeMap::new();
    for series in runs.iter().flat_map(|run| &run.series) {
        by_name.entry(series.name).or_default().push(series);
    }
    let points = by_name.values().flatten().map(|series| series.points).sum();
    let mut page = Page::new(device);
    page.heading(&format!(
        "{label}: {}, {} series, {}",
        count(runs.len(), "run"),
        by_name.len(),
        count(points, "point")
    ));
    let records: Vec<_> = overview.trials.iter().filter_map(|trial| trial.record).collect();
    let tables = [
        Some(overview.objective.map_or_else(|| runs_table(runs), |objective| trials_table(objective, &records))),
        Some(series_table(&by_name, runs.len())),
        metrics_table(overview),
        Some(config_table(runs)),
        Some(origin_table(runs)),
    ];
    tables.iter().flatten().filter(|table| table.rows.len() > 1).for_each(|table| page.table(table));
    let findings = runs.iter().flat_map(|run| run.findings).collect::<Vec<_>>();
    page.list_findings(&findings);
    page.into_text().trim_start_matches('\n').into()
}

/// Leaves out the columns that are blank in every row.
fn table<const N: usize>(title: &str, header: [&str; N], rows: Vec<[String; N]>, remarks: Vec<String>) -> Table {
    let filled: [bool; N] = std::array::from_fn(|column| rows.iter().any(|row| !row[column].is_empty()));
    let kept =
        |row: [String; N]| row.into_iter().zip(filled).filter(|(_, filled)| *filled).map(|(cell, _)| cell).collect();
    Table { title: title.into(), rows: [header.map(String::from)].into_iter().chain(rows).map(kept).collect(), remarks }
}

fn span(first: Option<i64>, last: Option<i64>) -> String {
    match first.zip(last) {
        Some((first, last)) if first == last => steps(first),
        Some((first, last)) => format!("{} to {}", steps(first), steps(last)),
        None => "no points".into(),
    }
}

fn duration(seconds: f64) -> String {
    let whole = libm::round(seconds) as i64;
    match whole {
        ..60 => format!("{} s", number(libm::round(seconds * 100.0) / 100.0)),
        60..3600 => format!("{} min {} s", whole / 60, whole % 60),
        _ => format!("{} h {} min", whole / 3600, whole % 3600 / 60),
    }
}

fn runs_table(runs: &[RunOverview]) -> Table {
    let row = |run: &RunOverview| {
        let seed = match run.seeding {
            Seeding::Unknown => "unknown".into(),
            Seeding::Unseeded => "unseeded".into(),
            Seeding::Seeded(seeds) => seeds.run.to_string(),
        };
        let status = match run.status {
            Status::Unknown => String::new(),
            Status::Finished => "finished".into(),
            Status::Interrupted => "interrupted".into(),
            Status::Failed { reason } => format!("failed: {}", shorten(reason, WIDEST_VALUE)),
        };
        [
            run.name.into(),
            run.task.unwrap_or_default().into(),
            seed,
            run.seed_source.unwrap_or_default().into(),
            if run.workers == 0 { String::new() } else { run.workers.to_string() },
            span(run.first_step, run.last_step),
            run.wall_seconds.map(duration).unwrap_or_default(),
            status,
        ]
    };
    let header = ["name", "task", "seed", "seed from", "workers", "steps", "wall time", "status"];
    table("Runs", header, runs.iter().map(row).collect(), Vec::new())
}

fn series_table(by_name: &BTreeMap<&str, Vec<&SeriesOverview>>, runs: usize) -> Table {
    let row = |(name, all): (&&str, &Vec<&SeriesOverview>)| {
        let values = |value: fn(&SeriesOverview) -> f64| all.iter().map(|series| value(series)).collect::<Vec<_>>();
        let non_finite: usize = all.iter().map(|series| series.non_finite).sum();
        let notes = [
            all.iter().any(|series| series.timing).then(|| "timing".to_owned()),
            (non_finite > 0).then(|| format!("{} not finite", steps(non_finite as i64))),
        ];
        [
            name.to_string(),
            if runs == 1 { String::new() } else { all.len().to_string() },
            steps(all.iter().map(|series| series.points as i64).sum()),
            span(all.iter().map(|series| series.first_step).min(), all.iter().map(|series| series.last_step).max()),
            number(stats::median(&mut values(|series| series.first))),
            number(stats::median(&mut values(|series| series.last))),
            number(values(|series| series.min).into_iter().fold(f64::NAN, f64::min)),
            number(values(|series| series.max).into_iter().fold(f64::NAN, f64::max)),
            notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
        ]
    };
    let remarks = (runs > 1).then(|| "`first` and `last` are medians over the runs; --json has each run's.".into());
    let header = ["name", "runs", "points", "steps", "first", "last", "min", "max", ""];
    table("Series", header, by_name.iter().map(row).collect(), remarks.into_iter().collect())
}

/// A row for each key, with its value or, where runs differ, its values.
fn by_key<'a>(entries: impl Iterator<Item = (&'a String, String)>, runs: usize) -> Vec<[String; 2]> {
    let mut keys: BTreeMap<&String, (Vec<String>, BTreeSet<String>, usize)> = BTreeMap::new();
    for (key, value) in entries {
        let (in_order, seen, holders) = keys.entry(key).or_default();
        *holders += 1;
        if !seen.contains(&value) {
            in_order.push(shorten(&value, WIDEST_VALUE).into());
            seen.insert(value);
        }
    }
    let row = |(key, (values, _, holders)): (&String, (Vec<String>, _, usize))| {
        let differs = if values.len() > 1 { "differs: " } else { "" };
        let share = if holders < runs { format!(" (in {holders} of {runs} runs)") } else { String::new() };
        [key.clone(), format!("{differs}{}{share}", list(values))]
    };
    keys.into_iter().map(row).collect()
}

fn config_table(runs: &[RunOverview]) -> Table {
    let entries = runs.iter().flat_map(|run| run.config).map(|(key, value)| (key, setting(value)));
    let sources: BTreeSet<&String> = runs.iter().flat_map(|run| run.config_sources).collect();
    table(&format!("Config, from {}", list(sources)), ["key", "value"], by_key(entries, runs.len()), Vec::new())
}

fn origin_table(runs: &[RunOverview]) -> Table {
    let facts = runs.iter().flat_map(|run| run.code.iter().chain(run.platform));
    let rows = by_key(facts.map(|(name, value)| (name, value.clone())), runs.len());
    table("Code and platform", ["name", "value"], rows, Vec::new())
}
