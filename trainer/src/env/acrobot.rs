//! Acrobot-v1: swing the tip of two hanging links above a bar, with a motor at the elbow only (Sutton, 1996).
//!
//! Both links have unit mass, length and moment of inertia, with their centres half way along. The equations of motion
//! are those of Sutton and Barto's book, with these constants multiplied out.

use std::f64::consts::{PI, TAU};

use serde::{Deserialize, Serialize};

use super::builtin::Dynamics;
use super::{ActionSpace, Control, Spaces, Stroke};
use crate::numerics::random::Stream;

const GRAVITY: f64 = 9.8;
const SECONDS_A_STEP: f64 = 0.2;
const MAX_SPINS: [f64; 2] = [4.0 * PI, 9.0 * PI];

/// The shoulder's angle from hanging, the elbow's from straight, then the spin of each.
type State = [f64; 4];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Acrobot(State);

fn rates([shoulder, elbow, shoulder_spin, elbow_spin]: State, torque: f64) -> State {
    let (sin, cos) = libm::sincos(elbow);
    let shoulder_inertia = 3.5 + cos;
    let coupling = 1.25 + 0.5 * cos;
    let elbow_load = 0.5 * GRAVITY * libm::sin(shoulder + elbow);
    let swirl = sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin);
    let shoulder_load = 1.5 * GRAVITY * libm::sin(shoulder) + elbow_load - swirl;
    let share = coupling / shoulder_inertia;
    let elbow_force = torque + share * shoulder_load - 0.5 * shoulder_spin * shoulder_spin * sin - elbow_load;
    let elbow_rate = elbow_force / (1.25 - coupling * share);
    [shoulder_spin, elbow_spin, -(coupling * elbow_rate + shoulder_load) / shoulder_inertia, elbow_rate]
}

impl Dynamics for Acrobot {
    const TIME_LIMIT: u32 = 500;
    const CONTROLS: &[Control] = &[(0.0, "bend the elbow clockwise"), (1.0, "let go"), (2.0, "bend it anticlockwise")];
    const STEPS_A_SECOND: u32 = 8;

    fn spaces() -> Spaces {
        Spaces::vector(6, ActionSpace::Discrete(3))
    }

    fn start(stream: &mut Stream) -> Self {
        Self(std::array::from_fn(|_| stream.uniform(-0.1, 0.1)))
    }

    fn step(&mut self, action: &[f32]) -> (f64, bool) {
        // One step of classical Runge-Kutta.
        let torque = f64::from(action[0]) - 1.0;
        let moved = |slope: State, share: f64| std::array::from_fn(|i| self.0[i] + share * SECONDS_A_STEP * slope[i]);
        let k1 = rates(self.0, torque);
        let k2 = rates(moved(k1, 0.5), torque);
        let k3 = rates(moved(k2, 0.5), torque);
        let k4 = rates(moved(k3, 1.0), torque);
        self.0 = moved(std::array::from_fn(|i| k1[i] + 2.0 * k2[i] + 2.0 * k3[i] + k4[i]), 1.0 / 6.0);
        for (joint, max_spin) in MAX_SPINS.into_iter().enumerate() {
            self.0[joint] -= TAU * libm::round(self.0[joint] / TAU);
            self.0[joint + 2] = self.0[joint + 2].clamp(-max_spin, max_spin);
        }
        let height = -libm::cos(self.0[0]) - libm::cos(self.0[0] + self.0[1]);
        if height > 1.0 { (0.0, true) } else { (-1.0, false) }
    }

    fn observe(&self, observation: &mut [f32]) {
        let [(sin1, cos1), (sin2, cos2)] = [self.0[0], self.0[1]].map(libm::sincos);
        observation.copy_from_slice(&[cos1, sin1, cos2, sin2, self.0[2], self.0[3]].map(|value| value as f32));
    }

    fn draw(observation: &[f32]) -> Vec<Stroke> {
        const LINK: f32 = 0.48;
        let (cos1, sin1, cos2, sin2) = (observation[0], observation[1], observation[2], observation[3]);
        let elbow = (LINK * sin1, -LINK * cos1);
        let tip = (elbow.0 + LINK * (sin1 * cos2 + cos1 * sin2), elbow.1 - LINK * (cos1 * cos2 - sin1 * sin2));
        vec![vec![(-1.2, LINK), (1.2, LINK)], vec![(0.0, 0.0), elbow, tip]]
    }
}
