//! A chart for every series: those that differ first, then the rest by the first part of their name.

use std::collections::{BTreeMap, BTreeSet};

use leptos::prelude::*;
use shared::figure::is_sought;

use super::app::App;
use super::chart::chart;
use super::controls;
use super::more::Shown;
use crate::protocol::Overview;

type Section = (String, Vec<String>);

const FIRST_CHARTS: usize = 240;

pub fn curves(app: App) -> AnyView {
    let search = app.part(|state| state.search.clone());
    let found = Memo::new(move |_| sections(&app.overview.read(), &search.read()));
    let shown = Shown::first(FIRST_CHARTS);
    let sections = Memo::new(move |_| first_charts(&found.read(), shown.get()));
    let total = Memo::new(move |_| found.read().iter().map(|(_, names)| names.len()).sum());
    let titles = move || sections.read().iter().map(|(title, _)| title.clone()).collect::<Vec<_>>();
    let section = move |title: String| {
        let heading = title.clone();
        let names = Memo::new(move |_| {
            sections
                .read()
                .iter()
                .find(|(other, _)| *other == title)
                .map(|(_, names)| names.clone())
                .unwrap_or_default()
        });
        view! {
            <details class="section" open>
                <summary><h3>{heading}</h3> <span class="muted">{move || names.read().len()}</span></summary>
                <div class="grid">
                    <For each=move || names.get() key=String::clone children=move |name| chart(app, name, false) />
                </div>
            </details>
        }
    };
    view! {
        <div class="toolbar">{controls::of_charts(app)}</div>
        <For each=titles key=String::clone children=section />
        {move || shown.offer_more(total.get(), "series")}
        {move || sections.read().is_empty().then(|| view! { <p class="muted">"No series has such a name."</p> })}
        <p class="muted" id="chart-help">
            "Drag across a chart, or hold Ctrl and scroll, to zoom them all. Shift and drag pans; a double click resets. "
            "Keys: + and − zoom, ← and → move the crosshair, with Shift they pan, and 0 resets. "
            "A cross at the foot of a chart is a point that cannot be drawn: NaN, infinite, or not positive on a log scale."
        </p>
    }
    .into_any()
}

fn first_charts(sections: &[Section], mut room: usize) -> Vec<Section> {
    let cut = |(title, names): &Section| {
        let names: Vec<_> = names.iter().take(room).cloned().collect();
        room -= names.len();
        (!names.is_empty()).then(|| (title.clone(), names))
    };
    sections.iter().map_while(cut).collect()
}

fn sections(overview: &Overview, search: &str) -> Vec<Section> {
    let found = overview.series.iter().filter(|series| is_sought(&series.name, search));
    let (timing, learning): (Vec<_>, Vec<_>) = found.partition(|series| series.timing);
    let mut rest: BTreeSet<&str> = learning.iter().map(|series| series.name.as_str()).collect();
    let differing = overview.comparison().into_iter().flat_map(|comparison| &comparison.differing_series);
    let differing: Vec<_> = differing.map(|series| series.name.clone()).filter(|name| rest.remove(&**name)).collect();

    let mut by_prefix: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for name in rest {
        let title = name.split_once('/').map_or("Other series".into(), |(prefix, _)| format!("{prefix}/"));
        by_prefix.entry(title).or_default().push(name.into());
    }
    let timing = timing.iter().map(|series| series.name.clone()).collect();
    let sections = [("Differing, earliest first".into(), differing)].into_iter().chain(by_prefix);
    sections.chain([("Timing, not compared".into(), timing)]).filter(|(_, names)| !names.is_empty()).collect()
}
