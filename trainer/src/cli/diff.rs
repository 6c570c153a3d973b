//! `trainer diff`: holds a new side against a baseline.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::comparison::{self, Side};
use crate::html;
use crate::system::input;

#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 identical or pass; 1 failed, regressed or diverged; 2 bad input; 3 inconclusive

Examples:
  trainer diff baseline.zip new.zip
  trainer diff logs/main logs/branch --metric rollout/ep_rew_mean --markdown summary.md")]
pub struct Command {
    /// What to hold the new side against: a bundle, a log file, or a folder or zip of runs
    baseline: PathBuf,
    /// The runs to judge, in any of the same forms
    new: PathBuf,
    #[command(flatten)]
    comparison: comparison::Args,
    #[command(flatten)]
    input: input::Args,
}

pub fn run(Command { baseline, new, comparison, input }: Command) -> Result<ExitCode> {
    comparison.check()?;
    let paths = [baseline, new];
    let side = |(path, label): (&PathBuf, String)| Ok(Side { label, runs: input.load(path)? });
    let sides: Vec<Side> = paths.iter().zip(html::names_for(&paths)).map(side).collect::<Result<_>>()?;
    comparison.report(&sides[0], &sides[1])
}
