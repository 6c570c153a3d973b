//! All that the page shows but the charts, without the points.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use shared::figure::{Side, headline, run_color, task_measure};
use shared::finding::Finding;
use shared::snapshot::Study;

use super::regroup::{Settings, settings, splits};
use super::workspace::Workspace;
use crate::protocol::{Overview, RunSummary, SeriesSummary, SideSummary, StudySummary};

/// More columns or axes than this cannot be read together.
const MOST_VARYING: usize = 12;

pub fn overview(workspace: &Workspace) -> Overview {
    let (Some(study), Some(original)) = (workspace.study(), workspace.original_study()) else {
        return Overview::default();
    };
    let sides = workspace.sides();
    let side = |(side, &index): (usize, &usize)| {
        let group = &study.groups[index];
        let verdict = match side {
            0 => None,
            1 => workspace.compared().map(|comparison| comparison.verdict),
            _ => workspace.compare(side).and_then(|comparison| Some(comparison.ok()?.verdict)),
        };
        let (name, errors, skipped) = (group.name.clone(), group.errors.clone(), group.skipped.clone());
        SideSummary { group: index, name, runs: group.runs.len(), errors, skipped, verdict }
    };
    let has_trials = original.groups.iter().flat_map(|group| group.runs.first()).any(|run| run.experiment.is_some());
    let settings = settings(if has_trials { study } else { original });
    let common = settings.iter().filter(|(_, values)| values.len() == 1);
    let headline = headline(&sides, workspace.compared());
    let series = series(&sides);
    Overview {
        studies: if workspace.studies.len() > 1 { studies(workspace) } else { Vec::new() },
        sides: workspace.order.iter().enumerate().map(side).collect(),
        comparison: workspace.comparison.clone(),
        findings: if workspace.compared().is_none() { findings(&sides) } else { Vec::new() },
        remarks: original.remarks.clone(),
        output: original.output.clone(),
        has_leaderboard: workspace.has_leaderboard,
        has_task_maps: task_measure(&series.iter().map(|series| series.name.as_str()).collect()).is_some(),
        series,
        group_keys: settings
            .iter()
            .filter(|(_, values)| splits(values.len()) && !has_trials)
            .map(|(&key, _)| key.into())
            .collect(),
        runs: runs(workspace, &sides, headline.as_deref()),
        headline,
        varying: varying(&settings, &sides),
        common_config: common.filter_map(|(&key, values)| Some((key.into(), values.first()?.clone()?))).collect(),
    }
}

fn studies(workspace: &Workspace) -> Vec<StudySummary> {
    let summary = |(study, &verdict): (&Study, _)| StudySummary { name: study.name.clone(), verdict };
    workspace.studies.iter().zip(workspace.verdicts()).map(summary).collect()
}

fn findings(sides: &[Side]) -> Vec<Finding> {
    let named = |finding: &Finding| Finding {
        message: format!("{}: {}", finding.runs.concat(), finding.message),
        ..finding.clone()
    };
    sides.iter().flat_map(|side| side.runs).flat_map(|run| &run.findings).map(named).collect()
}

fn series(sides: &[Side]) -> Vec<SeriesSummary> {
    let mut timing_by_name = BTreeMap::new();
    for side in sides {
        for series in side.runs.iter().flat_map(|run| &run.series) {
            let name = side.renamed.iter().find(|(old, _)| *old == series.name).map_or(&series.name, |(_, new)| new);
            *timing_by_name.entry(name).or_default() |= series.timing;
        }
    }
    timing_by_name.into_iter().map(|(name, timing)| SeriesSummary { name: name.clone(), timing }).collect()
}

fn runs(workspace: &Workspace, sides: &[Side], headline: Option<&str>) -> Vec<RunSummary> {
    let results = workspace.compared().map(|comparison| [&comparison.baseline_runs, &comparison.new_runs]);
    let mut runs = Vec::new();
    for (place, side) in sides.iter().enumerate() {
        runs.extend(side.runs.iter().enumerate().map(|(index, run)| RunSummary {
            side: place,
            color: run_color(sides, place, index),
            name: run.name.clone(),
            status: run.status.clone(),
            seeding: run.seeding,
            last_step: run.series.iter().filter_map(|series| series.steps.last().copied()).max(),
            final_value: headline.and_then(|name| side.series_of(run, name)?.values.last().copied()),
            result: results.and_then(|results| results.get(place)?.get(index).cloned()),
        }));
    }
    runs
}

/// Seeds have their own table, and text that takes many values only names the runs.
fn varying(settings: &Settings, sides: &[Side]) -> Vec<(String, Vec<Option<Value>>)> {
    let column = |(&key, kinds): (&&str, &BTreeSet<_>)| {
        let values = || sides.iter().flat_map(|side| side.runs).map(|run| run.config.get(key));
        let telling = splits(kinds.len()) || (kinds.len() > 1 && values().flatten().all(Value::is_number));
        (telling && !key.to_lowercase().contains("seed"))
            .then(|| (key.to_owned(), values().map(Option::<&Value>::cloned).collect()))
    };
    settings.iter().filter_map(column).take(MOST_VARYING).collect()
}
