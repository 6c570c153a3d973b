//! From a point of the search space to a trial that can be run.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use shared::metrics::Measure;
use shared::run::Config;
use shared::text::count;

use super::journal::Recipe;
use super::method::{self, Point};
use crate::engine::choice::{NeedsTorch, TorchAccess};
use crate::executor::Shard;
use crate::spec::{MOST_SEARCH_RUNS, Method, Mode, Override, Search, Spec, Work, look_up};
use crate::system::{privacy, secrets};
use crate::trial::Trial;

const USUAL_SEEDS: [u64; 3] = [0, 1, 2];

/// A search, checked as far as it can be without training.
pub struct Plan {
    /// As the user gave it.
    given: Spec,
    /// The trial that changes nothing.
    pub base: Trial,
    pub search: Search,
    /// Those that confirm the winner.
    pub fresh_seeds: Vec<u64>,
    pub shard: Shard,
    mode: Mode,
    torch: TorchAccess,
}

/// What is asked of one trial's runs.
#[derive(Clone)]
pub struct Request {
    pub name: String,
    /// None leaves the spec as it is.
    pub point: Option<Point>,
    /// Fewer steps than the spec's, in a round of successive halving.
    pub budget: Option<u64>,
    /// It runs on the fresh seeds.
    pub confirms: bool,
}

pub struct Prepared {
    pub trial: Trial,
    pub settings: Config,
    pub recipe: Recipe,
}

impl Plan {
    pub fn new(given: Spec, mode: Mode, shard: Shard, torch: TorchAccess) -> Result<Self> {
        let mut spec = given.clone();
        if spec.seeds.is_empty() {
            spec.seeds = USUAL_SEEDS.into();
        }
        spec.keep_only_time_limits();
        mode.apply(&mut spec);
        let search = spec.search.clone().with_context(|| {
            format!("{} has no [search.space] table; add one, or try --set 'search.space.gamma=[0.9, 0.99]'", spec.name)
        })?;
        let confirm = if shard.is_whole() { search.settings.confirm } else { 0 };
        let used: BTreeSet<u64> = spec.seeds.iter().copied().chain(spec.seeding.fixed()).collect();
        let fresh_seeds: Vec<u64> = (0..).filter(|seed| !used.contains(seed)).take(confirm).collect();
        for seeds in [&spec.seeds, &fresh_seeds] {
            spec.check_seeds(seeds)?;
        }
        let plan = Self { given, base: Trial::resolve(spec, torch)?, search, fresh_seeds, shard, mode, torch };
        plan.check()?;
        Ok(plan)
    }

    fn check(&self) -> Result<()> {
        let (trials, seeds) = (self.search.most_trials(), self.base.spec.seeds.len());
        ensure!(
            trials.saturating_mul(seeds).saturating_add(2 * self.fresh_seeds.len()) <= MOST_SEARCH_RUNS,
            "a search makes at most {MOST_SEARCH_RUNS} runs, and this has {} for each of {trials} trials; \
             use fewer values or seeds, or sample with the method `random`",
            count(seeds, "seed")
        );
        let settings = &self.search.settings;
        ensure!(seeds > 1 || settings.objective != Measure::Consistency, "consistency takes two seeds or more");
        if !self.shard.is_whole() {
            let is_fixed = matches!(self.search.method, Method::Grid | Method::Random) && settings.halving.is_none();
            ensure!(is_fixed, "a shard cannot see the others' results, so use grid or random, without halving");
            self.shard.share(0..trials, "trial")?;
        }
        // A few invalid points become failed trials. If all are, a key or a range is wrong.
        let (mut first_fault, mut any_valid) = (None, false);
        for point in method::samples(&self.search) {
            match self.prepare(&Request { name: String::new(), point: Some(point), budget: None, confirms: false }) {
                Ok(_) => any_valid = true,
                Err(error) if error.is::<NeedsTorch>() => return Err(error),
                Err(error) => first_fault = first_fault.or(Some(error)),
            }
        }
        first_fault
            .filter(|_| !any_valid)
            .map_or(Ok(()), |fault| Err(fault.context("[search.space] gives no valid spec")))
    }

    /// The values that the spec gives the searched keys.
    pub fn start(&self) -> Point {
        let table = self.given.to_table();
        self.search.keys.iter().map(|(key, range)| look_up(&table, key).cloned().unwrap_or(range.middle())).collect()
    }

    /// The steps of each round of successive halving but the last, which has the spec's own.
    pub fn budgets(&self) -> Vec<u64> {
        let Some(halving) = self.search.settings.halving else { return Vec::new() };
        let rising = std::iter::successors(Some(halving.first_steps), |steps| steps.checked_mul(halving.factor));
        let full = self.base.spec.to_table().get("steps").and_then(toml::Value::as_integer).unwrap_or(0);
        rising.take_while(|&steps| steps < full as u64).collect()
    }

    pub fn seeds(&self, request: &Request) -> &[u64] {
        if request.confirms { &self.fresh_seeds } else { &self.base.spec.seeds }
    }

    fn overrides(&self, point: Option<&Point>) -> Vec<Override> {
        let values = self.search.keys.iter().zip(point.into_iter().flatten());
        values.map(|((key, _), value)| Override::new(key, value.clone())).collect()
    }

    /// An error says why these settings make no valid spec.
    pub fn prepare(&self, request: &Request) -> Result<Prepared> {
        let mut overrides = self.overrides(request.point.as_ref());
        let told = request.budget.filter(|_| matches!(self.given.work, Work::Command(_)));
        overrides.extend(told.map(|steps| Override::new("steps", steps as i64)));
        let mut spec = self.given.vary(&overrides)?;
        if let (Work::Training(training), Some(steps)) = (&mut spec.work, request.budget) {
            // The shorter run must be the beginning of the full one.
            (training.optimizer.schedule_steps, training.steps) = (Some(training.schedule_steps()), steps);
        }
        spec.keep_only_time_limits();
        self.mode.shrink(&mut spec, self.search.settings.series.as_deref());
        spec.seeds = self.seeds(request).into();
        let trial = Trial { is_one_of_many: true, ..Trial::resolve(spec, self.torch)? };
        let settings = trial.spec.settings()?;
        // Trials that differ only in a redacted value must not share their runs.
        let mut identity = settings.clone();
        for (key, value) in trial.spec.get_secret_settings() {
            if overrides.iter().any(|change| format!("{key}.").starts_with(&format!("{}.", change.key))) {
                identity.insert(key, value.to_string().into());
            }
        }
        Ok(Prepared { recipe: Recipe::new(&identity), trial, settings })
    }

    /// The searched keys' values, fit to be published.
    pub fn published(&self, point: Option<&Point>) -> Config {
        let point = point.cloned().unwrap_or_else(|| self.start());
        let entry = |Override { key, mut value }| {
            secrets::redact_toml(&key, &mut value, &mut Vec::new());
            privacy::scrub_toml(&mut value);
            let is_beyond_json = value.as_float().is_some_and(|number| !number.is_finite());
            (key, if is_beyond_json { value.to_string().into() } else { serde_json::json!(value) })
        };
        self.overrides(Some(&point)).into_iter().map(entry).collect()
    }

    /// The search as a spec that repeats it.
    pub fn to_toml(&self, for_publishing: bool) -> String {
        let spec = &self.base.spec;
        let mut search = toml::Value::Table(self.search.to_table());
        if let Some(space) = search.get_mut("space") {
            secrets::redact_toml("", space, &mut Vec::new());
        }
        let work = if for_publishing {
            search.get_mut("space").into_iter().for_each(privacy::scrub_toml);
            spec.to_published_toml()
        } else {
            spec.to_toml()
        };
        format!("{work}\n{}", toml::Table::from_iter([("search".into(), search)]))
    }

    /// The user's spec with a point's values, and without its search.
    pub fn spec_at(&self, point: &Point) -> Result<Spec> {
        self.given.vary(&self.overrides(Some(point)))
    }
}
