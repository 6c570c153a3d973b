//! Ranges, ticks and the numbers written on them.

use serde::{Deserialize, Serialize};

/// A closed range of an axis.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub from: f64,
    pub to: f64,
}

impl Span {
    /// The smallest span that holds the finite values, if there are any.
    pub fn around(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let finite = values.into_iter().filter(|value| value.is_finite());
        let (from, to) = finite.fold((f64::INFINITY, f64::NEG_INFINITY), |(from, to), v| (from.min(v), to.max(v)));
        (from <= to).then_some(Self { from, to })
    }

    pub fn length(self) -> f64 {
        self.to - self.from
    }

    pub fn contains(self, value: f64) -> bool {
        (self.from..=self.to).contains(&value)
    }

    /// 0 at `from` and 1 at `to`. Halving first keeps the widest spans from overflowing.
    pub fn fraction_of(self, value: f64) -> f64 {
        (value / 2.0 - self.from / 2.0) / (self.to / 2.0 - self.from / 2.0)
    }

    pub fn at(self, fraction: f64) -> f64 {
        self.from + fraction * self.length()
    }

    /// Grown by a share of its length at each end. One too short to divide is opened around its value.
    pub(super) fn padded(self, share: f64) -> Self {
        let size = self.from.abs().max(self.to.abs());
        let pad = if self.length() > size * 1e-13 && self.length() > 1e-290 {
            self.to * share - self.from * share
        } else if size > 1e-280 {
            size * 0.1
        } else {
            1.0
        };
        Self { from: (self.from - pad).max(f64::MIN), to: (self.to + pad).min(f64::MAX) }
    }
}

pub(super) struct Tick {
    pub at: f64,
    pub text: String,
}

/// About `count` round values, no closer than `least_step`.
pub(super) fn linear_ticks(span: Span, count: f64, least_step: f64) -> Vec<Tick> {
    let rough = (span.to / count - span.from / count).max(least_step);
    let decade = libm::exp10(libm::log10(rough).floor());
    let step = decade * [1.0, 2.0, 5.0].into_iter().find(|factor| factor * 1.3 * decade >= rough).unwrap_or(10.0);
    let size = span.from.abs().max(span.to.abs());
    multiples(span, step).map(|at| Tick { at, text: tick_text(at, step, size) }).collect()
}

/// Ticks for a span of base-10 exponents.
pub(super) fn log_ticks(exponents: Span, count: f64) -> Vec<Tick> {
    if exponents.length() < 1.0 {
        let values = Span { from: libm::exp10(exponents.from), to: libm::exp10(exponents.to) };
        let ticks = linear_ticks(values, count, 0.0).into_iter();
        return ticks.map(|tick| Tick { at: libm::log10(tick.at), ..tick }).collect();
    }
    let factors: &[f64] = if exponents.length() * 2.0 < count { &[1.0, 2.0, 5.0] } else { &[1.0] };
    let decades = multiples(Span { from: exponents.from - 1.0, ..exponents }, (exponents.length() / count).ceil());
    let values = decades.flat_map(|decade| factors.iter().map(move |factor| factor * libm::exp10(decade)));
    let ticks = values.map(|value| Tick { at: libm::log10(value), text: tick_text(value, value * 1.01, value * 1.01) });
    ticks.filter(|tick| exponents.contains(tick.at)).collect()
}

fn multiples(span: Span, step: f64) -> impl Iterator<Item = f64> {
    // An end that is a multiple but for rounding gets its tick.
    let (first, last) = ((span.from / step - 1e-9).ceil(), span.to / step + 1e-9);
    let indices = (0..100).map(move |index| first + f64::from(index)).take_while(move |&index| index <= last);
    indices.map(move |index| index * step).filter(|at| at.is_finite())
}

/// Just enough digits to tell ticks `step` apart on an axis that reaches `size`.
fn tick_text(value: f64, step: f64, size: f64) -> String {
    let exponent = |of: f64| (libm::log10(of) + 1e-9).floor();
    let decimals = |unit: f64| (exponent(unit) - exponent(step)).clamp(0.0, 17.0) as usize;
    if value == 0.0 {
        return "0".into();
    }
    if !(1e-3..1e12).contains(&size) {
        return format!("{value:.*e}", decimals(value.abs()));
    }
    let units = [(1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k")];
    match units.into_iter().find(|&(least, unit, _)| size >= least && decimals(unit) <= 2) {
        Some((_, unit, suffix)) => format!("{:.*}{suffix}", decimals(unit), value / unit),
        None => format!("{value:.*}", decimals(1.0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(ticks: Vec<Tick>) -> String {
        ticks.into_iter().map(|tick| tick.text).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn ticks_are_round_and_told_apart() {
        let linear = |from, to| texts(linear_ticks(Span { from, to }, 4.0, 0.0));
        assert_eq!(linear(0.0, 100_000.0), "0 20k 40k 60k 80k 100k");
        assert_eq!(linear(-0.25, 0.25), "-0.2 -0.1 0 0.1 0.2");
        assert_eq!(linear(1_000_001.0, 1_000_004.0), "1000001 1000002 1000003 1000004");
        assert_eq!(linear(0.9e-4, 1.1e-4), "9.0e-5 9.5e-5 1.00e-4 1.05e-4 1.10e-4");
        assert_eq!(texts(linear_ticks(Span { from: 0.0, to: 2.0 }, 8.0, 1.0)), "0 1 2");
    }

    #[test]
    fn log_ticks_fall_on_decades() {
        assert_eq!(texts(log_ticks(Span { from: -4.2, to: 0.1 }, 5.0)), "1e-4 0.001 0.01 0.1 1");
        assert_eq!(texts(log_ticks(Span { from: 0.9, to: 2.1 }, 5.0)), "10 20 50 100");
    }
}
