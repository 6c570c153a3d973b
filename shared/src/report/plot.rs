//! The two sides' mean curves, drawn in characters.

use crate::compare::Scores;
use crate::text::{number, steps};

const ROWS: usize = 9;

pub const BASELINE: char = '○';
pub const NEW: char = '●';
const APART: char = '━';
const DIVERGENCE: char = '▲';

/// One column for each window of the curve. Nothing, when the range is a single step.
pub fn lines(scores: &Scores, divergence: Option<i64>) -> Vec<String> {
    let Some(last_column) = scores.curve.len().checked_sub(1) else { return Vec::new() };
    let values = scores.curve.iter().flat_map(|point| [point.baseline, point.new]);
    let (low, high) = values.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), v| (low.min(v), high.max(v)));
    let rows = if high > low { ROWS } else { 1 };
    let mut cells = vec![vec![' '; scores.curve.len()]; rows];
    for (column, point) in scores.curve.iter().enumerate() {
        for (value, mark) in [(point.baseline, BASELINE), (point.new, NEW)] {
            let row = libm::round((high - value) / (high - low) * (rows - 1) as f64) as usize;
            cells[row.min(rows - 1)][column] = mark;
        }
    }

    let mut legend = format!("{BASELINE} baseline  {NEW} new");
    let stretches = || scores.test.iter().flat_map(|test| &test.separations);
    let is_apart = |step: i64| stretches().any(|stretch| (stretch.from_step..stretch.to_step).contains(&step));
    let mut axis: Vec<char> = scores.curve.iter().map(|point| if is_apart(point.step) { APART } else { '─' }).collect();
    if axis.contains(&APART) {
        legend += &format!("  {APART} clearly apart");
    }
    if let Some(step) = divergence {
        axis[scores.curve.partition_point(|point| point.step < step).min(last_column)] = DIVERGENCE;
        legend += &format!("  {DIVERGENCE} first divergence");
    }

    let label = |row: usize| match row {
        0 => number(high),
        _ if row == rows - 1 => number(low),
        _ if row == rows / 2 => number(low.midpoint(high)),
        _ => String::new(),
    };
    let width = (0..rows).map(|row| label(row).len()).max().unwrap_or(0);
    let (first, last) = (steps(scores.first_step), format!("step {}", steps(scores.last_step)));
    let rest = scores.curve.len().saturating_sub(first.len());
    let drawn =
        cells.iter().enumerate().map(|(row, cells)| format!("{:>width$} │{}", label(row), String::from_iter(cells)));
    let below = [format!("└{}", String::from_iter(axis)), format!(" {first}{last:>rest$}"), format!(" {legend}")];
    drawn.chain(below.map(|line| format!("{:width$} {line}", ""))).map(|line| line.trim_end().to_owned()).collect()
}
