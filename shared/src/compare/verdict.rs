//! One task's verdict, with its reason and the next step.

use super::inference::{self, FEWEST_RUNS};
use super::member::{Member, counted};
use super::scoring::Sample;
use super::standing::described;
use super::task::Task;
use super::{Divergence, Interval, Options, Role, Score, Scores, SeedMatch, TaskResult, Test, Verdict};
use crate::fingerprint::Stage;
use crate::gate::GateResult;
use crate::text::{count, list, number, steps};

#[derive(Clone)]
pub struct Ruling {
    pub verdict: Verdict,
    pub improved: bool,
    pub reason: String,
    pub next_step: String,
}

impl Ruling {
    pub fn new(verdict: Verdict, reason: impl Into<String>, next_step: impl Into<String>) -> Self {
        Self { verdict, improved: false, reason: reason.into(), next_step: next_step.into() }
    }

    pub fn of(result: &TaskResult) -> Self {
        Self { improved: result.improved, ..Self::new(result.verdict, &result.reason, &result.next_step) }
    }

    /// The result, with this ruling in place of its own.
    pub fn over(self, result: TaskResult) -> TaskResult {
        let Self { verdict, improved, reason, next_step } = self;
        TaskResult { verdict, improved, reason, next_step, ..result }
    }
}

pub struct Case<'c, 'a> {
    pub task: &'c Task<'a>,
    pub sample: Option<&'c Sample>,
    pub failed_gate: Option<&'c GateResult>,
    /// With the levels of this task, which are stricter among several.
    pub options: &'c Options,
}

impl Case<'_, '_> {
    pub fn judge(&self) -> TaskResult {
        let (baseline_runs, new_runs) = match (self.task.metric, self.sample) {
            (Some(_), Some(sample)) => sample.sizes(),
            _ => (counted(&self.task.baseline).count(), counted(&self.task.new).count()),
        };
        let is_testable = baseline_runs.min(new_runs) >= FEWEST_RUNS && !self.options.exact;
        let is_scorable = self.options.unscorable_baseline.is_none();
        let mut scores = self.sample.map(Sample::describe);
        if let Some((sample, scores)) = self.sample.zip(scores.as_mut()).filter(|_| is_testable && is_scorable) {
            inference::run(sample, self.options.levels, scores);
        }
        let ruling = match self.failed().or_else(|| self.identical()) {
            Some(ruling) => ruling,
            None if is_testable => {
                scores.as_ref().and_then(|scores| self.tested(scores)).unwrap_or_else(|| self.explain_missing_test())
            }
            None => self.diverged().unwrap_or_else(|| self.too_few(baseline_runs, new_runs)),
        };
        let Ruling { verdict, improved, reason, next_step } = ruling;
        TaskResult {
            name: self.task.name.map(str::to_owned),
            verdict,
            improved,
            reason,
            next_step,
            metric: self.task.metric.map(str::to_owned),
            lower_is_better: self.task.lower_is_better,
            baseline_runs,
            new_runs,
            scores,
            within: None,
        }
    }

    /// The ruling where there are enough runs for the test, but nothing to score them on.
    fn explain_missing_test(&self) -> Ruling {
        let (reason, next_step) = match (&self.options.unscorable_baseline, &self.options.metric) {
            (Some(defect), _) => (
                format!("The runs differ, and the stored baseline cannot be scored: {defect}."),
                "Run `trainer accept` again, at the commit that the baseline is from.",
            ),
            (None, Some(metric)) => (
                format!("The runs differ, and have no finite value of {metric}."),
                "Leave this task out with --runs, or omit --metric so that each task has its own.",
            ),
            (None, None) => (
                "The runs differ, and no series with finite values has a known name for a return.".to_owned(),
                "Compare this task separately with --runs and --metric, or leave it out.",
            ),
        };
        Ruling::new(Verdict::Inconclusive, reason, next_step)
    }

    fn failed(&self) -> Option<Ruling> {
        let failed: Vec<&Member> = self.task.new.iter().filter(|member| member.role == Role::Failed).collect();
        if let Some(first) = failed.first() {
            let reason = match failed.len() {
                1 => format!("The new run {}.", described(first)),
                n => format!(
                    "{n} of {} cannot be judged; the first, {}.",
                    count(self.task.new.len(), "new run"),
                    described(first)
                ),
            };
            return Some(Ruling::new(
                Verdict::Failed,
                reason,
                "Find out what went wrong in that run, and train it again.",
            ));
        }
        if self.task.new.is_empty() {
            let next = "Train this task too, or leave it out of the baseline with --runs.";
            return Some(Ruling::new(Verdict::Failed, "The new side has no run of this task.", next));
        }
        self.failed_gate.map(gate_failed)
    }

    fn identical(&self) -> Option<Ruling> {
        if self.task.equal_pairs() < self.task.new.len() {
            return None;
        }
        let pairs = self.task.pairs();
        let ends = pairs.clone().map(|pair| pair.equality.last_step);
        let (least, most) = (ends.clone().min()?, ends.max()?);
        let extent = if least == most { steps(most) } else { format!("{} to {}", steps(least), steps(most)) };
        let points = count(pairs.map(|pair| pair.equality.equal_points as usize).sum(), "point");
        let how = if self.options.rtol > 0.0 || self.options.atol > 0.0 { " within the tolerance" } else { "" };
        let reason = match self.task.new.len() {
            1 => format!("The new run equals its baseline run{how}: 1 run, {extent} steps, {points}."),
            n => format!("Every new run equals its baseline run{how}: {n} runs, {extent} steps each, {points}."),
        };
        Some(Ruling::new(Verdict::Identical, reason, "Nothing: the change does not affect these runs."))
    }

    fn tested(&self, scores: &Scores) -> Option<Ruling> {
        let (test, metric, lower_is_better) = (scores.test.as_ref()?, self.task.metric?, self.sample?.sign < 0.0);
        let gains = test.intervals.map(|interval| interval.as_gain(lower_is_better));
        let verdict = inference::decide(&gains, scores.margins);
        let only_seeds_differ = self.task.only_seeds_differ();
        let ruling = match verdict {
            Verdict::Pass => passed(metric, &gains, scores.margins, !only_seeds_differ),
            Verdict::Regressed => {
                let worst =
                    |gain: &Interval, margin| if gain.verdict(margin) == verdict { gain.difference } else { 0.0 };
                let (part, gain, margin) = lowest(&gains, scores.margins, worst);
                let reason = format!(
                    "{metric} is worse by {} over the {part}, which is beyond both the margin of {margin} and chance.",
                    number(-gain.difference)
                );
                Ruling::new(
                    verdict,
                    reason,
                    "Find the change that did it, or accept the new side as the baseline if the loss is meant.",
                )
            }
            _ => undecided(metric, &gains, scores.margins, test),
        };
        if !only_seeds_differ {
            return Some(ruling);
        }
        let reason = format!(
            "Every run that has a partner equals it ({}), so any difference comes from the others. With those, {}",
            count(self.task.equal_pairs(), "pair"),
            ruling.reason
        );
        let next_step = match verdict {
            Verdict::Pass => ruling.next_step,
            _ => "Train the baseline on the other seeds too: they may just be unlucky.".to_owned(),
        };
        Some(Ruling { reason, next_step, ..ruling })
    }

    fn diverged(&self) -> Option<Ruling> {
        let (_, first) = self.task.divergences().min_by_key(|(_, divergence)| divergence.step)?;
        let subject = match (self.task.divergences().count(), self.task.pairs().count()) {
            (_, 1) => "The runs part".to_owned(),
            (1, pairs) => format!("1 of {pairs} pairs of runs, that of {}, parts", first.new_run),
            (diverged, pairs) => format!("{diverged} of {pairs} pairs of runs part, the first"),
        };
        let look = first.stage.map_or("look at what happens at that step", where_to_look);
        let more = if self.options.exact { "without --exact, with" } else { "with" };
        let next = format!(
            "If results should not have changed, {look}. To learn whether they got worse, compare {more} five or more \
             seeds a side."
        );
        Some(Ruling::new(Verdict::Diverged, format!("{subject} {}.", first.in_words()), next))
    }

    fn too_few(&self, baseline_runs: usize, new_runs: usize) -> Ruling {
        let pairs = self.task.pairs();
        let obstacle = if baseline_runs == 0 {
            "No baseline run can be used"
        } else if pairs.clone().any(|pair| !pair.is_repeatable) {
            "The runs are marked as not repeatable"
        } else if counted(&self.task.baseline).chain(counted(&self.task.new)).all(|member| member.seeds().is_some())
            || pairs.clone().any(|pair| pair.seeds == SeedMatch::Different)
        {
            "Not every new run has a baseline run of its seed"
        } else {
            "Not every new run has a baseline run of its seed or name"
        };
        if self.options.exact {
            let next = "Train both sides on the same seeds, or leave out --exact.";
            return Ruling::new(Verdict::Inconclusive, format!("{obstacle}, and --exact rules out the test."), next);
        }
        let reason =
            format!("{obstacle}, and {baseline_runs} against {new_runs} distinct runs are too few for the test.");
        let next = "Train both sides on the same seeds for an exact answer, or on five or more each (ten is better).";
        Ruling::new(Verdict::Inconclusive, reason, next)
    }
}

pub fn gate_failed(gate: &GateResult) -> Ruling {
    let reason = format!("A gate fails: {}.", gate.message);
    Ruling::new(
        Verdict::Failed,
        reason,
        "Fix what keeps the new side from meeting it, or change the gate if it is out of date.",
    )
}

/// The statistic with the lowest `key` of its gain and margin: its name, its gain, and its margin as text.
fn lowest(
    gains: &Score<Interval>,
    margins: Score,
    key: impl Fn(&Interval, f64) -> f64,
) -> (&'static str, &Interval, String) {
    let [whole, last_tenth] = gains.named();
    let is_whole = key(whole.1, margins.whole) < key(last_tenth.1, margins.last_tenth);
    let ((name, gain), margin) = if is_whole { (whole, margins.whole) } else { (last_tenth, margins.last_tenth) };
    (name, gain, number(margin))
}

fn passed(metric: &str, gains: &Score<Interval>, margins: Score, may_improve: bool) -> Ruling {
    let (part, best, _) = lowest(gains, margins, |gain, _| -gain.strict_lower);
    let improved = may_improve && best.strict_lower > 0.0;
    let (_, worst, margin) = lowest(gains, margins, |gain, _| gain.lower);
    let reason = if improved {
        format!(
            "{metric} is better by {} over the {part}, beyond chance, and any loss is within the margin of {margin}.",
            number(best.difference)
        )
    } else if worst.lower < 0.0 {
        format!("{metric} is worse by at most {}, which is within the margin of {margin}.", number(-worst.lower))
    } else {
        format!("{metric} is no worse, even without the margin of {margin}.")
    };
    Ruling {
        improved,
        ..Ruling::new(Verdict::Pass, reason, "Nothing: learning is intact, as far as this metric shows.")
    }
}

fn undecided(metric: &str, gains: &Score<Interval>, margins: Score, test: &Test) -> Ruling {
    let (part, gain, margin) = lowest(gains, margins, |gain, margin| gain.lower + margin);
    let seen =
        format!("{} by {}", if gain.difference < 0.0 { "worse" } else { "better" }, number(gain.difference.abs()));
    let reason = format!(
        "{metric} is {seen} over the {part}, but the runs vary too much to tell: it could be worse by {}, against a \
         margin of {margin}.",
        number(-gain.lower)
    );
    let next = match test.seeds_needed {
        Some(seeds) => format!("About {} a side would settle it.", count(seeds, "seed")),
        None => {
            "The difference is too near the margin for any practical number of seeds to settle it: decide whether a \
                 loss of that size matters, and set --margin."
                .to_owned()
        }
    };
    Ruling::new(Verdict::Inconclusive, reason, next)
}

fn where_to_look(stage: Stage) -> &'static str {
    match stage {
        Stage::InitialWeights => "look at how the networks are built and initialised",
        Stage::Observations => "look at the environment, its seeding and the handling of observations",
        Stage::Actions => "look at the policy's forward pass and at exploration",
        Stage::Batches => "look at how batches are drawn",
        Stage::Weights => "look at the loss, the gradients and the optimiser",
    }
}

impl Divergence {
    /// Such as `at step 2,048, in loss; the weights differ first`.
    pub fn in_words(&self) -> String {
        let place = format!("at step {}", steps(self.step));
        let stage = self.stage.map(|stage| stage.name().replace('-', " "));
        match (stage, self.stage_step.filter(|&step| step < self.step)) {
            (Some(stage), _) if self.series.is_empty() => format!("{place}, in the fingerprint of the {stage} alone"),
            (Some(stage), Some(step)) => {
                format!("{place}, in {}; the {stage} differ already at step {}", list(&self.series), steps(step))
            }
            (Some(stage), None) => {
                format!("{place}, in {}; the first stage to differ is the {stage}", list(&self.series))
            }
            (None, _) => format!("{place}, in {}", list(&self.series)),
        }
    }
}
