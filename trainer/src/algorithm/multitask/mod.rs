//! PPO's actor and critic, and what several tasks share of them.
//!
//! Whatever must outlast a round, such as which task uses which copy of a layer, is a frozen vector of the model. So it
//! is in every checkpoint and every file of weights.

mod evidence;
mod splitting;
#[cfg(test)]
mod tests;
mod trunk;

use anyhow::{Result, ensure};

use super::network::{Policy, Trunk};
use crate::env::Spaces;
use crate::experience::Journal;
use crate::model::{Architecture, Group, Model, Pass, Stage, Toward, Wiring};
use crate::spec::{Sharing, Training};

/// For each task that a minibatch holds, the gradient of its mean loss for each watched layer.
type TaskGradients = [Option<Vec<Vec<f32>>>];

/// The running sums of a sum over a gradient. Their number decides its last bits.
const LANES: usize = 16;

/// The actor or the critic.
trait Tower: Send {
    fn stages(&self) -> Vec<Stage>;
    /// The layers of a task whose gradients `observe` wants now.
    fn watched(&self, _task: usize) -> Vec<Group> {
        Vec::new()
    }
    fn observe(&mut self, _model: &mut Model, _gradients: &TaskGradients) {}
    /// Acts on what it has observed. No output may change.
    fn split(&mut self, _model: &mut Model) {}
    /// Takes its shape from the model's frozen vectors, and adds the groups that this shape needs.
    fn reload(&mut self, _model: &mut Model, _meta_test: bool) -> Result<()> {
        Ok(())
    }
    fn report(&self, _model: &Model, _log: &mut dyn FnMut(String, f64)) {}
}

/// One network for all tasks.
impl Tower for Group {
    fn stages(&self) -> Vec<Stage> {
        vec![Stage::Shared(*self)]
    }
}

/// What a tower is built from.
struct Plan<'a> {
    name: &'static str,
    outputs: usize,
    /// The scale of the last layer's first weights.
    gain: f32,
    trunk: &'a Trunk<'a>,
    spec: &'a Training,
    spaces: &'a Spaces,
}

impl Plan<'_> {
    fn build(&self, model: &mut Model) -> Result<Box<dyn Tower>> {
        Ok(match self.spec.sharing() {
            Sharing::Shared => Box::new(self.trunk.add_head(model, self.name, self.outputs, self.gain)?),
            Sharing::Trunk => Box::new(trunk::Headed::add(model, self)?),
            Sharing::SplittingV1 | Sharing::SplittingV2 => Box::new(splitting::Splitting::add(model, self)?),
        })
    }

    /// Adds some of the tower's layers as one group.
    fn add_layers(&self, model: &mut Model, part: &str, layers: std::ops::Range<usize>) -> Result<Group> {
        self.trunk.add_layers(model, &format!("{}.{part}", self.name), self.outputs, self.gain, layers)
    }

    fn depth(&self) -> usize {
        self.spec.network.hidden.len() + 1
    }
}

/// Adds a vector of zeros that no optimiser moves.
fn add_record(model: &mut Model, name: &str, length: usize) -> Group {
    let group = model.add(name, Architecture::Vector { length, initial: 0.0 });
    model.set_frozen(group, true);
    group
}

/// Every two of the tasks that are present, the lower first.
fn pairs(gradients: &TaskGradients) -> impl Iterator<Item = [(usize, &Vec<Vec<f32>>); 2]> {
    let present = || gradients.iter().enumerate().filter_map(|(task, layers)| Some((task, layers.as_ref()?)));
    present()
        .flat_map(move |first| present().filter(move |second| first.0 < second.0).map(move |second| [first, second]))
}

/// What meta-testing learns, beside the mixing weights.
const TEST_LOG_STD: &str = "test_log_std";

pub struct ActorCritic {
    pub policy: Policy,
    pub critic: Wiring,
    pub both: Wiring,
    towers: [Box<dyn Tower>; 2],
    trained_tasks: usize,
    /// In a spec with a meta-test: 1 once that has begun.
    phase: Option<Group>,
}

impl ActorCritic {
    pub fn add(model: &mut Model, spec: &Training, spaces: &Spaces) -> Result<Self> {
        let (trunk, tasks) = (Trunk::add(model, &spec.network, spaces)?, &spaces.tasks);
        ensure!(
            spec.meta.is_none() || tasks.held_out > 0,
            "`meta` needs held-out tasks, and {} has none; use Mirror-v0, Meta-World/ML10 or gymnasium.held_out",
            spec.env
        );
        let deviations = if spec.sharing() == Sharing::Shared { 1 } else { tasks.names.len() };
        let policy = Policy::unwired(model, &trunk, spaces, deviations);
        let plan = |name, outputs, gain| Plan { name, outputs, gain, trunk: &trunk, spec, spaces };
        let towers = [plan("actor", policy.outputs, Policy::GAIN).build(model)?, plan("critic", 1, 1.0).build(model)?];
        let mut networks = Self {
            policy,
            critic: trunk.feeding(&[]),
            both: trunk.feeding(&[]),
            towers,
            trained_tasks: tasks.trained().len(),
            phase: spec.meta.as_ref().map(|_| add_record(model, "meta_test", 1)),
        };
        networks.rewire();
        Ok(networks)
    }

    fn rewire(&mut self) {
        self.both.heads = self.towers.iter().map(|tower| tower.stages()).collect();
        self.policy.wiring.heads = self.both.heads[..1].into();
        self.critic.heads = self.both.heads[1..].into();
    }

    pub fn in_meta_test(&self, model: &Model) -> bool {
        self.phase.is_some_and(|phase| model.weights(phase)[0] == 1.0)
    }

    /// Freezes all that was learnt. The next `reload` adds what is learnt on the held-out tasks.
    pub fn end_meta_training(&self, model: &mut Model) {
        model.learning_groups().into_iter().for_each(|group| model.set_frozen(group, true));
        model.set_weights(self.phase.expect("the spec has a meta-test"), &[1.0]);
    }

    pub fn reload(&mut self, model: &mut Model) -> Result<()> {
        let meta_test = self.in_meta_test(model);
        self.towers.iter_mut().try_for_each(|tower| tower.reload(model, meta_test))?;
        if let Some(log_std) = self.policy.log_std.as_mut().filter(|_| meta_test) {
            *log_std = model.find_or_add(TEST_LOG_STD, model.architecture(*log_std).clone())?;
        }
        self.rewire();
        Ok(())
    }

    /// Shows the towers each task's own gradient, if they ask. `by_head` is the gradient of the mean loss over all rows.
    pub fn watch(&mut self, model: &mut Model, pass: &Pass, by_head: [&[f32]; 2], tasks: &[u32]) {
        if self.towers.iter().all(|tower| tower.watched(0).is_empty()) {
            return;
        }
        let mut found = [Vec::new(), Vec::new()];
        for task in 0..self.trained_tasks {
            let rows = tasks.iter().filter(|&&other| other as usize == task).count();
            let layers = self.towers.each_ref().map(|tower| tower.watched(task));
            if rows > 0 {
                // As a mean over its own rows, so that a task with more of them does not seem further from the rest.
                let weight = |other: u32| if other as usize == task { tasks.len() as f32 / rows as f32 } else { 0.0 };
                let [actor, critic] = by_head.map(|gradients| {
                    let each_row = gradients.chunks_exact(gradients.len() / tasks.len()).zip(tasks);
                    Vec::from_iter(each_row.flat_map(|(row, &other)| row.iter().map(move |by| by * weight(other))))
                });
                model.backward(pass, &[&actor, &critic], Toward::Groups(&layers.concat()));
            }
            for (found, layers) in found.iter_mut().zip(&layers) {
                found.push((rows > 0).then(|| layers.iter().map(|&layer| model.gradients(layer)).collect()));
                model.zero_gradients(layers);
            }
        }
        for (tower, gradients) in self.towers.iter_mut().zip(found) {
            if !tower.watched(0).is_empty() {
                tower.observe(model, &gradients);
            }
        }
    }

    /// Between two updates there are no gradients, so a copy needs only its weights and its optimiser's state.
    pub fn split(&mut self, model: &mut Model) {
        let groups = model.groups().count();
        self.towers.iter_mut().for_each(|tower| tower.split(model));
        if model.groups().count() > groups {
            self.rewire();
        }
    }

    pub fn report(&self, model: &Model, journal: &mut Journal, step: u64) {
        self.towers.iter().for_each(|tower| tower.report(model, &mut |name, value| journal.log(&name, step, value)));
    }
}
