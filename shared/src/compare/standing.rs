//! Which runs can be judged: those that crashed, stop short or lack the metric cannot.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::curve::Range;
use super::ledger::{Blocks, record_excluded_run};
use super::member::{Member, Side, kept};
use super::metric::name_set;
use super::notes::Notes;
use super::task::Match;
use super::{FEWEST_RUNS, PairedBy, Role};
use crate::finding::Code;
use crate::gate::TIME_LIMIT_REASON;
use crate::sorting::CompactSort;
use crate::stats::median;
use crate::summary::SeriesSummary;
use crate::text::{list, number, steps};

/// Leaves out the directories that lack the metric on both sides, and records each in the ledger.
pub fn skip_without_metric(baseline: &mut [Member], new: &mut [Member], metric: Option<&str>, notes: &mut Notes) {
    let lacks = |member: &Member| match metric {
        Some(_) => member.metric.is_none(),
        None => member.last_step().is_none(),
    };
    let is_other_folder = |member: &Member| lacks(member) && member.crash().is_none() && !is_absent(member);
    let note = metric.map_or("has no points".to_owned(), |metric| format!("has no {metric}"));
    let (mut names, mut contents) = (BTreeSet::new(), BTreeSet::new());
    for member in baseline.iter_mut().filter(|member| is_other_folder(member)) {
        member.set_aside(Role::LeftOut, note.clone());
        names.insert(member.name());
        contents.extend((!member.series.is_empty()).then(|| member.series.keys().copied().collect::<Vec<_>>()));
    }
    // A new folder is of such a kind when it has the name, or just the series, of one in the baseline.
    for member in new.iter_mut().filter(|member| is_other_folder(member)) {
        if names.contains(member.name()) || contents.contains(&member.series.keys().copied().collect::<Vec<_>>()) {
            member.set_aside(Role::LeftOut, note.clone());
        }
    }
    let mut ends: Vec<f64> = kept(baseline).filter_map(Member::last_step).map(|step| step as f64).collect();
    let (median_end, usual_names) = (median(&mut ends), name_set(kept(baseline)));
    let remedy = "If these are trainings, name a --metric that they have. If not, leave them out with --runs.";
    for (members, others) in [(&*baseline, &*new), (&*new, &*baseline)] {
        let is_skipped = |member: &&Member| member.role == Role::LeftOut;
        let other_contents: BTreeSet<u64> = others.iter().filter(is_skipped).map(|member| member.content).collect();
        for member in members.iter().filter(is_skipped) {
            let is_harmless = match member.last_step() {
                // An empty log of a seed on the new side is a training that crashed, whatever the baseline's did.
                None => member.side == Side::Baseline || member.seeds().is_none(),
                Some(step) => {
                    let is_aborted = (step as f64) < median_end / 2.0 && name_set([member]).is_subset(&usual_names);
                    other_contents.contains(&member.content) || (member.side == Side::Baseline && is_aborted)
                }
            };
            record_excluded_run(
                member,
                if is_harmless { Blocks::Nothing } else { Blocks::PassAndIdentical },
                remedy,
                notes,
            );
        }
        let skipped = || members.iter().filter(is_skipped);
        let Some(side) = skipped().next().map(|member| member.side.name()) else { continue };
        let message = format!("skipped on the {side} side, since each {note}: {}", list(skipped().map(Member::name)));
        notes.add(Code::SeriesDiffer, skipped(), message, remedy);
    }
}

/// A bundle lists it, and holds nothing of it.
pub fn is_absent(member: &Member) -> bool {
    member.series.is_empty() && member.has_finding(Code::Incomplete)
}

/// The first and last step of the metric's finite points or, with no metric, of the whole run.
fn span(member: &Member) -> Option<(i64, i64)> {
    match &member.metric {
        Some(metric) => {
            let mut finite = metric.points().filter(|(_, value)| value.is_finite()).map(|(step, _)| step);
            let first = finite.next()?;
            Some((first, finite.next_back().unwrap_or(first)))
        }
        None => member.series.values().filter_map(|s| s.steps.first().copied()).min().zip(member.last_step()),
    }
}

/// From the median first step to the median last step of the baseline's complete runs.
///
/// Plain logs do not record their budget. It is taken to be the furthest step that is reached by half the baseline, by a
/// quarter of it (from two to five runs), or by one baseline run and half the new side. So aborted runs do not shorten
/// the range even where they are the majority, and a single long run does not lengthen it.
pub fn range(baseline: &[Member], new: &[Member]) -> Option<Range> {
    let get_extent = |member: &Member| {
        let (first, last) = span(member).filter(|_| member.crash().is_none())?;
        Some((first as f64, last as f64, member.last_step()? as f64, member.is_complete()))
    };
    let mut extents: Vec<_> = kept(baseline).filter_map(get_extent).collect();
    let mut ends: Vec<f64> = extents.iter().map(|&(.., end, _)| end).collect();
    let mut new_ends: Vec<f64> = kept(new).filter_map(get_extent).map(|(.., end, _)| end).collect();
    ends.compact_sort_by(|one, other| other.total_cmp(one));
    let longest = *ends.first()?;
    let quorum_end = ends[ends.len().div_ceil(4).clamp(2, FEWEST_RUNS).min(ends.len()) - 1];
    let shared_end = if new_ends.is_empty() { quorum_end } else { median(&mut new_ends).min(longest) };
    let budget = median(&mut ends).max(quorum_end).max(shared_end);
    extents.retain(|&(first, _, end, is_complete)| is_complete || end >= budget - (budget - first) / 10.0);
    let get_median =
        |select: fn(&(f64, f64, f64, bool)) -> f64| median(&mut extents.iter().map(select).collect::<Vec<_>>());
    Some(Range {
        first: get_median(|extent| extent.0),
        last: get_median(|extent| extent.1),
        run_end: get_median(|extent| extent.2),
    })
}

/// Where a run ends, if all its series end before the last tenth and its partner does not end there too.
fn early_end(member: &Member, partner: Option<&Member>, range: Option<Range>) -> Option<String> {
    let (range, (_, metric_end)) = range.zip(span(member))?;
    let last = member.last_step()?;
    let min_end = range.run_end - (range.run_end - range.first) / 10.0;
    if member.is_complete() || metric_end as f64 >= range.last_tenth() || last as f64 >= min_end {
        return None;
    }
    let ends_there = |partner: &Member| {
        span(partner)
            .zip(partner.last_step())
            .is_some_and(|((first, _), end)| end.abs_diff(last) <= end.abs_diff(first) / 10 && (end as f64) < min_end)
    };
    let note = format!("stops at step {} of {}", steps(last), steps(range.run_end as i64));
    (!partner.is_some_and(ends_there)).then_some(note)
}

/// Whether the metric is missing from the first half of the range.
pub fn starts_late(member: &Member, range: Range) -> bool {
    let is_late = |(first, _): (i64, i64)| range.last > range.first && first as f64 > range.first.midpoint(range.last);
    member.metric.is_some() && span(member).is_some_and(is_late)
}

/// The metric's first step, if that is in the second half, or over a tenth of the range later than its interval explains.
pub fn late_start(member: &Member, range: Range) -> Option<i64> {
    let (steps, (first, _)) = (&member.metric.as_ref()?.steps, span(member)?);
    let interval = steps
        .get(steps.partition_point(|&step| step <= first))
        .map_or(f64::INFINITY, |&next| next as f64 - first as f64);
    let lags = range.last > range.first && first as f64 > range.first + range.tenth() + interval;
    (lags || starts_late(member, range)).then_some(first)
}

fn crash_or_absence(member: &Member) -> Option<String> {
    let verb = |reason: &str| if reason.starts_with(TIME_LIMIT_REASON) { "was stopped" } else { "crashed" };
    let crash = member.crash().map(|reason| format!("{} ({reason})", verb(reason)));
    crash.or_else(|| is_absent(member).then(|| "is listed but absent".to_owned()))
}

pub fn leave_out_baseline(
    baseline: &mut [Member],
    new: &[Member],
    partners: &[Option<(usize, PairedBy)>],
    range: Option<Range>,
    notes: &mut Notes,
) {
    let mut partner_of = vec![None; baseline.len()];
    for (member, (place, _)) in new.iter().zip(partners).filter_map(|(member, partner)| Some((member, (*partner)?))) {
        partner_of[place].get_or_insert(member);
    }
    for (member, partner) in baseline.iter_mut().zip(partner_of) {
        if let Some(note) = crash_or_absence(member).or_else(|| early_end(member, partner, range)) {
            member.set_aside(Role::LeftOut, note);
        }
    }
    let left_out = || baseline.iter().filter(|member| member.role == Role::LeftOut);
    let message = format!("left out of the baseline: {}", list(left_out().map(described)));
    let remedy = "Train these runs again, so that the baseline is whole.";
    notes.add(Code::Incomplete, left_out(), message, remedy);
    // An unfinished baseline run has no score. Without it the sample is smaller, and the test allows for that.
    left_out().for_each(|member| record_excluded_run(member, Blocks::Nothing, remedy, notes));
}

/// Marks the new runs that make the verdict `failed`.
pub fn fail_new(
    baseline: &[Member],
    new: &mut [Member],
    matches: &[Option<Match>],
    (range, metric): (Option<Range>, Option<&str>),
    notes: &mut Notes,
) {
    let mut non_finite = BTreeSet::new();
    let nan_rate = NanRate::new(baseline);
    for (member, matched) in new.iter_mut().zip(matches) {
        let partner = matched.as_ref().map(|matched| &baseline[matched.baseline]);
        let lack = || match metric {
            _ if member.last_step().is_none() => Some("has no points".to_owned()),
            Some(metric) if member.metric.is_none() => Some(format!("lacks {metric}")),
            _ => None,
        };
        let turn = || {
            metric
                .zip(turns_non_finite(member, partner, &nan_rate))
                .map(|(metric, place)| format!("has {metric} {place}"))
        };
        let cut = || {
            let equality = &matched.as_ref()?.equality;
            let is_cut = equality.divergence.is_none() && equality.length == Ordering::Less && !member.complete;
            is_cut.then(|| format!("equals its partner but ends earlier, at step {}", steps(equality.last_step)))
        };
        let note = crash_or_absence(member)
            .or_else(lack)
            .or_else(|| turn().inspect(|_| _ = non_finite.insert(member.index)))
            .or_else(|| early_end(member, partner, range))
            .or_else(cut);
        if let Some(note) = note {
            member.set_aside(Role::Failed, note);
        }
    }
    let failed = new.iter().filter(|member| member.role == Role::Failed);
    let (blown, cut): (Vec<_>, Vec<_>) = failed.partition(|member| non_finite.contains(&member.index));
    let message = |members: &[&Member]| format!("on the new side, {}", list(members.iter().copied().map(described)));
    let remedy = "Look for a division by zero or an exploding gradient just before that step.";
    notes.add(Code::NonFinite, blown.iter().copied(), message(&blown), remedy);
    let remedy = "Read the run's own output to see why, and train it again. If its series has another name, use --map.";
    notes.add(Code::Incomplete, cut.iter().copied(), message(&cut), remedy);
}

/// How often the baseline logs NaN between two values of the metric, as `np.mean([])` does when no episode has ended.
struct NanRate {
    fraction: f64,
    longest_gap: usize,
}

impl NanRate {
    fn new(baseline: &[Member]) -> Self {
        let summaries = || kept(baseline).filter_map(|member| member.metric_summary);
        let nan_count: usize = summaries().map(|summary| summary.interior_nan_count).sum();
        let point_count: usize = summaries().map(|summary| summary.point_count).sum();
        let longest_gap = summaries().map(|summary| summary.longest_nan_gap).max().unwrap_or(0);
        Self { fraction: nan_count as f64 / point_count.max(1) as f64, longest_gap }
    }

    /// Whether a run has no more NaN than twice this rate explains, with three standard deviations of a Poisson count.
    fn explains(&self, summary: SeriesSummary) -> bool {
        let expected = 2.0 * self.fraction * summary.point_count as f64;
        let nan_count = summary.interior_nan_count + summary.trailing_nan_count;
        self.fraction > 0.0
            && nan_count < summary.point_count
            && nan_count as f64 <= expected + 3.0 * libm::sqrt(expected) + 2.0
            && summary.longest_nan_gap.max(summary.trailing_nan_count) <= 3 * self.longest_gap + 2
    }
}

/// Where the metric is first infinite while its partner's is not, or NaN more often than in the baseline.
/// NaN before a first finite value is only missing.
fn turns_non_finite(member: &Member, partner: Option<&Member>, nan_rate: &NanRate) -> Option<String> {
    let (metric, summary) = (member.metric.as_ref()?, member.metric_summary?);
    let is_like_partner = partner.and_then(|partner| partner.metric_summary).is_some_and(|other| {
        summary.interior_nan_count <= other.interior_nan_count && summary.trailing_nan_count <= other.trailing_nan_count
    });
    let is_nan_missing = is_like_partner || nan_rate.explains(summary);
    let partner_points = partner.and_then(|partner| partner.metric.as_ref()).into_iter().flat_map(|s| s.points());
    let shared_infinities: BTreeSet<i64> =
        partner_points.filter(|(_, value)| value.is_infinite()).map(|(step, _)| step).collect();
    let leading_nan_count = metric.values.iter().position(|value| !value.is_nan()).unwrap_or(0);
    let (step, value) = metric.points().skip(leading_nan_count).find(|(step, value)| {
        if value.is_nan() { !is_nan_missing } else { value.is_infinite() && !shared_infinities.contains(step) }
    })?;
    Some(format!("= {} at step {}", number(value), steps(step)))
}

/// A run's name with why it was set aside.
pub fn described(member: &Member) -> String {
    format!("{} {}", member.name(), member.note.as_deref().unwrap_or_default())
}
