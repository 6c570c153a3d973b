//! Where a series' points lie along the x axis.

use serde::{Deserialize, Serialize};

use crate::gate::EPISODE_ROWS;
use crate::run::Run;
use crate::series::Series;

/// The last part of the names under which tools log how many episodes have ended, in lower case.
const EPISODE_COUNTERS: [&str; 5] = ["episodes", "episodes_total", "episode #", "episode", "num_episodes_lifetime"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum XAxis {
    #[default]
    Step,
    Episode,
    /// Seconds since the run's first point.
    Time,
}

impl XAxis {
    pub fn label(self) -> &'static str {
        match self {
            Self::Step => "step",
            Self::Episode => "episode",
            Self::Time => "seconds",
        }
    }

    /// One place for each point, never falling; none if the run does not record this axis.
    pub(super) fn places(self, run: &Run, series: &Series) -> Option<Vec<f64>> {
        match self {
            Self::Step => Some(series.steps.iter().map(|&step| step as f64).collect()),
            Self::Episode => episodes(run, series),
            Self::Time if series.wall_times.is_empty() => None,
            Self::Time => {
                let firsts = run.series.iter().filter_map(|series| series.wall_times.first());
                let start = firsts.fold(f64::INFINITY, |start, &time| start.min(time));
                Some(never_falling(series.wall_times.iter().map(|time| time - start)))
            }
        }
    }
}

fn episodes(run: &Run, series: &Series) -> Option<Vec<f64>> {
    let points_up_to = |other: &Series, step: i64| other.steps.partition_point(|&at| at <= step);
    let is_counter = |other: &&Series| {
        let last_part = other.name.rsplit('/').next().unwrap_or_default();
        EPISODE_COUNTERS.iter().any(|name| name.eq_ignore_ascii_case(last_part)) && other.values.is_sorted()
    };
    // An evaluation's count of episodes may be a constant, so the counter is the one that gets furthest.
    let reach = |counter: &Series| counter.values.last().copied().unwrap_or_default();
    if let Some(counter) = run.series.iter().filter(is_counter).max_by(|a, b| reach(a).total_cmp(&reach(b))) {
        if counter.steps == series.steps {
            return Some(never_falling(counter.values.iter().copied()));
        }
        let count_at = |&step: &i64| counter.values[..points_up_to(counter, step)].last().copied().unwrap_or_default();
        return Some(never_falling(series.steps.iter().map(count_at)));
    }
    let ends = EPISODE_ROWS.iter().find_map(|name| run.series(name))?;
    Some(series.steps.iter().map(|&step| points_up_to(ends, step) as f64).collect())
}

/// Clocks get set back, and a resumed run may count again from an earlier place.
fn never_falling(places: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut furthest = 0.0;
    let advance = |place: f64| {
        if place.is_finite() && place > furthest {
            furthest = place;
        }
        furthest
    };
    places.map(advance).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(axis: XAxis, series: Vec<Series>) -> Option<Vec<f64>> {
        let run = Run { series, ..Run::default() };
        axis.places(&run, &run.series[0])
    }

    #[test]
    fn episodes_come_from_a_counter_or_from_a_series_of_episodes() {
        let loss = Series::from_points("loss", [(5, 0.1), (20, 0.2), (35, 0.3)]);
        let ends = [(10, 4.0), (20, 9.0), (30, 11.0)];
        let with = |name| places(XAxis::Episode, vec![loss.clone(), Series::from_points(name, ends)]);
        assert_eq!(with("time/episodes"), Some(vec![0.0, 9.0, 11.0]));
        assert_eq!(with("r"), Some(vec![0.0, 2.0, 3.0]));
        assert_eq!(with("reward"), None);
    }

    #[test]
    fn time_starts_with_the_run_and_never_falls() {
        let mut loss = Series::new("loss");
        assert_eq!(places(XAxis::Time, vec![loss.clone()]), None);
        for (step, time) in [(1, 100.0), (2, 103.0), (3, 101.0), (4, f64::NAN), (5, 104.5)] {
            loss.push(step, 0.0, time);
        }
        assert_eq!(places(XAxis::Time, vec![loss]), Some(vec![0.0, 3.0, 3.0, 3.0, 4.5]));
    }
}
