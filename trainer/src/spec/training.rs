//! The settings of a built-in algorithm. `limits.rs` has the rules that hold between them.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::algorithms::{
    AlgorithmName, CqlSettings, DqnSettings, Offline, PpoSettings, ReplaySettings, SacSettings, Source, progress,
};
use super::document::{Fault, flatten, typed};
use super::keys::Key;
use super::limits::MOST_STEPS;
use super::look_up;
use super::multitask::{MetaSettings, Sharing, SplittingSettings, TaskSettings};
use crate::engine::choice::EngineName;
use crate::engine::device::DeviceRequest;
use crate::env::{self, Recipe, gymnasium};
use crate::model::{Activation, Optimizer};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Training {
    pub algorithm: AlgorithmName,
    pub env: String,
    pub steps: u64,
    #[serde(default = "one")]
    pub envs: usize,
    #[serde(default = "one")]
    pub frames: usize,
    #[serde(default = "usual_gamma")]
    pub gamma: f64,
    #[serde(default = "one")]
    pub log_every: u64,
    #[serde(default)]
    pub engine: EngineName,
    #[serde(default)]
    pub device: DeviceRequest,
    /// None for a built-in environment.
    pub gymnasium: Option<gymnasium::Settings>,
    #[serde(default)]
    pub network: Network,
    #[serde(default)]
    pub optimizer: OptimizerSettings,
    #[serde(default)]
    pub ppo: PpoSettings,
    #[serde(default)]
    pub normalize: Normalize,
    /// None unless the environment is a task set.
    pub tasks: Option<TaskSettings>,
    pub splitting: Option<SplittingSettings>,
    pub meta: Option<MetaSettings>,
    #[serde(default)]
    pub workers: Workers,
    #[serde(default)]
    pub offline: Offline,
    #[serde(default)]
    pub replay: ReplaySettings,
    #[serde(default)]
    pub dqn: DqnSettings,
    #[serde(default)]
    pub sac: SacSettings,
    #[serde(default)]
    pub cql: CqlSettings,
    #[serde(default)]
    pub eval: Eval,
    #[serde(default)]
    pub save: Save,
    /// That of the spec's file.
    #[serde(skip)]
    folder: PathBuf,
}

/// Its default depends on the budget.
pub(super) const IMPORTANCE_STEPS: &str = "replay.importance_steps";

/// The keys of its tables, in the order of a starting spec.
pub(super) const TABLES: &[&[Key]] = &[
    Network::KEYS,
    OptimizerSettings::KEYS,
    PpoSettings::KEYS,
    Normalize::KEYS,
    TaskSettings::KEYS,
    SplittingSettings::KEYS,
    MetaSettings::KEYS,
    Workers::KEYS,
    Offline::KEYS,
    ReplaySettings::KEYS,
    DqnSettings::KEYS,
    SacSettings::KEYS,
    CqlSettings::KEYS,
    Eval::KEYS,
    Save::KEYS,
];

fn one<T: From<u8>>() -> T {
    T::from(1)
}

fn usual_gamma() -> f64 {
    0.99
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OptimizerKind {
    Adam,
    RmsProp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    Constant,
    Linear,
    Cosine,
    Exponential,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WorkerMode {
    Synced,
    Shared,
}

settings! {
    pub struct Workers in "workers" {
        /// threads that train one set of networks, each with `envs` environments
        count: usize = 1 => 1..=256,
        /// synced repeats exactly; shared applies gradients as they come, and does not
        mode: WorkerMode = WorkerMode::Synced,
    }

    pub struct Network in "network" {
        /// the hidden layers of each network
        hidden: Vec<usize> = vec![64, 64] => 1..=4096,
        /// tanh or relu
        activation: Activation = Activation::Tanh,
        /// the first log standard deviation of continuous actions
        log_std_init: f64 = 0.0 => -20.0..=20.0,
        /// convolutions over images, each as [filters, kernel, stride]; needs the torch engine
        conv: Vec<[usize; 3]> = Vec::new() => 1..=1024,
        /// the width of a GRU before actor and critic, or 0; needs the torch engine
        gru: usize = 0 => 0..=4096,
    }

    pub struct OptimizerSettings in "optimizer" {
        /// adam or rmsprop
        kind: OptimizerKind = OptimizerKind::Adam,
        /// the rate at the start
        learning_rate: f64 = 3e-4 => 0.0..=1e12,
        /// constant, linear, cosine or exponential
        schedule: Schedule = Schedule::Constant,
        /// the rate at which a schedule ends, and stays
        final_learning_rate: f64 = 0.0 => 0.0..=1e12,
        /// the length of the schedule; if unset, `steps` or `meta.test_from`
        #[example = "100000"]
        schedule_steps: Option<u64> = None => 1..=MOST_STEPS,
        /// the limit on the length of all gradients together; 0 for none
        max_grad_norm: f64 = 0.5 => 0.0..=1e12,
        /// added to the root of the mean square
        epsilon: f64 = 1e-5 => 1e-15..=1.0,
        /// Adam's decay of the mean
        beta1: f64 = 0.9 => 0.0..=0.999_999,
        /// the decay of the mean square, in Adam and RMSProp
        beta2: f64 = 0.999 => 0.0..=0.999_999,
        /// RMSProp's momentum
        momentum: f64 = 0.0 => 0.0..=0.999_999,
        /// RMSProp divides by the deviation rather than the root mean square
        centered: bool = false,
    }

    pub struct Normalize in "normalize" {
        /// standardise by a running mean and variance
        observations: bool = false,
        /// standardise only this many numbers of each frame
        #[example = "39"]
        first: Option<usize> = None => 1..=1 << 30,
        /// divide by the running deviation of the discounted return
        rewards: bool = false,
    }

    pub struct Eval in "eval" {
        /// steps between evaluations, which also open and close the run; 0 for none
        every: u64 = 10_000,
        /// episodes in each, for each task, played without exploration
        episodes: usize = 10 => 1..=100_000,
        /// where an evaluation episode is cut if it has not ended
        // The default is Atari's usual half hour of play.
        max_steps: u32 = 27_000 => 1..=u32::MAX,
    }

    pub struct Save in "save" {
        /// put the last replay buffer in the bundle as a dataset
        replay: bool = false,
        /// put this many evaluation episodes of the last policy in it as a dataset
        episodes: usize = 0 => 0..=100_000,
    }
}

impl OptimizerSettings {
    pub fn build(&self) -> Optimizer {
        let [beta1, beta2, epsilon, momentum] = [self.beta1, self.beta2, self.epsilon, self.momentum].map(|x| x as f32);
        match self.kind {
            OptimizerKind::Adam => Optimizer::Adam { beta1, beta2, epsilon },
            OptimizerKind::RmsProp => Optimizer::RmsProp { decay: beta2, momentum, epsilon, centered: self.centered },
        }
    }

    pub fn gradient_limit(&self) -> f32 {
        if self.max_grad_norm > 0.0 { self.max_grad_norm as f32 } else { f32::INFINITY }
    }
}

/// Gives `table` whatever it lacks of `defaults`.
fn complete(table: &mut Table, defaults: Table) {
    for (key, default) in defaults {
        if let (Value::Table(inner), Value::Table(defaults)) = (table.entry(key).or_insert(default.clone()), default) {
            complete(inner, defaults);
        }
    }
}

impl Training {
    pub(super) fn from_table(mut table: Table, folder: &Path) -> Result<Self, Fault> {
        let algorithm = typed::<Self>(table.clone())?.algorithm;
        if let Some(key) = flatten(&table).keys().find(|key| !algorithm.reads(key)) {
            return Err(Fault::new(key, format!("it has no effect on {algorithm}; leave it out")));
        }
        let has_importance_steps = look_up(&table, IMPORTANCE_STEPS).is_some();
        complete(&mut table, algorithm.defaults().parse().expect("the defaults are TOML"));
        let mut training = Self { folder: folder.into(), ..typed(table)? };
        training.offline.folder = folder.into();
        if env::built_in(&training.env).is_none() {
            training.gymnasium.get_or_insert_default();
        }
        // Schaul et al. (2016) anneal the exponent so that it reaches 1 at the end of training. Uniform replay never
        // reads the setting, and keeps the constant that stored bundles and baselines record.
        if training.replay.prioritized && !has_importance_steps {
            training.replay.importance_steps = training.steps;
        }
        training.validate()?;
        training.settle_tasks()?;
        Ok(training)
    }

    /// The settings that its algorithm reads.
    pub(super) fn to_table(&self) -> Table {
        let mut table = Table::try_from(self).expect("every value came from TOML");
        table.retain(|name, value| {
            if let Value::Table(inner) = value {
                inner.retain(|key, _| self.algorithm.reads(&format!("{name}.{key}")));
            }
            self.algorithm.reads(name)
        });
        table
    }

    pub fn recipe(&self) -> Recipe<'_> {
        let indexed = self.tasks.as_ref().is_some_and(|tasks| tasks.index);
        Recipe {
            name: &self.env,
            gymnasium: self.gymnasium.as_ref(),
            folder: &self.folder,
            frames: self.frames,
            indexed,
        }
    }

    /// Whether its seeds decide its result. The clock has a say when workers race.
    pub fn is_repeatable(&self) -> bool {
        self.workers.count == 1 || self.workers.mode == WorkerMode::Synced
    }

    pub fn dataset_path(&self) -> PathBuf {
        self.offline.folder.join(&self.offline.dataset)
    }

    /// The key, if any, that asks for more than the fused engine has.
    pub fn needs_torch(&self) -> Option<&'static str> {
        let uses = [
            ("network.conv", !self.network.conv.is_empty()),
            ("network.gru", self.network.gru > 0),
            ("tasks.architecture", self.sharing() != Sharing::Shared),
        ];
        uses.into_iter().find(|(_, used)| *used).map(|(key, _)| key)
    }

    /// The steps of one environment that stay together in a minibatch.
    pub fn sequence(&self) -> usize {
        if self.network.gru > 0 { self.ppo.sequence } else { 1 }
    }

    pub fn round_steps(&self) -> u64 {
        let each = match self.algorithm.source() {
            Source::Rollouts => self.ppo.rollout_steps,
            Source::Replay => self.replay.collect_steps,
            Source::Dataset => 1,
        };
        (each * self.envs * self.workers.count) as u64
    }

    pub fn schedule_steps(&self) -> u64 {
        self.optimizer.schedule_steps.unwrap_or(self.meta.as_ref().map_or(self.steps, |meta| meta.test_from.max(1)))
    }

    /// The rate of the round that begins at `step`.
    pub fn learning_rate_at(&self, step: u64) -> f64 {
        if let Some(meta) = self.meta_test_at(step) {
            return meta.learning_rate;
        }
        let (first, last) = (self.optimizer.learning_rate, self.optimizer.final_learning_rate);
        let done = progress(step, self.schedule_steps());
        match self.optimizer.schedule {
            Schedule::Constant => first,
            Schedule::Linear => last + (first - last) * (1.0 - done),
            Schedule::Cosine => last + (first - last) * 0.5 * (1.0 + libm::cos(std::f64::consts::PI * done)),
            Schedule::Exponential => first * libm::pow(last / first, done),
        }
    }
}
