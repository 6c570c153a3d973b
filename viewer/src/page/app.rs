//! The signals that the whole page shares, and what keeps them in step with the URL and the worker.

use std::sync::Arc;
use std::time::Duration;

use leptos::ev;
use leptos::prelude::*;
use leptos::task::spawn_local;
use serde::de::DeserializeOwned;
use shared::compare::Comparison;
use shared::figure::{Mode, Spec, Theme};
use wasm_bindgen::prelude::*;

use super::link;
use super::state::State;
use crate::protocol::{Overview, Request};

/// Browsers limit how often a page may rewrite its URL.
const URL_DELAY: Duration = Duration::from_millis(120);

#[derive(Clone, Copy)]
pub struct App {
    pub state: RwSignal<State>,
    pub overview: RwSignal<Arc<Overview>>,
    /// Notified when the worker's runs have changed.
    pub reloaded: Trigger,
    /// The groups being read, the oldest first, and how far the oldest has got.
    pub loading: RwSignal<Vec<usize>>,
    pub progress: RwSignal<Option<f64>>,
    /// The x under the crosshair of every chart.
    pub crosshair: RwSignal<Option<f64>>,
    pub renderer: RwSignal<String>,
    pub error: RwSignal<Option<String>>,
    /// Whether the runs are being reloaded as they grow.
    pub following: RwSignal<bool>,
    /// How every series is drawn. Zooming leaves it alone, and so costs nothing in the charts that are off screen.
    pub style: Memo<Spec>,
    pub theme: Memo<Theme>,
    pub density: RwSignal<f32>,
}

impl App {
    pub fn new() -> Self {
        let state = RwSignal::new(state_in_url());
        let prefers_dark = prefers_dark();
        let system_theme = move || if prefers_dark.get() { Theme::Dark } else { Theme::Light };
        let mut app = Self {
            state,
            overview: RwSignal::default(),
            reloaded: Trigger::new(),
            loading: RwSignal::default(),
            progress: RwSignal::default(),
            crosshair: RwSignal::default(),
            renderer: RwSignal::default(),
            error: RwSignal::default(),
            following: RwSignal::default(),
            style: Memo::new(|_| Spec::default()),
            theme: Memo::new(move |_| state.read().theme.unwrap_or_else(system_theme)),
            density: RwSignal::new(window().device_pixel_ratio() as f32),
        };
        app.style = Memo::new(move |_| app.current_style());
        window_event_listener(ev::resize, move |_| app.density.set(window().device_pixel_ratio() as f32));
        link::connect(move |share| app.progress.set(Some(share)), move |message| app.start_afresh(message));
        app.follow_url();
        app.follow_selection();
        app
    }

    /// The runs died with the worker.
    fn start_afresh(self, message: String) {
        self.error.set(Some(message));
        // A worker that held nothing may be unable to start at all, and must not be asked again and again.
        if self.overview.read_untracked().sides.iter().any(|side| !side.name.is_empty()) {
            self.overview.set(Arc::default());
            self.reloaded.notify();
        }
    }

    fn follow_url(self) {
        window_event_listener(ev::hashchange, move |_| self.state.set(state_in_url()));
        let write = move || {
            let mut address = window().location().href().unwrap_or_default();
            address.truncate(address.find('#').unwrap_or(address.len()));
            let fragment = self.state.read_untracked().to_fragment();
            let address = if fragment.is_empty() { address } else { format!("{address}#{fragment}") };
            // A sandboxed frame may refuse, and the view works without.
            let _ = window().history().and_then(|past| past.replace_state_with_url(&JsValue::NULL, "", Some(&address)));
        };
        Effect::new(move |pending: Option<Option<TimeoutHandle>>| {
            self.state.track();
            pending.flatten().inspect(|timeout| timeout.clear());
            set_timeout_with_handle(write, URL_DELAY).ok()
        });
    }

    fn follow_selection(self) {
        let selection = self.part(State::selection);
        Effect::new(move || {
            self.reloaded.track();
            let request = Request::Select(selection.get());
            self.attempt(async move { link::ask(request).await.map(|overview| self.overview.set(Arc::new(overview))) });
        });
    }

    /// A part of the state, which changes only when that part does.
    pub fn part<T: PartialEq + Send + Sync + 'static>(self, of: fn(&State) -> T) -> Memo<T> {
        Memo::new(move |_| of(&self.state.read()))
    }

    /// Runs a task, and shows its failure.
    pub fn attempt(self, task: impl Future<Output = Result<(), String>> + 'static) {
        spawn_local(async move {
            if let Err(message) = task.await {
                self.error.set(Some(message));
            }
        });
    }

    /// The worker's reply to a request, which is sent again when it or the runs change.
    pub fn reply_to<T: DeserializeOwned + Send + Sync + 'static>(
        self,
        request: impl Fn() -> Request + 'static,
    ) -> RwSignal<Option<T>> {
        let reply = RwSignal::new(None);
        Effect::new(move || {
            self.overview.track();
            let request = request();
            self.attempt(async move { link::ask(request).await.map(|found| drop(reply.try_set(found))) });
        });
        reply
    }

    /// A view of the comparison, redrawn when it changes.
    pub fn with_comparison(self, view: impl Fn(&Comparison) -> AnyView + Send + 'static) -> AnyView {
        (move || self.overview.get().comparison().map(&view)).into_any()
    }

    /// Shows a series in the large chart.
    pub fn enlarge(self, series: Option<String>) {
        self.state.write().chart = series;
        window().scroll_to_with_x_and_y(0.0, 0.0);
    }

    fn mode(self) -> Mode {
        let sizes: Vec<_> = self.overview.read().sides.iter().map(|side| side.runs).collect();
        self.state.read().mode.unwrap_or(Mode::suited_to(&sizes))
    }

    /// Whose runs are drawn: the chosen task, or else the one that decided the verdict. None to draw them all.
    fn task(self) -> Option<String> {
        self.overview.read().comparison()?.task_to_show(self.state.read().task.as_deref())?.of_runs()
    }

    fn current_style(self) -> Spec {
        let (mode, task, state) = (self.mode(), self.task(), self.state.read());
        let (runs, highlight) = (state.runs.clone(), state.run.clone());
        Spec {
            series: String::new(),
            task,
            runs,
            mode,
            band: state.band,
            x: state.x,
            smoothing: state.smoothing,
            highlight,
        }
    }

    pub fn spec(self, series: String) -> Spec {
        Spec { series, ..self.style.get() }
    }
}

fn state_in_url() -> State {
    State::from_fragment(&window().location().hash().unwrap_or_default())
}

fn prefers_dark() -> RwSignal<bool> {
    let dark = RwSignal::new(false);
    if let Ok(Some(query)) = window().match_media("(prefers-color-scheme: dark)") {
        dark.set(query.matches());
        let asked = query.clone();
        let update = Closure::<dyn Fn()>::new(move || dark.set(asked.matches()));
        query.set_onchange(Some(update.into_js_value().unchecked_ref()));
    }
    dark
}
