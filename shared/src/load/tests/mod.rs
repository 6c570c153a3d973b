//! Each test writes logs in the shape that some tool gives them, and loads those.

mod configs;
mod events;
#[cfg(not(target_arch = "wasm32"))]
mod fuzzing;
mod layouts;

mod tables;
mod tools;

use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;

use super::{Bytes, Loaded, Options, load};
use crate::finding::Code;
use crate::run::{Run, Seeding};
use crate::tfevents::{self, proto::Value};

/// A moment in 2023.
pub const START: f64 = 1.7e9;

/// A file within the chosen folder.
pub fn file(name: &str, content: impl Into<Vec<u8>>) -> Bytes {
    Bytes { name: format!("side/{name}"), bytes: content.into() }
}

pub fn zip_of<'a>(members: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in members {
        zip.start_file(name, SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored)).unwrap();
        zip.write_all(content).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// An event file begun `delay` seconds after [`START`]. Each value is its step plus that delay.
pub fn event_file(delay: f64, tags: &[&str], steps: impl IntoIterator<Item = i64>) -> Vec<u8> {
    let mut writer = tfevents::Writer::new(START + delay);
    for (step, index) in steps.into_iter().zip(1..) {
        for tag in tags {
            let value = Value::scalar(tag, step as f32 + delay as f32);
            writer.summary(step, START + delay + f64::from(index), vec![value]);
        }
    }
    writer.finish()
}

pub fn tens(first: i64, last: i64) -> impl Iterator<Item = i64> + Clone {
    (first..=last).step_by(10)
}

pub fn monitor(delay: f64, rows: &str) -> String {
    format!("#{{\"t_start\": {:?}, \"env_id\": \"CartPole-v1\"}}\nr,l,t\r\n{rows}", START + delay)
}

/// A Stable-Baselines3 model whose training began `delay` seconds after [`START`].
pub fn model(seed: &str, delay: f64) -> Vec<u8> {
    let data = format!(
        r#"{{"seed": {seed}, "gamma": 0.99, "n_envs": 2, "num_timesteps": 2048, "_total_timesteps": 2000,
        "start_time": {}, "tensorboard_log": "/home/someone/tb", "_n_updates": 10, "target_kl": Infinity,
        "policy_class": {{":serialized:": "gAWV", "__module__": "sb3.policies", "__init__": "<function at 0x7f00>"}},
        "_last_obs": {{":serialized:": "gAWV"}},
        "clip_range": {{":type:": "<class>", ":serialized:": "gAWV", "value_schedule": "Constant(0.2)"}}}}"#,
        ((START + delay) * 1e9) as u64
    );
    let system = "- OS: Linux-6.1-x86_64 # 1 SMP Tue Jan 1\n- Stable-Baselines3: 2.3.0\n- PyTorch: 2.4.0\n";
    zip_of([("data", data.as_bytes()), ("policy.pth", b"weights"), ("system_info.txt", system.as_bytes())])
}

pub fn runs_with(files: &[Bytes], options: &Options) -> Vec<Run> {
    let Loaded { runs, errors, .. } = load(files, options);
    assert_eq!(errors, []);
    runs
}

pub fn runs(files: &[Bytes]) -> Vec<Run> {
    runs_with(files, &Options::default())
}

pub fn only_run(files: &[Bytes]) -> Run {
    let mut runs = runs(files);
    assert_eq!(runs.len(), 1, "{:?}", names(&runs));
    runs.remove(0)
}

/// The first error, as the user reads it.
pub fn refusal(files: &[Bytes]) -> String {
    let errors = load(files, &Options::default()).errors;
    errors.first().map(|error| format!("{} {}", error.file, error.message)).expect("the load fails")
}

pub fn names(runs: &[Run]) -> Vec<&str> {
    runs.iter().map(|run| run.name.as_str()).collect()
}

pub fn series_names(run: &Run) -> Vec<&str> {
    run.series.iter().map(|series| series.name.as_str()).collect()
}

pub fn points(run: &Run, name: &str) -> Vec<(i64, f64)> {
    run.series(name).unwrap_or_else(|| panic!("no {name} in {:?}", series_names(run))).points().collect()
}

pub fn seed(run: &Run) -> Option<u64> {
    if let Seeding::Seeded(seeds) = run.seeding { Some(seeds.run) } else { None }
}

#[track_caller]
pub fn assert_finds(run: &Run, code: Code, part: &str) {
    let found = run.findings.iter().any(|finding| finding.code == code && finding.message.contains(part));
    assert!(found, "no {code:?} with `{part}` in {:?}", run.findings);
}
