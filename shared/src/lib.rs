//! What the command line and the browser have in common: runs, the bundle format, log readers and the comparison.
//!
//! Everything here builds for wasm32, reads bytes rather than paths, and never panics on any input.

pub mod bundle;
mod cells;
pub mod compare;
mod cow_vec;
pub mod experiment;
pub mod export;
pub mod figure;
pub mod finding;
pub mod fingerprint;
pub mod gate;
pub mod load;
pub mod metrics;
pub mod overview;
pub mod redaction;
pub mod report;
pub mod run;
pub mod series;
pub mod smoothing;
pub mod snapshot;
pub mod sorting;
pub mod stats;
pub mod summary;
pub mod text;
mod tfevents;
