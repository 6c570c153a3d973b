//! The replay buffer: a ring of frames in the order they arrived, each linked to its neighbours in its episode.
//!
//! A frame is kept once, in the model's observation store, at the place of its slot here. A stack of frames follows
//! the links back, and an n-step return follows them forward. A slot's successor is newer than it, and so outlives it.

mod priorities;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use bytemuck::{Pod, Zeroable};
use priorities::SumTree;
use serde::{Deserialize, Serialize};

use crate::dataset::{Episode, REPLAY_SLOT_BYTES};
use crate::env::{ActionSpace, Ending, Spaces};
use crate::model::{Model, Store};
use crate::numerics::random::Stream;
use crate::numerics::rows;
use crate::spec::{ReplaySettings, Training};

const NONE: u32 = u32::MAX;
/// Added to each error, so that no transition loses its chance to be drawn.
const LEAST_ERROR: f32 = 1e-6;

/// A frame, and the step that was taken from it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Slot {
    /// Its own place, at the start of an episode.
    previous: u32,
    /// `NONE` if no step was taken.
    next: u32,
    reward: f32,
    /// Zero while it cannot be drawn: its stack or its n steps are not all here.
    priority: f32,
    /// 0 for the frame in which a task ended, else 1.
    alive: f32,
}

const _: () = assert!(size_of::<Slot>() == REPLAY_SLOT_BYTES);

/// All but the frames.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ReplayState {
    #[serde(with = "crate::numerics::packed")]
    slots: Vec<Slot>,
    #[serde(with = "crate::numerics::packed")]
    actions: Vec<f32>,
    /// Frames taken in so far.
    written: u64,
    /// The place of each environment's newest frame.
    open: Vec<u32>,
    /// The highest so far, which each new transition gets.
    top_priority: f32,
}

/// A batch of transitions.
#[derive(Default)]
pub struct Sample {
    /// The slot that each began at.
    pub places: Vec<u32>,
    /// For each, the places of the frames of its first observation, and of its last.
    pub states: Vec<u32>,
    pub next_states: Vec<u32>,
    pub actions: Vec<f32>,
    /// `Σ γᵏ rₖ` over its steps.
    pub rewards: Vec<f32>,
    /// What the value of its last observation counts for: `γⁿ`, or 0 if the task ended.
    pub discounts: Vec<f32>,
    /// Importance weights, the largest being 1.
    pub weights: Vec<f32>,
}

pub struct Replay {
    settings: ReplaySettings,
    spaces: Spaces,
    gamma: f32,
    state: ReplayState,
    /// The slots that can be drawn.
    ready: usize,
    tree: Option<SumTree>,
}

impl Replay {
    /// It takes no room until it is opened or filled.
    pub fn new(spec: &Training, spaces: &Spaces) -> Self {
        let state = ReplayState { open: vec![NONE; spec.envs], top_priority: 1.0, ..ReplayState::default() };
        Self {
            settings: spec.replay.clone(),
            spaces: spaces.clone(),
            gamma: spec.gamma as f32,
            state,
            ready: 0,
            tree: None,
        }
    }

    pub fn open(&mut self, model: &mut Model) {
        let places = self.settings.capacity;
        model.open_store(Store { places, width: self.spaces.frame(), bytes: self.spaces.has_bytes() });
        self.tree = self.settings.prioritized.then(|| SumTree::new(places));
    }

    /// Opens it with just the room for these episodes.
    pub fn fill(&mut self, model: &mut Model, episodes: &[Episode]) {
        self.settings.capacity = episodes.iter().map(|episode| episode.rewards.len() + 1).sum();
        self.open(model);
        self.state.slots.reserve_exact(self.settings.capacity);
        self.state.actions.reserve_exact(self.settings.capacity * self.spaces.actions.width());
        for episode in episodes {
            self.state.open[0] = self.claim(None);
            model.store(self.state.open[0] as usize, &episode.frames);
            let actions = episode.actions.chunks_exact(self.spaces.actions.width());
            for (step, (action, &reward)) in actions.zip(&episode.rewards).enumerate() {
                self.link(0, action, reward, episode.ending_after(step));
            }
        }
    }

    /// Starts an environment's episode.
    pub fn begin(&mut self, model: &mut Model, env: usize, observation: &[f32]) {
        self.state.open[env] = self.claim(None);
        model.store(self.state.open[env] as usize, self.spaces.newest_frame(observation));
    }

    /// Adds an environment's step, with the observation that it led to before any reset.
    pub fn add(
        &mut self,
        model: &mut Model,
        env: usize,
        action: &[f32],
        reward: f32,
        ending: Ending,
        observation: &[f32],
    ) {
        self.link(env, action, reward, ending);
        model.store(self.state.open[env] as usize, self.spaces.newest_frame(observation));
    }

    fn slot(&self, place: u32) -> &Slot {
        &self.state.slots[place as usize]
    }

    fn action(&self, place: u32) -> &[f32] {
        &self.state.actions[place as usize * self.spaces.actions.width()..][..self.spaces.actions.width()]
    }

    /// The places of an episode from this one on.
    fn onward(&self, place: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(place), |&place| Some(self.slot(place).next).filter(|&next| next != NONE))
    }

    /// Takes the next place of the ring for a new frame.
    fn claim(&mut self, previous: Option<u32>) -> u32 {
        let place = (self.state.written % self.settings.capacity as u64) as u32;
        self.state.written += 1;
        let slot = Slot { previous: previous.unwrap_or(place), next: NONE, reward: 0.0, priority: 0.0, alive: 1.0 };
        if place as usize == self.state.slots.len() {
            self.state.slots.push(slot);
            self.state.actions.extend(std::iter::repeat_n(0.0, self.spaces.actions.width()));
            return place;
        }
        // The old frame is part of its own stack and of the next few.
        let orphans: Vec<u32> = self.onward(place).take(self.spaces.frames).collect();
        orphans.into_iter().for_each(|orphan| self.set_priority(orphan, 0.0));
        let successor = std::mem::replace(&mut self.state.slots[place as usize], slot).next;
        if successor != NONE {
            self.state.slots[successor as usize].previous = successor;
        }
        place
    }

    fn link(&mut self, env: usize, action: &[f32], reward: f32, ending: Ending) {
        let from = self.state.open[env];
        let mut place = self.claim(Some(from));
        self.state.open[env] = place;
        self.state.slots[place as usize].alive = f32::from(ending != Ending::Terminated);
        let slot = &mut self.state.slots[from as usize];
        (slot.next, slot.reward) = (place, reward);
        self.state.actions[from as usize * action.len()..][..action.len()].copy_from_slice(action);
        // This step completes the return that began n steps ago, and the end of an episode all that are open.
        for back in 1..=self.settings.n_step {
            if self.slot(place).previous == place {
                break;
            }
            place = self.slot(place).previous;
            if back == self.settings.n_step || ending != Ending::Continues {
                self.set_priority(place, self.state.top_priority);
            }
        }
    }

    fn set_priority(&mut self, place: u32, priority: f32) {
        let before = std::mem::replace(&mut self.state.slots[place as usize].priority, priority);
        self.ready = self.ready + usize::from(priority > 0.0) - usize::from(before > 0.0);
        self.tree.iter_mut().for_each(|tree| tree.set(place as usize, priority));
    }

    pub fn can_sample(&self) -> bool {
        self.ready > 0
    }

    /// Draws a batch, with replacement. `step` sets how fully importance weights undo the priorities.
    pub fn sample(&mut self, stream: &mut Stream, step: u64, sample: &mut Sample) {
        let ReplaySettings { batch, n_step, clip_rewards, reward_scale, .. } = self.settings;
        let Sample { places, states, next_states, actions, rewards, discounts, weights } = sample;
        places.clear();
        if let Some(tree) = &mut self.tree {
            // One from each equal share of the total, as in Schaul et al. (2016).
            let shares = (0..batch).map(|index| (index as f64 + stream.unit()) / batch as f64);
            places.extend(tree.find(shares).map(|place| place as u32));
        } else {
            let any = std::iter::repeat_with(|| stream.below(self.frames()) as u32);
            places.extend(any.filter(|&place| self.slot(place).priority > 0.0).take(batch));
        }
        [&mut *states, next_states].into_iter().for_each(Vec::clear);
        [&mut *rewards, discounts, weights].into_iter().for_each(Vec::clear);
        rows::gather(actions, &self.state.actions, self.spaces.actions.width(), places);
        for &place in &*places {
            let (mut total, mut discount, mut last) = (0.0, 1.0, place);
            for next in self.onward(place).skip(1).take(n_step) {
                let reward = self.slot(last).reward;
                total += discount * if clip_rewards { reward.clamp(-1.0, 1.0) } else { reward };
                (discount, last) = (discount * self.gamma, next);
            }
            self.stack(place, states);
            self.stack(last, next_states);
            rewards.push(total * reward_scale as f32);
            discounts.push(discount * self.slot(last).alive);
        }
        if self.tree.is_some() {
            // wᵢ ∝ pᵢ^−β.
            let priorities = || places.iter().map(|&place| self.slot(place).priority);
            let (least, exponent) = (priorities().fold(f32::MAX, f32::min), self.settings.importance_at(step) as f32);
            weights.extend(priorities().map(|priority| libm::powf(least / priority, exponent)));
        }
        weights.resize(batch, 1.0);
    }

    /// Appends the places of the observation whose newest frame is at `place`, oldest first.
    fn stack(&self, mut place: u32, places: &mut Vec<u32>) {
        let first = places.len();
        places.push(place);
        for _ in 1..self.spaces.frames {
            place = self.slot(place).previous;
            places.push(place);
        }
        places[first..].reverse();
    }

    /// Sets the priorities of a batch from its errors, if it is prioritised.
    pub fn reprioritize(&mut self, sample: &Sample, errors: &[f32]) {
        if self.tree.is_some() {
            for (&place, error) in sample.places.iter().zip(errors) {
                let priority = libm::powf(error.abs() + LEAST_ERROR, self.settings.priority_exponent as f32);
                self.state.top_priority = self.state.top_priority.max(priority);
                self.set_priority(place, priority);
            }
        }
    }

    /// The places of the store that are in use, which are the first.
    pub fn frames(&self) -> usize {
        self.state.slots.len()
    }

    pub fn bytes(&self) -> usize {
        self.frames() * (self.spaces.frame_bytes() + size_of::<Slot>()) + size_of_val(&self.state.actions[..])
    }

    pub fn state(&self) -> &ReplayState {
        &self.state
    }

    /// The frames are the caller's to restore.
    pub fn restore(&mut self, state: ReplayState) -> Result<()> {
        ensure!(self.could_reach(&state), "its replay buffer is not one of this spec");
        self.state = state;
        self.ready = self.state.slots.iter().filter(|slot| slot.priority > 0.0).count();
        if let Some(tree) = &mut self.tree {
            self.state.slots.iter().enumerate().for_each(|(place, slot)| tree.set(place, slot.priority));
        }
        Ok(())
    }

    /// Whether every link stays within the ring and leads forward in time, and every action is one of the space.
    fn could_reach(&self, ReplayState { slots, actions, written, open, .. }: &ReplayState) -> bool {
        let capacity = self.settings.capacity as u64;
        let is_used = |place: u32| (place as usize) < slots.len();
        let newness = |place: u32| (u64::from(place) + capacity - written % capacity) % capacity;
        let is_linked = |(slot, place): (&Slot, u32)| {
            is_used(slot.previous) && (slot.next == NONE || is_used(slot.next) && newness(slot.next) > newness(place))
        };
        // A step takes two places at most. An older open frame could be overwritten, and then linked to itself.
        let is_recent = |&place: &u32| is_used(place) && capacity - newness(place) <= 2 * open.len() as u64;
        let is_action = |&action: &f32| match self.spaces.actions {
            ActionSpace::Discrete(choices) => (action as usize) < choices,
            ActionSpace::Continuous(_) => true,
        };
        *written < 1 << 62
            && [slots.len(), actions.len(), open.len()]
                == [capacity.min(*written) as usize, slots.len() * self.spaces.actions.width(), self.state.open.len()]
            && (slots.is_empty() || open.iter().all(is_recent))
            && slots.iter().zip(0..).all(is_linked)
            && actions.iter().all(is_action)
    }

    /// What it holds, oldest episode first.
    pub fn episodes(&self, model: &Model) -> Vec<Episode> {
        let (frames, width) = (model.stored(0..self.frames()), self.spaces.frame());
        let frame = |place: u32| &frames[place as usize * width..][..width];
        let oldest = self.state.written - self.frames() as u64;
        let places = (oldest..self.state.written).map(|number| (number % self.settings.capacity as u64) as u32);
        let starts = places.filter(|&place| self.slot(place).previous == place && self.slot(place).next != NONE);
        let episode = |start: u32| {
            let mut episode = Episode::starting(frame(start));
            for (from, to) in self.onward(start).zip(self.onward(start).skip(1)) {
                episode.push(self.action(from), self.slot(from).reward, frame(to), self.slot(to).alive == 0.0);
            }
            episode
        };
        starts.map(episode).collect()
    }
}
