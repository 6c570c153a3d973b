//! Holding the working tree against another revision, with more seeds at each stage until there is a verdict.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::{Result, bail};
use rayon::prelude::*;
use shared::compare::{Blocks, Comparison, Exclusion, FEWEST_RUNS, Options, Role, Verdict, compare};
use shared::run::{Run, Status};
use shared::text::{count, list};

use super::revision::{Revision, Side};
use super::suite::Case;
use super::{Judged, Trained};
use crate::engine::choice::TorchAccess;
use crate::executor::Executor;
use crate::spec::Spec;
use crate::trial::{Trial, runs_project_code};

pub struct Staged<'a> {
    pub revision: &'a Revision<'a>,
    /// The most seeds a side, unless a case lists more.
    pub budget: usize,
    pub torch: TorchAccess,
    pub executor: &'a Executor,
}

/// The seeds a side at each stage: one, 5, those that the case lists, then doubling, and last the whole budget.
fn stages(listed: usize, budget: usize) -> Vec<usize> {
    let doubling = std::iter::successors(Some(FEWEST_RUNS.max(listed)), |seeds| seeds.checked_mul(2));
    let planned = [1, FEWEST_RUNS, listed].into_iter().chain(doubling.take_while(|&seeds| seeds < budget));
    BTreeSet::from_iter(planned.filter(|&seeds| seeds < budget).chain([budget])).into_iter().collect()
}

/// Whether more seeds could not change the verdict. Success, and a gate on the median run, wait for every listed seed.
fn is_decided(comparison: &Comparison, case: &Case, (used, listed): (usize, usize)) -> bool {
    match comparison.verdict {
        Verdict::Regressed => true,
        Verdict::Identical | Verdict::Pass => used >= listed,
        Verdict::Failed => used >= listed || comparison.new_runs.iter().any(|run| run.role == Role::Failed),
        // With this many seeds it means that they are not distinct runs, and more would not be.
        Verdict::Diverged => case.options.exact || used >= FEWEST_RUNS,
        Verdict::Inconclusive => case.options.exact,
    }
}

/// Whether the metric, or without one each series, has a single value at all steps of all runs.
///
/// Such runs would be equal under many a breaking change, as when no episode reaches a sparse reward.
fn is_flat<'a>(runs: impl Iterator<Item = &'a Run>, metric: Option<&str>) -> bool {
    let mut first_values = HashMap::new();
    let mut scored =
        runs.flat_map(|run| &run.series).filter(|series| metric.map_or(!series.timing, |name| series.name == name));
    scored.all(|series| {
        let mut values = series.values.iter().filter(|value| !value.is_nan());
        values.all(|value| *first_values.entry(&series.name).or_insert(value) == value)
    })
}

impl Staged<'_> {
    /// The trial of the revision's side, unless its own `trainer` will run it.
    pub fn earlier_trial(&self, case: &Case, working: &Spec) -> Result<Option<Trial>> {
        self.resolve_trial(&self.revision.baseline, case, working)
    }

    fn resolve_trial(&self, side: &Side, case: &Case, working: &Spec) -> Result<Option<Trial>> {
        let resolve = || Trial::resolve(self.revision.load_spec(side, case, &working.seeds)?, self.torch);
        self.revision.find_trainer(side, working).is_none().then(resolve).transpose()
    }

    /// Each side's bundles go into a folder of its own under `folder`.
    pub fn judge(&self, case: &Case, folder: &Path) -> Result<Judged> {
        let working = case.load(None)?;
        let (listed, label) = (&working.seeds, &self.revision.baseline.label);
        let budget = self.budget.max(listed.len());
        let unlisted = (0..).filter(|seed| !listed.contains(seed));
        let seeds: Vec<u64> = listed.iter().copied().chain(unlisted).take(budget).collect();
        let stages = stages(listed.len(), budget);
        // With a built-in environment no reward is the project's, and the fingerprints cover all the rest.
        let needs_varying_metric = !case.options.exact && runs_project_code(&working);
        // Each look at the test is a chance to be wrong, so the looks share its error rates.
        let looks: Vec<usize> = stages.iter().copied().filter(|&seeds| seeds >= FEWEST_RUNS).collect();
        let mut options = Options { levels: case.options.levels.split(looks.len()), ..case.options.clone() };

        let (mut baseline, mut new, mut used) = (Trained::default(), Trained::default(), 0);
        let (mut comparison, is_uninformative) = loop {
            let next = stages.iter().copied().find(|&seeds| seeds > used).unwrap_or(budget);
            let [earlier, now] = self.train(case, &working.with_seeds(seeds[used..next].to_vec()), folder)?;
            baseline.append(earlier);
            new.append(now);
            used = next;
            if let Some(failure) =
                baseline.failure().filter(|_| baseline.runs.iter().all(|run| run.status != Status::Finished))
            {
                bail!("there is nothing to compare with: at {label}, {failure}\n{}", baseline.telling_output(&[]));
            }
            let comparison = compare(&baseline.runs, &new.runs, &options)?;
            if comparison.verdict.exit_code() != 1 {
                self.revision.verify_isolation(case)?;
            }
            let is_uninformative = needs_varying_metric
                && comparison.verdict.exit_code() == 0
                && is_flat(baseline.runs.iter().chain(&new.runs), comparison.metric.as_deref());
            if used == budget || (!is_uninformative && is_decided(&comparison, case, (used, listed.len()))) {
                break (comparison, is_uninformative);
            }
        };
        if comparison.verdict.exit_code() != 1 {
            self.revision.verify_dependencies(&case.name, &working)?;
        }

        if is_uninformative {
            let subject = comparison.metric.as_deref().unwrap_or("each series");
            options.exclusions.push(Exclusion {
                task: None,
                reason: format!("{subject} is constant in all {}, so they say nothing of learning", count(2 * used, "run")),
                remedy: "Train until the metric moves, choose another `metric`, or set `exact = true` if equal runs suffice."
                    .into(),
                blocks: Blocks::PassAndIdentical,
            });
            comparison = compare(&baseline.runs, &new.runs, &options)?;
        }

        let mut remarks = Vec::new();
        if used >= FEWEST_RUNS && looks.len() > 1 && comparison.verdict != Verdict::Identical {
            remarks.push(format!(
                "It took {} a side. The looks at {} seeds share the test's error rate.",
                count(used, "seed"),
                list(&looks)
            ));
        }
        if comparison.verdict == Verdict::Inconclusive && used == budget {
            remarks.push("The budget of seeds is spent; --max-seeds raises it.".to_owned());
        }
        Ok(Judged {
            output: new.telling_output(&comparison.gates),
            comparison,
            labels: [label.clone(), "working tree".to_owned()],
            sides: [baseline.runs, new.runs],
            options,
            remarks,
        })
    }

    /// The revision and the working tree, side by side, on the seeds of `working`.
    fn train(&self, case: &Case, working: &Spec, folder: &Path) -> Result<[Trained; 2]> {
        let Revision { baseline, new, .. } = self.revision;
        let (earlier_trial, new_trial) =
            (self.resolve_trial(baseline, case, working)?, self.resolve_trial(new, case, working)?);
        let train = |side: &Side, trial: &Option<Trial>, name: &str| match trial {
            Some(trial) => {
                let bundle = folder.join(name).join(format!("from-seed-{}.zip", working.seeds[0]));
                Trained::new(trial, &bundle, &folder.join(format!("{name}-logs")), self.executor)
            }
            None => self.train_with_own_trainer(side, case, working, &folder.join(name)),
        };
        let (baseline, new) = std::thread::scope(|scope| {
            let new = scope.spawn(|| train(new, &new_trial, "new"));
            (train(baseline, &earlier_trial, "baseline"), new.join().expect("training does not panic"))
        });
        Ok([baseline?, new?])
    }

    /// On this machine it is one process for each seed, so that these runs take their turns in the pool like any other.
    fn train_with_own_trainer(&self, side: &Side, case: &Case, working: &Spec, folder: &Path) -> Result<Trained> {
        let trainer = self.revision.find_trainer(side, working).unwrap_or_default();
        let case = self.revision.get_case(side, case);
        let cluster = self.executor.cluster_options();
        let train = |seeds: &[u64]| {
            let bundle = std::path::absolute(folder.join(format!("from-seed-{}.zip", seeds[0])))?;
            let mut words = vec![trainer.display().to_string(), "run".into(), case.spec.clone()];
            words.extend(case.overrides.iter().map(|change| format!("--set={}={}", change.key, change.value)));
            if let Some(dataset) = case.dataset_path() {
                words.push(format!("--set=offline.dataset={}", toml::Value::try_from(std::path::absolute(dataset)?)?));
            }
            words.extend([format!("--set=seeds={seeds:?}"), format!("--out={}", bundle.display())]);
            words.extend(cluster.clone().unwrap_or_else(|| vec!["--jobs=1".into()]));
            match self.revision.run_program(side, &case, &words) {
                // A failed gate or run is an exit code too, and the bundle tells of it.
                Err(error) if error.is::<super::Stopped>() || !bundle.exists() => Err(error),
                _ => Trained::read(&bundle),
            }
        };
        let mut all = Trained::default();
        let trained: Vec<Trained> = match cluster {
            Some(_) => vec![train(&working.seeds)?],
            None => self
                .executor
                .in_pool(|| working.seeds.par_chunks(1).with_max_len(1).map(train).collect::<Result<_>>())?,
        };
        trained.into_iter().for_each(|one| all.append(one));
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn stages_double_up_to_the_budget() {
        let plans = [1, 3, 5, 20, 50].map(|budget| super::stages(1, budget));
        assert_eq!(plans, [vec![1], vec![1, 3], vec![1, 5], vec![1, 5, 10, 20], vec![1, 5, 10, 20, 40, 50]]);
    }

    #[test]
    fn stages_include_the_listed_seed_count() {
        let plans = [3, 7, 10, 20].map(|listed| super::stages(listed, 20));
        assert_eq!(plans, [vec![1, 3, 5, 10, 20], vec![1, 5, 7, 14, 20], vec![1, 5, 10, 20], vec![1, 5, 20]]);
    }
}
