//! `trainer work`: what a task of a Slurm job array runs. People have no need to.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::engine::choice::TorchAccess;
use crate::executor::task;
use crate::system::interrupt;

#[derive(clap::Args)]
pub struct Args {
    array: PathBuf,
    index: usize,
}

pub fn run(args: &Args, torch: TorchAccess) -> Result<ExitCode> {
    Ok(if task::work(&args.array, args.index, torch)? { ExitCode::SUCCESS } else { interrupt::EXIT_CODE.into() })
}
