//! Observations that end with the task's index, as a one among zeros.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use shared::run::Facts;

use super::{Environments, Outcome, Spaces, Start};

pub struct Indexed {
    plain: Box<dyn Environments>,
    /// The numbers in an observation before its index.
    width: usize,
    observations: Vec<f32>,
    tasks: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
struct Saved(Vec<usize>, #[serde(with = "serde_bytes")] Vec<u8>);

impl Indexed {
    pub fn new(plain: Box<dyn Environments>, count: usize) -> Result<Self> {
        let Spaces { observations: width, image, .. } = plain.spaces();
        ensure!(image.is_none(), "an image has no place for the task's index; set tasks.index = false");
        Ok(Self { plain, width, observations: vec![0.0; count * width], tasks: vec![0; count] })
    }
}

fn mark(index: &mut [f32], task: usize) {
    index.iter_mut().enumerate().for_each(|(place, number)| *number = f32::from(place == task));
}

impl Environments for Indexed {
    fn spaces(&self) -> Spaces {
        let plain = self.plain.spaces();
        Spaces { observations: self.width + plain.tasks.trained().len(), ..plain }
    }

    fn reset(&mut self, slot: usize, start: Start, observation: &mut [f32]) -> Result<()> {
        let (seen, index) = observation.split_at_mut(self.width);
        self.tasks[slot] = start.task;
        mark(index, start.task);
        self.plain.reset(slot, start, seen)
    }

    fn step(&mut self, actions: &[f32], observations: &mut [f32], outcomes: &mut [Outcome]) -> Result<()> {
        self.plain.step(actions, &mut self.observations, outcomes)?;
        let rows = observations.chunks_exact_mut(observations.len() / self.tasks.len());
        for ((row, seen), &task) in rows.zip(self.observations.chunks_exact(self.width)).zip(&self.tasks) {
            row[..self.width].copy_from_slice(seen);
            mark(&mut row[self.width..], task);
        }
        Ok(())
    }

    fn save(&self) -> Result<Vec<u8>> {
        Ok(rmp_serde::to_vec(&Saved(self.tasks.clone(), self.plain.save()?))?)
    }

    fn restore(&mut self, saved: &[u8]) -> Result<()> {
        let Saved(tasks, plain) = rmp_serde::from_slice(saved)?;
        ensure!(tasks.len() == self.tasks.len(), "its environments have another shape");
        self.tasks = tasks;
        self.plain.restore(&plain)
    }

    fn libraries(&self) -> Facts {
        self.plain.libraries()
    }
}
