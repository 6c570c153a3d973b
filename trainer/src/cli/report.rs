//! `trainer report`: writes a static site of comparisons.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rayon::prelude::*;
use shared::compare::compare;
use shared::snapshot::{Group, Study};
use shared::text::printable;

use super::comparison::Rules;
use crate::html;
use crate::system::{input, memory, output};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  trainer report main.zip faster.zip smaller.zip --out site")]
pub struct Args {
    /// The baseline, then each side to hold against it
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The folder to write
    #[arg(long, value_name = "FOLDER", default_value = "site")]
    out: PathBuf,
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    input: input::Args,
}

/// Succeeds whatever the verdicts are: a site that shows a regression is still worth publishing.
pub fn run(args: &Args) -> Result<ExitCode> {
    html::ensure_viewer()?;
    let options = args.rules.options()?;
    let load = |(name, path): (String, &PathBuf)| Ok(Group::new(name, args.input.load(path)?));
    let groups = html::names_for(&args.paths).into_iter().zip(&args.paths).map(load).collect::<Result<Vec<_>>>()?;
    let study = Study::new(groups, options);
    let study = study.with_champions().unwrap_or(study);
    let Study { groups, options, .. } = &study;
    let judge = |new: &Group| {
        compare(&groups[0].runs, &new.runs, options).with_context(|| format!("cannot judge {}", printable(&new.name)))
    };
    memory::ensure_comparison_fits(groups[1..].iter().flat_map(|new| groups[0].runs.iter().chain(new.runs.iter())))?;
    let comparisons = groups[1..].par_iter().map(judge).collect::<Result<Vec<_>>>()?;
    html::site::write(&args.out, &study, &comparisons)?;
    for (group, comparison) in study.groups[1..].iter().zip(&comparisons) {
        output::print(&format!("{:<13}{}\n", comparison.verdict.name(), printable(&group.name)))?;
    }
    output::print(&format!(
        "Wrote {0}. Publish it on any file server, or try it with `python3 -m http.server -d {0}`.\n",
        args.out.display()
    ))?;
    Ok(ExitCode::SUCCESS)
}
