//! `trainer eval`: scores or shows the policies in a bundle.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use serde::Serialize;
use shared::bundle::RunEntry;
use shared::experiment::WINNER;
use shared::stats;
use shared::text::{count, number, printable};

use crate::bundling::stored_spec;
use crate::engine::choice::{Choice, EngineName, TorchAccess};
use crate::engine::device::DeviceRequest;
use crate::screen::{self, Pace, Screen};
use crate::spec::{Override, Spec, Training, Work};
use crate::system::input::read_bundle;
use crate::system::output;
use crate::training::{BEST_WEIGHTS, Evaluator, LAST_WEIGHTS};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  trainer eval ppo-cartpole.zip --best --episodes 100
  trainer eval ppo-cartpole.zip --watch")]
pub struct Args {
    /// A bundle that `trainer run` or `trainer search` wrote
    bundle: PathBuf,
    /// Score the policy of each run's best evaluation, not its last
    #[arg(long)]
    best: bool,
    /// Only this run, such as seed-3
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Episodes for each run, and for each task [default: the spec's eval.episodes]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    episodes: Option<u32>,
    /// The base seed of the episodes [default: each run's own, which gives the episodes of eval/return]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Any engine plays any policy that it can hold
    #[arg(long, default_value = "auto")]
    engine: EngineName,
    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    device: DeviceRequest,
    /// Let the bundle name a Python module to import, as an environment such as `module:Env-v0` does
    #[arg(long)]
    trust: bool,
    /// Print JSON, with every episode's return
    #[arg(long)]
    json: bool,
    /// Show the episodes of the first run in the terminal, in place of the scores
    #[arg(long, conflicts_with = "json")]
    watch: bool,
    #[command(flatten)]
    pace: Pace,
}

#[derive(Serialize)]
struct Scored {
    run: String,
    mean: f64,
    returns: Vec<f64>,
}

struct Policy {
    run: String,
    seed: u64,
    weights: Vec<u8>,
}

/// The spec and the runs of a search's winner, which are the policies of interest in its bundle.
fn winner(bundle: &Path, base: &Spec) -> Result<(Spec, Option<Vec<String>>)> {
    let experiment = read_bundle(bundle, |reader| Ok(reader.manifest().experiment.clone()))?;
    let winner = experiment.into_iter().flat_map(|it| it.trials).find(|entry| entry.trial.name == WINNER);
    let winner = winner
        .with_context(|| format!("the search in {} confirmed no winner, so it kept no policy", bundle.display()))?;
    let change = |(key, value): (&String, _)| anyhow::Ok(Override::new(key, toml::Value::try_from(value)?));
    let settings = winner.applied_to(&base.settings()?);
    let overrides = settings.iter().map(change).collect::<Result<Vec<_>>>()?;
    // A task with no arguments is among no settings.
    let mut written = base.written.clone();
    let has_tasks =
        |table: &toml::Value| table.get("tasks").and_then(toml::Value::as_table).is_some_and(|it| !it.is_empty());
    written.retain(|key, table| key == "gymnasium" && has_tasks(table));
    Ok((Spec { written, ..base.clone() }.vary(&overrides)?, Some(winner.runs)))
}

pub fn run(args: &Args, torch: TorchAccess) -> Result<ExitCode> {
    let name = args.bundle.display();
    let file = if args.best { BEST_WEIGHTS } else { LAST_WEIGHTS };
    let stored = stored_spec(&args.bundle, read_bundle(&args.bundle, |reader| Ok(reader.spec()?))?)?;
    let (stored, ids) = if stored.search.is_some() { winner(&args.bundle, &stored)? } else { (stored, None) };
    let Work::Training(spec) = stored.work else {
        bail!("{name} holds the logs of an outside command, and no policy that Lockstep can play");
    };
    ensure!(
        args.trust || !spec.env.contains(':'),
        "{name} was trained on `{}`, whose module would be imported and so run; pass --trust if you know it",
        printable(&spec.env)
    );
    let choice = Choice::new(args.engine, &args.device, spec.needs_torch(), torch)?;
    choice.warn_of_dropped();
    let policies: Vec<Policy> = read_bundle(&args.bundle, |reader| {
        let wanted = |run: &&RunEntry| {
            args.run.as_ref().is_none_or(|id| *id == run.id) && ids.as_ref().is_none_or(|ids| ids.contains(&run.id))
        };
        let policy = |run: &RunEntry| {
            ensure!(
                reader.has_attachment(&run.id, file),
                "{} has no {file}; choose another with --run",
                printable(&run.id)
            );
            let seed = args.seed.unwrap_or(run.seeds.evaluation);
            Ok(Policy { run: run.id.clone(), seed, weights: reader.attachment(&run.id, file)? })
        };
        reader.manifest().runs.iter().filter(wanted).map(policy).collect()
    })?;
    let first = policies.first().with_context(|| format!("{name} has no such run; `trainer show` lists its runs"))?;
    let episodes = args.episodes.map_or(spec.eval.episodes, |episodes| episodes as usize);
    if args.watch {
        screen::unless_quit(watch(&spec, &choice, first, episodes, &args.pace))?;
        return Ok(ExitCode::SUCCESS);
    }

    let score = |(index, policy): (usize, &Policy)| {
        let engine = choice.engine(choice.device_of(index));
        let scores = Evaluator::new(&spec, policy.seed, episodes)
            .and_then(|mut evaluator| evaluator.play_saved(&spec, engine, &policy.weights, episodes, &mut |_| Ok(())))
            .with_context(|| format!("{name}: {}", printable(&policy.run)))?;
        let returns: Vec<f64> = scores.iter().map(|score| score.total_reward).collect();
        Ok(Scored { run: policy.run.clone(), mean: stats::mean(&returns), returns })
    };
    let scored: Vec<Scored> = policies.par_iter().enumerate().map(score).collect::<Result<_>>()?;
    output::print(&if args.json {
        format!("{:#}\n", serde_json::json!({ "env": spec.env, "weights": file, "runs": scored }))
    } else {
        let (which, env) = (if args.best { "best" } else { "last" }, printable(&spec.env));
        format!("Returns of the {which} policy on {env}, over {}\n{}", count(episodes, "episode"), table(&scored))
    })?;
    Ok(ExitCode::SUCCESS)
}

fn table(scored: &[Scored]) -> String {
    let width = scored.iter().map(|row| row.run.len()).max().unwrap_or(0);
    let mut text = format!("{:width$}  {:>9}  {:>9}  {:>9}  {:>9}\n", "run", "mean", "deviation", "least", "most");
    for Scored { run, mean, returns } in scored {
        let extreme = |pick: fn(f64, f64) -> f64| returns.iter().copied().fold(returns[0], pick);
        let [mean, deviation, least, most] =
            [*mean, stats::deviation(returns), extreme(f64::min), extreme(f64::max)].map(number);
        let _ = writeln!(text, "{:width$}  {mean:>9}  {deviation:>9}  {least:>9}  {most:>9}", printable(run));
    }
    text
}

fn watch(spec: &Training, choice: &Choice, policy: &Policy, episodes: usize, pace: &Pace) -> Result<()> {
    let mut evaluator = Evaluator::new(spec, policy.seed, 1)?;
    let (spaces, mut screen) = (evaluator.spaces(), Screen::open("trainer eval --watch")?);
    let below = [format!("The policy of {}. q or Esc quits.", printable(&policy.run))];
    evaluator.play_saved(spec, choice.engine(choice.device_of(0)), &policy.weights, episodes, &mut |moment| {
        screen.show(&spec.env, &spaces, moment.frame, moment.episode, moment.score, &below)?;
        screen.wait(Some(pace.interval(&spec.env))).map(drop)
    })?;
    Ok(())
}
