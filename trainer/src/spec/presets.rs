//! The specs that ship inside the binary, from `trainer/presets/`.

use super::{Override, Spec, Work};

pub struct Preset {
    pub name: &'static str,
    pub text: &'static str,
}

impl Preset {
    /// The comment on its first line.
    pub fn summary(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("# ")
    }
}

macro_rules! presets {
    ($($name:literal),* $(,)?) => {
        &[$(Preset { name: $name, text: include_str!(concat!("../../presets/", $name, ".toml")) }),*]
    };
}

pub const ALL: &[Preset] = presets![
    "ppo-acrobot",
    "ppo-cartpole",
    "ppo-catch",
    "ppo-halfcheetah",
    "ppo-invertedpendulum",
    "ppo-lunarlander",
    "ppo-lunarlander-continuous",
    "ppo-mirror-meta",
    "ppo-mirror-shared",
    "ppo-mirror-splitting-v1",
    "ppo-mirror-splitting-v2",
    "ppo-mirror-trunk",
    "ppo-ml10",
    "ppo-mountaincar",
    "ppo-mt10",
    "ppo-pendulum",
    "ppo-recall",
    "dqn-acrobot",
    "dqn-cartpole",
    "dqn-catch",
    "dqn-lunarlander",
    "dqn-pong",
    "sac-halfcheetah",
    "sac-invertedpendulum",
    "sac-pendulum",
    "sac-pendulum-data",
    "cql-halfcheetah",
    "cql-pendulum",
    "bc-pendulum",
    "bench-dqn-cartpole",
    "bench-ppo-cartpole",
    "bench-ppo-halfcheetah",
    "bench-ppo-pendulum",
    "bench-sac-halfcheetah",
    "bench-sac-pendulum",
];

pub fn find(name: &str) -> Option<&'static Preset> {
    ALL.iter().find(|preset| preset.name == name)
}

/// A preset's gates say what its own settings achieve. They would fail a variation for no fault of the code, so they go
/// when a setting that shapes learning is changed, and each goes when the budget is cut short of it.
pub(super) fn keep_gates_that_hold(spec: &mut Spec, overrides: &[Override]) {
    const NEUTRAL: [&str; 9] =
        ["steps", "seed", "seeds", "seeding", "engine", "device", "save", "gymnasium.workers", "gymnasium.save_memory"];
    let Work::Training(training) = &spec.work else { return };
    if overrides.iter().any(|change| change.key == "gates") {
        return;
    }
    let neutral = |key: &str| NEUTRAL.iter().any(|name| key == *name || key.split('.').next() == Some(name));
    let unchanged = overrides.iter().all(|change| neutral(&change.key));
    spec.gates.retain(|gate| unchanged && gate.last_step().is_none_or(|step| step as u64 <= training.steps));
}
