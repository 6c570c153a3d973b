//! Mirror-v0: a family of tasks in which a slider must go to a place that a beacon implies.
//!
//! The task says where: near the beacon, or near its mirror image. Nothing that is observed tells the tasks apart, so
//! those that follow agree with each other and conflict with those that mirror.

use serde::{Deserialize, Serialize};

use super::builtin::Dynamics;
use super::{ActionSpace, Control, Spaces, Stroke, Tasks};
use crate::numerics::random::Stream;

/// Each task's goal, as a multiple of the beacon's position. The last two are held out.
const TASKS: [(&str, f32); 6] = [
    ("follow-far", 1.0),
    ("follow-near", 0.8),
    ("mirror-far", -1.0),
    ("mirror-near", -0.8),
    ("follow-mid", 0.9),
    ("mirror-mid", -0.9),
];
const SPEED: f32 = 0.2;
/// An episode succeeds if it ends this close to its goal. One policy can then serve two tasks that agree.
const NEAR: f32 = 0.15;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Mirror {
    position: f32,
    beacon: f32,
    goal: f32,
    age: u32,
}

impl Mirror {
    fn distance(&self) -> f32 {
        (self.position - self.goal).abs()
    }
}

impl Dynamics for Mirror {
    const TIME_LIMIT: u32 = 16;
    const CONTROLS: &[Control] = &[(-1.0, "slide left"), (0.0, "stay"), (1.0, "slide right")];
    const STEPS_A_SECOND: u32 = 4;

    fn spaces() -> Spaces {
        let tasks = Tasks { names: TASKS.map(|(name, _)| name.into()).into(), held_out: 2 };
        Spaces { tasks, ..Spaces::vector(2, ActionSpace::Continuous(vec![(-1.0, 1.0)])) }
    }

    fn start(stream: &mut Stream) -> Self {
        Self { beacon: [-1.0, 1.0][stream.below(2)] * stream.uniform(0.6, 1.0) as f32, ..Self::default() }
    }

    fn assign(&mut self, task: usize) {
        self.goal = TASKS[task].1 * self.beacon;
    }

    fn step(&mut self, action: &[f32]) -> (f64, bool) {
        self.position = (self.position + SPEED * action[0]).clamp(-1.5, 1.5);
        self.age = self.age.saturating_add(1);
        (-f64::from(self.distance()), false)
    }

    fn success(&self) -> Option<bool> {
        (self.age == Self::TIME_LIMIT).then(|| self.distance() < NEAR)
    }

    fn observe(&self, observation: &mut [f32]) {
        observation.copy_from_slice(&[self.position, self.beacon]);
    }

    fn draw(observation: &[f32]) -> Vec<Stroke> {
        let (slider, beacon) = (observation[0], observation[1]);
        vec![
            vec![(-1.5, 0.0), (1.5, 0.0)],
            vec![(slider, -0.25), (slider, 0.25)],
            vec![(beacon - 0.1, 0.7), (beacon, 0.4), (beacon + 0.1, 0.7)],
        ]
    }
}
