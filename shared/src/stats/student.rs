//! Student's t distribution, for fractional degrees of freedom too.

use libm::{exp, lgamma, log, log1p};

/// Beyond this the distribution is normal to seven digits, and the log-gamma terms would cancel badly.
const MAX_FREEDOM: f64 = 1e7;

/// The value that a t variable exceeds with probability `tail`, for `0 < tail <= 0.5` and `freedom >= 1`.
pub fn t_quantile(tail: f64, freedom: f64) -> f64 {
    let freedom = freedom.clamp(1.0, MAX_FREEDOM);
    let log_beta = lgamma(freedom / 2.0) + lgamma(0.5) - lgamma(freedom / 2.0 + 0.5);
    // The upper tail is convex for t >= 0, so Newton's steps from zero rise to the root and never pass it.
    let mut t = 0.0;
    for _ in 0..200 {
        let density = exp(-(freedom + 1.0) / 2.0 * log1p(t * t / freedom) - log_beta - log(freedom) / 2.0);
        let step = (upper_tail(t, freedom, log_beta) - tail) / density;
        t += step;
        if step <= 1e-10 * t {
            break;
        }
    }
    t
}

/// P(T > t) = I_x(freedom / 2, 1 / 2) / 2 at x = freedom / (freedom + t²), with I the regularised incomplete beta.
fn upper_tail(t: f64, freedom: f64, log_beta: f64) -> f64 {
    let (a, b) = (freedom / 2.0, 0.5);
    let (x, complement) = (freedom / (freedom + t * t), t * t / (freedom + t * t));
    let front = exp(-a * log1p(t * t / freedom) + b * log(complement) - log_beta);
    // The fraction converges quickly on this side of the mode; I_x(a, b) = 1 - I_{1-x}(b, a) gives the other.
    if x < (a + 1.0) / (a + b + 2.0) {
        front / (a * beta_fraction(a, b, x)) / 2.0
    } else {
        (1.0 - front / (b * beta_fraction(b, a, complement))) / 2.0
    }
}

/// 1 + d1 / (1 + d2 / (1 + ...)), the continued fraction of the incomplete beta function, by Lentz's method.
fn beta_fraction(a: f64, b: f64, x: f64) -> f64 {
    let (mut value, mut numerators, mut denominators) = (1.0, 1.0, 0.0);
    for index in 1..2000 {
        let m = f64::from(index / 2);
        let term = if index % 2 == 0 {
            m * (b - m) * x / ((a + 2.0 * m - 1.0) * (a + 2.0 * m))
        } else {
            -(a + m) * (a + b + m) * x / ((a + 2.0 * m) * (a + 2.0 * m + 1.0))
        };
        numerators = 1.0 + term / numerators;
        denominators = 1.0 / (1.0 + term * denominators);
        let factor = numerators * denominators;
        value *= factor;
        if index % 2 == 1 && (factor - 1.0).abs() < 1e-15 {
            break;
        }
    }
    value
}
