//! The expected values are SciPy 1.18's and NumPy's.

use super::*;

const BASELINE: [f64; 7] = [11920.0, 12544.5, 9871.25, 13002.0, 12230.75, 11408.0, 12788.5];
const NEW: [f64; 9] = [10110.0, 12650.25, 7420.0, 11890.5, 9933.0, 12012.0, 8605.75, 11377.0, 11920.0];

#[track_caller]
fn assert_close(got: f64, want: f64) {
    assert!((got - want).abs() <= 1e-9 * want.abs(), "got {got}, want {want}");
}

#[test]
fn t_quantiles_match_t_isf() {
    let cases = [
        (0.05, 1.0, 6.313751514675044),
        (0.025, 2.0, 4.302652729749464),
        (0.05, 4.0, 2.131846786326651),
        (0.025, 4.37, 2.686148100040886),
        (0.05, 9.0, 1.8331129326562376),
        (0.025 / 7.0, 13.61, 3.1614429242938664),
        (0.01, 38.0, 2.428567630859088),
        (0.3, 7.5, 0.5474128775812613),
        (0.05, 1998.0, 1.6456166300576658),
        (1e-6, 4.0, 41.577854150450975),
        (1e-9, 1.0, 318309886.1837907),
        (0.025, 1e6, 1.9599663568141072),
        (0.5, 3.0, 0.0),
    ];
    for (tail, freedom, want) in cases {
        assert_close(t_quantile(tail, freedom), want);
    }
}

#[test]
fn welch_bounds_match_ttest_ind() {
    let difference = Uncertain::difference(&BASELINE, &NEW);
    assert_close(difference.freedom, 13.359258407960688);
    for (tail, lower, upper) in
        [(0.05, -2570.689171979142, -46.94574865577647), (0.025, -2847.1395806025325, 229.50465996761386)]
    {
        assert_close(difference.bounds(tail).0, lower);
        assert_close(difference.bounds(tail).1, upper);
    }
}

#[test]
fn with_no_variance_the_bounds_are_the_difference() {
    assert_eq!(Uncertain::difference(&[0.1; 10], &[0.1; 7]).bounds(0.05), (0.0, 0.0));
    assert_eq!(Uncertain::difference(&[500.0; 5], &[450.0; 5]).bounds(0.05), (-50.0, -50.0));
}

#[test]
fn summaries_match_trim_mean_quantile_std_and_mannwhitneyu() {
    assert_close(iqm(&mut BASELINE.to_vec()), 12178.35);
    assert_close(iqm(&mut NEW.to_vec()), 11046.1);
    assert_close(deviation(&NEW), 1766.1164674890813);
    assert_close(probability_of_improvement(&BASELINE, &NEW), 0.24603174603174602);
    let mut ten = [&NEW[..], &[1.0]].concat();
    for (share, want) in [(0.25, 8937.5625), (0.5, 10743.5), (0.975, 12506.64375)] {
        assert_close(quantile(&mut ten, share), want);
    }
    assert!([mean(&[]), median(&mut []), iqm(&mut []), deviation(&[])].iter().all(|summary| summary.is_nan()));
}

#[test]
fn resampling_is_near_bootstrap_and_permutation_test() {
    // From 100,000 resamples; ours are 1,000.
    let (_, lower, upper) = iqm_interval(&[&NEW]);
    assert!((lower - 9402.1).abs() < 200.0 && (upper - 11956.8).abs() < 200.0, "{lower} {upper}");
    // The exact p is 0.106.
    let column = [[&BASELINE[..], &NEW].concat()];
    assert_eq!([0.08, 0.135].map(|level| separated(&column, BASELINE.len(), level)), [[false], [true]]);
}

#[test]
fn looking_at_many_columns_keeps_the_error_rate() {
    let mut random = Random(1);
    let mut any_mark = || {
        let columns: Vec<Vec<f64>> = (0..30).map(|_| (0..16).map(|_| random.normal()).collect()).collect();
        separated(&columns, 8, 0.05).contains(&true)
    };
    let alarms = (0..400).filter(|_| any_mark()).count();
    assert!((8..=32).contains(&alarms), "{alarms} of 400");
}

#[test]
fn an_aggregate_counts_only_the_runs_that_are_there() {
    let curves: [Curve; 3] = [(&[0.0, 10.0], &[1.0, 4.0]), (&[0.0, 10.0], &[2.0, 8.0]), (&[0.0], &[6.0])];
    let means = aggregate(&curves, Center::Mean, Band::Deviation, 100);
    assert_eq!((&means.x[..], &means.center[..], &means.counts[..]), (&[0.0, 10.0][..], &[3.0, 6.0][..], &[3, 2][..]));
    assert_close(means.upper[0] - 3.0, libm::sqrt(7.0));
    let medians = aggregate(&curves, Center::Median, Band::Range, 100);
    assert_eq!([medians.lower[0], medians.center[0], medians.upper[0]], [1.0, 2.0, 6.0]);
    let confident = aggregate(&curves, Center::Iqm, Band::Confidence, 100);
    assert_close(confident.upper[0] - 3.0, 4.302652729749464 * libm::sqrt(7.0 / 3.0));
}

#[test]
fn an_aggregate_reads_between_points_but_not_across_a_nan() {
    let curves: [Curve; 2] = [(&[0.0, 4.0, 8.0], &[0.0, 8.0, f64::NAN]), (&[1.0, 6.0], &[4.0, 9.0])];
    let result = aggregate(&curves, Center::Mean, Band::None, 100);
    assert_eq!(result.counts, [1, 2, 2, 1, 0]);
    assert_eq!(result.center[..4], [0.0, 3.0, 7.5, 9.0]);
    assert!(result.center[4].is_nan());
    assert_eq!(aggregate(&curves, Center::Mean, Band::None, 0).x, [0.0, 4.0, 8.0]);
}

#[test]
fn an_aggregate_keeps_a_spike() {
    let x: Vec<f64> = (0..100_000).map(f64::from).collect();
    let spiked: Vec<f64> = x.iter().map(|&x| if x == 54_321.0 { 1000.0 } else { 0.0 }).collect();
    assert_eq!(aggregate(&[(&x, &spiked), (&x, &spiked)], Center::Mean, Band::None, 100).center[54_321], 1000.0);
}

#[test]
fn a_difference_curve_has_welchs_band() {
    let curves = |side: &'static [f64]| side.chunks(1).map(|value| (&[0.0][..], value)).collect::<Vec<Curve>>();
    let result = difference(&curves(&BASELINE), &curves(&NEW), 10);
    assert_eq!(result.counts, [7]);
    assert!((result.lower[0] + 2570.69).abs() < 1.0 && (result.upper[0] + 46.95).abs() < 1.0, "{result:?}");
}
