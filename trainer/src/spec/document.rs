//! The text of a spec: parsing it, applying `--set`, and pointing at the place of a fault.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};
use toml::{Table, Value};

use super::keys;
use crate::system::message::{did_you_mean, nearest};

const LARGEST_FILE: u64 = 4 << 20;
/// The parsers have limits of their own; this one is for `--set`.
const DEEPEST_KEY: usize = 16;

/// Something wrong with the value of a key such as `ppo.clip` or `gates[0].series`.
#[derive(Debug)]
pub struct Fault {
    key: String,
    problem: String,
}

impl Fault {
    pub fn new(key: &str, problem: impl Into<String>) -> Self {
        Self { key: key.into(), problem: problem.into() }
    }

    /// The same fault, for a table that lies under `outer`.
    pub(super) fn within(self, outer: &str) -> Self {
        Self { key: if self.key.is_empty() { outer.into() } else { format!("{outer}.{}", self.key) }, ..self }
    }
}

impl From<Fault> for anyhow::Error {
    fn from(Fault { key, problem }: Fault) -> Self {
        if key.is_empty() { anyhow!("{problem}") } else { anyhow!("`{key}`: {problem}") }
    }
}

/// One `key=value` that takes the place of what the document says.
#[derive(Clone, Debug)]
pub struct Override {
    pub key: String,
    pub value: Value,
}

impl Override {
    pub fn new(key: &str, value: impl Into<Value>) -> Self {
        Self { key: key.into(), value: value.into() }
    }

    /// One for each value of a table, however deep.
    pub fn all_in(table: &Table) -> Vec<Self> {
        flatten(table).into_iter().map(|(key, value)| Self { key, value }).collect()
    }

    fn apply(&self, mut table: &mut Table) -> Result<()> {
        // Either spelling replaces the other.
        if matches!(self.key.as_str(), "seed" | "seeds") {
            table.retain(|key, _| !matches!(key, "seed" | "seeds"));
        }
        let mut names: Vec<&str> = self.key.split('.').collect();
        let last = names.pop().unwrap_or_default();
        for name in names {
            let inner = table.entry(name).or_insert_with(|| Table::new().into()).as_table_mut();
            table = inner.with_context(|| format!("setting {}: `{name}` is a value, not a table", self.key))?;
        }
        table.insert(last.into(), self.value.clone());
        Ok(())
    }
}

impl FromStr for Override {
    type Err = String;

    /// The value is read as TOML, and failing that as bare text, so that the shell needs no second layer of quotes.
    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) = text.split_once('=').ok_or("write key=value, as in optimizer.learning_rate=1e-3")?;
        if key.split('.').count() > DEEPEST_KEY {
            return Err(format!("a key has at most {DEEPEST_KEY} parts"));
        }
        let value = value.trim();
        let parsed = value.parse().ok().or_else(|| value.parse().ok().map(Value::Float));
        Ok(Self::new(key.trim(), parsed.unwrap_or_else(|| value.into())))
    }
}

pub struct Document {
    /// What to call it in a message.
    label: String,
    text: String,
    json: bool,
}

impl Document {
    pub fn toml(label: impl Into<String>, text: impl Into<String>) -> Self {
        Self { label: label.into(), text: text.into(), json: false }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let label = path.display().to_string();
        let mut text = String::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_string(&mut text))
            .with_context(|| format!("cannot read {label} as a TOML or JSON file in UTF-8"))?;
        ensure!(text.len() as u64 <= LARGEST_FILE, "{label} is over the limit of {} MiB", LARGEST_FILE >> 20);
        let json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        Ok(Self { label, text: text.trim_start_matches('\u{feff}').into(), json })
    }

    pub(super) fn table(&self, overrides: &[Override]) -> Result<Table> {
        let parsed: Result<Table> = match self.json {
            true => serde_json::from_str(&self.text).map_err(Into::into),
            false => self.text.parse().map_err(Into::into),
        };
        changed(parsed.with_context(|| self.label.clone())?, overrides)
    }

    pub(super) fn locate(&self, fault: Fault, overrides: &[Override]) -> anyhow::Error {
        let key = &fault.key;
        let within =
            |inner: &str, outer: &str| inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with(['.', '[']));
        let concerns = |change: &&Override| change.key == *key || within(key, &change.key) || within(&change.key, key);
        let place = match (overrides.iter().rfind(concerns), self.offset(key)) {
            (Some(change), _) => format!("setting {}={}", change.key, change.value),
            (None, Some(offset)) => format!("{}:{}", self.label, self.text[..offset].matches('\n').count() + 1),
            (None, None) => self.label.clone(),
        };
        anyhow!("{place}: {}", anyhow::Error::from(fault))
    }

    /// Where the text has a key, or as much of it as it has.
    fn offset(&self, key: &str) -> Option<usize> {
        let names = key.split(['.', '[', ']']).filter(|name| !name.is_empty());
        if self.json {
            // serde_json keeps no places, but a nested key comes after its parent.
            let after = |from: Option<usize>, name| {
                let start = from.unwrap_or(0);
                self.text[start..].find(&format!("\"{name}\"")).map(|at| start + at).or(from)
            };
            return names.fold(None, after);
        }
        let root = DeValue::Table(DeTable::parse(&self.text).ok()?.into_inner());
        let inner = names.scan(&root, |value, name| {
            let found = name.parse::<usize>().ok().and_then(|index| value.get(index)).or_else(|| value.get(name))?;
            *value = found.get_ref();
            Some(found.span().start)
        });
        inner.last()
    }
}

pub(super) fn changed(mut table: Table, overrides: &[Override]) -> Result<Table> {
    overrides.iter().try_for_each(|change| change.apply(&mut table))?;
    make_counts_whole(&mut table);
    Ok(table)
}

/// Makes `1e6` fit where a count is wanted. Keys that take fractions accept whole numbers anyway.
fn make_whole(value: &mut Value) {
    match value {
        Value::Float(number) if number.fract() == 0.0 && number.abs() < 9e15 => *value = Value::Integer(*number as i64),
        Value::Array(items) => items.iter_mut().for_each(make_whole),
        Value::Table(table) => make_counts_whole(table),
        _ => {}
    }
}

/// Python tells 1.0 from 1, and so does a search's grid.
fn make_counts_whole(table: &mut Table) {
    for (key, value) in table.iter_mut() {
        match key.as_str() {
            "gymnasium" => value.get_mut("workers").into_iter().for_each(make_whole),
            "kwargs" | "space" => {}
            _ => make_whole(value),
        }
    }
}

pub(super) fn typed<T: DeserializeOwned>(table: Table) -> Result<T, Fault> {
    serde_path_to_error::deserialize(table).map_err(|error| {
        let key = if error.path().iter().len() == 0 { String::new() } else { error.path().to_string() };
        let problem = reword(error.inner().message());
        Fault { key, problem }
    })
}

/// serde's messages quote the wrong name and then the valid ones, and call types by their Rust names.
fn reword(message: &str) -> String {
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    match quoted.split_first() {
        Some((wrong, valid)) if message.starts_with("unknown field") => {
            // A right name in the wrong table is a likelier slip than a misspelt one.
            let meant =
                keys::named(wrong).or_else(|| nearest(wrong, valid.iter().copied())).or_else(|| keys::like(wrong));
            match meant {
                Some(key) => format!("unknown key; did you mean `{key}`?"),
                None => format!("unknown key; the keys here are {}", valid.join(", ")),
            }
        }
        Some((wrong, valid)) if message.starts_with("unknown variant") => not_among(wrong, valid.iter().copied()),
        Some((missing, _)) if message.starts_with("missing field") => format!("`{missing}` is missing; add it"),
        _ => [
            ("u64", "a whole number from 0"),
            ("usize", "a whole number from 0"),
            ("f64", "a number"),
            ("a sequence", "a list"),
        ]
        .iter()
        .fold(message.into(), |text: String, (ours, theirs)| {
            text.replace(&format!("expected {ours}"), &format!("expected {theirs}"))
        }),
    }
}

pub(super) fn not_among<'a>(wrong: &str, valid: impl Iterator<Item = &'a str> + Clone) -> String {
    format!("`{wrong}` is not one of {}{}", valid.clone().collect::<Vec<_>>().join(", "), did_you_mean(wrong, valid))
}

/// Every value that is not a table of values, by dotted key. An empty table may be a task.
pub(super) fn flatten(table: &Table) -> BTreeMap<String, Value> {
    let entries = |(key, value): (&String, &Value)| match value {
        Value::Table(inner) if !inner.is_empty() => {
            flatten(inner).into_iter().map(|(name, value)| (format!("{key}.{name}"), value)).collect()
        }
        value => vec![(key.clone(), value.clone())],
    };
    table.iter().flat_map(entries).collect()
}
