//! Tests of a spec's seeding: equal seeds must give equal runs, and each seed must matter.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use shared::compare::{self, Comparison, Divergence, Options, Stream};
use shared::finding::{Code, Finding};
use shared::fingerprint::Stage;
use shared::run::{Run, Seeding};
use shared::text::{list, steps};

use super::thinning::last_step;
use super::{Trained, each};
use crate::bundling::stored_spec;
use crate::engine::choice::TorchAccess;
use crate::executor::Executor;
use crate::spec::{self, Spec, Work};
use crate::system::input::read_bundle;
use crate::trial::Trial;

/// Each check's name and what it requires.
const REPEAT: (&str, &str) = ("repeat", "The same seeds twice give identical runs");
const REPLAY: (&str, &str) = ("replay", "An unseeded run repeats from the seeds that it recorded");
const UNSEEDED: (&str, &str) = ("unseeded", "Two unseeded runs differ");
const AGENT: (&str, &str) = ("agent-seed", "Changing only the agent's seed changes the result");
const ENVIRONMENT: (&str, &str) = ("environment-seed", "Changing only the environment's seed changes the result");
const OVERLAP: (&str, &str) = ("overlap", "Workers and evaluation have streams of their own");

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Passed,
    Failed,
    /// It ran, and the logs cannot tell.
    Inconclusive,
    NotRun,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub requirement: &'static str,
    pub status: State,
    /// The evidence, or why there is none.
    pub message: String,
    /// The one at fault, where that can be told.
    pub stream: Option<Stream>,
    pub first_divergence: Option<Divergence>,
    pub finding: Option<Finding>,
}

impl Check {
    fn new((name, requirement): (&'static str, &'static str), status: State, message: impl Into<String>) -> Self {
        Self { name, requirement, status, message: message.into(), stream: None, first_divergence: None, finding: None }
    }

    fn failed(check: (&'static str, &'static str), code: Code, runs: &[&Run], message: String, remedy: &str) -> Self {
        let runs = runs.iter().map(|run| run.name.clone()).collect();
        let finding = Finding { code, runs, message: message.clone(), remedy: remedy.into() };
        Self { finding: Some(finding), ..Self::new(check, State::Failed, message) }
    }
}

pub struct Audit {
    pub checks: Vec<Check>,
    /// The last output of a run that crashed.
    pub output: String,
}

/// A run that crashed, or left no data.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
struct Crash {
    reason: String,
    output: String,
}

pub struct Auditor<'a> {
    pub spec: &'a Spec,
    pub torch: TorchAccess,
    /// Gets a bundle for each run.
    pub folder: &'a Path,
    pub executor: &'a Executor,
}

impl Auditor<'_> {
    pub fn run(&self) -> Result<Audit> {
        let (mut checks, mut output) = (Vec::new(), String::new());
        let mut obstacle = "runs of one seed differ already, so it could show nothing";
        let all = [REPEAT, REPLAY, UNSEEDED, AGENT, ENVIRONMENT];
        if matches!(&self.spec.work, Work::Training(training) if !training.is_repeatable()) {
            obstacle = "`shared` workers never repeat a run; audit it with --set workers.mode=synced";
        } else if let Err(error) = self.examine(&mut checks) {
            let crash: Crash = error.downcast()?;
            let remedy = "Make it train to its end under every seed, and audit it again.";
            checks.push(Check::failed(
                ("training", "Every run ends well"),
                Code::Incomplete,
                &[],
                crash.reason,
                remedy,
            ));
            (obstacle, output) = ("a run failed", crash.output);
        }
        for check in all {
            if checks.iter().all(|done| done.name != check.0) {
                checks.push(Check::new(check, State::NotRun, obstacle));
            }
        }
        Ok(Audit { checks, output })
    }

    /// In two rounds, since the second is of no use unless a seed fixes the result.
    fn examine(&self, checks: &mut Vec<Check>) -> Result<()> {
        let seed = self.spec.seeds.first().copied().unwrap_or(0);
        let seeded = Spec { seeds: vec![seed], ..self.spec.clone() };
        let unseeded = || {
            let mut spec = Spec { seeds: Vec::new(), seeding: Default::default(), ..self.spec.clone() };
            spec.draw_missing_seed().map(|_| spec)
        };
        let runs = self.train(&[("first", seeded.clone()), ("repeat", seeded.clone())])?;
        let first = &runs[0];
        checks.push(self.must_equal(REPEAT, first, &runs[1])?);
        if checks[0].status == State::Failed {
            return Ok(());
        }

        let mut wanted = vec![("unseeded", unseeded()?), ("unseeded-again", unseeded()?)];
        let streams = [(AGENT, Stream::Agent, "agent_seed"), (ENVIRONMENT, Stream::Environment, "env_seed")];
        let has = |placeholder| !matches!(&self.spec.work, Work::Command(command) if !command.uses(placeholder));
        let varied = streams.into_iter().filter(|&(.., placeholder)| has(placeholder));
        wanted.extend(varied.map(|(check, stream, _)| (check.0, with_another(&seeded, stream))));
        let runs = self.train(&wanted)?;
        // Only the seeds are taken from the bundle. A command that it holds is never run.
        let bundle = self.bundle("unseeded");
        let recorded = stored_spec(&bundle, read_bundle(&bundle, |reader| Ok(reader.spec()?))?)?;
        let replay = self.train(&[("replay", Spec { seeds: recorded.seeds, seeding: recorded.seeding, ..seeded })])?;

        checks.push(self.must_equal(REPLAY, &runs[0], &replay[0])?);
        checks.push(must_differ(UNSEEDED, None, &runs[0], &runs[1])?);
        for (check, stream, placeholder) in streams {
            checks.push(match runs.iter().find(|run| run.name == check.0) {
                Some(other) => must_differ(check, Some(stream), first, other)?,
                None => Check::new(check, State::NotRun, format!("the command has no {{{placeholder}}}")),
            });
        }
        let overlap = held(first, first)?.findings.into_iter().find(|finding| finding.code == Code::SeedOverlap);
        checks.extend(match overlap {
            Some(Finding { code, message, remedy, .. }) => {
                let message = message.split_once(", ").map_or(&message[..], |(_side, rest)| rest).to_owned();
                Some(Check::failed(OVERLAP, code, &[first], message, &remedy))
            }
            None if first.workers.is_empty() => None,
            None => Some(Check::new(
                OVERLAP,
                State::Passed,
                format!("{} workers log different episodes", first.workers.len()),
            )),
        });
        Ok(())
    }

    fn bundle(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}.zip"))
    }

    /// One run of each spec, under its name. Gates may stop a run, but are no concern of the audit.
    fn train(&self, wanted: &[(&str, Spec)]) -> Result<Vec<Run>> {
        let train = |(name, spec): &(&str, Spec)| {
            let (trial, bundle) = (Trial::resolve(spec.clone(), self.torch)?, self.bundle(name));
            let mut trained = Trained::new(&trial, &bundle, &bundle.with_added_extension("logs"), self.executor)?;
            if let Some(reason) = trained.failure() {
                return Err(Crash { reason, output: trained.telling_output(&[]) }.into());
            }
            let mut run = trained.runs.pop().context("the bundle holds no run")?;
            // A script that logs its seed has not thereby used it.
            run.series.retain(|series| !series.name.to_lowercase().ends_with("seed"));
            Ok(Run { name: (*name).into(), gates: Vec::new(), ..run })
        };
        each(self.executor, wanted, train).into_iter().collect()
    }

    fn must_equal(&self, check: (&'static str, &'static str), one: &Run, other: &Run) -> Result<Check> {
        let seed = seed_of(one, None);
        let Some(parting) = Parting::of(one, other)? else {
            let damage = one.findings.iter().chain(&other.findings).find(|finding| finding.code == Code::Damaged);
            return Ok(match damage {
                Some(damage) => {
                    Check::new(check, State::Inconclusive, format!("the logs are damaged: {}", damage.message))
                }
                None => Check::new(check, State::Passed, format!("seed {seed}, {} steps", steps(last_step(one)))),
            });
        };
        let takes_no_seed = matches!(&self.spec.work, Work::Command(command) if !command.takes_a_seed());
        let unseeded = one.findings.iter().find(|finding| finding.code == Code::SeedUnknown);
        let is_evaluation = |name: &String| ["eval", "test"].iter().any(|word| name.to_lowercase().contains(word));
        let (stream, sign) = match (parting.first.as_ref().and_then(|first| first.stage), unseeded) {
            _ if takes_no_seed => (None, "the command has no {seed}".to_owned()),
            (Some(Stage::Observations), _) => (Some(Stream::Environment), "the observations differ first".into()),
            (Some(stage), _) => (Some(Stream::Agent), format!("the fingerprint `{}` differs first", stage.name())),
            (None, Some(finding)) => (Some(Stream::Agent), finding.message.clone()),
            _ if !parting.series.is_empty()
                && parting.series.iter().all(is_evaluation)
                && !one.series.iter().all(|s| s.timing || is_evaluation(&s.name)) =>
            {
                (Some(Stream::Evaluation), format!("only {} differs", list(&parting.series)))
            }
            _ => (None, "the logs do not show whether the agent's or the environment's stream is at fault".into()),
        };
        let (blame, remedy) = match stream {
            Some(Stream::Agent) => (
                "the agent's stream is at fault: ",
                "Pass the seed to the model, and seed every generator that it draws from.",
            ),
            Some(Stream::Environment) => (
                "the environment's stream is at fault: ",
                "Make the environment draw only from the generator that its reset seeds.",
            ),
            Some(Stream::Evaluation) => {
                ("the evaluation's stream is at fault: ", "Seed the evaluation's environments too.")
            }
            None => (
                "",
                "Seed the model, every environment and its action space, and Python's, NumPy's and the framework's generators. \
                 If a series measures time, give it a usual name such as time/fps or elapsed.",
            ),
        };
        let message = format!("two runs of seed {seed} part {}; {blame}{sign}", parting.place);
        let failed = Check::failed(check, Code::SameSeedDiverged, &[one, other], message, remedy);
        Ok(Check { stream, first_divergence: parting.first, ..failed })
    }
}

/// The same spec with one stream's seed changed.
fn with_another(spec: &Spec, stream: Stream) -> Spec {
    let (seed, fixed) = (spec.seeds[0], spec.seeding);
    let seeding = if stream == Stream::Agent {
        spec::Seeding { agent: Some(fixed.agent.unwrap_or(seed) ^ 1), ..fixed }
    } else {
        // Evaluation would follow the environment's seed, and hide that training ignores it.
        let environment = fixed.environment.unwrap_or(seed);
        let evaluation = fixed.evaluation.or(Some(environment)).filter(|_| !matches!(spec.work, Work::Command(_)));
        spec::Seeding { environment: Some(environment ^ 1), evaluation, ..fixed }
    };
    Spec { seeding, ..spec.clone() }
}

fn seed_of(run: &Run, stream: Option<Stream>) -> u64 {
    match (run.seeding, stream) {
        (Seeding::Seeded(seeds), Some(Stream::Agent)) => seeds.agent,
        (Seeding::Seeded(seeds), Some(_)) => seeds.environment,
        (Seeding::Seeded(seeds), None) => seeds.run,
        _ => 0,
    }
}

fn held(one: &Run, other: &Run) -> Result<Comparison> {
    let options = Options { exact: true, ..Options::default() };
    Ok(compare::compare(std::slice::from_ref(one), std::slice::from_ref(other), &options)?)
}

/// How two runs differ.
struct Parting {
    /// None when one is only longer than the other.
    first: Option<Divergence>,
    place: String,
    series: Vec<String>,
}

impl Parting {
    fn of(one: &Run, other: &Run) -> Result<Option<Self>> {
        let comparison = held(one, other)?;
        let ends = [one, other].map(last_step);
        let in_length = (ends[0] != ends[1]).then(|| format!("in length, at {} steps", list(ends.map(steps))));
        let place = comparison.first_divergence.as_ref().map(Divergence::in_words).or(in_length);
        let series = comparison.differing_series.into_iter().map(|series| series.name).collect();
        Ok(place.map(|place| Self { first: comparison.first_divergence, place, series }))
    }
}

fn must_differ(check: (&'static str, &'static str), stream: Option<Stream>, one: &Run, other: &Run) -> Result<Check> {
    let seeds = format!("seeds {} and {}", seed_of(one, stream), seed_of(other, stream));
    if let Some(Parting { first, place, .. }) = Parting::of(one, other)? {
        return Ok(Check {
            first_divergence: first,
            ..Check::new(check, State::Passed, format!("{seeds} part {place}"))
        });
    }
    if held(one, other)?.findings.iter().all(|finding| finding.code != Code::SeedIgnored) {
        let message =
            format!("{seeds} give equal runs, but their curves are flat, so chance may not show; train for longer");
        return Ok(Check::new(check, State::Inconclusive, message));
    }
    let whose = match stream {
        Some(Stream::Agent) => "the agent's seed",
        Some(_) => "the environment's seed",
        None => "the seed",
    };
    let message = format!("{whose} is ignored: {seeds} give equal runs over {} steps", steps(last_step(one)));
    let remedy = "Pass it on to the generators, and remove any fixed seed that overrides it.";
    Ok(Check { stream, ..Check::failed(check, Code::SeedIgnored, &[one, other], message, remedy) })
}
