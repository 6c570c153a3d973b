//! `trainer audit`: tests whether a spec or a command is seeded properly.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use console::style;
use serde_json::{Value, json};
use shared::text::{count, printable};

use super::settings::Settings;
use crate::engine::choice::TorchAccess;
use crate::executor::Cores;
use crate::harness::Stopped;
use crate::harness::audit::{Audit, Auditor, Check, State};
use crate::spec::{Document, Spec};
use crate::system::{interrupt, output};
use crate::trial::Trial;

#[derive(clap::Args)]
#[command(after_help = "It trains up to seven times, so give it a small budget.

Exit codes: 0 no check fails; 1 one does; 2 bad input; 3 it cannot tell

Examples:
  trainer audit ppo-cartpole --set steps=8192
  trainer audit -- python train.py --seed {seed} --logdir {out}")]
pub struct Args {
    /// A preset (see `trainer presets`), or a TOML or JSON file
    #[arg(required_unless_present = "command", conflicts_with = "command")]
    spec: Option<String>,
    /// In place of a spec: a command with {out}, and {seed} or {agent_seed} and {env_seed}
    #[arg(last = true)]
    command: Vec<String>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    cores: Cores,
    /// Print every check as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, torch: TorchAccess) -> Result<ExitCode> {
    let (here, overrides) = (Path::new(""), args.settings.overrides()?);
    let spec = match &args.spec {
        Some(source) => Spec::load(source, here, &overrides)?,
        None => {
            let text = format!("command = {}", toml::Value::try_from(&args.command)?);
            Spec::parse("command", &Document::toml("the command line", text), here, &overrides)?
        }
    };
    Trial::resolve(spec.clone(), torch)?;
    let executor = args.cores.start()?;
    let scratch = output::scratch("lockstep-audit-")?;
    let audit = Auditor { spec: &spec, torch, folder: scratch.path(), executor: &executor }.run();
    drop(executor);
    let audit = match audit {
        Err(error) if error.is::<Stopped>() => return Ok(interrupt::EXIT_CODE.into()),
        audit => audit?,
    };

    let any = |status| audit.checks.iter().any(|check| check.status == status);
    let (verdict, code) = match (any(State::Failed), any(State::Inconclusive) || !any(State::Passed)) {
        (true, _) => ("failed", 1),
        (_, true) => ("inconclusive", 3),
        _ => ("pass", 0),
    };
    if args.json { output::print_json(&as_json(&audit, verdict)) } else { output::print(&as_text(&audit, verdict)) }?;
    if any(State::Failed) || any(State::Inconclusive) {
        eprintln!("The runs are kept in {}, for `trainer diff` and `trainer view`.", scratch.keep().display());
    }
    Ok(code.into())
}

fn as_json(audit: &Audit, verdict: &str) -> Value {
    let fault = audit.checks.iter().find(|check| check.status == State::Failed);
    json!({
        "verdict": verdict,
        "stream": fault.and_then(|check| check.stream),
        "first_divergence": fault.and_then(|check| check.first_divergence.as_ref()),
        "findings": audit.checks.iter().filter_map(|check| check.finding.as_ref()).collect::<Vec<_>>(),
        "checks": audit.checks,
        "output": audit.output,
    })
}

fn as_text(audit: &Audit, verdict: &str) -> String {
    let lines = |Check { requirement, status, message, finding, .. }: &Check| {
        let word = match status {
            State::Passed => style("passed").green(),
            State::Failed => style("FAILED").red().bold(),
            State::Inconclusive => style("unclear").yellow(),
            State::NotRun => style("not run").yellow(),
        };
        let (indent, message) = (" ".repeat(9), printable(message));
        match finding {
            Some(finding) => format!(
                "{word:7}  {requirement}\n{indent}{}: {message}\n{indent}{}\n",
                finding.code.name(),
                finding.remedy
            ),
            None => format!("{word:7}  {requirement}\n{indent}{}\n", style(message).dim()),
        }
    };
    let with = |status| audit.checks.iter().filter(|check| check.status == status).count();
    let not_run =
        Some(with(State::NotRun)).filter(|&checks| checks > 0).map(|checks| format!(", and {checks} could not be run"));
    format!(
        "{}{}\nVerdict: {verdict}. {} of {} passed{}.\n",
        audit.checks.iter().map(lines).collect::<String>(),
        audit.output,
        with(State::Passed),
        count(audit.checks.len(), "check"),
        not_run.unwrap_or_default()
    )
}
