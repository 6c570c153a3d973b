//! All that the user can choose, kept in the URL's fragment so that a link shows the same view.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use shared::figure::{Mode, Span, Theme, XAxis};
use shared::stats::Band;
use shared::text::setting;
use web_sys::UrlSearchParams;

use crate::protocol::Selection;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tab {
    #[default]
    Curves,
    Tasks,
    Scores,
    Runs,
    Seeds,
    Config,
    Rows,
}

/// Each field is one parameter of the fragment. None leaves a choice to the data or to the browser.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub study: usize,
    pub group_by: Option<String>,
    /// The baseline and the new side among the trials of an experiment.
    pub trials: Option<[String; 2]>,
    /// Each narrowed axis of the parallel coordinates, with the heights that it keeps.
    pub ranges: Vec<(String, f64, f64)>,
    pub baseline: Option<usize>,
    pub new: Option<usize>,
    pub metric: Option<String>,
    pub margin: Option<f64>,
    pub task: Option<String>,
    pub tab: Tab,
    /// The series of the large chart.
    pub chart: Option<String>,
    pub search: String,
    /// A search for the runs to draw. The verdict is of them all.
    pub runs: String,
    pub mode: Option<Mode>,
    pub band: Option<Band>,
    pub x: XAxis,
    pub log: bool,
    pub smoothing: f64,
    pub from: Option<f64>,
    pub to: Option<f64>,
    /// The side and name of a run to draw above the others.
    pub run: Option<(usize, String)>,
    /// The pair whose rows are shown.
    pub pair: Option<usize>,
    /// The column that the open tab's table is sorted by.
    pub sort: Option<String>,
    pub descending: bool,
    pub theme: Option<Theme>,
}

impl State {
    pub fn selection(&self) -> Selection {
        Selection {
            study: self.study,
            group_by: self.group_by.clone(),
            trials: self.trials.clone(),
            baseline: self.baseline.unwrap_or(0),
            new: self.new.unwrap_or(1),
            metric: self.metric.clone(),
            margin: self.margin,
        }
    }

    pub fn set_sides(&mut self, baseline: usize, new: usize) {
        (self.baseline, self.new) = ((baseline != 0).then_some(baseline), (new != 1).then_some(new));
        (self.run, self.pair) = (None, None);
    }

    pub fn regroup(&mut self, key: Option<String>) {
        self.group_by = key;
        self.set_sides(0, 1);
    }

    pub fn choose_task(&mut self, task: Option<String>) {
        (self.task, self.chart) = (task, None);
    }

    pub fn open(&mut self, tab: Tab) {
        (self.tab, self.sort, self.descending) = (tab, None, false);
    }

    pub fn window(&self) -> Option<Span> {
        Some(Span { from: self.from?, to: self.to? })
    }

    pub fn set_window(&mut self, window: Option<Span>) {
        (self.from, self.to) = window.map(|window| (window.from, window.to)).unzip();
    }

    /// A parameter that does not fit its field is ignored, and the rest still apply.
    pub fn from_fragment(fragment: &str) -> Self {
        let mut state = Self::default();
        let Ok(parameters) = UrlSearchParams::new_with_str(fragment.trim_start_matches('#')) else { return state };
        for key in state.fields().keys() {
            let Some(text) = parameters.get(key) else { continue };
            let with = |value: Value| {
                let mut fields = state.fields();
                fields.insert(key.clone(), value);
                serde_json::from_value(Value::Object(fields)).ok()
            };
            state = with(text.clone().into()).or_else(|| with(text.parse().ok()?)).unwrap_or(state);
        }
        state
    }

    pub fn to_fragment(&self) -> String {
        let Ok(parameters) = UrlSearchParams::new() else { return String::new() };
        let defaults = Self::default().fields();
        for (key, value) in self.fields().into_iter().filter(|(key, value)| defaults[key] != *value) {
            parameters.set(&key, &setting(&value));
        }
        parameters.to_string().into()
    }

    fn fields(&self) -> serde_json::Map<String, Value> {
        match serde_json::to_value(self) {
            Ok(Value::Object(fields)) => fields,
            _ => unreachable!("a struct is an object"),
        }
    }
}
