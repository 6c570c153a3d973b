//! Scoring a policy on environments of its own, so that evaluation changes nothing in training.

use anyhow::Result;

use super::weights;
use crate::algorithm::{self, Algorithm, Sight};
use crate::dataset::Episode;
use crate::env::{Ending, Environments, Outcome, Spaces, Start};
use crate::experience::Normalizer;
use crate::model::{Engine, Model};
use crate::numerics::random::{self, Role};
use crate::spec::Training;

/// Episodes played side by side. A simulator costs much to build and gains little from company.
const MOST_BUILT_IN: usize = 32;
const MOST_SIMULATORS: usize = 4;

pub struct Evaluator {
    environments: Box<dyn Environments>,
    slots: usize,
    seed: u64,
    memory: usize,
    max_steps: u32,
}

/// What it takes to choose actions.
pub struct Agent<'a> {
    pub algorithm: &'a dyn Algorithm,
    pub model: &'a mut Model,
    pub normalizer: Option<&'a Normalizer>,
    /// It plays the held-out tasks.
    pub meta_test: bool,
}

/// How one episode went.
#[derive(Clone, Copy, Default)]
pub struct Score {
    pub task: usize,
    pub total_reward: f64,
    pub length: u32,
    /// Whether the goal was met, in an environment that has one.
    pub success: Option<bool>,
}

/// The start of an episode, or one of its steps.
pub struct Moment<'a> {
    pub episode: usize,
    pub frame: &'a [f32],
    pub step: Option<(&'a [f32], Outcome)>,
    pub score: Score,
}

pub type Spectator<'a> = &'a mut dyn FnMut(Moment) -> Result<()>;

impl Moment<'_> {
    /// Episodes start in the order of their numbers.
    pub fn record(&self, episodes: &mut Vec<Episode>) {
        match self.step {
            None => episodes.push(Episode::starting(self.frame)),
            Some((action, Outcome { reward, ending, .. })) => {
                episodes[self.episode].push(action, reward as f32, self.frame, ending == Ending::Terminated);
            }
        }
    }
}

impl Evaluator {
    /// `seed` is the evaluation's base seed. No more than `at_once` episodes are under way together.
    pub fn new(spec: &Training, seed: u64, at_once: usize) -> Result<Self> {
        let slots = at_once.min(if spec.gymnasium.is_some() { MOST_SIMULATORS } else { MOST_BUILT_IN });
        Ok(Self {
            environments: spec.recipe().make(slots)?,
            slots,
            seed,
            memory: spec.network.gru,
            max_steps: spec.eval.max_steps,
        })
    }

    pub fn spaces(&self) -> Spaces {
        self.environments.spaces()
    }

    /// Plays the same episodes every time, so that two evaluations differ only by the policy: `episodes` of each task.
    pub fn play(&mut self, agent: Agent, episodes: usize, spectator: Spectator) -> Result<Vec<Score>> {
        let spaces = self.spaces();
        let episodes = episodes * spaces.tasks.active(agent.meta_test).len();
        let (width, action_width) = (spaces.observations, spaces.actions.width());
        let (mut observations, mut actions) = (vec![0.0; self.slots * width], vec![0.0; self.slots * action_width]);
        let (mut memories, mut tasks) = (vec![0.0; self.slots * self.memory], vec![0; self.slots]);
        let mut outcomes = vec![Outcome::default(); self.slots];
        let mut scores = Vec::with_capacity(episodes);
        // The episode in each slot. An idle slot is still stepped, so each has an episode at first, scored or not.
        let mut playing: Vec<Option<usize>> = vec![None; self.slots];
        for first_step in std::iter::once(true).chain(std::iter::repeat(false)) {
            for (slot, observation) in observations.chunks_mut(width).enumerate() {
                let episode = scores.len();
                let task = spaces.tasks.in_turn(episode as u64, agent.meta_test);
                if playing[slot].is_none() && (episode < episodes || first_step) {
                    let seed = random::derive(self.seed, Role::EvaluationEpisode, &[episode as u64]);
                    self.environments.reset(slot, Start { seed, task }, observation)?;
                    memories[slot * self.memory..][..self.memory].fill(0.0);
                    tasks[slot] = task as u32;
                }
                if playing[slot].is_none() && episode < episodes {
                    let score = Score { task, ..Score::default() };
                    playing[slot] = Some(episode);
                    scores.push(score);
                    spectator(Moment { episode, frame: spaces.newest_frame(observation), step: None, score })?;
                }
            }
            if playing.iter().all(Option::is_none) {
                break;
            }
            agent.normalizer.iter().for_each(|normalizer| normalizer.standardize(&mut observations));
            let sight = Sight { observations: &observations, tasks: &tasks, memories: &mut memories };
            agent.algorithm.act(agent.model, sight, &mut actions);
            spaces.actions.clip(&mut actions);
            self.environments.step(&actions, &mut observations, &mut outcomes)?;
            for (slot, (playing, &outcome)) in playing.iter_mut().zip(&outcomes).enumerate() {
                let Some(episode) = *playing else { continue };
                let score = &mut scores[episode];
                score.add(outcome);
                let frame = spaces.newest_frame(&observations[slot * width..][..width]);
                spectator(Moment {
                    episode,
                    frame,
                    step: Some((&actions[slot * action_width..][..action_width], outcome)),
                    score: *score,
                })?;
                playing.take_if(|_| outcome.ending != Ending::Continues || score.length >= self.max_steps);
            }
        }
        Ok(scores)
    }

    /// Plays with a policy from a file of weights.
    pub fn play_saved(
        &mut self,
        spec: &Training,
        engine: Box<dyn Engine>,
        policy: &[u8],
        episodes: usize,
        spectator: Spectator,
    ) -> Result<Vec<Score>> {
        let (spaces, mut model) = (self.spaces(), Model::new(engine, 0));
        let mut algorithm = algorithm::make(spec, &spaces, &mut model, 0)?;
        let mut normalizer = Normalizer::of_observations(spec, &spaces);
        weights::decode(policy, &mut model, None)?;
        // Those weights may tell of further groups, such as a splitting network's copies.
        let meta_test = algorithm.reload(&mut model)?;
        weights::decode(policy, &mut model, normalizer.as_mut())?;
        let agent = Agent { algorithm: &*algorithm, model: &mut model, normalizer: normalizer.as_ref(), meta_test };
        self.play(agent, episodes, spectator)
    }
}

impl Score {
    pub fn add(&mut self, outcome: Outcome) {
        self.total_reward += outcome.reward;
        self.length += 1;
        self.success = outcome.update_success(self.success);
    }
}
