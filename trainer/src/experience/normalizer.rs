//! Running means and variances, to bring observations and rewards to unit scale.

use serde::{Deserialize, Serialize};

use crate::env::Spaces;
use crate::spec::Training;

/// Normalised values are held within this many deviations.
const LIMIT: f64 = 10.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Normalizer {
    count: f64,
    /// The numbers in a row. Only the first of them may have statistics.
    width: usize,
    pub means: Vec<f64>,
    pub variances: Vec<f64>,
}

impl Normalizer {
    /// It starts as a ten-thousandth of a standard normal sample, so that one row does not give a variance of zero.
    pub fn new(width: usize, first: Option<usize>) -> Self {
        let columns = first.unwrap_or(width).min(width);
        Self { count: 1e-4, width, means: vec![0.0; columns], variances: vec![1.0; columns] }
    }

    pub fn of_observations(spec: &Training, spaces: &Spaces) -> Option<Self> {
        // The first numbers are those of each frame.
        let width = if spec.normalize.first.is_some() { spaces.frame() } else { spaces.observations };
        spec.normalize.observations.then(|| Self::new(width, spec.normalize.first))
    }

    /// The numbers in a row, and how many of them have a mean and a variance.
    pub fn shape(&self) -> [usize; 3] {
        [self.width, self.means.len(), self.variances.len()]
    }

    /// Takes in rows, by Welford's update.
    pub fn observe<T: Copy + Into<f64>>(&mut self, rows: &[T]) {
        for row in rows.chunks_exact(self.width) {
            self.count += 1.0;
            let share = self.count.recip();
            for ((mean, variance), &value) in self.means.iter_mut().zip(&mut self.variances).zip(row) {
                let gap = value.into() - *mean;
                *mean += share * gap;
                *variance = (1.0 - share) * (*variance + share * gap * gap);
            }
        }
    }

    pub fn standardize(&self, rows: &mut [f32]) {
        for (column, (mean, variance)) in self.means.iter().zip(&self.variances).enumerate() {
            let scale = scale(*variance);
            for value in rows[column..].iter_mut().step_by(self.width) {
                *value = ((f64::from(*value) - mean) * scale).clamp(-LIMIT, LIMIT) as f32;
            }
        }
    }

    /// Divides by the deviation of the only column, without the shift, which would change what is worth doing.
    pub fn rescale(&self, reward: f64) -> f64 {
        (reward * scale(self.variances[0])).clamp(-LIMIT, LIMIT)
    }
}

fn scale(variance: f64) -> f64 {
    (variance + 1e-8).sqrt().recip()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_tracks_each_column_and_limits_outliers() {
        let mut normalizer = Normalizer::new(2, None);
        normalizer.observe(&[1.0, -10.0, 2.0, -30.0]);
        normalizer.observe(&[6.0, -20.0]);
        // The columns have means 3 and -20, and variances 14/3 and 200/3.
        let mut rows = [3.0 + (14f32 / 3.0).sqrt(), -20.0, 1000.0, -20.0 - 2.0 * (200f32 / 3.0).sqrt()];
        normalizer.standardize(&mut rows);
        assert!(rows.iter().zip([1.0, 0.0, 10.0, -2.0]).all(|(got, wanted)| (got - wanted).abs() < 1e-3), "{rows:?}");
    }

    #[test]
    fn it_leaves_the_columns_after_the_first_few() {
        let (mut normalizer, mut rows) = (Normalizer::new(2, Some(1)), [1.0, 5.0, 3.0, 7.0]);
        normalizer.observe(&rows);
        normalizer.standardize(&mut rows);
        assert!(rows.iter().zip([-1.0, 5.0, 1.0, 7.0]).all(|(got, wanted)| (got - wanted).abs() < 1e-3), "{rows:?}");
    }
}
