//! Two numbers for each run, the margin, and what can be said of them without a test.

use super::curve::{Line, Range, align, begin_together};
use super::ledger::Blocks;
use super::member::Member;
use super::notes::Notes;
use super::standing::starts_late;
use super::task::Task;
use super::{CurvePoint, Options, Role, Score, Scores};
use crate::finding::Code;
use crate::stats::{Uncertain, deviation, mean};
use crate::text::{list, number};

/// How many equal windows the range is cut into, to show and to test the difference along it.
const WINDOWS: usize = 60;

/// A run this many margins below the worst baseline run has collapsed.
const COLLAPSE_MARGINS: f64 = 3.0;

/// The scores of the runs that count.
pub struct Sample {
    pub range: Range,
    /// 1 where higher is better, and -1 where lower is.
    pub sign: f64,
    pub margins: Score,
    /// See [`Options::verdict_only`].
    pub verdict_only: bool,
    /// That of the last tenth's margin.
    margin_basis: &'static str,
    pub baseline: Score<Vec<f64>>,
    pub new: Score<Vec<f64>>,
    /// For each window its first and last step, and the mean in it of each baseline run and then of each new run.
    pub windows: Vec<((f64, f64), Vec<f64>)>,
}

/// Scores the task's runs. None unless both sides have a run that counts and has a finite value of the metric.
pub fn score(task: &mut Task, options: &Options, notes: &mut Notes) -> Option<Sample> {
    let sign = task.get_sign();
    let mut range = task.range?;
    let (baseline_places, mut baseline_lines) = lines(&task.baseline, range);
    let (new_places, mut new_lines) = lines(&task.new, range);
    if baseline_lines.is_empty() || new_lines.is_empty() {
        return None;
    }
    begin_together(&mut baseline_lines, range.tenth());
    begin_together(&mut new_lines, range.tenth());
    let first_levels: Vec<f64> = baseline_lines.iter().map(Line::first_value).collect();
    align(&mut baseline_lines, &mut new_lines, range.last);
    // Scoring starts where every run has begun, since there is nothing to read before a run's first point.
    let members = baseline_places.iter().map(|&p| &task.baseline[p]).chain(new_places.iter().map(|&p| &task.new[p]));
    let punctual =
        members.zip(baseline_lines.iter().chain(&new_lines)).filter(|(member, _)| !starts_late(member, range));
    range.first = punctual.map(|(_, line)| line.first_step()).fold(range.first, f64::max).min(range.last);

    let score_side = |members: &mut [Member], places: &[usize], lines: &[Line]| {
        let mut scores = Score { whole: Vec::new(), last_tenth: Vec::new() };
        for (&place, line) in places.iter().zip(lines) {
            let score = line.score(range, members[place].complete);
            members[place].score = Some(score);
            scores.whole.push(score.whole);
            scores.last_tenth.push(score.last_tenth);
        }
        scores
    };
    let baseline = score_side(&mut task.baseline, &baseline_places, &baseline_lines);
    let new = score_side(&mut task.new, &new_places, &new_lines);

    let progress: Vec<f64> =
        baseline.last_tenth.iter().zip(&first_levels).map(|(end, start)| sign * (end - start)).collect();
    let margins = baseline.map(|scores| match options.margin {
        Some(margin) => (margin, "as given"),
        None => cap_margin(default_margin(&progress, mean(&baseline.last_tenth)), scores, mean(&progress)),
    });
    let (margins, margin_basis) = (margins.map(|&(margin, _)| margin), margins.last_tenth.1);
    let edge = |index: usize| range.first + (range.last - range.first) * index as f64 / WINDOWS as f64;
    let windows = (0..if range.last > range.first && !options.verdict_only { WINDOWS } else { 0 }).map(|index| {
        let (from, to) = (edge(index), edge(index + 1));
        ((from, to), baseline_lines.iter().chain(&new_lines).map(|line| line.mean(from, to)).collect())
    });
    let sample = Sample {
        range,
        sign,
        margins,
        verdict_only: options.verdict_only,
        margin_basis,
        baseline,
        new,
        windows: windows.collect(),
    };

    report_collapses(task, &sample, notes);
    if range.last > range.first && !has_learnt(&progress) {
        let (start, end) = (number(mean(&first_levels)), number(mean(&sample.baseline.last_tenth)));
        let words =
            ("the baseline did not clearly learn".into(), Some(format!("it starts at {start} and ends at {end}")));
        let remedy = "Matching it says little about learning: train for longer, or check the metric and its direction.";
        let runs = &mut baseline_places.iter().map(|&place| &task.baseline[place]);
        notes.add_with_figures(Code::NoProgress, runs, words, remedy);
    }
    Some(sample)
}

fn lines(members: &[Member], range: Range) -> (Vec<usize>, Vec<Line>) {
    let counted = members.iter().enumerate().filter(|(_, member)| member.role == Role::Counted);
    let create_line = |member: &Member| {
        let mut line = Line::new(member.metric.as_ref()?)?;
        if member.used_budget {
            line.extend_to(range.last);
        }
        Some(line)
    };
    counted.filter_map(|(place, member)| Some((place, create_line(member)?))).unzip()
}

fn default_margin(progress: &[f64], final_level: f64) -> (f64, &'static str) {
    let gain = mean(progress);
    if gain > final_level.abs() {
        (gain / 10.0, "10% of the baseline's progress")
    } else if has_learnt(progress) && gain / 2.0 < final_level.abs() / 10.0 {
        (gain / 2.0, "half of the baseline's progress")
    } else {
        (final_level.abs() / 10.0, "10% of the baseline's final level")
    }
}

/// Caps the margin of one statistic, whose baseline values are `scores`. Otherwise a very poor untrained score would set
/// a margin far wider than the trained one: from -20,000 to -10, a tenth of the progress would let -1,500 pass.
fn cap_margin(margin: (f64, &'static str), scores: &[f64], progress: f64) -> (f64, &'static str) {
    let caps = [
        (mean(scores).abs() / 4.0, "25% of the baseline's level"),
        (3.0 * deviation(scores), "three standard deviations of the baseline's runs"),
        (progress / 100.0, "1% of the baseline's progress"),
    ];
    caps.into_iter().max_by(|one, other| one.0.total_cmp(&other.0)).filter(|cap| cap.0 < margin.0).unwrap_or(margin)
}

/// Every run improved, or their mean did beyond doubt.
fn has_learnt(progress: &[f64]) -> bool {
    progress.iter().all(|&gain| gain > 0.0) || Uncertain::mean(progress).bounds(0.01).0 > 0.0
}

fn report_collapses(task: &Task, sample: &Sample, notes: &mut Notes) {
    let sign = sample.sign;
    let worst = sign * sample.baseline.last_tenth.iter().map(|score| sign * score).fold(f64::INFINITY, f64::min);
    let ends = task.new.iter().filter_map(|member| Some((member, member.score?.last_tenth)));
    // With a margin of zero, equal curves that were read at different steps differ by rounding.
    let threshold = (COLLAPSE_MARGINS * sample.margins.last_tenth).max(1e-12 * worst.abs());
    let collapsed: Vec<_> = ends.filter(|(_, end)| sign * (worst - end) > threshold).collect();
    let details = list(collapsed.iter().map(|(member, end)| format!("{} ends at {}", member.name(), number(*end))));
    let message =
        format!("over three margins worse than the worst baseline run, which ends at {}: {details}", number(worst));
    let remedy = "Look at these runs one by one: a mean can hide a seed that fails to learn.";
    if !collapsed.is_empty() {
        let reason = format!("a new run has collapsed ({details}; the worst baseline run ends at {})", number(worst));
        notes.exclude(
            Blocks::Pass,
            reason,
            "Find out why that run fails to learn, or add seeds to see how often both sides do.",
        );
    }
    notes.add(Code::Collapsed, collapsed.iter().map(|&(member, _)| member), message, remedy);
}

impl Sample {
    pub fn sizes(&self) -> (usize, usize) {
        (self.baseline.whole.len(), self.new.whole.len())
    }

    /// With no test, and so no band.
    pub fn describe(&self) -> Scores {
        let means = |side: &Score<Vec<f64>>| side.map(|scores| mean(scores));
        let curve = self.windows.iter().map(|((from, to), values)| {
            let (baseline, new) = values.split_at(self.sizes().0);
            CurvePoint { step: from.midpoint(*to) as i64, baseline: mean(baseline), new: mean(new), band: None }
        });
        Scores {
            first_step: self.range.first as i64,
            last_tenth_step: self.range.last_tenth() as i64,
            last_step: self.range.last as i64,
            margins: self.margins,
            margin: self.margins.last_tenth,
            margin_basis: self.margin_basis.to_owned(),
            baseline: means(&self.baseline),
            new: means(&self.new),
            curve: curve.collect(),
            test: None,
        }
    }
}
