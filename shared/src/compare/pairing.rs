//! Which baseline run each new run is held against.

use std::collections::BTreeMap;

use super::member::Member;
use super::{PairedBy, Role};
use crate::sorting::CompactSort;

/// For each new run, the place of its partner in `baseline`. Several may share one, as repeats of a seed do.
pub fn partners(baseline: &[Member], new: &[Member]) -> Vec<Option<(usize, PairedBy)>> {
    let (mut by_streams, mut by_seed, mut by_name) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    let mut usable: Vec<_> = baseline.iter().enumerate().filter(|(_, member)| member.role != Role::LeftOut).collect();
    usable.compact_sort_by_key(|(_, member)| member.role != Role::Counted);
    for &(place, member) in &usable {
        by_name.entry(member.name()).or_insert(place);
        if let Some((streams, seeds)) = member.streams().zip(member.seeds()) {
            by_streams.entry(streams).or_insert(place);
            by_seed.entry(seeds.run).or_insert(place);
        }
    }
    let only_runs = (baseline.len(), new.len(), usable.len()) == (1, 1, 1);
    let partner = |member: &Member| {
        let namesake = by_name.get(member.name()).copied();
        let seeded = member.streams().zip(member.seeds()).and_then(|(streams, seeds)| {
            let twin = namesake.filter(|&place| baseline[place].streams() == Some(streams));
            twin.or(by_streams.get(&streams).or(by_seed.get(&seeds.run)).copied())
        });
        let named = namesake.map(|place| (place, PairedBy::Name));
        seeded.map(|place| (place, PairedBy::Seed)).or(named).or(only_runs.then_some((0, PairedBy::OnlyRuns)))
    };
    new.iter().map(partner).collect()
}
