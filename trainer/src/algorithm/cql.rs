//! Conservative Q-learning (Kumar et al., 2020): SAC on a fixed dataset, with critics that are penalised for valuing
//! any action above the recorded one.

use anyhow::Result;

use super::off_policy::Feed;
use super::sac::{Guide, Sac};
use super::{Algorithm, Context, Sight, losses};
use crate::env::Spaces;
use crate::model::{Batch, Model, Purpose, Toward};
use crate::numerics::random::Stream;
use crate::spec::Training;

pub struct Cql(Sac);

impl Cql {
    pub fn new(spec: &Training, spaces: &Spaces, model: &mut Model, seed: u64) -> Result<Self> {
        Sac::new(spec, spaces, model, seed).map(Self)
    }

    /// Each state is valued with its recorded action, then with some from the policy, then with as many uniform ones.
    fn penalty_gradients(&self, Context { model, journal, .. }: &mut Context, stream: &mut Stream) {
        let Sac { feed, critics, taken, .. } = &self.0;
        let (settings, width) = (&feed.spec.cql, feed.spaces.actions.width());
        let own = self.0.draw_actions(model, &feed.batch(&feed.sample.states), settings.samples, stream);
        let (mut places, mut actions, mut log_densities) = (Vec::new(), Vec::new(), Vec::new());
        for (row, state) in feed.sample.states.chunks(feed.spaces.frames).enumerate() {
            (0..=2 * settings.samples).for_each(|_| places.extend_from_slice(state));
            actions.extend_from_slice(&taken[row * width..][..width]);
            actions.extend_from_slice(&own.actions[row * settings.samples * width..][..settings.samples * width]);
            actions.extend((0..settings.samples * width).map(|_| stream.uniform(-1.0, 1.0) as f32));
            log_densities.extend_from_slice(&own.log_probs[row * settings.samples..][..settings.samples]);
            log_densities.extend(std::iter::repeat_n(-std::f32::consts::LN_2 * width as f32, settings.samples));
        }
        let pass = model.forward(critics, &Batch { appended: &actions, ..feed.batch(&places) }, Purpose::Learning);
        let [first, second] = [0, 1].map(|critic| {
            let values = model.head(&pass, critic);
            let mut gradients = vec![0.0; values.len()];
            let penalty = losses::conservative_gap(values, &log_densities, settings.sharpness as f32, &mut gradients);
            journal.record("train/conservative_gap", penalty);
            // The penalty is the mean of the two critics'.
            gradients.iter_mut().for_each(|gradient| *gradient *= 0.5 * settings.weight as f32);
            gradients
        });
        model.backward(&pass, &[&first, &second], Toward::Parameters);
        model.close(pass);
    }
}

impl Algorithm for Cql {
    fn collect(&mut self, context: &mut Context) -> Result<usize> {
        Feed::count_update(context)
    }

    fn gradients(&mut self, context: &mut Context, update: usize) {
        let mut stream = self.0.draw_batch(context, update);
        self.0.critic_gradients(context, 0.0, &mut stream);
        self.penalty_gradients(context, &mut stream);
        // Young critics would lead the policy away from the data, where they know nothing.
        let cloning = context.collector.steps() <= self.0.feed.spec.cql.cloning_steps;
        let guide = if cloning { Guide::RecordedActions } else { Guide::Critics };
        self.0.actor_gradients(context, guide, self.0.temperature(&context.model), &mut stream);
    }

    fn after_step(&mut self, model: &mut Model) {
        self.0.after_step(model);
    }

    fn act(&self, model: &mut Model, sight: Sight, actions: &mut [f32]) {
        self.0.act(model, sight, actions);
    }
}
