//! An experiment's trials by rank, any two of which can be compared.

use std::sync::Arc;

use leptos::prelude::*;
use shared::experiment::{Outcome, Trial};
use shared::text::{count, number, steps};

use super::app::App;
use super::link;
use super::parallel::{Axis, Line, parallel};
use super::sides::side_style;
use super::table::{Cell, table};
use crate::protocol::{Board, Request};

pub fn leaderboard(app: App) -> AnyView {
    // Picking a trial leaves the board alone, and so where it is scrolled to.
    let (board, study) = (RwSignal::new(None), app.part(|state| state.study));
    Effect::new(move || {
        app.reloaded.track();
        study.track();
        let show = move |found: Option<Board>| drop(board.try_set(found.map(Arc::new)));
        app.attempt(async move { link::ask(Request::Leaderboard).await.map(show) });
    });
    (move || board.get().map(|board| untrack(|| section(app, board)))).into_any()
}

fn section(app: App, board: Arc<Board>) -> AnyView {
    let picked = Memo::new(move |_| {
        [0, 1].map(|side| app.overview.read().sides.get(side).map(|side| side.name.clone()).unwrap_or_default())
    });
    let ranked: Vec<&Trial> = board.rows.iter().map(|(trial, _)| trial).collect();
    let values = |key: &String| ranked.iter().map(|trial| trial.settings.get(key).cloned()).collect::<Vec<_>>();
    let result =
        Axis::of_numbers(&board.objective, &ranked.iter().map(|trial| trial.objective).collect::<Vec<_>>(), false);
    let line = |(trial, height): (&&Trial, &Option<f64>)| {
        let merit = height.map_or(0.0, |height| if board.lower_is_better { 1.0 - height } else { height });
        let (name, own) = (trial.name.clone(), trial.name.clone());
        Line {
            name: format!("{}: {}", trial.name, trial.objective.map_or("failed".into(), number)),
            style: format!("--side:color-mix(in oklab,var(--good) {:.0}%,var(--faint));", 100.0 * merit),
            chosen: Arc::new(move || picked.read().iter().position(|other| *other == own).map(side_style)),
            choose: Arc::new(move || pick(app, picked.get(), None, &name)),
        }
    };
    let lines = ranked.iter().zip(&result.heights).map(line).collect();
    let axes = board.keys.iter().map(|key| Axis::of_setting(key, &values(key))).chain([result]).collect();
    let (figure, kept) =
        parallel(app, "A line for each trial, the better the greener. Choose two to compare them.", axes, lines);

    let trials = count(ranked.iter().filter(|trial| trial.rank.is_some()).count(), "trial");
    let direction = if board.lower_is_better { "lower" } else { "higher" };
    let about = format!("{trials} by {}, where {direction} is better", board.objective);
    let (name, group) = (board.name.clone(), board.group);
    view! {
        <section class="leaderboard" aria-label="Leaderboard">
            <div class="toolbar">
                <h3>{name.clone()}</h3>
                <span class="muted">{about}</span>
                <button class="quiet" aria-label=format!("Remove {name}") on:click=move |_| app.remove(group)>"×"</button>
            </div>
            {move || standings(app, &board, &kept.read(), picked)}
            {figure}
        </section>
    }
    .into_any()
}

fn standings(app: App, board: &Board, kept: &[usize], picked: Memo<[String; 2]>) -> AnyView {
    let row = |&index: &usize| {
        let (trial, metrics) = &board.rows[index];
        let picker = |side: usize| {
            let (name, own) = (trial.name.clone(), trial.name.clone());
            let picker =
                Cell::text(["baseline", "new"][side]).on_click(move || pick(app, picked.get(), Some(side), &name));
            picker.toggles(side, move || picked.read()[side] == own)
        };
        let outcome = match &trial.outcome {
            Outcome::Finished if trial.rank.is_none() => Cell::text("on fresh seeds"),
            Outcome::Finished => Cell::default(),
            Outcome::Dropped { steps: budget } => Cell::text(format!("dropped at step {}", steps(*budget as i64))),
            Outcome::Failed { reason } => Cell::text(format!("failed: {reason}")).flagged(true),
        };
        let rank = Cell::number(trial.rank.map(|rank| rank as f64), number);
        let name = Cell::text(&trial.name).flagged(matches!(trial.outcome, Outcome::Failed { .. }));
        let cells = [rank, name, Cell::number(trial.objective, number), picker(0), picker(1)];
        let settings = board.keys.iter().map(|key| Cell::setting(trial.settings.get(key)));
        let metrics = metrics.iter().map(|&value| Cell::number(value, number));
        cells.into_iter().chain(settings).chain([outcome]).chain(metrics).collect()
    };
    let headings = ["Rank", "Trial", &board.objective, "Compare", "with"].into_iter();
    let headings = headings.chain(board.keys.iter().map(String::as_str)).chain(["Note"]);
    let headings: Vec<_> = headings.chain(board.metrics.iter().map(String::as_str)).collect();
    table(app, "Choose a baseline and a new trial.", &headings, kept.iter().map(row).collect())
}

/// With no side named, the trial becomes the new side and that one the baseline, so any two clicks give a pair.
fn pick(app: App, mut picked: [String; 2], side: Option<usize>, trial: &str) {
    let side_taken = side.unwrap_or(1);
    if picked[1 - side_taken] == trial || (side.is_none() && picked[1] != trial) {
        picked.swap(0, 1);
    }
    picked[side_taken] = trial.into();
    let mut state = app.state.write();
    state.set_sides(0, 1);
    state.trials = Some(picked);
}
