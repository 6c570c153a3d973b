//! Shared layers under a head for each task, and a count of how often the tasks pull those layers apart.

use anyhow::Result;

use super::{LANES, Plan, TaskGradients, Tower, add_record, pairs};
use crate::model::{Group, Model, Stage};
use crate::numerics::sums::sum_over;

pub struct Headed {
    name: &'static str,
    shared: Vec<Group>,
    heads: Vec<Group>,
    /// A square of tasks for each shared layer. For tasks `i < j`, row `i` and column `j` count the updates in which
    /// their gradients had a negative dot product, and row `j` and column `i` those that had both tasks.
    conflicts: Option<Group>,
}

impl Headed {
    pub fn add(model: &mut Model, plan: &Plan) -> Result<Self> {
        let settings = plan.spec.tasks.as_ref().expect("only a task set has a trunk");
        let (depth, tasks) = (settings.shared_layers, &plan.spaces.tasks.names[plan.spaces.tasks.trained()]);
        let shared = (0..depth).map(|layer| plan.add_layers(model, &format!("layer{layer}"), layer..layer + 1));
        let shared = shared.collect::<Result<_>>()?;
        let heads = tasks.iter().map(|task| plan.add_layers(model, &format!("head.{task}"), depth..plan.depth()));
        let heads = heads.collect::<Result<_>>()?;
        let (name, length) = (format!("{}.conflicts", plan.name), depth * tasks.len() * tasks.len());
        Ok(Self {
            name: plan.name,
            shared,
            heads,
            conflicts: settings.monitor.then(|| add_record(model, &name, length)),
        })
    }
}

impl Tower for Headed {
    fn stages(&self) -> Vec<Stage> {
        self.shared.iter().copied().map(Stage::Shared).chain([Stage::ByTask(self.heads.clone())]).collect()
    }

    fn watched(&self, _: usize) -> Vec<Group> {
        if self.conflicts.is_some() { self.shared.clone() } else { Vec::new() }
    }

    fn observe(&mut self, model: &mut Model, gradients: &TaskGradients) {
        let Some(conflicts) = self.conflicts else { return };
        let (mut counts, tasks) = (model.weights(conflicts), self.heads.len());
        for [(i, first), (j, second)] in pairs(gradients) {
            for ((square, first), second) in counts.chunks_exact_mut(tasks * tasks).zip(first).zip(second) {
                square[i * tasks + j] += f32::from(sum_over::<LANES, _>(first, second, |a, b| a * b) < 0.0);
                square[j * tasks + i] += 1.0;
            }
        }
        model.set_weights(conflicts, &counts);
    }

    fn report(&self, model: &Model, log: &mut dyn FnMut(String, f64)) {
        let (counts, tasks) = (self.conflicts.map(|group| model.weights(group)).unwrap_or_default(), self.heads.len());
        for (layer, square) in counts.chunks_exact(tasks * tasks).enumerate() {
            let total = |above: bool| -> f64 {
                let side = square.iter().enumerate().filter(|(at, _)| (at / tasks < at % tasks) == above);
                side.map(|(_, &count)| f64::from(count)).sum()
            };
            if total(false) > 0.0 {
                log(format!("conflicts/{}/layer{layer}", self.name), total(true) / total(false));
            }
        }
    }
}
