//! Statistics on slices of finite numbers.
//!
//! Only IEEE arithmetic and the `libm` crate are used, in a fixed order, so every platform gets the same bits.
//! The summary of an empty slice is NaN.

mod curves;
mod permutation;
mod resampling;
mod student;
#[cfg(test)]
mod tests;
mod welch;

pub use curves::{Aggregate, Band, Center, Curve, aggregate, difference};
pub use permutation::compute_adjusted_p_values;
pub use resampling::{Random, iqm_interval, probability_of_improvement, separated};
pub use student::t_quantile;
pub use welch::Uncertain;

/// Summed about the first value, so that the mean of equal values is exactly that value.
pub fn mean(values: &[f64]) -> f64 {
    let origin = values.first().copied().filter(|first| first.is_finite()).unwrap_or(0.0);
    origin + values.iter().map(|value| value - origin).sum::<f64>() / values.len() as f64
}

/// The sample variance, or zero for one value.
pub fn variance(values: &[f64]) -> f64 {
    let center = mean(values);
    let squares: f64 = values.iter().map(|value| (value - center) * (value - center)).sum();
    squares / if values.len() == 1 { 1.0 } else { (values.len() as f64 - 1.0).max(0.0) }
}

/// The sample standard deviation.
pub fn deviation(values: &[f64]) -> f64 {
    libm::sqrt(variance(values))
}

/// Reorders the values.
pub fn median(values: &mut [f64]) -> f64 {
    quantile(values, 0.5)
}

/// Linear between the two nearest ranks, as NumPy's default. Reorders the values.
pub fn quantile(values: &mut [f64], share: f64) -> f64 {
    let Some(last) = values.len().checked_sub(1) else { return f64::NAN };
    let rank = share.clamp(0.0, 1.0) * last as f64;
    let (_, &mut low, above) = values.select_nth_unstable_by(rank as usize, f64::total_cmp);
    let weight = rank - libm::floor(rank);
    let high = above.iter().copied().fold(f64::INFINITY, f64::min);
    if weight == 0.0 || low == high { low } else { low * (1.0 - weight) + high * weight }
}

/// The interquartile mean: the mean without the lowest and the highest quarter, rounded down. Reorders the values.
pub fn iqm(values: &mut [f64]) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    let cut = values.len() / 4;
    mean(&values[cut..values.len() - cut])
}
