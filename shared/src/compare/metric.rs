//! Choosing the series that runs are scored on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use super::member::{Member, compared, kept};
use super::{Error, Options};
use crate::series::Series;
use crate::text::split_words;

/// Names for a return, the preferred first: evaluation before training, and a tool's summary before its episodes.
/// Letter case and the kind of separator do not matter, and a name may follow a prefix such as `ray/tune/`.
const RETURNS: [&str; 44] = [
    "eval/return",
    "eval/mean_reward",
    "evaluation/env_runners/episode_return_mean",
    "evaluation/episode_reward_mean",
    "Evaluation Reward",
    "AverageTestEpRet",
    "eval/episodic_return",
    "eval/episode_reward",
    "eval/reward",
    "test/reward",
    "test_return_mean",
    "train/return",
    "rollout/ep_rew_mean",
    "charts/episodic_return",
    "episode_return_mean",
    "episode_reward_mean",
    "Training Reward",
    "AverageEpRet",
    "AverageReturn",
    "eprewmean",
    "ep_rew_mean",
    "Environment/Cumulative Reward",
    "rewards/step",
    "critic/score/mean",
    "return_mean",
    "total_reward",
    "episodic_return",
    "episode_return",
    "episode_reward",
    "mean_return",
    "mean_reward",
    "return",
    "returns",
    "reward",
    "score",
    "r",
    "eval/success",
    "eval/success_rate",
    "success_rate",
    "episode_success",
    "mean_success",
    "success",
    "is_success",
    "win_rate",
];
/// The names at the end of [`RETURNS`], which serve where a task logs only whether it was solved.
const SUCCESS_NAME_COUNT: usize = 8;

#[rustfmt::skip]
const COSTS: [&str; 13] = [
    "loss", "losses", "error", "errors", "cost", "costs", "regret", "mse", "mae", "rmse", "nll", "perplexity", "kl",
];
#[rustfmt::skip]
const GAINS: [&str; 12] = [
    "return", "returns", "ret", "reward", "rewards", "rew", "success", "score", "accuracy", "acc", "explained", "entropy",
];
/// Last components that only qualify the name before them, as in `loss/train` and `cost/mean`.
#[rustfmt::skip]
const QUALIFIERS: [&str; 17] = [
    "train", "training", "eval", "evaluation", "test", "val", "valid", "validation", "mean", "avg", "median", "min", "max",
    "sum", "total", "step", "iter",
];

/// The mapped name of the metric that the user asked for, if they did.
pub fn get_requested(options: &Options) -> Option<&str> {
    let requested = options.metric.as_ref()?;
    Some(options.map.iter().find(|(old, _)| old == requested).map_or(requested, |(_, new)| new))
}

/// Fails if no baseline run has the metric that the user asked for.
pub fn check_requested(baseline: &[Member], options: &Options) -> Result<(), Error> {
    match options.metric.as_ref().zip(get_requested(options)) {
        Some((requested, name)) if !baseline.iter().any(|member| member.series.contains_key(name)) => {
            Err(Error::UnknownMetric { name: requested.clone(), candidates: names(baseline) })
        }
        _ => Ok(()),
    }
}

/// The metric of one task: the one asked for if its baseline has it, or else the preferred return that spans its runs.
pub fn choose<'a>(baseline: &[Member<'a>], new: &[Member<'a>], options: &'a Options) -> Option<&'a str> {
    if let Some(name) = get_requested(options) {
        return baseline.iter().any(|member| member.series.contains_key(name)).then_some(name);
    }
    let mut holder_counts: BTreeMap<&str, usize> = BTreeMap::new();
    for member in baseline {
        for (name, _) in compared(&member.series).filter(|(_, s)| s.values.iter().any(|value| value.is_finite())) {
            *holder_counts.entry(name).or_default() += 1;
        }
    }
    let mut candidates = Vec::new();
    for (name, run_count) in holder_counts {
        let old_names = options.map.iter().filter(|(_, new)| new == name).map(|(old, _)| old.as_str());
        let rank = old_names.clone().chain([name]).filter_map(preference).min();
        candidates.extend(rank.map(|rank| (name, rank, old_names.count() > 0, run_count)));
    }
    // A series that few runs have would leave the others out, and one that was mapped is the one both sides have.
    let max_run_count = candidates.iter().map(|&(.., run_count)| run_count).max().unwrap_or(0);
    let best = candidates.into_iter().min_by_key(|&(name, rank, is_mapped, run_count)| {
        let coverage = measure_coverage(name, baseline, new);
        (2 * run_count <= max_run_count, !is_mapped, !coverage.reaches_end, !coverage.starts_early, rank)
    });
    best.map(|(name, ..)| name)
}

/// How much of its runs a series spans.
pub struct Coverage {
    /// It has a point in the first half.
    pub starts_early: bool,
    /// Its next point was not due before the last fifth.
    pub reaches_end: bool,
}

/// The coverage of most baseline runs by the series `name`.
///
/// A return may be logged by episode and a loss by step, so spanning the run's wall-clock time counts too. A stored
/// baseline has no clock, and the new side's is then used.
pub fn measure_coverage(name: &str, baseline: &[Member], new: &[Member]) -> Coverage {
    let measure = |members: &[Member], get_position: fn(&Series, usize) -> Option<f64>| {
        let cover = |member: &Member| {
            let series = member.series.get(name)?;
            let all = || compared(&member.series).map(|(_, series)| series);
            let start = all().filter_map(|series| get_position(series, 0)).fold(f64::INFINITY, f64::min);
            let end = all().filter_map(|series| get_position(series, series.len() - 1)).fold(start, f64::max);
            let (first, last) = (get_position(series, 0)?, get_position(series, series.len() - 1)?);
            let interval = (last - first) / (series.len() - 1).max(1) as f64;
            // With a single point, the time before it is the interval.
            let interval = if series.len() == 1 { first - start } else { interval };
            Some((first <= start.midpoint(end), last + interval >= end - (end - start) / 5.0))
        };
        let results: Vec<(bool, bool)> = kept(members).filter_map(cover).collect();
        let is_common = |count: usize| 2 * count >= results.len();
        (!results.is_empty()).then(|| Coverage {
            starts_early: is_common(results.iter().filter(|result| result.0).count()),
            reaches_end: is_common(results.iter().filter(|result| result.1).count()),
        })
    };
    let get_time = |series: &Series, index: usize| {
        series.wall_times.get(index).copied().filter(|_| series.wall_times.first() != series.wall_times.last())
    };
    let by_step = measure(baseline, |series, index| Some(series.steps[index] as f64));
    let by_time = measure(baseline, get_time).or_else(|| measure(new, get_time));
    let spans_time = by_time.is_some_and(|coverage| coverage.starts_early && coverage.reaches_end);
    by_step.filter(|_| !spans_time).unwrap_or(Coverage { starts_early: true, reaches_end: true })
}

/// The preferred name for a return among some series, as a comparison would choose it.
pub fn usual_metric<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    names.into_iter().filter_map(|name| Some((preference(name)?, name))).min().map(|(_, name)| name)
}

/// Whether `name` is a known name for a return, rather than for a success rate or anything else.
pub fn is_return(name: &str) -> bool {
    preference(name).is_some_and(|(index, ..)| index < RETURNS.len() - SUCCESS_NAME_COUNT)
}

/// Lower is preferred. Of one known name under several prefixes, that of an evaluation comes first, then the shortest.
fn preference(name: &str) -> Option<(usize, bool, usize)> {
    static KNOWN: LazyLock<[Vec<String>; RETURNS.len()]> = LazyLock::new(|| RETURNS.map(words));
    let endings = std::iter::once(name).chain(name.rmatch_indices('/').take(3).map(|(slash, _)| &name[slash + 1..]));
    let place = endings.map(words).filter_map(|ending| KNOWN.iter().position(|known| *known == ending)).min()?;
    Some((place, !name.contains("eval"), name.len()))
}

fn words(name: &str) -> Vec<String> {
    name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

/// Whether lower is better, by the last word of the last path component that gives a direction: `reward_loss` and
/// `EpCost` are costs, and `losses/explained_variance` is not.
///
/// Where that component gives none, the one before it decides if the last is a qualifier (`loss/train`) or the one
/// before is a single quantity (`Loss/value_function`). A plural such as `losses/` is a group of many kinds of series.
pub fn is_cost(name: &str) -> bool {
    let get_direction = |words: &[String]| {
        let word = words.iter().map(String::as_str).rfind(|word| COSTS.contains(word) || GAINS.contains(word))?;
        Some(COSTS.contains(&word))
    };
    let mut is_qualified = true;
    for words in name.rsplit('/').map(split_words) {
        let is_group = words.last().is_some_and(|word| word.ends_with('s') && !word.ends_with("ss"));
        if let Some(is_cost) = get_direction(&words).filter(|_| is_qualified || !is_group) {
            return is_cost;
        }
        is_qualified &= words.iter().all(|word| QUALIFIERS.contains(&word.as_str()));
    }
    false
}

/// The names of all the series that some runs have to compare.
pub fn name_set<'m, 'a: 'm>(members: impl IntoIterator<Item = &'m Member<'a>>) -> BTreeSet<&'a str> {
    let mut names = BTreeSet::new();
    members.into_iter().for_each(|member| names.extend(compared(&member.series).map(|(name, _)| name)));
    names
}

pub fn names(members: &[Member]) -> Vec<String> {
    name_set(members).into_iter().map(str::to_owned).collect()
}
