//! Which settings to try. Every choice follows from the search's seed and from earlier results, so it repeats.

use std::collections::HashSet;

use anyhow::Result;
use toml::Value;

use crate::numerics::random::{self, Role, Stream};
use crate::spec::{Method, Range, Search};

/// A value for each searched key.
pub type Point = Vec<Value>;
/// Tries new points, and says how good each is: higher is better, and None has failed.
pub type Trying<'a> = &'a mut dyn FnMut(Vec<Point>) -> Result<Vec<Option<f64>>>;

/// After so many draws in a row that were all tried before, there is taken to be nothing new.
const MOST_DRAWS: u64 = 1000;

/// `start` has the values of the spec that the search begins from. No point is tried twice.
pub fn explore(search: &Search, start: Point, trying: Trying) -> Result<()> {
    let mut explorer = Explorer { search, seen: HashSet::new(), best: None, trying };
    match search.method {
        Method::Grid => explorer.try_out((0..search.most_trials()).map(|index| grid_point(search, index))),
        Method::Random => {
            let points = explorer.draw(search.most_trials(), |_, range, stream| range.draw(stream));
            explorer.hand_over(points)
        }
        Method::Climb => explorer.climb(start),
        Method::Coordinate => explorer.sweep(),
    }
}

/// The last key changes fastest.
fn grid_point(search: &Search, mut index: usize) -> Point {
    let mut digit = |range: &Range| {
        let count = range.count().unwrap_or(1);
        let value = range.nth(index % count);
        index /= count;
        value
    };
    let mut point: Point = search.keys.iter().rev().map(|(_, range)| digit(range)).collect();
    point.reverse();
    point
}

/// Each key has a stream of its own, so that adding a key leaves the others' values as they were.
fn drawn(search: &Search, trial: u64, attempt: u64, value: impl Fn(usize, &Range, &mut Stream) -> Value) -> Point {
    let stream = |key| Stream::new(search.settings.seed, Role::Search, &[trial, attempt, random::index_of(key)]);
    search.keys.iter().enumerate().map(|(place, (key, range))| value(place, range, &mut stream(key))).collect()
}

/// Points from all over the space, for seeing before any training whether it makes sense.
pub fn samples(search: &Search) -> impl Iterator<Item = Point> {
    (0..100).map(|trial| drawn(search, trial, 0, |_, range, stream| range.draw(stream)))
}

struct Explorer<'a> {
    search: &'a Search,
    seen: HashSet<String>,
    best: Option<(f64, Point)>,
    trying: Trying<'a>,
}

impl Explorer<'_> {
    /// Whether a point is new and within the budget, in which case it counts from now on.
    fn admit(&mut self, point: &Point) -> bool {
        self.seen.len() < self.search.most_trials() && self.seen.insert(Value::Array(point.clone()).to_string())
    }

    fn try_out(&mut self, points: impl IntoIterator<Item = Point>) -> Result<()> {
        let points = points.into_iter().filter(|point| self.admit(point)).collect();
        self.hand_over(points)
    }

    /// Only a strictly better point replaces the best.
    fn hand_over(&mut self, points: Vec<Point>) -> Result<()> {
        for (merit, point) in (self.trying)(points.clone())?.into_iter().zip(points) {
            if merit > self.best.as_ref().map(|(best, _)| *best) {
                self.best = merit.map(|merit| (merit, point));
            }
        }
        Ok(())
    }

    /// Up to `count` new points.
    fn draw(&mut self, count: usize, value: impl Fn(usize, &Range, &mut Stream) -> Value) -> Vec<Point> {
        let search = self.search;
        let left = search.most_trials() - self.seen.len();
        let next = |_| {
            let trial = self.seen.len() as u64;
            (0..MOST_DRAWS).map(|attempt| drawn(search, trial, attempt, &value)).find(|point| self.admit(point))
        };
        (0..count.min(left)).map_while(next).collect()
    }

    /// Tries neighbours of the best so far. With none that works, or none left to try, it jumps to a random point.
    fn climb(&mut self, start: Point) -> Result<()> {
        self.try_out([start])?;
        loop {
            let count = self.search.settings.neighbours;
            let mut points = match self.best.clone() {
                Some((_, best)) => self.draw(count, |place, range, stream| range.near(&best[place], stream)),
                None => Vec::new(),
            };
            points.extend(self.draw(count - points.len(), |_, range, stream| range.draw(stream)));
            if points.is_empty() {
                return Ok(());
            }
            self.hand_over(points)?;
        }
    }

    /// From the middle of every range, sweeps each key in turn and leaves it at its best value.
    fn sweep(&mut self) -> Result<()> {
        let search = self.search;
        let middle: Point = search.keys.iter().map(|(_, range)| range.middle()).collect();
        for (place, (_, range)) in search.keys.iter().enumerate() {
            let centre = self.best.as_ref().map_or(&middle, |(_, best)| best).clone();
            let with = |index| {
                let mut point = centre.clone();
                point[place] = range.nth(index);
                point
            };
            self.try_out((0..range.count().unwrap_or(1)).take(search.most_trials() + 1).map(with))?;
        }
        Ok(())
    }
}
