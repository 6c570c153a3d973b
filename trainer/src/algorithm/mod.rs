//! Learning algorithms, each written once against [`Model`].

mod bc;
mod cql;
pub mod distribution;
mod dqn;
pub mod losses;
mod multitask;
mod network;
mod off_policy;
mod ppo;
pub mod returns;
mod sac;
pub mod squashed;

use anyhow::{Result, ensure};

use crate::env::Spaces;
use crate::experience::{Collector, Journal};
use crate::model::Model;
use crate::replay::Replay;
use crate::spec::{AlgorithmName, Training};

/// What a policy knows of each environment.
pub struct Sight<'a> {
    pub observations: &'a [f32],
    pub tasks: &'a [u32],
    /// A recurrent policy reads and renews them.
    pub memories: &'a mut [f32],
}

/// What an algorithm works on. All that outlasts a round is here, so an algorithm has nothing of its own to save.
pub struct Context {
    pub model: Model,
    pub collector: Collector,
    pub replay: Replay,
    pub journal: Journal,
}

/// Training goes in rounds: `collect`, then `gradients` for each update that is due, and a step of the optimiser
/// after each. Checkpoints fall between rounds.
pub trait Algorithm: Send {
    /// Gathers experience, and returns the number of updates that are now due.
    fn collect(&mut self, context: &mut Context) -> Result<usize>;
    /// Adds the gradients of the round's update number `update` to the model's, which are zero.
    fn gradients(&mut self, context: &mut Context, update: usize);
    /// What follows each step of the optimiser.
    fn after_step(&mut self, _model: &mut Model) {}
    /// The best action for each observation, with no exploration.
    fn act(&self, model: &mut Model, sight: Sight, actions: &mut [f32]);

    /// Logs what is a state rather than a mean over updates.
    fn report(&self, _model: &Model, _journal: &mut Journal, _step: u64) {}
    /// For networks that change their shape: takes it from weights that were just loaded, and adds any group that it
    /// lacks. Returns whether they are those of a meta-test.
    fn reload(&mut self, _model: &mut Model) -> Result<bool> {
        Ok(false)
    }
    fn begin_meta_test(&mut self, _model: &mut Model) -> Result<()> {
        unreachable!("only PPO reads `meta`")
    }
}

/// Builds the spec's algorithm, which adds its groups to the model.
pub fn make(spec: &Training, spaces: &Spaces, model: &mut Model, agent_seed: u64) -> Result<Box<dyn Algorithm>> {
    Ok(match spec.algorithm {
        AlgorithmName::Ppo => Box::new(ppo::Ppo::new(spec, spaces, model, agent_seed)?),
        AlgorithmName::Dqn => Box::new(dqn::Dqn::new(spec, spaces, model, agent_seed)?),
        AlgorithmName::Sac => Box::new(sac::Sac::new(spec, spaces, model, agent_seed)?),
        AlgorithmName::Cql => Box::new(cql::Cql::new(spec, spaces, model, agent_seed)?),
        AlgorithmName::Bc => Box::new(bc::Cloning::new(spec, spaces, model, agent_seed)?),
    })
}

/// Clips all gradients together, steps the optimiser, and leaves the gradients zero.
pub fn apply(model: &mut Model, journal: &mut Journal, spec: &Training, rate: f32) -> Result<()> {
    let groups = &model.learning_groups();
    let norm = model.clip_gradients(groups, spec.optimizer.gradient_limit());
    journal.record("train/gradient_norm", norm);
    ensure!(norm.is_finite(), "the gradients became {norm}; try a lower optimizer.learning_rate");
    model.step(groups, spec.optimizer.build(), rate);
    model.zero_gradients(groups);
    Ok(())
}
