//! Pendulum-v1: swing a rod up with a weak motor and hold it there.

use std::f64::consts::{PI, TAU};

use serde::{Deserialize, Serialize};

use super::builtin::Dynamics;
use super::{ActionSpace, Control, Spaces, Stroke};
use crate::numerics::random::Stream;

const MAX_TORQUE: f32 = 2.0;
const MAX_SPIN: f64 = 8.0;
const SECONDS_A_STEP: f64 = 0.05;
/// `3g / 2l` for a rod of unit length and `g = 10`.
const GRAVITY_PULL: f64 = 15.0;
/// `3 / ml²`.
const MOTOR_PULL: f32 = 3.0;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Pendulum {
    /// From upright, and never wrapped.
    angle: f64,
    spin: f64,
}

impl Dynamics for Pendulum {
    const TIME_LIMIT: u32 = 200;
    const CONTROLS: &[Control] =
        &[(MAX_TORQUE, "turn anticlockwise"), (0.0, "let go"), (-MAX_TORQUE, "turn clockwise")];
    const STEPS_A_SECOND: u32 = 15;

    fn spaces() -> Spaces {
        Spaces::vector(3, ActionSpace::Continuous(vec![(-MAX_TORQUE, MAX_TORQUE)]))
    }

    fn start(stream: &mut Stream) -> Self {
        Self { angle: stream.uniform(-PI, PI), spin: stream.uniform(-1.0, 1.0) }
    }

    fn step(&mut self, action: &[f32]) -> (f64, bool) {
        // As in Gymnasium, terms of the torque alone have 32 bits.
        let torque = action[0];
        let tilt = self.angle - TAU * libm::floor((self.angle + PI) / TAU);
        let cost = tilt * tilt + 0.1 * (self.spin * self.spin) + f64::from(0.001 * (torque * torque));
        let spin_rate = GRAVITY_PULL * libm::sin(self.angle) + f64::from(MOTOR_PULL * torque);
        self.spin = (self.spin + spin_rate * SECONDS_A_STEP).clamp(-MAX_SPIN, MAX_SPIN);
        self.angle += self.spin * SECONDS_A_STEP;
        (-cost, false)
    }

    fn observe(&self, observation: &mut [f32]) {
        let (sin, cos) = libm::sincos(self.angle);
        observation.copy_from_slice(&[cos, sin, self.spin].map(|value| value as f32));
    }

    fn draw(observation: &[f32]) -> Vec<Stroke> {
        vec![vec![(-0.1, 0.0), (0.1, 0.0)], vec![(0.0, 0.0), (-0.9 * observation[1], 0.9 * observation[0])]]
    }
}
