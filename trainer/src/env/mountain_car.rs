//! MountainCar-v0: rock an underpowered car out of a valley (Moore, 1990).

use serde::{Deserialize, Serialize};

use super::builtin::Dynamics;
use super::{ActionSpace, Control, Spaces, Stroke};
use crate::numerics::random::Stream;

const LEFT_WALL: f64 = -1.2;
const RIGHT_WALL: f64 = 0.6;
const GOAL: f64 = 0.5;
const MAX_SPEED: f64 = 0.07;
const ENGINE: f64 = 0.001;
const GRAVITY: f64 = 0.0025;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MountainCar {
    position: f64,
    speed: f64,
}

impl Dynamics for MountainCar {
    const TIME_LIMIT: u32 = 200;
    const CONTROLS: &[Control] = &[(0.0, "drive left"), (1.0, "coast"), (2.0, "drive right")];
    const STEPS_A_SECOND: u32 = 25;

    fn spaces() -> Spaces {
        Spaces::vector(2, ActionSpace::Discrete(3))
    }

    fn start(stream: &mut Stream) -> Self {
        Self { position: stream.uniform(-0.6, -0.4), speed: 0.0 }
    }

    fn step(&mut self, action: &[f32]) -> (f64, bool) {
        let acceleration = (f64::from(action[0]) - 1.0) * ENGINE - libm::cos(3.0 * self.position) * GRAVITY;
        self.speed = (self.speed + acceleration).clamp(-MAX_SPEED, MAX_SPEED);
        self.position = (self.position + self.speed).clamp(LEFT_WALL, RIGHT_WALL);
        if self.position == LEFT_WALL && self.speed < 0.0 {
            self.speed = 0.0;
        }
        (-1.0, self.success() == Some(true))
    }

    fn success(&self) -> Option<bool> {
        Some(self.position >= GOAL && self.speed >= 0.0)
    }

    fn observe(&self, observation: &mut [f32]) {
        observation.copy_from_slice(&[self.position as f32, self.speed as f32]);
    }

    fn draw(observation: &[f32]) -> Vec<Stroke> {
        let ground = |position: f32| (2.2 * (position + 0.3), 0.7 * libm::sinf(3.0 * position) - 0.2);
        let hill = (-24..=12).map(|step| ground(step as f32 / 20.0)).collect();
        let ((x, y), goal) = (ground(observation[0]), ground(GOAL as f32));
        let car =
            vec![(x - 0.1, y + 0.05), (x + 0.1, y + 0.05), (x + 0.1, y + 0.2), (x - 0.1, y + 0.2), (x - 0.1, y + 0.05)];
        vec![hill, car, vec![goal, (goal.0, goal.1 + 0.4), (goal.0 + 0.15, goal.1 + 0.33), (goal.0, goal.1 + 0.26)]]
    }
}
