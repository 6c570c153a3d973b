//! `trainer check`: holds each case of a suite against its baseline, or against another revision.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};
use shared::compare::Verdict;
use shared::report;

use crate::engine::choice::TorchAccess;
use crate::executor::{Execution, Executor};
use crate::harness::baseline::Baseline;
use crate::harness::code_identity::CodeIdentity;
use crate::harness::evidence::{Evidence, Places};
use crate::harness::revision::Revision;
use crate::harness::staged::Staged;
use crate::harness::suite::{Case, Selection};
use crate::harness::{self, Outcome, Trained};
use crate::system::{interrupt, message, output};

#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 every case holds; 1 one fails; 2 one could not be run; 3 one is inconclusive

Examples:
  trainer check
  trainer check 'ppo-*' --fail-fast
  trainer check --against origin/main --allow-inconclusive")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Use no stored baseline: run this revision and the working tree, adding seeds until there is a verdict
    #[arg(long, value_name = "GIT_REF")]
    against: Option<String>,
    /// The most seeds a side that --against may use, unless a case lists more
    #[arg(long, value_name = "N", default_value_t = 20, requires = "against", value_parser = clap::value_parser!(u16).range(1..))]
    max_seeds: u16,
    /// Exit with 0, not 3, when the worst verdict is inconclusive
    #[arg(long)]
    allow_inconclusive: bool,
    /// Stop at the first case that fails
    #[arg(long, short = 'x')]
    fail_fast: bool,
    /// Take over the Slurm tasks of a check that was killed, if the code has not changed since
    #[arg(long, requires = "executor")]
    resume: bool,
    /// Cancel the Slurm tasks of a check that was killed, and discard their results
    #[arg(long, conflicts_with = "resume")]
    force: bool,
    /// Print every case's whole result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    places: Places,
    #[command(flatten)]
    execution: Execution,
}

/// A case that has ended.
struct Done {
    outcome: Outcome,
    seconds: f64,
    evidence: Option<PathBuf>,
}

pub fn run(args: &Args, torch: TorchAccess) -> Result<ExitCode> {
    let (mut suite, torch, shard) = (args.selection.load()?, args.execution.torch(torch), args.execution.shard);
    suite.cases = shard.share(suite.cases, "case")?.into_iter().map(|(_, case)| case).collect();
    harness::hand_over_if_needed(suite.cases.iter().flat_map(|case| case.trials(torch)))?;
    let evidence = Evidence::claim(&args.places, suite.folder())?;
    let tasks_directory = evidence.folder.join("slurm");
    let compute_identity = || CodeIdentity::compute(&suite, args.against.as_deref());
    if args.resume {
        compute_identity()?.ensure_matches(&tasks_directory)?;
    }
    let executor = args.execution.start(&tasks_directory, args.resume, args.force)?;
    if let Some(directory) = executor.shared_folder() {
        compute_identity()?.save(directory)?;
    }
    if !args.resume {
        evidence.clear_cases()?;
    }
    let check_out = |name| Revision::check_out(name, &suite, executor.shared_folder());
    let revision = args.against.as_deref().map(check_out).transpose()?;
    let budget = args.max_seeds.into();
    let staged = revision.as_ref().map(|revision| Staged { revision, budget, torch, executor: &executor });
    if let Some(staged) = &staged {
        harness::hand_over_if_needed(suite.cases.iter().map(|case| staged.earlier_trial(case, &case.load(None)?)))?;
        staged.revision.build()?;
    } else if args.selection.is_whole() && shard.is_whole() {
        for stray in suite.stray_baselines() {
            message::warn(&format!("{} belongs to no case; remove it, or add its case", stray.display()));
        }
    }

    let failed_fast = AtomicBool::new(false);
    let width = suite.cases.iter().map(|case| case.name.chars().count()).max().unwrap_or(0);
    let done = harness::each(&executor, &suite.cases, |case| {
        let started = Instant::now();
        let outcome = match &staged {
            _ if interrupt::requested() => Outcome::Skipped,
            Some(staged) => {
                let folder = evidence.case_folder(&case.name);
                case.prepared(&folder, torch, &executor).and_then(|case| staged.judge(&case, &folder)).into()
            }
            None => against_baseline(case, torch, &evidence, &executor),
        };
        let shown = outcome.as_case(&case.name);
        if args.fail_fast
            && args.exit_code(&shown.outcome).is_some_and(|code| code == 1 || code == 2)
            && !interrupt::requested()
        {
            failed_fast.store(true, Ordering::Relaxed);
            interrupt::request();
        }
        if !args.json {
            executor.progress.aside(|| output::print(&report::case_line(&shown, width, output::terminal())))?;
        }
        Ok(Done { evidence: evidence.settle(&shown)?, seconds: started.elapsed().as_secs_f64(), outcome })
    });
    drop(revision);
    drop(executor);
    let done: Vec<Done> = done.into_iter().collect::<Result<_>>()?;

    let cases: Vec<report::Case> =
        suite.cases.iter().zip(&done).map(|(case, done)| done.outcome.as_case(&case.name)).collect();
    let codes = || cases.iter().filter_map(|case| args.exit_code(&case.outcome));
    let code = match [1, 2, 3].into_iter().find(|&worst| codes().any(|code| code == worst)) {
        _ if interrupt::requested() && !failed_fast.into_inner() => interrupt::EXIT_CODE,
        worst => worst.unwrap_or(0),
    };
    if args.json {
        output::print_json(&as_json(&cases, &done, code)?)
    } else {
        output::print(&details(&cases, &done))
    }?;
    let names = suite.cases.iter().map(|case| case.name.as_str());
    let mut outcomes: Vec<_> = names.zip(done.into_iter().map(|done| done.outcome)).collect();
    let files = evidence.write_reports(&mut outcomes, args.allow_inconclusive)?;
    eprintln!("Wrote {}.", shared::text::list(files.iter().map(|file| file.display())));
    Ok(code.into())
}

impl Args {
    fn exit_code(&self, outcome: &report::Outcome) -> Option<u8> {
        outcome.exit_code().map(|code| if code == 3 && self.allow_inconclusive { 0 } else { code })
    }
}

fn against_baseline(case: &Case, torch: TorchAccess, evidence: &Evidence, executor: &Executor) -> Outcome {
    let judge = || {
        // A spoiled spec is told of before a missing baseline.
        case.trial(torch)?;
        let Some(baseline) = Baseline::read(&case.baseline)? else { return Ok(None) };
        let folder = evidence.case_folder(&case.name);
        let trial = case.prepared(&folder, torch, executor)?.trial(torch)?;
        let trained = Trained::new(&trial, &folder.join("new.zip"), &folder.join("logs"), executor)?;
        let mut judged = baseline.judge(case, &trained)?;
        if matches!(judged.comparison.verdict, Verdict::Diverged | Verdict::Regressed) {
            judged
                .remarks
                .push(format!("If the change is meant, `trainer accept {}` makes it the baseline.", case.name));
        }
        Ok(Some(judged))
    };
    let missing =
        || format!("There is no baseline {}; `trainer accept {}` makes it.", case.baseline.display(), case.name);
    judge().transpose().map_or_else(|| Outcome::NoBaseline(missing()), Outcome::from)
}

/// The report of each case that needs attention, and the total.
fn details(cases: &[report::Case], done: &[Done]) -> String {
    let mut text = String::new();
    for (case, done) in cases.iter().zip(done).filter(|(case, _)| case.outcome.has_more_to_say()) {
        text += &format!("\n{}", report::case_report(case, output::terminal()));
        text.extend(done.evidence.as_ref().map(|folder| format!("\nIts runs are kept in {}.\n", folder.display())));
    }
    format!("{text}\n{}.\n", report::total(cases))
}

fn as_json(cases: &[report::Case], done: &[Done], code: u8) -> Result<Value> {
    let case = |(case, done): (&report::Case, &Done)| {
        let mut json = match case.outcome {
            report::Outcome::Compared(comparison) => serde_json::to_value(comparison)?,
            other => json!({ "verdict": other.name(), "reason": other.reason(), "findings": [] }),
        };
        let own = [
            ("name", json!(case.name)),
            ("seconds", json!(done.seconds)),
            ("remarks", json!(case.remarks)),
            ("output", json!(case.output)),
            ("evidence", json!(done.evidence.as_ref().map(|folder| folder.display().to_string()))),
        ];
        own.into_iter().for_each(|(key, value)| json[key] = value);
        Ok(json)
    };
    let gravity = ["failed", "regressed", "diverged", "error", "skipped", "inconclusive", "pass", "identical"];
    Ok(json!({
        "verdict": gravity.into_iter().find(|&name| cases.iter().any(|case| case.outcome.name() == name)),
        "exit_code": code,
        "passed": cases.iter().filter(|case| case.outcome.exit_code() == Some(0)).count(),
        "total": cases.len(),
        "cases": cases.iter().zip(done).map(case).collect::<Result<Vec<_>>>()?,
    }))
}
