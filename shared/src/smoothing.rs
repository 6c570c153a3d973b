//! Smoothing for display. Verdicts never see it.

/// The mean of the values so far, the one `k` places back weighted by `weight^k`.
///
/// Dividing by the weights really summed keeps the first value from lingering, and the running form keeps a constant
/// exactly constant. A non-finite value stays as it is and plays no part in its neighbours.
pub fn smooth(values: &[f64], weight: f64) -> Vec<f64> {
    let (mut mean, mut total_weight) = (0.0, 0.0);
    let next = |&value: &f64| {
        if !value.is_finite() {
            return value;
        }
        total_weight = total_weight * weight + 1.0;
        mean = if total_weight == 1.0 { value } else { mean + (value - mean) / total_weight };
        mean
    };
    values.iter().map(next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn does_not_lean_on_the_first_value() {
        let smoothed = smooth(&[100.0, 0.0, 0.0], 0.9);
        for (got, want) in smoothed.iter().zip([100.0, 47.37, 29.89]) {
            assert!((got - want).abs() < 0.005, "{smoothed:?}");
        }
    }

    #[test]
    fn a_constant_stays_flat() {
        assert_eq!(smooth(&[1e-4; 500], 0.99), [1e-4; 500]);
    }

    #[test]
    fn no_weight_changes_nothing() {
        assert_eq!(smooth(&[1e30, 0.1, -3.0], 0.0), [1e30, 0.1, -3.0]);
    }

    #[test]
    fn non_finite_values_stay_and_do_not_spread() {
        let smoothed = smooth(&[2.0, f64::NAN, f64::INFINITY, 2.0], 0.6);
        assert!(smoothed[1].is_nan());
        assert_eq!([smoothed[0], smoothed[2], smoothed[3]], [2.0, f64::INFINITY, 2.0]);
    }
}
