//! Deep Q-learning (Mnih et al., 2015), optionally double (van Hasselt et al., 2016) and dueling (Wang et al., 2016).

use anyhow::{Result, bail};

use super::distribution::{Distribution, argmax};
use super::network::{Target, Trunk};
use super::off_policy::Feed;
use super::{Algorithm, Context, Sight, losses};
use crate::env::{ActionSpace, Spaces};
use crate::model::{Batch, Model, Pass, Purpose, Rows, Toward, Wiring};
use crate::spec::Training;

pub struct Dqn {
    feed: Feed,
    choices: usize,
    /// One head of action values; or when dueling, one of advantages and one of the state's value.
    online: Wiring,
    target: Target,
}

impl Dqn {
    pub fn new(spec: &Training, spaces: &Spaces, model: &mut Model, seed: u64) -> Result<Self> {
        let ActionSpace::Discrete(choices) = spaces.actions else {
            bail!("dqn needs discrete actions, and those of {} are continuous; use sac or ppo", spec.env);
        };
        let trunk = Trunk::add(model, &spec.network, spaces)?;
        let heads: &[_] = if spec.dqn.dueling { &[("advantage", choices), ("value", 1)] } else { &[("q", choices)] };
        let heads = heads.iter().map(|&(name, outputs)| trunk.add_head(model, name, outputs, 0.1));
        let online = trunk.feeding(&heads.collect::<Result<Vec<_>>>()?);
        Ok(Self { feed: Feed::new(spec, spaces, seed), choices, target: Target::add(model, &online), online })
    }

    /// The value of each action in each row.
    fn read(&self, model: &Model, pass: &Pass) -> Vec<f32> {
        let mut values = model.head(pass, 0).to_vec();
        if self.feed.spec.dqn.dueling {
            losses::join_dueling(&mut values, model.head(pass, 1));
        }
        values
    }

    fn values(&self, model: &mut Model, wiring: &Wiring, batch: &Batch) -> Vec<f32> {
        let pass = model.forward(wiring, batch, Purpose::Acting);
        let values = self.read(model, &pass);
        model.close(pass);
        values
    }

    /// `r + γⁿ Q'(s', a')`, where the target network chooses `a'`; or in double Q-learning, the online one.
    fn targets(&self, model: &mut Model) -> Vec<f32> {
        let sample = &self.feed.sample;
        let next = self.feed.batch(&sample.next_states);
        let scores = self.values(model, &self.target.wiring, &next);
        let votes = self.feed.spec.dqn.double.then(|| self.values(model, &self.online, &next));
        let rows = scores.chunks(self.choices).zip(votes.as_ref().unwrap_or(&scores).chunks(self.choices));
        let target = |(row, (scores, votes)): (usize, (&[f32], _))| {
            sample.rewards[row] + sample.discounts[row] * scores[argmax(votes)]
        };
        rows.enumerate().map(target).collect()
    }
}

impl Algorithm for Dqn {
    fn collect(&mut self, context: &mut Context) -> Result<usize> {
        let (settings, before) = (&self.feed.spec.dqn, context.collector.steps());
        let updates = self.feed.collect(context, |model, observations, step, stream, actions| {
            let epsilon = settings.epsilon_at(step);
            let mut draw = |_| (stream.unit() < epsilon).then(|| stream.below(self.choices));
            let random: Vec<Option<usize>> = (0..actions.len()).map(&mut draw).collect();
            if random.contains(&None) {
                self.act(model, Sight { observations, tasks: &[], memories: &mut [] }, actions);
            }
            actions
                .iter_mut()
                .zip(random)
                .for_each(|(action, random)| *action = random.map_or(*action, |choice| choice as f32));
        })?;
        let now = context.collector.steps();
        context
            .journal
            .record("train/epsilon", if now > self.feed.spec.replay.warmup { settings.epsilon_at(now) } else { 1.0 });
        if now / settings.target_every > before / settings.target_every {
            self.target.follow(&mut context.model, settings.target_share as f32);
        }
        Ok(updates)
    }

    fn gradients(&mut self, context: &mut Context, update: usize) {
        self.feed.draw(context, update);
        let Context { model, replay, journal, .. } = context;
        let (sample, targets) = (&self.feed.sample, self.targets(model));
        let pass = model.forward(&self.online, &self.feed.batch(&sample.states), Purpose::Learning);
        let values = self.read(model, &pass);
        let taken = || sample.actions.iter().enumerate().map(|(row, &action)| row * self.choices + action as usize);
        let errors: Vec<f32> = taken().zip(&targets).map(|(at, target)| values[at] - target).collect();

        let mut by_error = vec![0.0; errors.len()];
        let loss = losses::huber(&errors, &sample.weights, 1.0, &mut by_error);
        let mut by_value = vec![0.0; values.len()];
        taken().zip(&by_error).for_each(|(at, &gradient)| by_value[at] = gradient);
        if self.feed.spec.dqn.dueling {
            let by_state_value = losses::split_dueling(&mut by_value, self.choices);
            model.backward(&pass, &[&by_value, &by_state_value], Toward::Parameters);
        } else {
            model.backward(&pass, &[&by_value], Toward::Parameters);
        }
        model.close(pass);
        replay.reprioritize(sample, &errors);
        journal.record("train/value_loss", loss);
        journal.record("train/q", taken().map(|at| values[at]).sum::<f32>() / errors.len() as f32);
    }

    fn act(&self, model: &mut Model, Sight { observations, .. }: Sight, actions: &mut [f32]) {
        let values =
            self.values(model, &self.online, &Batch::new(Rows::Host(observations), self.feed.spaces.observations));
        Distribution::Categorical(self.choices).modes(&values, actions);
    }
}
