//! Losses as pure functions on slices. Each returns a mean over rows, and writes that mean's gradient for each row.

use super::distribution::log_sum_exp;
use crate::numerics::maths;

pub struct Surrogate {
    pub loss: f32,
    /// An unbiased estimate of KL(old ‖ new): the mean of `ρ − 1 − ln ρ`.
    pub kl: f32,
    /// The share of rows whose ratio is outside the clip range.
    pub clip_fraction: f32,
}

/// PPO's objective, negated: `−min(ρ A, clamp(ρ, 1 ± clip) A)` with `ρ = exp(log_prob − old_log_prob)`.
pub fn clipped_surrogate(
    log_probs: &[f32],
    old_log_probs: &[f32],
    advantages: &[f32],
    clip: f32,
    gradients: &mut [f32],
) -> Surrogate {
    let share = 1.0 / gradients.len() as f32;
    let (mut loss, mut kl, mut outside) = (0.0, 0.0, 0.0);
    let log_ratios = || log_probs.iter().zip(old_log_probs).map(|(new, old)| new - old);
    // Apart from the sums, whose order is fixed, this vectorises.
    gradients.iter_mut().zip(log_ratios()).for_each(|(ratio, log_ratio)| *ratio = maths::exp(log_ratio));
    for (row, (gradient, log_ratio)) in gradients.iter_mut().zip(log_ratios()).enumerate() {
        let ratio = *gradient;
        let free = ratio * advantages[row];
        let held = ratio.clamp(1.0 - clip, 1.0 + clip) * advantages[row];
        let (gain, slope) = if held < free { (held, 0.0) } else { (free, free) };
        *gradient = -share * slope;
        loss -= gain;
        kl += (ratio - 1.0) - log_ratio;
        outside += f32::from((ratio - 1.0).abs() > clip);
    }
    Surrogate { loss: share * loss, kl: share * kl, clip_fraction: share * outside }
}

/// Mean squared error. With `clip`, a row takes the worse of its own error and that of a value held within `clip` of
/// the old one, so that moving further in one round earns nothing.
pub fn value_error(
    values: &[f32],
    old_values: &[f32],
    targets: &[f32],
    clip: Option<f32>,
    gradients: &mut [f32],
) -> f32 {
    let share = 1.0 / gradients.len() as f32;
    let mut loss = 0.0;
    for (row, gradient) in gradients.iter_mut().enumerate() {
        let error = values[row] - targets[row];
        let moved = values[row] - old_values[row];
        let held =
            clip.filter(|&clip| moved.abs() > clip).map(|clip| old_values[row] + clip.copysign(moved) - targets[row]);
        let (worse, slope) = match held {
            Some(held) if held.abs() > error.abs() => (held, 0.0),
            _ => (error, 2.0 * error),
        };
        *gradient = share * slope;
        loss += worse * worse;
    }
    share * loss
}

/// `e² / 2` for errors within `knee`, and growing at that slope beyond. Each row counts by its weight.
pub fn huber(errors: &[f32], weights: &[f32], knee: f32, gradients: &mut [f32]) -> f32 {
    let share = 1.0 / gradients.len() as f32;
    let mut loss = 0.0;
    for ((error, weight), gradient) in errors.iter().zip(weights).zip(gradients) {
        let slope = error.clamp(-knee, knee);
        *gradient = share * weight * slope;
        loss += weight * slope * (error - 0.5 * slope);
    }
    share * loss
}

/// `−min(first, second)`, with its gradient for each.
pub fn negated_minimum(first: &[f32], second: &[f32]) -> (f32, [Vec<f32>; 2]) {
    let share = 1.0 / first.len() as f32;
    let (mut loss, mut gradients) = (0.0, [vec![0.0; first.len()], vec![0.0; first.len()]]);
    for (row, (&first, &second)) in first.iter().zip(second).enumerate() {
        let lesser = usize::from(second < first);
        gradients[lesser][row] = -share;
        loss -= [first, second][lesser];
    }
    (share * loss, gradients)
}

/// CQL's penalty: `ln Σ exp(T Q(aᵢ) − ln p(aᵢ)) / T − Q(a)`, a soft maximum over actions by importance sampling, less the
/// value of the recorded action. A state's values are that of `a`, then those of the `aᵢ`, which were drawn from `p`.
pub fn conservative_gap(values: &[f32], log_densities: &[f32], sharpness: f32, gradients: &mut [f32]) -> f32 {
    let states = values.len() - log_densities.len();
    let (share, samples) = (1.0 / states as f32, log_densities.len() / states);
    let rows = values.chunks_exact(samples + 1).zip(gradients.chunks_exact_mut(samples + 1));
    let mut loss = 0.0;
    for ((values, gradients), log_densities) in rows.zip(log_densities.chunks_exact(samples)) {
        let logits = &mut gradients[1..];
        logits.iter_mut().enumerate().for_each(|(at, logit)| *logit = sharpness * values[1 + at] - log_densities[at]);
        let log_total = log_sum_exp(logits);
        logits.iter_mut().for_each(|logit| *logit = share * negligible_as_zero(*logit - log_total));
        gradients[0] = -share;
        loss += log_total / sharpness - values[0];
    }
    share * loss
}

/// `exp`, without the results so small that their products would be subnormal, which is many times slower.
fn negligible_as_zero(log: f32) -> f32 {
    if log < -30.0 { 0.0 } else { maths::exp(log) }
}

/// Turns rows of advantages into action values: `Q = V + A − mean A`.
pub fn join_dueling(advantages: &mut [f32], state_values: &[f32]) {
    let choices = advantages.len() / state_values.len();
    for (row, value) in advantages.chunks_exact_mut(choices).zip(state_values) {
        let shift = value - row.iter().sum::<f32>() / choices as f32;
        row.iter_mut().for_each(|advantage| *advantage += shift);
    }
}

/// Turns the gradient for action values into that for advantages, and returns that for state values.
pub fn split_dueling(gradients: &mut [f32], choices: usize) -> Vec<f32> {
    let split = |row: &mut [f32]| {
        let total: f32 = row.iter().sum();
        row.iter_mut().for_each(|gradient| *gradient -= total / choices as f32);
        total
    };
    gradients.chunks_exact_mut(choices).map(split).collect()
}
