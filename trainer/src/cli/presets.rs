//! `trainer presets`: lists them, or prints one as a starting spec.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::spec::{self, Spec, presets};
use crate::system::{message, output};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  trainer presets ppo-cartpole > mine.toml && trainer run mine.toml")]
pub struct Args {
    /// The preset to print, with every key and its meaning
    name: Option<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let names = || presets::ALL.iter().map(|preset| preset.name);
    let Some(name) = &args.name else {
        let width = names().map(str::len).max().unwrap_or(0);
        let lines = presets::ALL.iter().map(|preset| format!("{:width$}  {}\n", preset.name, preset.summary()));
        output::print(&lines.collect::<String>())?;
        return Ok(ExitCode::SUCCESS);
    };
    let preset = presets::find(name).with_context(|| {
        format!("there is no preset `{name}`{} (`trainer presets` lists them)", message::did_you_mean(name, names()))
    })?;
    let settings = spec::commented(&Spec::load(name, Path::new(""), &[])?);
    output::print(&format!("# {}\n\n{settings}", preset.summary()))?;
    Ok(ExitCode::SUCCESS)
}
