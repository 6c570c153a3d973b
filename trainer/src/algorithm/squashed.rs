//! SAC's policy: `a = tanh(μ + σ ε)`, between -1 and 1. A row of its head has each `μ`, then each `ln σ`.

use super::distribution::LOG_ROOT_TAU;
use crate::numerics::{maths, rows};

const LOG_STD_RANGE: (f32, f32) = (-20.0, 2.0);
/// Keeps the log of tanh's slope finite.
const LEAST_SLOPE: f32 = 1e-6;
/// Recorded actions are held this far inside the bounds, where tanh can be undone.
const FURTHEST: f32 = 0.995;

/// Actions drawn from a batch of heads, with what the way back needs.
pub struct Draws {
    pub actions: Vec<f32>,
    pub log_probs: Vec<f32>,
    /// `σ ε`.
    offsets: Vec<f32>,
    /// 0 where `ln σ` was held at a limit and so has no gradient, else 1.
    freedom: Vec<f32>,
}

/// `ln σ` within its range, and whether it was so already.
fn limited(log_std: f32) -> (f32, bool) {
    let held = log_std.clamp(LOG_STD_RANGE.0, LOG_STD_RANGE.1);
    (held, held == log_std)
}

/// The log-density of one action, from that of its noise: `ln N(ε) − ln σ − ln(1 − a²)`.
fn log_density(noise: f32, log_std: f32, action: f32) -> f32 {
    -0.5 * noise * noise - LOG_ROOT_TAU - log_std - maths::ln(1.0 - action * action + LEAST_SLOPE)
}

impl Draws {
    /// Draws an action of `width` numbers for each `width` standard normal numbers. Each row gets as many in turn.
    pub fn new(heads: &[f32], width: usize, noise: Vec<f32>) -> Self {
        let (count, mut offsets) = (noise.len(), noise);
        // All is first laid out flat, so that the rest is one loop without branches, which vectorises.
        let (mut actions, mut densities) = (vec![0.0; count], vec![0.0; count]);
        let (repeats, mut at) = (count / (heads.len() / 2), 0);
        for head in heads.chunks_exact(2 * width) {
            for _ in 0..repeats {
                rows::copy(&mut actions[at..][..width], &head[..width]);
                rows::copy(&mut densities[at..][..width], &head[width..]);
                at += width;
            }
        }
        let mut freedom = vec![0.0; count];
        for (((action, density), offset), freedom) in
            actions.iter_mut().zip(&mut densities).zip(&mut offsets).zip(&mut freedom)
        {
            let ((log_std, free), noise) = (limited(*density), *offset);
            *offset = maths::exp(log_std) * noise;
            *action = maths::tanh(*action + *offset);
            (*density, *freedom) = (log_density(noise, log_std, *action), f32::from(free));
        }
        let log_probs = densities.chunks_exact(width).map(|row| row.iter().sum()).collect();
        Self { actions, log_probs, offsets, freedom }
    }

    /// The gradient for the heads of single draws, from a loss's derivatives by each action and by any log-probability.
    pub fn backward(&self, by_action: &[f32], by_log_prob: f32) -> Vec<f32> {
        let width = self.actions.len() / self.log_probs.len();
        let mut by_head = vec![0.0; 2 * self.actions.len()];
        for (row, by_head) in by_head.chunks_exact_mut(2 * width).enumerate() {
            for (column, at) in (row * width..(row + 1) * width).enumerate() {
                let action = self.actions[at];
                let slope = 1.0 - action * action;
                let by_mean = slope * (by_action[at] + by_log_prob * 2.0 * action / (slope + LEAST_SLOPE));
                by_head[column] = by_mean;
                by_head[width + column] = self.freedom[at] * (by_mean * self.offsets[at] - by_log_prob);
            }
        }
        by_head
    }
}

/// The mean over rows of `−ln π(action)`. Its gradient is added to `by_head`.
pub fn imitation_loss(heads: &[f32], actions: &[f32], width: usize, by_head: &mut [f32]) -> f32 {
    let (share, mut loss) = (width as f32 / actions.len() as f32, 0.0);
    let rows = heads.chunks_exact(2 * width).zip(by_head.chunks_exact_mut(2 * width)).zip(actions.chunks_exact(width));
    for ((head, by_head), action) in rows {
        for (at, action) in action.iter().map(|action| action.clamp(-FURTHEST, FURTHEST)).enumerate() {
            let (log_std, free) = limited(head[width + at]);
            let precision = maths::exp(-log_std);
            let noise = (libm::atanhf(action) - head[at]) * precision;
            loss -= log_density(noise, log_std, action);
            by_head[at] -= share * noise * precision;
            by_head[width + at] += if free { share * (1.0 - noise * noise) } else { 0.0 };
        }
    }
    share * loss
}

/// The action of each row without its noise.
pub fn modes(heads: &[f32], width: usize) -> impl Iterator<Item = f32> {
    heads.chunks_exact(2 * width).flat_map(move |head| &head[..width]).map(|&mean| maths::tanh(mean))
}
