//! A Stable-Baselines3 model zip, the only place where that library records its settings and seed.
//!
//! Its `data` entry is JSON. An object that JSON cannot hold is a pickle under `:serialized:`, which is never
//! unpickled, beside its attributes as plain values.

use serde_json::Value;

use super::{Settings, flatten, pickle};
use crate::load::{Entry, Error, limits};
use crate::run::Facts;

/// Paths, times and training state, which differ between equal runs. So does nearly every private attribute.
#[rustfmt::skip]
const NO_SETTINGS: [&str; 13] = [
    "tensorboard_log", "start_time", "num_timesteps", "verbose", "ep_info_buffer", "ep_success_buffer",
    "exploration_rate", "exploration_schedule", "lr_schedule", "observation_space", "action_space", "batch_norm_stats",
    "batch_norm_stats_target",
];
const PRIVATE_SETTINGS: [&str; 2] = ["_total_timesteps", "_stats_window_size"];
/// The settings that may be functions of the remaining progress.
const SCHEDULES: [&str; 3] = ["learning_rate", "clip_range", "clip_range_vf"];
/// The lines of `system_info.txt` that name the code that trained. The rest describe the platform.
const CODE: [&str; 1] = ["stable-baselines3"];

/// `None` if the zip is not such a model.
pub fn from_model(file: &str, members: &[Entry]) -> Result<Option<Settings>, Error> {
    let member = |name: &str| members.iter().find(|member| member.name == name);
    let marks = ["_stable_baselines3_version", "system_info.txt", "policy.pth"];
    let Some(data) = member("data").filter(|_| marks.iter().any(|mark| member(mark).is_some())) else {
        return Ok(None);
    };
    let json = data.read(limits::SETTINGS_BYTES).map_err(|error| Error::Config(format!("its data {error}")))?;
    let Value::Object(mut data) = super::json(&json).map_err(Error::Config)? else {
        return Err(Error::Config("its data is no JSON object".into()));
    };
    let model_steps = Some(data.get("num_timesteps").and_then(Value::as_u64).unwrap_or(0));
    // Early versions give seconds, later ones nanoseconds.
    let model_start = data.get("start_time").and_then(Value::as_f64).map(|at| if at > 1e12 { at / 1e9 } else { at });
    data.retain(|key, _| {
        PRIVATE_SETTINGS.contains(&key.as_str()) || !(key.starts_with('_') || NO_SETTINGS.contains(&key.as_str()))
    });
    let data = data.into_iter().map(|(key, value)| {
        let serialized = value[":serialized:"].as_str().filter(|_| SCHEDULES.contains(&key.as_str()));
        let function = serialized.and_then(pickle::describe_function);
        let value = match (plain(value), function) {
            (Value::Object(attributes), Some(function)) if attributes.is_empty() => function.into(),
            (value, _) => value,
        };
        (key.trim_start_matches('_').to_owned(), value)
    });
    let config = flatten(data.collect()).map_err(Error::Config)?;

    let info = member("system_info.txt").map(|info| info.read(limits::SETTINGS_BYTES)).transpose()?.unwrap_or_default();
    let (code, platform) =
        facts(&String::from_utf8_lossy(&info)).into_iter().partition(|(name, _)| CODE.contains(&name.as_str()));
    Ok(Some(Settings { file: file.into(), config, code, platform, model_steps, model_start }))
}

/// Of a pickled class, its module. Of another object, the attributes that are settings and print no memory address.
fn plain(mut value: Value) -> Value {
    if let Some(object) = value.as_object_mut().filter(|object| object.contains_key(":serialized:")) {
        if let Some(module) = object.remove("__module__") {
            return module;
        }
        let is_state = |key: &str| key.starts_with([':', '_']) || key == "noise_prev" || key == "noises";
        object.retain(|key, value| !is_state(key) && !value.to_string().contains(" at 0x"));
    }
    value
}

/// Lines such as `- PyTorch: 2.1.0`.
fn facts(text: &str) -> Facts {
    let fact = |line: &str| {
        let (name, value) = line.trim_start_matches(['-', ' ']).split_once(": ")?;
        // After the system's name come the build number and date of its kernel.
        let value = if name == "OS" { value.split(' ').next()? } else { value };
        Some((name.to_lowercase(), value.trim().to_owned()))
    };
    text.lines().take(100).filter_map(fact).collect()
}
