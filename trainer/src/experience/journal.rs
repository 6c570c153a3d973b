//! What a run logs.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use shared::series::Series;

use super::fingerprints::Fingerprints;

/// Series under this prefix measure the clock.
const TIMING: &str = "time/";

#[derive(Clone, Serialize, Deserialize)]
struct Mean {
    name: String,
    sum: f64,
    count: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Journal {
    pub series: Vec<Series>,
    pub fingerprints: Fingerprints,
    /// The values recorded since the last row.
    pending: Vec<Mean>,
    /// When the run began, in seconds since 1970.
    began: f64,
    /// Time spent on the run. Wall times count from `began` by this, so a pause before a resume leaves no gap.
    pub seconds: f64,
}

impl Journal {
    pub fn begin() -> Self {
        let began = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        Self { series: Vec::new(), fingerprints: Fingerprints::default(), pending: Vec::new(), began, seconds: 0.0 }
    }

    /// Counts a value toward the mean that the next row shows.
    pub fn record(&mut self, name: &str, value: impl Into<f64>) {
        self.add(name, value.into(), 1);
    }

    fn add(&mut self, name: &str, sum: f64, count: u64) {
        match self.pending.iter_mut().find(|mean| mean.name == name) {
            Some(mean) => (mean.sum, mean.count) = (mean.sum + sum, mean.count.saturating_add(count)),
            None => self.pending.push(Mean { name: name.into(), sum, count }),
        }
    }

    /// Takes all that another worker has recorded.
    pub fn absorb(&mut self, other: &mut Self) {
        other.pending.drain(..).for_each(|mean| self.add(&mean.name, mean.sum, mean.count));
        self.fingerprints.absorb(std::mem::take(&mut other.fingerprints));
    }

    /// Logs the mean of all that was recorded since the last row. What was not recorded gets no point.
    pub fn write_row(&mut self, step: u64) {
        for Mean { name, sum, count } in std::mem::take(&mut self.pending) {
            self.log(&name, step, sum / count as f64);
        }
    }

    pub fn log(&mut self, name: &str, step: u64, value: f64) {
        let index = self.series.iter().position(|series| series.name == name).unwrap_or_else(|| {
            self.series.push(Series { timing: name.starts_with(TIMING), ..Series::new(name) });
            self.series.len() - 1
        });
        self.series[index].push(step as i64, value, self.began + self.seconds);
    }

    /// The last step and value of a series.
    pub fn latest(&self, name: &str) -> Option<(i64, f64)> {
        self.series.iter().find(|series| series.name == name)?.points().next_back()
    }
}
