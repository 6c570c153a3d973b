//! The tables about trials: an experiment's ranking, and the metrics.

use std::collections::BTreeSet;

use super::content::Table;
use super::listing::WIDEST_VALUE;
use super::terminal::{Page, Terminal};
use crate::experiment::{Objective, Outcome, Trial};
use crate::metrics::{Measure, Metrics, Undefined};
use crate::overview::{Overview, TrialOverview};
use crate::text::{count, number, setting, shorten, steps};

/// With more runs than this, only their means are listed.
const MOST_RUNS: usize = 20;
const WIDEST_REASON: usize = 200;

/// `trials` are in the order in which they are to be listed.
pub fn leaderboard(objective: &Objective, trials: &[&Trial], device: Terminal) -> String {
    let mut page = Page::new(device);
    page.table(&trials_table(objective, trials));
    page.into_text().trim_start_matches('\n').into()
}

pub(super) fn trials_table(objective: &Objective, trials: &[&Trial]) -> Table {
    let keys: BTreeSet<&String> = trials.iter().flat_map(|trial| trial.settings.keys()).collect();
    let row = |trial: &&Trial| {
        let rank = trial.rank.map(|rank| rank.to_string()).unwrap_or_default();
        let score = trial.objective.map_or("-".into(), number);
        let value = |key: &&String| trial.settings.get(*key).map_or("-".into(), setting);
        let values = keys.iter().map(value).map(|value| shorten(&value, WIDEST_VALUE).into());
        let remark = match &trial.outcome {
            Outcome::Finished if trial.rank.is_none() => "on fresh seeds".into(),
            Outcome::Finished => String::new(),
            Outcome::Dropped { steps: budget } => format!("dropped at step {}", steps(*budget as i64)),
            Outcome::Failed { reason } => format!("failed: {}", shorten(reason, WIDEST_REASON)),
        };
        [rank, trial.name.clone(), score].into_iter().chain(values).chain([remark]).collect()
    };
    let header = ["rank", "trial", "objective"].into_iter().chain(keys.iter().map(|key| key.as_str())).chain([""]);
    let better = if objective.lower_is_better { "lower" } else { "higher" };
    Table {
        title: format!("Trials, by {objective} ({better} is better)"),
        rows: [header.map(String::from).collect()].into_iter().chain(trials.iter().map(row)).collect(),
        remarks: Vec::new(),
    }
}

pub(super) fn metrics_table(overview: &Overview) -> Option<Table> {
    let label = |trial: &TrialOverview| match (trial.record, trial.task.filter(|_| overview.trials.len() > 1)) {
        (Some(record), _) => record.name.clone(),
        (None, Some(task)) => format!("{task}, {}", count(trial.runs.len(), "run")),
        (None, None) => count(trial.runs.len(), "run"),
    };
    let lists_runs = overview.objective.is_none() && overview.runs.len() <= MOST_RUNS;
    let runs = overview.runs.iter().filter(|_| lists_runs).map(|run| (run.name.to_owned(), &run.metrics));
    let trials = overview.trials.iter().filter(|trial| !lists_runs || trial.runs.len() > 1);
    let all = runs.chain(trials.map(|trial| (label(trial), &trial.metrics)));
    let all: Vec<(String, &Metrics)> = all.filter_map(|(name, metrics)| Some((name, metrics.as_ref()?))).collect();

    let row = |(name, metrics): &(String, &Metrics)| {
        [name.clone()].into_iter().chain(metrics.0.map(|value| value.map_or("undefined".into(), number))).collect()
    };
    let reasons: BTreeSet<Undefined> = all.iter().flat_map(|(_, metrics)| metrics.0).filter_map(Result::err).collect();
    let remarks: Vec<String> = reasons.into_iter().map(remark).collect();
    let random: BTreeSet<String> = overview.trials.iter().filter_map(|trial| trial.random_return).map(number).collect();
    let over = (!random.is_empty()).then(|| format!(", over a random policy's {}", crate::text::list(random)));
    let header = [String::new()].into_iter().chain(Measure::METRICS.map(|it| it.to_string().replace('_', " ")));
    let mut rows: Vec<Vec<String>> = [header.collect()].into_iter().chain(all.iter().map(row)).collect();
    // Where nothing is defined, one row says so as well as a hundred.
    if all.iter().all(|(_, metrics)| metrics.0.iter().all(Result::is_err)) {
        rows.drain(1..rows.len().saturating_sub(1).max(1));
    }
    Some(Table { title: format!("Metrics of {}{}", overview.metric?, over.unwrap_or_default()), rows, remarks })
}

fn remark(reason: Undefined) -> String {
    match reason {
        Undefined::OneRun => "Consistency takes two runs or more.".into(),
        Undefined::NoRandomReturn => format!("Undefined where {reason}; give it with --random-return."),
        _ => format!("Undefined where {reason}."),
    }
}
