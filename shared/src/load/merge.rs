//! One run's series, from logs of different phases and kinds.

use std::collections::btree_map::{BTreeMap, Entry};
use std::collections::{BTreeSet, HashMap};

use super::layout::Part;
use super::log::{CALENDAR_TIME, Format};
use super::{names, timing};
use crate::run::Run;
use crate::series::Series;
use crate::sorting::CompactSort;

/// RLlib puts this before its tags, and not before the same names in its tables.
fn key(name: &str) -> &str {
    name.strip_prefix("ray/tune/").unwrap_or(name)
}

/// Moves the series, workers and notes of the parts into the run.
pub fn merge(parts: &mut [Part], run: &mut Run) {
    parts.compact_sort_by_key(|part| part.log.format);
    name_phases(parts);
    let mut kept: BTreeMap<String, (Series, Format, &str)> = BTreeMap::new();
    for Part { stem, log, .. } in parts {
        for mut series in log.series.drain(..) {
            let is_other = |(first, format, first_stem): &(Series, Format, &str)| {
                let both_tables = log.format < Format::Events && *format < Format::Events;
                let named_apart =
                    first_stem != stem && !(names::is_conventional(first_stem) && names::is_conventional(stem));
                both_tables && named_apart && !first.points().zip(series.points()).all(|(one, other)| same(one, other))
            };
            if kept.get(key(&series.name)).is_some_and(is_other) {
                series.name = format!("{}/{}", names::stem(&log.file), series.name);
            }
            match kept.entry(key(&series.name).into()) {
                Entry::Vacant(place) => _ = place.insert((series, log.format, stem)),
                Entry::Occupied(mut place) => keep_better(&mut place.get_mut().0, series),
            }
        }
        run.workers.append(&mut log.workers);
        run.input.unread.append(&mut log.unread);
        run.input.step_columns.extend(log.step_column.take());
        run.findings.extend(log.notes.drain(..).map(|note| note.into_finding()));
    }
    run.series = kept.into_values().map(|(series, ..)| series).collect();
    align_clocks(&mut run.series);
    run.sort_series();
    run.input.step_columns.compact_sort();
    run.input.step_columns.dedup();
    timing::mark_timing_series(run);
}

fn same(one: (i64, f64), other: (i64, f64)) -> bool {
    one.0 == other.0 && one.1.to_bits() == other.1.to_bits()
}

/// Series keep their names, except that one logged in several phases takes each phase's name before its own.
fn name_phases(parts: &mut [Part]) {
    let mut phases: HashMap<String, BTreeSet<&str>> = HashMap::new();
    for part in parts.iter() {
        for series in &part.log.series {
            // A bundle's trace has every phase's series, under names that already say which.
            let named = part.phase.filter(|phase| names::ancestors(&series.name).all(|group| group != *phase));
            phases.entry(series.name.clone()).or_default().insert(named.unwrap_or("train"));
        }
    }
    for Part { phase, log, .. } in parts {
        let Some(phase) = phase else { continue };
        for worker in &mut log.workers {
            worker.name = format!("{phase}/{}", worker.name);
        }
        for series in log.workers.iter_mut().flat_map(|worker| &mut worker.series).chain(&mut log.series) {
            if phases.get(&series.name).is_some_and(|phases| phases.len() > 1) {
                series.name = format!("{phase}/{}", series.name);
            }
        }
    }
}

/// Of two copies of a series, keeps the first unless the second covers more steps, and takes the better clock.
fn keep_better(first: &mut Series, second: Series) {
    let span = |series: &Series| series.steps.last().zip(series.steps.first()).map(|(end, start)| end.abs_diff(*start));
    if span(&second) > span(first) {
        *first = Series { name: std::mem::take(&mut first.name), ..second };
    } else if first.steps == second.steps && !has_calendar(first) && !second.wall_times.is_empty() {
        first.wall_times = second.wall_times;
    }
}

fn has_calendar(series: &Series) -> bool {
    series.wall_times.first().is_some_and(|&time| time > CALENDAR_TIME)
}

/// Puts times that count from the run's start on the calendar, if any series is, so that one run has one clock.
fn align_clocks(all: &mut [Series]) {
    let starts = all.iter().filter(|series| has_calendar(series)).map(|series| series.wall_times[0]);
    let Some(start) = starts.reduce(f64::min) else { return };
    for series in all.iter_mut().filter(|series| !has_calendar(series)) {
        series.wall_times.iter_mut().for_each(|time| *time += start);
    }
}
