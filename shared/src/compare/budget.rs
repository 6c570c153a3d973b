//! Recognises runs that ended on a budget other than their x axis, such as 300 episodes logged by step.

use super::member::{Member, compared, kept};
use crate::stats::median;
use crate::text::split_words;

/// The last words of the names of cumulative counters.
const COUNTERS: [&str; 7] = ["episode", "episodes", "step", "steps", "timesteps", "frames", "frame"];
/// The last words of the names of series that hold each episode's length.
const LENGTHS: [&str; 5] = ["l", "length", "lengths", "len", "steps"];

/// A budget of steps is overshot by up to one episode, so totals within this fraction are equal.
const TOLERANCE: f64 = 0.02;

#[derive(Clone, Copy)]
enum Measure<'a> {
    /// The points of the metric, where it has one for each episode.
    PointCount,
    FinalValue(&'a str),
    Sum(&'a str),
}

impl Measure<'_> {
    fn evaluate(self, member: &Member) -> Option<f64> {
        match self {
            Self::PointCount => Some(member.metric_summary?.point_count as f64),
            Self::FinalValue(name) => {
                let values = &member.series.get(name)?.values;
                values.last().copied().filter(|&last| values.is_sorted() && last > values[0])
            }
            Self::Sum(name) => Some(member.run.summarize_series(&member.series.get(name)?.name)?.sum),
        }
    }
}

/// Marks the runs that reach a total on which most baseline runs agree, although their last steps differ.
pub fn mark_equal_budgets<'a>(baseline: &mut [Member<'a>], new: &mut [Member<'a>]) {
    if !have_different_ends(kept(baseline).chain(kept(new))) {
        return;
    }
    let mut measures = vec![Measure::PointCount];
    for (name, _) in kept(baseline).take(1).flat_map(|member| compared(&member.series)) {
        let words = split_words(name);
        let last_word =
            words.iter().rfind(|word| !["total", "lifetime"].contains(&word.as_str())).map_or("", String::as_str);
        measures.extend(COUNTERS.contains(&last_word).then_some(Measure::FinalValue(name)));
        measures.extend(LENGTHS.contains(&last_word).then_some(Measure::Sum(name)));
    }
    for measure in measures {
        let mut totals: Vec<f64> = kept(baseline).filter_map(|member| measure.evaluate(member)).collect();
        let budget = median(&mut totals);
        let tolerance = if matches!(measure, Measure::PointCount) { 0.0 } else { TOLERANCE * budget };
        let meets_budget = |member: &Member| {
            member.crash().is_none()
                && measure.evaluate(member).is_some_and(|total| (total - budget).abs() <= tolerance)
        };
        let matching = || kept(baseline).chain(kept(new)).filter(|member| meets_budget(member));
        let is_majority = 2 * kept(baseline).filter(|member| meets_budget(member)).count() > kept(baseline).count();
        // Equally many points at different fixed intervals are different budgets.
        let is_budget = !matches!(measure, Measure::PointCount)
            || matching().any(|member| member.metric_summary.is_some_and(|summary| summary.is_irregular));
        if budget > 0.0 && is_majority && is_budget && have_different_ends(matching()) {
            baseline.iter_mut().chain(new).for_each(|member| member.used_budget = meets_budget(member));
            return;
        }
    }
}

fn have_different_ends<'m, 'a: 'm>(members: impl Iterator<Item = &'m Member<'a>>) -> bool {
    let ends: Vec<i64> = members.filter_map(Member::last_step).collect();
    let bounds = ends.iter().min().zip(ends.iter().max());
    bounds.is_some_and(|(&earliest, &latest)| (earliest as f64) < (1.0 - 2.0 * TOLERANCE) * latest as f64)
}
