//! The activations that a forward pass keeps for its backward passes.
//!
//! They are the only intermediate tensors that outlive a program. Every pass of one plan writes the same buffers, so
//! a backward graph finds them at fixed addresses, whether the forward pass was replayed or ran eagerly.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tch::{Device, Kind, Tensor};

use super::pass::SavedPass;

/// Returns the same buffers, in the same order, after each `rewind`.
pub struct BufferSequence {
    device: Device,
    pub buffers: Vec<Tensor>,
    next_index: usize,
}

impl BufferSequence {
    pub fn new(device: Device) -> Self {
        Self { device, buffers: Vec::new(), next_index: 0 }
    }

    pub fn rewind(&mut self) {
        self.next_index = 0;
    }

    /// Returns a buffer of floats with stale contents.
    pub fn allocate(&mut self, shape: &[i64]) -> Tensor {
        self.allocate_kind(shape, Kind::Float)
    }

    pub fn allocate_kind(&mut self, shape: &[i64], kind: Kind) -> Tensor {
        if self.next_index == self.buffers.len() {
            self.buffers.push(Tensor::empty(shape, (kind, self.device)));
        }
        self.next_index += 1;
        self.buffers[self.next_index - 1].shallow_clone()
    }
}

pub struct Tape {
    pub buffers: BufferSequence,
    /// One for each row. A product with it sums a bias gradient and accumulates it in one kernel.
    pub ones: Tensor,
    /// Views of `buffers`. None before the first forward pass.
    pub saved: Option<SavedPass>,
}

/// Compares by identity, so a graph's key names the very buffers that the graph addresses.
#[derive(Clone)]
pub struct SharedTape(Arc<Mutex<Tape>>);

impl SharedTape {
    pub fn new(device: Device, row_count: usize) -> Self {
        let ones = Tensor::ones([row_count as i64], (Kind::Float, device));
        Self(Arc::new(Mutex::new(Tape { buffers: BufferSequence::new(device), ones, saved: None })))
    }

    /// A failed capture poisons the lock, but has executed nothing.
    pub fn lock(&self) -> MutexGuard<'_, Tape> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PartialEq for SharedTape {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for SharedTape {}

impl Hash for SharedTape {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}
