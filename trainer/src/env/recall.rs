//! Recall-v0: a cue shows left or right for one step, and must be repeated eight steps later.
//!
//! The right answer earns 1 and the wrong one -1, so a policy without memory earns 0 on average.

use serde::{Deserialize, Serialize};

use super::builtin::Dynamics;
use super::{ActionSpace, Control, Spaces, Stroke};
use crate::numerics::random::Stream;

const DELAY: u32 = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Recall {
    cue: f32,
    age: u32,
    answered_right: Option<bool>,
}

impl Dynamics for Recall {
    const TIME_LIMIT: u32 = DELAY + 1;
    const CONTROLS: &[Control] = &[(0.0, "answer left"), (1.0, "answer right")];
    const STEPS_A_SECOND: u32 = 2;

    /// The cue (-1, 1, or 0 once it is gone), and whether the answer is due.
    fn spaces() -> Spaces {
        Spaces::vector(2, ActionSpace::Discrete(2))
    }

    fn start(stream: &mut Stream) -> Self {
        Self { cue: [-1.0, 1.0][stream.below(2)], ..Self::default() }
    }

    fn step(&mut self, action: &[f32]) -> (f64, bool) {
        self.answered_right = (self.age == DELAY).then_some((action[0] == 1.0) == (self.cue > 0.0));
        self.age = self.age.saturating_add(1);
        self.answered_right.map_or((0.0, false), |right| (if right { 1.0 } else { -1.0 }, true))
    }

    fn success(&self) -> Option<bool> {
        self.answered_right
    }

    fn observe(&self, observation: &mut [f32]) {
        observation.copy_from_slice(&[if self.age == 0 { self.cue } else { 0.0 }, f32::from(self.age == DELAY)]);
    }

    fn draw(observation: &[f32]) -> Vec<Stroke> {
        let arrow = |side: f32| vec![(0.7 * side, 0.4), (1.2 * side, 0.0), (0.7 * side, -0.4)];
        match (observation[0], observation[1]) {
            (0.0, 0.0) => vec![vec![(-0.05, 0.0), (0.05, 0.0)]],
            (0.0, _) => vec![arrow(-1.0), arrow(1.0)],
            (cue, _) => vec![arrow(cue), vec![(0.0, 0.0), (1.2 * cue, 0.0)]],
        }
    }
}
