//! `trainer show`: lists the runs of a bundle or of another tool's logs.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use shared::overview::Overview;
use shared::report;
use shared::text::{list, printable};

use crate::system::{input, output};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  trainer show baseline.zip\n  trainer show logs/ --series 'eval/*' --from 100000")]
pub struct Command {
    /// A bundle, a log file, or a folder or zip of runs
    path: PathBuf,
    /// Print each run and series as JSON
    #[arg(long)]
    json: bool,
    /// The series that strength and the other metrics are of [default: the first known name for a return]
    #[arg(long, value_name = "NAME")]
    metric: Option<String>,
    /// What a random policy earns, which strength counts from [default: known for common environments]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    random_return: Option<f64>,
    #[command(flatten)]
    range: input::StepRange,
    #[command(flatten)]
    input: input::Args,
}

pub fn run(command: Command) -> Result<ExitCode> {
    let runs = command.range.apply(command.input.load(&command.path)?)?;
    if let Some(name) = &command.metric {
        let names: BTreeSet<&str> = runs.iter().flat_map(|run| &run.series).map(|series| &*series.name).collect();
        ensure!(names.contains(name.as_str()), "no run has `{name}`; the series are {}", printable(&list(names)));
    }
    ensure!(command.random_return.is_none_or(f64::is_finite), "--random-return must be a finite number");
    let overview = Overview::new(&runs, command.metric.as_deref(), command.random_return);
    if command.json {
        output::print_json(&overview)?;
    } else {
        output::print(&report::listing(&command.path.display().to_string(), &overview, output::terminal()))?;
    }
    // The system takes the memory back in one piece, far faster than it can be freed column by column.
    std::mem::forget(runs);
    Ok(ExitCode::SUCCESS)
}
