//! The statistics of a series that a comparison needs and that downsampling does not preserve.

use serde::{Deserialize, Serialize};

use crate::series::Series;

/// The largest magnitude that a value contributes to [`SeriesSummary::sum`], which keeps the sum finite.
const MAX_TERM: f64 = 1e100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SeriesSummary {
    pub point_count: usize,
    /// The sum of the finite values.
    pub sum: f64,
    /// The longest step interval is over 1.5 times the shortest, as when each episode logs one point.
    pub is_irregular: bool,
    /// NaN values between two other values.
    pub interior_nan_count: usize,
    /// The most consecutive ones of those.
    pub longest_nan_gap: usize,
    /// NaN values after the last other value, or all of them if there is no other value.
    pub trailing_nan_count: usize,
}

impl SeriesSummary {
    pub fn new(series: &Series) -> Self {
        let mut summary = Self { point_count: series.len(), ..Self::default() };
        let mut has_started = false;
        for &value in &series.values {
            if value.is_nan() {
                summary.trailing_nan_count += 1;
                continue;
            }
            let gap_length = std::mem::take(&mut summary.trailing_nan_count);
            if has_started {
                summary.interior_nan_count += gap_length;
                summary.longest_nan_gap = summary.longest_nan_gap.max(gap_length);
            }
            has_started = true;
            if value.is_finite() {
                summary.sum += value.clamp(-MAX_TERM, MAX_TERM);
            }
        }
        // A first row at step 0 and a last one at the budget need not keep a fixed interval.
        let interior_steps = series.steps.get(1..series.len().saturating_sub(1)).unwrap_or_default();
        let intervals = interior_steps.windows(2).map(|pair| pair[1].abs_diff(pair[0]));
        let (shortest, longest) = intervals
            .fold((u64::MAX, 0), |(shortest, longest), interval| (interval.min(shortest), interval.max(longest)));
        summary.is_irregular = longest as f64 > 1.5 * shortest as f64;
        summary
    }
}
