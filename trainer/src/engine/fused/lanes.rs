//! Functions of one vector that give the same bits on every instruction set.
//!
//! They use only exactly rounded operations. Vector `min` and `max` differ between sets on NaN and ±0, so limits are
//! applied by compare and select.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use crate::model::Activation;

/// Every padded row is a multiple of this many numbers, and every reduction runs in this many lanes.
pub const BLOCK: usize = 16;

pub fn padded(width: usize) -> usize {
    width.next_multiple_of(BLOCK)
}

#[inline(always)]
pub fn load<S: Simd>(simd: S, values: &[f32], at: usize) -> S::f32s {
    S::f32s::from_slice(simd, &values[at..at + S::f32s::LEN])
}

#[inline(always)]
pub fn save<S: Simd>(vector: S::f32s, values: &mut [f32], at: usize) {
    vector.store_slice(&mut values[at..at + S::f32s::LEN]);
}

#[inline(always)]
pub fn relu<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let zero = S::f32s::splat(simd, 0.0);
    x.simd_lt(zero).select(zero, x)
}

#[inline(always)]
pub fn tanh_each<S: Simd>(simd: S, values: &mut [f32]) {
    for values in values.chunks_exact_mut(S::f32s::LEN) {
        tanh(simd, S::f32s::from_slice(simd, values)).store_slice(values);
    }
}

/// The gradient before an activation, from the gradient after it and its output `y`.
#[inline(always)]
pub fn through<S: Simd>(simd: S, activation: Activation, gradient: S::f32s, y: S::f32s) -> S::f32s {
    let zero = S::f32s::splat(simd, 0.0);
    match activation {
        Activation::Relu => y.simd_gt(zero).select(gradient, zero),
        Activation::Tanh => gradient * (-y).mul_add_precise(y, 1.0),
    }
}

/// `tanh x = e / (e + 2)` with `e = exp(2x) − 1`, which keeps its relative accuracy near zero.
///
/// With `2x = n ln 2 + r` and `|r| ≤ ln 2 / 2`, `e = 2ⁿ (exp r − 1) + (2ⁿ − 1)`, and `exp r − 1` is its Taylor series.
#[inline(always)]
fn tanh<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    /// Past this, tanh rounds to one.
    const SATURATED: f32 = 9.5;
    /// Adding 1.5 · 2²³ rounds to a whole number, which the low bits then hold; 127 is the exponent's bias.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;

    let limit = S::f32s::splat(simd, SATURATED);
    let size = x.abs();
    let size = size.simd_gt(limit).select(limit, size);
    let twice = size + size;
    let rounded = twice.mul_add_precise(std::f32::consts::LOG2_E, ROUNDER);
    let r = (rounded - ROUNDER).mul_add_precise(-std::f32::consts::LN_2, twice);
    let mut series = S::f32s::splat(simd, 1.0 / 5040.0);
    for coefficient in [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0] {
        series = series.mul_add_precise(r, coefficient);
    }
    let power = S::f32s::from_bits(rounded.to_bits() << 23);
    let e = power.mul_add_precise(series * r, power - 1.0);
    (e / (e + 2.0)).copysign(x)
}

/// `Σ left · right` over padded rows: sixteen running sums, then folded by halves.
#[inline(always)]
pub fn dot<S: Simd>(simd: S, left: &[f32], right: &[f32]) -> f32 {
    let mut sums = f32x16::splat(simd, 0.0);
    for (left, right) in left.as_chunks::<BLOCK>().0.iter().zip(right.as_chunks::<BLOCK>().0) {
        sums = f32x16::from_slice(simd, left).mul_add_precise(f32x16::from_slice(simd, right), sums);
    }
    let (low, high) = sums.split();
    let (low, high) = (low + high).split();
    let four = low + high;
    (four[0] + four[2]) + (four[1] + four[3])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fused::isa::{Isa, vectorized};

    #[test]
    fn tanh_is_accurate_and_the_same_on_every_instruction_set() {
        let sweep = (-24_000..24_000).map(|step| step as f32 / 2000.0);
        let tiny = (1..40).map(|power| libm::powf(0.1, power as f32));
        for x in sweep.chain(tiny).chain([-0.0, 1e30, f32::INFINITY, f32::NEG_INFINITY, f32::NAN]) {
            let on = |isa| vectorized!(isa, simd => tanh(simd, SimdBase::splat(simd, x))[0]);
            let results: Vec<f32> = Isa::available().into_iter().map(on).collect();
            if x.is_nan() {
                assert!(results.iter().all(|y| y.is_nan()));
                continue;
            }
            let exact = libm::tanh(f64::from(x));
            assert!((f64::from(results[0]) - exact).abs() <= 3e-7 * exact.abs(), "tanh {x} = {}", results[0]);
            assert!(results[0].abs() <= 1.0 && results.iter().all(|y| y.to_bits() == results[0].to_bits()));
        }
    }
}
