//! What differs in the recorded config, code and platform.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Difference;
use super::member::Member;
use crate::run::{Facts, Run};
use crate::sorting::{CollectByInsertion, CompactSort};
use crate::text::{list, shorten};

/// Longer values are cut in a message.
const QUOTED_CHARS: usize = 60;

#[derive(Default)]
pub struct Settings {
    pub config: Vec<Difference>,
    pub code: Vec<Difference>,
    pub platform: Vec<Difference>,
}

impl Settings {
    pub fn differences(baseline: &[&Member], new: &[&Member]) -> Self {
        let config =
            |members| values(members, |run| run.config.iter().map(|(key, value)| (key, value.clone())).collect());
        let facts = |of: fn(&Run) -> &Facts| {
            let side = |members| values(members, |run| of(run).iter().map(|(k, v)| (k, v.as_str().into())).collect());
            // A fact that one side does not record is unknown, not different.
            let mut rows = differences(side(baseline), side(new));
            rows.retain(|row| !row.baseline.is_null() && !row.new.is_null());
            rows
        };
        Self {
            config: differences(config(baseline), config(new)),
            code: facts(|run| &run.code),
            platform: facts(|run| &run.platform),
        }
    }

    /// Seeds have findings of their own.
    pub fn config_but_seeds(&self) -> Vec<&Difference> {
        self.config.iter().filter(|row| !is_seed(&row.key)).collect()
    }

    /// Such as `the config (gamma: 0.99 → 0.9)`, or None when nothing but seeds differs.
    pub fn in_words(&self) -> Option<String> {
        let kinds = [
            ("config", self.config_but_seeds()),
            ("code", self.code.iter().collect()),
            ("platform", self.platform.iter().collect()),
        ];
        let parts = kinds.iter().filter(|(_, rows)| !rows.is_empty());
        Some(list(parts.map(|(kind, rows)| format!("the {kind} ({})", changes(rows))))).filter(|text| !text.is_empty())
    }
}

pub fn is_seed(key: &str) -> bool {
    let last_word = key.rsplit(['.', '_', '-', '/']).next().unwrap_or(key);
    ["seed", "seeds"].iter().any(|seed| last_word.eq_ignore_ascii_case(seed)) || key.starts_with("seeds.")
}

pub fn changes(rows: &[&Difference]) -> String {
    list(rows.iter().map(|row| {
        let [baseline, new] = row.texts();
        format!("{}: {} → {}", row.key, shorten(&baseline, QUOTED_CHARS), shorten(&new, QUOTED_CHARS))
    }))
}

impl Difference {
    /// The baseline's value and the new one, for people. Text is quoted only where it could pass for the other value.
    pub fn texts(&self) -> [String; 2] {
        let plain = [&self.baseline, &self.new].map(|value| match value {
            Value::Null => "(not set)".to_owned(),
            Value::String(text) if !text.is_empty() => text.clone(),
            other => other.to_string(),
        });
        if plain[0] == plain[1] { [self.baseline.to_string(), self.new.to_string()] } else { plain }
    }
}

/// For each key, its distinct values on one side, by their canonical text, each with the first run that has it.
type Values<'a> = BTreeMap<&'a str, BTreeMap<String, (usize, Value)>>;

/// A run that records nothing says nothing; one that lacks a key that others have holds null for it.
fn values<'a>(members: &[&Member<'a>], entries: impl Fn(&'a Run) -> Vec<(&'a String, Value)>) -> Values<'a> {
    let (mut all, mut holders, mut recording) = (Values::new(), BTreeMap::<&str, usize>::new(), 0);
    for entries in members.iter().map(|member| entries(member.run)).filter(|entries| !entries.is_empty()) {
        for (key, value) in entries {
            *holders.entry(key).or_default() += 1;
            all.entry(key).or_default().entry(canonical(&value)).or_insert((recording, value));
        }
        recording += 1;
    }
    for (key, _) in holders.into_iter().filter(|&(_, holders)| holders < recording) {
        all.entry(key).or_default().entry(canonical(&Value::Null)).or_insert((recording, Value::Null));
    }
    all
}

/// Equal for 1 and 1.0, and for tables in any order of keys.
fn canonical(value: &Value) -> String {
    match value {
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        Value::Array(items) => format!("[{}]", items.iter().map(canonical).collect::<Vec<_>>().join(",")),
        Value::Object(table) => {
            format!("{:?}", table.iter().map(|(k, v)| (k, canonical(v))).collect_by_insertion::<BTreeMap<_, _>>())
        }
        other => other.to_string(),
    }
}

fn differences<'a>(mut baseline: Values<'a>, mut new: Values<'a>) -> Vec<Difference> {
    if baseline.is_empty() || new.is_empty() {
        return Vec::new();
    }
    let unset = || BTreeMap::from([(canonical(&Value::Null), (0, Value::Null))]);
    new.keys().for_each(|key| _ = baseline.entry(key).or_insert_with(unset));
    let shown = |values: BTreeMap<String, (usize, Value)>| {
        let mut values: Vec<_> = values.into_values().collect();
        values.compact_sort_by_key(|(run, value)| (value.as_i64(), *run));
        match <[_; 1]>::try_from(values) {
            Ok([(_, only)]) => only,
            Err(values) => values.into_iter().map(|(_, value)| value).collect(),
        }
    };
    let row = |(key, before): (&str, BTreeMap<_, _>)| {
        let after = new.remove(key).unwrap_or_else(unset);
        let differs = !before.keys().eq(after.keys());
        differs.then(|| Difference { key: key.to_owned(), baseline: shown(before), new: shown(after) })
    };
    baseline.into_iter().filter_map(row).collect()
}
