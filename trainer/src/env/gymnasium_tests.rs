//! The built-in environments against the real Gymnasium, run by the interpreter that `LOCKSTEP_PYTHON` names.

use std::process::Command;

use serde::Deserialize;

use super::builtin::{Dynamics, Episodes};
use super::{Ending, Environments, Outcome, acrobot, cartpole, mountain_car, pendulum};
use crate::numerics::random::Stream;

#[derive(Deserialize)]
struct Recording<D> {
    /// For each number of a first observation, the least and the greatest over many resets.
    start_ranges: Vec<(f32, f32)>,
    steps: Vec<Step<D>>,
}

#[derive(Deserialize)]
struct Step<D> {
    state: D,
    age: u32,
    action: Vec<f32>,
    observation: Vec<f32>,
    reward: f64,
    terminated: bool,
    truncated: bool,
}

/// Returns how many episodes terminated and how many were truncated. Our state is set to Gymnasium's every `leash`
/// steps and runs free between, since a chaotic system magnifies the last bit of a sine.
fn follow<D: Dynamics>(name: &str, leash: u32) -> (usize, usize) {
    let python = std::env::var("LOCKSTEP_PYTHON").unwrap_or_else(|_| "python3".into());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/record_gymnasium.py");
    let output = Command::new(python).args([script, name]).output().expect("Python starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let recording: Recording<D> = serde_json::from_slice(&output.stdout).unwrap();

    let mut ours = Episodes(vec![(D::default(), 0)]);
    let (mut observation, mut outcome) = (vec![0.0; D::spaces().observations], [Outcome::default()]);
    let mut endings = Vec::new();
    for mut step in recording.steps {
        if step.age % leash == 0 {
            ours.0[0] = (step.state, step.age);
        }
        D::spaces().actions.clip(&mut step.action);
        ours.step(&step.action, &mut observation, &mut outcome).unwrap();
        assert_eq!(observation.len(), step.observation.len());
        for (ours, theirs) in observation.iter().zip(&step.observation) {
            assert!((ours - theirs).abs() <= 2e-7 * theirs.abs().max(1.0), "{ours} for {theirs} at {}", step.age);
        }
        assert!((outcome[0].reward - step.reward).abs() < 1e-8, "{outcome:?} for {}", step.reward);
        assert_eq!(outcome[0].ending == Ending::Terminated, step.terminated);
        assert_eq!(outcome[0].ending == Ending::Truncated, step.truncated && !step.terminated);
        endings.push(outcome[0].ending);
    }

    let mut ranges = vec![(f32::MAX, f32::MIN); observation.len()];
    for seed in 0..5000 {
        D::start(&mut Stream::from_seed(seed)).observe(&mut observation);
        ranges.iter_mut().zip(&observation).for_each(|(range, &x)| *range = (range.0.min(x), range.1.max(x)));
    }
    for (ours, theirs) in ranges.iter().zip(&recording.start_ranges) {
        let slack = 0.01 * (theirs.1 - theirs.0);
        assert!((ours.0 - theirs.0).abs() <= slack && (ours.1 - theirs.1).abs() <= slack, "{ours:?} for {theirs:?}");
    }
    let count = |kind| endings.iter().filter(|&&ending| ending == kind).count();
    (count(Ending::Terminated), count(Ending::Truncated))
}

#[test]
fn cartpole_follows_gymnasium() {
    assert!(matches!(follow::<cartpole::CartPole>("CartPole-v1", 100), (1.., 1..)));
}

#[test]
fn pendulum_follows_gymnasium() {
    assert!(matches!(follow::<pendulum::Pendulum>("Pendulum-v1", 100), (0, 1..)));
}

#[test]
fn acrobot_follows_gymnasium() {
    assert!(matches!(follow::<acrobot::Acrobot>("Acrobot-v1", 25), (1.., 1..)));
}

#[test]
fn mountain_car_follows_gymnasium() {
    assert!(matches!(follow::<mountain_car::MountainCar>("MountainCar-v0", 200), (1.., 1..)));
}
