//! One named curve.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::cow_vec::CowVec;

/// How many bits the source kept of each value. Two series are compared at the narrower of their widths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    Single,
    #[default]
    Double,
}

/// A curve, stored by column. A missing point is absent, never zero or padding; NaN is a point.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Series {
    pub name: String,
    /// Never falling. A step repeats only where the source has several rows for it.
    pub steps: CowVec<i64>,
    /// One for each step.
    pub values: Vec<f64>,
    /// Seconds, one for each step, or empty when the source has no clock.
    pub wall_times: CowVec<f64>,
    pub precision: Precision,
    /// It measures the clock or the machine, so it differs between equal runs and is left out of comparisons.
    pub timing: bool,
    /// The step of a value that ends its file with no line terminator, and so may be the start of a longer number.
    pub uncertain_step: Option<i64>,
}

impl Series {
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// A series with no clock.
    pub fn from_points(name: impl Into<String>, points: impl IntoIterator<Item = (i64, f64)>) -> Self {
        let (steps, values): (Vec<_>, _) = points.into_iter().unzip();
        Self { steps: steps.into(), values, ..Self::new(name) }
    }

    pub fn push(&mut self, step: i64, value: f64, wall_time: f64) {
        self.steps.push(step);
        self.values.push(value);
        self.wall_times.push(wall_time);
    }

    /// Whether its columns are as their comments say.
    pub fn is_sound(&self) -> bool {
        self.values.len() == self.len() && [0, self.len()].contains(&self.wall_times.len()) && self.steps.is_sorted()
    }

    /// Gives back the spare room that growing left in the columns.
    pub fn shrink_to_fit(&mut self) {
        self.steps.shrink_to_fit();
        self.values.shrink_to_fit();
        self.wall_times.shrink_to_fit();
    }

    pub fn truncate(&mut self, length: usize) {
        self.steps.truncate(length);
        self.values.truncate(length);
        self.wall_times.truncate(length);
    }

    /// The points at these indices, in that order.
    pub fn select(&self, indices: impl Iterator<Item = usize> + Clone) -> Self {
        Self {
            name: self.name.clone(),
            steps: indices.clone().map(|index| self.steps[index]).collect(),
            values: indices.clone().map(|index| self.values[index]).collect(),
            wall_times: indices.filter_map(|index| self.wall_times.get(index).copied()).collect(),
            ..*self
        }
    }

    /// Returns whether any point was dropped.
    pub fn keep_steps(&mut self, steps: RangeInclusive<i64>) -> bool {
        let start = self.steps.partition_point(|step| step < steps.start());
        let end = self.steps.partition_point(|step| step <= steps.end());
        let drops = (start, end) != (0, self.len());
        if drops {
            *self = self.select(start..end);
        }
        drops
    }

    /// Points of one step keep their order.
    pub fn sort_by_step(&mut self) {
        let mut order: Vec<usize> = (0..self.len()).collect();
        order.sort_by_key(|&index| self.steps[index]);
        *self = self.select(order.into_iter());
    }

    /// Adds the points of `later` at the end. The result has a clock only if both have.
    pub fn append(&mut self, later: &Self) {
        if self.wall_times.len() == self.len() && later.wall_times.len() == later.len() {
            self.wall_times.extend(&later.wall_times);
        } else {
            self.wall_times.clear();
        }
        self.steps.extend(&later.steps);
        self.values.extend(&later.values);
        self.uncertain_step = later.uncertain_step.or(self.uncertain_step);
        if later.precision == Precision::Single {
            self.precision = Precision::Single;
        }
    }

    /// This series merged again from its workers' `parts`, as if they had all advanced together: their points are in
    /// the order of each one's own steps, and placed at the sum of the steps so far. The clock stays as it was.
    pub fn in_step_order<'a>(&self, parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut episodes = Vec::with_capacity(self.len());
        for part in parts {
            let starts = std::iter::once(0).chain(part.steps.iter().copied());
            episodes
                .extend(part.points().zip(starts).map(|((end, value), start)| (end, end.saturating_sub(start), value)));
        }
        episodes.sort_by_key(|&(end, ..)| end);
        let wall_times = if episodes.len() == self.len() { self.wall_times.clone() } else { CowVec::default() };
        let mut total = 0i64;
        let points = episodes.into_iter().map(|(_, length, value)| {
            total = total.saturating_add(length);
            (total, value)
        });
        Self { wall_times, precision: self.precision, timing: self.timing, ..Self::from_points(&self.name, points) }
    }

    pub fn points(&self) -> impl DoubleEndedIterator<Item = (i64, f64)> + ExactSizeIterator + '_ {
        self.steps.iter().copied().zip(self.values.iter().copied())
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }
}

/// Lets the last series hold the steps and times of one shortly before it, where they are the same.
pub(crate) fn share_last(all: &mut [Series]) {
    /// Tables seldom have more kinds of row than this, and a search of all would be slow with 100,000 series.
    const LOOKED_AT: usize = 16;
    let [earlier @ .., last] = all else { return };
    let same = |other: &&mut Series| {
        last.steps.unshared() > 0 && other.steps == last.steps && other.wall_times == last.wall_times
    };
    if let Some(other) = earlier.iter_mut().rev().take(LOOKED_AT).find(same) {
        (last.steps, last.wall_times) = (other.steps.share(), other.wall_times.share());
    }
}

/// Walks several series together, as the rows of a table by step.
pub struct Rows<'a> {
    series: &'a [&'a Series],
    next: Vec<usize>,
    row: Vec<Option<usize>>,
}

impl<'a> Rows<'a> {
    pub fn new(series: &'a [&'a Series]) -> Self {
        Self { series, next: vec![0; series.len()], row: vec![None; series.len()] }
    }

    /// The next step, and the index of each series' point there. A step that a series repeats gets further rows.
    pub fn next_row(&mut self) -> Option<(i64, &[Option<usize>])> {
        let step = *self.series.iter().zip(&self.next).filter_map(|(series, &next)| series.steps.get(next)).min()?;
        for ((series, next), point) in self.series.iter().zip(&mut self.next).zip(&mut self.row) {
            *point = (series.steps.get(*next) == Some(&step)).then_some(*next);
            *next += usize::from(point.is_some());
        }
        Some((step, &self.row))
    }
}
