//! A case's accepted runs, as they are kept under `traces/`, and holding new runs against them.

mod file;
#[cfg(test)]
mod tests;

use anyhow::Result;
use shared::compare::{self, Comparison, Divergence, Options, Verdict, tasks_of, usual_metric};
use shared::gate::{self, GateResult};
use shared::run::Run;
use shared::series::Series;
use shared::text::{list, steps};

use super::suite::Case;
use super::thinning::{self, Method, Stretches};
use super::{Judged, Trained};

/// Stands for the points that were thinned away, in two runs that differ in nothing else.
const DIGEST_SERIES: &str = "the digest of all points";

/// Format 1 kept the metric as 64 to 128 means, and every other series as 16 or fewer.
const MIN_SCORED_BIN_COUNT: u64 = 17;

#[derive(Clone)]
pub struct Baseline {
    runs: Vec<Run>,
    /// One for each run: of all its points, if any were thinned away.
    digests: Vec<Option<u64>>,
    stretches: Stretches,
    method: Method,
}

/// The gates of a trial's spec, judged on its whole runs.
pub fn judge_gates(runs: &[Run]) -> Vec<GateResult> {
    runs.first().map(|first| gate::evaluate(&first.gates, &Vec::from_iter(runs))).unwrap_or_default()
}

/// The fused engine with a built-in environment gives the same bits everywhere. All else records the processor.
fn is_portable(run: &Run) -> bool {
    run.platform.get("engine").is_some_and(|engine| engine == "fused") && !run.platform.contains_key("processor")
}

impl Baseline {
    pub fn new(whole: &[Run], metric: Option<&str>) -> Self {
        let names = whole.iter().flat_map(|run| &run.series).map(|series| series.name.as_str());
        let stretches = thinning::stretches(whole, metric.or_else(|| usual_metric(names)));
        let kept = |run| {
            let mut run = thinning::thin(run, &stretches, Method::AreaPreserving, None);
            run.series.retain(|series| !series.timing);
            run
        };
        let digest = |run| thinning::is_lossy(run, &stretches).then(|| thinning::digest(run, run));
        let (runs, digests) = (whole.iter().map(kept).collect(), whole.iter().map(digest).collect());
        Self { runs, digests, stretches, method: Method::AreaPreserving }
    }

    /// Whether the two differ in no more than the commit that they were accepted at.
    pub fn says_the_same_as(&self, other: &Self) -> bool {
        let text = |mut baseline: Self| {
            baseline
                .runs
                .iter_mut()
                .for_each(|run| run.code.retain(|key, _| !["commit", "dirty", "sources"].contains(&key.as_str())));
            baseline.to_text()
        };
        text(self.clone()) == text(other.clone())
    }

    pub fn judge(&self, case: &Case, trained: &Trained) -> Result<Judged> {
        let (comparison, new, options) = self.compare(&trained.runs, &case.options)?;
        let mut remarks = Vec::new();
        if options.unrepeatable {
            let keys = list(comparison.platform_diff.iter().map(|row| &row.key));
            remarks.push(format!(
                "The baseline is from another platform (it differs in: {keys}), so equal runs cannot be expected. \
                 Gates and statistics judge it instead; `trainer check --against` runs both sides here."
            ));
        } else if let Some(first) =
            comparison.first_divergence.as_ref().filter(|_| comparison.verdict == Verdict::Diverged)
        {
            if first.series == [DIGEST_SERIES] {
                remarks.push(
                    "The runs differ in points that the baseline keeps only as means, so the step is not known.".into(),
                );
            } else if let Some(stretch) = self.stretches.values().max().filter(|_| !self.starts_at(first.step)) {
                remarks.push(format!(
                    "The baseline keeps long series as means, so the runs may part up to {} steps from there.",
                    steps(*stretch)
                ));
            }
        }
        Ok(Judged {
            output: trained.telling_output(&comparison.gates),
            comparison,
            labels: [case.baseline.file_name().unwrap_or_default().to_string_lossy().into(), "working tree".into()],
            sides: [new.baseline, new.new],
            options,
            remarks,
        })
    }

    /// Why the means of format 1 cannot stand for the series that the test scores, if they cannot.
    fn find_scoring_defect(&self, options: &Options) -> Option<String> {
        let all_series = || self.runs.iter().flat_map(|run| &run.series);
        let get_names = || all_series().map(|series| series.name.as_str());
        let metric = options.metric.as_deref().or_else(|| usual_metric(get_names()));
        let metric = metric.filter(|_| self.method == Method::MeansAtBinEnds)?;
        let mut scored_names = vec![metric.to_owned()];
        scored_names.extend(tasks_of(metric, get_names()).into_iter().map(|task| format!("{metric}/{task}")));
        let is_thinned =
            |series: &&Series| scored_names.contains(&series.name) && self.stretches.contains_key(&series.name);
        all_series().filter(is_thinned).find_map(|series| {
            let (name, bin_size) = (&series.name, self.stretches[&series.name]);
            // Leading NaN is only missing, but a later one has invalidated the mean of all the values in its bin.
            let mut later_values = series.values.iter().skip_while(|value| value.is_nan()).peekable();
            if later_values.peek().is_none() || later_values.any(|value| !value.is_finite()) {
                return Some(format!("its means of {name} are not finite"));
            }
            // A mean at the end of its bin shifts the curve by half a bin, which must be small beside the last tenth.
            let bin_count = series.steps[series.len() - 1].abs_diff(series.steps[0]) / bin_size.unsigned_abs();
            (bin_count < MIN_SCORED_BIN_COUNT).then(|| format!("it keeps {name} as only {} means", series.len()))
        })
    }

    /// Whether nothing was logged before a step.
    fn starts_at(&self, step: i64) -> bool {
        self.runs.iter().flat_map(|run| &run.series).all(|series| series.steps[0] >= step)
    }

    /// Whether `new` ends before `baseline`, and differs only in its last bin, of which it covers another part.
    fn is_in_truncated_bin(&self, divergence: &Divergence, baseline: &Run, new: &Run) -> bool {
        let end = thinning::last_step(new);
        let is_last_bin = |name| self.stretches.get(name).is_some_and(|&bin_size| end - divergence.step < bin_size);
        end < thinning::last_step(baseline)
            && divergence.stage.is_none()
            && !divergence.series.is_empty()
            && divergence.series.iter().all(is_last_bin)
    }

    fn compare(&self, whole: &[Run], options: &Options) -> Result<(Comparison, Sides, Options)> {
        let partner = |run: &Run| self.runs.iter().find(|own| own.name == run.name);
        let new = whole.iter().map(|run| thinning::thin(run, &self.stretches, self.method, partner(run))).collect();
        let mut sides = Sides { baseline: self.runs.clone(), new };
        let unscorable_baseline = self.find_scoring_defect(options);
        let mut options = Options { judged_gates: judge_gates(whole), unscorable_baseline, ..options.clone() };

        // The first look says which runs are partners and seem equal, and whether the platform differs.
        let first = compare::compare(&sides.baseline, &sides.new, &options)?;
        if !first.platform_diff.is_empty() && !self.runs.iter().chain(whole).all(is_portable) {
            (options.unrepeatable, options.exact) = (true, false);
        }
        if first.verdict == Verdict::Diverged {
            let mut truncated = sides.new.clone();
            for pair in &first.pairs {
                let (baseline, new) = (&sides.baseline[pair.baseline], &sides.new[pair.new]);
                if pair.divergence.as_ref().is_some_and(|it| self.is_in_truncated_bin(it, baseline, new)) {
                    truncated[pair.new] = truncate_like(baseline, new);
                }
            }
            // These runs have the baseline's points, so they may explain a failure but must never give a success.
            let comparison = compare::compare(&sides.baseline, &truncated, &options)?;
            if comparison.verdict == Verdict::Failed {
                return Ok((comparison, Sides { new: truncated, ..sides }, options));
            }
        }
        for pair in first.pairs.iter().filter(|pair| pair.divergence.is_none()) {
            let (baseline, new) = (&mut sides.baseline[pair.baseline], &mut sides.new[pair.new]);
            let end = thinning::last_step(baseline);
            if thinning::last_step(new) < end {
                // A smaller budget must not pass for all that the baseline covers.
                new.open_ended = true;
            } else if let Some(kept) = self.digests[pair.baseline] {
                let found = thinning::digest(&whole[pair.new], baseline);
                for (run, digest) in [(baseline, kept), (new, found)].into_iter().filter(|_| found != kept) {
                    // A float holds 53 bits of it.
                    run.series.push(Series::from_points(DIGEST_SERIES, [(end, (digest >> 11) as f64)]));
                    run.series.sort_by(|one, other| one.name.cmp(&other.name));
                }
            }
        }
        Ok((compare::compare(&sides.baseline, &sides.new, &options)?, sides, options))
    }
}

/// Returns `new` with the points that `baseline` has up to the end of `new`, so that it fails as a run that ends early.
fn truncate_like(baseline: &Run, new: &Run) -> Run {
    let end = thinning::last_step(new);
    let truncate = |series: &Series| Series {
        precision: series.precision,
        ..Series::from_points(&series.name, series.points().filter(|&(step, _)| step <= end))
    };
    let series = baseline.series.iter().map(truncate).filter(|series| !series.is_empty()).collect();
    Run { series, open_ended: true, ..new.clone() }
}

/// The runs as they were compared.
struct Sides {
    baseline: Vec<Run>,
    new: Vec<Run>,
}
