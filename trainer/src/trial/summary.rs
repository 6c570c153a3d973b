//! The few lines that say how a trial went.

use std::fmt::Write;

use shared::gate::GateResult;
use shared::run::Status;
use shared::series::Series;
use shared::text::{number, printable};

use super::Ended;

/// Above this many runs, only those that did not finish are listed.
const MOST_LISTED: usize = 32;

pub struct RunSummary {
    pub id: String,
    pub status: Status,
    pub steps: i64,
    /// The series that a comparison would judge, and its last value.
    pub score: Option<(String, f64)>,
    pub seconds: f64,
    /// The end of what an outside command printed.
    pub output: String,
    /// Its last checkpoint is beside the bundle rather than in it.
    pub state_beside: bool,
}

pub(super) fn headline(series: &[Series]) -> Option<(String, f64)> {
    let name = shared::compare::usual_metric(series.iter().map(|series| series.name.as_str()))?;
    Some((printable(name).into(), *series.iter().find(|series| series.name == name)?.values.last()?))
}

impl RunSummary {
    pub fn new(id: &str, ended: &Ended) -> Self {
        let series = &ended.files.series;
        Self {
            id: id.into(),
            status: ended.status.clone(),
            steps: series.iter().filter_map(|series| series.steps.last().copied()).max().unwrap_or(0),
            score: headline(series),
            seconds: ended.seconds,
            output: ended.output.clone(),
            state_beside: ended.state_beside,
        }
    }

    pub fn failed(&self) -> bool {
        matches!(self.status, Status::Failed { .. })
    }

    /// The end of the run's output under a heading, or nothing if it printed nothing.
    pub fn last_output(&self) -> String {
        let lines: String = self.output.lines().map(|line| format!("  | {}\n", printable(line))).collect();
        if lines.is_empty() { lines } else { format!("The last output of {}:\n{lines}", self.id) }
    }
}

/// A line for each gate.
pub fn gate_lines(results: &[GateResult]) -> String {
    let line = |result: &GateResult| {
        format!("Gate {}: {}\n", if result.failure.is_some() { "FAILED" } else { "met" }, printable(&result.message))
    };
    results.iter().map(line).collect()
}

/// The last output of the first run that crashed or missed a failed gate.
pub fn telling_output(runs: &[RunSummary], gates: &[GateResult]) -> String {
    let failed_gates = || gates.iter().filter(|result| result.failure.is_some()).flat_map(|result| &result.runs);
    let at_fault = |run: &&RunSummary| {
        run.failed() || failed_gates().any(|outcome| outcome.failure.is_some() && outcome.run == run.id)
    };
    runs.iter().find(at_fault).map(RunSummary::last_output).unwrap_or_default()
}

pub fn table(runs: &[RunSummary]) -> String {
    let name = runs.iter().find_map(|run| run.score.as_ref()).map_or("return", |(name, _)| name);
    let score_of = |run: &RunSummary| run.score.as_ref().filter(|score| score.0 == name).map(|score| score.1);
    let heading = format!("last {name}");
    let (left, right) = (runs.iter().map(|run| run.id.len()).max().unwrap_or(0).max(6), heading.len());
    let mut text = format!("{:left$}  {:>11}  {heading}  {:>7}\n", "run", "steps", "seconds");
    for run in runs.iter().filter(|run| runs.len() <= MOST_LISTED || run.status != Status::Finished) {
        let score = score_of(run).map_or("-".into(), number);
        let remark = match &run.status {
            Status::Failed { reason } => format!("  FAILED: {}", printable(reason)),
            Status::Interrupted => "  interrupted".into(),
            _ => String::new(),
        };
        let _ = writeln!(text, "{:left$}  {:>11}  {score:>right$}  {:>7.2}{remark}", run.id, run.steps, run.seconds);
    }
    let mut scores: Vec<f64> = runs.iter().filter(|run| run.status == Status::Finished).filter_map(score_of).collect();
    if scores.len() > 1 {
        let median = number(shared::stats::median(&mut scores));
        let _ = writeln!(text, "{:left$}  {:>11}  {median:>right$}", "median", format!("of {}", scores.len()));
    }
    text
}
