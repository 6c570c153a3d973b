//! The settings for training on several tasks at once.

use serde::{Deserialize, Serialize};

use super::Training;
use super::document::Fault;
use super::limits::{require, within};
use crate::env;

/// What the tasks share of the actor, and of the critic.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sharing {
    Shared,
    Trunk,
    SplittingV1,
    SplittingV2,
}

settings! {
    pub struct TaskSettings in "tasks" {
        /// observations end with the task's index; without it, the task still picks the layers
        index: bool = true,
        /// shared, trunk, splitting-v1 or splitting-v2; all but the first need the torch engine
        architecture: Sharing = Sharing::Shared,
        /// the hidden layers in a trunk; the rest are each task's head
        shared_layers: usize = 1,
        /// log how often two tasks' gradients for a trunk's layer oppose
        monitor: bool = true,
    }

    pub struct SplittingSettings in "splitting" {
        /// updates with both of two tasks before they may be parted
        least_samples: u32 = 30 => 1..=1 << 24,
        /// splitting stops when the sharing score has fallen to this
        least_sharing: f64 = 0.5 => 0.0..=1.0,
        /// of the running means of gradient distances
        decay: f64 = 0.999 => 0.0..=0.999_999,
        /// v1: the error rate of the z-test, over all pairs and layers
        alpha: f64 = 0.05 => 0.0..=1.0,
        /// v1: of a gradient's components; 0 estimates it
        variance: f64 = 0.0 => 0.0..=1e12,
        /// v1: count no more samples than the running mean remembers
        cap_samples: bool = false,
        /// v2: updates between splits
        every: u32 = 1 => 1..=1 << 24,
        /// v2: splits each time
        at_once: usize = 1 => 1..=1 << 24,
    }

    pub struct MetaSettings in "meta" {
        /// the step at which meta-training ends, and the meta-test on held-out tasks begins
        test_from: u64 = 0,
        /// the constant rate of the meta-test
        learning_rate: f64 = 0.01 => 0.0..=1e12,
        /// its passes over each rollout
        epochs: usize = 4 => 1..=10_000,
        /// its entropy bonus
        entropy_weight: f64 = 0.0 => 0.0..=1e6,
    }
}

impl Training {
    pub fn sharing(&self) -> Sharing {
        self.tasks.as_ref().map_or(Sharing::Shared, |tasks| tasks.architecture)
    }

    fn splits(&self) -> bool {
        matches!(self.sharing(), Sharing::SplittingV1 | Sharing::SplittingV2)
    }

    /// The settings of the meta-test phase, if a round that begins at `step` belongs to it.
    pub fn meta_test_at(&self, step: u64) -> Option<&MetaSettings> {
        self.meta.as_ref().filter(|meta| step >= meta.test_from)
    }

    pub fn ends_before_meta_test(&self) -> bool {
        self.meta
            .as_ref()
            .is_some_and(|meta| meta.test_from.div_ceil(self.round_steps()) >= self.steps.div_ceil(self.round_steps()))
    }

    /// Gives a task set the tables that it reads, and checks them.
    pub(super) fn settle_tasks(&mut self) -> Result<(), Fault> {
        let has_tasks = match &self.gymnasium {
            Some(settings) => settings.has_tasks(&self.env),
            None => env::built_in(&self.env).is_some_and(|built_in| (built_in.spaces)().tasks.is_set()),
        };
        let single = format_args!("{} is one task; use Mirror-v0, Meta-World/MT10 or gymnasium.tasks", self.env);
        require(has_tasks || self.tasks.is_none(), "tasks", single)?;
        if has_tasks {
            self.tasks.get_or_insert_default();
        }
        if self.splits() {
            self.splitting.get_or_insert_default();
        }
        let unsplit = "it needs tasks.architecture to be splitting-v1 or splitting-v2";
        require(self.splits() || self.meta.is_none(), "meta", unsplit)?;
        // So that one spec can be run with each architecture in turn.
        let splits = self.splits();
        self.splitting.take_if(|_| !splits);
        self.validate_tasks()
    }

    fn validate_tasks(&self) -> Result<(), Fault> {
        let Some(tasks) = &self.tasks else { return Ok(()) };
        if tasks.architecture == Sharing::Trunk {
            require(!self.network.hidden.is_empty(), "network.hidden", "a trunk needs a hidden layer to share")?;
            within("tasks.shared_layers", tasks.shared_layers, 1..=self.network.hidden.len())?;
        }
        let is_alone = self.splitting.is_none() || self.workers.count == 1;
        require(is_alone, "workers.count", "each worker would split its own way; use 1")?;
        let Some(meta) = &self.meta else { return Ok(()) };
        require(meta.test_from > 0, "meta.test_from", "it is missing; give the step at which meta-training ends")?;
        require(!tasks.index, "tasks.index", "no network has seen a held-out task's index; set it to false")
    }
}
