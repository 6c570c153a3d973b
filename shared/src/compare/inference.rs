//! The statistical test: Welch's bounds on both scores, held against the margin.

use super::scoring::Sample;
use super::{Description, Estimate, Interval, Levels, Score, Scores, Separation, Test, Verdict};
use crate::stats::{Uncertain, iqm_interval, mean, probability_of_improvement, separated, variance};

/// The fewest distinct runs a side that the test accepts.
pub const FEWEST_RUNS: usize = 5;

/// More seeds than this are no practical advice.
const MOST_SEEDS: usize = 10_000;

/// The standard normal quantile at 0.8: advice on seeds aims to settle the matter four times in five.
const POWER_QUANTILE: f64 = 0.841_621_233_572_914_3;

impl Interval {
    pub(super) fn new(difference: Uncertain, levels: Levels) -> Self {
        let ((lower, upper), (strict_lower, strict_upper)) =
            (difference.bounds(levels.pass), difference.bounds(levels.alarm));
        Self { difference: difference.value, lower, upper, strict_lower, strict_upper }
    }

    /// The same interval where above zero is better.
    pub fn as_gain(self, lower_is_better: bool) -> Self {
        if !lower_is_better {
            return self;
        }
        Self {
            difference: -self.difference,
            lower: -self.upper,
            upper: -self.lower,
            strict_lower: -self.strict_upper,
            strict_upper: -self.strict_lower,
        }
    }

    /// What one number says by itself, given as a gain.
    pub fn verdict(self, margin: f64) -> Verdict {
        if self.lower >= -margin {
            Verdict::Pass
        } else if self.difference < -margin && self.strict_upper < 0.0 {
            Verdict::Regressed
        } else {
            Verdict::Inconclusive
        }
    }
}

/// `pass` needs both numbers, and `regressed` either.
pub fn decide(gains: &Score<Interval>, margins: Score) -> Verdict {
    match (gains.whole.verdict(margins.whole), gains.last_tenth.verdict(margins.last_tenth)) {
        (Verdict::Pass, Verdict::Pass) => Verdict::Pass,
        (Verdict::Regressed, _) | (_, Verdict::Regressed) => Verdict::Regressed,
        _ => Verdict::Inconclusive,
    }
}

/// New minus baseline, for each number.
pub fn differences(sample: &Sample) -> Score<Uncertain> {
    sample.baseline.zip(&sample.new).map(|(baseline, new)| {
        let difference = Uncertain::difference(baseline, new);
        // Equal curves read at different steps differ by rounding, which with no variance would count as certain.
        let is_rounding = difference.value.abs() <= 1e-12 * mean(baseline).abs();
        Uncertain { value: if is_rounding { 0.0 } else { difference.value }, ..difference }
    })
}

/// Adds the test, and the band of the curve, to a sample's description.
pub fn run(sample: &Sample, levels: Levels, scores: &mut Scores) {
    let split = sample.sizes().0;
    for (point, (_, values)) in scores.curve.iter_mut().zip(&sample.windows) {
        point.band = Some(Uncertain::difference(&values[..split], &values[split..]).bounds(levels.pass));
    }
    let intervals = differences(sample).map(|difference| Interval::new(*difference, levels));
    let is_open = decide(&intervals.map(|i| i.as_gain(sample.sign < 0.0)), sample.margins) == Verdict::Inconclusive;
    scores.test = Some(Test {
        intervals,
        confidence: 1.0 - levels.pass,
        strict_confidence: 1.0 - levels.alarm,
        seeds_needed: if is_open && !sample.verdict_only { seeds_needed(sample, levels) } else { None },
        separations: if sample.verdict_only { Vec::new() } else { separations(sample, scores) },
        description: match sample.verdict_only {
            true => Description::default(),
            false => describe(&[(&sample.baseline.last_tenth, &sample.new.last_tenth)], sample.sign),
        },
    });
}

/// The fewest runs a side at which the test would probably decide, were the means and spreads as measured.
fn seeds_needed(sample: &Sample, levels: Levels) -> Option<usize> {
    let moments =
        sample.baseline.zip(&sample.new).map(|&(baseline, new)| [baseline, new].map(|s| (mean(s), variance(s))));
    let settles = |n: usize| {
        let gains = moments.map(|sides| {
            let [baseline, new] = sides.map(|(mean, variance)| Uncertain::new(mean, variance, n));
            let gain = new.minus(baseline).times(sample.sign);
            let (interval, slack) = (Interval::new(gain, levels), POWER_QUANTILE * gain.standard_error());
            let Interval { difference, lower, strict_upper, .. } = interval;
            Interval {
                difference: difference + slack,
                lower: lower - slack,
                strict_upper: strict_upper + slack,
                ..interval
            }
        });
        decide(&gains, sample.margins) != Verdict::Inconclusive
    };
    let (baseline_runs, new_runs) = sample.sizes();
    let (mut too_few, mut enough) = (baseline_runs.min(new_runs), MOST_SEEDS);
    if too_few >= enough || !settles(enough) {
        return None;
    }
    while enough - too_few > 1 {
        let middle = too_few.midpoint(enough);
        if settles(middle) { enough = middle } else { too_few = middle }
    }
    Some(enough)
}

fn separations(sample: &Sample, scores: &Scores) -> Vec<Separation> {
    let columns: Vec<Vec<f64>> = sample.windows.iter().map(|(_, values)| values.clone()).collect();
    let marks = separated(&columns, sample.sizes().0, 0.05);
    let mut stretches: Vec<Separation> = Vec::new();
    for ((((from, to), _), point), _) in sample.windows.iter().zip(&scores.curve).zip(marks).filter(|(_, mark)| *mark) {
        let difference = point.new - point.baseline;
        let (from_step, to_step, worse) = (*from as i64, *to as i64, sample.sign * difference < 0.0);
        match stretches.last_mut().filter(|last| last.to_step == from_step && last.worse == worse) {
            Some(last) => {
                last.to_step = to_step;
                last.difference = if difference.abs() > last.difference.abs() { difference } else { last.difference };
            }
            None => stretches.push(Separation { from_step, to_step, difference, worse }),
        }
    }
    stretches
}

/// From the baseline's and the new side's scores of each task.
pub fn describe(tasks: &[(&[f64], &[f64])], sign: f64) -> Description {
    let (baseline, new): (Vec<&[f64]>, Vec<&[f64]>) = tasks.iter().copied().unzip();
    let estimate = |tasks: &[&[f64]]| {
        let (value, lower, upper) = iqm_interval(tasks);
        Estimate { value, lower, upper }
    };
    let above =
        mean(&tasks.iter().map(|(baseline, new)| probability_of_improvement(baseline, new)).collect::<Vec<_>>());
    Description {
        baseline_iqm: estimate(&baseline),
        new_iqm: estimate(&new),
        probability_of_improvement: if sign > 0.0 { above } else { 1.0 - above },
    }
}
