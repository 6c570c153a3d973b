//! The top of the page: the verdict, its reason, the findings, and the chart that shows it.

use leptos::prelude::*;
use shared::compare::{Comparison, Divergence, Verdict};
use shared::figure::{Mode, is_sought};
use shared::finding::Finding;
use shared::text::{list, printable, steps};

use super::app::App;
use super::chart::chart;
use super::more::Shown;
use super::sides::{badge, side_style};
use super::state::Tab;
use crate::protocol::{Overview, RunSummary};

/// The Runs tab lists any number.
const MOST_IN_LEGEND: usize = 48;

/// The Scores tab lists any number.
const MOST_TASKS: usize = 12;

const FIRST_FINDINGS: usize = 50;

pub fn answer(app: App) -> AnyView {
    let series = Memo::new(move |_| {
        let overview = app.overview.read();
        let state = app.state.read();
        let task =
            overview.comparison().zip(state.task.as_deref()).and_then(|(all, name)| all.task_to_show(Some(name)));
        let chosen = state.chart.clone().or(task.and_then(|task| Some(task.within.as_ref()?.series.clone())));
        chosen.filter(|name| overview.series.iter().any(|series| series.name == *name)).or(overview.headline.clone())
    });
    let summary = move || {
        let overview = app.overview.get();
        match &overview.comparison {
            Some(Ok(comparison)) => verdict(app, comparison),
            Some(Err(why)) => without_verdict("These sides cannot be compared", why, &overview),
            None => {
                let advice = "Give the other side some runs, or group these by a setting.";
                (without_verdict("No verdict yet", advice, &overview), move || legend(app)).into_any()
            }
        }
    };
    view! {
        <section class="answer" aria-label="Answer">
            <div class="summary card" aria-live="polite">{summary} {move || remarks(&app.overview.read())}</div>
            {move || series.get().map(|series| untrack(|| chart(app, series, true)))}
        </section>
    }
    .into_any()
}

fn remarks(overview: &Overview) -> AnyView {
    let remark = |text: &String| view! { <p class="remark">{sentence(text)}</p> };
    let output = (!overview.output.is_empty()).then(|| overview.output.clone());
    let output = output
        .map(|text| view! { <details open><summary>"The run's last output"</summary><pre>{text}</pre></details> });
    (overview.remarks.iter().map(remark).collect_view(), output).into_any()
}

fn without_verdict(title: &'static str, why: &str, overview: &Overview) -> AnyView {
    let findings = findings(overview.findings.clone());
    view! { <h2 class="no-verdict">{title}</h2> <p class="reason">{sentence(why)}</p> {findings} }.into_any()
}

/// The runs of the only side, while each has its own line and colour.
fn legend(app: App) -> Option<AnyView> {
    let (overview, style) = (app.overview.get(), app.style.get());
    let entry = |run: &RunSummary| {
        let identity = (run.side, run.name.clone());
        let chosen = style.highlight.as_ref() == Some(&identity);
        view! {
            <button
                class="quiet keyed" style=side_style(run.color) aria-pressed=chosen.to_string()
                on:click=move |_| app.state.write().run = (!chosen).then(|| identity.clone())
            >
                <span>{run.name.clone()}</span>
            </button>
        }
    };
    let drawn = overview.runs.iter().filter(|run| is_sought(&run.name, &style.runs));
    let entries = drawn.take(MOST_IN_LEGEND).map(entry).collect_view();
    (style.mode == Mode::Runs)
        .then(|| view! { <div class="legend" role="group" aria-label="Highlight a run">{entries}</div> }.into_any())
}

fn verdict(app: App, comparison: &Comparison) -> AnyView {
    let name = comparison.verdict.name();
    let task = |task: &shared::compare::TaskResult| {
        let name = task.name.clone()?;
        let label = name.clone();
        Some(view! {
            <button class="quiet" title=task.reason.clone() on:click=move |_| app.state.write().choose_task(Some(name.clone()))>
                {label} {badge(task.verdict)}
            </button>
        })
    };
    view! {
        <h2 class=format!("verdict {name}") data-verdict=name>
            {name} {comparison.improved.then(|| view! { <small>", improved"</small> })}
        </h2>
        <p class="reason">{sentence(&comparison.reason)}</p>
        <p class="muted" hidden=move || !app.following.get()>
            "Following the runs as they grow. One that is still training counts as stopping short."
        </p>
        <p class="muted" data-scope><b>"Compared"</b> " " {sentence(&comparison.scope)}</p>
        <p class="muted"><b>"Next"</b> " " {sentence(&comparison.next_step)}</p>
        {comparison.first_divergence.as_ref().map(|first| divergence(app, first, comparison.verdict))}
        {(comparison.verdict == Verdict::Identical).then(|| equality(comparison))}
        <p class="tasks">{comparison.tasks.iter().take(MOST_TASKS).map(task).collect_view()}</p>
        {findings(comparison.findings.clone())}
    }
    .into_any()
}

/// Why two sides show as one line, and why some charts may still show two.
fn equality(comparison: &Comparison) -> AnyView {
    let mut words = "In the charts, each new run lies on top of its baseline run.".to_owned();
    if !comparison.timing_series.is_empty() {
        words += &format!(" Timing and machine series are not compared: {}.", list(&comparison.timing_series));
    }
    view! { <p class="muted">{sentence(&words)}</p> }.into_any()
}

fn divergence(app: App, first: &Divergence, verdict: Verdict) -> AnyView {
    // The reason for `diverged` has said the rest.
    let words = if verdict == Verdict::Diverged { format!("at step {}", steps(first.step)) } else { first.in_words() };
    view! {
        <p class="divergence" data-first-divergence=first.step.to_string()>
            <span><b>"First divergence"</b> " " {sentence(&words)}</span>
            <button on:click=move |_| show_rows(app, None)>"Show the rows"</button>
        </p>
    }
    .into_any()
}

pub fn show_rows(app: App, pair: Option<usize>) {
    app.state.update(|state| {
        state.open(Tab::Rows);
        state.pair = pair;
    });
}

fn findings(all: Vec<Finding>) -> AnyView {
    let shown = Shown::first(FIRST_FINDINGS);
    let more = shown.offer_more(all.len(), "findings");
    let items = move || all.iter().take(shown.get()).map(finding).collect_view();
    view! { <div class="findings"><ul aria-label="Findings">{items}</ul>{more}</div> }.into_any()
}

fn finding(finding: &Finding) -> AnyView {
    view! {
        <li data-finding=finding.code.name()>
            <details>
                <summary><code class="tag">{finding.code.name()}</code> " " {sentence(&finding.message)}</summary>
                <p class="muted">{sentence(&finding.remedy)}</p>
            </details>
        </li>
    }
    .into_any()
}

/// Sets what stands between backticks as code, and lets no name in it turn the rest around.
pub fn sentence(text: &str) -> AnyView {
    let text = &*printable(text);
    if text.matches('`').count() % 2 == 1 {
        return text.to_owned().into_any();
    }
    let part = |(index, part): (usize, &str)| match index % 2 {
        0 => part.to_owned().into_any(),
        _ => view! { <code>{part.to_owned()}</code> }.into_any(),
    };
    text.split('`').enumerate().map(part).collect_view().into_any()
}
