//! What the terminal and Markdown reports both say, as plain text that is not yet escaped.

use std::collections::BTreeSet;

use super::Labels;
use crate::compare::{Comparison, Description, Divergence, Interval, Pair, PairedBy, Role, RunResult};
use crate::compare::{Scores, SeedMatch, TaskResult, Verdict};
use crate::finding::Finding;
use crate::run::Seeding;
use crate::sorting::CompactSort;
use crate::text::{count, list, number, percent, ranges, shorten, signed, steps};

/// A report is read by a person; JSON holds the rest.
const MOST_ROWS: usize = 20;
const MOST_TASKS: usize = 100;
const MOST_FINDINGS_OF_A_CODE: usize = 5;
const WIDEST_CELL: usize = 60;

pub struct Table {
    pub title: String,
    /// The first is the header.
    pub rows: Vec<Vec<String>>,
    /// Sentences that follow it.
    pub remarks: Vec<String>,
}

impl Table {
    fn new(
        title: impl Into<String>,
        header: &[&str],
        body: impl IntoIterator<Item = Vec<String>>,
        most: usize,
    ) -> Self {
        let mut body = body.into_iter();
        let mut rows = vec![header.iter().map(|&name| name.to_owned()).collect()];
        let cut = |row: Vec<String>| row.iter().map(|cell| shorten(cell, WIDEST_CELL).into_owned()).collect::<Vec<_>>();
        rows.extend(body.by_ref().take(most).map(cut));
        let more = Some(body.count()).filter(|&more| more > 0);
        Self {
            title: title.into(),
            rows,
            remarks: more.map(|more| format!("{more} more are in --json.")).into_iter().collect(),
        }
    }
}

pub fn verdict_words(verdict: Verdict, improved: bool) -> String {
    format!("{}{}", verdict.name(), if improved { ", improved" } else { "" })
}

/// What was compared with what, as labelled lines.
pub fn facts(comparison: &Comparison, labels: Labels) -> Vec<(&'static str, String)> {
    let mut facts = vec![
        ("Compared", comparison.scope.clone()),
        ("Baseline", side(labels[0], &comparison.baseline_runs)),
        ("New", side(labels[1], &comparison.new_runs)),
        ("Pairing", pairing(comparison)),
    ];
    let direction = if comparison.lower_is_better { "lower" } else { "higher" };
    let metric = comparison.metric.as_ref().map(|metric| format!("{metric} ({direction} is better)"));
    let mut metric = metric.unwrap_or("none has a known name; --metric chooses one".to_owned());
    let task_metrics =
        comparison.tasks.iter().filter(|task| task.within.is_none()).filter_map(|task| task.metric.as_ref());
    let others: BTreeSet<&String> = task_metrics.filter(|name| Some(*name) != comparison.metric.as_ref()).collect();
    if !others.is_empty() {
        metric += &format!("; on other tasks {}", list(others));
    }
    facts.push(("Metric", metric));
    if !comparison.timing_series.is_empty() {
        facts.push(("Left out", format!("{} (timing and machine series)", list(&comparison.timing_series))));
    }
    facts
}

fn side(label: &str, runs: &[RunResult]) -> String {
    let runs: Vec<&RunResult> =
        runs.iter().filter(|run| run.role != Role::LeftOut || run.last_step.is_some()).collect();
    let mut text = format!("{label}: {}", count(runs.len(), "run"));
    let seed = |run: &&RunResult| if let Seeding::Seeded(seeds) = run.seeding { Some(seeds.run) } else { None };
    let seeds: BTreeSet<u64> = runs.iter().filter_map(seed).collect();
    text += &match seeds.len() {
        0 if runs.iter().any(|run| run.seeding == Seeding::Unseeded) => ", unseeded".to_owned(),
        0 => ", seed unknown".to_owned(),
        1 => format!(", seed {}", ranges(&seeds)),
        _ => format!(", seeds {}", ranges(&seeds)),
    };
    let seed_sources: BTreeSet<&String> = runs.iter().filter_map(|run| run.seed_source.as_ref()).collect();
    if !seed_sources.is_empty() {
        text += &format!(" (from {})", list(seed_sources));
    }
    let config_sources: BTreeSet<&String> = runs.iter().flat_map(|run| &run.config_sources).collect();
    if !config_sources.is_empty() {
        text += &format!(", config from {}", list(config_sources));
    }
    text
}

fn pairing(comparison: &Comparison) -> String {
    let names = |pair: &Pair| {
        let (baseline, new) =
            (&comparison.baseline_runs.get(pair.baseline)?.name, &comparison.new_runs.get(pair.new)?.name);
        Some(if baseline == new { new.clone() } else { format!("{baseline} with {new}") })
    };
    let mut parts = Vec::new();
    if matches!(&comparison.pairs[..], [pair] if pair.by == PairedBy::OnlyRuns) && comparison.new_runs.len() == 1 {
        return "the only run of each side".to_owned();
    }
    for (by, words) in [(PairedBy::Seed, "by seed"), (PairedBy::Name, "by name"), (PairedBy::OnlyRuns, "of only runs")]
    {
        let pairs: Vec<String> = comparison.pairs.iter().filter(|pair| pair.by == by).filter_map(names).collect();
        if !pairs.is_empty() {
            parts.push(format!("{} {words} ({})", count(pairs.len(), "pair"), list(&pairs)));
        }
    }
    let judged = comparison.new_runs.iter().filter(|run| run.role != Role::LeftOut).count();
    if let alone @ 1.. = judged.saturating_sub(comparison.pairs.len()) {
        parts.push(format!("{} with no partner", count(alone, "new run")));
    }
    parts.join("; ")
}

/// The first divergence, unless it only shows that different seeds give different runs.
fn telling_divergence(comparison: &Comparison) -> Option<&Divergence> {
    comparison
        .first_divergence
        .as_ref()
        .filter(|_| comparison.pairs.iter().any(|pair| pair.seeds != SeedMatch::Different))
}

/// The step to mark on a task's plot. Among many runs, or other tasks, the first to part says little of the curve.
pub fn marked_step(comparison: &Comparison, task: &TaskResult, scores: &Scores) -> Option<i64> {
    telling_divergence(comparison).filter(|_| task.name.is_none() && scores.test.is_none()).map(|first| first.step)
}

/// The task whose curve and scores are shown: the only one, or the worst.
pub fn shown_task(comparison: &Comparison) -> Option<(&TaskResult, &Scores)> {
    let worst = comparison.overall.as_ref().map(|overall| &overall.worst_task);
    let scored = comparison.tasks.iter().filter(|task| task.verdict != Verdict::Identical);
    let scored = scored.filter_map(|task| Some((task, task.scores.as_ref()?)));
    scored.min_by_key(|(task, _)| (task.verdict != comparison.verdict, task.name.as_ref() != worst))
}

/// The metric, and its task if there are several.
pub fn subject(comparison: &Comparison, task: &TaskResult) -> String {
    let metric = comparison.series_of(task).map_or("", String::as_str);
    let named = || task.name.as_ref().map_or(metric.to_owned(), |task| format!("{metric} on {task}"));
    task.within.as_ref().map_or_else(named, |within| within.series.clone())
}

pub fn tables(comparison: &Comparison) -> Vec<Table> {
    let differences = comparison.config_diff.iter().map(|row| {
        let [baseline, new] = row.texts();
        vec![row.key.clone(), baseline, new]
    });
    let is_all_said =
        comparison.verdict == Verdict::Identical && comparison.tasks.iter().any(|task| task.within.is_some());
    let tables = [
        shown_task(comparison).map(|(task, scores)| score_table(comparison, task, scores)),
        (comparison.tasks.len() > 1 && !is_all_said).then(|| task_table(comparison)),
        telling_divergence(comparison).map(|divergence| divergence_table(comparison, divergence)),
        (!comparison.config_diff.is_empty())
            .then(|| Table::new("Config differences", &["key", "baseline", "new"], differences, MOST_ROWS)),
    ];
    tables.into_iter().flatten().collect()
}

fn bounds(interval: &Interval) -> String {
    format!("{} to {}", signed(interval.lower), signed(interval.upper))
}

fn description(of: &str, Description { baseline_iqm, new_iqm, probability_of_improvement }: &Description) -> String {
    format!(
        "IQM of the last tenth{of}: baseline {baseline_iqm}, new {new_iqm}. Probability of improvement: {:.0}%.",
        100.0 * probability_of_improvement
    )
}

fn score_table(comparison: &Comparison, task: &TaskResult, scores: &Scores) -> Table {
    let mut rows: Vec<Vec<String>> = Vec::new();
    for (part, (baseline, new)) in scores.baseline.zip(&scores.new).named() {
        rows.push(vec![part.to_owned(), number(**baseline), number(**new), signed(*new - *baseline)]);
    }
    let title = format!("Mean of {}", subject(comparison, task));
    let Some(test) = &scores.test else {
        let mut table = Table::new(title, &["", "baseline", "new", "difference"], rows, MOST_ROWS);
        table.remarks.push("These are not tested, so the difference may be chance.".to_owned());
        return table;
    };
    for (row, &(interval, &margin)) in rows.iter_mut().zip(test.intervals.zip(&scores.margins).each()) {
        let standing = match interval.as_gain(task.lower_is_better).verdict(margin) {
            Verdict::Pass => "within the margin",
            Verdict::Regressed => "beyond the margin",
            _ => "undecided",
        };
        row[3] = signed(interval.difference);
        row.extend([bounds(interval), standing.to_owned()]);
    }
    let confidence = format!("{} bounds", percent(test.confidence));
    let mut table = Table::new(title, &["", "baseline", "new", "difference", &confidence, ""], rows, MOST_ROWS);
    let whole_margin = match number(scores.margins.whole) {
        margin if margin == number(scores.margin) => String::new(),
        margin => format!(" over the last tenth, and {margin} over the whole run"),
    };
    table.remarks.push(format!(
        "The margin, the largest loss that passes, is {} ({}){whole_margin}. Tested on {} baseline and {}.",
        number(scores.margin),
        scores.margin_basis,
        task.baseline_runs,
        count(task.new_runs, "new run")
    ));
    let stretches = list(test.separations.iter().map(|stretch| {
        let (how, size) = (if stretch.worse { "worse" } else { "better" }, number(stretch.difference.abs()));
        format!("{how} from step {} to {} (by up to {size})", steps(stretch.from_step), steps(stretch.to_step))
    }));
    table
        .remarks
        .extend((!stretches.is_empty()).then(|| format!("Along the curve, the new side is clearly {stretches}.")));
    table.remarks.push(description("", &test.description));
    table
}

fn task_table(comparison: &Comparison) -> Table {
    let rows = comparison.tasks.iter().map(|task| {
        let mut row = vec![task.name.clone().unwrap_or_default(), verdict_words(task.verdict, task.improved)];
        row.push(format!("{} and {}", task.baseline_runs, task.new_runs));
        let figures = task.scores.as_ref().map(|scores| {
            let (baseline, new) = (scores.baseline.last_tenth, scores.new.last_tenth);
            let bounds = scores.test.as_ref().map(|test| bounds(&test.intervals.last_tenth));
            [number(baseline), number(new), bounds.unwrap_or_else(|| signed(new - baseline)), number(scores.margin)]
        });
        row.extend(figures.unwrap_or_default());
        row
    });
    let header = ["task", "verdict", "runs", "baseline", "new", "difference", "margin"];
    let mut table = Table::new("Tasks, by the last tenth", &header, rows, MOST_TASKS);
    if let Some(overall) = &comparison.overall {
        let gain =
            |(part, gain): (&str, &Interval)| format!("{} ({}) over the {part}", signed(gain.difference), bounds(gain));
        let gains = list(overall.intervals.named().map(gain));
        table.remarks.push(format!("Mean gain in margins: {gains}. The worst task is {}.", overall.worst_task));
        table.remarks.push(description(", in margins from the baseline's mean", &overall.description));
    } else if let Some(worst) = comparison.tasks.first().filter(|task| task.within.is_some()) {
        let name = worst.name.as_deref().unwrap_or_default();
        table.remarks.push(format!("The worst task is {name}, by its difference in margins, which is not tested."));
    }
    table
}

fn divergence_table(comparison: &Comparison, divergence: &Divergence) -> Table {
    let rows = divergence.values.iter().map(|value| {
        let worker = value.worker.as_ref().map(|(worker, step)| format!(" ({worker}, its step {})", steps(*step)));
        let text = |value: &Option<String>| value.clone().unwrap_or("(no point)".to_owned());
        vec![format!("{}{}", value.series, worker.unwrap_or_default()), text(&value.baseline), text(&value.new)]
    });
    let run = if comparison.pairs.len() > 1 { format!(" of {}", divergence.new_run) } else { String::new() };
    let title = format!("First divergence, at step {}{run}", divergence.step);
    let mut table = Table::new(title, &["series", "baseline", "new"], rows, MOST_ROWS);
    if let Some((stage, step)) = divergence.stage.zip(divergence.stage_step) {
        table.remarks.push(format!("The first fingerprint to differ is `{}`, at step {}.", stage.name(), steps(step)));
    }
    // The metric comes first, since it is the series that people ask about.
    let mut later: Vec<_> =
        comparison.differing_series.iter().filter(|series| series.first_step > divergence.step).collect();
    later.compact_sort_by_key(|series| Some(&series.name) != comparison.metric.as_ref());
    let later = list(later.iter().map(|series| format!("{} at {}", series.name, steps(series.first_step))));
    table.remarks.extend((!later.is_empty()).then(|| format!("These follow: {later}.")));
    table
}

/// Each gate's result in words, and whether it is met.
pub fn gates(comparison: &Comparison) -> impl Iterator<Item = (bool, String)> {
    comparison.gates.iter().map(|gate| {
        let task = gate.task.as_ref().filter(|_| comparison.tasks.len() > 1 && comparison.tasks[0].within.is_none());
        (gate.failure.is_none(), task.map_or(gate.message.clone(), |task| format!("{task}: {}", gate.message)))
    })
}

/// The first few findings of each code, and a sentence on how many that leaves out.
pub fn findings(comparison: &Comparison) -> (Vec<&Finding>, Option<String>) {
    let by_code = comparison.findings.chunk_by(|a, b| a.code == b.code);
    let shown: Vec<&Finding> = by_code.flat_map(|same| same.iter().take(MOST_FINDINGS_OF_A_CODE)).collect();
    let more = comparison.findings.len() - shown.len();
    (shown, (more > 0).then(|| format!("{more} more of these kinds are in --json.")))
}
