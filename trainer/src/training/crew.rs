//! Several workers that train one set of networks, each on its own thread with its own environments and replica.
//!
//! The hub holds the weights and the optimiser's state. A worker gives it gradients and takes its weights.

use std::sync::Mutex;

use anyhow::Result;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;

use crate::algorithm::{self, Algorithm, Context};
use crate::env::Environments;
use crate::experience::{Collector, Journal};
use crate::model::Model;
use crate::replay::Replay;
use crate::spec::{Source, Training, WorkerMode};
use crate::system::aside;

pub struct Worker {
    pub context: Context,
    pub algorithm: Box<dyn Algorithm>,
}

impl Worker {
    /// An offline algorithm's replay buffer is left for the caller to fill.
    pub fn new(
        spec: &Training,
        mut model: Model,
        environments: Box<dyn Environments>,
        agent_seed: u64,
        environment_seed: u64,
    ) -> Result<Self> {
        let (spaces, mut journal) = (environments.spaces(), Journal::begin());
        spec.check_room(&spaces)?;
        let algorithm = algorithm::make(spec, &spaces, &mut model, agent_seed)?;
        let mut replay = Replay::new(spec, &spaces);
        if spec.algorithm.source() == Source::Replay {
            replay.open(&mut model);
        }
        let collector = Collector::new(spec, environments, environment_seed, &mut journal)?;
        Ok(Self { context: Context { model, collector, replay, journal }, algorithm })
    }

    /// A round with no other worker, and so no hub.
    pub fn learn_alone(&mut self, spec: &Training, rate: f32) -> Result<usize> {
        let updates = self.algorithm.collect(&mut self.context)?;
        for update in 0..updates {
            self.algorithm.gradients(&mut self.context, update);
            algorithm::apply(&mut self.context.model, &mut self.context.journal, spec, rate)?;
            self.algorithm.after_step(&mut self.context.model);
        }
        Ok(updates)
    }

    fn take_weights(&mut self, hub: &[Vec<f32>]) {
        let model = &mut self.context.model;
        model.learning_groups().into_iter().zip(hub).for_each(|(group, weights)| model.set_weights(group, weights));
    }

    /// Leaves its own gradients zero.
    fn give_gradients(&mut self, update: usize) -> Vec<Vec<f32>> {
        self.algorithm.gradients(&mut self.context, update);
        let model = &mut self.context.model;
        let groups = model.learning_groups();
        let gradients = groups.iter().map(|&group| model.gradients(group)).collect();
        model.zero_gradients(&groups);
        gradients
    }

    fn follow(&mut self, hub: &[Vec<f32>]) {
        self.take_weights(hub);
        self.algorithm.after_step(&mut self.context.model);
    }
}

pub struct Crew {
    pub hub: Model,
}

fn weights(hub: &Model) -> Vec<Vec<f32>> {
    hub.learning_groups().into_iter().map(|group| hub.weights(group)).collect()
}

/// Steps the hub by these gradients, and returns its weights.
fn step(hub: &mut Model, gradients: &[Vec<f32>], by: &mut Worker, spec: &Training, rate: f32) -> Result<Vec<Vec<f32>>> {
    hub.learning_groups().into_iter().zip(gradients).for_each(|(group, values)| hub.set_gradients(group, values));
    algorithm::apply(hub, &mut by.context.journal, spec, rate)?;
    Ok(weights(hub))
}

/// Runs `train` where a crew of this many workers finds a thread for each.
///
/// Entering the threads once, rather than every round, spares them falling asleep between rounds of a single update.
pub fn on_threads<T: Send>(workers: usize, train: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    if workers == 1 {
        return train();
    }
    let threads = ThreadPoolBuilder::new().num_threads(workers).build()?;
    aside::run(|| threads.install(train))
}

impl Crew {
    /// One round of every worker, after which the first one's journal has what all recorded. Returns the hub's steps.
    pub fn learn(&mut self, workers: &mut [Worker], spec: &Training, rate: f32) -> Result<usize> {
        let updates = match spec.workers.mode {
            WorkerMode::Synced => synced(&mut self.hub, workers, spec, rate),
            WorkerMode::Shared => shared(&mut self.hub, workers, spec, rate),
        };
        let (first, others) = workers.split_first_mut().expect("a crew has workers");
        others.iter_mut().for_each(|other| first.context.journal.absorb(&mut other.context.journal));
        updates
    }
}

/// Each update takes the mean of all workers' gradients, summed in the workers' order.
fn synced(hub: &mut Model, workers: &mut [Worker], spec: &Training, rate: f32) -> Result<usize> {
    let due: Vec<Result<usize>> = workers.par_iter_mut().map(|it| it.algorithm.collect(&mut it.context)).collect();
    let updates = due.into_iter().try_fold(usize::MAX, |least, due| due.map(|due| least.min(due)))?;
    let share = (workers.len() as f32).recip();
    for update in 0..updates {
        let mut gradients: Vec<_> = workers.par_iter_mut().map(|worker| worker.give_gradients(update)).collect();
        let (mean, others) = gradients.split_first_mut().expect("a crew has workers");
        for (group, sums) in mean.iter_mut().enumerate() {
            others.iter().for_each(|other| sums.iter_mut().zip(&other[group]).for_each(|(sum, more)| *sum += more));
            sums.iter_mut().for_each(|sum| *sum *= share);
        }
        let weights = step(hub, mean, &mut workers[0], spec, rate)?;
        workers.par_iter_mut().for_each(|worker| worker.follow(&weights));
    }
    Ok(updates)
}

/// Each worker steps the hub as soon as it has gradients, so the order depends on the clock.
fn shared(hub: &mut Model, workers: &mut [Worker], spec: &Training, rate: f32) -> Result<usize> {
    let locked = Mutex::new(&mut *hub);
    let round = |worker: &mut Worker| {
        let updates = worker.algorithm.collect(&mut worker.context)?;
        for update in 0..updates {
            let gradients = worker.give_gradients(update);
            let weights = step(&mut locked.lock().expect("no worker has panicked"), &gradients, worker, spec, rate)?;
            worker.follow(&weights);
        }
        Ok(updates)
    };
    let updates = workers.par_iter_mut().with_max_len(1).map(round).sum();
    let weights = weights(hub);
    workers.iter_mut().for_each(|worker| worker.take_weights(&weights));
    updates
}
