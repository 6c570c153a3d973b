//! `trainer export`: runs as CSV.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use shared::export;

use crate::system::{input, message, output};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  trainer export logs/ > points.csv\n  \
                        trainer export baseline.zip --summary --series eval/return")]
pub struct Command {
    /// A bundle, a log file, or a folder or zip of runs
    path: PathBuf,
    /// A row for each series and step, with each run's value and their mean, median, deviation and number
    #[arg(long)]
    summary: bool,
    #[command(flatten)]
    range: input::StepRange,
    #[command(flatten)]
    input: input::Args,
}

pub fn run(command: Command) -> Result<ExitCode> {
    let runs = command.input.load(&command.path)?;
    for run in &runs {
        run.findings.iter().for_each(|finding| message::warn(&format!("{}: {}", finding.code.name(), finding.message)));
    }
    let path = command.path.display();
    ensure!(runs.iter().any(|run| !run.series.is_empty()), "{path} holds no points; its runs have logged nothing yet");
    let runs = command.range.apply(runs)?;
    output::print_with(|out| if command.summary { export::summary(&runs, out) } else { export::points(&runs, out) })?;
    Ok(ExitCode::SUCCESS)
}
