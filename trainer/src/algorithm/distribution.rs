//! The distribution over actions that a policy's head describes.

use crate::numerics::maths;
use crate::numerics::random::Stream;

/// `ln √(2π)`.
pub const LOG_ROOT_TAU: f32 = 0.918_938_5;

pub enum Distribution {
    /// The head has a logit for each of this many choices.
    Categorical(usize),
    /// The head has the means. The deviations do not depend on the state: there is one set, or one for each task.
    Gaussian(Vec<Spread>),
}

pub struct Spread {
    deviations: Vec<f32>,
    /// `Σ ln(σ √(2π))`.
    log_normalizer: f32,
}

/// How likely the policy finds a batch of actions, with what the way back needs.
#[derive(Default)]
pub struct Scores {
    pub log_probs: Vec<f32>,
    /// The mean over rows.
    pub entropy: f32,
    /// For each number of the head, the derivative of its row's log-probability.
    slopes: Vec<f32>,
    /// The same for its row's entropy.
    entropy_slopes: Vec<f32>,
    /// Which set of deviations each row has; empty if there is one set.
    tasks: Vec<u32>,
}

impl Scores {
    fn task(&self, row: usize) -> usize {
        self.tasks.get(row).map_or(0, |&task| task as usize)
    }

    /// Rows are short, so each step runs down a column or over all the numbers, where `exp` and `ln` vectorise.
    fn of_choices(&mut self, logits: &[f32], actions: &[f32]) {
        let (rows, choices) = (actions.len(), logits.len() / actions.len());
        let places = || (0..choices).flat_map(|choice| (0..rows).map(move |row| (row, row * choices + choice)));
        let Self { log_probs, slopes, entropy_slopes: logs, .. } = self;

        // What `log_sum_exp` gives for each row.
        let (mut largest, mut totals) = (vec![f32::NEG_INFINITY; rows], vec![0.0; rows]);
        places().for_each(|(row, at)| largest[row] = if logits[at] > largest[row] { logits[at] } else { largest[row] });
        places().for_each(|(row, at)| slopes[at] = logits[at] - largest[row]);
        slopes.iter_mut().for_each(|shifted| *shifted = maths::exp(*shifted));
        places().for_each(|(row, at)| totals[row] += slopes[at]);
        totals.iter_mut().zip(largest).for_each(|(total, largest)| *total = largest + maths::ln(*total));

        // ∂ ln p(a)/∂zᵢ = [i = a] − pᵢ, and ∂H/∂zᵢ = −pᵢ (ln pᵢ + H).
        let mut entropies = vec![0.0; rows];
        places().for_each(|(row, at)| logs[at] = logits[at] - totals[row]);
        slopes.iter_mut().zip(&*logs).for_each(|(slope, &log)| *slope = -maths::exp(log));
        places().for_each(|(row, at)| entropies[row] += slopes[at] * logs[at]);
        let taken = || actions.iter().enumerate().map(|(row, &action)| row * choices + action as usize);
        log_probs.iter_mut().zip(taken()).for_each(|(log_prob, at)| *log_prob = logs[at]);
        places().for_each(|(row, at)| logs[at] = slopes[at] * (logs[at] + entropies[row]));
        taken().for_each(|at| slopes[at] += 1.0);
        self.entropy = entropies.iter().sum::<f32>() / rows as f32;
    }
}

impl Distribution {
    pub fn gaussian(log_deviations: &[f32], width: usize) -> Self {
        let spread = |logs: &[f32]| Spread {
            deviations: logs.iter().map(|&log| maths::exp(log)).collect(),
            log_normalizer: logs.iter().map(|log| log + LOG_ROOT_TAU).sum(),
        };
        Self::Gaussian(log_deviations.chunks_exact(width).map(spread).collect())
    }

    /// The numbers in one row of the head.
    pub fn head_width(&self) -> usize {
        match self {
            Self::Categorical(choices) => *choices,
            Self::Gaussian(spreads) => spreads[0].deviations.len(),
        }
    }

    /// The random numbers that [`Self::sample`] needs for this many actions, one for each number of an action.
    pub fn noise(&self, stream: &mut Stream, actions: usize) -> Vec<f32> {
        match self {
            Self::Categorical(_) => (0..actions).map(|_| stream.unit() as f32).collect(),
            Self::Gaussian(_) => stream.normals(actions * self.head_width()),
        }
    }

    /// Draws an action for one row, and returns its log-probability.
    pub fn sample(&self, head: &[f32], task: u32, noise: &[f32], action: &mut [f32]) -> f32 {
        match self {
            Self::Categorical(choices) => {
                let (log_total, mut left) = (log_sum_exp(head), noise[0]);
                let reached = |logit: &f32| {
                    left -= maths::exp(logit - log_total);
                    left < 0.0
                };
                let choice = head[..choices - 1].iter().position(reached).unwrap_or(choices - 1);
                action[0] = choice as f32;
                head[choice] - log_total
            }
            Self::Gaussian(spreads) => {
                let Spread { deviations, log_normalizer } = &spreads[if spreads.len() > 1 { task as usize } else { 0 }];
                let mut log_prob = -log_normalizer;
                for (((action, mean), deviation), noise) in action.iter_mut().zip(head).zip(deviations).zip(noise) {
                    *action = mean + deviation * noise;
                    log_prob -= 0.5 * noise * noise;
                }
                log_prob
            }
        }
    }

    /// The most likely action of each row.
    pub fn modes(&self, heads: &[f32], actions: &mut [f32]) {
        match self {
            Self::Categorical(choices) => {
                actions.iter_mut().zip(heads.chunks(*choices)).for_each(|(action, row)| *action = argmax(row) as f32);
            }
            Self::Gaussian(_) => actions.copy_from_slice(heads),
        }
    }

    pub fn score(&self, heads: &[f32], actions: &[f32], tasks: &[u32], scores: &mut Scores) {
        let width = self.head_width();
        let rows = heads.len() / width;
        scores.log_probs.resize(rows, 0.0);
        scores.slopes.resize(heads.len(), 0.0);
        scores.entropy_slopes.resize(heads.len(), 0.0);
        match self {
            Self::Categorical(_) => scores.of_choices(heads, actions),
            Self::Gaussian(spreads) => {
                let tasks = if spreads.len() > 1 { tasks } else { &[] };
                let spread = |row: usize| &spreads[tasks.get(row).map_or(0, |&task| task as usize)];
                let each_row = heads.chunks_exact(width).zip(scores.slopes.chunks_exact_mut(width));
                let each_row = each_row.zip(&mut scores.log_probs).zip(actions.chunks_exact(width));
                for (row, (((means, slopes), log_prob), action)) in each_row.enumerate() {
                    let Spread { deviations, log_normalizer } = spread(row);
                    *log_prob = -log_normalizer;
                    for (at, deviation) in deviations.iter().enumerate() {
                        let distance = (action[at] - means[at]) / deviation;
                        *log_prob -= 0.5 * distance * distance;
                        slopes[at] = distance / deviation;
                    }
                }
                let counted = tasks.len().max(1);
                let normalizers: f32 = (0..counted).map(|row| spread(row).log_normalizer).sum();
                scores.entropy = normalizers / counted as f32 + 0.5 * width as f32;
                scores.entropy_slopes.fill(0.0);
                tasks.clone_into(&mut scores.tasks);
            }
        }
    }

    /// From a loss's derivatives by each log-probability and by the mean entropy, writes its gradient for the head and
    /// returns that for the log-deviations, if there are any.
    pub fn backward(
        &self,
        scores: &Scores,
        by_log_prob: &[f32],
        by_entropy: f32,
        head_gradients: &mut [f32],
    ) -> Vec<f32> {
        let width = self.head_width();
        let by_row_entropy = by_entropy / by_log_prob.len() as f32;
        for column in 0..width {
            for (weight, at) in by_log_prob.iter().zip((column..).step_by(width)) {
                head_gradients[at] = weight * scores.slopes[at] + by_row_entropy * scores.entropy_slopes[at];
            }
        }
        let Self::Gaussian(spreads) = self else { return Vec::new() };
        // ∂ ln p/∂ ln σ = z² − 1 for an action z deviations from the mean, and ∂H/∂ ln σ = 1.
        let mut by_log_deviation = vec![0.0; spreads.len() * width];
        for (row, (slopes, weight)) in scores.slopes.chunks_exact(width).zip(by_log_prob).enumerate() {
            let task = scores.task(row);
            let sums = by_log_deviation[task * width..].iter_mut();
            for ((sum, slope), deviation) in sums.zip(slopes).zip(&spreads[task].deviations) {
                let distance = slope * deviation;
                *sum += weight * (distance * distance - 1.0) + by_row_entropy;
            }
        }
        by_log_deviation
    }
}

/// The first of the largest.
pub fn argmax(values: &[f32]) -> usize {
    (1..values.len()).fold(0, |best, at| if values[at] > values[best] { at } else { best })
}

pub fn log_sum_exp(logits: &[f32]) -> f32 {
    let largest = logits[argmax(logits)];
    largest + maths::ln(logits.iter().map(|logit| maths::exp(logit - largest)).sum())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn choices_are_drawn_as_often_as_their_probabilities_say() {
        let logits = [0.2, 0.5, 0.3].map(|probability| 40.0 + libm::logf(probability));
        let (mut stream, mut action, mut counts) = (Stream::from_seed(1), [0.0], [0.0f32; 3]);
        for noise in Distribution::Categorical(3).noise(&mut stream, 50_000) {
            Distribution::Categorical(3).sample(&logits, 0, &[noise], &mut action);
            counts[action[0] as usize] += 1.0 / 50_000.0;
        }
        assert!(counts.iter().zip([0.2, 0.5, 0.3]).all(|(share, wanted)| (share - wanted).abs() < 0.01), "{counts:?}");
    }

    #[test]
    fn a_drawn_action_scores_the_log_probability_it_was_drawn_with() {
        let (head, mut stream, mut scores) = ([0.3, -1.0], Stream::from_seed(2), Scores::default());
        for (distribution, width) in
            [(Distribution::Categorical(2), 1), (Distribution::gaussian(&[0.1, 0.2, 0.5, -1.0], 2), 2)]
        {
            for _ in 0..20 {
                let mut action = vec![0.0; width];
                let log_prob = distribution.sample(&head, 1, &distribution.noise(&mut stream, 1), &mut action);
                distribution.score(&head, &action, &[1], &mut scores);
                assert!((scores.log_probs[0] - log_prob).abs() < 1e-5);
            }
        }
    }
}
