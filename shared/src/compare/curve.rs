//! A run's metric as a line through its finite points, and its mean over a stretch of steps.

use super::Score;
use crate::series::Series;
use crate::stats::{mean, median};

/// Values are capped at this size, so that their squares and sums stay finite.
pub const LARGEST: f64 = 1e100;

/// The steps that a task is judged over.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub first: f64,
    pub last: f64,
    /// The last step of any series of a complete baseline run, which may lie beyond the metric's.
    pub run_end: f64,
}

impl Range {
    pub fn tenth(self) -> f64 {
        (self.last - self.first) / 10.0
    }

    pub fn last_tenth(self) -> f64 {
        self.last - self.tenth()
    }
}

/// Never empty, and its steps strictly rise.
#[derive(Clone, Debug)]
pub struct Line {
    steps: Vec<f64>,
    values: Vec<f64>,
}

impl Line {
    /// Points that share a step become their mean. None when no point is finite.
    pub fn new(series: &Series) -> Option<Self> {
        let mut line = Self { steps: Vec::with_capacity(series.len()), values: Vec::with_capacity(series.len()) };
        let mut sharing = 1.0;
        for (step, value) in series.points().filter(|(_, value)| value.is_finite()) {
            let (step, value) = (step as f64, value.clamp(-LARGEST, LARGEST));
            match line.steps.last().zip(line.values.last_mut()) {
                Some((&last, mean)) if step <= last => {
                    sharing += 1.0;
                    *mean += (value - *mean) / sharing;
                }
                _ => {
                    sharing = 1.0;
                    line.steps.push(step);
                    line.values.push(value);
                }
            }
        }
        (!line.steps.is_empty()).then_some(line)
    }

    pub fn first_step(&self) -> f64 {
        self.steps[0]
    }

    pub fn last_step(&self) -> f64 {
        self.steps[self.steps.len() - 1]
    }

    pub fn first_value(&self) -> f64 {
        self.values[0]
    }

    /// Linear between points, and the nearest point's value outside them.
    fn at(&self, step: f64) -> f64 {
        let after = self.steps.partition_point(|&other| other <= step);
        let (left, right) = (after.saturating_sub(1), after.min(self.steps.len() - 1));
        if left == right {
            return self.values[left];
        }
        let share = (step - self.steps[left]) / (self.steps[right] - self.steps[left]);
        self.values[left] + share * (self.values[right] - self.values[left])
    }

    /// The area under the line, by trapezoids, over the length of the stretch.
    pub fn mean(&self, from: f64, to: f64) -> f64 {
        // Summed about the first value, so that a flat line's mean is exactly its level.
        let origin = self.at(from);
        if to <= from {
            return origin;
        }
        let inside = self.steps.partition_point(|&step| step <= from)..self.steps.partition_point(|&step| step < to);
        let (mut area, mut previous) = (0.0, (from, 0.0));
        for (step, value) in inside.map(|index| (self.steps[index], self.values[index])).chain([(to, self.at(to))]) {
            area += (step - previous.0) * (value - origin + previous.1);
            previous = (step, value - origin);
        }
        origin + area / (2.0 * (to - from))
    }

    /// A run that `holds` keeps its last value to the end of the range. For any other, the part of the last tenth that
    /// it covers stands for the whole tenth, so one last episode does not outweigh those before it.
    pub fn score(&self, range: Range, holds: bool) -> Score {
        let end = if holds { range.last } else { self.last_step().min(range.last) };
        let last_tenth = self.mean(range.last_tenth(), end);
        let before = self.mean(range.first, range.last_tenth());
        Score { whole: before + (last_tenth - before) / 10.0, last_tenth }
    }

    /// Continues a line that ends before `last_step` at its mean over its own last tenth, since one episode is noisy.
    pub fn extend_to(&mut self, last_step: f64) {
        let end = self.last_step();
        if end + 1.0 < last_step && end + 1.0 > end {
            let level = self.mean(end - (end - self.first_step()) / 10.0, end);
            self.steps.extend([end + 1.0, last_step]);
            self.values.extend([level; 2]);
        }
    }

    /// The line as it would have been logged at other steps.
    fn read_at(&self, grid: &[f64]) -> Option<Self> {
        let from = grid.partition_point(|&step| step < self.first_step());
        let through = grid.partition_point(|&step| step < self.last_step());
        let steps: Vec<f64> = grid.iter().take(through + 1).skip(from).copied().collect();
        let values = steps.iter().map(|&step| self.at(step)).collect();
        (!steps.is_empty()).then_some(Self { steps, values })
    }
}

/// Gives each line that begins over `slack` after its side's median the mean of the others until then. One run that
/// lost its early logs would otherwise take those steps out of the test for all, and hide slower learning there.
pub fn begin_together(side: &mut [Line], slack: f64) {
    let limit = median(&mut side.iter().map(Line::first_step).collect::<Vec<_>>()) + slack;
    let latest = side.iter().map(Line::first_step).fold(limit, f64::max);
    let punctual: Vec<&Line> = side.iter().filter(|line| line.first_step() <= limit).collect();
    let earliest = punctual.iter().min_by(|a, b| a.first_step().total_cmp(&b.first_step()));
    let Some(earliest) = earliest.filter(|_| latest > limit) else { return };
    let steps: Vec<f64> = earliest.steps.iter().copied().take_while(|&step| step < latest).collect();
    let mean_at = |&step: &f64| mean(&punctual.iter().map(|line| line.at(step)).collect::<Vec<_>>());
    let means: Vec<f64> = steps.iter().map(mean_at).collect();
    for line in side.iter_mut().filter(|line| line.first_step() > limit) {
        let missing = steps.partition_point(|&step| step < line.first_step());
        line.steps = [&steps[..missing], &line.steps].concat();
        line.values = [&means[..missing], &line.values].concat();
    }
}

/// Where both sides log on a fixed schedule and one is sparser, reads the other at its steps. Straight lines between
/// sparse points cut the corners of a curve, and this cuts both sides' alike.
pub fn align(baseline: &mut [Line], new: &mut [Line], last_step: f64) {
    let Some(((baseline_gap, baseline_grid), (new_gap, new_grid))) = schedule(baseline).zip(schedule(new)) else {
        return;
    };
    if (baseline_gap - new_gap).abs() <= 0.01 * baseline_gap {
        return;
    }
    let (sparse, dense) = if baseline_gap > new_gap { (baseline_grid, new_grid) } else { (new_grid, baseline_grid) };
    let (mut grid, end) = (sparse.to_vec(), sparse[sparse.len() - 1]);
    // A sparse side that finished early must not cut the other short, or it would be held to an unfinished baseline.
    if end + baseline_gap.max(new_gap) < last_step {
        grid.extend(dense.iter().filter(|&&step| step > end));
    }
    grid.retain(|&step| step <= last_step);
    for line in baseline.iter_mut().chain(new) {
        if let Some(read) = line.read_at(&grid) {
            *line = read;
        }
    }
}

/// The mean gap and the steps of a side whose runs all log at the steps of its longest run, or at one interval.
fn schedule(lines: &[Line]) -> Option<(f64, &[f64])> {
    let grid = &lines.iter().max_by_key(|line| line.steps.len())?.steps;
    let gaps: Vec<f64> = grid.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let usual = *gaps.get(gaps.len() / 2)?;
    let keeps_interval = |line: &Line| {
        // A first row at step 0 and a last one at the budget need not keep it.
        let odd = line.steps.windows(2).filter(|pair| (pair[1] - pair[0]) % usual != 0.0).count();
        odd <= 2 && 2 * odd < line.steps.len()
    };
    let on_grid =
        |line: &Line| line.steps.iter().all(|step| grid.binary_search_by(|other| other.total_cmp(step)).is_ok());
    let is_fixed = lines.iter().all(keeps_interval) || (lines.len() > 1 && lines.iter().all(on_grid));
    is_fixed.then(|| (mean(&gaps), grid.as_slice()))
}
