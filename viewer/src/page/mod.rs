//! The page: the sides, then the answer, then the evidence.

mod answer;
mod app;
mod chart;
mod controls;
mod curves;
mod export;
mod gestures;
mod leaderboard;
mod link;
mod loading;
mod more;
mod parallel;
mod scores;
mod sides;
mod state;
mod table;
mod tables;
mod tasks;

use leptos::ev;
use leptos::prelude::*;
use shared::figure::{COLORS, Theme};

use self::app::App;
use self::state::{State, Tab};
use crate::browser;

/// Relative to the page. Trunk copies them from web/example.
const EXAMPLE: &str = "?baseline=example/baseline.zip&new=example/low-discount.zip";

pub fn start() {
    std::panic::set_hook(Box::new(|panic| leptos::logging::error!("{panic}")));
    mount_to_body(|| {
        let app = App::new();
        app.load_given();
        // A file that misses its target goes to the first empty side, and never replaces the page.
        window_event_listener(ev::dragover, |event| event.prevent_default());
        window_event_listener(ev::drop, move |event| {
            event.prevent_default();
            let empty = app.overview.read_untracked().sides.iter().position(|side| side.name.is_empty());
            if let Some((side, transfer)) = empty.zip(event.data_transfer()) {
                app.load_side(side, browser::dropped_files(&transfer));
            }
        });
        Effect::new(move || {
            let verdict = app.overview.read().comparison().map(|comparison| comparison.verdict.name());
            document().set_title(&verdict.map_or("Lockstep".into(), |verdict| format!("{verdict} · Lockstep")));
        });
        Effect::new(move || {
            let theme = if app.theme.get() == Theme::Dark { "dark" } else { "light" };
            document().document_element().map(|root| root.set_attribute("data-theme", theme));
        });
        page(app)
    });
}

fn page(app: App) -> AnyView {
    let has_runs = Memo::new(move |_| app.overview.read().sides.iter().any(|side| side.runs > 0));
    let has_leaderboard = Memo::new(move |_| app.overview.read().has_leaderboard);
    let other_theme = move || if app.theme.get() == Theme::Dark { Theme::Light } else { Theme::Dark };
    let error = move |message: String| {
        view! {
            <p class="error" role="alert">
                <span>{answer::sentence(&message)}</span>
                <button class="quiet" aria-label="Dismiss" on:click=move |_| app.error.set(None)>"×"</button>
            </p>
        }
    };
    let side_colors = move || {
        (0..app.overview.read().sides.len().max(COLORS))
            .map(|side| format!("--side-{side}:{};", app.theme.get().line(side).css()))
            .collect::<String>()
    };
    view! {
        <div class="page" class:empty=move || !has_runs.get() style=side_colors>
            <header>
                <h1>"Lockstep"</h1>
                <div class="choices">{move || has_runs.get().then(|| controls::of_comparison(app))}</div>
                <button class="quiet" on:click=move |_| {
                    let theme = other_theme();
                    app.state.write().theme = Some(theme);
                }>{move || if other_theme() == Theme::Dark { "Dark theme" } else { "Light theme" }}</button>
            </header>
            <main>
                {move || app.error.get().map(error)}
                {move || (!has_runs.get() && !app.following.get()).then(introduction)}
                {move || (!has_runs.get() && app.following.get()).then(|| view! { <p class="introduction">"Waiting for the first points."</p> })}
                {move || sides::studies(app)}
                {move || has_leaderboard.get().then(|| leaderboard::leaderboard(app))}
                {sides::sides(app)}
                {move || if has_runs.get() { (answer::answer(app), evidence(app)).into_any() } else { formats() }}
            </main>
            <footer data-renderer=move || app.renderer.get()>
                "Your files stay in this browser."
                {move || Some(app.renderer.get()).filter(|name| !name.is_empty()).map(|name| format!(" Drawn with {name}."))}
            </footer>
        </div>
    }
    .into_any()
}

fn introduction() -> AnyView {
    view! {
        <section class="introduction">
            <h2>"Did your change break learning?"</h2>
            <p>
                "Give Lockstep the runs from before and after it. It says whether they are identical, where they first "
                "part, or whether the new ones are really worse, and it checks the seeds as it goes."
            </p>
        </section>
    }
    .into_any()
}

fn formats() -> AnyView {
    // A report in one file has no neighbours to fetch.
    let served = document().get_element_by_id(loading::EMBEDDED_SNAPSHOT).is_none();
    view! {
        <section class="introduction">
            {served.then(|| view! { <p><a class="button" href=EXAMPLE>"Open an example: PPO on CartPole"</a></p> })}
            <p class="muted">
                "Reads Lockstep bundles, TensorBoard event files, and the CSV and JSON logs of Stable-Baselines3, "
                "RLlib, Spinning Up and Coach: loose, zipped or in folders."
            </p>
        </section>
    }
    .into_any()
}

fn evidence(app: App) -> AnyView {
    const TABS: [(Tab, &str); 7] = [
        (Tab::Curves, "Curves"),
        (Tab::Tasks, "Tasks"),
        (Tab::Scores, "Scores"),
        (Tab::Runs, "Runs"),
        (Tab::Seeds, "Seeds"),
        (Tab::Config, "Config"),
        (Tab::Rows, "Divergence"),
    ];
    let offered = move |tab: Tab| {
        let overview = app.overview.read();
        match (tab, overview.comparison()) {
            (Tab::Curves | Tab::Runs | Tab::Config, _) => true,
            (Tab::Tasks, _) => overview.has_task_maps,
            (Tab::Rows, Some(comparison)) => comparison.first_divergence.is_some(),
            (_, comparison) => comparison.is_some(),
        }
    };
    let chosen = app.part(|state: &State| state.tab);
    let open = Memo::new(move |_| Some(chosen.get()).filter(|&tab| offered(tab)).unwrap_or_default());
    let button = move |(tab, name): (Tab, &'static str)| {
        view! {
            <button
                hidden=move || !offered(tab)
                aria-pressed=move || (open.get() == tab).to_string()
                on:click=move |_| app.state.write().open(tab)
            >
                {name}
            </button>
        }
    };
    view! {
        <nav class="tabs" id="evidence" aria-label="Evidence">{TABS.map(button)}</nav>
        {move || match open.get() {
            Tab::Curves => untrack(|| curves::curves(app)),
            Tab::Scores => untrack(|| scores::scores(app)),
            Tab::Tasks => tasks::tasks(app),
            Tab::Runs => tables::runs(app),
            Tab::Seeds => tables::seeds(app),
            Tab::Config => tables::config(app),
            Tab::Rows => tables::rows(app),
        }}
    }
    .into_any()
}
