//! The inputs that change the state.

use leptos::prelude::*;
use shared::figure::{Mode, XAxis};
use shared::stats::Band;

use super::app::App;
use super::export;
use super::state::State;

const MODES: [(Mode, &str); 5] = [
    (Mode::Runs, "Runs"),
    (Mode::Mean, "Mean"),
    (Mode::Median, "Median"),
    (Mode::Iqm, "IQM"),
    (Mode::Difference, "Difference"),
];

const BANDS: [(Band, &str); 6] = [
    (Band::Deviation, "deviation"),
    (Band::StandardError, "std. error"),
    (Band::Confidence, "95% interval"),
    (Band::Quartiles, "quartiles"),
    (Band::Range, "range"),
    (Band::None, "no band"),
];

const AXES: [(XAxis, &str); 3] = [(XAxis::Step, "Step"), (XAxis::Episode, "Episode"), (XAxis::Time, "Time")];

/// No one reads a longer menu, and the URL can name any choice.
const LONGEST_MENU: usize = 500;

/// What is compared, and on what.
pub fn of_comparison(app: App) -> AnyView {
    let keys = Memo::new(move |_| app.overview.read().group_keys.clone());
    let metrics = Memo::new(move |_| {
        let overview = app.overview.read();
        let scored = overview.series.iter().filter(|series| overview.comparison.is_some() && !series.timing);
        scored.map(|series| series.name.clone()).collect()
    });
    let tasks = Memo::new(move |_| {
        let overview = app.overview.read();
        overview.comparison().iter().flat_map(|all| &all.tasks).filter_map(|task| task.name.clone()).collect()
    });
    let set_metric = |state: &mut State, metric| (state.metric, state.margin, state.chart) = (metric, None, None);
    view! {
        {menu(app, "Task", "automatic", tasks, |state| state.task.clone(), State::choose_task)}
        {menu(app, "Group by", "side", keys, |state| state.group_by.clone(), State::regroup)}
        {menu(app, "Metric", "automatic", metrics, |state| state.metric.clone(), set_metric)}
        <button class="quiet" on:click=move |_| export::table(app, None)>"Export CSV"</button>
    }
    .into_any()
}

/// How every chart is drawn.
pub fn of_charts(app: App) -> AnyView {
    let (x, log, smoothing) =
        (app.part(|state| state.x), app.part(|state| state.log), app.part(|state| state.smoothing));
    let zoomed = app.part(|state| state.window().is_some());
    let mode = Memo::new(move |_| app.style.read().mode);
    let set_x = move |x| {
        app.state.update(|state| {
            state.x = x;
            state.set_window(None);
        });
    };
    let highlighted = app.part(|state| state.run.clone());
    let band = move |&(band, name): &(Band, &'static str)| {
        view! { <option prop:selected=move || app.style.read().band() == band>{name}</option> }
    };
    let set_band = move |event| {
        let chosen = event_target_value(&event);
        app.state.write().band = BANDS.into_iter().find(|&(_, name)| name == chosen).map(|(band, _)| band);
    };
    view! {
        {search(app, "Find series", |state| state.search.clone(), |state, text| state.search = text)}
        {search(app, "Filter runs", |state| state.runs.clone(), |state, text| state.runs = text)}
        {switch("Show", &MODES, mode, move |mode| app.state.write().mode = Some(mode))}
        <select aria-label="Band" hidden=move || matches!(mode.get(), Mode::Runs | Mode::Difference) on:change=set_band>
            {BANDS.iter().map(band).collect_view()}
        </select>
        {switch("X axis", &AXES, x, set_x)}
        <label>
            <input type="checkbox" prop:checked=log on:change=move |event| app.state.write().log = event_target_checked(&event) />
            "Log scale"
        </label>
        <label>
            "Smoothing"
            <input
                type="range" min="0" max="0.99" step="0.01"
                prop:value=smoothing
                on:input=move |event| app.state.write().smoothing = event_target_value(&event).parse().unwrap_or(0.0)
            />
            <span class="amount" aria-hidden="true">{move || format!("{:.2}", smoothing.get())}</span>
        </label>
        <button hidden=move || !zoomed.get() on:click=move |_| app.state.write().set_window(None)>"Reset zoom"</button>
        {move || highlighted.get().map(|(_, run)| view! {
            <button title="Stop highlighting" on:click=move |_| app.state.write().run = None>{run} " ×"</button>
        })}
    }
    .into_any()
}

fn search(app: App, label: &'static str, get: fn(&State) -> String, set: fn(&mut State, String)) -> AnyView {
    view! {
        <input
            type="search" placeholder=label aria-label=label title="Words that a name must hold. Commas set choices apart."
            prop:value=app.part(get)
            on:input=move |event| set(&mut app.state.write(), event_target_value(&event))
        />
    }
    .into_any()
}

/// A choice among names, or of none. It is hidden while there are no names.
fn menu(
    app: App,
    label: &'static str,
    none: &'static str,
    names: Memo<Vec<String>>,
    get: fn(&State) -> Option<String>,
    set: fn(&mut State, Option<String>),
) -> AnyView {
    let chosen = app.part(get);
    let option = move |name: String| {
        let (value, text) = (name.clone(), name.clone());
        view! { <option value=value prop:selected=move || chosen.read().as_ref() == Some(&name)>{text}</option> }
    };
    let choose =
        move |event| set(&mut app.state.write(), Some(event_target_value(&event)).filter(|name| !name.is_empty()));
    view! {
        <label hidden=move || names.read().is_empty()>
            {label}
            <select aria-label=label on:change=choose>
                <option value="" prop:selected=move || chosen.read().is_none()>{none}</option>
                {move || names.read().iter().take(LONGEST_MENU).cloned().map(option).collect_view()}
            </select>
        </label>
    }
    .into_any()
}

fn switch<T: Copy + PartialEq + Send + Sync>(
    label: &'static str,
    choices: &'static [(T, &'static str)],
    chosen: Memo<T>,
    choose: impl Fn(T) + Copy + 'static,
) -> AnyView {
    let button = |&(choice, name): &(T, &'static str)| {
        view! {
            <button aria-pressed=move || (chosen.get() == choice).to_string() on:click=move |_| choose(choice)>{name}</button>
        }
    };
    view! { <div class="switch" role="group" aria-label=label>{choices.iter().map(button).collect_view()}</div> }
        .into_any()
}
