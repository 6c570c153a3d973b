//! The fused engine: dense stacks and their optimiser on the CPU, with the same bits on every instruction set.
//!
//! Small networks spend their time in a tensor library's dispatch rather than in arithmetic. Here a layer is one call,
//! with its bias and activation inside, on buffers that stop growing after the first update.

mod buffer;
mod isa;
mod lanes;
mod matrix;
mod sparse;
mod stack;
mod update;

use buffer::Buffer;
pub use isa::Isa;
use lanes::padded;
use stack::{Activations, Scratch, Sinks, Stack};

use crate::model::{Architecture, Batch, Engine, Group, Part, Purpose, Rows, Stage, Store, Update, Wiring};
use crate::numerics::rows;

struct Parameters {
    /// None for a free vector.
    stack: Option<Stack>,
    /// Where each parameter is in the padded arrays.
    places: Vec<u32>,
    parts: [Buffer; Part::COUNT],
}

#[derive(Default)]
struct Slot {
    /// Padded rows. Padding is never written, so it is zero as long as the width stays.
    input: Buffer,
    width: usize,
    groups: Vec<Group>,
    /// One for each of `groups`, then spares.
    heads: Vec<Activations>,
}

pub struct Fused {
    isa: Isa,
    groups: Vec<Parameters>,
    store: Store,
    observations: Vec<f32>,
    slots: Vec<Slot>,
    scratch: Scratch,
}

impl Fused {
    pub fn new(isa: Isa) -> Self {
        Self {
            isa,
            groups: Vec::new(),
            store: Store::default(),
            observations: Vec::new(),
            slots: Vec::new(),
            scratch: Scratch::default(),
        }
    }

    fn part(&mut self, group: Group, part: Part) -> &mut [f32] {
        &mut self.groups[group.0].parts[part as usize]
    }
}

/// Fills `count` columns of each row, from `first` on, with the rows of `source` at `places`.
fn copy_columns(
    input: &mut [f32],
    stride: usize,
    first: usize,
    count: usize,
    source: &[f32],
    places: impl Iterator<Item = usize>,
) {
    if count > 0 {
        for (row, place) in input.chunks_exact_mut(stride).zip(places) {
            rows::copy(&mut row[first..][..count], &source[place * count..][..count]);
        }
    }
}

impl Engine for Fused {
    fn sibling(&self) -> Box<dyn Engine> {
        Box::new(Self::new(self.isa))
    }

    fn add_group(&mut self, architecture: &Architecture) {
        let (size, places, stack) = match architecture {
            Architecture::Dense(dense) if !dense.activate_output => {
                let stack = Stack::new(dense);
                (stack.padded_size(), stack.places(), Some(stack))
            }
            Architecture::Vector { length, .. } => (padded(*length), (0..*length as u32).collect(), None),
            other => panic!("the fused engine cannot hold {other:?}"),
        };
        let mut parts: [Buffer; Part::COUNT] = Default::default();
        for part in &mut parts {
            part.sized(size);
        }
        self.groups.push(Parameters { stack, places, parts });
    }

    fn read(&self, group: Group, part: Part) -> Vec<f32> {
        let Parameters { places, parts, .. } = &self.groups[group.0];
        let values = &*parts[part as usize];
        places.iter().map(|&place| values[place as usize]).collect()
    }

    fn write(&mut self, group: Group, part: Part, values: &[f32]) {
        let Parameters { places, parts, .. } = &mut self.groups[group.0];
        assert_eq!(values.len(), places.len());
        let padded_values = &mut *parts[part as usize];
        places.iter().zip(values).for_each(|(&place, &value)| padded_values[place as usize] = value);
    }

    fn blend(&mut self, target: Group, source: Group, share: f32) {
        let groups = self.groups.get_disjoint_mut([target.0, source.0]).expect("two different groups");
        let [target, source] = groups.map(|group| &mut group.parts[Part::Weights as usize]);
        update::blend(self.isa, target, source, share);
    }

    /// Pixels need convolutions, so frames here are never bytes.
    fn open_store(&mut self, store: Store) {
        (self.store, self.observations) = (store, vec![0.0; store.places * store.width]);
    }

    fn store(&mut self, first: usize, frames: &[f32]) {
        self.observations[first * self.store.width..][..frames.len()].copy_from_slice(frames);
    }

    fn stored(&self, places: std::ops::Range<usize>) -> Vec<f32> {
        self.observations[places.start * self.store.width..places.end * self.store.width].into()
    }

    fn forward(&mut self, slot: usize, wiring: &Wiring, batch: &Batch, _: Purpose) {
        self.slots.resize_with(self.slots.len().max(slot + 1), Slot::default);
        let slot = &mut self.slots[slot];
        let width = batch.full_width();
        if std::mem::replace(&mut slot.width, width) != width {
            slot.input.wipe();
        }
        let input = slot.input.sized(batch.count() * padded(width));
        match batch.rows {
            Rows::Host(values) => copy_columns(input, padded(width), 0, batch.width, values, 0..),
            Rows::Stored(places) => (0..batch.frames).for_each(|frame| {
                let places = places[frame..].iter().step_by(batch.frames).map(|&place| place as usize);
                copy_columns(
                    input,
                    padded(width),
                    frame * self.store.width,
                    self.store.width,
                    &self.observations,
                    places,
                );
            }),
        }
        copy_columns(input, padded(width), batch.width, width - batch.width, batch.appended, 0..);

        slot.groups.clear();
        slot.heads.resize_with(slot.heads.len().max(wiring.heads.len()), Activations::default);
        for (head, kept) in wiring.heads.iter().zip(&mut slot.heads) {
            let ([], &[Stage::Shared(group)]) = (&wiring.trunk[..], &head[..]) else {
                panic!("the fused engine runs networks side by side, not {wiring:?}");
            };
            let Parameters { stack, parts, .. } = &self.groups[group.0];
            let stack = stack.as_ref().expect("a head is a network");
            assert_eq!(stack.inputs(), width);
            stack.forward(self.isa, &parts[Part::Weights as usize], input, kept, &mut self.scratch);
            slot.groups.push(group);
        }
    }

    fn head(&self, slot: usize, index: usize) -> &[f32] {
        &self.slots[slot].heads[index].outputs
    }

    fn last_state(&self, _: usize) -> &[f32] {
        &[]
    }

    fn backward(
        &mut self,
        slot: usize,
        heads: &[&[f32]],
        learns: &dyn Fn(Group) -> bool,
        mut inputs: Option<&mut [f32]>,
    ) {
        let slot = &self.slots[slot];
        assert_eq!(heads.len(), slot.groups.len(), "one gradient for each head");
        if let Some(inputs) = &mut inputs {
            inputs.fill(0.0);
        }
        for ((&group, kept), gradient) in slot.groups.iter().zip(&slot.heads).zip(heads) {
            let Parameters { stack, parts: [weights, gradients, ..], .. } = &mut self.groups[group.0];
            let stack = stack.as_ref().expect("a head is a network");
            let sinks = Sinks { parameters: learns(group).then_some(gradients), inputs: inputs.as_deref_mut() };
            stack.backward(self.isa, weights, &slot.input, kept, gradient, &mut self.scratch, sinks);
        }
    }

    /// The slot keeps its buffers for the next pass.
    fn release(&mut self, _: usize) {}

    fn zero_gradients(&mut self, group: Group) {
        self.part(group, Part::Gradients).fill(0.0);
    }

    fn gradient_norm(&self, groups: &[Group]) -> f32 {
        let squares =
            |group: &Group| update::sum_of_squares(self.isa, &self.groups[group.0].parts[Part::Gradients as usize]);
        groups.iter().map(squares).sum::<f32>().sqrt()
    }

    fn scale_gradients(&mut self, group: Group, factor: f32) {
        update::scale(self.isa, self.part(group, Part::Gradients), factor);
    }

    fn step(&mut self, group: Group, update: &Update) {
        update::step(self.isa, self.groups[group.0].parts.each_mut().map(|part| &mut **part), update);
    }
}
