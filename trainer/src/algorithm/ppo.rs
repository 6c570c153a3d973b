//! Proximal policy optimisation (Schulman et al., 2017). Actor and critic share only convolutions and a GRU, if any.

use anyhow::Result;
use shared::fingerprint::Stage;

use super::distribution::Scores;
use super::multitask::ActorCritic;
use super::{Algorithm, Context, Sight, losses, returns};
use crate::env::{Ending, Spaces};
use crate::experience::Journal;
use crate::model::{Batch, Model, Purpose, Rows, Sequences, Store, Toward};
use crate::numerics::random::{Role, Stream};
use crate::numerics::rows;
use crate::spec::Training;

/// Rows valued at a time after a rollout: enough to fill the kernels, few enough to stay in cache.
const VALUE_CHUNK: usize = 256;

/// One round's experience, or a minibatch of it. Row `t * envs + e` is step `t` of environment `e`, and is also the
/// place of its observation in the model's store.
#[derive(Default)]
struct Experience {
    actions: Vec<f32>,
    log_probs: Vec<f32>,
    values: Vec<f32>,
    advantages: Vec<f32>,
    targets: Vec<f32>,
}

impl Experience {
    fn select(&mut self, source: &Self, places: &[u32]) {
        let gather = |to, from: &[f32]| rows::gather(to, from, from.len() / source.log_probs.len(), places);
        gather(&mut self.actions, &source.actions);
        gather(&mut self.log_probs, &source.log_probs);
        gather(&mut self.values, &source.values);
        gather(&mut self.advantages, &source.advantages);
        gather(&mut self.targets, &source.targets);
    }
}

/// A loss's derivatives for one minibatch.
#[derive(Default)]
struct Derivatives {
    log_probs: Vec<f32>,
    actor: Vec<f32>,
    critic: Vec<f32>,
}

pub struct Ppo {
    spec: Training,
    spaces: Spaces,
    seed: u64,
    networks: ActorCritic,
    rollout: Experience,
    /// How each step of the rollout ended.
    endings: Vec<Ending>,
    /// The recurrent state that met each stored observation.
    memories: Vec<f32>,
    /// The task of each stored observation, in a task set.
    tasks: Vec<u32>,
    /// The first row of each sequence, in this epoch's order. Without a GRU a sequence is one row.
    order: Vec<u32>,
    minibatch: Experience,
    scores: Scores,
    derivatives: Derivatives,
}

impl Ppo {
    pub fn new(spec: &Training, spaces: &Spaces, model: &mut Model, seed: u64) -> Result<Self> {
        let networks = ActorCritic::add(model, spec, spaces)?;
        let places = spec.envs * (2 * spec.ppo.rollout_steps + 1);
        let bytes = spaces.has_bytes() && !spec.normalize.observations;
        model.open_store(Store { places, width: spaces.observations, bytes });
        Ok(Self {
            spec: spec.clone(),
            spaces: spaces.clone(),
            seed,
            networks,
            rollout: Experience::default(),
            endings: Vec::new(),
            memories: Vec::new(),
            tasks: Vec::new(),
            order: Vec::new(),
            minibatch: Experience::default(),
            scores: Scores::default(),
            derivatives: Derivatives::default(),
        })
    }

    fn minibatches(&self) -> usize {
        self.endings.len().div_ceil(self.spec.ppo.minibatch)
    }

    fn memories_at(&self, places: &[u32]) -> Vec<f32> {
        let mut memories = Vec::new();
        rows::gather(&mut memories, &self.memories, self.spec.network.gru, places);
        memories
    }

    fn tasks_at(&self, places: &[u32]) -> Vec<u32> {
        let places = if self.spaces.tasks.is_set() { places } else { &[] };
        places.iter().map(|&place| self.tasks[place as usize]).collect()
    }

    fn stored<'a>(&self, places: &'a [u32], tasks: &'a [u32], sequences: Sequences<'a>) -> Batch<'a> {
        Batch { tasks, sequences: Some(sequences), ..Batch::new(Rows::Stored(places), self.spaces.observations) }
    }

    /// The critic's value of the first `count` stored observations.
    fn values(&self, model: &mut Model, count: usize) -> Vec<f32> {
        let mut values = Vec::with_capacity(count);
        for places in Vec::from_iter(0..count as u32).chunks(VALUE_CHUNK) {
            let (tasks, first_state) = (&self.tasks_at(places), &self.memories_at(places));
            let batch = self.stored(places, tasks, Sequences { first_state, episode_starts: &[] });
            let pass = model.forward(&self.networks.critic, &batch, Purpose::Acting);
            values.extend_from_slice(model.head(&pass, 0));
            model.close(pass);
        }
        values
    }

    /// Takes the rollout's steps. Returns their rewards, and the place of each one's next observation.
    ///
    /// The store gets the observations acted on, then those the rollout ended at, then the last of each episode that a
    /// time limit cut.
    fn roll_out(&mut self, Context { model, collector, journal, .. }: &mut Context) -> Result<(Vec<f32>, Vec<usize>)> {
        let (envs, width, action_width) = (self.spec.envs, self.spaces.observations, self.spaces.actions.width());
        let (rows, memory_width) = (envs * self.spec.ppo.rollout_steps, self.spec.network.gru);
        let distribution = self.networks.policy.distribution(model);
        let stream_of = |env| Stream::new(self.seed, Role::Exploration, &[collector.steps(), env as u64]);
        let noise = Vec::from_iter((0..envs).map(|env| distribution.noise(&mut stream_of(env), rows / envs)));

        let mut observations = Vec::with_capacity((rows + envs) * width);
        let (mut cut_observations, mut cut_memories, mut cut_tasks) = (Vec::new(), Vec::new(), Vec::new());
        let (mut rewards, mut successors) = (Vec::with_capacity(rows), Vec::from_iter(envs..rows + envs));
        let mut renewed = collector.memories().to_vec();
        self.endings.clear();
        self.memories.clear();
        self.tasks.clear();
        let Experience { actions, log_probs, .. } = &mut self.rollout;
        actions.resize(rows * action_width, 0.0);
        log_probs.resize(rows, 0.0);
        for (actions, log_probs) in actions.chunks_mut(envs * action_width).zip(log_probs.chunks_mut(envs)) {
            observations.extend_from_slice(collector.observations());
            self.memories.extend_from_slice(collector.memories());
            renewed.copy_from_slice(collector.memories());
            self.tasks.extend_from_slice(collector.tasks());
            let (tasks, drawn) = (&self.tasks[rewards.len()..], rewards.len() / envs * action_width);
            let sight = Sight { observations: collector.observations(), tasks, memories: &mut renewed };
            self.networks.policy.look(model, sight, |heads| {
                let rows = heads.chunks_exact(distribution.head_width()).zip(actions.chunks_exact_mut(action_width));
                for (env, (head, action)) in rows.enumerate() {
                    log_probs[env] = distribution.sample(head, tasks[env], &noise[env][drawn..], action);
                }
            });
            // With the log-probabilities, a changed policy shows at once, not only when a draw falls differently.
            journal.fingerprints.numbers(Stage::Actions, log_probs);

            collector.remember(&renewed);
            collector.step(actions, journal)?;
            let step = collector.last_step();
            for env in (0..envs).filter(|&env| step.endings[env] == Ending::Truncated) {
                successors[rewards.len() + env] = rows + envs + cut_observations.len() / width;
                cut_observations.extend_from_slice(&step.final_observations[env * width..][..width]);
                cut_memories.extend_from_slice(&renewed[env * memory_width..][..memory_width]);
                cut_tasks.push(tasks[env]);
            }
            rewards.extend_from_slice(&step.rewards);
            self.endings.extend_from_slice(&step.endings);
        }
        observations.extend(collector.observations().iter().chain(&cut_observations));
        self.memories.extend(collector.memories().iter().chain(&cut_memories));
        self.tasks.extend(collector.tasks().iter().chain(&cut_tasks));
        model.store(0, &observations);
        Ok((rewards, successors))
    }
}

impl Algorithm for Ppo {
    fn collect(&mut self, context: &mut Context) -> Result<usize> {
        let (rewards, successors) = self.roll_out(context)?;
        let stored = successors.iter().fold(rewards.len() + self.spec.envs, |count, place| count.max(place + 1));
        let mut values = self.values(&mut context.model, stored);
        let next_values = &Vec::from_iter(successors.iter().map(|&place| values[place]));
        values.truncate(rewards.len());
        let (environments, rollout) = (self.spec.envs, &mut self.rollout);
        let steps =
            returns::Steps { environments, rewards: &rewards, endings: &self.endings, values: &values, next_values };
        rollout.advantages.resize(rewards.len(), 0.0);
        returns::advantages(&steps, self.spec.gamma as f32, self.spec.ppo.gae_lambda as f32, &mut rollout.advantages);
        rollout.targets = values.iter().zip(&rollout.advantages).map(|(value, advantage)| value + advantage).collect();
        rollout.values = values;
        if let Some(explained) = returns::explained_variance(&rollout.targets, &rollout.advantages) {
            context.journal.record("train/explained_variance", explained);
        }
        Ok(self.spec.ppo.epochs * self.minibatches())
    }

    fn gradients(&mut self, Context { model, collector, journal, .. }: &mut Context, update: usize) {
        let (settings, envs, length) = (&self.spec.ppo, self.spec.envs as u32, self.spec.sequence());
        let (epoch, index) = (update / self.minibatches(), update % self.minibatches());
        if index == 0 {
            let times = (0..settings.rollout_steps as u32).step_by(length);
            self.order.clear();
            self.order.extend(times.flat_map(|time| time * envs..(time + 1) * envs));
            Stream::new(self.seed, Role::MinibatchOrder, &[collector.steps(), epoch as u64]).shuffle(&mut self.order);
            journal.fingerprints.indices(Stage::Batches, &self.order);
        }
        let firsts = self.order.chunks(settings.minibatch / length).nth(index).expect("the index is below the count");
        let mut rows = firsts.to_vec();
        rows.extend((1..length as u32).flat_map(|time| firsts.iter().map(move |first| first + time * envs)));
        // A first row's state is zero already if it opens an episode.
        let mut starts = vec![false; firsts.len()];
        starts.extend(
            rows[..rows.len() - firsts.len()].iter().map(|&row| self.endings[row as usize] != Ending::Continues),
        );
        let (tasks, first_state) = (&self.tasks_at(&rows), &self.memories_at(firsts));
        let batch = self.stored(&rows, tasks, Sequences { first_state, episode_starts: &starts });
        let pass = model.forward(&self.networks.both, &batch, Purpose::Learning);

        let distribution = self.networks.policy.distribution(model);
        let (batch, by) = (&mut self.minibatch, &mut self.derivatives);
        batch.select(&self.rollout, &rows);
        if settings.normalize_advantages {
            returns::standardize(&mut batch.advantages);
        }
        let (heads, values) = (model.head(&pass, 0), model.head(&pass, 1));
        by.log_probs.resize(rows.len(), 0.0);
        by.actor.resize(heads.len(), 0.0);
        by.critic.resize(rows.len(), 0.0);

        // loss = surrogate − entropy_weight · entropy + value_weight · value error
        distribution.score(heads, &batch.actions, tasks, &mut self.scores);
        let (log_probs, clip) = (&self.scores.log_probs, settings.clip as f32);
        let surrogate =
            losses::clipped_surrogate(log_probs, &batch.log_probs, &batch.advantages, clip, &mut by.log_probs);
        let by_log_std =
            distribution.backward(&self.scores, &by.log_probs, -settings.entropy_weight as f32, &mut by.actor);
        let value_clip = (settings.value_clip > 0.0).then_some(settings.value_clip as f32);
        let value_loss = losses::value_error(values, &batch.values, &batch.targets, value_clip, &mut by.critic);
        by.critic.iter_mut().for_each(|gradient| *gradient *= settings.value_weight as f32);

        self.networks.watch(model, &pass, [&by.actor, &by.critic], tasks);
        model.backward(&pass, &[&by.actor, &by.critic], Toward::Parameters);
        model.close(pass);
        if let Some(log_std) = self.networks.policy.log_std {
            model.set_gradients(log_std, &by_log_std);
        }

        journal.record("train/policy_loss", surrogate.loss);
        journal.record("train/value_loss", value_loss);
        journal.record("train/entropy", self.scores.entropy);
        journal.record("train/kl", surrogate.kl);
        journal.record("train/clip_fraction", surrogate.clip_fraction);
    }

    fn after_step(&mut self, model: &mut Model) {
        self.networks.split(model);
    }

    fn act(&self, model: &mut Model, sight: Sight, actions: &mut [f32]) {
        self.networks.policy.act(model, sight, actions);
    }

    fn report(&self, model: &Model, journal: &mut Journal, step: u64) {
        self.networks.report(model, journal, step);
    }

    fn reload(&mut self, model: &mut Model) -> Result<bool> {
        self.networks.reload(model)?;
        let meta = self.spec.meta.as_ref().filter(|_| self.networks.in_meta_test(model));
        if let Some(meta) = meta {
            (self.spec.ppo.epochs, self.spec.ppo.entropy_weight) = (meta.epochs, meta.entropy_weight);
        }
        Ok(meta.is_some())
    }

    fn begin_meta_test(&mut self, model: &mut Model) -> Result<()> {
        self.networks.end_meta_training(model);
        self.reload(model).map(drop)
    }
}
