//! Catch-v0: move a paddle under a falling ball, seen only as pixels (after Mnih et al., 2014).
//!
//! The ball falls at a slant and bounces off the walls, so one frame does not show where it will land.

use serde::{Deserialize, Serialize};

use super::builtin::Dynamics;
use super::{ActionSpace, Control, Image, Spaces};
use crate::numerics::random::Stream;

const SIDE: i32 = 12;
const BRIGHT: f32 = 255.0;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Catch {
    row: i32,
    column: i32,
    drift: i32,
    /// The middle one of its three columns.
    paddle: i32,
}

impl Dynamics for Catch {
    const TIME_LIMIT: u32 = SIDE as u32;
    const CONTROLS: &[Control] = &[(0.0, "move left"), (1.0, "stay"), (2.0, "move right")];
    const STEPS_A_SECOND: u32 = 4;

    fn spaces() -> Spaces {
        let side = SIDE as usize;
        Spaces::image(Image { channels: 1, height: side, width: side, bytes: true }, ActionSpace::Discrete(3))
    }

    fn start(stream: &mut Stream) -> Self {
        Self { row: 0, column: stream.below(SIDE as usize) as i32, drift: stream.below(3) as i32 - 1, paddle: SIDE / 2 }
    }

    fn step(&mut self, action: &[f32]) -> (f64, bool) {
        self.paddle = (self.paddle + action[0] as i32 - 1).clamp(1, SIDE - 2);
        if !(0..SIDE).contains(&(self.column + self.drift)) {
            self.drift = -self.drift;
        }
        self.column += self.drift;
        self.row += 1;
        self.success().map_or((0.0, false), |caught| (if caught { 1.0 } else { -1.0 }, true))
    }

    fn success(&self) -> Option<bool> {
        (self.row == SIDE - 1).then_some((self.column - self.paddle).abs() <= 1)
    }

    fn is_sound(&self) -> bool {
        let is_inside = [self.column, self.paddle].iter().all(|place| (0..SIDE).contains(place));
        is_inside && (0..SIDE - 1).contains(&self.row) && (-1..=1).contains(&self.drift)
    }

    fn observe(&self, observation: &mut [f32]) {
        observation.fill(0.0);
        observation[((SIDE - 1) * SIDE + self.paddle - 1) as usize..][..3].fill(BRIGHT);
        observation[(self.row * SIDE + self.column) as usize] = BRIGHT;
    }
}
