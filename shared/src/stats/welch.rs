//! Means and their sums with standard errors, by Welch and Satterthwaite.

use super::{mean, t_quantile, variance};

/// A weighted sum of the means of independent samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Uncertain {
    pub value: f64,
    /// The square of the standard error.
    pub variance: f64,
    pub freedom: f64,
}

impl Uncertain {
    pub const ZERO: Self = Self { value: 0.0, variance: 0.0, freedom: 1.0 };

    /// The mean of `n` values with the given sample variance.
    pub fn new(value: f64, sample_variance: f64, n: usize) -> Self {
        Self { value, variance: sample_variance / n as f64, freedom: (n as f64 - 1.0).max(1.0) }
    }

    pub fn mean(values: &[f64]) -> Self {
        Self::new(mean(values), variance(values), values.len())
    }

    /// The mean of `new` less that of `baseline`.
    pub fn difference(baseline: &[f64], new: &[f64]) -> Self {
        Self::mean(new).minus(Self::mean(baseline))
    }

    pub fn times(self, factor: f64) -> Self {
        Self { value: self.value * factor, variance: self.variance * factor * factor, ..self }
    }

    pub fn plus(self, other: Self) -> Self {
        let variance = self.variance + other.variance;
        // By shares of the variance, since its square could overflow.
        let weight = |part: Self| (part.variance / variance) * (part.variance / variance) / part.freedom;
        let freedom = if variance > 0.0 { 1.0 / (weight(self) + weight(other)) } else { 1.0 };
        Self { value: self.value + other.value, variance, freedom }
    }

    pub fn minus(self, other: Self) -> Self {
        self.plus(other.times(-1.0))
    }

    pub fn standard_error(self) -> f64 {
        libm::sqrt(self.variance)
    }

    /// The lower and upper bound, each wrong with probability `tail`. With no variance both are the value itself.
    pub fn bounds(self, tail: f64) -> (f64, f64) {
        let reach = if self.variance > 0.0 { t_quantile(tail, self.freedom) * self.standard_error() } else { 0.0 };
        (self.value - reach, self.value + reach)
    }
}
