//! Westfall and Young's max-T permutation test, which holds the family-wise error rate for any distribution of scores.

use std::collections::BTreeMap;

use super::{Random, mean};
use crate::sorting::CollectByInsertion;

const PERMUTATION_COUNT: usize = 1999;

/// For each pair of samples, the adjusted one-sided p-value of "the second has the lower mean".
///
/// The statistic is Student's t. Pairs of equal sizes are permuted alike, which keeps the correlation between scores of
/// the same runs, and is a valid test for independent runs too.
pub fn compute_adjusted_p_values(pairs: &[(Vec<f64>, Vec<f64>)]) -> Vec<f64> {
    let standardized: Vec<Vec<f64>> =
        pairs.iter().map(|(first, second)| standardize([&first[..], second].concat())).collect();
    let get_sizes = |(first, second): &(Vec<f64>, Vec<f64>)| (first.len(), first.len() + second.len());
    let mut orders: BTreeMap<(usize, usize), Vec<usize>> =
        pairs.iter().map(get_sizes).map(|sizes| (sizes, (0..sizes.1).collect())).collect_by_insertion();
    let compute_statistics = |orders: &BTreeMap<(usize, usize), Vec<usize>>| -> Vec<f64> {
        let compute = |(sizes, values): ((usize, usize), &Vec<f64>)| compute_t(values, &orders[&sizes][..sizes.0]);
        pairs.iter().map(get_sizes).zip(&standardized).map(compute).collect()
    };
    let observed = compute_statistics(&orders);
    let mut random = Random(0);
    let mut maxima = Vec::with_capacity(PERMUTATION_COUNT);
    for _ in 0..PERMUTATION_COUNT {
        for (&(first_size, total_size), order) in &mut orders {
            (0..first_size).for_each(|index| order.swap(index, index + random.below(total_size - index)));
        }
        maxima.push(compute_statistics(&orders).into_iter().fold(f64::NEG_INFINITY, f64::max));
    }
    let compute_p_value = |statistic: f64| {
        // The same split summed in another order must count as a tie.
        let extreme_count = maxima.iter().filter(|&&maximum| maximum >= statistic - 1e-4 * statistic.abs()).count();
        (extreme_count + 1) as f64 / (PERMUTATION_COUNT + 1) as f64
    };
    observed.into_iter().map(compute_p_value).collect()
}

/// Scales `values` to a mean of 0 and a sum of squares of 1. Values that differ only by rounding become zeros.
fn standardize(values: Vec<f64>) -> Vec<f64> {
    let center = mean(&values);
    let norm = libm::sqrt(values.iter().map(|value| (value - center) * (value - center)).sum());
    values.iter().map(|value| if norm > 1e-9 * center.abs() { (value - center) / norm } else { 0.0 }).collect()
}

/// `t = r * sqrt((n - 2) / (1 - r^2))`, where `r` is the correlation of `standardized` with being in `first_indices`.
fn compute_t(standardized: &[f64], first_indices: &[usize]) -> f64 {
    let (total_size, first_size) = (standardized.len() as f64, first_indices.len() as f64);
    let sum: f64 = first_indices.iter().map(|&index| standardized[index]).sum();
    let correlation = sum * libm::sqrt(total_size / (first_size * (total_size - first_size)));
    correlation * libm::sqrt((total_size - 2.0) / (1.0 - correlation * correlation).max(1e-9))
}
