//! A window of a chart, laid out as shapes and labels in CSS pixels from the top left.

use serde::{Deserialize, Serialize};

use super::abscissa::XAxis;
use super::axis::{Span, Tick, linear_ticks, log_ticks};
use super::chart::{Chart, Line, Weight};
use super::palette::{Color, Theme};
use super::reduce::{Grid, Trace};

pub(super) const FONT_SIZE: f32 = 11.5;

/// A generous mean for a sans-serif face. No font is at hand to measure.
const CHARACTER_WIDTH: f32 = 0.58 * FONT_SIZE;

/// What a chart is drawn on, and how much of it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Canvas {
    pub width: f32,
    pub height: f32,
    /// Device pixels for each CSS pixel.
    pub density: f32,
    pub theme: Theme,
    /// The part of the x axis to show; all of it if none.
    pub window: Option<Span>,
    pub log: bool,
    /// Adds a legend and the axes' names, for a figure that stands alone.
    pub captioned: bool,
}

impl Canvas {
    /// A figure for a paper: at 96 pixels an inch, it spans a page's text.
    pub const PAPER: Self = Self {
        width: 620.0,
        height: 360.0,
        density: 3.0,
        theme: Theme::Light,
        window: None,
        log: false,
        captioned: true,
    };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Area {
    pub left: f32,
    pub top: f32,
    pub right: f32,
    pub bottom: f32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Line {
        points: Vec<[f32; 2]>,
        width: f32,
        color: Color,
    },
    /// Fills between the second and third coordinate of its edges.
    Band {
        edges: Vec<[f32; 3]>,
        color: Color,
    },
    Dot {
        center: [f32; 2],
        radius: f32,
        color: Color,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Anchor {
    Start,
    Middle,
    End,
    /// Centred, and read from bottom to top.
    Upright,
}

pub(super) struct Label {
    pub text: String,
    pub at: [f32; 2],
    pub anchor: Anchor,
    pub color: Color,
}

pub struct Scene {
    pub canvas: Canvas,
    pub plot: Area,
    /// The whole x axis, and the part of it in `plot`.
    pub extent: Span,
    pub window: Span,
    /// From back to front.
    pub shapes: Vec<Shape>,
    pub(super) labels: Vec<Label>,
    heights: Span,
}

impl Scene {
    pub fn new(chart: &Chart, canvas: Canvas) -> Self {
        let extent = chart.extent().padded(0.0);
        let window = canvas.window.filter(|window| window.length().is_normal() && window.from < window.to);
        let window = window.unwrap_or(extent);
        let grid = Grid { window, columns: f64::from(canvas.width * canvas.density).max(1.0), log: canvas.log };
        let traces: Vec<Trace> = chart.lines.iter().map(|line| grid.line(&line.xs, &line.ys)).collect();
        let reduce_band = |line: &Line| line.band.as_ref().map(|band| grid.band(&line.xs, &band.lows, &band.highs));
        let bands: Vec<_> = chart.lines.iter().map(|line| reduce_band(line).unwrap_or_default()).collect();

        let line_heights = traces.iter().flat_map(|trace| trace.pieces.iter().flatten()).map(|point| point[1]);
        let band_heights = bands.iter().flatten().flatten().flat_map(|edge| [edge[1], edge[2]]);
        let level_heights = chart.levels.iter().map(|level| grid.height(level.value));
        let heights = Span::around(line_heights.chain(band_heights).chain(level_heights));
        let heights = heights.unwrap_or(Span { from: 0.0, to: 1.0 }).padded(0.06);

        let plot = Area { left: 0.0, top: 10.0, right: canvas.width - 14.0, bottom: canvas.height - 24.0 };
        let mut scene = Self { canvas, plot, extent, window, heights, shapes: Vec::new(), labels: Vec::new() };
        if canvas.captioned {
            scene.add_captions(chart);
        }
        scene.add_axes(chart.x);
        for (line, band) in chart.lines.iter().zip(bands) {
            scene.add_band(line, band);
        }
        scene.add_marks(chart, grid);
        let blank = traces.iter().all(|trace| trace.pieces.is_empty());
        for (line, trace) in chart.lines.iter().zip(traces) {
            scene.add_line(line, trace, chart.coincide);
        }
        scene.add_note(chart, blank);
        scene
    }

    fn x(&self, x: f64) -> f32 {
        self.plot.left + self.window.fraction_of(x) as f32 * (self.plot.right - self.plot.left)
    }

    fn y(&self, height: f64) -> f32 {
        self.plot.bottom - self.heights.fraction_of(height) as f32 * (self.plot.bottom - self.plot.top)
    }

    fn label(&mut self, text: impl Into<String>, at: [f32; 2], anchor: Anchor, color: Color) {
        self.labels.push(Label { text: text.into(), at, anchor, color });
    }

    fn segment(&mut self, from: [f32; 2], to: [f32; 2], width: f32, color: Color) {
        self.shapes.push(Shape::Line { points: vec![from, to], width, color });
    }

    fn dashes(&mut self, from: [f32; 2], to: [f32; 2], color: Color) {
        let length = (to[0] - from[0]).abs() + (to[1] - from[1]).abs();
        let along = |distance: f32| [0, 1].map(|axis| from[axis] + (to[axis] - from[axis]) * distance / length);
        for start in (0..length as u16).step_by(8).map(f32::from) {
            self.segment(along(start), along((start + 4.0).min(length)), 1.2, color);
        }
    }

    fn add_captions(&mut self, chart: &Chart) {
        let theme = self.canvas.theme;
        let (indent, mut row) = (60.0, 14.0);
        let mut left = indent;
        for (color, name) in &chart.legend {
            let width = 42.0 + text_width(name);
            if left > indent && left + width > self.canvas.width {
                (left, row) = (indent, row + 16.0);
            }
            self.segment([left, row], [left + 18.0, row], 2.5, theme.line(*color));
            self.label(name, [left + 24.0, row], Anchor::Start, theme.text());
            left += width;
        }
        self.plot = Area { left: 20.0, top: row + 16.0, bottom: self.plot.bottom - 18.0, ..self.plot };
        let Area { left, top, right, bottom } = self.plot;
        self.label(&chart.title, [12.0, (top + bottom) / 2.0], Anchor::Upright, theme.text());
        self.label(chart.x.label(), [(left + right + 50.0) / 2.0, bottom + 31.0], Anchor::Middle, theme.text());
    }

    /// Also moves the plot's left edge clear of the labels.
    fn add_axes(&mut self, axis: XAxis) {
        let theme = self.canvas.theme;
        let rows = f64::from((self.plot.bottom - self.plot.top) / 44.0).max(2.0);
        let y_ticks =
            if self.canvas.log { log_ticks(self.heights, rows) } else { linear_ticks(self.heights, rows, 0.0) };
        // Most labels fit the least margin, which keeps charts aligned and still while they are zoomed.
        self.plot.left += y_ticks.iter().map(|tick| text_width(&tick.text) + 12.0).fold(50.0, f32::max);
        let Area { left, top, right, bottom } = self.plot;
        let density = self.canvas.density;
        let on_pixel = |place: f32| ((place * density).floor() + 0.5) / density;
        for Tick { at, text } in y_ticks {
            let y = on_pixel(self.y(at));
            self.segment([left, y], [right, y], 1.0, theme.grid());
            self.label(text, [left - 7.0, y], Anchor::End, theme.muted());
        }
        let least_step = if axis == XAxis::Time { 0.0 } else { 1.0 };
        for Tick { at, text } in linear_ticks(self.window, f64::from((right - left) / 90.0).max(2.0), least_step) {
            let x = on_pixel(self.x(at));
            self.segment([x, top], [x, bottom], 1.0, theme.grid());
            let x = x.min(self.canvas.width - text_width(&text) / 2.0);
            self.label(text, [x, bottom + 13.0], Anchor::Middle, theme.muted());
        }
        self.segment([left, on_pixel(bottom)], [right, on_pixel(bottom)], 1.0, theme.muted().faded(0.6));
    }

    fn add_marks(&mut self, chart: &Chart, grid: Grid) {
        let color = self.canvas.theme.text();
        let Area { left, top, right, bottom } = self.plot;
        for level in chart.levels.iter().filter(|level| grid.height(level.value).is_finite()) {
            let y = self.y(grid.height(level.value));
            let stretch = level.stretch.unwrap_or(self.window);
            if stretch.to < self.window.from || stretch.from > self.window.to {
                continue;
            }
            let (from, to) = (self.x(stretch.from).max(left), self.x(stretch.to).min(right));
            if to - from < 8.0 {
                self.shapes.push(Shape::Dot { center: [to, y], radius: 3.5, color });
            } else {
                self.dashes([from, y], [to, y], color.faded(0.7));
            }
            // A high level is mostly one that the curves end above, so its label goes below.
            let x = (to - 4.0).max(left + text_width(&level.label));
            self.label(
                &level.label,
                [x, if y < top.midpoint(bottom) { y + 11.0 } else { y - 9.0 }],
                Anchor::End,
                color,
            );
        }
        if let Some((x, text)) = chart.mark.as_ref().filter(|(x, _)| grid.window.contains(*x)) {
            let x = self.x(*x);
            self.dashes([x, top], [x, bottom], color);
            let fits = x + 6.0 + text_width(text) < right;
            let (x, anchor) = if fits { (x + 6.0, Anchor::Start) } else { (x - 6.0, Anchor::End) };
            self.label(text, [x, top - 2.0], anchor, color);
        }
    }

    fn add_band(&mut self, line: &Line, pieces: Vec<Vec<[f64; 3]>>) {
        let color = self.canvas.theme.line(line.color).faded(0.2);
        for piece in pieces {
            let edges = piece.into_iter().map(|[x, low, high]| [self.x(x), self.y(low), self.y(high)]).collect();
            self.shapes.push(Shape::Band { edges, color });
        }
    }

    fn add_line(&mut self, line: &Line, trace: Trace, coincide: bool) {
        let solid = self.canvas.theme.line(line.color);
        // The baseline lies behind and is then wider, so that it shows where the new side covers it exactly.
        let behind = if coincide && line.side == 0 { 1.2 } else { 0.0 };
        let (width, color) = match line.weight {
            Weight::Bold => (1.8 + behind, solid),
            Weight::Thin(opacity) => (1.2 + behind / 2.0, solid.faded(opacity)),
        };
        for piece in trace.pieces {
            let points: Vec<_> = piece.into_iter().map(|[x, height]| [self.x(x), self.y(height)]).collect();
            if let (Some(&center), Some(last)) = (points.first(), points.last())
                && last[0] - center[0] < 1.0
            {
                self.shapes.push(Shape::Dot { center, radius: width / 2.0 + 2.7, color });
            }
            if points.len() > 1 {
                self.shapes.push(Shape::Line { points, width, color });
            }
        }
        // Crosses along the foot of the plot, in one row a side.
        let y = self.plot.bottom - 5.0 - 8.0 * line.side as f32;
        let mut last_cross = f32::NEG_INFINITY;
        for hole in trace.holes {
            let x = self.x(hole);
            if x - last_cross >= 7.0 {
                self.segment([x - 2.5, y - 2.5], [x + 2.5, y + 2.5], 1.4, solid);
                self.segment([x - 2.5, y + 2.5], [x + 2.5, y - 2.5], 1.4, solid);
                last_cross = x;
            }
        }
    }

    fn add_note(&mut self, chart: &Chart, blank: bool) {
        let Area { left, top, right, bottom } = self.plot;
        let color = self.canvas.theme.muted();
        if blank {
            let reason = if self.canvas.log { "no positive values here" } else { "no finite values here" };
            let at = [(left + right) / 2.0, (top + bottom) / 2.0];
            self.label(chart.note.as_deref().unwrap_or(reason), at, Anchor::Middle, color);
        } else if let Some(note) = &chart.note {
            self.label(note, [right - 4.0, bottom - 24.0], Anchor::End, color);
        }
    }
}

fn text_width(text: &str) -> f32 {
    text.chars().count() as f32 * CHARACTER_WIDTH
}
