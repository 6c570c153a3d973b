//! Cuts a curve to a window and keeps the lowest and highest point of each pixel column, so no spike is lost.

use std::ops::Range;

use super::axis::Span;

#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub window: Span,
    pub columns: f64,
    pub log: bool,
}

/// A curve as it can be drawn. On a log scale its heights are base-10 exponents.
#[derive(Default)]
pub(super) struct Trace {
    /// Unbroken stretches of `[x, height]`.
    pub pieces: Vec<Vec<[f64; 2]>>,
    /// The x of points that have no height, at most one a column.
    pub holes: Vec<f64>,
}

impl Grid {
    /// Not finite for a value that this scale cannot place.
    pub fn height(self, value: f64) -> f64 {
        if self.log { libm::log10(value) } else { value }
    }

    /// Every point passes here, and the viewer is compiled for size, which would otherwise make this a call.
    #[inline(always)]
    fn can_place(self, value: f64) -> bool {
        value < f64::INFINITY && value > if self.log { 0.0 } else { f64::NEG_INFINITY }
    }

    /// The points of each column that has any, and the nearest point beyond each end of the window.
    fn occupied_columns(self, xs: &[f64]) -> Vec<Range<usize>> {
        let mut start = xs.partition_point(|&x| x < self.window.from);
        let end = xs.partition_point(|&x| x <= self.window.to);
        let mut columns: Vec<_> = start.checked_sub(1).map(|before| before..start).into_iter().collect();
        while start < end {
            let column = (self.window.fraction_of(xs[start]) * self.columns).floor();
            let edge = self.window.at((column + 1.0) / self.columns);
            let next = start + 1 + xs[start + 1..end].partition_point(|&x| x < edge);
            columns.push(start..next);
            start = next;
        }
        columns.extend((end < xs.len()).then_some(end..end + 1));
        columns
    }

    pub fn line(self, xs: &[f64], ys: &[f64]) -> Trace {
        let mut trace = Trace::default();
        let mut piece = Vec::new();
        let column_width = self.window.length() / self.columns;
        let joins_closely = |left: usize| {
            xs.get(left + 1).is_some_and(|right| right - xs[left] < column_width)
                && self.can_place(ys[left])
                && self.can_place(ys[left + 1])
        };
        for column in self.occupied_columns(xs) {
            let (first, last) = (column.start, column.end - 1);
            let (mut lowest, mut highest, mut hole) = ((f64::INFINITY, first), (f64::NEG_INFINITY, first), None);
            for index in column {
                let y = ys[index];
                if !self.can_place(y) {
                    hole = Some(xs[index]);
                    continue;
                }
                if y < lowest.0 {
                    lowest = (y, index);
                }
                if y > highest.0 {
                    highest = (y, index);
                }
            }
            trace.holes.extend(hole.filter(|&x| self.window.contains(x)));
            if !self.can_place(ys[first]) {
                self.close(&mut piece, &mut trace.pieces);
            }
            // A column's own ends matter only where the line goes on to a point more than a pixel away.
            let (early, late) = (lowest.1.min(highest.1), lowest.1.max(highest.1));
            let entry = if first > 0 && joins_closely(first - 1) { early } else { first };
            let exit = if joins_closely(last) { late } else { last };
            let mut previous = None;
            for index in [entry, early, late, exit] {
                if previous.replace(index) != Some(index) && self.can_place(ys[index]) {
                    piece.push([xs[index], self.height(ys[index])]);
                }
            }
            if !self.can_place(ys[last]) {
                self.close(&mut piece, &mut trace.pieces);
            }
        }
        self.close(&mut piece, &mut trace.pieces);
        trace
    }

    /// Unbroken stretches of `[x, low, high]`, as wide in each column as the band is anywhere in it.
    pub fn band(self, xs: &[f64], lows: &[f64], highs: &[f64]) -> Vec<Vec<[f64; 3]>> {
        let (mut pieces, mut piece) = (Vec::new(), Vec::new());
        for column in self.occupied_columns(xs) {
            let edges = lows[column.clone()].iter().chain(&highs[column.clone()]).copied();
            match Span::around(edges.filter(|&edge| self.can_place(edge))) {
                Some(span) => piece.push([xs[column.start], self.height(span.from), self.height(span.to)]),
                None => self.close(&mut piece, &mut pieces),
            }
        }
        self.close(&mut piece, &mut pieces);
        pieces
    }

    /// Ends a piece, moving the points that lie beyond the window along their lines to its edges.
    fn close<const N: usize>(self, open: &mut Vec<[f64; N]>, pieces: &mut Vec<Vec<[f64; N]>>) {
        let mut piece = std::mem::take(open);
        let cut = |outer: [f64; N], inner: [f64; N]| {
            let edge = outer[0].max(self.window.from).min(self.window.to);
            let share = (edge - outer[0]) / (inner[0] - outer[0]);
            let between = |axis: usize| outer[axis] * (1.0 - share) + inner[axis] * share;
            std::array::from_fn(|axis| if axis == 0 { edge } else { between(axis) })
        };
        if let [first, second, ..] = &mut piece[..]
            && first[0] < self.window.from
        {
            *first = cut(*first, *second);
        }
        if let [.., before, last] = &mut piece[..]
            && last[0] > self.window.to
        {
            *last = cut(*last, *before);
        }
        if piece.first().is_some_and(|first| self.window.contains(first[0])) {
            pieces.push(piece);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAN: f64 = f64::NAN;

    fn grid(from: f64, to: f64) -> Grid {
        Grid { window: Span { from, to }, columns: 100.0, log: false }
    }

    #[test]
    fn every_spike_survives() {
        let xs: Vec<f64> = (0..100_000).map(f64::from).collect();
        for (spike, height) in [(0, 1000.0), (999, -7.0), (1000, 1000.0), (54_321, 1000.0), (99_999, -1.0)] {
            let mut ys = vec![0.0; xs.len()];
            ys[spike] = height;
            let points = grid(0.0, 99_999.0).line(&xs, &ys).pieces.concat();
            assert!(points.contains(&[spike as f64, height]));
            assert!(points.len() <= 210, "{} points", points.len());
        }
    }

    #[test]
    fn a_value_between_two_nans_is_a_piece_of_its_own() {
        let trace = grid(0.0, 2.0).line(&[0.0, 1.0, 2.0], &[NAN, 5.0, NAN]);
        assert_eq!(trace.pieces, [[[1.0, 5.0]]]);
        assert_eq!(trace.holes, [0.0, 2.0]);
    }

    #[test]
    fn one_nan_among_many_points_is_marked() {
        let xs: Vec<f64> = (0..10_000).map(f64::from).collect();
        let mut ys = xs.clone();
        ys[4_321] = NAN;
        assert_eq!(grid(0.0, 9_999.0).line(&xs, &ys).holes, [4_321.0]);
    }

    #[test]
    fn a_window_between_two_points_shows_the_line_that_joins_them() {
        assert_eq!(grid(2.0, 4.0).line(&[0.0, 8.0], &[0.0, 80.0]).pieces, [[[2.0, 20.0], [4.0, 40.0]]]);
        assert!(grid(20.0, 40.0).line(&[0.0, 8.0], &[0.0, 80.0]).pieces.is_empty());
        assert!(grid(0.0, 1.0).line(&[], &[]).pieces.is_empty());
    }

    #[test]
    fn a_long_line_leaves_a_crowded_column_from_its_last_point() {
        let points = grid(0.0, 1000.0).line(&[0.0, 1.0, 2.0, 3.0, 1000.0], &[1.0, 9.0, -9.0, 2.0, 2.0]).pieces.concat();
        assert_eq!(points[3..], [[3.0, 2.0], [1000.0, 2.0]]);
    }

    #[test]
    fn a_log_scale_marks_what_it_cannot_place() {
        let trace = Grid { log: true, ..grid(0.0, 2.0) }.line(&[0.0, 1.0, 2.0], &[100.0, 0.0, 0.1]);
        assert_eq!(trace.pieces, [[[0.0, 2.0]], [[2.0, -1.0]]]);
        assert_eq!(trace.holes, [1.0]);
    }
}
