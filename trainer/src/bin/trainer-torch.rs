//! `trainer` with libtorch linked. `trainer` hands over to it when a run needs the torch engine.

// The engine's tests belong to the library, and `--all-targets` would build them here too.
#![cfg(not(test))]

#[path = "../engine/torch/mod.rs"]
mod torch;

use trainer::{engine, model};

fn main() -> std::process::ExitCode {
    trainer::cli::main(Some(torch::TORCH))
}
