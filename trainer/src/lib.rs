//! The `trainer` command: specs, environments, algorithms, engines and orchestration.

/// In place of the standard macro, which panics once a pipe or terminal is closed, and would so lose a training.
macro_rules! eprintln {
    ($($text:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($text)*);
    }};
}

pub mod algorithm;
mod bundling;
pub mod cli;
pub mod dataset;
pub mod engine;
pub mod env;
mod executor;
pub mod experience;
mod harness;
mod html;
pub mod model;
pub mod numerics;
pub mod replay;
mod screen;
mod search;
mod spec;
mod system;
pub mod training;
mod trial;
