//! Numbers that start on a cache line, so that no vector load straddles two.

use std::ops::{Deref, DerefMut};

use aligned_vec::{AVec, ConstAlign};

pub struct Buffer {
    storage: AVec<f32, ConstAlign<64>>,
    length: usize,
}

impl Buffer {
    /// Takes a new length. It never shrinks its storage, and holds old values or zeros.
    pub fn sized(&mut self, length: usize) -> &mut [f32] {
        if length > self.storage.len() {
            self.storage.resize(length, 0.0);
        }
        self.length = length;
        self
    }

    pub fn wipe(&mut self) {
        self.storage.fill(0.0);
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self { storage: AVec::new(64), length: 0 }
    }
}

impl Deref for Buffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.storage[..self.length]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.storage[..self.length]
    }
}
