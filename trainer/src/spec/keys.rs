//! What each key of a training spec means and may be, for checks, starting specs and suggestions.

use std::fmt::Write;

use toml::{Table, Value};

use super::document::Fault;
use super::limits::{MOST_STEPS, within};
use super::training::{IMPORTANCE_STEPS, TABLES};
use super::{Spec, Work, look_up};
use crate::system::message::nearest;

#[derive(Clone, Copy)]
pub struct Key {
    name: &'static str,
    meaning: &'static str,
    /// Shown, commented out, when the spec leaves the key unset.
    example: &'static str,
    /// The least and the most that each of its numbers may be.
    range: Option<(f64, f64)>,
}

/// The keys that no `settings!` declares.
const TOP: &[Key] = &[
    Key::new("algorithm", "ppo, dqn, sac, cql or bc"),
    Key::new("env", "a built-in environment, or any Gymnasium id such as `module:Env-v0`"),
    Key::new("steps", "the budget in environment steps, rounded up to whole rounds; for cql and bc, in updates")
        .within(1.0, MOST_STEPS as f64),
    Key::new("envs", "copies of the environment, stepped together").within(1.0, 65_536.0),
    Key::new("frames", "observations in a row that the agent sees together").within(1.0, 64.0),
    Key::new("gamma", "the discount").within(0.0, 1.0),
    Key::new("log_every", "steps between log rows; there is at most one a round").within(1.0, MOST_STEPS as f64),
    Key::new("engine", "auto, fused or torch"),
    Key::new("device", "auto, cpu, cuda, cuda:N or a list of them"),
    Key::new("seeds", "a range or a list, or `seed = N`; with neither, one is drawn and recorded").example("\"0..10\""),
    Key::new("gymnasium.kwargs", "keyword arguments for `gymnasium.make`"),
    Key::new("gymnasium.atari", "the standard preprocessing: no-op starts, frame skip 4, 84 by 84 in grey"),
    Key::new(
        "gymnasium.channels",
        "the channel axis of a 3-D observation, first or last; if unset, inferred from its shape",
    ),
    Key::new("gymnasium.workers", "processes that share the copies; it never changes a result").within(1.0, 256.0),
    Key::new("gymnasium.tasks", "makes a task set: further keyword arguments for each task, by its name"),
    Key::new("gymnasium.held_out", "the same for the tasks of a meta-test"),
    Key::new("gymnasium.save_memory", "keep a task's simulator only while it is played; it never changes a result"),
];

const SEEDING: &[Key] = &[
    Key::new("seeding.agent", "fixes first weights, exploration and batch order in every run").example("0"),
    Key::new("seeding.environment", "fixes the training episodes").example("0"),
    Key::new("seeding.evaluation", "fixes the evaluation episodes; follows `environment` if unset").example("0"),
];

/// Top-level keys first, and each table's keys together.
pub fn all() -> impl Iterator<Item = &'static Key> {
    TOP.iter().chain(TABLES.iter().copied().flatten()).chain(SEEDING)
}

impl Key {
    pub const fn new(name: &'static str, meaning: &'static str) -> Self {
        Self { name, meaning: meaning.trim_ascii(), example: "", range: None }
    }

    pub const fn example(self, example: &'static str) -> Self {
        Self { example, ..self }
    }

    pub const fn within(self, least: f64, most: f64) -> Self {
        Self { range: Some((least, most)), ..self }
    }

    /// Holds its value among `settings`, if it has one there, to its range.
    pub fn check(&self, settings: &Table) -> Result<(), Fault> {
        look_up(settings, self.name).map_or(Ok(()), |value| self.check_value(value))
    }

    fn check_value(&self, value: &Value) -> Result<(), Fault> {
        let Some((least, most)) = self.range else { return Ok(()) };
        match *value {
            Value::Integer(number) => within(self.name, number, least as i64..=most as i64),
            Value::Float(number) => within(self.name, number, least..=most),
            _ => value.as_array().into_iter().flatten().try_for_each(|item| self.check_value(item)),
        }
    }

    fn table_and_leaf(&self) -> (&'static str, &'static str) {
        self.name.rsplit_once('.').unwrap_or(("", self.name))
    }
}

#[cfg(test)]
pub fn names() -> impl Iterator<Item = &'static str> {
    all().map(|key| key.name)
}

/// What Stable-Baselines3 and CleanRL call our keys, where spelling would not lead to them.
const ELSEWHERE: &[(&str, &str)] = &[
    ("lr", "learning_rate"),
    ("discount", "gamma"),
    ("total_timesteps", "steps"),
    ("n_envs", "envs"),
    ("num_envs", "envs"),
    ("n_steps", "rollout_steps"),
    ("num_steps", "rollout_steps"),
    ("batch_size", "minibatch"),
    ("n_epochs", "epochs"),
    ("ent_coef", "entropy_weight"),
    ("vf_coef", "value_weight"),
    ("net_arch", "hidden"),
    ("buffer_size", "capacity"),
    ("learning_starts", "warmup"),
    ("train_freq", "collect_steps"),
    ("gradient_steps", "updates"),
    ("target_update_interval", "target_every"),
    ("tau", "target_share"),
];

/// The full key whose last part is `leaf`, here or in another tool.
pub fn named(leaf: &str) -> Option<&'static str> {
    let leaf = ELSEWHERE.iter().find(|(theirs, _)| *theirs == leaf).map_or(leaf, |(_, ours)| ours);
    all().find(|key| key.table_and_leaf().1 == leaf).map(|key| key.name)
}

/// The full key whose last part `wrong` is a slip for.
pub fn like(wrong: &str) -> Option<&'static str> {
    named(nearest(wrong, all().map(|key| key.table_and_leaf().1))?)
}

/// A spec as a file to start from: every key, with its meaning beside it.
pub fn commented(spec: &Spec) -> String {
    let values = spec.to_table();
    let mut text = String::new();
    let mut open_table = "";
    let is_read = |key: &&Key| !matches!(&spec.work, Work::Training(it) if !it.algorithm.reads(key.name));
    for key in all().filter(is_read) {
        let (table, leaf) = key.table_and_leaf();
        let setting = match values.get(table).map_or_else(|| values.get(key.name), |inner| inner.get(leaf)) {
            // Left unset, it follows the budget when the user edits that.
            Some(value) if key.name == IMPORTANCE_STEPS && look_up(&spec.written, key.name).is_none() => {
                format!("# {leaf} = {value}")
            }
            Some(value) => format!("{leaf} = {value}"),
            None if key.example.is_empty() => continue,
            None => format!("# {leaf} = {}", key.example),
        };
        if std::mem::replace(&mut open_table, table) != table {
            let _ = writeln!(text, "\n[{table}]");
        }
        let _ = writeln!(text, "{setting:<31} # {}", key.meaning);
    }
    if let Some(gates) = values.get("gates") {
        text += "\n# What these very settings achieve:\n";
        for line in toml::Table::from_iter([("gates".into(), gates.clone())]).to_string().lines() {
            let _ = writeln!(text, "{}", format!("# {line}").trim_end());
        }
    }
    text
}
