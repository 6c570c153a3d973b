//! The seeds of a trial, as people write them.

use std::collections::HashSet;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use toml::Value;

const MOST_SEEDS: usize = 100_000;

/// Base seeds that stay the same in every run. A stream left out follows the run's seed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seeding {
    pub agent: Option<u64>,
    pub environment: Option<u64>,
    /// Follows `environment` if that is fixed.
    pub evaluation: Option<u64>,
}

impl Seeding {
    pub fn fixed(&self) -> impl Iterator<Item = u64> + use<> {
        [self.agent, self.environment, self.evaluation].into_iter().flatten()
    }

    pub fn is_empty(&self) -> bool {
        self.fixed().next().is_none()
    }
}

/// One or more distinct seeds: a list, or text such as `0..10` or `1,5,20..23`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct SeedList(pub Vec<u64>);

impl SeedList {
    fn new(seeds: impl Iterator<Item = u64>) -> Result<Self, String> {
        let seeds: Vec<u64> = seeds.take(MOST_SEEDS + 1).collect();
        let mut seen = HashSet::new();
        match seeds.iter().find(|&&seed| !seen.insert(seed)) {
            Some(seed) => Err(format!("seed {seed} is listed twice")),
            None if seeds.is_empty() => Err("there is no seed in it; `0..10` is the ten seeds 0 to 9".into()),
            None if seeds.len() > MOST_SEEDS => Err(format!("a trial has at most {MOST_SEEDS} seeds")),
            None => Ok(Self(seeds)),
        }
    }
}

/// Seeds are TOML integers, so they stop short of 2^63.
fn seed(text: &str) -> Result<u64, String> {
    let number = text.trim().parse::<i64>().ok().and_then(|number| u64::try_from(number).ok());
    number.ok_or_else(|| format!("{text} is not a seed; write whole numbers from 0, as in `0..10` or `1,2,3`"))
}

impl FromStr for SeedList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(count) = seed(text) {
            return Err(format!("{count} could be a seed or a count; write `0..{count}` for that many, or use `seed`"));
        }
        let range = |part: &str| match (part.split_once("..="), part.split_once("..")) {
            (Some((first, last)), _) => Ok(seed(first)?..seed(last)? + 1),
            (_, Some((first, end))) => Ok(seed(first)?..seed(end)?),
            _ => seed(part).map(|only| only..only + 1),
        };
        Self::new(text.split(',').map(range).collect::<Result<Vec<_>, String>>()?.into_iter().flatten())
    }
}

impl TryFrom<Value> for SeedList {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::String(text) => text.parse(),
            Value::Array(items) => {
                Self::new(items.iter().map(|item| seed(&item.to_string())).collect::<Result<Vec<_>, _>>()?.into_iter())
            }
            other => other.to_string().parse(),
        }
    }
}
