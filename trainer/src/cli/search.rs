//! `trainer search`: tries settings, ranks them, and confirms the best.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use shared::compare::Comparison;
use shared::experiment::{Experiment, Objective, ObjectiveGain, Outcome, START, Trial, TrialEntry, WINNER};
use shared::report;
use shared::text::{count, number, printable};

use super::comparison::{Side, in_words};
use super::training::Training;
use crate::engine::choice::{Choice, TorchAccess};
use crate::search::{self, Plan, Searched, Store};
use crate::spec::Spec;
use crate::system::input::read_bundle;
use crate::system::{interrupt, message, output};

/// The terminal lists so many of the best trials, and as many of the failed.
const MOST_LISTED: usize = 25;

#[derive(clap::Args)]
#[command(after_help = "The spec needs a [search.space] table, which --set can give a preset.
A --baseline that is a search too is compared trial by trial, and any other with the winner.

Examples:
  trainer search tune.toml --out tuned.zip
  trainer search ppo-cartpole --set 'search.space.gamma=[0.9, 0.98, 0.995]' --seeds 0..5")]
pub struct Args {
    /// Where to write the winner's spec [default: the bundle's name with .best.toml]
    #[arg(long, value_name = "FILE.toml", display_order = 100)]
    best: Option<PathBuf>,
    /// Stop after training this many more trials; --resume goes on
    #[arg(long, value_name = "N", display_order = 100)]
    stop_after: Option<NonZeroUsize>,
    #[command(flatten)]
    training: Training,
}

#[derive(Serialize)]
struct Json<'a> {
    complete: bool,
    objective: &'a Objective,
    /// The trial of rank 1, if it finished.
    best: Option<&'a Trial>,
    /// By rank.
    trials: Vec<&'a Trial>,
    /// The trials on fresh seeds.
    confirmation: Vec<&'a Trial>,
    verdict: Option<shared::compare::Verdict>,
    improved: Option<bool>,
    /// The winner's gain in the objective over the starting spec, on the fresh seeds.
    objective_gain: Option<ObjectiveGain>,
    comparison: Option<&'a Comparison>,
    bundle: &'a Path,
    best_spec: Option<&'a Path>,
}

pub fn run(Args { best, stop_after, training: args }: &Args, torch: TorchAccess) -> Result<ExitCode> {
    let (spec, shard) = (args.spec()?, args.execution.shard);
    let bundle = args.bundle(&format!("{}-search", spec.name));
    let best_path = best.clone().unwrap_or_else(|| usual_best_path(&spec, &bundle));
    let plan = Plan::new(spec, args.mode, shard, args.execution.torch(torch))?;
    let baseline = args.prepare_comparison(&bundle)?;
    args.check_best_path(&best_path, &bundle)?;
    let store = Store::open(&plan, bundle.clone(), args.existing())?;
    if shard.is_whole() {
        output::ensure_writable(&best_path)?;
    }
    let is_free = !best_path.exists() || args.force || store.runs() > 0 || (args.resume && bundle.exists());
    ensure!(
        is_free,
        "{} exists already; choose another --best or --out, or replace it with --force",
        best_path.display()
    );
    let executor = args.execution.start(&store.destination.tasks_folder(), args.resume, args.force)?;
    announce(&plan, &store, args.resume);
    let allowance = stop_after.map_or(usize::MAX, NonZeroUsize::get);
    let Searched { experiment, best, is_complete, telling_output } = search::run(&plan, &store, &executor, allowance)
        .with_context(|| {
        let kept = if store.runs() > 0 { " (--resume keeps the runs so far)" } else { "" };
        format!("{} was not written{kept}", bundle.display())
    })?;
    drop(executor);
    let bundle = store.destination.get_result_path();

    let best_path = match best.zip(experiment.best()).filter(|_| shard.is_whole() && bundle == store.destination.bundle)
    {
        Some((spec, entry)) => {
            let note = printable(&format!("{}, the best by {}", entry.trial.name, experiment.objective)).into_owned();
            output::write_file(&best_path, format!("# {note}\n{}", spec.to_short_toml()).as_bytes())?;
            Some(best_path.as_path())
        }
        None => None,
    };
    if is_complete {
        store.finish()?;
    }
    let fresh_sides = if is_complete { load_fresh_sides(&experiment, &bundle)? } else { None };
    let objective_gain =
        fresh_sides.as_ref().and_then(|[start, winner]| experiment.objective.compute_gain(&start.runs, &winner.runs));
    let sides = match baseline.filter(|_| is_complete) {
        Some(baseline) => Some([baseline, Side::load(&bundle)?]),
        None => fresh_sides,
    };
    let judged = sides.map(|sides| judge(args, sides, &experiment.objective)).transpose()?.flatten();
    // The verdict scores the curves in its own way, and may favour a winner that has the worse objective.
    let is_objective_better = args.baseline.is_some() || objective_gain.is_some_and(|gain| gain.value > 0.0);
    let mut trials: Vec<&Trial> = experiment.trials.iter().map(|entry| &entry.trial).collect();
    trials.sort_by_key(|trial| trial.rank.unwrap_or(usize::MAX));
    let confirmation = trials.split_off(trials.partition_point(|trial| trial.rank.is_some()));
    let comparison = judged.as_ref().map(|(comparison, _)| comparison);
    let result = Json {
        complete: is_complete,
        objective: &experiment.objective,
        best: experiment.best().map(|entry| &entry.trial),
        trials,
        confirmation,
        verdict: comparison.map(|comparison| comparison.verdict),
        improved: comparison.map(|comparison| comparison.improved && is_objective_better),
        objective_gain,
        comparison,
        bundle: &bundle,
        best_spec: best_path,
    };
    telling_output.lines().for_each(|line| eprintln!("{line}"));
    let words = judged.as_ref().map_or("", |(_, words)| words);
    if args.comparison.json { output::print_json(&result) } else { output::print(&summary(&result, words)) }?;

    if !is_complete {
        eprintln!("The search is not complete. The same command with --resume continues exactly where this stopped.");
        return Ok(if interrupt::requested() { interrupt::EXIT_CODE.into() } else { ExitCode::SUCCESS });
    }
    let winner = result.confirmation.first().or(result.best.as_ref());
    Ok(ExitCode::from(match result.verdict.filter(|_| args.baseline.is_some()) {
        Some(verdict) => verdict.exit_code(),
        None => u8::from(winner.is_none_or(|winner| winner.outcome != Outcome::Finished)),
    }))
}

/// A spec finds its command, dataset or module from its own folder, so such a winner goes beside the spec.
fn usual_best_path(spec: &Spec, bundle: &Path) -> PathBuf {
    let path = bundle.with_extension("best.toml");
    spec.home().zip(path.file_name()).map_or(path.clone(), |(folder, name)| folder.join(name))
}

fn announce(plan: &Plan, store: &Store, resumes: bool) {
    let Plan { base, search, .. } = plan;
    base.choice.iter().for_each(Choice::warn_of_dropped);
    let (trials, seeds) = (count(search.most_trials(), "trial"), count(base.spec.seeds.len(), "seed"));
    eprintln!("Searching {}: up to {trials} of {seeds}, with {}.", printable(&base.spec.name), base.means());
    if resumes {
        let again = (store.retries > 0).then(|| format!(", and trying again {} that failed", store.retries));
        eprintln!("Resuming with {} made earlier{}.", count(store.runs(), "run"), again.unwrap_or_default());
    }
}

/// The starting spec's runs and the winner's, if the former finished.
fn load_fresh_sides(experiment: &Experiment, bundle: &Path) -> Result<Option<[Side; 2]>> {
    let named = |name: &str| experiment.trials.iter().find(|entry| entry.trial.name == name);
    let side = |entry: &TrialEntry| {
        let runs = read_bundle(bundle, |reader| {
            let listed = reader.manifest().runs.iter().filter(|run| entry.runs.contains(&run.id));
            Ok(reader.load(&Vec::from_iter(listed))?)
        });
        anyhow::Ok(Side { label: entry.trial.name.clone(), runs: runs? })
    };
    let start = named(START).filter(|start| start.trial.outcome == Outcome::Finished);
    start.zip(named(WINNER)).map(|(start, winner)| Ok([side(start)?, side(winner)?])).transpose()
}

/// Against `--baseline`, or else the winner against the starting spec; with the words for the terminal.
fn judge(args: &Training, [baseline, new]: [Side; 2], objective: &Objective) -> Result<Option<(Comparison, String)>> {
    let mut options = args.comparison.clone();
    let rules = &mut options.rules;
    if rules.metric.is_none()
        && baseline.runs.iter().any(|run| run.series(&objective.series).is_some_and(|it| !it.timing))
    {
        rules.metric = Some(objective.series.clone());
        if !(rules.lower_is_better || rules.higher_is_better || objective.measure.is_metric()) {
            (rules.lower_is_better, rules.higher_is_better) = (objective.lower_is_better, !objective.lower_is_better);
        }
    }
    let comparison = match options.judge(&baseline, &new) {
        Err(error) if args.baseline.is_none() && error.is::<shared::compare::Error>() => {
            message::warn(&format!("the winner cannot be compared with the starting spec: {error}"));
            return Ok(None);
        }
        comparison => comparison?,
    };
    let words = match args.baseline {
        Some(_) => in_words(&comparison, &baseline, &new) + "\n",
        // The verdict's own sentence gives a difference in a score that the table does not show.
        None => format!("A separate test of their whole learning curves gives `{}`.\n", comparison.verdict.name()),
    };
    Ok(Some((comparison, words)))
}

fn summary(result: &Json, comparison: &str) -> String {
    let Json { objective, trials, confirmation, bundle, .. } = result;
    if trials.is_empty() {
        return "No trial has ended yet.\n".into();
    }
    let (scored, failed) = trials.split_at(trials.partition_point(|trial| trial.objective.is_some()));
    let listed: Vec<&Trial> = [scored, failed].iter().flat_map(|part| part.iter().take(MOST_LISTED)).copied().collect();
    let mut text = report::leaderboard(objective, &[&listed[..], confirmation].concat(), output::terminal());
    if listed.len() < trials.len() {
        text += &format!("  `trainer show {}` lists all {}.\n", bundle.display(), count(trials.len(), "trial"));
    }
    let score = |trial: &Trial| trial.objective.map_or("a failure".into(), number);
    text += &match (result.best, confirmation.first()) {
        (Some(best), Some(again)) => {
            format!("\n{} won with {}, and had {} on fresh seeds.\n", best.name, score(best), score(again))
        }
        (Some(best), None) => {
            format!("\n{} leads with {}, which fresh seeds have not confirmed.\n", best.name, score(best))
        }
        (None, _) => "\nNo trial has finished, so there is no winner.\n".into(),
    };
    if let Some(gain) = result.objective_gain {
        text += &format!("{}\n", printable(&objective.format_gain(gain)));
    }
    let best_spec = result.best_spec.map(|path| format!(", and the best spec to {}", path.display()));
    text + comparison
        + &format!("Wrote {} to {}{}.\n", count(trials.len(), "trial"), bundle.display(), best_spec.unwrap_or_default())
}
