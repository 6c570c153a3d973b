//! The tabs that are tables: runs, seeds, config, and the rows around a divergence.

use std::sync::Arc;

use leptos::html::Div;
use leptos::prelude::*;
use shared::compare::{Difference, Pair, Role, RunResult, SeedMatch, Stream};
use shared::finding::Code;
use shared::run::{Seeding, Seeds, Status};
use shared::text::{number, steps};

use super::answer::show_rows;
use super::app::App;
use super::parallel::{Axis, Line, parallel};
use super::sides::side_style;
use super::table::{Cell, table, word};
use crate::protocol::{Excerpt, Overview, Request, RunSummary};

const SIDES: [&str; 2] = ["baseline", "new"];

pub fn runs(app: App) -> AnyView {
    (move || {
        let overview = app.overview.get();
        let last_value = format!("Final {}", overview.headline.as_deref().unwrap_or_default());
        let headings =
            ["Side", "Run", "Task", "Seed", "Status", "Last step", &last_value, "Whole run", "Last tenth", "Findings"];
        let headings: Vec<_> = headings.into_iter().chain(overview.varying.iter().map(|(key, _)| &key[..])).collect();
        let row = |(index, run): (usize, &RunSummary)| {
            let settings = overview.varying.iter().map(|(_, values)| Cell::setting(values[index].as_ref()));
            let side = SIDES.get(run.side).copied().unwrap_or(&overview.sides[run.side].name);
            [Cell::text(side).of_side(run.color)].into_iter().chain(run_cells(app, run)).chain(settings).collect()
        };
        let (failed, sound): (Vec<_>, Vec<_>) = overview.runs.iter().enumerate().partition(|(_, run)| has_failed(run));
        let title = "Runs, with failures first. Choose one to highlight its curves.";
        table(app, title, &headings, failed.into_iter().chain(sound).map(row).collect())
    })
    .into_any()
}

fn run_cells(app: App, run: &RunSummary) -> [Cell; 9] {
    let result = run.result.as_ref();
    let score = result.and_then(|result| result.score);
    let identity = (run.side, run.name.clone());
    let highlight = move || {
        app.state.write().run = Some(identity.clone());
        window().scroll_to_with_x_and_y(0.0, 0.0);
    };
    [
        Cell::text(&run.name).on_click(highlight),
        Cell::text(result.and_then(|result| result.task.clone()).unwrap_or_default()),
        seed(run.seeding, |seeds| seeds.run),
        Cell::text(status(run)).flagged(has_failed(run)),
        step(run.last_step),
        Cell::number(run.final_value, number),
        Cell::number(score.map(|score| score.whole), number),
        Cell::number(score.map(|score| score.last_tenth), number),
        Cell::text(result.map(|result| codes(result, |_| true)).unwrap_or_default()),
    ]
}

fn has_failed(run: &RunSummary) -> bool {
    let judged = |result: &RunResult| result.role == Role::Failed || result.flags.contains(&Code::Collapsed);
    matches!(run.status, Status::Failed { .. }) || run.result.as_ref().is_some_and(judged)
}

fn status(run: &RunSummary) -> String {
    match (run.result.as_ref().and_then(|result| result.note.clone()), &run.status) {
        (Some(note), _) => note,
        (None, Status::Failed { reason }) => format!("failed: {reason}"),
        _ if has_failed(run) => "collapsed".into(),
        (None, Status::Interrupted) => "interrupted".into(),
        (None, Status::Finished) => "finished".into(),
        (None, Status::Unknown) => String::new(),
    }
}

fn step(step: Option<i64>) -> Cell {
    Cell::number(step.map(|step| step as f64), |step| steps(step as i64))
}

fn seed(seeding: Seeding, stream: impl Fn(Seeds) -> u64) -> Cell {
    match seeding {
        Seeding::Seeded(seeds) => Cell::number(Some(stream(seeds) as f64), |_| stream(seeds).to_string()),
        Seeding::Unseeded => Cell::text("unseeded"),
        Seeding::Unknown => Cell::text("unknown"),
    }
}

fn codes(run: &RunResult, keep: fn(&str) -> bool) -> String {
    run.flags.iter().map(|code| code.name()).filter(|code| keep(code)).collect::<Vec<_>>().join(", ")
}

pub fn seeds(app: App) -> AnyView {
    const HEADINGS: [&str; 10] = [
        "Side",
        "Run",
        "Agent",
        "Environment",
        "Evaluation",
        "Read from",
        "Paired with",
        "Curves",
        "Fingerprints part at",
        "Findings",
    ];
    app.with_comparison(move |comparison| {
        let sides = [&comparison.baseline_runs, &comparison.new_runs];
        let row = |side: usize, run: &RunResult, pair: Option<(usize, &Pair)>| {
            let stream = |stream, of: fn(Seeds) -> u64| {
                seed(run.seeding, of).flagged(pair.is_some_and(|(_, pair)| pair.differing_streams.contains(&stream)))
            };
            let partner = pair.map(|(_, pair)| {
                format!("{}, by {}", sides[1 - side][[pair.new, pair.baseline][side]].name, word(&pair.by))
            });
            let divergence = pair.and_then(|(_, pair)| pair.divergence.as_ref());
            let stage = divergence
                .and_then(|first| Some(format!("{}, step {}", first.stage?.name(), steps(first.stage_step?))));
            let findings = codes(run, |code| code.contains("seed"));
            vec![
                Cell::text(SIDES[side]).of_side(side),
                Cell::text(&run.name),
                stream(Stream::Agent, |seeds| seeds.agent),
                stream(Stream::Environment, |seeds| seeds.environment),
                stream(Stream::Evaluation, |seeds| seeds.evaluation),
                Cell::text(run.seed_source.clone().unwrap_or_default()),
                Cell::text(partner.unwrap_or("none".into())),
                pair.map(|(index, pair)| agreement(app, index, pair)).unwrap_or_default(),
                Cell::text(stage.unwrap_or_default()),
                Cell::text(&findings).flagged(!findings.is_empty()),
            ]
        };
        let mut rows = Vec::new();
        let mut paired = sides.map(|runs| vec![false; runs.len()]);
        for (index, pair) in comparison.pairs.iter().enumerate() {
            for (side, run) in [pair.baseline, pair.new].into_iter().enumerate() {
                paired[side][run] = true;
                rows.push(row(side, &sides[side][run], Some((index, pair))));
            }
        }
        for side in 0..2 {
            let single = sides[side].iter().zip(&paired[side]).filter(|(_, paired)| !**paired);
            rows.extend(single.map(|(run, _)| row(side, run, None)));
        }
        table(app, "The seed of each stream. Partners follow each other, and mismatches are marked.", &HEADINGS, rows)
    })
}

fn agreement(app: App, index: usize, pair: &Pair) -> Cell {
    match &pair.divergence {
        None => Cell::text(format!("equal to step {}", steps(pair.last_step))),
        Some(first) => Cell::text(format!("part at step {}", steps(first.step)))
            .flagged(pair.seeds == SeedMatch::Same)
            .on_click(move || show_rows(app, Some(index))),
    }
}

pub fn config(app: App) -> AnyView {
    let differences = move |title: &str, differences: &[Difference]| {
        let row = |found: &Difference| {
            let [baseline, new] = found.texts();
            vec![Cell::text(&found.key), Cell::text(baseline), Cell::text(new).flagged(true)]
        };
        let rows = differences.iter().map(row).collect();
        (!differences.is_empty()).then(|| table(app, title, &["Key", "Baseline", "New"], rows))
    };
    let changed = app.with_comparison(move |comparison| {
        let same = comparison.config_diff.is_empty().then(|| view! { <p>"No recorded setting differs."</p> });
        let settings = differences("Settings that differ", &comparison.config_diff);
        let code = differences("Code that differs", &comparison.code_diff);
        (same, settings, code, differences("Platform facts that differ", &comparison.platform_diff)).into_any()
    });
    let common = move || {
        let overview = app.overview.get();
        let rows: Vec<_> =
            overview.common_config.iter().map(|(key, value)| vec![Cell::text(key), Cell::text(value)]).collect();
        if rows.is_empty() {
            return view! { <p class="muted">"The runs record no settings in common."</p> }.into_any();
        }
        view! {
            <details class="section" open=overview.comparison.is_none()>
                <summary><h3>"Settings in common"</h3> <span class="muted">{rows.len()}</span></summary>
                {table(app, "The same in every run", &["Key", "Value"], rows)}
            </details>
        }
        .into_any()
    };
    (changed, move || sweep(app, &app.overview.get()), common).into_any()
}

/// None unless some setting varies among more than two runs.
fn sweep(app: App, overview: &Overview) -> Option<AnyView> {
    let result = overview.headline.as_ref().filter(|_| !overview.varying.is_empty() && overview.runs.len() > 2)?;
    let finals: Vec<_> = overview.runs.iter().map(|run| run.final_value).collect();
    let mut axes: Vec<_> = overview.varying.iter().map(|(key, values)| Axis::of_setting(key, values)).collect();
    axes.push(Axis::of_numbers(&format!("final {result}"), &finals, false));
    let highlighted = app.part(|state| state.run.clone());
    let line = |run: &RunSummary| {
        let (identity, color) = (StoredValue::new(Some((run.side, run.name.clone()))), run.color);
        let is_chosen = move || *highlighted.read() == *identity.read_value();
        Line {
            name: run.name.clone(),
            style: side_style(color),
            chosen: Arc::new(move || is_chosen().then(|| side_style(color))),
            choose: Arc::new(move || {
                let run = identity.get_value().filter(|_| !is_chosen());
                app.state.write().run = run;
            }),
        }
    };
    let help = "A line for each run, as in the Runs tab. Choose one to highlight its curves.";
    Some(parallel(app, help, axes, overview.runs.iter().map(line).collect()).0)
}

pub fn rows(app: App) -> AnyView {
    let pair = app.part(|state| state.pair);
    let excerpt = app.reply_to::<Excerpt>(move || Request::Excerpt(pair.get()));
    let frame = NodeRef::<Div>::new();
    let shown = Memo::new(move |_| excerpt.read().is_some());
    Effect::new(move || {
        if let Some(frame) = frame.get().filter(|_| shown.get()) {
            frame.scroll_into_view_with_bool(false);
        }
    });
    view! { <div class="card scrolls" tabindex="0" node_ref=frame>{move || excerpt.read().as_ref().map(excerpt_table)}</div> }
        .into_any()
}

fn excerpt_table(excerpt: &Excerpt) -> AnyView {
    let cell = |values: &[String; 2]| {
        if values[0] == values[1] {
            return view! { <td class="number">{values[0].clone()}</td> }.into_any();
        }
        let value = |side: usize| {
            let text = if values[side].is_empty() { "no point".into() } else { values[side].clone() };
            view! { <div class="keyed" style=side_style(side) title=SIDES[side]>{text}</div> }
        };
        view! { <td class="number differs">{[0, 1].map(value)}</td> }.into_any()
    };
    let row = |(step, values): &(i64, Vec<[String; 2]>)| {
        view! {
            <tr aria-current={(*step == excerpt.step).then_some("true")}>
                <th scope="row" class="number">{steps(*step)}</th>
                {values.iter().map(cell).collect_view()}
            </tr>
        }
    };
    let heading = |name: &String| view! { <th scope="col" class="number">{name.clone()}</th> };
    let [baseline, new] = &excerpt.runs;
    view! {
        <table class="excerpt">
            <caption>
                {format!("Around step {}. Where two values are shown, ", steps(excerpt.step))}
                {format!("the upper is the baseline's ({baseline}) and the lower the new side's ({new}).")}
            </caption>
            <thead><tr><th scope="col" class="number">"Step"</th>{excerpt.series.iter().map(heading).collect_view()}</tr></thead>
            <tbody>{excerpt.rows.iter().map(row).collect_view()}</tbody>
        </table>
    }
    .into_any()
}
