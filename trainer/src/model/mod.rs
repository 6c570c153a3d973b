//! The interface that algorithms are written against: named parameter groups on some engine.
//!
//! The model keeps what is the same on every engine (names, first weights, freezing, step counts, export), and the
//! engine keeps the numbers. Misuse, such as a slice of the wrong length, is a bug and panics.

mod architecture;
mod batch;
mod engine;
mod memory;
mod optimizer;
mod orthogonal;

use anyhow::{Result, ensure};
pub use architecture::{Activation, Architecture, Convolutions, Dense, TensorShape};
pub use batch::{Batch, Group, Purpose, Rows, Sequences, Stage, Store, Toward, Wiring};
pub use engine::{Engine, Part};
pub use memory::{MemoryBudget, Reservation};
pub use optimizer::{Optimizer, Update};
use serde::{Deserialize, Serialize};

use crate::numerics::random::{self, Role, Stream};

/// An open forward pass. It may go backward any number of times, until a group that it went through changes.
#[must_use = "a pass holds its buffers until it is closed"]
pub struct Pass(usize);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Description {
    name: String,
    architecture: Architecture,
    frozen: bool,
    /// Optimiser steps taken.
    steps: u64,
}

/// All that a group needs to go on as if it had never stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupState {
    description: Description,
    #[serde(with = "crate::numerics::packed")]
    weights: Vec<f32>,
    /// This and the other moments are empty if they are all zero.
    #[serde(with = "crate::numerics::packed")]
    mean: Vec<f32>,
    #[serde(with = "crate::numerics::packed")]
    mean_square: Vec<f32>,
    #[serde(with = "crate::numerics::packed")]
    velocity: Vec<f32>,
}

impl GroupState {
    /// All but its numbers.
    pub fn outline(&self) -> (&str, &Architecture, bool) {
        (&self.description.name, &self.description.architecture, self.description.frozen)
    }

    fn parts(&self) -> [(Part, &[f32]); 4] {
        [
            (Part::Weights, &self.weights),
            (Part::Mean, &self.mean),
            (Part::MeanSquare, &self.mean_square),
            (Part::Velocity, &self.velocity),
        ]
    }
}

pub struct Model {
    engine: Box<dyn Engine>,
    seed: u64,
    groups: Vec<Description>,
    /// Whether each pass slot is in use. Closed slots are reused, with their buffers.
    open: Vec<bool>,
}

impl Model {
    /// `seed` is the agent's base seed.
    pub fn new(engine: Box<dyn Engine>, seed: u64) -> Self {
        Self { engine, seed, groups: Vec::new(), open: Vec::new() }
    }

    /// Adds a group. Its first weights depend on the seed and its name alone, whatever the engine.
    pub fn add(&mut self, name: &str, architecture: Architecture) -> Group {
        let stream_of = |tensor| Stream::new(self.seed, Role::Weights, &[random::index_of(name), tensor]);
        let weights = architecture.initial_weights(stream_of);
        let group = self.allocate(Description { name: name.into(), architecture, frozen: false, steps: 0 });
        self.set_weights(group, &weights);
        group
    }

    /// The group of this name, which an import may have brought already.
    pub fn find_or_add(&mut self, name: &str, architecture: Architecture) -> Result<Group> {
        let Some(group) = self.find(name) else { return Ok(self.add(name, architecture)) };
        ensure!(*self.architecture(group) == architecture, "`{name}` differs");
        Ok(group)
    }

    fn allocate(&mut self, description: Description) -> Group {
        assert!(self.find(&description.name).is_none(), "two groups are named {}", description.name);
        self.engine.add_group(&description.architecture);
        self.groups.push(description);
        Group(self.groups.len() - 1)
    }

    /// Adds a copy of a group, with its optimiser state and no gradients.
    pub fn duplicate(&mut self, source: Group, name: &str) -> Group {
        let mut state = self.export_group(source);
        state.description.name = name.into();
        let copy = self.allocate(state.description.clone());
        self.import_group(copy, &state);
        copy
    }

    pub fn find(&self, name: &str) -> Option<Group> {
        self.groups.iter().position(|group| group.name == name).map(Group)
    }

    /// In the order they were added.
    pub fn groups(&self) -> impl Iterator<Item = Group> + use<> {
        (0..self.groups.len()).map(Group)
    }

    pub fn name(&self, group: Group) -> &str {
        &self.groups[group.0].name
    }

    pub fn architecture(&self, group: Group) -> &Architecture {
        &self.groups[group.0].architecture
    }

    /// Those that are not frozen.
    pub fn learning_groups(&self) -> Vec<Group> {
        self.groups().filter(|group| !self.groups[group.0].frozen).collect()
    }

    /// A frozen group passes gradients on to its inputs, but gathers none and is never stepped.
    pub fn set_frozen(&mut self, group: Group, frozen: bool) {
        self.groups[group.0].frozen = frozen;
        self.engine.zero_gradients(group);
    }

    /// `target ← target + share · (source − target)`, for groups of one architecture. A share of 1 copies exactly.
    pub fn blend(&mut self, target: Group, source: Group, share: f32) {
        assert_eq!(self.groups[target.0].architecture, self.groups[source.0].architecture);
        self.engine.blend(target, source, share);
    }

    /// Makes the observation store. On the host, a place costs no memory until it is written.
    pub fn open_store(&mut self, store: Store) {
        self.engine.open_store(store);
    }

    /// Puts frames in the store from place `first` on.
    pub fn store(&mut self, first: usize, frames: &[f32]) {
        self.engine.store(first, frames);
    }

    pub fn stored(&self, places: std::ops::Range<usize>) -> Vec<f32> {
        self.engine.stored(places)
    }

    pub fn forward(&mut self, wiring: &Wiring, batch: &Batch, purpose: Purpose) -> Pass {
        let slot = self.open.iter().position(|open| !open).unwrap_or_else(|| {
            self.open.push(false);
            self.open.len() - 1
        });
        self.open[slot] = true;
        self.engine.forward(slot, wiring, batch, purpose);
        Pass(slot)
    }

    /// The outputs of one head of the wiring, row after row.
    pub fn head(&self, pass: &Pass, index: usize) -> &[f32] {
        self.engine.head(pass.0, index)
    }

    /// The recurrent state of each sequence after its last row; empty without a recurrent group.
    pub fn last_state(&self, pass: &Pass) -> &[f32] {
        self.engine.last_state(pass.0)
    }

    /// Takes the loss's gradient for each head, shaped like its outputs. Parameter gradients add to what is there.
    pub fn backward(&mut self, pass: &Pass, head_gradients: &[&[f32]], toward: Toward) {
        let (only, inputs) = match toward {
            Toward::Parameters => (None, None),
            Toward::Groups(groups) => (Some(groups), None),
            Toward::Inputs(inputs) => (Some(&[][..]), Some(inputs)),
        };
        let learns = |group: Group| only.is_none_or(|only| only.contains(&group)) && !self.groups[group.0].frozen;
        self.engine.backward(pass.0, head_gradients, &learns, inputs);
    }

    pub fn close(&mut self, pass: Pass) {
        self.engine.release(pass.0);
        self.open[pass.0] = false;
    }

    /// In the order of [`Architecture::tensors`], as are gradients.
    pub fn weights(&self, group: Group) -> Vec<f32> {
        self.engine.read(group, Part::Weights)
    }

    pub fn set_weights(&mut self, group: Group, weights: &[f32]) {
        self.engine.write(group, Part::Weights, weights);
    }

    pub fn gradients(&self, group: Group) -> Vec<f32> {
        self.engine.read(group, Part::Gradients)
    }

    pub fn set_gradients(&mut self, group: Group, gradients: &[f32]) {
        if !self.groups[group.0].frozen {
            self.engine.write(group, Part::Gradients, gradients);
        }
    }

    pub fn zero_gradients(&mut self, groups: &[Group]) {
        groups.iter().for_each(|&group| self.engine.zero_gradients(group));
    }

    /// Scales the groups' gradients down to a joint length of at most `limit`, and returns their length before.
    pub fn clip_gradients(&mut self, groups: &[Group], limit: f32) -> f32 {
        let norm = self.engine.gradient_norm(groups);
        // The 1e-6 is PyTorch's.
        let factor = limit / (norm + 1e-6);
        if factor < 1.0 {
            groups.iter().for_each(|&group| self.engine.scale_gradients(group, factor));
        }
        norm
    }

    pub fn step(&mut self, groups: &[Group], optimizer: Optimizer, rate: f32) {
        for &group in groups {
            let description = &mut self.groups[group.0];
            if !description.frozen {
                description.steps = description.steps.saturating_add(1);
                self.engine.step(group, &Update { optimizer, rate, number: description.steps });
            }
        }
    }

    /// Each tensor of a group, named as `actor.0.weight`.
    pub fn tensors(&self, group: Group) -> Vec<TensorShape> {
        let Description { name, architecture, .. } = &self.groups[group.0];
        let qualify = |tensor: TensorShape| TensorShape { name: format!("{name}.{}", tensor.name), ..tensor };
        architecture.tensors().into_iter().map(qualify).collect()
    }

    pub fn export(&self) -> Vec<GroupState> {
        self.groups().map(|group| self.export_group(group)).collect()
    }

    fn export_group(&self, group: Group) -> GroupState {
        let [mean, mean_square, velocity] = [Part::Mean, Part::MeanSquare, Part::Velocity].map(|part| {
            let values = self.engine.read(group, part);
            if values.iter().all(|value| value.to_bits() == 0) { Vec::new() } else { values }
        });
        GroupState {
            description: self.groups[group.0].clone(),
            weights: self.weights(group),
            mean,
            mean_square,
            velocity,
        }
    }

    /// Takes an export from any engine, matching groups by name. Those this model lacks, such as copies, are added.
    pub fn import(&mut self, states: &[GroupState]) -> Result<()> {
        for Description { name, .. } in &self.groups {
            ensure!(states.iter().any(|state| &state.description.name == name), "`{name}` differs");
        }
        let is_blank = self.groups.is_empty();
        for state in states {
            let Description { name, architecture, .. } = &state.description;
            // A run adds only copies of its networks, and free vectors.
            let is_possible = match self.find(name) {
                Some(group) => self.architecture(group) == architecture,
                None if matches!(architecture, Architecture::Vector { .. }) => true,
                None => is_blank || self.groups.iter().any(|group| group.architecture == *architecture),
            };
            ensure!(is_possible, "`{name}` differs");
            let fits = |(_, part): &(Part, &[f32])| part.is_empty() || part.len() == state.weights.len();
            ensure!(
                state.weights.len() == architecture.size() && state.parts().iter().all(fits),
                "`{name}` is incomplete"
            );
            let group = self.find(name).unwrap_or_else(|| self.allocate(state.description.clone()));
            self.import_group(group, state);
        }
        Ok(())
    }

    fn import_group(&mut self, group: Group, state: &GroupState) {
        self.groups[group.0] = state.description.clone();
        let zeros = vec![0.0; state.weights.len()];
        for (part, values) in state.parts() {
            self.engine.write(group, part, if values.is_empty() { &zeros } else { values });
        }
    }
}
