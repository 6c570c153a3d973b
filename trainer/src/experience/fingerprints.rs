//! The rolling hash of each stage of a run.

use serde::{Deserialize, Serialize};
use shared::fingerprint::{Fingerprint, Stage};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::model::Model;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Fingerprints {
    hashes: [u64; Stage::ALL.len()],
    pub rows: Vec<Fingerprint>,
}

impl Fingerprints {
    pub fn indices(&mut self, stage: Stage, indices: &[u32]) {
        let hash = &mut self.hashes[stage as usize];
        *hash = xxh3_64_with_seed(bytemuck::cast_slice(indices), *hash);
    }

    /// Processors differ in the bits they give a NaN, so all NaNs hash as one.
    pub fn numbers(&mut self, stage: Stage, numbers: &[f32]) {
        if numbers.iter().fold(false, |found, number| found | number.is_nan()) {
            let bits = numbers.iter().map(|number| if number.is_nan() { u32::MAX } else { number.to_bits() });
            self.indices(stage, &bits.collect::<Vec<_>>());
        } else {
            self.indices(stage, bytemuck::cast_slice(numbers));
        }
    }

    pub fn weights(&mut self, stage: Stage, model: &Model) {
        model.learning_groups().into_iter().for_each(|group| self.numbers(stage, &model.weights(group)));
    }

    /// Rolls in another worker's hashes, of the stages that it has been through.
    pub fn absorb(&mut self, other: Self) {
        for (hash, theirs) in self.hashes.iter_mut().zip(other.hashes).filter(|(_, theirs)| *theirs != 0) {
            *hash = xxh3_64_with_seed(&theirs.to_le_bytes(), *hash);
        }
    }

    /// Adds a row with the hashes so far, in place of any that the step has.
    pub fn record(&mut self, step: u64) {
        self.rows.pop_if(|last| last.step == step as i64);
        self.rows.push(Fingerprint { step: step as i64, hashes: self.hashes });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_sees_order_and_sign_but_not_the_bits_of_a_nan() {
        let hash = |chunks: &[&[f32]]| {
            let mut fingerprints = Fingerprints::default();
            chunks.iter().for_each(|chunk| fingerprints.numbers(Stage::Actions, chunk));
            fingerprints.hashes
        };
        assert_eq!(hash(&[&[1.0, f32::NAN]]), hash(&[&[1.0, -f32::NAN]]));
        assert_ne!(hash(&[&[1.0], &[2.0]]), hash(&[&[2.0], &[1.0]]));
        assert_ne!(hash(&[&[1.0], &[0.0]]), hash(&[&[-1.0], &[0.0]]));
    }
}
