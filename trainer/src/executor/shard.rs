//! One of several equal shares of some work, for the jobs of a CI matrix.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shard {
    /// From 1.
    number: usize,
    count: usize,
}

impl Shard {
    pub const WHOLE: Self = Self { number: 1, count: 1 };

    pub fn is_whole(self) -> bool {
        self == Self::WHOLE
    }

    /// It and the other shards of the same work.
    pub fn siblings(self) -> impl Iterator<Item = Self> {
        (1..=self.count).map(move |number| Self { number, ..self })
    }

    /// Whether the unit of work at this place, from 0, is this shard's. They are dealt out in turn.
    pub fn takes(self, place: usize) -> bool {
        place % self.count + 1 == self.number
    }

    /// Its share of `units`, with their places. An empty share would pass for work done, and is refused.
    pub fn share<T>(self, units: impl IntoIterator<Item = T>, noun: &str) -> anyhow::Result<Vec<(usize, T)>> {
        let units: Vec<T> = units.into_iter().collect();
        let all = shared::text::count(units.len(), noun);
        anyhow::ensure!(self.number <= units.len(), "shard {self} of {all} would be empty; use fewer shards");
        Ok(units.into_iter().enumerate().filter(|&(place, _)| self.takes(place)).collect())
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.number, self.count)
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = || {
            let (number, count) = text.split_once('/')?;
            Some(Self { number: number.parse().ok()?, count: count.parse().ok()? })
        };
        let shard = parsed().filter(|shard| (1..=shard.count).contains(&shard.number));
        shard.ok_or("write I/N with I from 1 to N, as in 1/3, 2/3 and 3/3")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shards_together_take_each_unit_once_and_evenly() {
        for (count, units) in (1..8).flat_map(|count| (count..20).map(move |units| (count, units))) {
            let shares: Vec<_> =
                (1..=count).map(|number| Shard { number, count }.share(0..units, "").unwrap()).collect();
            assert!(shares.iter().all(|share| [units / count, units.div_ceil(count)].contains(&share.len())));
            let mut taken: Vec<usize> = shares.into_iter().flatten().map(|(_, unit)| unit).collect();
            taken.sort_unstable();
            assert_eq!(taken, Vec::from_iter(0..units));
        }
    }

    #[test]
    fn a_shard_outside_its_count_or_without_work_is_refused() {
        assert!(["0/3", "4/3", "0/0", "3", "a/b", "-1/2"].iter().all(|text| text.parse::<Shard>().is_err()));
        assert!("3/3".parse::<Shard>().unwrap().share(0..2, "seed").is_err());
    }
}
