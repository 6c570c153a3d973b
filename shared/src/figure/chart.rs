//! One series of several sides, as lines and bands in data units.

use std::borrow::Cow;
use std::rc::Rc;

use super::abscissa::XAxis;
use super::axis::Span;
use super::palette::COLORS;
use super::spec::{FEW_COLORED_RUNS, FEW_RUNS, Mode, Side, Spec, is_sought, run_color};
use crate::compare::Comparison;
use crate::series::Series;
use crate::smoothing::smooth;
use crate::sorting::CompactSort;
use crate::stats::{self, Aggregate, Center};

/// How many values an aggregate may interpolate, where runs do not share their steps.
const INTERPOLATIONS: usize = 2_000_000;

#[derive(Clone, Copy)]
pub(super) enum Weight {
    Bold,
    /// With this opacity.
    Thin(f32),
}

pub(super) struct Line {
    /// None for a line that only backs another, and is not read out.
    pub label: Option<String>,
    pub side: usize,
    /// A place in the palette.
    pub color: usize,
    pub weight: Weight,
    /// A smoothed line shares them with the raw one behind it.
    pub xs: Rc<Vec<f64>>,
    pub ys: Vec<f64>,
    pub band: Option<Band>,
}

pub(super) struct Band {
    pub lows: Vec<f64>,
    pub highs: Vec<f64>,
    /// How many runs reach each x.
    pub runs: Vec<u32>,
}

/// A horizontal rule.
pub(super) struct Level {
    pub value: f64,
    pub label: String,
    /// The stretch that it applies to, if not all.
    pub stretch: Option<Span>,
}

pub struct Chart {
    pub(super) title: String,
    pub(super) x: XAxis,
    /// Where the runs begin. A series that begins later leaves a gap, so that the charts of a page line up.
    start: Option<f64>,
    /// Each colour and what it stands for.
    pub(super) legend: Vec<(usize, String)>,
    /// Whether the new side's lines may lie exactly on the baseline's.
    pub(super) coincide: bool,
    pub(super) lines: Vec<Line>,
    pub(super) levels: Vec<Level>,
    /// Where the sides part or a failed run ends, and the words for it.
    pub(super) mark: Option<(f64, String)>,
    /// What could not be drawn.
    pub(super) note: Option<String>,
}

/// A line's point nearest to some x.
#[derive(Clone, Debug)]
pub struct Reading {
    pub label: String,
    pub color: usize,
    pub x: f64,
    pub value: f64,
    pub band: Option<(f64, f64)>,
    pub runs: Option<u32>,
}

/// A run's series with its place on the x axis.
pub(super) struct Curve<'a> {
    pub run: &'a str,
    pub color: usize,
    pub series: &'a Series,
    pub xs: Rc<Vec<f64>>,
}

impl Chart {
    /// `comparison` is of the first two sides.
    pub fn new(sides: &[Side], comparison: Option<&Comparison>, spec: &Spec) -> Self {
        let mut unplaced = 0;
        let mut curves = Vec::new();
        let mut firsts = Vec::new();
        for (place, side) in sides.iter().enumerate() {
            // The comparison may have divided a task into groups.
            let results = comparison.and_then(|all| [&all.baseline_runs, &all.new_runs].get(place).copied());
            let runs = side.runs.iter().enumerate().filter(|&(index, run)| {
                let task = results.and_then(|results| results.get(index)).map_or(&run.task, |result| &result.task);
                spec.task.is_none() || *task == spec.task
            });
            let runs = runs.filter(|(_, run)| is_sought(&run.name, &spec.runs));
            let found = runs.filter_map(|(index, run)| Some((index, run, side.series_of(run, &spec.series)?)));
            let placed = found.filter_map(|(index, run, series)| {
                firsts.extend(run.series.iter().filter_map(|series| series.steps.first()).min().copied());
                let xs = spec.x.places(run, series);
                unplaced += usize::from(xs.is_none());
                Some(Curve { run: &run.name, color: run_color(sides, place, index), series, xs: xs?.into() })
            });
            curves.push(placed.collect::<Vec<_>>());
        }
        let summarized = |center| {
            let summarize = |(side, curves): (usize, &Vec<Curve>)| {
                let summary = stats::aggregate(
                    &columns(curves, &heights(curves, spec)),
                    center,
                    spec.band(),
                    most_points(curves),
                );
                summary_line(sides[side].name, side, summary)
            };
            curves.iter().enumerate().map(summarize).collect()
        };
        let mut lines: Vec<Line> = match spec.mode {
            Mode::Runs => curves.iter().enumerate().flat_map(|(side, curves)| run_lines(side, curves, spec)).collect(),
            Mode::Mean => summarized(Center::Mean),
            Mode::Median => summarized(Center::Median),
            Mode::Iqm => summarized(Center::Iqm),
            Mode::Difference => difference_lines(sides, &curves, spec),
        };
        if spec.mode != Mode::Runs {
            lines.extend(curves.iter().enumerate().map(|(side, curves)| non_finite_line(side, curves)));
        }
        if let Some((side, name)) = spec.highlight.as_ref().filter(|_| spec.mode != Mode::Difference)
            && let Some(curve) = curves.get(*side).and_then(|curves| curves.iter().find(|curve| curve.run == name))
        {
            lines.retain(|line| spec.mode != Mode::Runs || (line.side, line.label.as_ref()) != (*side, Some(name)));
            lines.iter_mut().for_each(|line| line.weight = Weight::Thin(0.3));
            lines.push(run_line(*side, curve, Weight::Bold, spec.smoothing));
        }
        let record = if spec.x == XAxis::Time { "clock" } else { "count of episodes" };
        let mut chart = Self {
            title: title(spec),
            x: spec.x,
            start: firsts.into_iter().min().filter(|_| spec.x == XAxis::Step).map(|step| step as f64),
            legend: legend(sides, &curves, spec.mode),
            coincide: false,
            lines,
            levels: Vec::new(),
            mark: None,
            note: (unplaced > 0).then(|| format!("no {record} in {unplaced} of the runs")),
        };
        if let Some(comparison) = comparison {
            chart.add_evidence(comparison, &curves, spec);
        }
        chart
    }

    pub(super) fn extent(&self) -> Span {
        let ends = self.lines.iter().flat_map(|line| [line.xs.first(), line.xs.last()]).flatten();
        Span::around(ends.copied().chain(self.start)).unwrap_or(Span { from: 0.0, to: 1.0 })
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let columns = |line: &Line| if line.band.is_some() { 5 } else { 1 + usize::from(line.label.is_some()) };
        self.lines.iter().map(|line| columns(line) * size_of_val(&line.ys[..])).sum()
    }

    /// From the highest value to the lowest. A line that ends well before `x`, or begins well after, has none.
    pub fn read(&self, x: f64) -> Vec<Reading> {
        let extent = self.extent();
        let (x, reach) = (x.max(extent.from).min(extent.to), extent.length() / 100.0);
        let read = |line: &Line| {
            let after = line.xs.partition_point(|&at| at < x);
            let neighbours = after.saturating_sub(1)..line.xs.len().min(after + 1);
            let between_points = neighbours.len() == 2;
            let distance = |index: usize| (line.xs[index] - x).abs();
            let index = neighbours.min_by(|&a, &b| distance(a).total_cmp(&distance(b)))?;
            let band = line.band.as_ref();
            (between_points || distance(index) <= reach).then_some(Reading {
                label: line.label.clone()?,
                color: line.color,
                x: line.xs[index],
                value: line.ys[index],
                band: band.map(|band| (band.lows[index], band.highs[index])).filter(|(low, high)| low < high),
                runs: band.map(|band| band.runs[index]),
            })
        };
        let mut readings: Vec<_> = self.lines.iter().filter_map(read).collect();
        readings.compact_sort_by(|a, b| b.value.total_cmp(&a.value));
        readings
    }
}

fn title(spec: &Spec) -> String {
    let mode = (spec.mode != Mode::Runs).then(|| spec.caption());
    let smoothing = (spec.smoothing > 0.0).then(|| format!("smoothed {}", spec.smoothing));
    [spec.series.clone()].into_iter().chain(mode).chain(smoothing).collect::<Vec<_>>().join(", ")
}

fn legend(sides: &[Side], curves: &[Vec<Curve>], mode: Mode) -> Vec<(usize, String)> {
    let filled: Vec<_> = (0..sides.len()).filter(|&side| !sides[side].runs.is_empty()).collect();
    match filled[..] {
        [only] if mode == Mode::Runs => {
            // More would share colours, which no legend can tell apart.
            let named = if curves[only].len() <= COLORS { &curves[only][..] } else { &[] };
            named.iter().map(|curve| (curve.color, curve.run.to_owned())).collect()
        }
        _ => filled
            .into_iter()
            .map(|side| (side, format!("{} (n = {})", sides[side].name, curves[side].len())))
            .collect(),
    }
}

fn smoothed<'a>(curve: &Curve<'a>, weight: f64) -> Cow<'a, [f64]> {
    let values = &curve.series.values[..];
    if weight > 0.0 { smooth(values, weight.min(1.0)).into() } else { values.into() }
}

pub(super) fn run_line(side: usize, curve: &Curve, weight: Weight, smoothing: f64) -> Line {
    Line {
        label: Some(curve.run.into()),
        side,
        color: curve.color,
        weight,
        xs: curve.xs.clone(),
        ys: smoothed(curve, smoothing).into(),
        band: None,
    }
}

fn run_lines(side: usize, curves: &[Curve], spec: &Spec) -> Vec<Line> {
    let weight = match curves.len() {
        0 | 1 => Weight::Bold,
        many if many <= FEW_COLORED_RUNS && curves[0].color != curves[1].color => Weight::Thin(1.0),
        many => Weight::Thin((1.8 / (many as f32).sqrt()).clamp(0.25, 0.9)),
    };
    let backed = if spec.smoothing > 0.0 && curves.len() <= FEW_RUNS { curves } else { &[] };
    let raw = backed.iter().map(|curve| Line { label: None, ..run_line(side, curve, Weight::Thin(0.2), 0.0) });
    raw.chain(curves.iter().map(|curve| run_line(side, curve, weight, spec.smoothing))).collect()
}

/// Each curve's values as they are drawn.
fn heights<'a>(curves: &[Curve<'a>], spec: &Spec) -> Vec<Cow<'a, [f64]>> {
    curves.iter().map(|curve| smoothed(curve, spec.smoothing)).collect()
}

fn columns<'a>(curves: &'a [Curve], heights: &'a [Cow<[f64]>]) -> Vec<stats::Curve<'a>> {
    curves.iter().zip(heights).map(|(curve, ys)| (&curve.xs[..], &ys[..])).collect()
}

/// Never fewer than the longest curve has, so that runs which share their steps lose none.
fn most_points(curves: &[Curve]) -> usize {
    curves.iter().map(|curve| curve.xs.len()).fold(INTERPOLATIONS / curves.len().max(1), usize::max)
}

fn summary_line(name: &str, side: usize, summary: Aggregate) -> Line {
    // Beyond the runs' ends there is nothing to mark as missing.
    let Aggregate { x, center, lower, upper, counts } = summary;
    let start = counts.iter().position(|&runs| runs > 0).unwrap_or(0);
    let covered = start..counts.iter().rposition(|&runs| runs > 0).map_or(0, |last| last + 1);
    let [xs, ys, lows, highs] = [x, center, lower, upper].map(|mut column| {
        column.truncate(covered.end);
        column.drain(..covered.start);
        column.shrink_to_fit();
        column
    });
    let band = Some(Band { lows, highs, runs: counts[covered].to_vec() });
    Line { label: Some(name.into()), side, color: side, weight: Weight::Bold, xs: xs.into(), ys, band }
}

/// A summary leaves out its runs' non-finite points, which must still be marked.
fn non_finite_line(side: usize, curves: &[Curve]) -> Line {
    let points = curves.iter().flat_map(|curve| curve.xs.iter().zip(&curve.series.values));
    let mut xs: Vec<f64> = points.filter(|(_, value)| !value.is_finite()).map(|(&x, _)| x).collect();
    xs.sort_unstable_by(f64::total_cmp);
    let ys = vec![f64::NAN; xs.len()];
    Line { label: None, side, color: side, weight: Weight::Bold, xs: xs.into(), ys, band: None }
}

fn difference_lines(sides: &[Side], curves: &[Vec<Curve>], spec: &Spec) -> Vec<Line> {
    let heights: Vec<_> = curves.iter().map(|curves| heights(curves, spec)).collect();
    let of_side = |side: usize| columns(&curves[side], &heights[side]);
    let difference = |side: usize| {
        let most = most_points(&curves[0]).max(most_points(&curves[side]));
        summary_line(sides[side].name, side, stats::difference(&of_side(0), &of_side(side), most))
    };
    (1..sides.len()).map(difference).collect()
}
