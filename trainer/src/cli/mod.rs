//! The command line: a module for each command, and for each set of options that several share.

mod accept;
mod audit;
mod check;
mod comparison;
mod completions;
mod diff;
mod eval;
mod export;
mod merge;
mod pictures;
mod play;
mod presets;
mod report;
mod run;
mod search;
mod settings;
mod show;
mod training;
mod view;
mod work;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::engine::choice::{NeedsTorch, Torch};
use crate::engine::handover;
use crate::system::message;

/// The exit code of bad usage and unreadable input. Verdicts have 0, 1 and 3.
const UNUSABLE: u8 = 2;

/// Lockstep: did my change break learning, and can I trust the comparison?
#[derive(Parser)]
#[command(name = "trainer", version)]
#[command(after_help = "Examples:
  trainer run ppo-cartpole --seeds 0..10 --out baseline.zip
  trainer run ppo-cartpole --seeds 0..10 --set gamma=0.5 --out new.zip
  trainer diff baseline.zip new.zip --html report.html

`trainer COMMAND --help` has more.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Train a spec for one or more seeds, and write a bundle
    Run(Box<run::Args>),
    /// Hold new runs against a baseline, and give a verdict
    Diff(diff::Command),
    /// Run a suite, and hold each case against its baseline or another revision
    Check(check::Args),
    /// Make the present results of a suite's cases their baselines
    Accept(accept::Args),
    /// Test whether a spec or a training command is seeded properly
    Audit(audit::Args),
    /// Join the bundles that --shard wrote into one
    Merge(merge::Args),
    /// Try many settings of a spec, rank them, and confirm the best
    Search(Box<search::Args>),
    /// List the runs, series, seeds, config and wall time of a bundle or of other tools' logs
    Show(show::Command),
    /// Print every point as CSV: run,series,step,value,wall_time
    Export(export::Command),
    /// Open runs in the viewer, and follow those that are still training
    View(view::Args),
    /// Write a static site that compares runs with a baseline
    Report(report::Args),
    /// Score the policies saved in a bundle
    Eval(eval::Args),
    /// Drive a built-in environment from the keyboard, and save the episodes as a dataset
    Play(play::Args),
    /// List the presets, or print one as a commented starting spec
    Presets(presets::Args),
    /// Print a script that completes commands and options in a shell
    Completions(completions::Args),
    #[command(hide = true)]
    Work(work::Args),
}

fn run(command: Command, linked: Option<Torch>) -> anyhow::Result<ExitCode> {
    let torch = handover::access(linked)?;
    match command {
        Command::Run(args) => run::run(&args, torch),
        Command::Diff(command) => diff::run(command),
        Command::Check(args) => check::run(&args, torch),
        Command::Accept(args) => accept::run(&args, torch),
        Command::Audit(args) => audit::run(&args, torch),
        Command::Merge(args) => merge::run(&args),
        Command::Search(args) => search::run(&args, torch),
        Command::Show(command) => show::run(command),
        Command::Export(command) => export::run(command),
        Command::View(args) => view::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Eval(args) => eval::run(&args, torch),
        Command::Play(args) => play::run(&args),
        Command::Presets(args) => presets::run(&args),
        Command::Completions(args) => completions::run(&args),
        Command::Work(args) => work::run(&args, torch),
    }
}

/// `linked` is the torch engine, in the binary that has it.
pub fn main(linked: Option<Torch>) -> ExitCode {
    crate::system::memory::exit_on_allocation_failure(UNUSABLE);
    run(Cli::parse().command, linked).unwrap_or_else(|error| {
        message::error(&if error.is::<NeedsTorch>() { handover::to_torch() } else { error });
        ExitCode::from(UNUSABLE)
    })
}
