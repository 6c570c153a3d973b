//! `trainer run`: trains a spec's seeds into a bundle.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use shared::gate;
use shared::run::Status;
use shared::text::count;

use super::comparison::Side;
use super::training::Training;
use crate::bundling::{Destination, Earlier, Existing};
use crate::engine::choice::TorchAccess;
use crate::engine::device::GPU_KEY;
use crate::spec::Work;
use crate::system::input::read_bundle;
use crate::system::overwrite::is_same_path;
use crate::system::{interrupt, output};
use crate::trial::{self, GpuConditions, RunSummary, Trial};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  trainer run ppo-cartpole --seeds 0..10 --out baseline.zip
  trainer run ppo-cartpole --seeds 0..10 --set gamma=0.8 --baseline baseline.zip
  trainer run ppo-cartpole --seeds 0..20 --out baseline.zip --resume")]
pub struct Args {
    /// Continue another bundle's trial under a new name, and leave that bundle as it is
    #[arg(long, value_name = "FILE.zip", conflicts_with = "resume", display_order = 100)]
    resume_from: Option<PathBuf>,
    #[command(flatten)]
    training: Training,
}

/// False also for other tools' logs and for an unreadable `path`, which is reported when the baseline is loaded.
fn is_gpu_bundle(path: &Path) -> bool {
    path.is_file() && read_bundle(path, |reader| Ok(reader.manifest().libraries.contains_key(GPU_KEY))).unwrap_or(false)
}

pub fn run(Args { resume_from, training: args }: &Args, torch: TorchAccess) -> Result<ExitCode> {
    ensure!(
        args.baseline.is_some() || args.comparison == Default::default(),
        "--json, --html, --gates and the other options of a comparison need --baseline"
    );
    let mut spec = args.spec()?;
    args.mode.apply(&mut spec);
    let bundle = args.bundle(&spec.name);
    let earlier = match resume_from {
        Some(source) => {
            ensure!(
                !is_same_path(source, &bundle),
                "--resume-from and --out both name {}; use --resume",
                bundle.display()
            );
            Some(Earlier::find_source(source)?.with_context(|| format!("there is no {} to resume", source.display()))?)
        }
        None if args.resume => Earlier::find(&bundle)?,
        None => None,
    };
    if let Some(earlier) = &earlier {
        let from_command = resume_from.is_some() && matches!(spec.work, Work::Command(_));
        ensure!(!from_command, "an outside command's runs have no checkpoints to continue from; --resume adds seeds");
        earlier.hand_down_choices(&mut spec);
    }
    let drawn = spec.draw_missing_seed()?;
    let shard = args.execution.shard;
    if !shard.is_whole() {
        ensure!(drawn.is_none(), "each shard would draw a seed of its own; give --seeds");
        shard.share(&spec.seeds, "seed")?;
    }
    let has_cpu_baseline = args.baseline.as_deref().is_some_and(|path| !is_gpu_bundle(path));
    let gpu_conditions = GpuConditions::detect(has_cpu_baseline || !shard.is_whole());
    let trial = Trial::resolve_with_gpu(spec, args.execution.torch(torch), gpu_conditions)?;
    earlier.iter().try_for_each(|earlier| earlier.allows(&trial.spec, shard))?;
    let check_code = |earlier: &Earlier| earlier.check_code(&trial.spec, args.force);
    let mixes_code = earlier.as_ref().map(check_code).transpose()?.unwrap_or(false);
    ensure!(
        !mixes_code || args.baseline.is_none(),
        "--baseline cannot judge the new code by runs of the old; use --force without resuming, or another --out"
    );
    let baseline = args.prepare_comparison(&bundle)?;
    let existing = if args.resume && earlier.is_none() { Existing::Refuse } else { args.existing() };
    let mut destination = Destination::claim(bundle, existing)?;
    let executor = args.execution.start(&destination.tasks_folder(), args.resume, args.force)?;

    if let Some(seed) = drawn {
        eprintln!("No seed was given, so {seed} was drawn; `--seed {seed}` repeats this run.");
    }
    if args.resume && earlier.is_none() {
        eprintln!("There is nothing to resume at {}, so training starts afresh.", destination.bundle.display());
    }
    trial.announce();
    let runs = destination.fill(&trial, earlier.as_ref(), &executor, shard)?;
    drop(executor);
    let result_path = destination.get_result_path();

    let interrupted = runs.iter().any(|run| run.status == Status::Interrupted);
    // Gates speak of the median of all runs, so a shard leaves them to `trainer merge`.
    let judged = !interrupted && shard.is_whole() && (baseline.is_some() || !trial.spec.gates.is_empty());
    let new = judged.then(|| Side::load(&result_path)).transpose()?;
    let gates =
        new.as_ref().map(|new| gate::evaluate(&trial.spec.gates, &Vec::from_iter(&new.runs))).unwrap_or_default();
    let wrote = format!("Wrote {} with {}.\n", result_path.display(), count(runs.len(), "run"));
    let summary =
        [trial::table(&runs), trial::gate_lines(&gates), trial::telling_output(&runs, &gates), wrote].concat();
    if let Some((baseline, new)) = baseline.zip(new) {
        // Stdout is the comparison's, which may be JSON.
        eprintln!("{summary}");
        return args.comparison.report(&baseline, &new);
    }
    output::print(&summary)?;
    if interrupted {
        let goes_on = if trial.choice.is_some() {
            "continues exactly where this stopped"
        } else {
            "makes the unfinished runs again"
        };
        eprintln!("Interrupted. The same command with --resume {goes_on}.");
        return Ok(interrupt::EXIT_CODE.into());
    }
    let failed = runs.iter().any(RunSummary::failed) || gates.iter().any(|gate| gate.failure.is_some());
    Ok(ExitCode::from(u8::from(failed)))
}
