//! What the algorithms that learn from the replay buffer share: filling it, and drawing from it.

use anyhow::Result;
use shared::fingerprint::Stage;

use super::Context;
use crate::env::{Ending, Spaces};
use crate::model::{Batch, Model, Rows};
use crate::numerics::random::{Role, Stream};
use crate::replay::Sample;
use crate::spec::Training;

pub struct Feed {
    pub spec: Training,
    pub spaces: Spaces,
    seed: u64,
    /// The batch of the update under way.
    pub sample: Sample,
}

impl Feed {
    pub fn new(spec: &Training, spaces: &Spaces, seed: u64) -> Self {
        Self { spec: spec.clone(), spaces: spaces.clone(), seed, sample: Sample::default() }
    }

    /// Takes a round's steps, at random during the warm-up and then as `explore` chooses from the observations and the
    /// step number. Returns the number of updates that are due.
    pub fn collect(
        &self,
        Context { model, collector, replay, journal }: &mut Context,
        mut explore: impl FnMut(&mut Model, &[f32], u64, &mut Stream, &mut [f32]),
    ) -> Result<usize> {
        let (settings, width, action_width) =
            (&self.spec.replay, self.spaces.observations, self.spaces.actions.width());
        if collector.steps() == 0 {
            collector.observations().chunks(width).enumerate().for_each(|(env, first)| replay.begin(model, env, first));
        }
        let mut stream = Stream::new(self.seed, Role::Exploration, &[collector.steps()]);
        let mut actions = vec![0.0; self.spec.envs * action_width];
        for _ in 0..settings.collect_steps {
            if collector.steps() < settings.warmup {
                self.spaces.actions.draw(&mut stream, &mut actions);
            } else {
                explore(model, collector.observations(), collector.steps(), &mut stream, &mut actions);
            }
            collector.step(&actions, journal)?;
            let step = collector.last_step();
            let rows = collector.observations().chunks(width).zip(step.final_observations.chunks(width));
            for (env, ((next, last), action)) in rows.zip(actions.chunks(action_width)).enumerate() {
                let ended = step.endings[env] != Ending::Continues;
                replay.add(model, env, action, step.rewards[env], step.endings[env], if ended { last } else { next });
                if ended {
                    replay.begin(model, env, next);
                }
            }
        }
        Ok(if collector.steps() > settings.warmup && replay.can_sample() { settings.updates } else { 0 })
    }

    /// The round of an offline algorithm, whose step is one update.
    pub fn count_update(context: &mut Context) -> Result<usize> {
        context.collector.count_step();
        Ok(1)
    }

    /// Draws the batch of an update, and returns the stream for any noise that the update needs.
    pub fn draw(&mut self, Context { collector, replay, journal, .. }: &mut Context, update: usize) -> Stream {
        let stream = |role| Stream::new(self.seed, role, &[collector.steps(), update as u64]);
        replay.sample(&mut stream(Role::ReplaySampling), collector.steps(), &mut self.sample);
        journal.fingerprints.indices(Stage::Batches, &self.sample.places);
        stream(Role::UpdateNoise)
    }

    /// The observations whose frames are at these places.
    pub fn batch<'a>(&self, places: &'a [u32]) -> Batch<'a> {
        Batch { frames: self.spaces.frames, ..Batch::new(Rows::Stored(places), self.spaces.observations) }
    }
}
