//! Every random number of a run.
//!
//! A stream is named by a base seed, a role and indices, and its state is a hash of that name. So no stream depends on
//! how much another has drawn, neighbouring seeds share nothing, and a checkpoint needs only the indices.

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// What a stream is for. The numbers are hashed: changing one changes every result.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    Weights = 1,
    Exploration = 2,
    MinibatchOrder = 3,
    TrainingEpisode = 4,
    EvaluationEpisode = 5,
    ReplaySampling = 6,
    UpdateNoise = 7,
    Search = 8,
    Worker = 32,
}

/// The seed of one stream.
pub fn derive(base: u64, role: Role, indices: &[u64]) -> u64 {
    let mix = |state, word: &u64| xxh3_64_with_seed(&word.to_le_bytes(), state);
    [base, role as u64].iter().chain(indices).fold(0, mix)
}

/// An index for something that has a name rather than a number.
pub fn index_of(name: &str) -> u64 {
    xxh3_64(name.as_bytes())
}

/// A seed for a run that was given none. It fits every tool's seed argument, being below 2^31.
pub fn draw_seed() -> anyhow::Result<u64> {
    let bits = getrandom::u32().map_err(|error| anyhow::anyhow!("cannot draw a seed ({error}); pass --seed"))?;
    Ok(u64::from(bits >> 1))
}

/// xoshiro256++, with distributions that use no system maths library.
pub struct Stream(Xoshiro256PlusPlus);

impl Stream {
    pub fn new(base: u64, role: Role, indices: &[u64]) -> Self {
        Self::from_seed(derive(base, role, indices))
    }

    pub fn from_seed(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// Uniform on [0, 1), in steps of 2^-53.
    pub fn unit(&mut self) -> f64 {
        (self.0.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn uniform(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.unit()
    }

    /// Uniform on `0..count`, with a bias below `count / 2^64`.
    pub fn below(&mut self, count: usize) -> usize {
        ((u128::from(self.0.next_u64()) * count as u128) >> 64) as usize
    }

    /// Standard normal numbers, by Marsaglia's polar method. Taking them in one call or in several gives the same.
    pub fn normals(&mut self, count: usize) -> Vec<f32> {
        // A point outside the circle is written over, so no branch is left to chance, and the second loop vectorises.
        let (mut normals, mut squares, mut found) = (vec![0.0; count], vec![0.0; count], 0);
        while found < count {
            let (x, y) = (self.uniform(-1.0, 1.0) as f32, self.uniform(-1.0, 1.0) as f32);
            let square = x * x + y * y;
            (normals[found], squares[found]) = (x, square);
            found += usize::from((square > 0.0) & (square < 1.0));
        }
        for (x, square) in normals.iter_mut().zip(squares) {
            *x *= (-2.0 * super::maths::ln(square) / square).sqrt();
        }
        normals
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}

/// Standard normal numbers for tests.
#[cfg(test)]
pub fn normals(seed: u64, count: usize) -> Vec<f32> {
    Stream::from_seed(seed).normals(count)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    /// The values come from Python's `xxhash` and a SplitMix64 and xoshiro256++ written in Python.
    #[test]
    fn the_generator_and_the_hash_are_pinned() {
        assert_eq!(derive(7, Role::Exploration, &[3, 1]), 836_184_311_648_291_678);
        assert_eq!(Stream::new(7, Role::Exploration, &[3, 1]).unit(), 0.034_040_227_675_415_7);
    }

    #[test]
    fn neighbouring_names_share_no_stream() {
        let mut seen = HashSet::new();
        for base in 0..20 {
            for role in [Role::Exploration, Role::TrainingEpisode, Role::EvaluationEpisode] {
                for index in 0..400 {
                    assert!(seen.insert(derive(base, role, &[index / 20, index % 20])));
                }
            }
        }
    }

    #[test]
    fn normals_follow_the_normal_distribution() {
        let draws = normals(1, 200_000);
        for (bound, share) in [(-2.0, 0.02275), (-1.0, 0.15866), (0.0, 0.5), (0.5, 0.69146), (3.0, 0.99865)] {
            let below = draws.iter().filter(|&&draw| draw < bound).count() as f64 / draws.len() as f64;
            assert!((below - share).abs() < 0.003, "{below} below {bound}");
        }
    }

    #[test]
    fn every_order_is_equally_likely() {
        let mut stream = Stream::from_seed(2);
        let mut counts = std::collections::HashMap::new();
        for _ in 0..60_000 {
            let mut items = [0, 1, 2];
            stream.shuffle(&mut items);
            *counts.entry(items).or_insert(0) += 1;
        }
        assert_eq!(counts.len(), 6);
        assert!(counts.values().all(|count| (9_600..10_400).contains(count)), "{counts:?}");
    }
}
