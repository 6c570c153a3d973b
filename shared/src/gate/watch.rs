//! Moving-average gates, point by point. Training and the later judgement share this code, so they cannot disagree.

use std::collections::VecDeque;

use super::{Average, Gate, Rule, as_stored};
use crate::series::Series;

/// Lockstep's own series whose rows each average the episodes that ended since the last row, and their running count.
const EPISODE_MEANS: (&str, &str) = ("train/return", "train/episodes");

/// Running counts of training episodes: Lockstep's, Coach's, RLlib's and Stable-Baselines3's.
const EPISODE_COUNTS: [&str; 5] =
    [EPISODE_MEANS.1, "Episode #", "episodes_total", "ray/tune/episodes_total", "time/episodes"];

/// Series with one point for each training episode: a monitor's and CleanRL's.
pub const EPISODE_ROWS: [&str; 2] = ["r", "charts/episodic_return"];

/// Tells a training loop when its stopping gates are met.
///
/// It remembers only how far it has read, so a new one given a resumed run's series answers as the old one would.
#[derive(Clone, Debug)]
pub struct Watch {
    trackers: Vec<Tracker>,
}

impl Watch {
    pub fn new<'a>(gates: impl IntoIterator<Item = &'a Gate>) -> Self {
        let stopping = gates.into_iter().filter_map(|gate| match &gate.rule {
            Rule::Average(average) if average.stop => Some(Tracker::new(average)),
            _ => None,
        });
        Self { trackers: stopping.collect() }
    }

    /// The step by which all stopping gates were met, once there is one. Give it the whole of a run's series, in any
    /// order, after each complete log row; only the points added since the last call are read.
    pub fn stop_step(&mut self, series: &[Series]) -> Option<i64> {
        self.last_of(series, Tracker::met_at)
    }

    /// Likewise, the step by which each stopping gate was either met or out of budget. A command whose own budget is
    /// not known has no reason to go on from there.
    pub fn decided_step(&mut self, series: &[Series]) -> Option<i64> {
        self.last_of(series, |tracker| tracker.met_at().or(tracker.spent_at))
    }

    fn last_of(&mut self, series: &[Series], step: impl Fn(&Tracker) -> Option<i64>) -> Option<i64> {
        self.trackers.iter_mut().for_each(|tracker| tracker.read(series));
        self.trackers.iter().try_fold(None, |latest, tracker| Some(latest.max(Some(step(tracker)?))))?
    }

    pub fn is_empty(&self) -> bool {
        self.trackers.is_empty()
    }

    pub fn should_stop(&mut self, series: &[Series]) -> bool {
        self.stop_step(series).is_some()
    }
}

#[derive(Clone, Debug)]
pub(super) struct Tracker {
    gate: Average,
    points_read: usize,
    /// The count of episodes at the last point read.
    episodes: f64,
    window: Window,
    /// The step and value of the best full window so far. Reading ends at the first that meets the gate.
    pub best: Option<(i64, f64)>,
    pub met: bool,
    /// The step of the first point beyond the budget.
    spent_at: Option<i64>,
    /// The budget is in episodes, and the logs do not count them.
    pub lacks_episodes: bool,
}

impl Tracker {
    pub fn new(gate: &Average) -> Self {
        let (gate, window) = (gate.clone(), Window::default());
        Self {
            gate,
            points_read: 0,
            episodes: 0.0,
            window,
            best: None,
            met: false,
            spent_at: None,
            lacks_episodes: false,
        }
    }

    fn met_at(&self) -> Option<i64> {
        self.best.filter(|_| self.met).map(|(step, _)| step)
    }

    pub fn read(&mut self, all: &[Series]) {
        let find = |name: &str| all.iter().find(|series| series.name == name);
        let Some(series) = find(&self.gate.series) else { return };
        let counter = Counter::new(series, find);
        self.lacks_episodes = self.gate.within_episodes.is_some() && counter.is_none();
        let weighted = series.name == EPISODE_MEANS.0 && find(EPISODE_MEANS.1).is_some();
        let sign = if self.gate.falling { -1.0 } else { 1.0 };
        let threshold = as_stored(self.gate.threshold, series.precision);

        while !self.met && !self.lacks_episodes {
            let index = self.points_read;
            let (Some(&step), Some(&value)) = (series.steps.get(index), series.values.get(index)) else { return };
            let episodes = counter.as_ref().map_or(0.0, |counter| counter.at(index, step));
            if self.gate.within_steps.is_some_and(|budget| step > budget)
                || self.gate.within_episodes.is_some_and(|budget| episodes > f64::from(budget))
            {
                self.spent_at = Some(step);
                return;
            }
            let weight = if weighted { episodes - self.episodes } else { 1.0 };
            (self.points_read, self.episodes) = (index + 1, episodes);
            if let Some(average) = self.window.push(value, weight, f64::from(self.gate.window)) {
                // Ten times 0.1 must reach 0.1, though their sum rounds to just under 1.
                self.met = sign * (average - threshold) >= -1e-12 * threshold.abs();
                if self.best.is_none_or(|(_, best)| sign * average > sign * best) {
                    self.best = Some((step, average));
                }
            }
        }
    }
}

/// How many training episodes have ended by a point of the gate's series.
enum Counter<'a> {
    /// That series has a point for each.
    Own,
    Count(&'a Series),
    Rows(&'a Series),
}

impl<'a> Counter<'a> {
    fn new(series: &Series, find: impl Fn(&str) -> Option<&'a Series>) -> Option<Self> {
        if EPISODE_ROWS.contains(&series.name.as_str()) {
            return Some(Self::Own);
        }
        let rows = || EPISODE_ROWS.into_iter().find_map(&find).map(Self::Rows);
        EPISODE_COUNTS.into_iter().find_map(&find).map(Self::Count).or_else(rows)
    }

    fn at(&self, index: usize, step: i64) -> f64 {
        let passed = |series: &Series| series.steps.partition_point(|&other| other <= step);
        match self {
            Self::Own => index as f64 + 1.0,
            Self::Count(counts) => counts.values.iter().take(passed(counts)).next_back().copied().unwrap_or(0.0),
            Self::Rows(rows) => passed(rows) as f64,
        }
    }
}

/// The fewest latest points whose weights fill the window.
///
/// It is a queue of two stacks, each with its own sum, so that nothing is ever subtracted: a huge value that has left
/// the window leaves no rounding error behind.
#[derive(Clone, Debug, Default)]
struct Window {
    weights: VecDeque<f64>,
    weight: f64,
    /// The sums of the older points' terms, each over itself and all newer ones of this stack; the oldest is on top.
    older_sums: Vec<f64>,
    newer_terms: Vec<f64>,
    newer_sum: f64,
}

impl Window {
    /// The weighted mean, once the window is full. A value that is not finite empties it.
    fn push(&mut self, value: f64, weight: f64, size: f64) -> Option<f64> {
        if weight <= 0.0 {
            return None;
        }
        if !(value * weight).is_finite() {
            *self = Self::default();
            return None;
        }
        self.weights.push_back(weight);
        self.weight += weight;
        self.newer_terms.push(value * weight);
        self.newer_sum += value * weight;
        while let Some(oldest) = self.weights.front().copied().filter(|oldest| self.weight - oldest >= size) {
            self.weights.pop_front();
            self.weight -= oldest;
            if self.older_sums.is_empty() {
                let mut sum = 0.0;
                self.older_sums.extend(self.newer_terms.drain(..).rev().map(|term| {
                    sum += term;
                    sum
                }));
                self.newer_sum = 0.0;
            }
            self.older_sums.pop();
        }
        let mean = (self.older_sums.last().unwrap_or(&0.0) + self.newer_sum) / self.weight;
        (self.weight >= size && mean.is_finite()).then_some(mean)
    }
}
