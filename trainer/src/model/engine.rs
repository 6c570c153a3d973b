//! What a model asks of the engine behind it.

use super::{Architecture, Batch, Group, Purpose, Reservation, Store, Update, Wiring};

/// One of the equally shaped arrays that an engine keeps for each group.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    Weights,
    Gradients,
    /// The optimiser's running mean of the gradients.
    Mean,
    /// Its running mean of their squares.
    MeanSquare,
    /// RMSProp's momentum.
    Velocity,
}

impl Part {
    pub const ALL: [Self; 5] = [Self::Weights, Self::Gradients, Self::Mean, Self::MeanSquare, Self::Velocity];
    pub const COUNT: usize = Self::ALL.len();
}

/// Storage and arithmetic. The methods mean what those of the model do; a pass lives in a numbered slot.
pub trait Engine: Send {
    /// An empty engine of the same kind, on the same device.
    fn sibling(&self) -> Box<dyn Engine>;
    /// Blocks until `byte_count` bytes of the device are free of other runs' reservations. None on the CPU.
    fn reserve_memory(&self, _byte_count: usize) -> Option<Reservation> {
        None
    }
    /// Makes the next group, all zeros.
    fn add_group(&mut self, architecture: &Architecture);
    fn read(&self, group: Group, part: Part) -> Vec<f32>;
    fn write(&mut self, group: Group, part: Part, values: &[f32]);
    fn blend(&mut self, target: Group, source: Group, share: f32);
    fn open_store(&mut self, store: Store);
    fn store(&mut self, first: usize, frames: &[f32]);
    fn stored(&self, places: std::ops::Range<usize>) -> Vec<f32>;

    fn forward(&mut self, slot: usize, wiring: &Wiring, batch: &Batch, purpose: Purpose);
    fn head(&self, slot: usize, index: usize) -> &[f32];
    fn last_state(&self, slot: usize) -> &[f32];
    /// Adds to the gradients of the groups that `learns` accepts, and overwrites `inputs`.
    fn backward(&mut self, slot: usize, heads: &[&[f32]], learns: &dyn Fn(Group) -> bool, inputs: Option<&mut [f32]>);
    fn release(&mut self, slot: usize);

    fn zero_gradients(&mut self, group: Group);
    fn gradient_norm(&self, groups: &[Group]) -> f32;
    fn scale_gradients(&mut self, group: Group, factor: f32);
    fn step(&mut self, group: Group, update: &Update);
}
