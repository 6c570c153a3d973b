//! Parallel coordinates: a line for each run or trial, through the settings that vary and on to its result.

use std::sync::Arc;

use leptos::ev::PointerEvent;
use leptos::prelude::*;
use serde_json::Value;
use shared::figure::Span;
use shared::sorting::CompactSort;
use shared::text::{number, setting};
use web_sys::Element;

use super::app::App;

/// An axis with more values than this is labelled only at its ends.
const MOST_TICKS: usize = 7;

/// Positive numbers that span this factor, as learning rates do, get a log scale.
const LOG_RATIO: f64 = 50.0;

/// More would only paint the figure over. Narrowing an axis brings out the others.
const MOST_LINES: usize = 500;

/// As a share of an axis. A shorter drag is a click.
const LEAST_RANGE: f64 = 0.02;

/// Heights are from 0 at the foot to 1 at the top.
pub struct Axis {
    name: String,
    /// One for each line, or None if it has no value.
    pub heights: Vec<Option<f64>>,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    pub fn of_setting(name: &str, values: &[Option<Value>]) -> Self {
        if values.iter().flatten().all(Value::is_number) {
            return Self::of_numbers(
                name,
                &values.iter().map(|value| value.as_ref()?.as_f64()).collect::<Vec<_>>(),
                true,
            );
        }
        let texts: Vec<_> = values.iter().map(|value| value.as_ref().map_or("not set".into(), setting)).collect();
        let mut kinds = texts.clone();
        kinds.compact_sort();
        kinds.dedup();
        let height = |text: &String| kinds.partition_point(|kind| kind < text) as f64 / (kinds.len() - 1).max(1) as f64;
        let labelled = kinds.iter().step_by(kinds.len().div_ceil(2 * MOST_TICKS));
        let ticks = labelled.map(|kind| (height(kind), kind.clone())).collect();
        Self { name: name.into(), heights: texts.iter().map(|text| Some(height(text))).collect(), ticks }
    }

    /// `chosen` numbers were set by somebody, so a few are worth labelling one by one.
    pub fn of_numbers(name: &str, values: &[Option<f64>], chosen: bool) -> Self {
        let mut kinds: Vec<f64> = values.iter().flatten().copied().filter(|value| value.is_finite()).collect();
        kinds.sort_unstable_by(f64::total_cmp);
        kinds.dedup();
        let Span { from, to } = Span::around(kinds.iter().copied()).unwrap_or(Span { from: 0.0, to: 0.0 });
        let scale = |value: f64| if chosen && from > 0.0 && to / from >= LOG_RATIO { value.ln() } else { value };
        let span = Span { from: scale(from), to: scale(to) };
        let height = |value: f64| if from < to { span.fraction_of(scale(value)) } else { 0.5 };
        if !chosen || kinds.len() > MOST_TICKS {
            kinds.retain(|&value| value == from || value == to);
        }
        let mut ticks: Vec<_> = kinds.into_iter().map(|value| (height(value), number(value))).collect();
        // Labels nearer than a line of text would cover each other.
        ticks.dedup_by(|upper, lower| upper.0 - lower.0 < 0.06);
        let heights = values.iter().map(|value| value.filter(|value| value.is_finite()).map(height)).collect();
        Self { name: name.into(), heights, ticks }
    }
}

pub struct Line {
    pub name: String,
    pub style: String,
    /// While it is chosen, the style that it then has.
    pub chosen: Arc<dyn Fn() -> Option<String> + Send + Sync>,
    pub choose: Arc<dyn Fn() + Send + Sync>,
}

/// The figure, with the first lines on top, and which lines lie within the ranges that were dragged on its axes.
pub fn parallel(app: App, help: &'static str, axes: Vec<Axis>, lines: Vec<Line>) -> (AnyView, Memo<Vec<usize>>) {
    let (axes, total) = (Arc::new(axes), lines.len());
    let ranges = app.part(|state| state.ranges.clone());
    let filtered = axes.clone();
    let kept = Memo::new(move |_| {
        let mut kept: Vec<usize> = (0..total).collect();
        for (name, from, to) in ranges.read().iter() {
            let Some(axis) = filtered.iter().find(|axis| axis.name == *name) else { continue };
            kept.retain(|&line| axis.heights[line].is_some_and(|height| (*from..=*to).contains(&height)));
        }
        kept
    });
    let crossed = axes.clone();
    let line = move |&index: &usize| {
        let Line { name, style, chosen, choose } = &lines[index];
        let point = |(place, axis): (usize, &Axis)| Some(format!("{place}.5,{:.4} ", 1.0 - axis.heights[index]?));
        let points: String = crossed.iter().enumerate().filter_map(point).collect();
        let (style, chosen, choose) = (style.clone(), chosen.clone(), choose.clone());
        let style = move || chosen().map_or(style.clone(), |style| style + "stroke-width:4;opacity:1");
        view! { <polyline points=points style=style on:click=move |_| choose()>{leptos::svg::title().child(name.clone())}</polyline> }
    };
    let drawn = move || kept.read().iter().take(MOST_LINES).rev().map(&line).collect_view();
    let view = view! {
        <figure class="card scrolls sweep" tabindex="0">
            <p class="muted">
                {help} " Drag along an axis to keep a range of it."
                {move || (kept.read().len() > MOST_LINES).then(|| format!(" The first {MOST_LINES} are drawn."))}
                <button hidden=move || ranges.read().is_empty() on:click=move |_| app.state.write().ranges.clear()>"Clear ranges"</button>
            </p>
            <div class="axes" style=format!("--axes:{}", axes.len()) aria-hidden="true">
                <svg viewBox=format!("0 0 {} 1", axes.len()) preserveAspectRatio="none">{drawn}</svg>
                {axes.iter().map(|axis| scale(app, axis, ranges)).collect_view()}
            </div>
        </figure>
    };
    (view.into_any(), kept)
}

fn scale(app: App, axis: &Axis, ranges: Memo<Vec<(String, f64, f64)>>) -> AnyView {
    let (name, dragged) = (StoredValue::new(axis.name.clone()), RwSignal::new(None::<(f64, f64)>));
    // The handle reaches 10 pixels beyond each end of the axis.
    let height = |event: &PointerEvent| {
        let length = f64::from(event_target::<Element>(event).client_height() - 20);
        (1000.0 * (1.0 - f64::from(event.offset_y() - 10) / length).clamp(0.0, 1.0)).round() / 1000.0
    };
    let press = move |event: PointerEvent| {
        let _ = event_target::<Element>(&event).set_pointer_capture(event.pointer_id());
        dragged.set(Some((height(&event), height(&event))));
    };
    let glide = move |event| dragged.set(dragged.get().map(|(start, _)| (start, height(&event))));
    let release = move |_| {
        let Some((start, end)) = dragged.write().take() else { return };
        let mut state = app.state.write();
        state.ranges.retain(|(other, ..)| *other != *name.read_value());
        state
            .ranges
            .extend(((end - start).abs() >= LEAST_RANGE).then(|| (name.get_value(), start.min(end), start.max(end))));
    };
    let range = move || {
        let kept =
            || ranges.read().iter().find(|(other, ..)| *other == *name.read_value()).map(|&(_, from, to)| (from, to));
        let (start, end) = dragged.get().or_else(kept)?;
        Some(
            view! { <i style=format!("bottom:{}%;height:{}%", 100.0 * start.min(end), 100.0 * (end - start).abs())></i> },
        )
    };
    let tick = |(height, text): &(f64, String)| {
        view! { <span style=format!("bottom:{:.2}%", 100.0 * height) title=text.clone()>{text.clone()}</span> }
    };
    view! {
        <div>
            <b title=axis.name.clone()>{axis.name.clone()}</b>
            {axis.ticks.iter().map(tick).collect_view()}
            {range}
            <p class="handle" on:pointerdown=press on:pointermove=glide on:pointerup=release></p>
        </div>
    }
    .into_any()
}
