//! Soft actor-critic (Haarnoja et al., 2018), with twin critics and a learnt temperature.
//!
//! The networks see actions between -1 and 1. The replay buffer, and so a dataset, has them in the environment's units.

use anyhow::{Result, bail, ensure};

use super::network::{Target, Trunk};
use super::off_policy::Feed;
use super::squashed::{self, Draws};
use super::{Algorithm, Context, Sight, losses};
use crate::env::{ActionSpace, Spaces};
use crate::model::{Architecture, Batch, Group, Model, Purpose, Rows, Toward, Wiring};
use crate::numerics::random::Stream;
use crate::spec::Training;

/// A range wider than this stands for no bounds at all.
const WIDEST_RANGE: f32 = 1e12;

pub struct Sac {
    pub(super) feed: Feed,
    /// The middle of each action's range, and half its length.
    ranges: Vec<(f32, f32)>,
    actor: Wiring,
    pub(super) critics: Wiring,
    target: Target,
    log_temperature: Group,
    /// The batch's actions, between -1 and 1.
    pub(super) taken: Vec<f32>,
}

/// What the policy is drawn toward, beside entropy.
#[derive(PartialEq)]
pub(super) enum Guide {
    Critics,
    RecordedActions,
}

impl Sac {
    pub fn new(spec: &Training, spaces: &Spaces, model: &mut Model, seed: u64) -> Result<Self> {
        let (name, env) = (spec.algorithm, &spec.env);
        let ActionSpace::Continuous(bounds) = &spaces.actions else {
            bail!("{name} needs continuous actions, and those of {env} are discrete; use dqn, ppo or bc");
        };
        let bounded = bounds.iter().all(|(low, high)| low < high && high - low < WIDEST_RANGE);
        ensure!(
            bounded,
            "{name} needs a finite range for each action, which {env} does not give; bound them, or use ppo"
        );
        let trunk = Trunk::add(model, &spec.network, spaces)?;
        let actor = trunk.feeding(&[trunk.add_head(model, "actor", 2 * bounds.len(), 0.01)?]);
        let trunk = trunk.with_appended(bounds.len());
        let critics = trunk.feeding(&[trunk.add_head(model, "q1", 1, 0.1)?, trunk.add_head(model, "q2", 1, 0.1)?]);
        let initial = libm::log(spec.sac.temperature) as f32;
        Ok(Self {
            feed: Feed::new(spec, spaces, seed),
            ranges: bounds.iter().map(|(low, high)| (0.5 * (low + high), 0.5 * (high - low))).collect(),
            actor,
            target: Target::add(model, &critics),
            critics,
            log_temperature: model.add("log_temperature", Architecture::Vector { length: 1, initial }),
            taken: Vec::new(),
        })
    }

    fn widen(&self, unit_actions: impl Iterator<Item = f32>, actions: &mut [f32]) {
        for ((action, unit), (middle, reach)) in actions.iter_mut().zip(unit_actions).zip(self.ranges.iter().cycle()) {
            *action = middle + reach * unit;
        }
    }

    fn observing<'a>(&self, observations: &'a [f32]) -> Batch<'a> {
        Batch::new(Rows::Host(observations), self.feed.spaces.observations)
    }

    pub(super) fn temperature(&self, model: &Model) -> f32 {
        libm::expf(model.weights(self.log_temperature)[0])
    }

    pub(super) fn draw_actions(&self, model: &mut Model, batch: &Batch, repeats: usize, stream: &mut Stream) -> Draws {
        let pass = model.forward(&self.actor, batch, Purpose::Acting);
        let width = self.ranges.len();
        let draws = Draws::new(model.head(&pass, 0), width, stream.normals(batch.count() * repeats * width));
        model.close(pass);
        draws
    }

    /// Returns the stream of the update's noise.
    pub(super) fn draw_batch(&mut self, context: &mut Context, update: usize) -> Stream {
        let stream = self.feed.draw(context, update);
        let recorded = self.feed.sample.actions.iter().zip(self.ranges.iter().cycle());
        self.taken = recorded.map(|(action, (middle, reach))| (action - middle) / reach).collect();
        stream
    }

    /// Each critic's half squared error from `r + γ (min Q'(s', a') − entropy_weight · ln π(a' | s'))`.
    pub(super) fn critic_gradients(&self, context: &mut Context, entropy_weight: f32, stream: &mut Stream) {
        let (Context { model, replay, journal, .. }, sample) = (context, &self.feed.sample);
        let next_states = self.feed.batch(&sample.next_states);
        let next = self.draw_actions(model, &next_states, 1, stream);
        let pass =
            model.forward(&self.target.wiring, &Batch { appended: &next.actions, ..next_states }, Purpose::Acting);
        let target = |(row, (first, second)): (usize, (&f32, &f32))| {
            let lesser = if first < second { first } else { second };
            sample.rewards[row] + sample.discounts[row] * (lesser - entropy_weight * next.log_probs[row])
        };
        let targets: Vec<f32> = model.head(&pass, 0).iter().zip(model.head(&pass, 1)).enumerate().map(target).collect();
        model.close(pass);

        let batch = Batch { appended: &self.taken, ..self.feed.batch(&sample.states) };
        let pass = model.forward(&self.critics, &batch, Purpose::Learning);
        let mut mean_errors = vec![0.0; targets.len()];
        let [first, second] = [0, 1].map(|critic| {
            let errors: Vec<f32> =
                model.head(&pass, critic).iter().zip(&targets).map(|(value, target)| value - target).collect();
            mean_errors.iter_mut().zip(&errors).for_each(|(mean, error)| *mean += 0.5 * error.abs());
            let mut gradients = vec![0.0; errors.len()];
            journal.record("train/value_loss", losses::huber(&errors, &sample.weights, f32::INFINITY, &mut gradients));
            gradients
        });
        journal.record("train/q", model.head(&pass, 0).iter().sum::<f32>() / targets.len() as f32);
        model.backward(&pass, &[&first, &second], Toward::Parameters);
        model.close(pass);
        replay.reprioritize(sample, &mean_errors);
    }

    /// The policy's loss is `α ln π(a | s) − min Q(s, a)` for its own `a`. The temperature `α` falls while the entropy is
    /// above its target.
    pub(super) fn actor_gradients(
        &self,
        Context { model, journal, .. }: &mut Context,
        guide: Guide,
        temperature: f32,
        stream: &mut Stream,
    ) {
        let (states, width) = (self.feed.batch(&self.feed.sample.states), self.ranges.len());
        let share = 1.0 / states.count() as f32;
        let pass = model.forward(&self.actor, &states, Purpose::Learning);
        let draws = Draws::new(model.head(&pass, 0), width, stream.normals(states.count() * width));
        let (mut loss, by_action) = match guide {
            Guide::Critics => self.negated_value(model, &Batch { appended: &draws.actions, ..states }),
            Guide::RecordedActions => (0.0, vec![0.0; draws.actions.len()]),
        };
        let mut by_head = draws.backward(&by_action, share * temperature);
        if guide == Guide::RecordedActions {
            loss = squashed::imitation_loss(model.head(&pass, 0), &self.taken, width, &mut by_head);
        }
        model.backward(&pass, &[&by_head], Toward::Parameters);
        model.close(pass);

        let entropy = -share * draws.log_probs.iter().sum::<f32>();
        let wanted = self.feed.spec.sac.target_entropy as f32 * width as f32;
        model.set_gradients(self.log_temperature, &[entropy - wanted]);
        journal.record("train/policy_loss", loss - temperature * entropy);
        journal.record("train/entropy", entropy);
        journal.record("train/temperature", temperature);
    }

    /// The mean of `−min Q` over a batch of states and actions, and its gradient for the actions.
    fn negated_value(&self, model: &mut Model, batch: &Batch) -> (f32, Vec<f32>) {
        let pass = model.forward(&self.critics, batch, Purpose::Learning);
        let (loss, [first, second]) = losses::negated_minimum(model.head(&pass, 0), model.head(&pass, 1));
        let mut by_action = vec![0.0; batch.appended.len()];
        model.backward(&pass, &[&first, &second], Toward::Inputs(&mut by_action));
        model.close(pass);
        (loss, by_action)
    }
}

impl Algorithm for Sac {
    fn collect(&mut self, context: &mut Context) -> Result<usize> {
        self.feed.collect(context, |model, observations, _, stream, actions| {
            self.widen(self.draw_actions(model, &self.observing(observations), 1, stream).actions.into_iter(), actions);
        })
    }

    fn gradients(&mut self, context: &mut Context, update: usize) {
        let mut stream = self.draw_batch(context, update);
        let temperature = self.temperature(&context.model);
        self.critic_gradients(context, temperature, &mut stream);
        self.actor_gradients(context, Guide::Critics, temperature, &mut stream);
    }

    fn after_step(&mut self, model: &mut Model) {
        self.target.follow(model, self.feed.spec.sac.target_share as f32);
    }

    fn act(&self, model: &mut Model, Sight { observations, .. }: Sight, actions: &mut [f32]) {
        let pass = model.forward(&self.actor, &self.observing(observations), Purpose::Acting);
        self.widen(squashed::modes(model.head(&pass, 0), self.ranges.len()), actions);
        model.close(pass);
    }
}
