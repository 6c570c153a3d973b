//! CartPole-v1: push a cart left or right to keep its pole upright (Barto, Sutton and Anderson, 1983).

use serde::{Deserialize, Serialize};

use super::builtin::Dynamics;
use super::{ActionSpace, Control, Spaces, Stroke};
use crate::numerics::random::Stream;

const GRAVITY: f64 = 9.8;
const POLE_MASS: f64 = 0.1;
const TOTAL_MASS: f64 = POLE_MASS + 1.0;
const HALF_POLE: f64 = 0.5;
const POLE_MOMENT: f64 = POLE_MASS * HALF_POLE;
const PUSH: f64 = 10.0;
const SECONDS_A_STEP: f64 = 0.02;
const TRACK_END: f64 = 2.4;
const FALLEN: f64 = 12.0 * std::f64::consts::TAU / 360.0;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CartPole {
    position: f64,
    speed: f64,
    angle: f64,
    spin: f64,
}

impl Dynamics for CartPole {
    const TIME_LIMIT: u32 = 500;
    const CONTROLS: &[Control] = &[(0.0, "push left"), (1.0, "push right")];
    const STEPS_A_SECOND: u32 = 10;

    fn spaces() -> Spaces {
        Spaces::vector(4, ActionSpace::Discrete(2))
    }

    fn start(stream: &mut Stream) -> Self {
        let [position, speed, angle, spin] = std::array::from_fn(|_| stream.uniform(-0.05, 0.05));
        Self { position, speed, angle, spin }
    }

    fn step(&mut self, action: &[f32]) -> (f64, bool) {
        let force = if action[0] == 1.0 { PUSH } else { -PUSH };
        let (sin, cos) = libm::sincos(self.angle);
        let drive = (force + POLE_MOMENT * (self.spin * self.spin) * sin) / TOTAL_MASS;
        let inertia = HALF_POLE * (4.0 / 3.0 - POLE_MASS * (cos * cos) / TOTAL_MASS);
        let spin_rate = (GRAVITY * sin - cos * drive) / inertia;
        let acceleration = drive - POLE_MOMENT * spin_rate * cos / TOTAL_MASS;
        // Explicit Euler: positions move at the old speeds.
        self.position += SECONDS_A_STEP * self.speed;
        self.speed += SECONDS_A_STEP * acceleration;
        self.angle += SECONDS_A_STEP * self.spin;
        self.spin += SECONDS_A_STEP * spin_rate;
        (1.0, self.position.abs() > TRACK_END || self.angle.abs() > FALLEN)
    }

    fn observe(&self, observation: &mut [f32]) {
        observation.copy_from_slice(&[self.position, self.speed, self.angle, self.spin].map(|value| value as f32));
    }

    fn draw(observation: &[f32]) -> Vec<Stroke> {
        let x = observation[0] * 2.0 / TRACK_END as f32;
        let (sin, cos) = libm::sincosf(observation[2]);
        let cart = vec![(x - 0.2, -0.8), (x + 0.2, -0.8), (x + 0.2, -0.6), (x - 0.2, -0.6), (x - 0.2, -0.8)];
        vec![vec![(-2.0, -0.9), (2.0, -0.9)], cart, vec![(x, -0.6), (x + 1.4 * sin, 1.4 * cos - 0.6)]]
    }
}
