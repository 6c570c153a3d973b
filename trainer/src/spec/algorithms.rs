//! The algorithms' names, their own tables of settings, and which keys each one reads.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::keys::Key;
use super::limits::MOST_STEPS;

/// What an algorithm learns from.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Rollouts,
    Replay,
    Dataset,
}

struct Profile {
    source: Source,
    /// Its keys and tables, of those that not every algorithm reads. What no algorithm lists, all read.
    reads: &'static [&'static str],
    /// Where its usual settings differ from PPO's, as a spec.
    defaults: &'static str,
}

macro_rules! algorithms {
    ($($name:ident: $profile:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        pub enum AlgorithmName {
            $($name,)*
        }

        const PROFILES: &[Profile] = &[$($profile,)*];
    };
}

const WIDE_NETWORKS: &str = "log_every = 1000
    network = { activation = 'relu', hidden = [256, 256] }
    optimizer = { max_grad_norm = 0, epsilon = 1e-8 }";

algorithms! {
    Ppo: Profile {
        source: Source::Rollouts,
        reads: &[
            "ppo", "envs", "workers", "gamma", "normalize", "network.conv", "network.gru", "network.log_std_init",
            "tasks.architecture", "tasks.shared_layers", "tasks.monitor", "splitting", "meta",
        ],
        defaults: "",
    },
    Dqn: Profile {
        source: Source::Replay,
        reads: &["dqn", "envs", "workers", "gamma", "replay", "save.replay", "network.conv"],
        defaults: "log_every = 1000
            network = { activation = 'relu' }
            optimizer = { learning_rate = 1e-4, max_grad_norm = 10, epsilon = 1e-8 }
            replay = { batch = 32, collect_steps = 4 }",
    },
    Sac: Profile {
        source: Source::Replay,
        reads: &["sac", "envs", "workers", "gamma", "replay", "save.replay"],
        defaults: WIDE_NETWORKS,
    },
    Cql: Profile {
        source: Source::Dataset,
        reads: &["cql", "sac", "offline", "gamma", "replay.batch", "replay.reward_scale", "replay.clip_rewards"],
        defaults: WIDE_NETWORKS,
    },
    Bc: Profile {
        source: Source::Dataset,
        reads: &["offline", "replay.batch", "network.conv", "network.log_std_init"],
        defaults: WIDE_NETWORKS,
    },
}

impl AlgorithmName {
    fn profile(self) -> &'static Profile {
        &PROFILES[self as usize]
    }

    pub fn source(self) -> Source {
        self.profile().source
    }

    pub(super) fn defaults(self) -> &'static str {
        self.profile().defaults
    }

    /// Whether a key, or anything in a table, has an effect on it.
    pub fn reads(self, key: &str) -> bool {
        let holds = |outer: &str, inner: &str| {
            inner.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        self.profile().reads.iter().any(|own| holds(own, key) || holds(key, own))
            || !PROFILES.iter().flat_map(|profile| profile.reads).any(|listed| holds(listed, key))
    }
}

impl fmt::Display for AlgorithmName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// The share of `length` steps that is behind `step`.
pub(super) fn progress(step: u64, length: u64) -> f64 {
    if step >= length { 1.0 } else { step as f64 / length as f64 }
}

settings! {
    pub struct PpoSettings in "ppo" {
        /// steps of each environment between updates
        rollout_steps: usize = 2048,
        /// rows in one gradient step
        minibatch: usize = 64,
        /// passes over each rollout
        epochs: usize = 10 => 1..=10_000,
        /// 0 trusts the critic, 1 the rewards
        gae_lambda: f64 = 0.95 => 0.0..=1.0,
        /// how far the probability ratio may move from 1 and still earn
        clip: f64 = 0.2 => 0.0..=1e6,
        /// the same for values, in units of reward; 0 for none
        value_clip: f64 = 0.0 => 0.0..=1e12,
        /// the weight of the critic's mean squared error
        value_weight: f64 = 0.5 => 0.0..=1e6,
        /// the weight of the entropy bonus
        entropy_weight: f64 = 0.0 => 0.0..=1e6,
        /// standardise them in each minibatch
        normalize_advantages: bool = true,
        /// with a GRU, the steps that gradients flow back through
        sequence: usize = 32,
    }

    pub struct ReplaySettings in "replay" {
        /// transitions in one update
        batch: usize = 256,
        /// what rewards are multiplied by for learning
        reward_scale: f64 = 1.0 => 0.0..=1e12,
        /// hold them between -1 and 1 first
        clip_rewards: bool = false,
        /// frames kept; an episode has one more than it has steps
        capacity: usize = 1_000_000,
        /// random steps before learning begins
        warmup: u64 = 1000,
        /// steps of each environment in a round
        collect_steps: usize = 1 => 1..=1 << 24,
        /// updates in a round
        updates: usize = 1 => 1..=1 << 24,
        /// rewards summed before a value stands in for the rest
        n_step: usize = 1 => 1..=1000,
        /// draw transitions by their last error
        prioritized: bool = false,
        /// 0 draws uniformly, 1 in proportion to the error
        priority_exponent: f64 = 0.6 => 0.0..=1.0,
        /// how fully importance weights undo the priorities at first
        importance_exponent: f64 = 0.4 => 0.0..=1.0,
        /// steps over which that rises to 1; if unset, `steps`
        importance_steps: u64 = 100_000,
    }

    pub struct DqnSettings in "dqn" {
        /// the online network picks the next action, and the target network scores it
        double: bool = false,
        /// separate networks for the state's value and the advantages
        dueling: bool = false,
        /// steps between moves of the target network
        target_every: u64 = 1000 => 1..=MOST_STEPS,
        /// how far it moves toward the online one; 1 copies
        target_share: f64 = 1.0 => 0.0..=1.0,
        /// the chance of a random action at the start
        first_epsilon: f64 = 1.0 => 0.0..=1.0,
        /// the chance at which it stays
        final_epsilon: f64 = 0.05 => 0.0..=1.0,
        /// steps from the one to the other
        exploration_steps: u64 = 10_000,
    }

    pub struct SacSettings in "sac" {
        /// how far the target critics move after each update
        target_share: f64 = 0.005 => 0.0..=1.0,
        /// the first weight of entropy, which is then learnt
        temperature: f64 = 1.0 => 1e-12..=1e6,
        /// the entropy aimed at, for each dimension of the action
        target_entropy: f64 = -1.0 => -1e6..=1.0,
    }

    pub struct CqlSettings in "cql" {
        /// the weight of the conservative penalty
        weight: f64 = 1.0 => 0.0..=1e6,
        /// actions from the policy, and as many uniform ones, tried in each state
        samples: usize = 10 => 1..=1000,
        /// multiplies values in the penalty's soft maximum
        sharpness: f64 = 1.0 => 1e-6..=1e6,
        /// updates in which the policy imitates the data instead of following the critics
        cloning_steps: u64 = 10_000,
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Offline {
    pub dataset: PathBuf,
    /// Where a relative path starts.
    #[serde(skip)]
    pub folder: PathBuf,
}

impl Offline {
    pub(super) const KEYS: &[Key] =
        &[Key::new("offline.dataset", "an .npz file, a folder of them, or a bundle that saved its steps")];
}

impl ReplaySettings {
    pub fn importance_at(&self, step: u64) -> f64 {
        self.importance_exponent + (1.0 - self.importance_exponent) * progress(step, self.importance_steps)
    }
}

impl DqnSettings {
    pub fn epsilon_at(&self, step: u64) -> f64 {
        self.first_epsilon + (self.final_epsilon - self.first_epsilon) * progress(step, self.exploration_steps)
    }
}
