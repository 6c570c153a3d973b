//! The values that a search may give one key.

use serde::Deserialize;
use toml::{Table, Value};

use super::document::{Fault, typed};
use super::limits;
use crate::numerics::random::Stream;

pub(super) const KINDS: [&str; 7] =
    ["choice", "integer", "uniform", "log_uniform", "normal", "arithmetic", "geometric"];

const MOST_GRID_VALUES: usize = 10_000;
/// Drawn numbers are rounded to this share of their range, so that they can be read and typed again.
const RESOLUTION: f64 = 1e-4;
/// A step of hill climbing goes up to this share of the range.
const REACH: f64 = 0.25;

#[derive(Clone, Debug)]
pub enum Range {
    /// Values with no order.
    Choices(Vec<Value>),
    /// Rising numbers.
    Grid(Vec<Value>),
    /// Both ends are included.
    Integers(i64, i64),
    Continuous(Continuous),
}

#[derive(Clone, Copy, Debug)]
pub struct Continuous {
    shape: Shape,
    low: f64,
    high: f64,
    /// The key takes whole numbers only.
    whole: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Linear,
    Logarithmic,
    Normal { mean: f64, deviation: f64 },
}

/// What is known of the numbers that a key takes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Numbers {
    Whole,
    Fractions,
    /// Only an outside program knows.
    Unknown,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    choice: Option<Vec<Value>>,
    integer: Option<[i64; 2]>,
    uniform: Option<[f64; 2]>,
    log_uniform: Option<[f64; 2]>,
    normal: Option<[f64; 2]>,
    arithmetic: Option<[f64; 2]>,
    geometric: Option<[f64; 2]>,
    count: Option<usize>,
    min: Option<f64>,
    max: Option<f64>,
}

impl Range {
    /// `place` is the key to name in a fault.
    pub(super) fn new(place: &str, table: &Table, numbers: Numbers) -> Result<Self, Fault> {
        let require = |holds: bool, problem: &str| limits::require(holds, place, problem);
        let written: Written = typed(table.clone()).map_err(|fault| fault.within(place))?;
        let Written { choice, integer, uniform, log_uniform, normal, arithmetic, geometric, count, min, max } = written;
        let kinds: Vec<&Value> = KINDS.iter().filter_map(|kind| table.get(*kind)).collect();
        require(kinds.len() == 1, &format!("give one of {}", KINDS.join(", ")))?;
        let is_grid = arithmetic.or(geometric).is_some();
        require(count.is_some() == is_grid, "`arithmetic` and `geometric` need a `count`, and the others take none")?;
        require(normal.is_some() || min.or(max).is_none(), "only `normal` takes `min` and `max`")?;

        if let Some(choices) = choice {
            require(!choices.is_empty(), "there is nothing to choose from")?;
            require(choices.len() <= MOST_GRID_VALUES, &format!("list at most {MOST_GRID_VALUES} values"))?;
            return Ok(Self::Choices(choices));
        }
        if let Some([low, high]) = integer {
            require(low <= high && high.abs_diff(low) < 1 << 32, "write [low, high], less than 2^32 apart")?;
            return Ok(Self::Integers(low, high));
        }
        let is_logarithmic = log_uniform.or(geometric).is_some();
        let (shape, [low, high]) = match (normal, uniform.or(log_uniform).or(arithmetic).or(geometric)) {
            (Some([mean, deviation]), _) => {
                require(mean.is_finite() && (1e-300..1e300).contains(&deviation), "write [mean, deviation above 0]")?;
                let ends = [min.unwrap_or(mean - 10.0 * deviation), max.unwrap_or(mean + 10.0 * deviation)];
                require((ends[0]..=ends[1]).contains(&mean), "the mean must lie between `min` and `max`")?;
                (Shape::Normal { mean, deviation }, ends)
            }
            (_, ends) => (if is_logarithmic { Shape::Logarithmic } else { Shape::Linear }, ends.unwrap_or_default()),
        };
        require(low < high && (high - low).is_finite(), "write [low, high], with finite numbers and the lower first")?;
        require(!is_logarithmic || low > 0.0, "a logarithmic range must lie above 0")?;
        let has_whole_ends = kinds[0].as_array().is_some_and(|ends| ends.iter().all(Value::is_integer));
        let whole = numbers == Numbers::Whole || (numbers == Numbers::Unknown && is_grid && has_whole_ends);
        let range = Continuous { shape, low, high, whole };
        let Some(count) = count else { return Ok(Self::Continuous(range)) };

        require((1..=MOST_GRID_VALUES).contains(&count), &format!("use a `count` from 1 to {MOST_GRID_VALUES}"))?;
        let share = |index: usize| if count == 1 { 0.5 } else { index as f64 / (count - 1) as f64 };
        let values: Vec<Value> = (0..count).map(|index| range.value(range.at(share(index)))).collect();
        let remedy = if numbers == Numbers::Unknown { ", or write the ends as 0.0 for fractions" } else { "" };
        let repeats = format!("the range has fewer than {count} whole numbers to give; lower `count`{remedy}");
        require(!whole || values.windows(2).all(|pair| pair[0] != pair[1]), &repeats)?;
        Ok(Self::Grid(values))
    }

    /// How many values there are, unless they are endless.
    pub fn count(&self) -> Option<usize> {
        match self {
            Self::Choices(values) | Self::Grid(values) => Some(values.len()),
            Self::Integers(low, high) => Some(high.abs_diff(*low) as usize + 1),
            Self::Continuous(_) => None,
        }
    }

    /// The value at an index below [`Self::count`]. An endless range gives its middle.
    pub fn nth(&self, index: usize) -> Value {
        match self {
            Self::Choices(values) | Self::Grid(values) => values[index].clone(),
            Self::Integers(low, _) => (low + index as i64).into(),
            Self::Continuous(range @ Continuous { shape: Shape::Normal { mean, .. }, .. }) => range.value(*mean),
            Self::Continuous(range) => range.value(range.at(0.5)),
        }
    }

    pub fn middle(&self) -> Value {
        self.nth(self.count().unwrap_or(0) / 2)
    }

    pub fn draw(&self, stream: &mut Stream) -> Value {
        let Self::Continuous(range) = self else { return self.nth(stream.below(self.count().unwrap_or(1))) };
        let Shape::Normal { mean, deviation } = range.shape else { return range.value(range.at(stream.unit())) };
        // Drawing again keeps the bell's shape within the bounds. Only bounds too near to show it run out of tries.
        let mut draws = (0..100).map(|_| mean + deviation * f64::from(stream.normals(1)[0]));
        let inside = draws.find(|draw| (range.low..=range.high).contains(draw));
        range.value(inside.unwrap_or_else(|| range.at(stream.unit())))
    }

    /// A value in the range and near `from`, which may lie outside it.
    pub fn near(&self, from: &Value, stream: &mut Stream) -> Value {
        let number = |value: &Value| value.as_float().or(value.as_integer().map(|whole| whole as f64));
        let Some(old) = number(from).filter(|old| old.is_finite() && !matches!(self, Self::Choices(_))) else {
            return if stream.unit() < 0.5 { from.clone() } else { self.draw(stream) };
        };
        let count = self.count().unwrap_or(1);
        let index = match self {
            Self::Continuous(range) => return range.value(range.near(old, stream)),
            Self::Integers(low, _) => (old - *low as f64) as usize,
            Self::Choices(values) | Self::Grid(values) => values.partition_point(|value| number(value) < Some(old)),
        };
        let radius = ((count as f64 * REACH) as usize).max(1);
        self.nth((index.min(count - 1) + stream.below(2 * radius + 1)).saturating_sub(radius).min(count - 1))
    }
}

impl Continuous {
    fn at(self, share: f64) -> f64 {
        match self.shape {
            Shape::Logarithmic => libm::exp(libm::log(self.low) + share * self.log_width()),
            _ => self.low + share * (self.high - self.low),
        }
    }

    fn log_width(self) -> f64 {
        libm::log(self.high) - libm::log(self.low)
    }

    /// The length that steps and rounding are measured by, near a number.
    fn scale(self, number: f64) -> f64 {
        match self.shape {
            Shape::Linear => self.high - self.low,
            Shape::Logarithmic => number * self.log_width().min(1.0),
            Shape::Normal { deviation, .. } => (4.0 * deviation).min(self.high - self.low),
        }
    }

    /// A step past a bound ends halfway to it, so that trials do not pile up there.
    fn near(self, old: f64, stream: &mut Stream) -> f64 {
        let (old, step) = (old.clamp(self.low, self.high), stream.uniform(-REACH, REACH));
        let new = match self.shape {
            Shape::Logarithmic => old * libm::exp(step * self.log_width()),
            _ => old + step * self.scale(old),
        };
        let bounded = new.clamp(self.low, self.high);
        if bounded == new { new } else { old.midpoint(bounded) }
    }

    fn value(self, number: f64) -> Value {
        if self.whole {
            return (libm::round(number) as i64).into();
        }
        let decimals = libm::ceil(-libm::log10(self.scale(number) * RESOLUTION)).clamp(0.0, 330.0) as usize;
        format!("{number:.decimals$}").parse().unwrap_or(number).clamp(self.low, self.high).into()
    }
}
