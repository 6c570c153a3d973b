//! Each run's two scores, the interval on the sides' difference, and the margin that it is held against.

use leptos::prelude::*;
use shared::compare::{Comparison, Interval, Role, RunResult, Score, Scores, TaskResult, Test};
use shared::figure::Span;
use shared::gate::{Failure, GateResult};
use shared::text::{number, steps};

use super::app::App;
use super::sides::side_style;
use super::table::{Cell, table};

pub fn scores(app: App) -> AnyView {
    let task = app.part(|state| state.task.clone());
    let scores =
        Memo::new(move |_| app.overview.read().comparison()?.task_to_show(task.read().as_deref())?.scores.clone());
    let chosen = app.part(|state| state.margin);
    let set_margin = move |event| {
        let margin = event_target_value(&event).parse().ok();
        app.state.write().margin = margin.filter(|margin: &f64| margin.is_finite() && *margin >= 0.0);
    };
    let panels = app.with_comparison(move |comparison| match comparison.task_to_show(task.read().as_deref()) {
        Some(task @ TaskResult { scores: Some(scores), .. }) => panels(comparison, task, scores),
        _ => view! { <p>"There are no scores: choose a metric that both sides have."</p> }.into_any(),
    });
    view! {
        <div class="toolbar" hidden=move || scores.read().is_none()>
            <label>
                "Margin"
                <input
                    type="number" min="0" step="any"
                    placeholder=move || scores.get().map(|scores| number(scores.margin))
                    value=move || chosen.get().map(|margin| margin.to_string())
                    on:input=set_margin
                />
            </label>
            <span class="muted">
                "The largest loss that passes: " {move || scores.get().map(|scores| scores.margin_basis)} "."
            </span>
        </div>
        {panels}
        {app.with_comparison(move |comparison| (gates(app, comparison), tasks(app, comparison)).into_any())}
    }
    .into_any()
}

fn panels(comparison: &Comparison, task: &TaskResult, scores: &Scores) -> AnyView {
    let metric = comparison.series_of(task).cloned().unwrap_or_default();
    let of_task = |runs: &[RunResult]| {
        let counted =
            runs.iter().filter(|run| run.role == Role::Counted && (task.name.is_none() || run.task == task.name));
        counted.filter_map(|run| Some((run.name.clone(), run.score?))).collect()
    };
    let runs = match &task.within {
        Some(within) => [within.baseline_scores.clone(), within.new_scores.clone()],
        None => [of_task(&comparison.baseline_runs), of_task(&comparison.new_runs)],
    };
    let panel = |which: usize| {
        let pick = |score: &Score| *score.named()[which].1;
        let first_step = [scores.first_step, scores.last_tenth_step][which];
        let name = scores.baseline.named()[which].0;
        let title = format!("Mean {metric}, {name}: steps {} to {}", steps(first_step), steps(scores.last_step));
        let means = [pick(&scores.baseline), pick(&scores.new)];
        let interval = scores.test.as_ref().map(|test| (test, test.intervals.named()[which].1));
        let limit = if task.lower_is_better { pick(&scores.margins) } else { -pick(&scores.margins) };
        view! {
            <section class="panel card">
                <h3>{title}</h3>
                {run_strips(&runs, means, pick)}
                {difference_strip(means[1] - means[0], interval, limit)}
            </section>
        }
    };
    view! {
        <div class="panels">{[0, 1].map(panel)}</div>
        {scores.test.as_ref().map(description)}
    }
    .into_any()
}

/// The CSS that places a value on a strip.
fn left(span: Span, value: f64) -> String {
    let fraction = span.fraction_of(value);
    format!("left:{:.2}%;", if fraction.is_finite() { 100.0 * fraction } else { 50.0 })
}

/// The CSS that stretches something between two values of a strip.
fn between(span: Span, from: f64, to: f64) -> String {
    format!("{}width:{:.2}%;", left(span, from.min(to)), 100.0 * (to - from).abs() / span.length())
}

fn run_strips(runs: &[Vec<(String, Score)>; 2], means: [f64; 2], pick: impl Fn(&Score) -> f64) -> Option<AnyView> {
    let span = Span::around(runs.iter().flatten().map(|(_, score)| pick(score)).chain(means))?;
    let strip = |side: usize| {
        let dot = |(index, (name, score)): (usize, &(String, Score))| {
            let value = pick(score);
            // Equal scores would otherwise hide each other.
            let style = format!("{}top:{}%", left(span, value), 22 + index * 23 % 57);
            view! { <span class="dot" style=style title=format!("{name}: {}", number(value))></span> }
        };
        let label = format!("{}, mean {}", ["Baseline", "New"][side], number(means[side]));
        view! {
            <span class="keyed" style=side_style(side)>{label}</span>
            <div class="strip" style=side_style(side) aria-hidden="true">
                {runs[side].iter().enumerate().map(dot).collect_view()}
                <span class="tick" style=left(span, means[side])></span>
            </div>
        }
    };
    let ends = view! { <div class="ends" aria-hidden="true"><span>{number(span.from)}</span><span>{number(span.to)}</span></div> };
    Some(([0, 1].map(strip), ends).into_any())
}

/// `limit` is the margin, signed as a loss.
fn difference_strip(difference: f64, tested: Option<(&Test, &Interval)>, limit: f64) -> Option<AnyView> {
    let bounds = tested.iter().flat_map(|(_, interval)| [interval.strict_lower, interval.strict_upper]);
    let span = Span::around([difference, limit, 0.0].into_iter().chain(bounds))?;
    let span = Span { from: span.at(-0.1), to: span.at(1.1) };
    let bars = tested.map(|(_, interval)| {
        view! {
            <span class="bar strict" style=between(span, interval.strict_lower, interval.strict_upper)></span>
            <span class="bar" style=between(span, interval.lower, interval.upper)></span>
        }
    });
    let words = tested.map_or("No interval: the test needs five distinct runs a side.".into(), |(test, interval)| {
        let range = |from, to| format!("{} to {}", number(from), number(to));
        format!(
            "The thick bar, {}, joins the one-sided {}% bounds and must stay out of the shaded loss to pass. \
             The thin one, {}, joins the {}% bounds.",
            range(interval.lower, interval.upper),
            number(100.0 * test.confidence),
            range(interval.strict_lower, interval.strict_upper),
            number(100.0 * test.strict_confidence),
        )
    });
    let view = view! {
        <span>"Difference " <b>{number(difference)}</b></span>
        <div class="strip interval" aria-hidden="true">
            <span class="loss" style=between(span, limit, if limit.is_sign_negative() { span.from } else { span.to })></span>
            <span class="tick" style=left(span, limit)><span>"margin " {number(limit.abs())}</span></span>
            <span class="tick above" style=left(span, 0.0)><span>"no change"</span></span>
            <span style=format!("{}inset:0", side_style(1))>{bars} <span class="dot" style=left(span, difference)></span></span>
        </div>
        <p class="muted">{words}</p>
    };
    Some(view.into_any())
}

fn description(test: &Test) -> AnyView {
    let described = test.description;
    let text = format!(
        "These decide nothing. Over the last tenth, the IQM with its 95% bootstrap interval is {} for the baseline and {} \
         for the new side, and a new run beats a baseline run {:.0}% of the time.",
        described.baseline_iqm,
        described.new_iqm,
        100.0 * described.probability_of_improvement,
    );
    view! { <p class="muted">{text}</p> }.into_any()
}

fn gates(app: App, comparison: &Comparison) -> Option<AnyView> {
    let row = |result: &GateResult| {
        let series = result.gate.series().map(str::to_owned);
        vec![
            Cell::text(result.failure.map_or("met", Failure::words)).flagged(result.failure.is_some()),
            Cell::text(series.clone().unwrap_or_default()).on_click(move || app.enlarge(series.clone())),
            Cell::text(&result.message),
        ]
    };
    let rows = comparison.gates.iter().map(row).collect();
    (!comparison.gates.is_empty()).then(|| table(app, "Gates on the new side", &["Outcome", "Series", "Gate"], rows))
}

fn tasks(app: App, comparison: &Comparison) -> AnyView {
    let rows = comparison.tasks.iter().filter_map(|task| {
        let name = task.name.clone()?;
        let figure = |of: fn(&Scores) -> f64| Cell::number(task.scores.as_ref().map(of), number);
        Some(vec![
            Cell::text(&name).on_click(move || app.state.write().choose_task(Some(name.clone()))),
            Cell::text(task.verdict.name()).flagged(task.verdict.exit_code() == 1),
            figure(|scores| scores.baseline.last_tenth),
            figure(|scores| scores.new.last_tenth),
            figure(|scores| scores.margin),
            Cell::text(&task.reason),
        ])
    });
    let headings = ["Task", "Verdict", "Baseline", "New", "Margin", "Reason"];
    (comparison.tasks.len() > 1)
        .then(|| table(app, "Tasks, with their means over the last tenth", &headings, rows.collect()))
        .into_any()
}
