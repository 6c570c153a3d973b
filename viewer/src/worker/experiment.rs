//! An experiment that is open by itself: its leaderboard, and two of its trials as the sides.

use shared::experiment::{Leaderboard, START};
use shared::metrics::{Measure, Metrics};
use shared::snapshot::{Group, Study};

use crate::protocol::Board;

/// The index of the study's only group that is not empty, and its leaderboard, if it is an experiment.
fn lone<'a>(study: &'a Study) -> Option<(usize, Leaderboard<'a>)> {
    let mut filled = study.groups.iter().enumerate().filter(|(_, group)| !group.runs.is_empty());
    let (index, group) = filled.next().filter(|_| filled.next().is_none())?;
    Some((index, Leaderboard::of(&group.runs)?))
}

pub fn board(study: &Study) -> Option<Board> {
    let (group, Leaderboard { objective, keys, rows }) = lone(study)?;
    let metrics = |runs| Metrics::of(&objective.curves(runs)).iter().map(|(_, value)| value.ok()).collect();
    let mut rows: Vec<_> = rows.iter().map(|row| (row.trial.clone(), metrics(row.runs))).collect();
    // What the search came to belongs above the trials that led there.
    let unranked = rows.iter().filter(|(trial, _)| trial.rank.is_none()).count();
    rows.rotate_right(unranked);
    Some(Board {
        name: study.groups[group].name.clone(),
        group,
        objective: objective.to_string(),
        lower_is_better: objective.lower_is_better,
        keys: keys.into_iter().map(str::to_owned).collect(),
        metrics: Measure::METRICS.iter().map(Measure::to_string).collect(),
        rows,
    })
}

/// The trials of these names. Without them: the winner against the start, or the best against the next.
pub fn two_trials(study: &Study, names: Option<&[String; 2]>) -> Option<Study<'static>> {
    let (index, board) = lone(study)?;
    let named = |name: &str| board.rows.iter().find(|row| row.trial.name == name).copied();
    let usual = [named(START).or(board.rows.get(1).copied()), Some(board.champion())];
    let group = |side: usize| match names.and_then(|names| named(&names[side])).or(usual[side]) {
        Some(row) => Group::new(row.trial.name.clone(), row.runs.to_vec()),
        None => Group::default(),
    };
    let mut groups = vec![group(0), group(1)];
    groups[1].errors.clone_from(&study.groups[index].errors);
    let mut options = study.options.clone();
    if options.metric.is_none() {
        // The metrics all rise with merit, whichever way the series itself is better.
        let direction = (!board.objective.measure.is_metric()).then_some(board.objective.lower_is_better);
        (options.metric, options.lower_is_better) = (Some(board.objective.series.clone()), direction);
    }
    Some(Study::new(groups, options))
}
