//! `trainer accept`: trains a suite's cases, shows what would change, and makes the runs their baselines.

use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use shared::compare::compare;
use shared::finding::Code;
use shared::report;
use shared::text::{count, printable};

use crate::engine::choice::TorchAccess;
use crate::executor::{Cores, Executor};
use crate::harness::baseline::Baseline;
use crate::harness::suite::{Case, Selection};
use crate::harness::{self, Outcome, Trained};
use crate::system::{interrupt, message, output};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  trainer accept\n  trainer accept ppo-cartpole")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Do not ask before replacing a baseline (only a terminal is ever asked)
    #[arg(long, short)]
    yes: bool,
    /// Show what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    cores: Cores,
}

enum Proposal {
    Unchanged,
    /// The runs are not fit to be a baseline.
    Refused(String),
    Change {
        baseline: Baseline,
        description: String,
        replaces: bool,
    },
}

pub fn run(args: &Args, torch: TorchAccess) -> Result<ExitCode> {
    let suite = args.selection.load()?;
    harness::hand_over_if_needed(suite.cases.iter().flat_map(|case| case.trials(torch)))?;
    if let Some(case) = suite.cases.first().filter(|_| !args.dry_run) {
        output::ensure_writable(&case.baseline)?;
    }
    let (scratch, executor) = (output::scratch("lockstep-")?, args.cores.start()?);
    let propose = |case: &Case| propose(case, torch, &scratch.path().join(&case.name), &executor);
    let proposals = harness::each(&executor, &suite.cases, propose);
    drop((scratch, executor));

    let (mut written, mut code) = (0, 0);
    for (case, proposal) in suite.cases.iter().zip(proposals) {
        if interrupt::requested() {
            eprintln!("Interrupted, with {} written.", count(written, "baseline"));
            return Ok(interrupt::EXIT_CODE.into());
        }
        let (name, path) = (&case.name, case.baseline.display());
        match proposal {
            Ok(Proposal::Unchanged) => output::print(&format!("{name}: unchanged.\n"))?,
            Ok(Proposal::Refused(why)) => {
                code = 1;
                output::print(&format!("{name}: not accepted, since {why}"))?;
            }
            Err(error) => {
                code = if code == 0 { 2 } else { code };
                message::error(&error.context(name.clone()));
            }
            Ok(Proposal::Change { baseline, description, replaces }) => {
                output::print(&description)?;
                if !args.dry_run && (!replaces || args.yes || agrees(&format!("Replace {path}?"))) {
                    output::write_file(&case.baseline, baseline.to_text().as_bytes())?;
                    output::print(&format!("{} {path}.\n\n", if replaces { "Replaced" } else { "Wrote" }))?;
                    written += 1;
                }
            }
        }
    }
    let advice = if written > 0 { " Review and commit the change." } else { "" };
    output::print(&format!("Wrote {written} of {}.{advice}\n", count(suite.cases.len(), "baseline")))?;
    Ok(code.into())
}

/// A script's `trainer accept` is its answer already.
fn agrees(question: &str) -> bool {
    let terminal = console::Term::stderr();
    if !(terminal.is_term() && std::io::stdin().is_terminal()) {
        return true;
    }
    eprint!("{question} [y/N] ");
    let agrees = matches!(terminal.read_char(), Ok('y' | 'Y'));
    eprintln!("{}", if agrees { "yes" } else { "no" });
    agrees
}

fn propose(case: &Case, torch: TorchAccess, folder: &Path, executor: &Executor) -> Result<Proposal> {
    let case = &case.prepared(folder, torch, executor)?;
    let trained = Trained::new(&case.trial(torch)?, &folder.join("new.zip"), &folder.join("logs"), executor)?;
    let refuse = |why: &str, gates| Proposal::Refused(format!("{}\n{}", printable(why), trained.telling_output(gates)));
    if let Some(failure) = trained.failure() {
        return Ok(refuse(&format!("{failure}."), &[]));
    }
    // Held against themselves, the runs show any failed gate, damage or repeat that they would bring to every check.
    let own = compare(&trained.runs, &trained.runs, &case.options)?;
    if own.verdict.exit_code() != 0 {
        return Ok(refuse(&format!("it would not hold against itself. {}", own.reason), &own.gates));
    }
    let baseline = Baseline::new(&trained.runs, own.metric.as_deref());
    let mut description = match Baseline::read(&case.baseline) {
        Ok(Some(earlier)) if earlier.says_the_same_as(&baseline) => return Ok(Proposal::Unchanged),
        Ok(None) => format!("{}: a first baseline.\n", case.name),
        Ok(Some(earlier)) => change(case, earlier.judge(case, &trained).into()),
        Err(error) if Baseline::is_in(&case.baseline) => change(case, Err(error).into()),
        Err(_) => bail!("{} is not a baseline; move it away, or rename the case", case.baseline.display()),
    };
    description += &trained.table();
    let mut doubts = own.findings.iter().filter(|finding| finding.code != Code::SeedDuplicated).collect::<Vec<_>>();
    // Each is found on both sides.
    doubts.dedup_by_key(|finding| finding.code);
    description.extend(
        doubts.iter().map(|doubt| format!("{}: {}. {}\n", doubt.code.name(), printable(&doubt.message), doubt.remedy)),
    );
    Ok(Proposal::Change { baseline, description, replaces: case.baseline.exists() })
}

fn change(case: &Case, outcome: Outcome) -> String {
    report::case_report(&outcome.as_case(&case.name), output::terminal()) + "\n"
}
