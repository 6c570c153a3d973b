//! Element-wise work on a group's padded arrays. Padding is zero and stays zero.

use fearless_simd::prelude::*;

use super::isa::{Isa, vectorized};
use super::lanes::{self, load, save};
use crate::model::{Optimizer, Part, Update};

/// Moments below this become zero. Left to decay they would turn subnormal, which is many times slower.
const NEGLIGIBLE: f32 = 1e-30;

pub fn sum_of_squares(isa: Isa, values: &[f32]) -> f32 {
    vectorized!(isa, simd => lanes::dot(simd, values, values))
}

pub fn scale(isa: Isa, values: &mut [f32], factor: f32) {
    vectorized!(isa, simd => values.iter_mut().for_each(|value| *value *= factor));
}

pub fn blend(isa: Isa, target: &mut [f32], source: &[f32], share: f32) {
    let keep = 1.0 - share;
    vectorized!(isa, simd => target.iter_mut().zip(source).for_each(|(to, from)| *to = keep * *to + share * from));
}

/// `parts` is in the order of [`Part`].
pub fn step(isa: Isa, parts: [&mut [f32]; Part::COUNT], update: &Update) {
    vectorized!(isa, simd => step_lanes(simd, parts, update));
}

#[inline(always)]
fn step_lanes<S: Simd>(simd: S, parts: [&mut [f32]; Part::COUNT], update: &Update) {
    let [weights, gradients, means, mean_squares, velocities] = parts;
    let places = (0..weights.len()).step_by(S::f32s::LEN);
    match update.optimizer {
        Optimizer::Adam { beta1, beta2, epsilon } => {
            let rate = update.rate / update.filled(beta1);
            let root_correction = update.filled(beta2).sqrt().recip();
            for at in places {
                let gradient = load(simd, gradients, at);
                let mean = decay_toward(simd, means, at, beta1, gradient * (1.0 - beta1));
                let mean_square = decay_toward(simd, mean_squares, at, beta2, gradient * gradient * (1.0 - beta2));
                let direction = mean / mean_square.sqrt().mul_add_precise(root_correction, epsilon);
                save::<S>(direction.mul_add_precise(-rate, load(simd, weights, at)), weights, at);
            }
        }
        Optimizer::RmsProp { decay, momentum, epsilon, centered } => {
            for at in places {
                let gradient = load(simd, gradients, at);
                let mut spread = decay_toward(simd, mean_squares, at, decay, gradient * gradient * (1.0 - decay));
                if centered {
                    let mean = decay_toward(simd, means, at, decay, gradient * (1.0 - decay));
                    // Rounding can take a steady gradient's variance below zero.
                    let variance = (-mean).mul_add_precise(mean, spread);
                    spread = variance.simd_lt(0.0).select(S::f32s::splat(simd, 0.0), variance);
                }
                let velocity = decay_toward(simd, velocities, at, momentum, gradient / (spread.sqrt() + epsilon));
                save::<S>(velocity.mul_add_precise(-update.rate, load(simd, weights, at)), weights, at);
            }
        }
    }
}

/// `moment ← keep · moment + addition`, which it also returns.
#[inline(always)]
fn decay_toward<S: Simd>(simd: S, moments: &mut [f32], at: usize, keep: f32, addition: S::f32s) -> S::f32s {
    let moment = load(simd, moments, at).mul_add_precise(keep, addition);
    let moment = moment.abs().simd_lt(NEGLIGIBLE).select(S::f32s::splat(simd, 0.0), moment);
    save::<S>(moment, moments, at);
    moment
}
