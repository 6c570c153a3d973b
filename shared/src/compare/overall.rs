//! One verdict over several tasks.

use std::collections::BTreeMap;

use super::inference::{describe, differences};
use super::member::{Member, counted};
use super::scoring::Sample;
use super::task::Task;
use super::verdict::Ruling;
use super::{Interval, Levels, Overall, Score, TaskResult, Verdict};
use crate::stats::{Uncertain, compute_adjusted_p_values, mean};
use crate::text::{count, list, number};

/// No task may be worse by this many margins, and their mean not by one.
const TASK_MARGINS: f64 = 3.0;

/// Whether each task has runs of its own, or every run trains them all.
#[derive(Clone, Copy, PartialEq)]
pub enum Runs {
    Apart,
    Shared,
}

/// A task that the baseline has, with its sample if it was scored.
pub struct Judged<'t, 'a> {
    pub task: &'t Task<'a>,
    pub result: &'t TaskResult,
    pub sample: Option<&'t Sample>,
}

impl Judged<'_, '_> {
    fn name(&self) -> &str {
        self.task.name.unwrap_or_default()
    }

    fn tested(&self) -> Option<&Sample> {
        self.sample.filter(|_| self.result.scores.as_ref().is_some_and(|scores| scores.test.is_some()))
    }

    /// The gain in margins. An identical task's is known exactly, however few its runs.
    fn gains(&self) -> Option<Score<Uncertain>> {
        if self.result.verdict == Verdict::Identical {
            return Some(Score { whole: Uncertain::ZERO, last_tenth: Uncertain::ZERO });
        }
        self.tested().map(|sample| {
            differences(sample).zip(&sample.margins).map(|&(difference, &margin)| {
                // Against a margin of zero, a gain must not pay for the losses of other tasks.
                let gain = difference.times(per_margin(sample, margin));
                if margin == 0.0 && gain.bounds(0.05).0 >= 0.0 { Uncertain::ZERO } else { gain }
            })
        })
    }
}

/// What turns a difference into a gain in margins. A margin of zero counts as a millionth of the largest score.
fn per_margin(sample: &Sample, margin: f64) -> f64 {
    let scores = sample.baseline.each().chain(sample.new.each()).flatten();
    let largest = scores.fold(1e-100, |largest: f64, score| largest.max(score.abs()));
    sample.sign / if margin > 0.0 { margin.max(largest * 1e-15) } else { largest * 1e-6 }
}

/// The lower of the two gains, in margins.
pub fn least_gain(sample: &Sample) -> f64 {
    let gains =
        differences(sample).zip(&sample.margins).map(|&(gain, &margin)| gain.value * per_margin(sample, margin));
    gains.whole.min(gains.last_tenth)
}

/// Turns each `regressed` among several tasks into `inconclusive` unless a permutation test confirms it at `alpha`.
///
/// Welch's interval understates the tails of all-or-nothing scores, which matters at the level `alpha / task count`.
pub fn confirm_regressions(mut tasks: Vec<(&mut TaskResult, Option<&Sample>)>, alpha: f64) {
    tasks.retain(|(result, _)| result.scores.as_ref().is_some_and(|scores| scores.test.is_some()));
    if tasks.len() < 2 || tasks.iter().all(|(result, _)| result.verdict != Verdict::Regressed) {
        return;
    }
    let mut pairs = Vec::new();
    for sample in tasks.iter().filter_map(|(_, sample)| *sample) {
        let to_gains = |scores: &[f64]| scores.iter().map(|score| sample.sign * score).collect();
        pairs
            .extend(sample.baseline.zip(&sample.new).each().map(|(baseline, new)| (to_gains(baseline), to_gains(new))));
    }
    let p_values = compute_adjusted_p_values(&pairs);
    let task_count = count(tasks.len(), "task");
    for ((result, _), p_values) in tasks.into_iter().filter(|(_, sample)| sample.is_some()).zip(p_values.chunks(2)) {
        let p_value = p_values[0].min(p_values[1]);
        if result.verdict == Verdict::Regressed && p_value > alpha {
            result.verdict = Verdict::Inconclusive;
            result.reason = format!(
                "{} is worse by more than the margin, but among {task_count} chance may explain it (permutation test, \
                 adjusted p = {}).",
                result.metric.as_deref().unwrap_or_default(),
                number(p_value)
            );
            result.next_step = "Add seeds on both sides, or compare this task alone on fresh seeds.".to_owned();
        }
    }
}

/// Whether a task is over one margin worse, and worse beyond chance at the one-sided level `alpha`.
fn is_clearly_worse(gains: &Score<Uncertain>, alpha: f64) -> bool {
    gains.each().any(|gain| gain.value < -1.0 && gain.bounds(alpha).1 < 0.0)
}

pub fn judge(tasks: &[Judged], runs: Runs, levels: Levels) -> (Ruling, Option<Overall>) {
    let gains: Vec<(&Judged, Score<Uncertain>)> = tasks.iter().filter_map(|task| Some((task, task.gains()?))).collect();
    let overall = summarise(&gains, runs, levels);
    let with = |verdict| tasks.iter().filter(move |task| task.result.verdict == verdict);
    let blame = |verdict, culprit: &Judged| {
        let others = list(with(verdict).map(Judged::name).filter(|name| *name != culprit.name()));
        let also = if others.is_empty() { others } else { format!(" Also {}: {others}.", verdict.name()) };
        Ruling::new(
            verdict,
            format!("On {}: {}{also}", culprit.name(), culprit.result.reason),
            &culprit.result.next_step,
        )
    };
    let worst = overall.as_ref().map(|overall| overall.worst_task.as_str());
    let culprit =
        |verdict| with(verdict).min_by_key(|task| Some(task.name()) != worst).map(|task| blame(verdict, task));

    let ruling =
        if let Some(ruling) = [Verdict::Failed, Verdict::Diverged, Verdict::Regressed].into_iter().find_map(culprit) {
            ruling
        } else if with(Verdict::Identical).count() == tasks.len() {
            let runs = count(tasks.iter().map(|judged| judged.task.new.len()).sum(), "run");
            let last = tasks.iter().flat_map(|judged| judged.task.pairs()).map(|pair| pair.equality.last_step).max();
            let reason = format!(
                "Every new run equals its baseline run: {}, {runs}, up to {} steps.",
                count(tasks.len(), "task"),
                crate::text::steps(last.unwrap_or(0))
            );
            Ruling::new(Verdict::Identical, reason, "Nothing: the change does not affect these runs.")
        } else if let Some(untested) = tasks.iter().find(|task| task.gains().is_none()) {
            blame(Verdict::Inconclusive, untested)
        } else {
            pooled(&gains, overall.as_ref(), levels)
        };
    (ruling, overall)
}

fn lowest_bound(gains: &Score<Uncertain>, levels: Levels) -> f64 {
    gains.each().map(|gain| gain.bounds(levels.pass).0).fold(f64::INFINITY, f64::min)
}

fn pooled(gains: &[(&Judged, Score<Uncertain>)], overall: Option<&Overall>, levels: Levels) -> Ruling {
    let intervals = || overall.into_iter().flat_map(|overall| overall.intervals.each());
    let mean_bound = intervals().map(|interval| interval.lower).fold(f64::INFINITY, f64::min);
    let bounds = gains.iter().map(|(task, gains)| (task.name(), lowest_bound(gains, levels)));
    let (weakest, bound) = bounds.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
    let evidence = format!(
        "Over {}, the mean loss could be up to {} margins (1 is allowed), and that of {weakest} up to {} (3 are allowed)",
        count(gains.len(), "task"),
        number((-mean_bound).max(0.0)),
        number((-bound).max(0.0)),
    );
    let task_alpha = (levels.pass / gains.len() as f64).min(0.025);
    if let Some((task, gains)) = gains.iter().find(|(_, gains)| is_clearly_worse(gains, task_alpha)) {
        let loss = number(-gains.whole.value.min(gains.last_tenth.value));
        let reason = format!("{evidence}. {} is {loss} margins worse, which may or may not be chance.", task.name());
        return Ruling::new(
            Verdict::Inconclusive,
            reason,
            "Add seeds on both sides, or compare that task alone on fresh seeds.",
        );
    }
    if mean_bound > -1.0 && bound > -TASK_MARGINS {
        let next = "Read each task's verdict too: a drop of one margin in a single task often passes overall.";
        let is_luck = gains.iter().all(|(judged, _)| judged.task.only_seeds_differ());
        let clear = intervals().filter(|interval| interval.strict_lower > 0.0 && !is_luck);
        let Some(gain) = clear.map(|interval| interval.difference).reduce(f64::max) else {
            return Ruling::new(Verdict::Pass, format!("{evidence}."), next);
        };
        let loss = if bound < 0.0 {
            format!("loses at most {} (3 are allowed)", number(-bound))
        } else {
            "is no worse".into()
        };
        let (tasks, gain) = (count(gains.len(), "task"), number(gain));
        let reason = format!(
            "Over {tasks}, the mean gain is {gain} margins, beyond chance, and the weakest, {weakest}, {loss}."
        );
        return Ruling { improved: true, ..Ruling::new(Verdict::Pass, reason, next) };
    }
    let needed = gains.iter().filter_map(|(task, _)| task.result.scores.as_ref()?.test.as_ref()?.seeds_needed).max();
    let next = match needed {
        Some(seeds) => format!("About {} a side would settle even the most uncertain task.", count(seeds, "seed")),
        None => "Add seeds on both sides.".to_owned(),
    };
    Ruling::new(Verdict::Inconclusive, format!("{evidence}, so the runs vary too much to tell."), next)
}

/// None unless some task was tested.
fn summarise(gains: &[(&Judged, Score<Uncertain>)], runs: Runs, levels: Levels) -> Option<Overall> {
    let in_margins = |sample: &Sample| {
        let (level, scale) = (mean(&sample.baseline.last_tenth), per_margin(sample, sample.margins.last_tenth));
        [&sample.baseline, &sample.new]
            .map(|side| side.last_tenth.iter().map(|score| (score - level) * scale).collect())
    };
    let scores: Vec<[Vec<f64>; 2]> = gains.iter().filter_map(|(task, _)| task.tested()).map(in_margins).collect();
    let scores: Vec<(&[f64], &[f64])> = scores.iter().map(|[baseline, new]| (&baseline[..], &new[..])).collect();
    let verdict_only = gains.iter().find_map(|(task, _)| task.tested())?.verdict_only;
    let zero = Score { whole: Uncertain::ZERO, last_tenth: Uncertain::ZERO };
    let mut total = gains.iter().fold(zero, |sum, (_, gains)| sum.zip(gains).map(|(sum, gain)| sum.plus(**gain)));
    if runs == Runs::Shared {
        total.whole = Uncertain { value: total.whole.value, ..joint_gain(gains, 0) };
        total.last_tenth = Uncertain { value: total.last_tenth.value, ..joint_gain(gains, 1) };
    }
    let least = |gains: &Score<Uncertain>| gains.whole.value.min(gains.last_tenth.value);
    let (worst, _) = gains.iter().min_by(|a, b| least(&a.1).total_cmp(&least(&b.1)))?;
    Some(Overall {
        intervals: total.map(|total| Interval::new(total.times(1.0 / gains.len() as f64), levels)),
        worst_task: worst.name().to_owned(),
        description: if verdict_only { Default::default() } else { describe(&scores, 1.0) },
    })
}

/// The sum of the gains in one of the two numbers, taken run by run. The tasks of one run share its luck, so their
/// variances do not add up.
fn joint_gain(gains: &[(&Judged, Score<Uncertain>)], number: usize) -> Uncertain {
    let mut sums: [BTreeMap<usize, f64>; 2] = Default::default();
    for (judged, _) in gains.iter().filter(|(_, gains)| gains.named()[number].1.variance > 0.0) {
        let Some(sample) = judged.sample else { continue };
        let (level, scale) =
            (mean(sample.baseline.named()[number].1), per_margin(sample, *sample.margins.named()[number].1));
        let gain = |run: &Member| Some((run.index, (run.score?.named()[number].1 - level) * scale));
        for (sums, runs) in sums.iter_mut().zip([&judged.task.baseline, &judged.task.new]) {
            counted(runs).filter_map(gain).for_each(|(run, gain)| *sums.entry(run).or_default() += gain);
        }
    }
    match sums.map(|sums| sums.into_values().collect::<Vec<_>>()) {
        [baseline, new] if !baseline.is_empty() => Uncertain::difference(&baseline, &new),
        _ => Uncertain::ZERO,
    }
}
