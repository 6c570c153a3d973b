//! Configs, in whatever form a tool left them, as flat tables of dotted keys.

mod model;
mod pickle;
mod python;
mod summary;
mod yaml;

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::Value;

pub use model::from_model;
pub use python::quote_non_finite;
pub use summary::{from_hparams, from_summary};

use super::names::{self, Kind};
use super::{Entry, Error, limits};
use crate::run::{Config, Facts};

/// A config file or a saved model.
#[derive(Debug, Default)]
pub struct Settings {
    pub file: String,
    pub config: Config,
    pub code: Facts,
    pub platform: Facts,
    /// For a saved model, how long it had trained.
    pub model_steps: Option<u64>,
    /// For a saved model, when its training began, in seconds since 1970.
    pub model_start: Option<f64>,
}

/// Words in the names of files that hold results or describe software, and so differ between equal runs.
#[rustfmt::skip]
const NO_SETTINGS: [&str; 28] = [
    "cargo", "checkpoint", "compose", "conda", "dict", "eval", "evaluation", "evaluations", "history", "hydra", "lock",
    "manifest", "metadata", "metrics", "multirun", "package", "pixi", "pyproject", "report", "result", "results", "scores", "state",
    "stats", "status", "summary", "timers", "timing",
];
/// Words that mark a name as a config's, whatever else is in it.
const SETTINGS: [&str; 8] = ["config", "cfg", "param", "args", "argument", "setting", "spec", "variant"];

/// The last words of keys that say where or when a run was logged.
#[rustfmt::skip]
const BOOKKEEPING: [&str; 26] = [
    "checkpoint_dir", "experiment_ts", "graph_prepath", "info_prepath", "local_dir", "log_dir", "log_folder",
    "log_path", "log_prepath", "logdir", "model_dir", "model_prepath", "out_dir", "outdir", "output_dir", "prepath",
    "result_dir", "results_dir", "root_dir", "run_dir", "save_dir", "save_path", "storage_path", "tensorboard_log",
    "uuid", "work_dir",
];

/// A setting without what differs between equal runs: Python's memory addresses, and the places of the logs.
pub fn comparable((key, value): (&String, &Value)) -> Option<(String, Value)> {
    fn plain_text(text: &str) -> String {
        static ADDRESS: LazyLock<Regex> = LazyLock::new(|| names::pattern(" at 0x[0-9A-Fa-f]+"));
        if text.contains(" at 0x") { ADDRESS.replace_all(text, "").into() } else { text.into() }
    }
    fn plain(value: &Value) -> Value {
        match value {
            Value::String(text) => plain_text(text).into(),
            Value::Array(items) => items.iter().map(plain).collect(),
            Value::Object(table) => table.iter().map(|(key, value)| (plain_text(key), plain(value))).collect(),
            other => other.clone(),
        }
    }
    // Spinning Up dumps its logger, open file and all.
    let is_kept = !key.starts_with("logger.<") && !BOOKKEEPING.contains(&key.rsplit(['.', '/']).next()?);
    is_kept.then(|| (plain_text(key), plain(value)))
}

fn names_settings(name: &str) -> bool {
    let name = name.to_lowercase();
    SETTINGS.iter().any(|word| name.contains(word))
}

/// `None` for a file that is not a config.
pub fn read(entry: &Entry, kind: Kind) -> Result<Option<Settings>, Error> {
    let stem = names::stem(&entry.name).to_lowercase();
    // Ray Tune keeps its search's progress in `basic-variant-state-<time>.json`.
    let claims = (names_settings(&stem) && !stem.contains("-state-")) || kind == Kind::Gin;
    if stem.starts_with('.') || (!claims && stem.split(['_', '-', '.']).any(|word| NO_SETTINGS.contains(&word))) {
        return Ok(None);
    }
    let config = entry
        .read(limits::SETTINGS_BYTES)
        .map_err(|error| error.to_string())
        .and_then(|bytes| parse(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'), kind));
    match config {
        Ok(config) => {
            Ok((!config.is_empty()).then(|| Settings { file: entry.name.clone(), config, ..Settings::default() }))
        }
        Err(cause) if claims => Err(Error::Config(cause)),
        Err(_) => Ok(None),
    }
}

fn parse(text: &str, kind: Kind) -> Result<Config, String> {
    match kind {
        Kind::Toml => toml_config(text),
        Kind::Yaml => match yaml::parse(text)? {
            Value::String(_) => Err("it is plain text to YAML; write each setting as `key: value`".into()),
            value => flatten(value),
        },
        Kind::Gin => check_bulk(text.as_bytes(), JSON_OPENERS).map(|()| python::gin(text)),
        _ => flatten(json(text.as_bytes())?),
    }
}

pub const JSON_OPENERS: &[u8] = b"{[";

/// Refuses before parsing what would be refused after, when the memory is spent.
fn check_bulk(text: &[u8], openers: &[u8]) -> Result<(), String> {
    let fits = limits::bulk(text, openers) <= 20 * limits::CONFIG_VALUES;
    fits.then_some(()).ok_or_else(|| format!("it has over {} values", limits::CONFIG_VALUES))
}

/// As Python writes it.
pub fn json(text: &[u8]) -> Result<Value, String> {
    check_bulk(text, JSON_OPENERS)?;
    serde_json::from_slice(&quote_non_finite(text)).map_err(|error| error.to_string())
}

pub fn toml_config(text: &str) -> Result<Config, String> {
    fn json(value: toml::Value) -> Value {
        match value {
            toml::Value::String(text) => text.into(),
            toml::Value::Integer(number) => number.into(),
            toml::Value::Float(number) => float(number),
            toml::Value::Boolean(flag) => flag.into(),
            toml::Value::Datetime(time) => time.to_string().into(),
            toml::Value::Array(items) => items.into_iter().map(json).collect(),
            toml::Value::Table(table) => table.into_iter().map(|(key, value)| (key, json(value))).collect(),
        }
    }
    // Each dot of a key begins a table.
    check_bulk(text.as_bytes(), b"{[.")?;
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let line = 1 + error.span().and_then(|span| text.get(..span.start)).unwrap_or("").matches('\n').count();
        format!("{} at line {line}", error.message())
    })?;
    flatten(json(table.into()))
}

/// JSON has no infinity, and would make it null.
fn float(number: f64) -> Value {
    if number.is_finite() { number.into() } else { number.to_string().into() }
}

/// Anything but a table gives no settings.
fn flatten(mut value: Value) -> Result<Config, String> {
    /// Far longer than any real key. Each value's key repeats those above it, so long ones would multiply.
    const KEY_BYTES: usize = 1024;

    fn add(config: &mut Config, key: String, value: Value) -> Result<(), String> {
        if key.len() > KEY_BYTES || config.len() == limits::CONFIG_VALUES {
            return Err(format!("it has over {} values, or a key over {KEY_BYTES} bytes", limits::CONFIG_VALUES));
        }
        let Value::Object(table) = value else {
            config.insert(key, value);
            return Ok(());
        };
        let nested = |name: String| if key.is_empty() { name } else { format!("{key}.{name}") };
        table.into_iter().try_for_each(|(name, value)| add(config, nested(name), value))
    }

    // W&B wraps each setting as `{value: ..., desc: ...}`, beside its own bookkeeping.
    if let Some(table) =
        value.as_object_mut().filter(|table| table.contains_key("_wandb") || table.contains_key("wandb_version"))
    {
        table.retain(|key, wrapped| key != "_wandb" && wrapped.get("value").is_some());
        table.values_mut().for_each(|wrapped| *wrapped = wrapped["value"].take());
    }
    let mut config = Config::new();
    if value.is_object() {
        add(&mut config, String::new(), value)?;
    }
    Ok(config)
}
