//! What the settings of a built-in algorithm may be together. Each key's own range is declared with it.

use std::fmt::Display;
use std::ops::RangeInclusive;

use anyhow::ensure;

use super::document::Fault;
use super::{Schedule, Source, Training, keys};
use crate::dataset::MOST_NUMBERS;
use crate::env::{self, Spaces};

pub(super) const MOST_STEPS: u64 = 1 << 40;
const MOST_ROLLOUT_ROWS: usize = 1 << 24;
/// The hidden numbers of one network over one batch, which are all kept for the way back.
const MOST_ACTIVATIONS: usize = 1 << 28;
const MOST_REPLAY_FRAMES: usize = 1 << 28;
const MOST_STORED_BYTES: usize = 64 << 30;

pub(super) fn within<T: PartialOrd + Display>(key: &str, value: T, range: RangeInclusive<T>) -> Result<(), Fault> {
    let fault = || Fault::new(key, format!("{value} is out of range; use {} to {}", range.start(), range.end()));
    range.contains(&value).then_some(()).ok_or_else(fault)
}

pub(super) fn require(holds: bool, key: &str, problem: impl Display) -> Result<(), Fault> {
    holds.then_some(()).ok_or_else(|| Fault::new(key, problem.to_string()))
}

impl Training {
    pub(super) fn validate(&self) -> Result<(), Fault> {
        let Self { network, optimizer, .. } = self;
        let settings = toml::Table::try_from(self).expect("every value came from TOML");
        keys::all().try_for_each(|key| key.check(&settings))?;
        for (key, layers) in [("network.hidden", network.hidden.len()), ("network.conv", network.conv.len())] {
            require(layers <= 16, key, "a network has at most 16 such layers")?;
        }
        let repeats = if self.algorithm.reads("cql") { 2 * self.cql.samples + 1 } else { 1 };
        within("replay.batch", self.replay.batch, 1..=self.most_rows() / repeats)?;
        require(
            optimizer.schedule != Schedule::Exponential
                || optimizer.learning_rate * optimizer.final_learning_rate > 0.0,
            "optimizer.schedule",
            "an exponential schedule never reaches 0; set learning_rate and final_learning_rate above it",
        )?;
        let first_alone = self.normalize.first.is_some() && !self.normalize.observations;
        require(!first_alone, "normalize.first", "it has no effect without normalize.observations; set that too")?;
        // Gymnasium would take `CartPole` for its own, and train a hundred times slower without a word.
        let resembles = |name: &&str| {
            [*name, name.rsplit_once('-').map_or(*name, |(stem, _)| stem)]
                .iter()
                .any(|spelling| spelling.eq_ignore_ascii_case(&self.env))
        };
        if let Some(name) = env::names().find(resembles).filter(|name| *name != self.env) {
            return Err(Fault::new("env", format!("there is no `{}`; did you mean `{name}`?", self.env)));
        }
        match self.algorithm.source() {
            Source::Rollouts => self.validate_rollouts(),
            Source::Replay => {
                let least = 2 * self.envs * (self.frames + self.replay.n_step + 1);
                within("replay.capacity", self.replay.capacity, least..=MOST_REPLAY_FRAMES)
            }
            Source::Dataset => {
                let missing = "it is missing; name an .npz file, a folder of them, or a bundle that saved its steps";
                require(!self.offline.dataset.as_os_str().is_empty(), "offline.dataset", missing)
            }
        }
    }

    /// The most rows that fit in one batch.
    fn most_rows(&self) -> usize {
        MOST_ACTIVATIONS / self.network.hidden.iter().sum::<usize>().max(1)
    }

    fn validate_rollouts(&self) -> Result<(), Fault> {
        let ppo = &self.ppo;
        within("ppo.rollout_steps", ppo.rollout_steps, 1..=MOST_ROLLOUT_ROWS / self.envs)?;
        within("ppo.minibatch", ppo.minibatch, 1..=self.most_rows())?;
        let rows = self.envs * ppo.rollout_steps;
        let too_many = format_args!(
            "{} is more than a rollout's {rows} rows (envs × ppo.rollout_steps); lower it, or raise one of those",
            ppo.minibatch
        );
        require(ppo.minibatch <= rows, "ppo.minibatch", too_many)?;
        let divides = [ppo.rollout_steps, ppo.minibatch].iter().all(|count| count.is_multiple_of(self.sequence()));
        require(
            divides,
            "ppo.sequence",
            format_args!("{} must divide ppo.rollout_steps and ppo.minibatch", ppo.sequence),
        )
    }

    /// The limits that depend on the environment's observations.
    pub fn check_room(&self, spaces: &Spaces) -> anyhow::Result<()> {
        let (key, bytes) = match self.algorithm.source() {
            Source::Rollouts => ("ppo.rollout_steps", 4 * self.envs * self.ppo.rollout_steps * spaces.observations),
            Source::Replay => ("replay.capacity", self.replay.capacity * spaces.frame_bytes()),
            Source::Dataset => return Ok(()),
        };
        let (bytes, most) = (bytes * self.workers.count, MOST_STORED_BYTES >> 30);
        ensure!(
            bytes <= MOST_STORED_BYTES,
            "`{key}` needs {} GiB for observations, over the limit of {most}; lower it",
            bytes >> 30
        );
        let frames = (self.replay.capacity * self.workers.count).min(2 * self.steps as usize);
        ensure!(
            !self.save.replay || frames * spaces.frame() <= MOST_NUMBERS,
            "`save.replay` could pass a dataset's limit of {MOST_NUMBERS} numbers; lower replay.capacity"
        );
        Ok(())
    }
}
