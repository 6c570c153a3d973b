//! Several runs' curves as one, with a band.
//!
//! A run is read linearly between its own points, and counts only from its first point to its last: one that has ended
//! lowers `n` and is never padded. It does not count at, or next to, a point that is not finite.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Uncertain, deviation, iqm, mean, median, quantile, t_quantile};

/// The x of each point, never falling, and its y.
pub type Curve<'a> = (&'a [f64], &'a [f64]);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Center {
    #[default]
    Mean,
    Median,
    Iqm,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Band {
    None,
    /// From the lowest run to the highest.
    Range,
    Quartiles,
    /// One sample standard deviation about the centre.
    Deviation,
    StandardError,
    /// About the centre, as wide as Student's 95% interval on the mean.
    #[default]
    Confidence,
}

/// Columns of equal length. Where no run counts, the centre and the band are NaN.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Aggregate {
    pub x: Vec<f64>,
    pub center: Vec<f64>,
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
    /// How many runs count at each x. For a difference, those of the side with fewer.
    pub counts: Vec<u32>,
}

impl Aggregate {
    fn push(&mut self, x: f64, center: f64, (lower, upper): (f64, f64), count: usize) {
        self.x.push(x);
        self.center.push(center);
        self.lower.push(lower);
        self.upper.push(upper);
        self.counts.push(count as u32);
    }
}

/// The runs' centre and band at every x that any of them has.
///
/// Runs that share their x values are never thinned, so a spike stays. Where they do not, the result has at most
/// `max_points` points, or as many as the longest run, evenly taken from all their x values.
pub fn aggregate(curves: &[Curve], center: Center, band: Band, max_points: usize) -> Aggregate {
    let mut result = Aggregate::default();
    let mut reader = Reader::new(curves);
    let mut quantiles = Quantiles::new(0.025);
    for x in positions(curves, max_points) {
        let values = reader.at(x);
        // A run that is alone may have millions of points, and needs no statistics.
        if let [only] = *values {
            result.push(x, only, (only, only), 1);
            continue;
        }
        let middle = match center {
            Center::Mean => mean(values),
            Center::Median => median(values),
            Center::Iqm => iqm(values),
        };
        let about = |reach: f64| (middle - reach, middle + reach);
        let bounds = match band {
            Band::None => (middle, middle),
            Band::Range => (quantile(values, 0.0), quantile(values, 1.0)),
            Band::Quartiles => (quantile(values, 0.25), quantile(values, 0.75)),
            Band::Deviation => about(deviation(values)),
            Band::StandardError => about(Uncertain::mean(values).standard_error()),
            Band::Confidence => about(quantiles.reach(Uncertain::mean(values))),
        };
        result.push(x, middle, bounds, values.len());
    }
    result
}

/// The mean of `new` less that of `baseline`, between Welch's one-sided 95% bounds, at the same x as [`aggregate`].
/// The band has no width where a side has only one run.
pub fn difference(baseline: &[Curve], new: &[Curve], max_points: usize) -> Aggregate {
    let mut result = Aggregate::default();
    let (mut baseline_reader, mut new_reader) = (Reader::new(baseline), Reader::new(new));
    let mut quantiles = Quantiles::new(0.05);
    for x in positions(&[baseline, new].concat(), max_points) {
        let (before, after) = (baseline_reader.at(x), new_reader.at(x));
        let count = before.len().min(after.len());
        let change = Uncertain::difference(before, after);
        let reach = if count > 1 { quantiles.reach(change) } else { 0.0 };
        result.push(x, change.value, (change.value - reach, change.value + reach), count);
    }
    result
}

fn positions(curves: &[Curve], max_points: usize) -> Vec<f64> {
    let mut axes: Vec<&[f64]> = curves.iter().map(|&(x, _)| x).collect();
    axes.dedup_by(|next, kept| kept.starts_with(next));
    let most = axes.iter().map(|axis| axis.len()).fold(max_points.max(2), usize::max);
    let mut all: Vec<f64> = axes.into_iter().flatten().copied().filter(|x| x.is_finite()).collect();
    all.sort_unstable_by(f64::total_cmp);
    all.dedup();
    if all.len() <= most {
        return all;
    }
    (0..most as u64).map(|index| all[(index * (all.len() as u64 - 1) / (most as u64 - 1)) as usize]).collect()
}

/// Reads curves at rising x, in one pass over each.
struct Reader<'a> {
    curves: &'a [Curve<'a>],
    /// For each curve, how many of its points lie at or before the last x asked for.
    passed: Vec<usize>,
    values: Vec<f64>,
}

impl<'a> Reader<'a> {
    fn new(curves: &'a [Curve<'a>]) -> Self {
        Self { curves, passed: vec![0; curves.len()], values: Vec::with_capacity(curves.len()) }
    }

    fn at(&mut self, x: f64) -> &mut [f64] {
        self.values.clear();
        for (&(xs, ys), passed) in self.curves.iter().zip(&mut self.passed) {
            let length = xs.len().min(ys.len());
            while *passed < length && xs[*passed] <= x {
                *passed += 1;
            }
            let Some(left) = passed.checked_sub(1) else { continue };
            let value = if xs[left] == x {
                ys[left]
            } else if *passed < length {
                ys[left] + (ys[*passed] - ys[left]) * ((x - xs[left]) / (xs[*passed] - xs[left]))
            } else {
                continue;
            };
            if value.is_finite() {
                self.values.push(value);
            }
        }
        &mut self.values
    }
}

/// Student's quantiles by tenths of a degree of freedom, since one for each point would cost more than all the rest.
struct Quantiles {
    tail: f64,
    known: BTreeMap<u32, f64>,
}

impl Quantiles {
    fn new(tail: f64) -> Self {
        Self { tail, known: BTreeMap::new() }
    }

    fn reach(&mut self, estimate: Uncertain) -> f64 {
        let tenths = libm::round(estimate.freedom * 10.0) as u32;
        let quantile = self.known.entry(tenths).or_insert_with(|| t_quantile(self.tail, f64::from(tenths) / 10.0));
        *quantile * estimate.standard_error()
    }
}
