//! What a uniformly random policy earns in an episode of the common environments.

use crate::run::Run;

/// The figures that SLM-Lab publishes, so that strengths can be held against its own.
const PUBLISHED: &[(&str, f64)] = &[
    ("Acrobot-v1", -499.58),
    ("CartPole-v0", 21.86),
    ("CartPole-v1", 22.64),
    ("LunarLander-v2", -162.24),
    ("MountainCar-v0", -200.0),
    ("Pendulum-v0", -1206.56),
    ("PongNoFrameskip-v4", -20.4),
];

/// From `scripts/random_returns.py`.
const MEASURED: &[(&str, f64)] = &[
    ("ALE/Pong-v5", -20.38),
    ("Ant-v4", -62.59),
    ("Ant-v5", -63.71),
    ("HalfCheetah-v4", -278.14),
    ("HalfCheetah-v5", -278.14),
    ("Hopper-v4", 18.03),
    ("Hopper-v5", 17.03),
    ("Humanoid-v4", 117.84),
    ("Humanoid-v5", 109.74),
    ("InvertedPendulum-v4", 6.63),
    ("InvertedPendulum-v5", 5.63),
    ("LunarLander-v3", -191.00),
    ("LunarLanderContinuous-v3", -206.67),
    ("MountainCarContinuous-v0", -33.31),
    ("Pendulum-v1", -1197.18),
    ("Reacher-v4", -42.93),
    ("Reacher-v5", -42.88),
    ("Walker2d-v4", 3.01),
    ("Walker2d-v5", 1.93),
];

/// A blind paddle covers 3 of 12 columns, and a guess is right half the time; a hit earns 1 and a miss -1.
const DERIVED: &[(&str, f64)] = &[("Catch-v0", -0.5), ("Recall-v0", 0.0)];

/// None for an environment that is not listed, or that was given arguments, which may change its rewards.
pub fn random_return(run: &Run) -> Option<f64> {
    let name = run.config.get("env").and_then(|env| env.as_str()).or(run.task.as_deref())?;
    let (_, known) = PUBLISHED.iter().chain(MEASURED).chain(DERIVED).find(|(listed, _)| *listed == name)?;
    run.config.keys().all(|key| !key.starts_with("gymnasium.kwargs.")).then_some(*known)
}
