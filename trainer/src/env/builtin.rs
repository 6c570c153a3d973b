//! What the built-in environments share: the time limit, stepping by the batch, and saving.

use anyhow::{Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Ending, Environments, Outcome, Spaces, Start};
use crate::numerics::random::Stream;

/// An action, and what it does.
pub type Control = (f32, &'static str);
/// A line through points of a scene that runs from -2 to 2 rightwards and from -1 to 1 upwards.
pub type Stroke = Vec<(f32, f32)>;

/// The state of one episode and how it moves. Maths comes from `libm`, so that it is the same on every system.
pub trait Dynamics: Clone + Default + Serialize + DeserializeOwned + Send + 'static {
    const TIME_LIMIT: u32;
    /// What a person can do: left, then the neutral action if there is one, then right.
    const CONTROLS: &[Control];
    /// A pace at which a person can follow it.
    const STEPS_A_SECOND: u32;

    fn spaces() -> Spaces;
    fn start(stream: &mut Stream) -> Self;
    /// Tells a fresh episode of a task set which task it is.
    fn assign(&mut self, _task: usize) {}
    /// Returns the reward, and whether the episode terminated.
    fn step(&mut self, action: &[f32]) -> (f64, bool);
    fn observe(&self, observation: &mut [f32]);
    fn success(&self) -> Option<bool> {
        None
    }
    /// Whether `step` can go on from a state that was read from a file.
    fn is_sound(&self) -> bool {
        true
    }
    /// The scene that an observation describes, unless it is an image already.
    fn draw(_observation: &[f32]) -> Vec<Stroke> {
        Vec::new()
    }
}

pub struct BuiltIn {
    pub name: &'static str,
    pub make: fn(usize) -> Box<dyn Environments>,
    pub spaces: fn() -> Spaces,
    pub controls: &'static [Control],
    pub steps_a_second: u32,
    pub draw: fn(&[f32]) -> Vec<Stroke>,
}

impl BuiltIn {
    pub(super) const fn of<D: Dynamics>(name: &'static str) -> Self {
        Self {
            name,
            make: make::<D>,
            spaces: D::spaces,
            controls: D::CONTROLS,
            steps_a_second: D::STEPS_A_SECOND,
            draw: D::draw,
        }
    }
}

/// The state of each copy, with the steps its episode has taken. One that is over counts as at its limit.
pub struct Episodes<D>(pub Vec<(D, u32)>);

fn make<D: Dynamics>(count: usize) -> Box<dyn Environments> {
    Box::new(Episodes(vec![(D::default(), 0); count]))
}

impl<D: Dynamics> Environments for Episodes<D> {
    fn spaces(&self) -> Spaces {
        let mut spaces = D::spaces();
        spaces.native.time_limit = Some(D::TIME_LIMIT as usize);
        spaces
    }

    fn reset(&mut self, slot: usize, start: Start, observation: &mut [f32]) -> Result<()> {
        let mut state = D::start(&mut Stream::from_seed(start.seed));
        state.assign(start.task);
        state.observe(observation);
        self.0[slot] = (state, 0);
        Ok(())
    }

    fn step(&mut self, actions: &[f32], observations: &mut [f32], outcomes: &mut [Outcome]) -> Result<()> {
        let count = self.0.len();
        let rows = actions.chunks(actions.len() / count).zip(observations.chunks_mut(observations.len() / count));
        for (((state, steps), (action, observation)), outcome) in self.0.iter_mut().zip(rows).zip(outcomes) {
            if *steps >= D::TIME_LIMIT {
                continue;
            }
            let (reward, terminated) = state.step(action);
            state.observe(observation);
            *steps += 1;
            let ending = match (terminated, *steps >= D::TIME_LIMIT) {
                (true, _) => Ending::Terminated,
                (false, true) => Ending::Truncated,
                (false, false) => Ending::Continues,
            };
            if terminated {
                *steps = D::TIME_LIMIT;
            }
            *outcome = Outcome { reward, ending, success: state.success(), replaces_success: false };
        }
        Ok(())
    }

    fn save(&self) -> Result<Vec<u8>> {
        Ok(rmp_serde::to_vec(&self.0)?)
    }

    fn restore(&mut self, saved: &[u8]) -> Result<()> {
        let episodes: Vec<(D, u32)> = rmp_serde::from_slice(saved)?;
        ensure!(episodes.len() == self.0.len(), "it has {} environments, not {}", episodes.len(), self.0.len());
        ensure!(episodes.iter().all(|(state, _)| state.is_sound()), "an episode of it is in no possible state");
        self.0 = episodes;
        Ok(())
    }
}
