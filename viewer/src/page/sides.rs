//! The places to drop files, which double as the charts' legend.

use js_sys::Promise;
use leptos::ev::{DragEvent, Event};
use leptos::html::Input;
use leptos::prelude::*;
use shared::compare::Verdict;
use shared::load::Problem;
use shared::text::count;
use wasm_bindgen::JsValue;

use super::answer::sentence;
use super::app::App;
use super::more::Shown;
use super::state::State;
use crate::browser;
use crate::protocol::SideSummary;

const FIRST_PROBLEMS: usize = 50;

/// The index of a report that holds several comparisons.
pub fn studies(app: App) -> Option<AnyView> {
    let overview = app.overview.get();
    let buttons = overview.studies.iter().enumerate().map(|(index, study)| {
        let open =
            move |_| app.state.update(|state| *state = State { study: index, theme: state.theme, ..State::default() });
        view! {
            <button aria-pressed=move || (app.state.read().study == index).to_string() on:click=open>
                {study.name.clone()} {study.verdict.map(badge)}
            </button>
        }
    });
    let index = || view! { <nav class="studies" aria-label="Comparisons">{buttons.collect_view()}</nav> }.into_any();
    (!overview.studies.is_empty()).then(index)
}

pub fn sides(app: App) -> AnyView {
    let total = Memo::new(move |_| app.overview.read().sides.len().max(2));
    let both_loaded = move || app.overview.with(|overview| overview.comparison.is_some() && !overview.has_leaderboard);
    // A picker that is built anew while its dialog is open loses the choice.
    let next_side = Memo::new(move |_| (both_loaded() && app.state.read().group_by.is_none()).then(|| total.get()));
    let swap = move |_| {
        let selection = app.state.read().selection();
        app.state.write().set_sides(selection.new, selection.baseline);
    };
    view! {
        <section class="sides" aria-label="Sides">
            {card(app, 0)}
            <button class="quiet swap" aria-label="Swap the sides" title="Swap the sides" on:click=swap>"⇄"</button>
            {card(app, 1)}
            <For each=move || 2..total.get() key=|&side| side children=move |side| card(app, side) />
            {move || next_side.get().map(|side| adder(app, side))}
        </section>
    }
    .into_any()
}

pub fn badge(verdict: Verdict) -> AnyView {
    view! { <span class=format!("badge {}", verdict.name())>{verdict.name()}</span> }.into_any()
}

/// A place in the palette, which for a side is its own, for the CSS of an element that belongs to it.
pub fn side_style(side: usize) -> String {
    format!("--side:var(--side-{side});")
}

fn card(app: App, side: usize) -> AnyView {
    let role = ["Baseline", "New"].get(side).copied().unwrap_or("Candidate");
    let summary = move || app.overview.read().sides.get(side).cloned().unwrap_or_default();
    let place_in_queue = move || app.loading.read().iter().position(|&group| group == summary().group);
    let progress = move |place: usize| {
        let share = move || app.progress.get().filter(|_| place == 0).map(|share| share.to_string());
        view! { <progress aria-label=format!("Loading: {role}") value=share></progress> }
    };
    let content = view! {
        <span class="role">{role}</span>
        {move || contents(app, side, summary())}
        <span class="actions">{pickers(app, side)} {move || remover(app, summary())}</span>
        {move || place_in_queue().map(progress)}
        {move || problems(summary())}
    };
    drop_zone(app, side, "side", content.into_any())
}

fn adder(app: App, side: usize) -> AnyView {
    let is_loading = move || app.loading.read().contains(&side);
    let content = view! {
        <span class="muted">"Add a candidate"</span>
        <span class="actions">{pickers(app, side)}</span>
        {move || is_loading().then(|| view! { <progress aria-label="Loading: Candidate"></progress> })}
    };
    drop_zone(app, side, "side adder", content.into_any())
}

fn drop_zone(app: App, side: usize, class: &'static str, content: AnyView) -> AnyView {
    let hovered = RwSignal::new(false);
    let receive = move |event: DragEvent| {
        hovered.set(false);
        event.prevent_default();
        event.stop_propagation();
        if let Some(transfer) = event.data_transfer() {
            app.load_side(side, browser::dropped_files(&transfer));
        }
    };
    view! {
        <div
            class=class
            class:hovered=hovered
            style=side_style(side)
            on:dragover=move |_| hovered.set(true)
            on:dragleave=move |_| hovered.set(false)
            on:drop=receive
        >
            {content}
        </div>
    }
    .into_any()
}

fn contents(app: App, side: usize, summary: SideSummary) -> AnyView {
    if summary.name.is_empty() {
        let hint =
            if side == 0 { "Drop the runs from before the change" } else { "Drop the runs from after the change" };
        return view! { <span class="name hint">{hint}</span> }.into_any();
    }
    let select = move |_| {
        let baseline = app.state.read().selection().baseline;
        app.state.write().set_sides(baseline, summary.group);
    };
    let verdict = summary.verdict.filter(|_| app.overview.read().sides.len() > 2);
    view! {
        <span class="name" title=summary.name.clone()>{summary.name.clone()}</span>
        <span class="muted count">{count(summary.runs, "run")}</span>
        {verdict.map(badge)}
        {(side > 1).then(|| view! { <button class="quiet" on:click=select>"Compare"</button> })}
    }
    .into_any()
}

fn pickers(app: App, side: usize) -> AnyView {
    let name = ["baseline", "new"].get(side).copied();
    let pick = move |event: Event| {
        if let Some(input) = event.target() {
            app.load_side(side, Promise::resolve(&JsValue::from(browser::picked_files(&input))));
        }
    };
    // leptos knows no such attribute.
    let folder = NodeRef::<Input>::new();
    folder.on_load(|input| input.set_webkitdirectory(true));
    let label = |what| format!("Choose {what} for the {} side", name.unwrap_or("further"));
    view! {
        <label class="button quiet">
            "Files" <input type="file" multiple data-side=name aria-label=label("files") on:change=pick />
        </label>
        <label class="button quiet">
            "Folder" <input type="file" node_ref=folder aria-label=label("a folder") on:change=pick />
        </label>
    }
    .into_any()
}

fn remover(app: App, summary: SideSummary) -> Option<AnyView> {
    let label = format!("Remove {}", summary.name);
    (!summary.name.is_empty() && app.state.read_untracked().group_by.is_none() && !app.overview.read().has_leaderboard)
        .then(|| {
            view! { <button class="quiet" aria-label=label on:click=move |_| app.remove(summary.group)>"×"</button> }
                .into_any()
        })
}

fn problems(summary: SideSummary) -> AnyView {
    let list = |problems: Vec<Problem>| {
        let item =
            |problem: Problem| view! { <li><b>{sentence(&problem.file)}</b> " " {sentence(&problem.message)}</li> };
        let shown = Shown::first(FIRST_PROBLEMS);
        let more = shown.offer_more(problems.len(), "files");
        view! { <ul>{move || problems.iter().take(shown.get()).cloned().map(item).collect_view()}</ul> {more} }
    };
    let skipped = format!("{} skipped", count(summary.skipped.len(), "file"));
    view! {
        {(!summary.errors.is_empty()).then(|| view! { <div class="problems bad" role="alert">{list(summary.errors)}</div> })}
        {(!summary.skipped.is_empty()).then(|| view! {
            <details class="problems muted" open={summary.runs == 0}><summary>{skipped}</summary>{list(summary.skipped)}</details>
        })}
    }
    .into_any()
}
