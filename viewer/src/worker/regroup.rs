//! Grouping runs by a setting instead of by where they were dropped.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use shared::run::Run;
use shared::snapshot::{Group, Study};
use shared::sorting::CompactSort;
use shared::text::setting;

/// A setting with more values than this names runs rather than groups.
const MOST_GROUPS: usize = 12;

/// Each setting's values as text, None standing for the runs that lack it.
pub type Settings<'a> = BTreeMap<&'a str, BTreeSet<Option<String>>>;

pub fn settings<'a>(study: &'a Study) -> Settings<'a> {
    let runs = || study.groups.iter().flat_map(|group| group.runs.iter());
    let mut found: BTreeMap<&str, (BTreeSet<_>, usize)> = BTreeMap::new();
    for (key, value) in runs().flat_map(|run| &run.config) {
        let (values, holders) = found.entry(key).or_default();
        *holders += 1;
        if values.len() <= MOST_GROUPS {
            values.insert(Some(setting(value)));
        }
    }
    let total = runs().count();
    let with_absence = |(key, (mut values, holders)): (&'a str, (BTreeSet<_>, usize))| {
        values.extend((holders < total).then_some(None));
        (key, values)
    };
    found.into_iter().map(with_absence).collect()
}

pub fn splits(values: usize) -> bool {
    (2..=MOST_GROUPS).contains(&values)
}

/// A group for each value of a setting: the baseline's first, the rest in order. None unless that makes a few.
pub fn regroup(study: &Study, key: &str) -> Option<Study<'static>> {
    let mut names = BTreeSet::new();
    let mut groups: Vec<(Option<&Value>, Vec<Run>)> = Vec::new();
    for (index, group) in study.groups.iter().enumerate() {
        for run in group.runs.iter() {
            let value = run.config.get(key);
            let place =
                groups.iter().position(|(other, _)| other.map(setting) == value.map(setting)).unwrap_or(groups.len());
            if place == MOST_GROUPS {
                return None;
            } else if place == groups.len() {
                groups.push((value, Vec::new()));
            }
            // Names are unique only within the group that they were loaded in.
            let taken = !names.insert((place, &run.name));
            let name = if taken { format!("{} ({})", run.name, index + 1) } else { run.name.clone() };
            groups[place].1.push(Run { name, ..run.clone() });
        }
    }
    let number = |value: Option<&Value>| value.and_then(Value::as_f64).unwrap_or(f64::INFINITY);
    groups.get_mut(1..)?.compact_sort_by(|(a, _), (b, _)| number(*a).total_cmp(&number(*b)));
    let group = |(value, runs): (Option<&Value>, Vec<Run>)| {
        let name = value.map_or(format!("{key} not set"), |value| format!("{key} = {}", setting(value)));
        Group { name, runs: runs.into(), ..Group::default() }
    };
    let mut groups: Vec<Group> = groups.into_iter().map(group).collect();
    // A file that could not be read might have belonged to any group.
    let errors: Vec<_> = study.groups.iter().flat_map(|group| group.errors.clone()).collect();
    groups.iter_mut().for_each(|group| group.errors.clone_from(&errors));
    splits(groups.len()).then(|| Study::new(groups, study.options.clone()))
}
