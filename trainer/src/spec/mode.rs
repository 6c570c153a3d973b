//! `--mode`: any spec, cut down for trying out code.

use super::{Spec, Training, Work};

/// A test run has this many rounds, each of so many steps in every copy of the environment.
const ROUNDS: u64 = 4;
const ROUND_STEPS: usize = 8;
const EVALUATION_STEPS: u32 = 12;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Mode {
    /// The spec as it is
    #[default]
    Train,
    /// One seed, and two trials of a search
    Dev,
    /// As dev, and only a few steps, to see that it runs
    Test,
}

impl Mode {
    pub fn apply(self, spec: &mut Spec) {
        if self == Self::Train {
            return;
        }
        spec.seeds.truncate(1);
        if let Some(search) = &mut spec.search {
            (search.settings.trials, search.settings.confirm) = (Some(search.most_trials().min(2)), 0);
            search.settings.halving.take_if(|_| self == Self::Test);
        }
        let series = spec.search.as_ref().and_then(|search| search.settings.series.clone());
        self.shrink(spec, series.as_deref());
    }

    /// What the mode does to each run. An outside command goes on until `series`, or else any, has a few points.
    pub fn shrink(self, spec: &mut Spec, series: Option<&str>) {
        if self == Self::Test {
            spec.keep_only_time_limits();
            match &mut spec.work {
                Work::Training(training) => shrink(training),
                Work::Command(command) => command.stop_once_logged = Some(series.unwrap_or("*").into()),
            }
        }
    }
}

/// Leaves the networks and the environment as they are, and has every part of the algorithm take its turn.
fn shrink(spec: &mut Training) {
    (spec.ppo.rollout_steps, spec.replay.collect_steps) = (ROUND_STEPS, ROUND_STEPS);
    // An offline algorithm's own round is a single update.
    let (copies, round) = (spec.envs, spec.round_steps().max(ROUND_STEPS as u64));
    (spec.steps, spec.log_every, spec.optimizer.schedule_steps) = (ROUNDS * round, round, None);
    (spec.eval.every, spec.eval.episodes) = (spec.eval.every.min(1) * round, 1);
    spec.eval.max_steps = spec.eval.max_steps.min(EVALUATION_STEPS);
    spec.save.episodes = spec.save.episodes.min(1);

    let ppo = &mut spec.ppo;
    (ppo.sequence, ppo.minibatch, ppo.epochs) = (ROUND_STEPS / 2, copies * ROUND_STEPS / 2, 1);
    let replay = &mut spec.replay;
    (replay.warmup, replay.updates) = (round, 1);
    replay.batch = replay.batch.min(ROUND_STEPS);
    replay.capacity = replay.capacity.min(2 * (spec.steps as usize + copies * (spec.frames + replay.n_step + 1)));
    spec.dqn.target_every = spec.dqn.target_every.min(round);
    spec.cql.cloning_steps = spec.cql.cloning_steps.min(round);
    if let Some(splitting) = &mut spec.splitting {
        (splitting.least_samples, splitting.every) = (splitting.least_samples.min(2), splitting.every.min(2));
    }
    if let Some(meta) = &mut spec.meta {
        (meta.test_from, meta.epochs) = (spec.steps / 2, 1);
    }
}
