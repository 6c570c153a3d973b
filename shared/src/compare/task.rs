//! The runs of one task on both sides, paired and sorted into those that count and those that do not.

use std::collections::BTreeMap;

use super::curve::Range;
use super::equality::{self, Equality};
use super::member::{Member, Side};
use super::notes::Notes;
use super::{Divergence, Error, Options, Pair, PairedBy, SeedMatch, budget, pairing, repeats, standing};
use crate::sorting::CompactSort;

/// The name of the runs that record no task, among others that do.
pub const UNNAMED: &str = "(no task)";

#[derive(Default)]
pub struct Task<'a> {
    /// None when the sides have only one task.
    pub name: Option<&'a str>,
    pub baseline: Vec<Member<'a>>,
    pub new: Vec<Member<'a>>,
    /// One for each new run.
    pub matches: Vec<Option<Match<'a>>>,
    pub range: Option<Range>,
    pub metric: Option<&'a str>,
    pub lower_is_better: bool,
}

/// How a new run stands to its partner.
pub struct Match<'a> {
    /// The partner's place in the task.
    pub baseline: usize,
    pub by: PairedBy,
    pub seeds: SeedMatch,
    /// A seed fixes the result of both runs.
    pub is_repeatable: bool,
    pub equality: Equality<'a>,
}

/// Two partners.
#[derive(Clone, Copy)]
pub struct Partners<'t, 'a> {
    pub baseline: &'t Member<'a>,
    pub new: &'t Member<'a>,
    pub by: PairedBy,
    pub seeds: SeedMatch,
    pub is_repeatable: bool,
    pub equality: &'t Equality<'a>,
}

impl Partners<'_, '_> {
    pub fn to_pair(self) -> Pair {
        Pair {
            baseline: self.baseline.index,
            new: self.new.index,
            by: self.by,
            seeds: self.seeds,
            differing_streams: self.baseline.seed_match(self.new).1,
            last_step: self.equality.last_step,
            equal_points: self.equality.equal_points,
            divergence: self.equality.divergence.clone(),
        }
    }
}

/// Sides that each name at most one task are compared whatever it is called, as after an environment's new version.
pub fn split(members: Vec<Member<'_>>) -> Result<Vec<Task<'_>>, Error> {
    let names = |side: Side| {
        let mut names: Vec<&str> = members.iter().filter(|m| m.side == side).filter_map(|m| m.task).collect();
        names.compact_sort();
        names.dedup();
        names
    };
    let (before, after) = (names(Side::Baseline), names(Side::New));
    let is_single = before.len() <= 1 && after.len() <= 1;
    if !is_single && !before.iter().any(|name| after.binary_search(name).is_ok()) {
        let owned = |names: Vec<&str>| {
            if names.is_empty() { vec![UNNAMED.to_owned()] } else { names.into_iter().map(str::to_owned).collect() }
        };
        return Err(Error::NoTaskInCommon { baseline: owned(before), new: owned(after) });
    }
    let mut tasks = BTreeMap::new();
    for member in members {
        let name = (!is_single).then(|| member.task.unwrap_or(UNNAMED));
        let task = tasks.entry(name).or_insert_with(|| Task { name, ..Task::default() });
        if member.side == Side::Baseline { task.baseline.push(member) } else { task.new.push(member) }
    }
    Ok(tasks.into_values().collect())
}

impl<'a> Task<'a> {
    /// 1 where higher is better, and -1 where lower is.
    pub fn get_sign(&self) -> f64 {
        if self.lower_is_better { -1.0 } else { 1.0 }
    }

    /// Pairs the runs, compares the pairs and gives each run its role.
    pub fn settle(&mut self, options: &Options, notes: &mut Notes) {
        budget::mark_equal_budgets(&mut self.baseline, &mut self.new);
        self.range = standing::range(&self.baseline, &self.new);
        // Whether a baseline run is short depends on its partner, and one that is left out is nobody's partner.
        let tentative = pairing::partners(&self.baseline, &self.new);
        standing::leave_out_baseline(&mut self.baseline, &self.new, &tentative, self.range, notes);
        repeats::count_once(&mut self.baseline, options, notes);
        self.pair(options, notes);
        repeats::count_once(&mut self.new, options, notes);
    }

    /// Compares each new run with its partner, and marks those that fail.
    pub fn pair(&mut self, options: &Options, notes: &mut Notes) {
        let partners = pairing::partners(&self.baseline, &self.new);
        let matches = self.new.iter().zip(partners).map(|(member, partner)| {
            let (place, by) = partner?;
            let partner = &self.baseline[place];
            let is_repeatable = !(options.unrepeatable || partner.run.unrepeatable || member.run.unrepeatable);
            let equality = equality::check(partner, member, options)?;
            Some(Match { baseline: place, by, seeds: partner.seed_match(member).0, is_repeatable, equality })
        });
        self.matches = matches.collect();
        standing::fail_new(&self.baseline, &mut self.new, &self.matches, (self.range, self.metric), notes);
    }

    pub fn pairs(&self) -> impl Iterator<Item = Partners<'_, 'a>> + Clone {
        self.new.iter().zip(&self.matches).filter_map(|(new, matched)| {
            let Match { baseline, by, seeds, is_repeatable, ref equality } = *matched.as_ref()?;
            Some(Partners { baseline: &self.baseline[baseline], new, by, seeds, is_repeatable, equality })
        })
    }

    pub fn equal_pairs(&self) -> usize {
        let equal = self.pairs().filter(|pair| {
            pair.seeds != SeedMatch::Different && pair.equality.divergence.is_none() && pair.equality.equal_points > 0
        });
        equal.count()
    }

    /// There are pairs and all are equal, so a gain is the luck of the runs that have no partner.
    pub fn only_seeds_differ(&self) -> bool {
        self.equal_pairs() == self.pairs().count().max(1)
    }

    /// The pairs that should be equal and are not.
    pub fn divergences(&self) -> impl Iterator<Item = (Partners<'_, 'a>, &Divergence)> {
        let comparable = self.pairs().filter(|pair| pair.seeds != SeedMatch::Different && pair.is_repeatable);
        comparable.filter_map(|pair| Some((pair, pair.equality.divergence.as_ref()?)))
    }
}
