//! Putting what a comparison found on its charts.

use super::abscissa::XAxis;
use super::axis::Span;
use super::chart::{Chart, Curve, Level, Weight, run_line};
use super::spec::{Mode, Side, Spec};
use crate::compare::{ALL_TASKS, Comparison, Role, SeedMatch, TaskResult, Verdict};
use crate::gate::{GateResult, Rule};
use crate::text::{number, shorten, steps};

/// The series that best shows the verdict, or without one the likeliest to be a return.
pub fn headline(sides: &[Side], comparison: Option<&Comparison>) -> Option<String> {
    let shown = comparison.and_then(|comparison| {
        let first_to_part = comparison.first_divergence.as_ref().and_then(|first| first.series.first());
        let failed_gate =
            comparison.gates.iter().filter(|result| result.failure.is_some()).find_map(|result| result.gate.series());
        let judged = comparison.task_to_show(None).and_then(|task| comparison.series_of(task));
        let telling = match comparison.verdict {
            Verdict::Diverged => first_to_part.or(judged),
            _ => judged.or(first_to_part),
        };
        failed_gate.or(telling.map(String::as_str))
    });
    let all = || sides.iter().flat_map(|side| side.runs).flat_map(|run| &run.series).map(|series| &series.name[..]);
    let named = |word: &str| all().find(|name| name.to_lowercase().contains(word));
    shown.or_else(|| named("return")).or_else(|| named("rew")).or_else(|| all().next()).map(str::to_owned)
}

impl Comparison {
    /// The task of this name, or else the first with the whole comparison's verdict. Good news is shown by all tasks.
    pub fn task_to_show(&self, name: Option<&str>) -> Option<&TaskResult> {
        let name = name.or((self.verdict.exit_code() == 0).then_some(ALL_TASKS));
        let named = self.tasks.iter().find(|task| task.name.as_deref() == name);
        named.or_else(|| self.tasks.iter().find(|task| task.verdict == self.verdict)).or(self.tasks.first())
    }

    /// The series that a task is scored on.
    pub fn series_of<'a>(&'a self, task: &'a TaskResult) -> Option<&'a String> {
        task.metric.as_ref().or(self.metric.as_ref())
    }

    /// The step where a series first differs. Runs of different seeds are meant to differ, so that is no news.
    pub fn parts_at(&self, series: &str) -> Option<i64> {
        self.pairs.iter().find(|pair| pair.seeds != SeedMatch::Different && pair.divergence.is_some())?;
        self.differing_series.iter().find(|differing| differing.name == series).map(|differing| differing.first_step)
    }
}

impl TaskResult {
    /// The task of the runs that it is judged on, or none if it is judged on all of them.
    pub fn of_runs(&self) -> Option<String> {
        self.name.clone().filter(|_| self.within.is_none())
    }
}

impl Chart {
    pub(super) fn add_evidence(&mut self, comparison: &Comparison, curves: &[Vec<Curve>], spec: &Spec) {
        let place = |step: i64| match spec.x {
            XAxis::Step => Some(step as f64),
            _ => {
                curves.iter().flatten().find_map(|curve| Some(curve.xs[curve.series.steps.binary_search(&step).ok()?]))
            }
        };
        self.mark = comparison.parts_at(&spec.series).and_then(|step| {
            let first = comparison.first_divergence.as_ref().is_some_and(|first| first.step == step);
            Some((
                place(step)?,
                format!("{} step {}", if first { "first divergence," } else { "differs from" }, steps(step)),
            ))
        });
        self.add_failed_run(comparison, curves, spec);
        let differs = comparison.differing_series.iter().any(|differing| differing.name == spec.series);
        let is_exact = matches!(comparison.verdict, Verdict::Diverged | Verdict::Failed);
        self.coincide = !comparison.pairs.is_empty() && (!differs || is_exact);
        self.levels = match spec.mode {
            Mode::Difference => margin_levels(comparison, spec),
            _ => gate_levels(comparison, spec),
        };
    }

    /// A mean goes on without the run that made the verdict `failed`, so that run is drawn too, and its end marked.
    fn add_failed_run(&mut self, comparison: &Comparison, curves: &[Vec<Curve>], spec: &Spec) -> Option<()> {
        let failed = &comparison.new_runs.iter().find(|run| run.role == Role::Failed)?.name;
        let curve = curves.get(1)?.iter().find(|curve| curve.run == failed)?;
        if matches!(spec.mode, Mode::Mean | Mode::Median | Mode::Iqm) && spec.highlight.is_none() {
            self.lines.push(run_line(1, curve, Weight::Thin(1.0), spec.smoothing));
        }
        let last = curve.series.values.iter().rposition(|value| value.is_finite())?;
        if curve.xs[last] < self.extent().at(0.9) {
            let step = steps(curve.series.steps[last]);
            self.mark = Some((curve.xs[last], format!("{} has no value after step {step}", shorten(failed, 24))));
        }
        Some(())
    }
}

fn margin_levels(comparison: &Comparison, spec: &Spec) -> Vec<Level> {
    let is_drawn = |task: &&TaskResult| {
        comparison.series_of(task) == Some(&spec.series) && (task.within.is_some() || task.name == spec.task)
    };
    let margin = comparison.tasks.iter().find(is_drawn).and_then(|task| {
        let margin = task.scores.as_ref()?.margin;
        Some((if task.lower_is_better { margin } else { -margin }, format!("margin {}", number(margin))))
    });
    let levels = [(0.0, String::new())].into_iter().chain(margin);
    levels.map(|(value, label)| Level { value, label, stretch: None }).collect()
}

fn gate_levels(comparison: &Comparison, spec: &Spec) -> Vec<Level> {
    let of_task = |result: &&GateResult| spec.task.is_none() || result.task == spec.task;
    let mut levels = Vec::new();
    for result in comparison.gates.iter().filter(of_task).filter(|result| result.gate.series() == Some(&spec.series)) {
        let (bounds, stretch) = match &result.gate.rule {
            Rule::Range { at, min, max, .. } => (vec![("≥", *min), ("≤", *max)], at.map(|at| (at, at))),
            Rule::Average(average) => {
                let sign = if average.falling { "average falls to" } else { "average reaches" };
                (vec![(sign, Some(average.threshold))], average.within_steps.map(|budget| (0, budget)))
            }
            Rule::TimeLimit { .. } => continue,
        };
        let stretch =
            stretch.filter(|_| spec.x == XAxis::Step).map(|(from, to)| Span { from: from as f64, to: to as f64 });
        let outcome = if result.failure.is_none() { "met" } else { "failed" };
        levels.extend(bounds.into_iter().filter_map(|(sign, bound)| {
            Some(Level { value: bound?, label: format!("gate {outcome}: {sign} {}", number(bound?)), stretch })
        }));
    }
    levels
}
