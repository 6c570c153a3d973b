//! Behavioural cloning: the policy under which a dataset's actions are likeliest.

use anyhow::Result;

use super::distribution::Scores;
use super::network::{Policy, Trunk};
use super::off_policy::Feed;
use super::{Algorithm, Context, Sight};
use crate::env::Spaces;
use crate::model::{Model, Purpose, Toward};
use crate::spec::Training;

pub struct Cloning {
    feed: Feed,
    policy: Policy,
    scores: Scores,
}

impl Cloning {
    pub fn new(spec: &Training, spaces: &Spaces, model: &mut Model, seed: u64) -> Result<Self> {
        let trunk = Trunk::add(model, &spec.network, spaces)?;
        Ok(Self {
            feed: Feed::new(spec, spaces, seed),
            policy: Policy::add(model, &trunk, spaces)?,
            scores: Scores::default(),
        })
    }
}

impl Algorithm for Cloning {
    fn collect(&mut self, context: &mut Context) -> Result<usize> {
        Feed::count_update(context)
    }

    /// The loss is the mean of `−ln π(a | s)`.
    fn gradients(&mut self, context: &mut Context, update: usize) {
        self.feed.draw(context, update);
        let (Context { model, journal, .. }, sample) = (context, &self.feed.sample);
        let distribution = self.policy.distribution(model);
        let pass = model.forward(&self.policy.wiring, &self.feed.batch(&sample.states), Purpose::Learning);
        let (heads, share) = (model.head(&pass, 0), 1.0 / sample.places.len() as f32);
        distribution.score(heads, &sample.actions, &[], &mut self.scores);
        let mut by_head = vec![0.0; heads.len()];
        let by_log_std = distribution.backward(&self.scores, &vec![-share; sample.places.len()], 0.0, &mut by_head);
        model.backward(&pass, &[&by_head], Toward::Parameters);
        model.close(pass);
        if let Some(log_std) = self.policy.log_std {
            model.set_gradients(log_std, &by_log_std);
        }
        journal.record("train/policy_loss", -share * self.scores.log_probs.iter().sum::<f32>());
        journal.record("train/entropy", self.scores.entropy);
    }

    fn act(&self, model: &mut Model, sight: Sight, actions: &mut [f32]) {
        self.policy.act(model, sight, actions);
    }
}
