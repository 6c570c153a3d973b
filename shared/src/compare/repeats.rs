//! Runs that are not separate evidence: one seed twice, or one result under several names.

use std::collections::{BTreeMap, BTreeSet};

use super::member::{Member, Named, STREAMS, compared, counted, kept};
use super::notes::Notes;
use super::settings::Settings;
use super::{Options, Role, equality, seeding};
use crate::finding::Code;
use crate::series::Series;
use crate::sorting::CompactSort;
use crate::text::{list, steps};

/// A metric with fewer distinct values than this may be equal under two seeds by chance.
const MIN_DISTINCT_VALUES: usize = 6;

/// A 64-bit digest of the names, steps and values of some series.
fn digest<'a>(series: impl Iterator<Item = (&'a str, &'a Series)>) -> u64 {
    let mix = |state: u64, word: u64| (state ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    let bits = |value: f64| if value.is_nan() { u64::MAX } else { (value + 0.0).to_bits() };
    series.fold(0, |state, (name, series)| {
        let state = name.bytes().fold(mix(state, series.len() as u64), |state, byte| mix(state, byte.into()));
        series.points().fold(state, |state, (step, value)| mix(state, mix(step as u64, 1) ^ bits(value)))
    })
}

/// Equal for runs whose series are all equal, whatever the wall-clock order of their workers.
pub fn content(member: &Member) -> u64 {
    let own = compared(&member.series).filter(|(name, _)| !member.is_by_worker(name));
    digest(own.chain(member.workers.iter().flat_map(|(_, series)| compared(series))))
}

/// How often a series changes direction, counting its first move, up to three times.
fn moves(series: &Series) -> usize {
    let mut finite = series.values.iter().filter(|value| value.is_finite());
    let (mut previous, mut direction, mut moves) = (finite.next(), None, 0);
    for value in finite {
        if previous != Some(value) && direction.replace(previous < Some(value)) != direction {
            moves += 1;
        }
        previous = Some(value);
        if moves == 3 {
            break;
        }
    }
    moves
}

/// Whether a series takes at least `min_count` distinct finite values.
fn has_distinct_values(series: &Series, min_count: usize) -> bool {
    let mut distinct = BTreeSet::new();
    series.values.iter().filter(|value| value.is_finite()).any(|value| {
        distinct.insert(value.to_bits());
        distinct.len() >= min_count
    })
}

/// Whether two seeds are unlikely to give this run by chance. They often give the same success curve, which takes few
/// values. Counters and schedules move alike under every seed, so beside such a metric only a series that goes up and
/// down counts.
fn varies(member: &Member) -> bool {
    let any_series = |test: fn(&Series) -> bool| compared(&member.series).any(|(_, series)| test(series));
    match &member.metric {
        Some(metric) => {
            // A success rate is at most 1, and a return that two seeds share by chance is almost always an integer.
            let is_fractional_return = |value: &f64| value.abs() > 1.0 && value.fract().abs() > 0.0;
            has_distinct_values(metric, MIN_DISTINCT_VALUES)
                || (moves(metric) > 0 && metric.values.iter().any(is_fractional_return))
                || any_series(|s| moves(s) >= 3 && has_distinct_values(s, 3))
        }
        None => any_series(|series| has_distinct_values(series, 3)),
    }
}

/// The places of the members that share a key, for each key that several share.
fn groups<K: Ord>(keys: impl Iterator<Item = Option<K>>) -> Vec<Vec<usize>> {
    let mut groups: BTreeMap<K, Vec<usize>> = BTreeMap::new();
    keys.enumerate().filter_map(|(place, key)| Some((place, key?))).for_each(|(place, key)| {
        groups.entry(key).or_default().push(place);
    });
    let mut shared: Vec<_> = groups.into_values().filter(|group| group.len() > 1).collect();
    shared.compact_sort();
    shared
}

/// Counts each result of a seed, and each varying result, once on a side. Different results of one seed all count
/// here, and `readings` checks that the verdict does not depend on that.
pub fn count_once(members: &mut [Member], options: &Options, notes: &mut Notes) {
    let Some(side) = members.first().map(|member| member.side.name()) else { return };
    let mut repeats: Vec<(usize, usize)> = Vec::new();
    let is_fixed_by_seed = |member: &Member| member.role == Role::Counted && !member.run.unrepeatable;
    for group in groups(members.iter().map(|member| member.streams().filter(|_| is_fixed_by_seed(member)))) {
        // The result that most repeats agree on is the usual one, and the others are the odd ones.
        let agreeing = groups(group.iter().map(|&place| Some(members[place].content)));
        let usual = group[agreeing.iter().rev().max_by_key(|same| same.len()).map_or(0, |same| same[0])];
        report_odd_runs(members, &group, usual, options, notes);
        for same in &agreeing {
            let first = group[same[0]];
            for place in same[1..].iter().map(|&index| group[index]) {
                let note = format!("has the seed of {}", members[first].name());
                members[place].set_aside(Role::Duplicate, note);
                repeats.push((place, first));
            }
        }
        let message =
            format!("{} share one seed on the {side} side", list(group.iter().map(|&place| members[place].name())));
        let has_several_results = group.iter().any(|&place| members[place].content != members[usual].content);
        let launches = group.iter().map(|&place| &members[place]).filter(|_| has_several_results);
        notes.add(Code::SeedDuplicated, launches, message, "Select one launch of each seed with --runs or --exclude.");
    }
    for group in groups(members.iter().map(|m| (m.role == Role::Counted && varies(m)).then_some(m.content))) {
        for &place in &group[1..] {
            let note = format!("equals {}", members[group[0]].name());
            members[place].set_aside(Role::Duplicate, note);
            repeats.push((place, group[0]));
        }
    }
    let details = list(repeats.iter().map(|&(place, _)| super::standing::described(&members[place])));
    notes.add(
        Code::SeedDuplicated,
        repeats.iter().flat_map(|&(place, first)| [&members[first], &members[place]]),
        format!("counted once on the {side} side, which leaves {} distinct: {details}", counted(members).count()),
        "A repeat is no further evidence: give each run a seed of its own.",
    );
}

fn report_odd_runs(members: &[Member], group: &[usize], usual: usize, options: &Options, notes: &mut Notes) {
    let usual = &members[usual];
    let others = group.iter().map(|&place| &members[place]).filter(|member| member.index != usual.index);
    let odd: Vec<_> = others.filter_map(|m| Some((m, equality::check(usual, m, options)?.divergence?.step))).collect();
    let odd_runs: Vec<&Member> = odd.iter().map(|&(member, _)| member).collect();
    let (cause, remedy) = seeding::suspects(&Settings::differences(&[usual], &odd_runs));
    let message = format!(
        "seed {} gives several results on the {} side: against {}, {}; {cause}",
        usual.seeds().map_or(0, |seeds| seeds.run),
        usual.side.name(),
        usual.name(),
        list(odd.iter().map(|(member, step)| format!("{} parts at step {}", member.name(), steps(*step)))),
    );
    notes.add(Code::SameSeedDiverged, odd_runs, message, remedy);
}

/// Reports different seeds with one varying result, across or within sides.
pub fn report_ignored_seeds(baseline: &[Member], new: &[Member], notes: &mut Notes) {
    let seeded: Vec<&Member> = kept(baseline).chain(kept(new)).filter(|m| m.streams().is_some() && varies(m)).collect();
    for group in groups(seeded.iter().map(|member| Some(member.content))) {
        let group: Vec<&Member> = group.into_iter().map(|place| seeded[place]).collect();
        let differs = |stream: usize| {
            group.iter().filter_map(|member| Some(member.streams()?[stream])).collect::<BTreeSet<_>>().len() > 1
        };
        let streams: Vec<&str> = (0..STREAMS.len()).filter(|&stream| differs(stream)).map(|i| STREAMS[i].1).collect();
        if !streams.is_empty() {
            let names = list(group.iter().map(|member| format!("{} ({})", member.name(), member.side.name())));
            let message = format!("{names} differ in their {} seeds, yet every series is equal", list(streams));
            let remedy = "The seed does not reach the generators, or a fixed one overrides it: pass it on to each.";
            notes.add(Code::SeedIgnored, group, message, remedy);
        }
    }
}

/// The workers of a run that log the same varying episodes as another.
pub fn twin_workers<'a>(member: &Member<'a>) -> Vec<&'a str> {
    let key = |series: &Named| compared(series).any(|(_, series)| moves(series) > 0).then(|| digest(compared(series)));
    let twins = groups(member.workers.iter().map(|(_, series)| key(series)));
    twins.into_iter().flatten().map(|place| member.workers[place].0).collect()
}
