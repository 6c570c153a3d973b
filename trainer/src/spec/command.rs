//! An outside training command, with placeholders for what differs from run to run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use shared::metrics::FEWEST_POINTS;
use shared::run::Seeds;
use shared::series::Series;
use toml::{Table, Value};
use wildmatch::WildMatch;

use super::Seeding;
use super::document::{Fault, flatten, typed};
use crate::engine::device::{Device, DeviceRequest};
use crate::system::message::did_you_mean;
use crate::system::process::Variables;

const OWN_PLACEHOLDERS: [&str; 4] = ["seed", "agent_seed", "env_seed", "out"];

const DEVICE: &str = "device";
const VISIBLE_GPUS: &str = "CUDA_VISIBLE_DEVICES";

/// NumPy and many other tools take no larger seed.
const LARGEST_SEED: u64 = u32::MAX as u64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub command: Vec<String>,
    /// Seed `n` reaches the command as `n` times this, so that workers seeded `seed + i` share nothing between runs.
    #[serde(default = "usual_spacing")]
    pub seed_spacing: u64,
    /// A glob. The command is ended once a series of such a name has a few points, as `--mode test` asks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_once_logged: Option<String>,
    /// The spec's other values, each used by some placeholder.
    #[serde(flatten)]
    values: Table,
    /// Where it runs. Not a setting, so that bundles hold no path.
    #[serde(skip)]
    pub folder: PathBuf,
    /// Changes to the environment that it inherits. Not a setting either.
    #[serde(skip)]
    pub variables: Variables,
}

fn usual_spacing() -> u64 {
    1000
}

/// What fills the placeholders of one run.
pub struct Launch<'a> {
    pub seeds: Seeds,
    pub out: &'a Path,
    /// Runs take the listed devices in turn.
    pub turn: usize,
}

/// Replaces each `{name}`. Other braces, as in JSON, stay, and `{{name}}` gives `{name}` itself.
fn fill(mut text: &str, value_of: &mut impl FnMut(&str) -> String) -> String {
    let is_name = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.-".contains(letter))
    };
    let mut filled = String::new();
    while let Some((before, rest)) = text.split_once('{') {
        filled += before;
        let escaped = rest.strip_prefix('{').and_then(|rest| rest.split_once("}}")).filter(|(name, _)| is_name(name));
        let (piece, rest) = match (escaped, rest.split_once('}')) {
            (Some((name, after)), _) => (format!("{{{name}}}"), after),
            (_, Some((name, after))) if is_name(name) => (value_of(name), after),
            _ => ("{".into(), rest),
        };
        filled += &piece;
        text = rest;
    }
    filled + text
}

impl Command {
    pub(super) fn from_table(table: Table, folder: &Path) -> Result<Self, Fault> {
        let command = Self { folder: folder.into(), ..typed(table)? };
        if command.command.is_empty() {
            return Err(Fault::new("command", "it is empty; give the program, then each argument"));
        }
        if command.seed_spacing == 0 {
            return Err(Fault::new("seed_spacing", "0 would give every run seed 0; use 1 for no spacing"));
        }
        let (values, used) = (flatten(&command.values), command.placeholders());
        let known = || OWN_PLACEHOLDERS.into_iter().chain(values.keys().map(String::as_str));
        if let Some(name) = used.iter().find(|&name| !known().any(|known| known == name)) {
            let problem = format!("{{{name}}} has no value in the spec{}", did_you_mean(name, known()));
            return Err(Fault::new("command", problem));
        }
        let is_used = |key: &String| used.contains(key) || (key == DEVICE && command.devices().is_some());
        if let Some(key) = values.keys().find(|&key| OWN_PLACEHOLDERS.contains(&key.as_str()) || !is_used(key)) {
            let own = super::COMMON_KEYS.into_iter().chain(["seed_spacing"]);
            let problem = format!("the command takes no {{{key}}} from the spec{}", did_you_mean(key, own));
            return Err(Fault::new(key, problem));
        }
        if !command.uses("out") {
            return Err(Fault::new("command", "it has no {out}, the folder where it must write its logs"));
        }
        Ok(command)
    }

    pub(super) fn check_seeds(&self, seeds: &[u64], seeding: Seeding) -> Result<(), Fault> {
        // The bundle would record a seed that the command never got.
        for (stream, seed, placeholder) in
            [("agent", seeding.agent, "agent_seed"), ("environment", seeding.environment, "env_seed")]
        {
            if seed.is_some() && !self.uses(placeholder) {
                return Err(Fault::new(
                    &format!("seeding.{stream}"),
                    format!("the command has no {{{placeholder}}} to take it"),
                ));
            }
        }
        if seeding.evaluation.is_some() {
            return Err(Fault::new(
                "seeding.evaluation",
                "a command takes none; give it a placeholder and a key of your own",
            ));
        }
        let mut seeds = seeds.iter().copied().chain(seeding.fixed());
        let largest = LARGEST_SEED / self.seed_spacing;
        let problem =
            |seed| format!("seed {seed} times the spacing is over 2^32; use seeds up to {largest}, or lower it");
        seeds.find(|&seed| seed > largest).map_or(Ok(()), |seed| Err(Fault::new("seed_spacing", problem(seed))))
    }

    fn placeholders(&self) -> Vec<String> {
        let mut names = Vec::new();
        let mut note = |name: &str| {
            names.push(name.into());
            String::new()
        };
        for word in &self.command {
            fill(word, &mut note);
        }
        names
    }

    pub fn uses(&self, placeholder: &str) -> bool {
        self.placeholders().iter().any(|name| name == placeholder)
    }

    pub fn has_logged_enough(&self, series: &[Series]) -> bool {
        let is_enough = |glob: WildMatch| series.iter().any(|it| it.len() >= FEWEST_POINTS && glob.matches(&it.name));
        self.stop_once_logged.as_deref().map(WildMatch::new).is_some_and(is_enough)
    }

    pub fn takes_a_seed(&self) -> bool {
        OWN_PLACEHOLDERS.iter().any(|name| name.ends_with("seed") && self.uses(name))
    }

    /// Replaces each word, and each text that fills a placeholder, for which `change` gives another.
    pub fn rewrite(&mut self, change: impl Fn(&str) -> Option<String>) {
        let mut texts: Vec<&mut String> = self.command.iter_mut().collect();
        let mut tables = vec![&mut self.values];
        while let Some(table) = tables.pop() {
            for (_, value) in table.iter_mut() {
                match value {
                    Value::String(text) => texts.push(text),
                    Value::Table(inner) => tables.push(inner),
                    _ => {}
                }
            }
        }
        for text in texts {
            *text = change(text).unwrap_or_else(|| text.clone());
        }
    }

    /// None if `device` is not given, or is in words that only the command knows.
    fn devices(&self) -> Option<Vec<Device>> {
        Some(self.values.get(DEVICE)?.as_str()?.parse::<DeviceRequest>().ok()?.0)
    }

    pub fn device_of(&self, turn: usize) -> Option<Device> {
        self.devices().and_then(|devices| Some(devices[turn.checked_rem(devices.len())?]))
    }

    /// The changes to one run's environment. A command that takes no `{device}` is shown only its own GPU.
    pub fn variables(&self, launch: &Launch) -> anyhow::Result<Variables> {
        let gpu = match (self.device_of(launch.turn).filter(|_| !self.uses(DEVICE)), std::env::var(VISIBLE_GPUS)) {
            (None, _) => return Ok(self.variables.clone()),
            (Some(Device::Cpu), _) => String::new(),
            (Some(Device::Cuda(index)), Err(_)) => index.to_string(),
            (Some(Device::Cuda(index)), Ok(visible)) => match visible.split_terminator(',').nth(index) {
                Some(gpu) => gpu.into(),
                None => anyhow::bail!("there is no cuda:{index}, since {VISIBLE_GPUS} is `{visible}`"),
            },
        };
        Ok(self.variables.iter().cloned().chain([(VISIBLE_GPUS.into(), Some(gpu.into()))]).collect())
    }

    /// The program and its arguments for one run.
    pub fn words(&self, Launch { seeds, out, turn }: &Launch) -> Vec<String> {
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        let own =
            [seeds.run.to_string(), seeds.agent.to_string(), seeds.environment.to_string(), out.display().to_string()];
        let mut values: BTreeMap<_, _> =
            flatten(&self.values).into_iter().map(|(key, value)| (key, text(value))).collect();
        values.extend(OWN_PLACEHOLDERS.map(String::from).into_iter().zip(own));
        let is_list = self.devices().is_some_and(|devices| devices.len() > 1);
        values.extend(self.device_of(*turn).filter(|_| is_list).map(|device| (DEVICE.into(), device.to_string())));
        self.command.iter().map(|word| fill(word, &mut |name| values[name].clone())).collect()
    }
}
