//! Making runs small enough to keep in git.
//!
//! A long series becomes its means over equal bins of steps, in a form that preserves the areas that the test scores.
//! The new side is thinned in the same way before it is compared, and a digest of every point tells apart the runs that
//! have only their means in common.

use std::collections::BTreeMap;

use shared::gate::Watch;
use shared::run::{Run, Status};
use shared::series::Series;
use shared::summary::SeriesSummary;
use xxhash_rust::xxh3::Xxh3;

/// The metric and its tasks keep more points than other series, since a task's range need not end where one run does.
const METRIC_POINTS: usize = 128;
const OTHER_POINTS: usize = 16;
/// Only rows in a row tell which stage parted first, so the first ones are kept.
const FINGERPRINT_ROWS: usize = 16;

/// The steps that each mean covers, for the series that are thinned.
pub type Stretches = BTreeMap<String, i64>;

/// How the series of a baseline were thinned.
#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    /// [`means`], in baselines of format 1.
    MeansAtBinEnds,
    /// [`downsample`].
    AreaPreserving,
}

/// Powers of two, so that a baseline that is accepted again mostly keeps its steps.
pub fn stretches(runs: &[Run], metric: Option<&str>) -> Stretches {
    let mut stretches = Stretches::new();
    for series in runs.iter().flat_map(|run| &run.series).filter(|series| !series.timing) {
        let suffix = metric.and_then(|metric| series.name.strip_prefix(metric));
        let is_scored = suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('/'));
        let most = if is_scored { METRIC_POINTS } else { OTHER_POINTS };
        if series.len() > most {
            let span = series.steps[series.len() - 1].abs_diff(series.steps[0]);
            let stretch = stretches.entry(series.name.clone()).or_default();
            *stretch = (span.div_ceil(most as u64 / 2).next_power_of_two() as i64).max(*stretch);
        }
    }
    stretches
}

/// Replaces the points of each bin of `bin_size` steps by their mean, at the bin's first and last step.
///
/// The mean is weighted as in the trapezoid rule, so the area under the curve stays the same. The first and last finite
/// point of `partner` and the two around the start of its last tenth are bins of their own. So the areas before and after
/// that step stay the same too, and a longer run has the same points as its partner up to the partner's end.
///
/// Of the points that are not finite, the first NaN after a finite value and the first infinity are kept.
fn downsample(series: &Series, bin_size: i64, partner: &Series) -> Series {
    let points = average_by_step(series);
    let mut partner_steps = partner.points().filter(|(_, value)| value.is_finite()).map(|(step, _)| step);
    let first_step = partner_steps.next().unwrap_or(i64::MIN);
    let last_step = partner_steps.next_back().unwrap_or(first_step);
    let tenth_step = last_step.saturating_sub_unsigned(last_step.abs_diff(first_step) / 10);
    let [tenth_index, end_index] = [tenth_step, last_step].map(|step| points.partition_point(|point| point.0 < step));
    let single_indices = [0, tenth_index.saturating_sub(1), tenth_index, end_index, points.len().saturating_sub(1)];

    let get_bin = |index: usize| points[index].0.saturating_sub(1).div_euclid(bin_size);
    let get_weight = |index: usize| points[index + 1].0.abs_diff(points[index - 1].0) as f64;
    let mut kept = Vec::new();
    let mut start = 0;
    for end in 1..=points.len() {
        let is_boundary = single_indices.contains(&end) || single_indices.contains(&(end - 1));
        if !is_boundary && get_bin(end) == get_bin(start) {
            continue;
        }
        if end - start <= 2 {
            kept.extend_from_slice(&points[start..end]);
        } else {
            // Summed about the first value, so that a constant stays exactly what it is.
            let (step, origin) = points[start];
            let total_weight: f64 = (start..end).map(get_weight).sum();
            let offset: f64 =
                (start..end).map(|index| (points[index].1 - origin) * (get_weight(index) / total_weight)).sum();
            kept.extend([(step, origin + offset), (points[end - 1].0, origin + offset)]);
        }
        start = end;
    }
    let leading_nan_count = series.values.iter().position(|value| !value.is_nan()).unwrap_or(0);
    kept.extend(series.points().skip(leading_nan_count).find(|(_, value)| value.is_nan()));
    kept.extend(series.points().find(|(_, value)| value.is_infinite()));
    // A series ends at its last step, whatever the value there.
    for &end_step in [partner.steps.last(), series.steps.last()].into_iter().flatten() {
        if kept.iter().all(|&(step, _)| step != end_step) {
            kept.extend(series.points().rfind(|&(step, _)| step == end_step));
        }
    }
    kept.sort_by_key(|&(step, _)| step);
    let get_time =
        |&(step, _): &(i64, f64)| series.wall_times.get(series.steps.partition_point(|&other| other < step)).copied();
    let wall_times = kept.iter().filter_map(get_time).collect();
    Series { precision: series.precision, wall_times, ..Series::from_points(&series.name, kept) }
}

/// The finite points, with those that share a step replaced by their mean, as the test reads them.
fn average_by_step(series: &Series) -> Vec<(i64, f64)> {
    let finite: Vec<(i64, f64)> = series.points().filter(|(_, value)| value.is_finite()).collect();
    let average = |points: &[(i64, f64)]| {
        let (step, origin) = points[0];
        (step, origin + points.iter().map(|(_, value)| value - origin).sum::<f64>() / points.len() as f64)
    };
    finite.chunk_by(|one, other| one.0 == other.0).map(average).collect()
}

/// The thinning of format 1, which a new run must repeat to be equal to such a baseline.
///
/// The first point stays, since the margin reads it. Each other stretch becomes one point, at its last step. A
/// stretch also ends at `end`, so that a run that goes on beyond its partner has the same means up to there.
fn means(series: &Series, stretch: i64, end: i64) -> Series {
    let place = |step: i64| (step > end, step.saturating_sub(1).div_euclid(stretch));
    // Each point stands for the steps since the one before, as in the test's mean over steps.
    let weighed = series.points().skip(1).zip(&series.steps);
    let weighed: Vec<_> =
        weighed.map(|((step, value), &before)| (step, value, step.abs_diff(before).max(1) as f64)).collect();
    let later = weighed.chunk_by(|one, other| place(one.0) == place(other.0)).map(|points| {
        let total: f64 = points.iter().map(|&(.., weight)| weight).sum();
        // About the last value, so that a constant stays exactly what it is.
        let (step, last, _) = points[points.len() - 1];
        let others = points.iter().filter(|&&(_, value, _)| value != last);
        (step, last + others.map(|&(_, value, weight)| (value - last) * (weight / total)).sum::<f64>())
    });
    Series { precision: series.precision, ..Series::from_points(&series.name, series.points().take(1).chain(later)) }
}

/// `partner` is the baseline's run, when this is a new one. Gates are left out: judge them on the whole run.
pub fn thin(run: &Run, stretches: &Stretches, method: Method, partner: Option<&Run>) -> Run {
    let series = run.series.iter().map(|series| {
        let partner = partner.and_then(|partner| partner.series(&series.name));
        let end = partner.and_then(|partner| partner.steps.last().copied());
        match (stretches.get(&series.name).filter(|_| !series.timing), method) {
            (Some(&stretch), Method::MeansAtBinEnds) => means(series, stretch, end.unwrap_or(i64::MAX)),
            (Some(&stretch), Method::AreaPreserving) => downsample(series, stretch, partner.unwrap_or(series)),
            (None, _) => series.clone(),
        }
    });
    let is_summarized =
        |series: &&Series| method == Method::AreaPreserving && !series.timing && stretches.contains_key(&series.name);
    let summaries =
        run.series.iter().filter(is_summarized).map(|series| (series.name.clone(), SeriesSummary::new(series)));
    let settings = run.config.iter().filter(|(_, value)| !value.is_null());
    // TOML has no null and no integer over 2^63.
    let storable =
        |value| if toml::Value::try_from(&value).is_ok() { value } else { serde_json::Value::to_string(&value).into() };
    Run {
        series: series.collect(),
        original_summaries: summaries.collect(),
        config: settings.map(|(key, value)| (key.clone(), storable(value.clone()))).collect(),
        fingerprints: run.fingerprints.iter().take(FINGERPRINT_ROWS).copied().collect(),
        open_ended: run.open_ended
            && !(run.status == Status::Finished && Watch::new(&run.gates).should_stop(&run.series)),
        workers: Vec::new(),
        gates: Vec::new(),
        ..run.clone()
    }
}

/// Whether thinning loses anything of a run.
pub fn is_lossy(run: &Run, stretches: &Stretches) -> bool {
    !stretches.is_empty() || run.fingerprints.len() > FINGERPRINT_ROWS
}

pub fn last_step(run: &Run) -> i64 {
    let ends = run.series.iter().filter(|series| !series.timing).filter_map(|series| series.steps.last().copied());
    ends.max().unwrap_or(i64::MIN)
}

/// Of every point and fingerprint of the whole run, as far as the series and steps of a baseline's run go.
pub fn digest(whole: &Run, baseline: &Run) -> u64 {
    let (mut hasher, end) = (Xxh3::new(), last_step(baseline));
    for name in baseline.series.iter().filter(|series| !series.timing).map(|series| &series.name) {
        hasher.update(name.as_bytes());
        for (step, value) in whole.series(name).into_iter().flat_map(Series::points).filter(|&(step, _)| step <= end) {
            // As in a comparison, NaN equals NaN and 0 equals -0.
            let bits = if value.is_nan() { u64::MAX } else { (value + 0.0).to_bits() };
            hasher.update(&step.to_le_bytes());
            hasher.update(&bits.to_le_bytes());
        }
    }
    let hashes = whole.fingerprints.iter().filter(|row| row.step <= end).flat_map(|row| row.hashes);
    hashes.for_each(|hash| hasher.update(&hash.to_le_bytes()));
    hasher.digest()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mean_is_over_steps_and_stops_at_the_partners_end() {
        let series = Series::from_points("r", [(1, 7.0), (2, 4.0), (5, 8.0), (8, 1.0), (9, 0.1), (12, 0.1), (14, 5.0)]);
        let thinned: Vec<_> = means(&series, 8, 12).points().collect();
        assert_eq!([thinned[0], thinned[2], thinned[3]], [(1, 7.0), (12, 0.1), (14, 5.0)]);
        assert_eq!(thinned[1].0, 8);
        assert!((thinned[1].1 - (4.0 + 3.0 * 8.0 + 3.0 * 1.0) / 7.0).abs() < 1e-14);
    }

    #[test]
    fn downsampling_preserves_both_scores() {
        let mut step = 0;
        let points = (1..3000_i64).map(|row| {
            step += row * row % 37;
            (step, if row % 9 == 4 { f64::NAN } else { (row % 101 * (row / 700)) as f64 })
        });
        let series = Series::from_points("return", points);
        let compute_score = |series: Series| {
            let runs = [Run { series: vec![series], ..Run::default() }];
            shared::compare::compare(&runs, &runs, &Default::default()).unwrap().baseline_runs[0].score.unwrap()
        };
        let thinned = downsample(&series, 8192, &series);
        assert!(thinned.len() < 25);
        let (expected, actual) = (compute_score(series), compute_score(thinned));
        assert!((expected.whole - actual.whole).abs() < 1e-9 && (expected.last_tenth - actual.last_tenth).abs() < 1e-9);
    }

    #[test]
    fn a_value_that_is_not_finite_is_never_averaged_away() {
        for odd in [f64::NAN, f64::INFINITY] {
            for place in 1..4 {
                let series = Series::from_points("r", (0..4).map(|step| (step, if step == place { odd } else { 1.0 })));
                assert!(!means(&series, 8, i64::MAX).values[1].is_finite());
            }
        }
    }
}
