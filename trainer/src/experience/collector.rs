//! The training environments as an algorithm sees them: always mid-episode, normalised, logged and fingerprinted.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use shared::fingerprint::Stage;
use shared::run::Facts;

use super::journal::Journal;
use super::normalizer::Normalizer;
use crate::env::{Ending, Environments, Outcome, Spaces, Start};
use crate::numerics::random::{self, Role};
use crate::spec::Training;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Episode {
    /// How many episodes this environment has finished.
    number: u64,
    total_reward: f64,
    length: u32,
    discounted_reward: f64,
    success: Option<bool>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CollectorState {
    pub steps: u64,
    episodes: Vec<Episode>,
    tasks: Vec<u32>,
    meta_test: bool,
    /// What to act on next, normalised.
    #[serde(with = "crate::numerics::packed")]
    observations: Vec<f32>,
    /// A recurrent policy's state in each episode.
    #[serde(with = "crate::numerics::packed")]
    memories: Vec<f32>,
    observation_normalizer: Option<Normalizer>,
    /// Of the discounted reward, whose scale is that of the values to be learnt.
    reward_normalizer: Option<Normalizer>,
}

/// What came of one step, for each environment.
pub struct Step {
    pub rewards: Vec<f32>,
    pub endings: Vec<Ending>,
    /// The last observation of an episode that ended. The other rows mean nothing.
    pub final_observations: Vec<f32>,
}

pub struct Collector {
    environments: Box<dyn Environments>,
    spaces: Spaces,
    seed: u64,
    gamma: f64,
    /// The steps that all workers take while this one takes one in each environment.
    stride: u64,
    state: CollectorState,
    step: Step,
    clipped_actions: Vec<f32>,
    outcomes: Vec<Outcome>,
}

impl Collector {
    /// Starts an episode in each environment. `seed` is the environments' base seed.
    pub fn new(spec: &Training, environments: Box<dyn Environments>, seed: u64, journal: &mut Journal) -> Result<Self> {
        let (count, spaces) = (spec.envs, environments.spaces());
        let rows = vec![0.0; count * spaces.observations];
        let state = CollectorState {
            steps: 0,
            episodes: vec![Episode::default(); count],
            tasks: vec![0; count],
            meta_test: false,
            observations: rows.clone(),
            memories: vec![0.0; count * spec.network.gru],
            observation_normalizer: Normalizer::of_observations(spec, &spaces),
            reward_normalizer: spec.normalize.rewards.then(|| Normalizer::new(1, None)),
        };
        let mut collector = Self {
            environments,
            seed,
            gamma: spec.gamma,
            stride: (count * spec.workers.count) as u64,
            state,
            step: Step { rewards: vec![0.0; count], endings: vec![Ending::Continues; count], final_observations: rows },
            clipped_actions: vec![0.0; count * spaces.actions.width()],
            outcomes: vec![Outcome::default(); count],
            spaces,
        };
        (0..count).try_for_each(|slot| collector.reset(slot))?;
        collector.take_in_observations(journal);
        Ok(collector)
    }

    /// Gives up the open episodes for new ones of the held-out tasks.
    pub fn begin_meta_test(&mut self, journal: &mut Journal) -> Result<()> {
        self.state.meta_test = true;
        self.state
            .episodes
            .iter_mut()
            .for_each(|episode| *episode = Episode { number: episode.number, ..Episode::default() });
        (0..self.outcomes.len()).try_for_each(|slot| self.reset(slot))?;
        self.take_in_observations(journal);
        Ok(())
    }

    pub fn in_meta_test(&self) -> bool {
        self.state.meta_test
    }

    pub fn spaces(&self) -> &Spaces {
        &self.spaces
    }

    pub fn tasks(&self) -> &[u32] {
        &self.state.tasks
    }

    /// Steps taken, over all environments of all workers.
    pub fn steps(&self) -> u64 {
        self.state.steps
    }

    pub fn finished_episodes(&self) -> u64 {
        self.state.episodes.iter().map(|episode| episode.number).sum()
    }

    pub fn observations(&self) -> &[f32] {
        &self.state.observations
    }

    pub fn memories(&self) -> &[f32] {
        &self.state.memories
    }

    /// They are wiped as their episodes end.
    pub fn remember(&mut self, memories: &[f32]) {
        self.state.memories.copy_from_slice(memories);
    }

    pub fn last_step(&self) -> &Step {
        &self.step
    }

    /// Counts a step that no environment took: an offline algorithm's update.
    pub fn count_step(&mut self) {
        self.state.steps += 1;
    }

    pub fn libraries(&self) -> Facts {
        self.environments.libraries()
    }

    pub fn normalizer(&self) -> Option<&Normalizer> {
        self.state.observation_normalizer.as_ref()
    }

    /// Steps every environment, and starts a new episode where one ends.
    pub fn step(&mut self, actions: &[f32], journal: &mut Journal) -> Result<()> {
        let (count, width) = (self.outcomes.len(), self.spaces.observations);
        journal.fingerprints.numbers(Stage::Actions, actions);
        self.state.steps += self.stride;
        if self.state.steps == self.stride {
            // Actions and observations feed each other, so only a row before any action has had its effect can tell
            // a changed policy from a changed environment.
            journal.fingerprints.record(self.state.steps);
        }
        self.clipped_actions.copy_from_slice(actions);
        self.spaces.actions.clip(&mut self.clipped_actions);
        self.environments.step(&self.clipped_actions, &mut self.state.observations, &mut self.outcomes)?;

        for slot in 0..count {
            let Outcome { reward, ending, .. } = self.outcomes[slot];
            (self.step.rewards[slot], self.step.endings[slot]) = (reward as f32, ending);
            let episode = &mut self.state.episodes[slot];
            episode.total_reward += reward;
            episode.length += 1;
            episode.success = self.outcomes[slot].update_success(episode.success);
            episode.discounted_reward = self.gamma * episode.discounted_reward + reward;
            if let Some(normalizer) = &mut self.state.reward_normalizer {
                normalizer.observe(&[episode.discounted_reward]);
            }
            if ending != Ending::Continues {
                journal.record("train/return", episode.total_reward);
                journal.record("train/episode_length", episode.length);
                episode.success.inspect(|&success| journal.record("train/success", success));
                if let Some(task) = self.spaces.tasks.names.get(self.state.tasks[slot] as usize) {
                    journal.record(&format!("train/return/{task}"), episode.total_reward);
                    episode.success.inspect(|&success| journal.record(&format!("train/success/{task}"), success));
                }
                *episode = Episode { number: episode.number + 1, ..Episode::default() };
                let last = &mut self.step.final_observations[slot * width..][..width];
                last.copy_from_slice(&self.state.observations[slot * width..][..width]);
                if let Some(normalizer) = &self.state.observation_normalizer {
                    normalizer.standardize(last);
                }
                self.reset(slot)?;
            }
        }
        journal.fingerprints.numbers(Stage::Observations, &self.step.rewards);
        if let Some(normalizer) = &self.state.reward_normalizer {
            self.step.rewards.iter_mut().for_each(|reward| *reward = normalizer.rescale(f64::from(*reward)) as f32);
        }
        self.take_in_observations(journal);
        Ok(())
    }

    fn reset(&mut self, slot: usize) -> Result<()> {
        let number = self.state.episodes[slot].number;
        let seed = random::derive(self.seed, Role::TrainingEpisode, &[slot as u64, number]);
        let task = self.spaces.tasks.in_turn(slot as u64 + number, self.state.meta_test);
        self.state.tasks[slot] = task as u32;
        let (width, memory) = (self.spaces.observations, self.state.memories.len() / self.outcomes.len());
        self.state.memories[slot * memory..][..memory].fill(0.0);
        self.environments.reset(slot, Start { seed, task }, &mut self.state.observations[slot * width..][..width])
    }

    fn take_in_observations(&mut self, journal: &mut Journal) {
        journal.fingerprints.numbers(Stage::Observations, &self.state.observations);
        if let Some(normalizer) = &mut self.state.observation_normalizer {
            normalizer.observe(&self.state.observations);
            normalizer.standardize(&mut self.state.observations);
        }
    }

    /// Its own state, and that of the environments.
    pub fn save(&self) -> Result<(&CollectorState, Vec<u8>)> {
        Ok((&self.state, self.environments.save()?))
    }

    pub fn restore(&mut self, state: CollectorState, environments: &[u8]) -> Result<()> {
        let shape = |state: &CollectorState| {
            let normalizers = [&state.observation_normalizer, &state.reward_normalizer];
            let lengths = [state.episodes.len(), state.tasks.len(), state.observations.len(), state.memories.len()];
            (lengths, normalizers.map(|normalizer| normalizer.as_ref().map(Normalizer::shape)))
        };
        ensure!(shape(&state) == shape(&self.state), "its environments have another shape");
        let tasks = self.spaces.tasks.active(state.meta_test);
        ensure!(state.tasks.iter().all(|&task| tasks.contains(&(task as usize))), "its environments have other tasks");
        let is_reached = |episode: &Episode| episode.number.max(episode.length.into()) <= state.steps;
        ensure!(state.episodes.iter().all(is_reached), "its episodes are past its steps");
        self.state = state;
        self.environments.restore(environments)
    }
}
