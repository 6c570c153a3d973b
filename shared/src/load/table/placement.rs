//! Where each row of a sheet belongs: at which step and time, in which run and series.

use std::collections::BTreeMap;
use std::ops::Range;

use super::order::{self, NO_STEP};
use super::roles::Roles;
use super::sheet::{Column, Sheet, reserve};
use crate::cow_vec::CowVec;
use crate::load::{Error, limits};
use crate::series::Series;

/// Stands for a row's label where it has none.
const NO_LABEL: u32 = u32::MAX;

/// A row's run, seed and series, as indices among their columns' labels, its group by the other label columns, and the
/// number of its training.
pub type Place = [u32; 5];

pub struct Placement {
    steps: CowVec<i64>,
    /// Empty with no clock, and NaN in a row with no time.
    times: CowVec<f64>,
    /// The labels of the run, seed and series by row. Each is empty where all rows have the same.
    labels: [Vec<u32>; 3],
    usual_labels: [u32; 3],
    needs_series: bool,
    /// Empty where all rows are in one group.
    groups: Vec<u32>,
    trainings: Vec<u32>,
    /// Rows come in long stretches of one place, so each column is copied a stretch at a time.
    stretch_ends: Vec<u32>,
    /// All rows have one place, in order and with their times, so a column with no gap is a series as it stands.
    is_plain: bool,
}

/// Refuses what is about to take more memory than a table may.
pub fn check_room(cells: usize) -> Result<(), Error> {
    if cells > limits::TABLE_MEMORY {
        return Err(Error::limit(limits::TABLE_MEMORY / 125_000, "MB of memory for a table", "split it"));
    }
    Ok(())
}

impl Placement {
    /// Frees the columns that it has no more use for.
    pub fn new(sheet: &mut Sheet, roles: &Roles, steps: Vec<i64>, groups: Vec<u32>) -> Result<Self, Error> {
        let rows = steps.len();
        sheet.cells -= std::mem::take(&mut sheet.lines).len();
        let start = sheet.comment["t_start"].as_f64().unwrap_or(0.0);
        let mut times = Vec::new();
        if let Some(index) = roles.clock {
            sheet.cells += rows;
            check_room(sheet.cells)?;
            times.resize(rows, f64::NAN);
            sheet.columns[index].points().for_each(|(row, time)| times[row] = start + in_seconds(time));
        }
        for (_, column) in
            sheet.columns.iter_mut().enumerate().filter(|(at, _)| roles.values.binary_search(at).is_err())
        {
            sheet.cells -= std::mem::take(&mut column.values).len();
        }

        let (mut labels, mut usual_labels) = (<[Vec<u32>; 3]>::default(), [NO_LABEL; 3]);
        for (role, column) in [roles.run, roles.seed, roles.series].into_iter().enumerate() {
            let Some(found) = column.and_then(|index| sheet.columns[index].labels.as_mut()) else { continue };
            let stretches = std::mem::take(&mut found.rows);
            if matches!(&stretches[..], [(all, _)] if all.len() == rows) {
                usual_labels[role] = 0;
                continue;
            }
            check_room(sheet.cells + rows / 2)?;
            sheet.cells = sheet.cells + rows / 2 - 2 * stretches.len();
            labels[role].resize(rows, NO_LABEL);
            stretches.iter().for_each(|(at, label)| labels[role][at.start as usize..at.end as usize].fill(*label));
        }

        let is_in_order = steps.iter().filter(|&&step| step != NO_STEP).is_sorted();
        let mut placement = Self {
            is_plain: is_in_order && times.iter().all(|time| time.is_finite()),
            steps: steps.into(),
            times: times.into(),
            labels,
            usual_labels,
            needs_series: roles.series.is_some(),
            groups,
            trainings: Vec::new(),
            stretch_ends: Vec::new(),
        };
        placement.find_stretch_ends();
        let is_falling = |&index: &usize| placement.has_falling_steps(sheet.columns[index].rows.stretches());
        if !is_in_order && placement.has_falling_steps(std::iter::once(0..rows)) && roles.values.iter().any(is_falling)
        {
            check_room(sheet.cells + (order::CELLS_A_ROW + 3) * rows)?;
            placement.trainings = placement.number_trainings();
            placement.find_stretch_ends();
        }
        placement.is_plain &= placement.stretch_ends.len() == 1;
        sheet.cells += (placement.trainings.len() + placement.stretch_ends.len()) / 2;
        Ok(placement)
    }

    fn find_stretch_ends(&mut self) {
        let row_count = self.steps.len();
        self.stretch_ends.clear();
        for end in 1..=row_count {
            if end == row_count || self.of(end) != self.of(end - 1) {
                reserve(&mut self.stretch_ends, 1);
                self.stretch_ends.push(end as u32);
            }
        }
    }

    /// Whether the steps of any run or series fall over these rising `row_ranges`.
    fn has_falling_steps(&self, row_ranges: impl Iterator<Item = Range<usize>>) -> bool {
        let mut last_steps: BTreeMap<Place, i64> = BTreeMap::new();
        let mut ends = &self.stretch_ends[..];
        for mut remaining in row_ranges {
            while !remaining.is_empty() {
                ends = &ends[count_while(ends, |end| end as usize <= remaining.start)..];
                let rows = remaining.start..remaining.end.min(ends[0] as usize);
                remaining.start = rows.end;
                let Some(place) = self.of(rows.start) else { continue };
                let steps = &self.steps[rows];
                if last_steps.insert(place, steps[steps.len() - 1]).is_some_and(|last| last > steps[0])
                    || !steps.is_sorted()
                {
                    return true;
                }
            }
        }
        false
    }

    /// The number of each row's training, counted within its run and series.
    fn number_trainings(&self) -> Vec<u32> {
        let mut rows_by_place: BTreeMap<Place, Vec<u32>> = BTreeMap::new();
        let mut start = 0;
        for &end in &self.stretch_ends {
            if let Some(place) = self.of(start as usize) {
                rows_by_place.entry(place).or_default().extend(start..end);
            }
            start = end;
        }
        let mut trainings = vec![0; self.steps.len()];
        for rows in rows_by_place.into_values() {
            let steps: Vec<i64> = rows.iter().map(|&row| self.steps[row as usize]).collect();
            let times: Vec<f64> = rows.iter().filter_map(|&row| self.times.get(row as usize).copied()).collect();
            for (row, number) in rows.into_iter().zip(order::trainings(&steps, &times)) {
                trainings[row as usize] = number;
            }
        }
        trainings
    }

    /// The place and step of the last row.
    pub fn locate_last_row(&self) -> Option<(Place, i64)> {
        let row = self.steps.len().checked_sub(1)?;
        Some((self.of(row)?, self.steps[row]))
    }

    /// None for a row that gives no point.
    fn of(&self, row: usize) -> Option<Place> {
        let [run, seed, series] = [0, 1, 2].map(|role| *self.labels[role].get(row).unwrap_or(&self.usual_labels[role]));
        let is_point = self.steps[row] != NO_STEP && !(self.needs_series && series == NO_LABEL);
        let [group, training] = [&self.groups, &self.trainings].map(|indices| indices.get(row).copied().unwrap_or(0));
        is_point.then_some([run, seed, series, group, training])
    }

    /// Takes a column's values, as a series for each place with its points in the order of the rows. `cells` is the
    /// memory in use.
    pub fn split(&mut self, column: &mut Column, cells: usize) -> Result<BTreeMap<Place, Series>, Error> {
        let mut values = std::mem::take(&mut column.values);
        let mut by_place: BTreeMap<Place, Series> = BTreeMap::new();
        if self.is_plain && values.len() == self.steps.len() && column.rows.stretches().count() == 1 {
            values.shrink_to_fit();
            let (steps, wall_times) = (self.steps.share(), self.times.share());
            by_place.extend(self.of(0).map(|place| (place, Series { steps, values, wall_times, ..Series::default() })));
            return Ok(by_place);
        }
        check_room(cells + values.len() * if self.times.is_empty() { 2 } else { 3 })?;
        let (mut rest, mut ends) = (&values[..], &self.stretch_ends[..]);
        for mut left in column.rows.stretches() {
            while !left.is_empty() {
                ends = &ends[count_while(ends, |end| end as usize <= left.start)..];
                let rows = left.start..left.end.min(ends[0] as usize);
                let some;
                (left.start, (some, rest)) = (rows.end, rest.split_at(rows.len()));
                let Some(place) = self.of(rows.start) else { continue };
                let series = by_place.entry(place).or_default();
                extend(&mut series.steps, &self.steps[rows.clone()]);
                extend(&mut series.values, some);
                extend(&mut series.wall_times, self.times.get(rows).unwrap_or_default());
                limits::check_series(by_place.len())?;
            }
        }
        for series in by_place.values_mut() {
            fill_clock(&mut series.wall_times);
            series.shrink_to_fit();
        }
        Ok(by_place)
    }
}

fn extend<T: Copy>(items: &mut Vec<T>, more: &[T]) {
    reserve(items, more.len());
    items.extend_from_slice(more);
}

/// How many of the rising `rows` pass the test, in time that grows with the answer's logarithm alone.
fn count_while(rows: &[u32], test: impl Fn(u32) -> bool) -> usize {
    let mut bound = 1;
    while rows.get(bound).is_some_and(|&row| test(row)) {
        bound *= 2;
    }
    rows[..bound.min(rows.len())].partition_point(|&row| test(row))
}

/// As seconds, times since 1970 above 1e11 would lie after the year 5000. They are in thousandths, or in a power of that.
fn in_seconds(time: f64) -> f64 {
    [1e9, 1e6, 1e3].into_iter().find(|unit| time > 1e8 * unit).map_or(time, |unit| time / unit)
}

/// Rows with no time take that of the row before, or at the start that of the first to have one.
fn fill_clock(times: &mut Vec<f64>) {
    let Some(mut latest) = times.iter().copied().find(|time| time.is_finite()) else { return times.clear() };
    for time in times {
        latest = if time.is_finite() { *time } else { latest };
        *time = latest;
    }
}
