//! `trainer merge`: joins the bundles of shards, and judges the gates that each alone could not.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use shared::run::Status;
use shared::text::{count, printable};
use walkdir::WalkDir;

use crate::system::input;
use crate::system::output::{self, PendingFile};
use crate::system::overwrite::{FileKind, ensure_replaceable};
use crate::trial::{self, Checkpoints};
use crate::{bundling, harness};

#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 all is well; 1 a run or a gate fails; 2 a shard is missing, or of other work

Examples:
  trainer run ppo-cartpole --seeds 0..10 --shard 1/2 --out shards/1.zip
  trainer run ppo-cartpole --seeds 0..10 --shard 2/2 --out shards/2.zip
  trainer merge shards --out whole.zip")]
pub struct Args {
    /// Bundles, or folders that hold them
    #[arg(required = true, value_name = "PATH")]
    shards: Vec<PathBuf>,
    /// The bundle to write
    #[arg(long, short, value_name = "FILE.zip", default_value = "merged.zip")]
    out: PathBuf,
    /// Replace it if it exists
    #[arg(long)]
    force: bool,
}

impl Args {
    /// In a folder, an earlier result of merging is no shard, and nor is a zip among a command's logs or checkpoints.
    fn bundles(&self) -> Result<Vec<PathBuf>> {
        let (mut bundles, out) = (Vec::new(), self.out.canonicalize().ok());
        for path in &self.shards {
            let is_logs = |entry: &walkdir::DirEntry| {
                let name = entry.file_name().as_encoded_bytes();
                name.ends_with(b".zip.logs") || name.ends_with(b".zip.checkpoints")
            };
            for entry in WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(|entry| !is_logs(entry)) {
                let file = entry?.into_path();
                let is_shard = file.extension().is_some_and(|kind| kind == "zip") && file.canonicalize().ok() != out;
                bundles.extend((file.is_file() && (is_shard || file == *path)).then_some(file));
            }
        }
        Ok(bundles)
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let out = args.out.display();
    ensure!(args.force || !args.out.exists(), "{out} exists already; choose another --out, or replace it with --force");
    ensure_replaceable("--out", &args.out, FileKind::Bundle)?;
    // A training that is under way there would find its name taken, or replace the result.
    let training = Checkpoints::beside(&args.out);
    let _lock = training.folder().exists().then(|| training.lock()).transpose()?;
    let (bundles, mut pending) = (args.bundles()?, PendingFile::create(&args.out)?);
    let manifest = bundling::merge(&bundles, &mut pending)?;
    if args.force { pending.replace() } else { pending.keep_new() }?;

    let (mut text, mut failed) = (String::new(), false);
    // In a search, runs that fail are part of the result.
    if manifest.experiment.is_none() {
        let runs = input::Args::default().load(&args.out)?;
        for run in runs.iter().filter(|run| run.status != Status::Finished) {
            let why = if let Status::Failed { reason } = &run.status { reason } else { "it was interrupted" };
            text += &format!("{} FAILED: {}\n", printable(&run.name), printable(why));
        }
        let gates = harness::baseline::judge_gates(&runs);
        failed = !text.is_empty() || gates.iter().any(|gate| gate.failure.is_some());
        text += &trial::gate_lines(&gates);
    }
    let (runs, shards) = (count(manifest.runs.len(), "run"), count(bundles.len(), "shard"));
    output::print(&format!("{text}Wrote {out} with {runs} from {shards}.\n"))?;
    Ok(u8::from(failed).into())
}
