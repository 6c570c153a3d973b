//! Any Gymnasium environment, stepped in Python worker processes.
//!
//! A simulator's state cannot be saved in general. So a checkpoint holds each open episode's seed and actions, and
//! resuming plays them again.

mod process;

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use process::{Process, Request};
use serde::{Deserialize, Serialize};
use shared::run::Facts;

use super::{ActionSpace, Crash, Ending, Environments, Image, NativeInterface, Outcome, Spaces, Start, Tasks};
use crate::system::message;
use crate::system::process::Variables;

/// The reward, the ending and the success that come before each observation.
const OUTCOME_BYTES: usize = 10;
/// The success byte is 0 (unknown), 1 (no) or 2 (yes), plus this flag if only the episode's last step counts.
const LAST_STEP_FLAG: u8 = 4;
const MOST_OBSERVED: usize = 1 << 24;
/// Choices travel as 32-bit floats, and each is an output of a network.
const MOST_ACTIONS: usize = 1 << 16;
/// Statistics are kept for every pair of them.
const MOST_TASKS: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Settings {
    pub kwargs: toml::Table,
    pub atari: bool,
    pub workers: usize,
    /// Further keyword arguments for each task, by its name.
    pub tasks: toml::Table,
    pub held_out: toml::Table,
    pub save_memory: bool,
    /// None infers it from the shape of the observations.
    pub channels: Option<ChannelAxis>,
    /// Changes to the workers' environment, in which `PWD` sets their working directory. Not a setting.
    #[serde(skip)]
    pub variables: Variables,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChannelAxis {
    First,
    Last,
}

impl Default for Settings {
    fn default() -> Self {
        let none = toml::Table::new;
        Self {
            kwargs: none(),
            atari: false,
            workers: 1,
            tasks: none(),
            held_out: none(),
            save_memory: false,
            variables: Vec::new(),
            channels: None,
        }
    }
}

impl Settings {
    pub fn has_tasks(&self, name: &str) -> bool {
        name.starts_with("Meta-World/") || !self.tasks.is_empty() || !self.held_out.is_empty()
    }
}

/// A worker's answer to `Open`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Greeting {
    length: usize,
    image: Option<[usize; 3]>,
    bytes: bool,
    is_channels_last: bool,
    choices: Option<usize>,
    first_action: i64,
    time_limit: Option<usize>,
    bounds: Vec<(f32, f32)>,
    tasks: Vec<String>,
    held_out: usize,
    versions: Facts,
}

impl Greeting {
    fn spaces(&self) -> Result<Spaces> {
        ensure!(
            (1..=MOST_OBSERVED).contains(&self.length),
            "an observation has {} numbers; the limit is {MOST_OBSERVED}",
            self.length
        );
        let outputs = self.choices.unwrap_or(self.bounds.len());
        ensure!((1..=MOST_ACTIONS).contains(&outputs), "it has {outputs} actions; the limit is {MOST_ACTIONS}");
        if let Some((low, high)) = self.bounds.iter().find(|(low, high)| low > high) {
            bail!("an action's bounds run from {low} down to {high}; give its Box a low that is not above its high");
        }
        let fills = |sides: [usize; 3]| sides.into_iter().try_fold(1, usize::checked_mul) == Some(self.length);
        ensure!(self.image.is_none_or(fills), "its image does not have the {} numbers of an observation", self.length);
        let actions = self.choices.map_or_else(|| ActionSpace::Continuous(self.bounds.clone()), ActionSpace::Discrete);
        let image = self.image.map(|[channels, height, width]| Image { channels, height, width, bytes: self.bytes });
        let tasks = Tasks { names: self.tasks.clone(), held_out: self.held_out };
        ensure!(tasks.names.len() <= MOST_TASKS, "it has {} tasks; the limit is {MOST_TASKS}", tasks.names.len());
        let enough = tasks == Tasks::default() || tasks.names.len() >= tasks.held_out.saturating_add(2);
        ensure!(enough, "a task set needs two tasks or more that are not held out; add to gymnasium.tasks");
        let Self { is_channels_last, first_action, time_limit, .. } = *self;
        let native = NativeInterface { is_channels_last, first_action, time_limit };
        Ok(Spaces { image, tasks, native, ..Spaces::vector(self.length, actions) })
    }
}

/// How an open episode came to where it is.
#[derive(Clone, Default, Serialize, Deserialize)]
struct History {
    seed: u32,
    task: u32,
    #[serde(with = "crate::numerics::packed")]
    actions: Vec<f32>,
    #[serde(with = "crate::numerics::packed")]
    observation: Vec<f32>,
    /// Playing it again led elsewhere, so its next step is made to cut it.
    lost: bool,
}

pub struct Bridge {
    name: String,
    /// Each with the copies that it holds.
    workers: Vec<(Process, Range<usize>)>,
    spaces: Spaces,
    versions: Facts,
    histories: Vec<History>,
}

impl Bridge {
    pub fn start(name: &str, settings: &Settings, folder: &Path, count: usize) -> Result<Self> {
        let refusal = |error: anyhow::Error| {
            let hint = message::did_you_mean(name, super::names().filter(|ours| *ours != name));
            if error.is::<Crash>() {
                error
            } else {
                anyhow::anyhow!("cannot use the Gymnasium environment {name}: {error:#}{hint}")
            }
        };
        Self::open(name, settings, folder, count).map_err(refusal)
    }

    fn open(name: &str, settings: &Settings, folder: &Path, count: usize) -> Result<Self> {
        let processes = settings.workers.min(count);
        let mut workers = Vec::new();
        for index in 0..processes {
            let slots = index * count / processes..(index + 1) * count / processes;
            let [kwargs, tasks, held_out] = [&settings.kwargs, &settings.tasks, &settings.held_out].map(for_python);
            let request = serde_json::json!({
                "name": name, "kwargs": kwargs, "atari": settings.atari, "folder": folder, "count": slots.len(),
                "tasks": tasks, "held_out": held_out, "save_memory": settings.save_memory,
                "channels": settings.channels,
            });
            let mut process = Process::spawn(&settings.variables)?;
            process.send(Request::Open, &[request.to_string().as_bytes()])?;
            workers.push((process, slots));
        }
        Self::greeted_by(name, workers, count)
    }

    #[cfg(test)]
    pub fn replying(replies: &[u8], count: usize) -> Result<Self> {
        Self::greeted_by("Scripted-v0", vec![(Process::replying(replies)?, 0..count)], count)
    }

    fn greeted_by(name: &str, mut workers: Vec<(Process, Range<usize>)>, count: usize) -> Result<Self> {
        let mut greeting = Greeting::default();
        for (process, _) in &mut workers {
            greeting = serde_json::from_slice(process.receive()?)?;
        }
        let spaces = greeting.spaces()?;
        Ok(Self {
            name: name.into(),
            workers,
            spaces,
            versions: greeting.versions,
            histories: vec![History::default(); count],
        })
    }

    /// Starts a copy's episode, takes its history's actions, and returns the last outcome.
    fn retrace(&mut self, slot: usize, observation: &mut [f32]) -> Result<Outcome> {
        let (process, slots) =
            self.workers.iter_mut().find(|(_, slots)| slots.contains(&slot)).context("no such copy")?;
        let History { seed, task, actions, .. } = &self.histories[slot];
        let start = [(slot - slots.start) as u32, *seed, *task];
        process.send(Request::Reset, &[bytemuck::cast_slice(&start), bytemuck::cast_slice(actions)])?;
        let mut outcome = [Outcome::default()];
        decode(process.receive()?, &self.spaces, observation, &mut outcome)?;
        Ok(outcome[0])
    }
}

/// JSON has no infinity and no NaN, so those go as text under a key that `worker.py` knows.
fn for_python(table: &toml::Table) -> serde_json::Value {
    fn convert(value: &toml::Value) -> serde_json::Value {
        match value {
            toml::Value::Float(number) if !number.is_finite() => serde_json::json!({ "$float": number.to_string() }),
            toml::Value::Array(items) => items.iter().map(convert).collect(),
            toml::Value::Table(table) => for_python(table),
            other => serde_json::json!(other),
        }
    }
    table.iter().map(|(key, value)| (key.clone(), convert(value))).collect()
}

fn decode(reply: &[u8], spaces: &Spaces, observations: &mut [f32], outcomes: &mut [Outcome]) -> Result<()> {
    let record = OUTCOME_BYTES + spaces.frame_bytes();
    if reply.len() != record * outcomes.len() {
        bail!(Crash(format!(
            "an observation does not have the {} numbers of its observation_space",
            spaces.observations
        )));
    }
    let rows = observations.chunks_exact_mut(spaces.observations).zip(outcomes);
    for (record, (observation, outcome)) in reply.chunks_exact(record).zip(rows) {
        let (&[reward @ .., ending, success], seen) =
            record.split_first_chunk::<OUTCOME_BYTES>().expect("a record is longer");
        let ending = [Ending::Continues, Ending::Terminated, Ending::Truncated][usize::from(ending.min(2))];
        let replaces_success = success & LAST_STEP_FLAG != 0;
        let success = success & !LAST_STEP_FLAG;
        let success = (success > 0).then_some(success > 1);
        *outcome = Outcome { reward: f64::from_le_bytes(reward), ending, success, replaces_success };
        if spaces.has_bytes() {
            observation.iter_mut().zip(seen).for_each(|(number, &byte)| *number = byte.into());
        } else {
            bytemuck::cast_slice_mut(observation).copy_from_slice(seen);
        }
    }
    Ok(())
}

impl Environments for Bridge {
    fn spaces(&self) -> Spaces {
        self.spaces.clone()
    }

    fn reset(&mut self, slot: usize, start: Start, observation: &mut [f32]) -> Result<()> {
        // 31 bits fit every generator that an environment might pass its seed to.
        self.histories[slot] =
            History { seed: (start.seed >> 33) as u32, task: start.task as u32, ..History::default() };
        self.retrace(slot, observation)?;
        self.histories[slot].observation = observation.into();
        Ok(())
    }

    fn step(&mut self, actions: &[f32], observations: &mut [f32], outcomes: &mut [Outcome]) -> Result<()> {
        let (width, action_width) = (self.spaces.observations, self.spaces.actions.width());
        for (process, slots) in &mut self.workers {
            let actions = &actions[slots.start * action_width..slots.end * action_width];
            process.send(Request::Step, &[bytemuck::cast_slice(actions)])?;
        }
        for (process, slots) in &mut self.workers {
            let observations = &mut observations[slots.start * width..slots.end * width];
            decode(process.receive()?, &self.spaces, observations, &mut outcomes[slots.clone()])?;
        }
        let rows = actions.chunks_exact(action_width).zip(observations.chunks_exact_mut(width)).zip(outcomes);
        for (history, ((action, observation), outcome)) in self.histories.iter_mut().zip(rows) {
            if history.lost {
                observation.copy_from_slice(&history.observation);
                *outcome = Outcome { ending: Ending::Truncated, ..Outcome::default() };
            }
            history.actions.extend_from_slice(action);
            observation[..].clone_into(&mut history.observation);
        }
        Ok(())
    }

    fn save(&self) -> Result<Vec<u8>> {
        Ok(rmp_serde::to_vec(&self.histories)?)
    }

    fn restore(&mut self, saved: &[u8]) -> Result<()> {
        let histories: Vec<History> = rmp_serde::from_slice(saved)?;
        let mut observation = vec![0.0; self.spaces.observations];
        let fits = |history: &History| history.observation.len() == observation.len();
        ensure!(
            histories.len() == self.histories.len() && histories.iter().all(fits),
            "its environments have another shape"
        );
        self.histories = histories;
        for slot in 0..self.histories.len() {
            let ending = self.retrace(slot, &mut observation)?.ending;
            let history = &mut self.histories[slot];
            let same = bytemuck::cast_slice::<f32, u32>(&observation)
                == bytemuck::cast_slice::<f32, u32>(&history.observation);
            history.lost |= !same || ending != Ending::Continues;
        }
        if self.histories.iter().any(|history| history.lost) {
            message::warn(&format!(
                "{} did not repeat an episode from its seed and actions, so the run goes on from a new episode and \
                 will differ from one never stopped; `trainer audit` tests an environment's seeding",
                self.name
            ));
        }
        Ok(())
    }

    fn libraries(&self) -> Facts {
        self.versions.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spaces_that_contradict_themselves_are_refused() {
        for (greeting, fault) in [
            (r#"{"length": 1, "bounds": [[0, 1], [5, 2.5]]}"#, "from 5 down to 2.5"),
            (r#"{"length": 6, "choices": 2, "image": [1, 2, 4]}"#, "does not have the 6 numbers"),
            (r#"{"length": 16777217, "choices": 2}"#, "the limit is 16777216"),
        ] {
            let error = serde_json::from_str::<Greeting>(greeting).unwrap().spaces().unwrap_err();
            assert!(error.to_string().contains(fault), "{error}");
        }
    }
}
