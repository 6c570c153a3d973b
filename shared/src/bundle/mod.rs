//! The bundle: a zip of runs with all that is needed to compare and to repeat them.
//!
//! `trace.csv` is the record of a run's values. The event files repeat them at 32 bits for TensorBoard and add the
//! wall times, and `series.bin` is a cache of both.

pub(crate) mod cache;
mod manifest;
mod read;
mod tables;
#[cfg(test)]
pub(crate) mod tests;
mod write;

pub use manifest::{FORMAT, Git, Logged, Manifest, RunEntry};
pub use read::Reader;
pub use write::{WriteError, Writer};

use crate::fingerprint::Fingerprint;
use crate::run::{Config, Worker};
use crate::series::Series;

pub(crate) const MANIFEST: &str = "manifest.json";
pub(crate) const FINGERPRINTS: &str = "fingerprints.csv";
const SPEC: &str = "spec.toml";
const TRACE: &str = "trace.csv";
/// Holds a folder for each worker, with a trace by its own steps.
const WORKERS: &str = "workers/";
const CACHE: &str = "series.bin";
/// TensorBoard reads the files that have `tfevents` in their names. The usual time and host name are left out.
const TRAIN_EVENTS: &str = "train/events.out.tfevents.lockstep";
const EVAL_EVENTS: &str = "eval/events.out.tfevents.lockstep";
/// TensorBoard takes a session's metrics from the folders below the one that has its hparams.
const HPARAMS_EVENTS: &str = "events.out.tfevents.hparams";
/// The files of a run's folder that its cache stands for.
const CACHED: [&str; 3] = [TRACE, TRAIN_EVENTS, EVAL_EVENTS];

/// What one run leaves in a bundle.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct RunFiles {
    /// Wall times are seconds since 1970.
    pub series: Vec<Series>,
    /// Those of an outside command. Their wall times are not kept.
    pub workers: Vec<Worker>,
    pub fingerprints: Vec<Fingerprint>,
    /// Further files of the run's folder, such as `model.safetensors`, by name.
    pub attachments: Vec<(String, Vec<u8>)>,
}

/// What a spec says of how each of its runs learns, by dotted key.
pub fn settings_of(spec_toml: &str) -> Result<Config, String> {
    let mut config = crate::load::toml_config(spec_toml)?;
    config.retain(|key, _| !matches!(key.split(['.', '[']).next(), Some("seeds" | "seeding" | "gates" | "search")));
    Ok(config)
}

/// Whether a name is one part of a path on any system, and so stays where it is put when a bundle is unzipped.
fn is_plain_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\\', ':'])
}

fn run_file(id: &str, name: &str) -> String {
    format!("runs/{id}/{name}")
}
