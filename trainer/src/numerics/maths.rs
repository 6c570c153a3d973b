//! The functions that losses and policies call for every row.
//!
//! Like `libm`'s, they use only exactly rounded operations, and so give the same bits everywhere. Unlike those they have
//! no branches, so that a loop over rows vectorises.

/// `ln 2` in two parts. The first has so few bits that its product with an exponent is exact.
const LN_2: (f32, f32) = (355.0 / 512.0, -2.121_944_4e-4);

/// Evaluates a polynomial whose coefficients begin with the highest power's.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    coefficients[1..].iter().fold(coefficients[0], |sum, coefficient| sum * x + coefficient)
}

/// `2ⁿ` and `exp r − 1`, for `x = n ln 2 + r` with `|r| ≤ ln 2 / 2`.
#[inline(always)]
fn exp_parts(x: f32) -> (f32, f32) {
    /// Adding 1.5 · 2²³ rounds to a whole number, which the low bits then hold; 127 is the exponent's bias.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    let rounded = x * std::f32::consts::LOG2_E + ROUNDER;
    let n = rounded - ROUNDER;
    let r = (x - n * LN_2.0) - n * LN_2.1;
    let taylor = [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0];
    (f32::from_bits(rounded.to_bits() << 23), r * polynomial(r, taylor))
}

/// Zero below -87.7 and infinite above 88.4, where `2ⁿ` is.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let (power, rest) = exp_parts(x.clamp(-88.0, 89.0));
    power * (1.0 + rest)
}

/// `e / (e + 2)` with `e = exp(2x) − 1`, which keeps its relative accuracy near zero.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let (power, rest) = exp_parts(2.0 * x.abs().clamp(0.0, 9.5));
    let e = power * rest + (power - 1.0);
    (e / (e + 2.0)).copysign(x)
}

/// For a positive, normal `x`; NaN and infinity give NaN.
///
/// With `x = 2ⁿ m` and `m` within a factor √2 of 1, `ln m = 2 artanh s` for `s = (m − 1) / (m + 1)`.
#[inline(always)]
pub fn ln(x: f32) -> f32 {
    let n = x.to_bits().wrapping_sub(std::f32::consts::FRAC_1_SQRT_2.to_bits()).cast_signed() >> 23;
    let m = f32::from_bits(x.to_bits().wrapping_sub((n << 23).cast_unsigned()));
    let (n, s) = (n as f32, (m - 1.0) / (m + 1.0));
    let series = s * polynomial(s * s, [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]);
    n * LN_2.0 + (series + n * LN_2.1) + x * 0.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_is_within_a_few_last_places_of_the_true_value() {
        let check = |ours: f32, exact: f64, x| assert!((f64::from(ours) - exact).abs() <= 4e-7 * exact.abs(), "at {x}");
        let tiny = (1..37).flat_map(|power| [-1.0, 1.0].map(|sign| sign * libm::powf(0.1, power as f32)));
        for x in (-87_000..88_000).map(|step| step as f32 / 1000.0).chain(tiny) {
            check(exp(x), libm::exp(x.into()), x);
            check(tanh(x), libm::tanh(x.into()), x);
            check(ln(exp(x)), libm::log(exp(x).into()), x);
        }
    }

    #[test]
    fn limits_and_nans_come_through() {
        assert_eq!([exp(f32::NEG_INFINITY), exp(-200.0), exp(0.0), ln(1.0), tanh(1e30)], [0.0, 0.0, 1.0, 0.0, 1.0]);
        assert_eq!([exp(100.0), exp(f32::INFINITY)], [f32::INFINITY; 2]);
        assert!([exp, ln, tanh].iter().all(|function| function(f32::NAN).is_nan()));
    }
}
