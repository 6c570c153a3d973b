//! Observations of the last few frames, so that a policy without memory can see motion.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use shared::run::Facts;

use super::{Environments, Outcome, Spaces, Start};

pub struct Stacked {
    single: Box<dyn Environments>,
    frames: usize,
    /// The numbers in a frame.
    width: usize,
    newest: Vec<f32>,
    stacks: Vec<f32>,
}

#[derive(Serialize, Deserialize)]
struct Saved(#[serde(with = "crate::numerics::packed")] Vec<f32>, #[serde(with = "serde_bytes")] Vec<u8>);

impl Stacked {
    pub fn new(single: Box<dyn Environments>, frames: usize, count: usize) -> Self {
        let width = single.spaces().observations;
        Self { single, frames, width, newest: vec![0.0; count * width], stacks: vec![0.0; count * frames * width] }
    }
}

impl Environments for Stacked {
    fn spaces(&self) -> Spaces {
        Spaces { observations: self.frames * self.width, frames: self.frames, ..self.single.spaces() }
    }

    /// The first frame stands in for those before it.
    fn reset(&mut self, slot: usize, start: Start, observation: &mut [f32]) -> Result<()> {
        let first = &mut self.newest[..self.width];
        self.single.reset(slot, start, first)?;
        observation.chunks_exact_mut(self.width).for_each(|frame| frame.copy_from_slice(first));
        self.stacks[slot * observation.len()..][..observation.len()].copy_from_slice(observation);
        Ok(())
    }

    fn step(&mut self, actions: &[f32], observations: &mut [f32], outcomes: &mut [Outcome]) -> Result<()> {
        self.single.step(actions, &mut self.newest, outcomes)?;
        let stacks = self.stacks.chunks_exact_mut(self.frames * self.width);
        for (stack, frame) in stacks.zip(self.newest.chunks_exact(self.width)) {
            stack.copy_within(self.width.., 0);
            stack[(self.frames - 1) * self.width..].copy_from_slice(frame);
        }
        observations.copy_from_slice(&self.stacks);
        Ok(())
    }

    fn save(&self) -> Result<Vec<u8>> {
        Ok(rmp_serde::to_vec(&Saved(self.stacks.clone(), self.single.save()?))?)
    }

    fn restore(&mut self, saved: &[u8]) -> Result<()> {
        let Saved(stacks, single) = rmp_serde::from_slice(saved)?;
        ensure!(stacks.len() == self.stacks.len(), "its observations have another shape");
        self.stacks = stacks;
        self.single.restore(&single)
    }

    fn libraries(&self) -> Facts {
        self.single.libraries()
    }
}
