//! What the page and the worker say to each other.
//!
//! A message is `[id, JSON, attachment]`, so every number in it is finite. A reply has its request's id, and is a
//! `Result<T, String>` of the type that the request names.

use js_sys::{Array, Uint8Array};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shared::compare::{Comparison, RunResult, Verdict};
use shared::experiment::Trial;
use shared::figure::{Area, Canvas, Reading, Span, Spec};
use shared::finding::Finding;
use shared::load::Problem;
use shared::run::{Seeding, Status};
use shared::text::{number, steps};
use wasm_bindgen::prelude::*;
use web_sys::{ImageBitmap, MessageEvent};

use crate::browser;

/// The id of a message that answers no request, and says how far the oldest `Load` has got, from 0 to 1.
pub const PROGRESS: u32 = 0;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Makes the attached list of files a group, in place of any that has this index.
    Load {
        study: usize,
        group: usize,
    },
    Remove {
        study: usize,
        group: usize,
    },
    /// Replaces everything with the attached snapshot.
    Open,
    /// Replies with an [`Overview`]. The requests below are about the latest selection.
    Select(Selection),
    /// Replies with a [`Frame`].
    Draw(Spec, Canvas),
    /// Replies with the chart's [`Readout`]s at this x.
    Read(Spec, f64),
    /// Replies with the [`Excerpt`] of this pair, or of the first to diverge.
    Excerpt(Option<usize>),
    /// Replies with the [`Board`] of an experiment.
    Leaderboard,
    /// Replies with the `TaskMaps`, with the layers of this side's run.
    TaskMaps(Option<(usize, String)>),
    /// Attaches an SVG file to its reply.
    Figure(Spec, Canvas),
    /// Attaches a CSV file of one series, or of all, to its reply.
    Table(Option<String>),
}

/// What is compared with what, and how.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub study: usize,
    /// Pools the study's runs and splits them by this setting.
    pub group_by: Option<String>,
    /// The two trials that stand for an experiment.
    pub trials: Option<[String; 2]>,
    pub baseline: usize,
    pub new: usize,
    pub metric: Option<String>,
    pub margin: Option<f64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Overview {
    /// Empty unless there are several.
    pub studies: Vec<StudySummary>,
    /// The baseline, the new side, then any further candidates; the index is the side's colour.
    pub sides: Vec<SideSummary>,
    /// None until both sides have runs.
    pub comparison: Option<Result<Comparison, String>>,
    /// What the readers noticed, while there is no comparison to pass it on.
    pub findings: Vec<Finding>,
    pub series: Vec<SeriesSummary>,
    /// What `trainer check` had to say beside the verdict, and the last output of a run at fault.
    pub remarks: Vec<String>,
    pub output: String,
    /// The series that best shows the verdict.
    pub headline: Option<String>,
    /// Whether the sides are two trials of one experiment.
    pub has_leaderboard: bool,
    /// Whether the runs train several tasks at once.
    pub has_task_maps: bool,
    /// The settings that split the runs into a few groups.
    pub group_keys: Vec<String>,
    pub runs: Vec<RunSummary>,
    /// Some settings that differ between the runs, with a value for each of `runs`.
    pub varying: Vec<(String, Vec<Option<serde_json::Value>>)>,
    /// The settings on which every run agrees.
    pub common_config: Vec<(String, String)>,
}

impl Overview {
    pub fn comparison(&self) -> Option<&Comparison> {
        self.comparison.as_ref()?.as_ref().ok()
    }
}

#[derive(Serialize, Deserialize)]
pub struct StudySummary {
    pub name: String,
    pub verdict: Option<Verdict>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SideSummary {
    pub group: usize,
    pub name: String,
    pub runs: usize,
    pub errors: Vec<Problem>,
    pub skipped: Vec<Problem>,
    /// Against the baseline.
    pub verdict: Option<Verdict>,
}

#[derive(Serialize, Deserialize)]
pub struct SeriesSummary {
    pub name: String,
    pub timing: bool,
}

#[derive(Serialize, Deserialize)]
pub struct RunSummary {
    pub side: usize,
    /// Its line's place in the palette.
    pub color: usize,
    pub name: String,
    pub status: Status,
    pub seeding: Seeding,
    pub last_step: Option<i64>,
    /// The last value of the headline series.
    pub final_value: Option<f64>,
    /// None without a comparison.
    pub result: Option<RunResult>,
}

#[derive(Serialize, Deserialize)]
pub struct Board {
    pub name: String,
    pub group: usize,
    pub objective: String,
    pub lower_is_better: bool,
    /// The searched settings.
    pub keys: Vec<String>,
    pub metrics: Vec<String>,
    /// Each trial, with a value for each of `metrics` that is defined.
    pub rows: Vec<(Trial, Vec<Option<f64>>)>,
}

/// A drawn chart. Attached is a bitmap of its shapes or, with no GPU, the whole of it as SVG. That is a string of the
/// browser's own, which the page can show without copying it in and out of its module.
#[derive(Serialize, Deserialize)]
pub struct Frame {
    pub renderer: String,
    /// The SVG that goes over a bitmap.
    pub labels: String,
    pub geometry: Geometry,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Geometry {
    pub plot: Area,
    pub extent: Span,
    pub window: Span,
}

/// A line's point under the crosshair, in words, since it may be NaN.
#[derive(Serialize, Deserialize)]
pub struct Readout {
    pub color: usize,
    pub label: String,
    pub value: String,
    pub x: String,
    pub detail: String,
}

impl From<Reading> for Readout {
    fn from(Reading { label, color, x, value, band, runs }: Reading) -> Self {
        let band = band.map(|(low, high)| format!("{} to {}", number(low), number(high)));
        let detail: Vec<_> = band.into_iter().chain(runs.map(|runs| format!("n = {}", steps(runs.into())))).collect();
        Self { color, label, value: number(value), x: number(x), detail: detail.join(", ") }
    }
}

/// The rows of two runs around the step where they part.
#[derive(Serialize, Deserialize)]
pub struct Excerpt {
    pub runs: [String; 2],
    pub step: i64,
    /// Those that part at `step` come first.
    pub series: Vec<String>,
    /// A step, and for each series both runs' values in full; empty where a run has no point.
    pub rows: Vec<(i64, Vec<[String; 2]>)>,
}

pub fn encode(content: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(content).expect("messages hold only plain data")
}

pub fn decode<T: DeserializeOwned>(content: &Uint8Array) -> Result<T, String> {
    serde_json::from_slice(&content.to_vec()).map_err(|why| format!("The viewer cannot show this ({why})."))
}

pub fn send(id: u32, content: &[u8], attachment: &JsValue) {
    let moved = if attachment.is_instance_of::<ImageBitmap>() { Array::of1(attachment) } else { Array::new() };
    browser::port().post(&Array::of3(&id.into(), &Uint8Array::from(content), attachment), &moved);
}

pub fn listen(mut listener: impl FnMut(u32, Uint8Array, JsValue) + 'static) {
    let unpack = move |event: MessageEvent| {
        let parts: Array = event.data().unchecked_into();
        let id = parts.get(0).as_f64().unwrap_or_default() as u32;
        listener(id, parts.get(1).unchecked_into(), parts.get(2));
    };
    browser::port().listen(Closure::<dyn FnMut(_)>::new(unpack).into_js_value().unchecked_ref());
}
