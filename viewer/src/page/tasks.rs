//! Runs that train several tasks at once: a map of tasks by steps for each side, and which tasks share which layer.

use leptos::prelude::*;
use shared::figure::{COLORS, Layer, Rows, Sharing, TaskMaps};
use shared::text::{count, list, number, signed, steps};

use super::app::App;
use super::sides::side_style;
use crate::protocol::Request;

pub fn tasks(app: App) -> AnyView {
    let run = app.part(|state| state.run.clone());
    let maps = app.reply_to::<TaskMaps>(move || Request::TaskMaps(run.get()));
    (move || maps.read().as_ref().map(|maps| all_maps(app, maps))).into_any()
}

fn all_maps(app: App, maps: &TaskMaps) -> AnyView {
    let overview = app.overview.get_untracked();
    let heat = |value: f64| format!("--heat:{:.0}%", 100.0 * maps.scale.fraction_of(value));
    let of_sides = maps.sides.iter().zip(&overview.sides).enumerate().filter(|(_, (_, side))| side.runs > 0);
    let of_sides = of_sides.map(|(place, (rows, side))| {
        let title = view! { <b class="keyed" style=side_style(place)>{side.name.clone()}</b> };
        map(app, maps, (title.into_any(), ().into_any()), rows, &Ink { class: "heat", style: &heat, text: &number })
    });
    let change = |value: f64| {
        let share = (100.0 * value.abs() / maps.scale.length()).min(100.0).sqrt() * 10.0;
        format!("--tone:var(--{});--heat:{share:.0}%", if value < 0.0 { "worse" } else { "better" })
    };
    let difference = maps.difference.as_ref().map(|rows| {
        let title = view! { <b>"New minus baseline"</b> <span class="worse">"lower"</span> <span class="better">"higher"</span> };
        map(app, maps, (title.into_any(), ().into_any()), rows, &Ink { class: "change", style: &change, text: &signed })
    });
    view! {
        <div class="toolbar">
            <h3>{maps.measure.clone()} " of each task, by step"</h3>
            <span class="muted scale">{number(maps.scale.from)} <span></span> {number(maps.scale.to)}</span>
            <span class="muted">
                "The mean over a side's runs. Choose a task to see its curve."
                {(maps.left_out > 0).then(|| format!(" {} more are under Curves.", count(maps.left_out, "task")))}
            </span>
        </div>
        <div class="grid maps">{of_sides.collect_view()} {difference}</div>
        {maps.sharing.iter().map(|sharing| layers(app, maps, sharing)).collect_view()}
    }
    .into_any()
}

fn layers(app: App, maps: &TaskMaps, sharing: &Sharing) -> AnyView {
    let (overview, side) = (app.overview.get_untracked(), sharing.side);
    let Some(summary) = overview.sides.get(side) else { return ().into_any() };
    // The sides' own two colours would be misread here.
    let color = |copy: f64| side_style(2 + copy as usize % (COLORS - 2));
    let ink = Ink { class: "copy", style: &color, text: &|copy| format!("copy {}", number(copy)) };
    let layer = |layer: &Layer| {
        let groups = match &layer.groups[..] {
            [_] => "One copy for all".to_owned(),
            groups if groups.iter().all(|group| group.len() == 1) => "A copy for each".to_owned(),
            groups => groups.iter().map(list).collect::<Vec<_>>().join(" | "),
        };
        let runs = format!(" at the end, in {} of {}", layer.agreeing, count(summary.runs, "run"));
        let remark = view! { <p class="groups">{groups} <span class="muted">{runs}</span></p> };
        map(app, maps, (view! { <b>{layer.name.clone()}</b> }.into_any(), remark.into_any()), &layer.copies, &ink)
    };
    let runs = overview.runs.iter().filter(|run| run.side == side).map(|run| {
        view! { <option value=run.name.clone() selected={run.name == sharing.run}>{run.name.clone()}</option> }
    });
    let choose = move |event| app.state.write().run = Some((side, event_target_value(&event)));
    view! {
        <div class="toolbar">
            <h3 class="keyed" style=side_style(side)>"Which tasks share which layer in " {summary.name.clone()}</h3>
            <select aria-label=format!("The run of {}", summary.name) on:change=choose>{runs.collect_view()}</select>
            <span class="muted">"Tasks with the same number use one copy of the layer."</span>
        </div>
        <div class="grid maps">{sharing.layers.iter().map(layer).collect_view()}</div>
    }
    .into_any()
}

/// How a map shows a value.
struct Ink<'a> {
    class: &'static str,
    style: &'a dyn Fn(f64) -> String,
    text: &'a dyn Fn(f64) -> String,
}

fn map(app: App, maps: &TaskMaps, (title, remark): (AnyView, AnyView), rows: &Rows, ink: &Ink) -> AnyView {
    let row = |(task, cells): (&String, &Vec<Option<f64>>)| {
        let mut column = 0;
        let stretch = |same: &[Option<f64>]| {
            let [from, to] = [column, column + same.len()].map(|edge| maps.steps.at(edge as f64 / cells.len() as f64));
            column += same.len();
            let style = format!("flex:{};{}", same.len(), same[0].map(ink.style).unwrap_or_default());
            let value = same[0].map_or("not logged".into(), ink.text);
            let title = format!("{value}, steps {} to {}", steps(from as i64), steps(to as i64));
            // There may be more copies than colours.
            let index = same[0].filter(|_| ink.class == "copy").map(number);
            view! { <span class=same[0].map(|_| ink.class) style=style title=title>{index}</span> }
        };
        let series = format!("{}/{task}", maps.measure);
        let last = cells.iter().flatten().next_back().copied().map(ink.text);
        let stretches = cells.chunk_by(|a, b| a == b).map(stretch).collect_view();
        view! {
            <tr>
                <th scope="row"><button class="link" on:click=move |_| app.enlarge(Some(series.clone()))>{task.clone()}</button></th>
                <td aria-hidden="true"><div class="cells">{stretches}</div></td>
                <td class="number">{last}</td>
            </tr>
        }
    };
    let tick = |(share, text): &(f64, String)| view! { <span style=format!("left:{:.2}%", 100.0 * share)>{text.clone()}</span> };
    let body = maps.tasks.iter().zip(rows).filter(|(_, cells)| cells.iter().any(Option::is_some)).map(row);
    view! {
        <figure class="card map">
            <figcaption>{title}</figcaption>
            <table>
                <tbody>{body.collect_view()}</tbody>
                <tfoot aria-hidden="true">
                    <tr><td></td><td class="ticks">{maps.ticks.iter().map(tick).collect_view()}</td><td class="number">"last"</td></tr>
                </tfoot>
            </table>
            {remark}
        </figure>
    }
    .into_any()
}
