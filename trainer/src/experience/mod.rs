//! What an algorithm gathers from its environments, and what it logs.

mod collector;
mod fingerprints;
mod journal;
mod normalizer;

pub use collector::{Collector, CollectorState};
pub use journal::Journal;
pub use normalizer::Normalizer;
