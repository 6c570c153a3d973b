//! The shapes of observations and actions.

use std::ops::Range;

use crate::numerics::random::Stream;

#[derive(Clone, Debug, PartialEq)]
pub enum ActionSpace {
    /// An action is one number: the index of a choice.
    Discrete(usize),
    /// An action has one number for each of these inclusive ranges.
    Continuous(Vec<(f32, f32)>),
}

impl ActionSpace {
    /// The numbers in one action.
    pub fn width(&self) -> usize {
        match self {
            Self::Discrete(_) => 1,
            Self::Continuous(bounds) => bounds.len(),
        }
    }

    /// Moves actions, given row after row, inside the bounds.
    pub fn clip(&self, actions: &mut [f32]) {
        if let Self::Continuous(bounds) = self {
            for (action, &(low, high)) in actions.iter_mut().zip(bounds.iter().cycle()) {
                *action = action.clamp(low, high);
            }
        }
    }

    /// Draws actions uniformly, row after row.
    pub fn draw(&self, stream: &mut Stream, actions: &mut [f32]) {
        match self {
            Self::Discrete(choices) => actions.fill_with(|| stream.below(*choices) as f32),
            Self::Continuous(bounds) => {
                for (action, &(low, high)) in actions.iter_mut().zip(bounds.iter().cycle()) {
                    *action = stream.uniform(low.into(), high.into()) as f32;
                }
            }
        }
    }
}

/// One frame that is a grid, channel after channel and row after row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Image {
    pub channels: usize,
    pub height: usize,
    pub width: usize,
    /// Its numbers are whole, from 0 to 255.
    pub bytes: bool,
}

/// The tasks of a task set. An ordinary environment has one, number 0, with no name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tasks {
    pub names: Vec<String>,
    /// The last this many are met only in a meta-test.
    pub held_out: usize,
}

impl Tasks {
    pub fn is_set(&self) -> bool {
        !self.names.is_empty()
    }

    pub fn trained(&self) -> Range<usize> {
        0..self.names.len().max(1) - self.held_out
    }

    /// Those that are played in a phase.
    pub fn active(&self, meta_test: bool) -> Range<usize> {
        if meta_test { self.trained().end..self.names.len() } else { self.trained() }
    }

    /// Episodes go round the active tasks, so that each gets its share of any stretch of them.
    pub fn in_turn(&self, turn: u64, meta_test: bool) -> usize {
        let active = self.active(meta_test);
        active.start + (turn % active.len() as u64) as usize
    }
}

/// How the environment's own interface differs from ours. Datasets that are recorded from it follow its conventions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NativeInterface {
    /// Its images have the shape (height, width, channels).
    pub is_channels_last: bool,
    /// The discrete action that has index 0.
    pub first_action: i64,
    /// The number of steps after which it truncates an episode, if known.
    pub time_limit: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Spaces {
    /// The numbers in one observation, over all its frames.
    pub observations: usize,
    pub frames: usize,
    pub image: Option<Image>,
    pub actions: ActionSpace,
    pub tasks: Tasks,
    pub native: NativeInterface,
}

impl Spaces {
    pub fn vector(observations: usize, actions: ActionSpace) -> Self {
        Self {
            observations,
            frames: 1,
            image: None,
            actions,
            tasks: Tasks::default(),
            native: NativeInterface::default(),
        }
    }

    pub fn image(image: Image, actions: ActionSpace) -> Self {
        Self { image: Some(image), ..Self::vector(image.channels * image.height * image.width, actions) }
    }

    /// The numbers in one frame.
    pub fn frame(&self) -> usize {
        self.observations / self.frames
    }

    pub fn frame_bytes(&self) -> usize {
        self.frame() * if self.has_bytes() { 1 } else { size_of::<f32>() }
    }

    pub fn newest_frame<'a>(&self, observation: &'a [f32]) -> &'a [f32] {
        &observation[self.observations - self.frame()..]
    }

    pub fn has_bytes(&self) -> bool {
        self.image.is_some_and(|image| image.bytes)
    }
}
