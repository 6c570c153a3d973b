//! The rows of two runs around the step where they part.

use std::collections::BTreeSet;

use shared::series::{Precision, Series};
use shared::sorting::CollectByInsertion;

use super::workspace::Workspace;
use crate::protocol::Excerpt;

const ROWS_EACH_WAY: usize = 5;
const MOST_COLUMNS: usize = 200;

pub fn excerpt(workspace: &Workspace, pair: Option<usize>) -> Option<Excerpt> {
    let (comparison, sides) = (workspace.compared()?, workspace.sides());
    let chosen = pair.and_then(|pair| comparison.pairs.get(pair)?.divergence.as_ref());
    let divergence = chosen.or(comparison.first_divergence.as_ref())?;
    let names = [divergence.baseline_run.clone(), divergence.new_run.clone()];
    let find = |side: usize| sides.get(side)?.runs.iter().find(|run| run.name == names[side]);
    let runs = [find(0)?, find(1)?];

    let all = runs.iter().flat_map(|run| &run.series).filter(|series| !series.timing);
    let parting: BTreeSet<_> = divergence.series.iter().collect_by_insertion();
    let others: BTreeSet<_> =
        all.map(|series| &series.name).filter(|name| !parting.contains(name)).collect_by_insertion();
    let both = |name: &String| [0, 1].map(|side| sides[side].series_of(runs[side], name));
    let columns: Vec<_> =
        divergence.series.iter().chain(others).take(MOST_COLUMNS).map(|name| (name, both(name))).collect();

    let mut nearby = BTreeSet::from([divergence.step]);
    for series in columns.iter().flat_map(|(_, both)| both).flatten() {
        let middle = series.steps.partition_point(|&step| step < divergence.step);
        nearby.extend(series.steps.iter().skip(middle.saturating_sub(ROWS_EACH_WAY)).take(2 * ROWS_EACH_WAY + 1));
    }
    let first = nearby.range(..=divergence.step).rev().take(ROWS_EACH_WAY + 1).last()?;
    let last = nearby.range(divergence.step..).take(ROWS_EACH_WAY + 1).last()?;
    let steps: Vec<i64> = nearby.range(first..=last).copied().collect();

    let logged =
        |both: &[Option<&Series>; 2]| steps.iter().any(|&step| cell(both, step).iter().any(|text| !text.is_empty()));
    let columns: Vec<_> = columns.into_iter().filter(|(_, both)| logged(both)).collect();
    Some(Excerpt {
        runs: names,
        step: divergence.step,
        series: columns.iter().map(|&(name, _)| name.clone()).collect(),
        rows: steps.iter().map(|&step| (step, columns.iter().map(|(_, both)| cell(both, step)).collect())).collect(),
    })
}

/// Both runs' values at a step, with every digit of the width that they are compared at.
fn cell(both: &[Option<&Series>; 2], step: i64) -> [String; 2] {
    let single = both.iter().flatten().any(|series| series.precision == Precision::Single);
    let text = |value: &f64| if single { format!("{:?}", *value as f32) } else { format!("{value:?}") };
    both.map(|series| {
        let Some(series) = series else { return String::new() };
        let at_step = series.steps.partition_point(|&at| at < step)..series.steps.partition_point(|&at| at <= step);
        series.values[at_step].iter().map(text).collect::<Vec<_>>().join(", ")
    })
}
