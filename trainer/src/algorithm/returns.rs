//! Targets worked out from rewards and values.

use crate::env::Ending;

/// Steps of several environments: entry `t * environments + e` is step `t` of environment `e`.
pub struct Steps<'a> {
    pub environments: usize,
    pub rewards: &'a [f32],
    pub endings: &'a [Ending],
    /// Of the state that each step began in.
    pub values: &'a [f32],
    /// Of the state that each step led to, before any reset.
    pub next_values: &'a [f32],
}

/// Generalised advantage estimation (Schulman et al., 2016):
///
/// `δₜ = rₜ + γ V(sₜ₊₁) − V(sₜ)` and `Aₜ = δₜ + γ λ Aₜ₊₁`.
///
/// Termination drops `V(sₜ₊₁)`. A time limit keeps it, but like termination it drops `Aₜ₊₁`, which is another episode's.
pub fn advantages(steps: &Steps, gamma: f32, lambda: f32, advantages: &mut [f32]) {
    for at in (0..advantages.len()).rev() {
        let later = advantages.get(at + steps.environments).copied().unwrap_or(0.0);
        let future = match steps.endings[at] {
            Ending::Continues => steps.next_values[at] + lambda * later,
            Ending::Truncated => steps.next_values[at],
            Ending::Terminated => 0.0,
        };
        advantages[at] = steps.rewards[at] + gamma * future - steps.values[at];
    }
}

/// The mean, and the sum of squared distances from it.
pub fn mean_and_scatter(values: &[f32]) -> (f64, f64) {
    let mean = values.iter().map(|&value| f64::from(value)).sum::<f64>() / values.len() as f64;
    (mean, values.iter().map(|&value| (f64::from(value) - mean) * (f64::from(value) - mean)).sum())
}

/// Shifts and scales to mean zero and sample deviation one. A single value has no deviation, and is left.
pub fn standardize(values: &mut [f32]) {
    if values.len() > 1 {
        let (mean, scatter) = mean_and_scatter(values);
        let scale = ((scatter / (values.len() - 1) as f64).sqrt() + 1e-8).recip() as f32;
        values.iter_mut().for_each(|value| *value = (*value - mean as f32) * scale);
    }
}

/// The share of the targets' variance that predictions with these errors explain; undefined for constant targets.
pub fn explained_variance(targets: &[f32], errors: &[f32]) -> Option<f64> {
    let (_, scatter) = mean_and_scatter(targets);
    (scatter > 0.0).then(|| 1.0 - mean_and_scatter(errors).1 / scatter)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numerics::random::{Stream, normals};

    #[test]
    fn a_time_limit_bootstraps_from_the_final_observation_and_termination_does_not() {
        // The state before is worth 9, the final one 10, and the one after the reset 2.
        for (ending, target) in [(Ending::Truncated, 10.9), (Ending::Terminated, 1.0)] {
            let endings = &[ending, Ending::Continues];
            let steps = Steps {
                environments: 1,
                rewards: &[1.0, 5.0],
                endings,
                values: &[9.0, 2.0],
                next_values: &[10.0, 3.0],
            };
            let mut found = [0.0; 2];
            advantages(&steps, 0.99, 0.95, &mut found);
            assert!((found[0] + 9.0 - target).abs() < 1e-5, "{found:?}");
        }
    }

    #[test]
    fn advantages_are_the_discounted_sum_of_errors_to_the_episodes_end() {
        let (environments, count, gamma, lambda) = (3, 120, 0.97, 0.8);
        let (rewards, values, next_values) = (&normals(1, count), &normals(2, count), &normals(3, count));
        let mut stream = Stream::from_seed(4);
        let kinds = [Ending::Terminated, Ending::Truncated];
        let endings: &Vec<_> = &(0..count).map(|_| kinds.get(stream.below(12)).copied().unwrap_or_default()).collect();
        let mut found = vec![0.0; count];
        advantages(&Steps { environments, rewards, endings, values, next_values }, gamma, lambda, &mut found);
        for (first, found) in found.into_iter().enumerate() {
            let (mut sum, mut weight) = (0.0, 1.0);
            for at in (first..count).step_by(environments) {
                let alive = f32::from(endings[at] != Ending::Terminated);
                sum += weight * (rewards[at] + gamma * alive * next_values[at] - values[at]);
                weight *= gamma * lambda * f32::from(endings[at] == Ending::Continues);
            }
            assert!((found - sum).abs() < 1e-4, "{found} for {sum} at {first}");
        }
    }

    #[test]
    fn summaries_match_worked_examples() {
        let mut values = [1.0, 2.0, 6.0];
        standardize(&mut values);
        assert!(values.iter().zip([-2.0, -1.0, 3.0]).all(|(got, gap)| (got - gap / 7f32.sqrt()).abs() < 1e-6));
        assert_eq!(explained_variance(&[0.0, 4.0], &[5.0, 7.0]), Some(0.75));
        assert_eq!(explained_variance(&[3.0, 3.0], &[0.0, 1.0]), None);
    }
}
