//! Environments, stepped several at a time.

mod acrobot;
mod builtin;
mod cartpole;
mod catch;
pub mod gymnasium;
#[cfg(test)]
mod gymnasium_tests;
mod indexed;
mod mirror;
mod mountain_car;
mod pendulum;
mod recall;
mod spaces;
mod stacked;

use std::path::Path;

use anyhow::Result;
pub use builtin::{BuiltIn, Control, Stroke};
use shared::run::Facts;
pub use spaces::{ActionSpace, Image, NativeInterface, Spaces, Tasks};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    #[default]
    Continues,
    /// The task is over: nothing more could be earned.
    Terminated,
    /// A time limit cut the episode: the last state still has a value.
    Truncated,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    pub reward: f64,
    pub ending: Ending,
    /// Whether the goal is met, in an environment that has one.
    pub success: Option<bool>,
    /// Only the episode's last step decides its success. Otherwise success at any step counts.
    pub replaces_success: bool,
}

impl Outcome {
    /// The episode's success after this step, given its success before it.
    pub fn update_success(&self, previous: Option<bool>) -> Option<bool> {
        if self.replaces_success { self.success } else { previous.max(self.success) }
    }
}

/// All that an episode depends on, beside its actions.
#[derive(Clone, Copy, Debug)]
pub struct Start {
    pub seed: u64,
    pub task: usize,
}

/// An environment broke down. That fails its run, where other errors at a run's start stop the whole trial.
#[derive(Debug, thiserror::Error)]
#[error("crash: {0}")]
pub struct Crash(pub String);

/// Copies of one environment. None resets itself, so the last observation of an episode is always seen.
pub trait Environments: Send {
    fn spaces(&self) -> Spaces;
    fn reset(&mut self, slot: usize, start: Start, observation: &mut [f32]) -> Result<()>;
    /// Steps every copy. Actions are inside their bounds. What is written for a copy whose episode had ended already
    /// means nothing.
    fn step(&mut self, actions: &[f32], observations: &mut [f32], outcomes: &mut [Outcome]) -> Result<()>;
    /// What `restore` needs to continue the open episodes exactly.
    fn save(&self) -> Result<Vec<u8>>;
    fn restore(&mut self, saved: &[u8]) -> Result<()>;
    /// The versions of the outside code that shapes its episodes.
    fn libraries(&self) -> Facts {
        Facts::new()
    }
}

const BUILT_IN: &[BuiltIn] = &[
    BuiltIn::of::<acrobot::Acrobot>("Acrobot-v1"),
    BuiltIn::of::<cartpole::CartPole>("CartPole-v1"),
    BuiltIn::of::<catch::Catch>("Catch-v0"),
    BuiltIn::of::<mirror::Mirror>("Mirror-v0"),
    BuiltIn::of::<mountain_car::MountainCar>("MountainCar-v0"),
    BuiltIn::of::<pendulum::Pendulum>("Pendulum-v1"),
    BuiltIn::of::<recall::Recall>("Recall-v0"),
];

pub fn names() -> impl Iterator<Item = &'static str> + Clone {
    BUILT_IN.iter().map(|built_in| built_in.name)
}

pub fn built_in(name: &str) -> Option<&'static BuiltIn> {
    BUILT_IN.iter().find(|built_in| built_in.name == name)
}

/// How to make an environment.
#[derive(Clone, Copy)]
pub struct Recipe<'a> {
    pub name: &'a str,
    /// None for a built-in one.
    pub gymnasium: Option<&'a gymnasium::Settings>,
    /// Where the user's own modules are looked for first.
    pub folder: &'a Path,
    /// An observation is this many of the environment's, oldest first.
    pub frames: usize,
    /// Each of those ends with the task's index.
    pub indexed: bool,
}

impl Recipe<'_> {
    pub fn make(&self, count: usize) -> Result<Box<dyn Environments>> {
        let mut made: Box<dyn Environments> = match (self.gymnasium, built_in(self.name)) {
            (Some(settings), _) => Box::new(gymnasium::Bridge::start(self.name, settings, self.folder, count)?),
            (None, built_in) => (built_in.expect("a spec has Gymnasium settings for any other name").make)(count),
        };
        if self.indexed {
            made = Box::new(indexed::Indexed::new(made, count)?);
        }
        Ok(if self.frames > 1 { Box::new(stacked::Stacked::new(made, self.frames, count)) } else { made })
    }
}
