//! Bootstrap, rank and permutation figures. They describe; no verdict rests on them.

use super::{deviation, iqm, mean, quantile};

const RESAMPLES: usize = 1000;
const PERMUTATIONS: usize = 999;

/// SplitMix64. Always seeded, so that a report repeats.
#[derive(Clone, Debug)]
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// An index below `n`, which must fit 32 bits.
    pub fn below(&mut self, n: usize) -> usize {
        (((self.bits() >> 32) * n as u64) >> 32) as usize
    }

    /// Strictly between 0 and 1.
    pub fn uniform(&mut self) -> f64 {
        ((self.bits() >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }

    /// By Box and Muller.
    pub fn normal(&mut self) -> f64 {
        libm::sqrt(-2.0 * libm::log(self.uniform())) * libm::cos(std::f64::consts::TAU * self.uniform())
    }
}

/// The interquartile mean of all scores, and its 95% percentile interval when runs are redrawn within each task.
pub fn iqm_interval(tasks: &[&[f64]]) -> (f64, f64, f64) {
    let mut random = Random(0);
    let mut drawn = tasks.concat();
    let value = iqm(&mut drawn);
    let mut estimates: Vec<f64> = (0..RESAMPLES)
        .map(|_| {
            drawn.clear();
            for scores in tasks {
                drawn.extend(scores.iter().map(|_| scores[random.below(scores.len())]));
            }
            iqm(&mut drawn)
        })
        .collect();
    (value, quantile(&mut estimates, 0.025), quantile(&mut estimates, 0.975))
}

/// The chance that a value of `new` is above one of `baseline`, ties counting half: Mann and Whitney's U as a share.
pub fn probability_of_improvement(baseline: &[f64], new: &[f64]) -> f64 {
    let mut sorted = baseline.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    let doubled_wins = |&score: &f64| {
        (sorted.partition_point(|&other| other < score) + sorted.partition_point(|&other| other <= score)) as f64
    };
    new.iter().map(doubled_wins).sum::<f64>() / (2.0 * baseline.len() as f64 * new.len() as f64)
}

/// Which columns differ between the first `split` rows and the rest, with `level` the chance of marking any column
/// when none does. Each column holds one value for each row.
///
/// Whole rows change sides, since a run's points are not independent, and a column is held against the largest
/// statistic of any column. The statistic is the first side's sum in units of the column's spread, which orders the
/// splits as Student's t does and needs no variance for each of them.
pub fn separated(columns: &[Vec<f64>], split: usize, level: f64) -> Vec<bool> {
    let (width, rows) = (columns.len(), columns.first().map_or(0, Vec::len));
    let mut standard = vec![vec![0.0; width]; rows];
    for (index, column) in columns.iter().enumerate() {
        let (center, spread) = (mean(column), deviation(column));
        if spread > 1e-9 * center.abs() {
            standard.iter_mut().zip(column).for_each(|(row, value)| row[index] = (value - center) / spread);
        }
    }
    let statistics = |side: &[Vec<f64>]| {
        let mut sums = vec![0.0; width];
        for row in side {
            sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
        }
        sums.into_iter().map(f64::abs)
    };
    let split = split.min(rows);
    let observed = statistics(&standard[..split]);
    let mut random = Random(0);
    let maxima: Vec<f64> = (0..PERMUTATIONS)
        .map(|_| {
            (0..split).for_each(|index| standard.swap(index, index + random.below(rows - index)));
            statistics(&standard[..split]).fold(0.0, f64::max)
        })
        .collect();
    // The same split summed in another order must count as a tie.
    let as_extreme = |statistic: f64| maxima.iter().filter(|&&other| other >= statistic * (1.0 - 1e-9)).count();
    observed.map(|statistic| (as_extreme(statistic) + 1) as f64 <= level * (PERMUTATIONS + 1) as f64).collect()
}
