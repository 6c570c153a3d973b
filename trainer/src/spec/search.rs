//! The `[search]` table: which keys to vary, how, and to what end. `trainer run` checks it and leaves it aside.

use serde::{Deserialize, Serialize};
use shared::metrics::Measure;
use toml::{Table, Value};

use super::COMMON_KEYS;
use super::document::{Fault, not_among, typed};
use super::limits::require;
use super::range::{KINDS, Numbers, Range};

/// Half of what can be loaded as one side, which leaves room for the trials in the manifest.
pub const MOST_SEARCH_RUNS: usize = 50_000;
const MOST_KEYS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Method {
    Grid,
    Random,
    Climb,
    Coordinate,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { first_steps = 10000 }")]
pub struct Halving {
    pub first_steps: u64,
    /// Each round keeps one trial in this many, and gives it this many times the steps.
    #[serde(default = "usual_factor")]
    pub factor: u64,
}

fn usual_factor() -> u64 {
    3
}

settings! {
    pub struct SearchSettings in "search" {
        /// grid, random, climb or coordinate
        method: Option<Method> = None,
        /// the most trials
        trials: Option<usize> = None => 1..=MOST_SEARCH_RUNS,
        /// the trials of each step of a climb
        neighbours: usize = 1 => 1..=MOST_SEARCH_RUNS,
        /// seeds the draws
        seed: u64 = 0,
        /// the series to score
        series: Option<String> = None,
        /// what of it is scored
        objective: Measure = Measure::Mean,
        /// if unset, the series' name tells
        lower_is_better: Option<bool> = None,
        /// what a random policy earns
        random_return: Option<f64> = None,
        /// the number of fresh seeds
        confirm: usize = 10 => 0..=MOST_SEARCH_RUNS,
        /// the rounds of successive halving
        halving: Option<Halving> = None,
        /// a range for each key
        space: Table = Table::new(),
    }
}

#[derive(Clone, Debug)]
pub struct Search {
    pub settings: SearchSettings,
    pub method: Method,
    /// In the order in which they are written.
    pub keys: Vec<(String, Range)>,
}

/// The value of a dotted key.
pub fn look_up<'a>(table: &'a Table, key: &str) -> Option<&'a Value> {
    let mut names = key.split('.');
    names.next().and_then(|first| names.try_fold(table.get(first)?, |value, name| value.get(name)))
}

impl Search {
    /// `work` is every setting of the spec that the search starts from.
    pub(super) fn new(table: Table, work: &Table) -> Result<Self, Fault> {
        let settings: SearchSettings = typed(table.clone()).map_err(|fault| fault.within("search"))?;
        let whole = Table::from_iter([("search".into(), table.into())]);
        SearchSettings::KEYS.iter().try_for_each(|key| key.check(&whole))?;
        let mut keys = Vec::new();
        gather("", &settings.space, work, &mut keys)?;
        let is_finite = keys.iter().all(|(_, range)| range.count().is_some());
        let method = settings.method.unwrap_or(if is_finite { Method::Grid } else { Method::Random });
        let search = Self { settings, method, keys };
        search.validate(work).map_err(|fault| fault.within("search"))?;
        Ok(search)
    }

    fn validate(&self, work: &Table) -> Result<(), Fault> {
        let SearchSettings { neighbours, halving, random_return, .. } = self.settings;
        require(!self.keys.is_empty(), "space", "it names no key; add one, as in `gamma = [0.9, 0.99]`")?;
        require(neighbours == 1 || self.method == Method::Climb, "neighbours", "only `climb` takes it")?;
        require(random_return.is_none_or(f64::is_finite), "random_return", "it must be finite")?;
        for (key, range) in &self.keys {
            let can_list = range.count().is_some() || matches!(self.method, Method::Random | Method::Climb);
            let problem = "this method tries every value; use `arithmetic` or `geometric`, or the method `random`";
            require(can_list, &format!("space.{key}"), problem)?;
        }
        let Some(Halving { first_steps, factor }) = halving else { return Ok(()) };
        require(matches!(self.method, Method::Grid | Method::Random), "halving", "it needs the method grid or random")?;
        require(
            self.keys.iter().all(|(key, _)| key != "steps"),
            "halving",
            "it sets `steps`, so leave that unsearched",
        )?;
        require(factor >= 2, "halving.factor", "use 2 or more")?;
        let steps = work.get("steps").and_then(Value::as_integer);
        let steps = steps.ok_or_else(|| Fault::new("halving", "the command must take its budget as {steps}"))?;
        let fits = first_steps > 0 && i128::from(first_steps) < steps.into();
        require(fits, "halving.first_steps", format!("it must be above 0, and below the spec's {steps} steps"))
    }

    /// The most trials that will be tried.
    pub fn most_trials(&self) -> usize {
        let counts = || self.keys.iter().map(|(_, range)| range.count().unwrap_or(usize::MAX));
        let all = counts().fold(1, usize::saturating_mul);
        let whole = match self.method {
            Method::Grid | Method::Random | Method::Climb => all,
            Method::Coordinate => counts().fold(1, |sum: usize, count| sum.saturating_add(count - 1)),
        };
        let usual = if matches!(self.method, Method::Random | Method::Climb) { 20 } else { whole };
        // The spec that a climb starts from may lie outside the space.
        self.settings.trials.unwrap_or(usual).min(whole.saturating_add(usize::from(self.method == Method::Climb)))
    }

    /// With its method written out.
    pub fn to_table(&self) -> Table {
        let settings = SearchSettings { method: Some(self.method), ..self.settings.clone() };
        Table::try_from(settings).expect("every value came from TOML")
    }
}

/// Keys may be quoted whole or nested, so a table is a range only if it names a kind of one.
fn gather(prefix: &str, space: &Table, work: &Table, keys: &mut Vec<(String, Range)>) -> Result<(), Fault> {
    for (name, value) in space {
        let key = format!("{prefix}{name}");
        let place = format!("search.space.{key}");
        let refuse = |problem: &str| Err(Fault::new(&place, problem));
        let table = match value {
            Value::Array(_) => Table::from_iter([("choice".into(), value.clone())]),
            Value::Table(inner) if KINDS.iter().any(|kind| inner.contains_key(*kind)) => inner.clone(),
            Value::Table(inner) => match inner.keys().find(|name| !["count", "min", "max"].contains(&name.as_str())) {
                Some(wrong) if look_up(work, &key).is_some_and(|value| !value.is_table()) => {
                    return refuse(&not_among(wrong, KINDS.into_iter()));
                }
                None if !inner.values().any(|value| value.is_array() || value.is_table()) => inner.clone(),
                _ => {
                    gather(&format!("{key}."), inner, work, keys)?;
                    continue;
                }
            },
            _ => return refuse("give a list of values, or a range such as { uniform = [0.9, 0.99] }"),
        };
        if COMMON_KEYS.contains(&key.split('.').next().unwrap_or_default()) || key == "seed_spacing" {
            return refuse("it cannot be searched, since every trial has the same seeds and gates");
        }
        if keys.iter().any(|(other, _)| *other == key) {
            return refuse("it is given twice");
        }
        if keys.len() == MOST_KEYS {
            return refuse(&format!("a search has at most {MOST_KEYS} keys"));
        }
        let numbers = match look_up(work, &key) {
            Some(Value::Float(_)) => Numbers::Fractions,
            Some(Value::Integer(_)) if !work.contains_key("command") && !key.contains(".kwargs.") => Numbers::Whole,
            _ => Numbers::Unknown,
        };
        keys.push((key, Range::new(&place, &table, numbers)?));
    }
    Ok(())
}
