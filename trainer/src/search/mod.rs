//! An experiment: trials chosen by a method, trained through an executor, ranked, and confirmed. See `docs/search.md`.

mod journal;
mod method;
mod plan;
mod scoring;
mod store;
#[cfg(test)]
mod tests;

use anyhow::Result;
use journal::Key;
use method::Point;
pub use plan::Plan;
use plan::{Prepared, Request};
use scoring::Scorer;
use shared::experiment::{Experiment, Outcome, START, WINNER};
use shared::run::Status;
use shared::text::{count, number, steps};
pub use store::Store;

use crate::executor::Executor;
use crate::spec::Spec;
use crate::system::{interrupt, privacy};
use crate::trial::{Checkpoints, Ended, IN_BUNDLE, Job, RunSummary, Saving, run_id};

/// Trials are handed to the executor in batches of about this many runs, which bounds the specs in memory.
const BATCH_RUNS: usize = 1000;

/// Unwinds a method when `--stop-after` or Ctrl-C ends the search early.
#[derive(Debug, thiserror::Error)]
#[error("the search was stopped")]
struct Stopped;

/// A trial's latest result.
#[derive(Clone)]
struct Tried {
    request: Request,
    objective: Option<f64>,
    outcome: Outcome,
}

pub struct Searched {
    pub experiment: Experiment,
    /// The spec of the best trial so far, if one has finished.
    pub best: Option<Spec>,
    pub is_complete: bool,
    /// The last output of the first run that failed and printed something.
    pub telling_output: String,
}

/// Runs the search, or as much of it as the store lacks, and writes its bundle. At most `allowance` trials are trained.
pub fn run(plan: &Plan, store: &Store, executor: &Executor, allowance: usize) -> Result<Searched> {
    let (manifest, scorer) = (plan.base.manifest(), Scorer::new(&plan.search.settings));
    let (tried, leader, telling_output) = Default::default();
    let mut bench = Bench { plan, store, executor, scorer, allowance, proposed: 0, tried, leader, telling_output };
    let ended = method::explore(&plan.search, plan.start(), &mut |points| bench.try_out(points));
    let is_complete = match ended.and_then(|()| bench.scorer.confirm_fit()).and_then(|()| bench.confirm()) {
        Err(error) if error.is::<Stopped>() => false,
        ended => ended.map(|()| true)?,
    };
    let best = bench
        .leader
        .as_ref()
        .and_then(|best| best.request.point.as_ref())
        .map(|point| plan.spec_at(point))
        .transpose()?;
    let experiment = store.write_bundle(plan, manifest, bench.scorer.objective(), &bench.tried, is_complete)?;
    Ok(Searched { experiment, best, is_complete, telling_output: bench.telling_output })
}

struct Bench<'a> {
    plan: &'a Plan,
    store: &'a Store,
    executor: &'a Executor,
    scorer: Scorer<'a>,
    allowance: usize,
    /// How many trials the method has asked for, other shards' included.
    proposed: usize,
    /// In the order of trying.
    tried: Vec<Tried>,
    /// The first of the best among the searched trials that finished.
    leader: Option<Tried>,
    telling_output: String,
}

/// A trial in a batch.
struct Entrant {
    /// Its place in [`Bench::tried`].
    place: usize,
    request: Request,
    prepared: Result<Prepared>,
    checkpoints: Checkpoints,
    logs: std::path::PathBuf,
}

impl Bench<'_> {
    /// Higher is better.
    fn merit(&self, tried: &Tried) -> Option<f64> {
        tried.objective.map(|value| if self.scorer.objective().lower_is_better { -value } else { value })
    }

    fn say(&self, line: String) {
        self.executor.progress.aside(|| eprintln!("{line}"));
    }

    fn try_out(&mut self, points: Vec<Point>) -> Result<Vec<Option<f64>>> {
        let (first, numbers) = (self.tried.len(), self.proposed..self.proposed + points.len());
        self.proposed = numbers.end;
        let ours = numbers.clone().zip(points).filter(|(number, _)| self.plan.shard.takes(*number));
        let request = |(number, point)| Request {
            name: format!("trial-{number}"),
            point: Some(point),
            budget: None,
            confirms: false,
        };
        let mut field: Vec<(usize, Request)> = (first..).zip(ours.map(request)).collect();
        for budget in self.plan.budgets() {
            field = self.halve(field, budget)?;
        }
        self.train(field)?;
        let mut merits = self.tried[first..].iter().map(|tried| self.merit(tried));
        Ok(numbers.map(|number| self.plan.shard.takes(number).then(|| merits.next()?).flatten()).collect())
    }

    /// One round of successive halving. Returns the trials that go on.
    fn halve(&mut self, mut field: Vec<(usize, Request)>, budget: u64) -> Result<Vec<(usize, Request)>> {
        if field.len() < 2 {
            return Ok(field);
        }
        self.say(format!("Training {} to step {}.", count(field.len(), "trial"), steps(budget as i64)));
        let shortened =
            |(place, request): &(usize, Request)| (*place, Request { budget: Some(budget), ..request.clone() });
        self.train(field.iter().map(shortened).collect())?;
        // The next round moves the checkpoints on, after which this one could not be made again.
        self.store.journal.sync()?;
        let factor = self.plan.search.settings.halving.map_or(1, |halving| halving.factor as usize);
        let (kept, merit) = (field.len().div_ceil(factor), |place: usize| self.merit(&self.tried[place]));
        field.sort_by(|one, other| merit(other.0).partial_cmp(&merit(one.0)).expect("objectives are finite"));
        let kept = field.iter().take(kept).filter(|(place, _)| merit(*place).is_some()).count();
        field.drain(kept..).for_each(|(_, request)| self.store.discard(&self.checkpoints(&request)));
        field.sort_by_key(|(place, _)| *place);
        Ok(field)
    }

    /// Runs the best trial again, and the starting spec beside it, on seeds that did not choose it. The best of many
    /// noisy scores is too high, and these are not.
    fn confirm(&mut self) -> Result<()> {
        let Some(best) = self.leader.as_ref().filter(|_| !self.plan.fresh_seeds.is_empty()) else { return Ok(()) };
        self.say(format!("Confirming {} on {}.", best.request.name, count(self.plan.fresh_seeds.len(), "fresh seed")));
        let winner = Request { name: WINNER.into(), confirms: true, ..best.request.clone() };
        let start = Request { name: START.into(), point: None, ..winner.clone() };
        let is_new = self.plan.prepare(&winner)?.recipe != self.plan.prepare(&start)?.recipe;
        self.allowance = usize::MAX;
        self.train((self.tried.len()..).zip([winner].into_iter().chain(is_new.then_some(start))).collect())
    }

    /// The same for every budget of a trial, so that each continues from the one before.
    fn checkpoints(&self, request: &Request) -> Checkpoints {
        self.store.checkpoints(&format!("{:?}", request.point))
    }

    fn keys(&self, prepared: &Prepared) -> Vec<(u64, Key)> {
        let spec = &prepared.trial.spec;
        spec.seeds.iter().map(|&seed| (seed, prepared.recipe.key(spec.streams(seed)))).collect()
    }

    /// A failure that is tried again counts as made, or one that recurs would spend every `--stop-after`.
    fn is_made(&self, entrant: &Entrant) -> bool {
        entrant.prepared.iter().flat_map(|prepared| self.keys(prepared)).all(|(_, key)| self.store.journal.has(key))
    }

    /// Gives each place in [`Self::tried`] its result. New places come in order.
    fn train(&mut self, field: Vec<(usize, Request)>) -> Result<()> {
        let size = BATCH_RUNS.div_ceil(self.plan.base.spec.seeds.len());
        for batch in field.chunks(size) {
            let mut entrants = Vec::new();
            for (place, request) in batch.iter().cloned() {
                let (checkpoints, logs) = (self.checkpoints(&request), self.store.logs(&request.name));
                let entrant = Entrant { place, prepared: self.plan.prepare(&request), request, checkpoints, logs };
                let Some(left) = self.allowance.checked_sub(usize::from(!self.is_made(&entrant))) else { break };
                self.allowance = left;
                entrants.push(entrant);
            }
            self.make_runs(&entrants)?;
            let made: Vec<Entrant> = entrants.into_iter().filter(|entrant| self.is_made(entrant)).collect();
            let is_whole = made.len() == batch.len();
            let before = self.leader.as_ref().map(|leader| leader.request.name.clone());
            made.into_iter().try_for_each(|entrant| self.record(entrant))?;
            if let Some(leader) = self.leader.as_ref().filter(|leader| Some(&leader.request.name) != before.as_ref()) {
                self.say(format!(
                    "{} leads with {}.",
                    leader.request.name,
                    leader.objective.map_or(String::new(), number)
                ));
            }
            if !is_whole {
                return Err(Stopped.into());
            }
        }
        Ok(())
    }

    fn make_runs(&self, entrants: &[Entrant]) -> Result<()> {
        let (mut jobs, mut asked) = (Vec::new(), Vec::new());
        for entrant @ Entrant { place, request, checkpoints, logs, .. } in entrants {
            let Ok(prepared) = &entrant.prepared else { continue };
            let saving = if request.budget.is_some() { Saving::Beside } else { Saving::InBundle };
            for (turn, (seed, key)) in (place * prepared.trial.spec.seeds.len()..).zip(self.keys(prepared)) {
                if self.store.journal.wants(key) {
                    jobs.push(Job { trial: &prepared.trial, seed, turn, saving: saving(checkpoints), logs });
                    asked.push((entrant, prepared, key));
                }
            }
        }
        if jobs.is_empty() || interrupt::requested() {
            return Ok(());
        }
        self.executor.run(&jobs, |index, mut ended| {
            let ((entrant, prepared, key), id) = (asked[index], jobs[index].id());
            if ended.status == Status::Interrupted {
                return Ok(());
            }
            // The weights of every trial would outweigh all else in the bundle.
            ended.files.attachments.retain(|(name, _)| entrant.request.confirms && name != IN_BUNDLE);
            self.store.journal.add(key, &ended)?;
            if entrant.request.budget.is_none() {
                entrant.checkpoints.discard(&id);
            }
            self.scorer.notice(&scoring::as_run(id, ended, &prepared.settings))
        })
    }

    fn record(&mut self, Entrant { place, request, prepared, .. }: Entrant) -> Result<()> {
        let (objective, outcome) = match &prepared {
            Err(fault) => (None, Outcome::Failed { reason: privacy::scrub(&format!("invalid spec: {fault:#}")) }),
            Ok(prepared) => {
                let mut runs = Vec::new();
                for (seed, key) in self.keys(prepared) {
                    let (id, ended) = (run_id(prepared.trial.spec.streams(seed)), self.store.journal.get(key)?);
                    self.keep_telling_output(&format!("{}.{id}", request.name), &ended);
                    runs.push(scoring::as_run(id, ended, &prepared.settings));
                }
                runs.iter().try_for_each(|run| self.scorer.notice(run))?;
                self.scorer.score(&runs)
            }
        };
        let outcome = match request.budget {
            Some(steps) if objective.is_some() => Outcome::Dropped { steps },
            _ => outcome,
        };
        let tried = Tried { request, objective, outcome };
        let is_candidate = !tried.request.confirms && tried.outcome == Outcome::Finished;
        if is_candidate && self.merit(&tried) > self.leader.as_ref().and_then(|leader| self.merit(leader)) {
            self.leader = Some(tried.clone());
        }
        // After Ctrl-C an earlier place may have stayed empty, but nothing is looked up by place again.
        match self.tried.get_mut(place) {
            Some(earlier) => *earlier = tried,
            None => self.tried.push(tried),
        }
        Ok(())
    }

    fn keep_telling_output(&mut self, id: &str, ended: &Ended) {
        if self.telling_output.is_empty() && matches!(ended.status, Status::Failed { .. }) {
            self.telling_output = RunSummary::new(id, ended).last_output();
        }
    }
}
