//! Configs inside event files: hparams, and text summaries.

use prost::Message;
use serde_json::Value;

use super::{JSON_OPENERS, check_bulk, float, names_settings, parse, python};
use crate::load::limits;
use crate::load::names::Kind;
use crate::run::Config;
use crate::tfevents::proto::{Hparam, Hparams};

/// From the content of the plugin's metadata.
pub fn from_hparams(content: &[u8]) -> Option<Config> {
    check_bulk(content, JSON_OPENERS).ok()?;
    let session = Hparams::decode(content).ok()?.session_start?;
    let value = |Hparam { number, text, flag }| match number {
        // The plugin stores every number as a float.
        Some(number) if number == libm::trunc(number) && number.abs() < 9e15 => (number as i64).into(),
        Some(number) => float(number),
        None => flag.map(Value::from).or(text.as_deref().map(python::literal)).unwrap_or_default(),
    };
    Some(session.values.into_iter().take(limits::CONFIG_VALUES).map(|(key, hparam)| (key, value(hparam))).collect())
}

/// A Markdown table of settings, gin's operative config, or a config file's text under a tag that says so.
pub fn from_summary(tag: &str, step: i64, strings: &[Vec<u8>]) -> Option<Config> {
    let [text] = strings else { return None };
    let claims = names_settings(tag);
    // Text logged while training is a result, whatever its form.
    if (!claims && step > 0) || check_bulk(text, JSON_OPENERS).is_err() {
        return None;
    }
    let text = String::from_utf8_lossy(text);
    let config = match table(&text) {
        Some(config) if claims => config,
        Some(config) => config.into_iter().map(|(key, value)| (format!("{tag:.256}.{key}"), value)).collect(),
        None if !claims => return None,
        None if tag.contains("gin") || tag.contains("operative") => python::gin(&text),
        None => {
            let code: Vec<&str> = text.lines().filter(|line| !line.starts_with("```")).collect();
            let parsed = |kind| parse(&code.join("\n"), kind).ok().filter(|config| !config.is_empty());
            [Kind::Json, Kind::Toml, Kind::Yaml].into_iter().find_map(parsed)?
        }
    };
    (!config.is_empty()).then_some(config)
}

/// The rows of a Markdown table of two columns.
fn table(text: &str) -> Option<Config> {
    let mut rows = text.lines().map(str::trim).filter(|line| !line.is_empty()).skip(1);
    let rule = rows.next()?.trim_matches('|');
    if rule.matches('|').count() != 1 || !rule.contains('-') || !rule.chars().all(|c| "|-: ".contains(c)) {
        return None;
    }
    let cells = rows.filter_map(|row| {
        let row = row.strip_prefix('|').unwrap_or(row);
        row.strip_suffix('|').unwrap_or(row).split_once('|')
    });
    Some(cells.take(limits::CONFIG_VALUES).map(|(key, value)| (key.trim().into(), python::literal(value))).collect())
}
