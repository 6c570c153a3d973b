//! Rows whose steps fall: a further training, a resumed one, or a table that was sorted some other way.

use crate::load::join;
use crate::load::log::Replaced;
use crate::series::Series;

/// Stands for a row's step where it has none.
pub const NO_STEP: i64 = i64::MIN;
/// The most memory that either function here takes for each row, in cells of 8 bytes.
pub const CELLS_A_ROW: usize = 4;

/// For each row, the number of its training, where a tool has appended several to one file. Else nothing.
pub fn trainings(steps: &[i64], times: &[f64]) -> Vec<u32> {
    let mut placed = steps.to_vec();
    placed.retain(|&step| step != NO_STEP);
    let stretches = || placed.chunk_by(|one, other| one <= other);
    if placed.len() < 2 * stretches().count() || !is_as_written(&placed, times) {
        return Vec::new();
    }
    let mut numbers = Vec::with_capacity(placed.len());
    let (mut number, mut so_far) = (0, Vec::with_capacity(placed.len()));
    for stretch in stretches() {
        if stretch.len() > 1 && join::begins_again(&so_far, stretch) {
            number += 1;
            so_far.clear();
        }
        so_far.truncate(so_far.partition_point(|&step| step < stretch[0]));
        so_far.extend(stretch);
        numbers.resize(numbers.len() + stretch.len(), number);
    }
    let mut numbers = numbers.into_iter();
    steps.iter().map(|&step| if step == NO_STEP { 0 } else { numbers.next().unwrap_or(0) }).collect()
}

/// Whether the steps fell as they were logged: the clock says so, or a step comes again after others.
fn is_as_written(steps: &[i64], times: &[f64]) -> bool {
    let mut visits = steps.to_vec();
    visits.dedup();
    visits.sort_unstable();
    visits.windows(2).any(|pair| pair[0] == pair[1]) || (!times.is_empty() && times.is_sorted())
}

/// After a restart, later rows replace the steps they repeat. Rows in any other order are sorted.
pub fn settle(series: &mut Series, replaced: &mut Replaced) {
    if series.steps.is_sorted_by(|one, other| one >= other) {
        series.steps.reverse();
        series.values.reverse();
        series.wall_times.reverse();
    } else if !is_as_written(&series.steps, &series.wall_times) {
        series.sort_by_step();
    } else {
        let rows = series.clone();
        series.truncate(0);
        for (index, (step, value)) in rows.points().enumerate() {
            if series.steps.last().is_some_and(|&last| last > step) {
                replaced.truncate_from_step(series, step);
            }
            series.steps.push(step);
            series.values.push(value);
            series.wall_times.extend(rows.wall_times.get(index));
        }
        series.shrink_to_fit();
    }
}
