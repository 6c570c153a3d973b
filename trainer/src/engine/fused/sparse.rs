//! The product for a left factor with many zeros, as ReLU leaves it on the way forward and back.
//!
//! A zero adds nothing to its chain of multiply-adds, so leaving it out changes no result. The inner dimension is taken
//! 64 at a time: one word then marks a row's other numbers, and the panel of the right factor that they select from
//! stays in the first cache. Rows no longer share their loads, so it gains only if a third of the numbers are zero.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::buffer::Buffer;
use super::isa::{Isa, vectorized};
use super::lanes::load;
use super::matrix::{Finish, Left, Product, Start, accumulate, vectors};

const SIDE: usize = u64::BITS as usize;
type Line = [f32; SIDE];

/// Fewer rows, or a shorter inner dimension, do not repay the marking and packing.
const LEAST_ROWS: usize = 16;
const LEAST_INNER: usize = 32;

#[derive(Default)]
pub struct Workspace {
    left: Buffer,
    right: Buffer,
    /// For each row of the left factor, a bit for each number that is not zero.
    marks: Vec<u64>,
}

/// A stretch of the inner dimension, and a panel of the right factor: its `N` columns from `column` on.
#[derive(Clone, Copy)]
struct Block<'a, const N: usize> {
    left: &'a [Line],
    marks: &'a [u64],
    right: &'a [[f32; N]],
    column: usize,
}

impl Product<'_> {
    /// Works out as many columns as it gains on, and returns their number. Nothing in this choice depends on `isa`.
    #[inline]
    pub(super) fn write_sparse(&self, isa: Isa, workspace: &mut Workspace, output: &mut [f32]) -> usize {
        // One panel alone does not repay being packed.
        let is_wide = self.width == SIDE || self.width >= 2 * SIDE;
        if !is_wide || output.len() < LEAST_ROWS * self.width || self.inner < LEAST_INNER {
            return 0;
        }
        vectorized!(isa, simd => {
            let columns = if self.has_many_zeros(output.len() / self.width) { self.width / SIDE * SIDE } else { 0 };
            if columns > 0 {
                self.cover_panels(simd, workspace, columns, output);
            }
            columns
        })
    }

    /// Judges by a corner of the left factor.
    #[inline(always)]
    fn has_many_zeros(&self, rows: usize) -> bool {
        let (values, stride, length) = match self.left {
            Left::Rows { values, stride } => (values, stride, self.inner.min(SIDE)),
            Left::Columns { values, stride } => (values, stride, rows.min(SIDE)),
        };
        let mut zeros = 0;
        for line in values.chunks(stride).take(LEAST_ROWS) {
            zeros += line[..length].iter().map(|&value| u32::from(value == 0.0)).sum::<u32>();
        }
        3 * zeros as usize > LEAST_ROWS * length
    }

    #[inline(always)]
    fn cover_panels<S: Simd>(&self, simd: S, workspace: &mut Workspace, columns: usize, output: &mut [f32]) {
        let Workspace { left: left_buffer, right: right_buffer, marks } = workspace;
        let rows = output.len() / self.width;
        marks.resize(rows.next_multiple_of(SIDE), 0);
        for first in (0..self.inner).step_by(SIDE) {
            let inner = first..self.inner.min(first + SIDE);
            let stretch = Product {
                start: if first == 0 { self.start } else { Start::Output },
                finish: if inner.end == self.inner { self.finish } else { Finish::Nothing },
                ..*self
            };
            let left = match self.left {
                Left::Rows { values, stride } => {
                    let left = pack(values, stride, 0..rows, inner.clone(), left_buffer);
                    mark_rows(simd, left, inner.len(), marks);
                    left
                }
                Left::Columns { values, stride } => {
                    let left = pack(values, stride, inner.clone(), 0..rows, left_buffer);
                    mark_columns(simd, left, inner.len(), marks);
                    left
                }
            };
            // It takes eight sums or more to keep the multipliers busy: one row of them if a panel is so wide.
            let mut column = 0;
            while S::f32s::LEN == 16 && column + 2 * SIDE <= columns {
                let right = pack(self.right, self.width, inner.clone(), column..column + 2 * SIDE, right_buffer);
                stretch.add_panel::<S, 1, 8, { 2 * SIDE }>(simd, Block { left, marks, right, column }, output);
                column += 2 * SIDE;
            }
            for column in (column..columns).step_by(SIDE) {
                let right = pack(self.right, self.width, inner.clone(), column..column + SIDE, right_buffer);
                let block = Block { left, marks, right, column };
                match S::f32s::LEN {
                    16 => stretch.add_panel::<S, 3, 4, SIDE>(simd, block, output),
                    _ => stretch.add_panel::<S, 1, 8, SIDE>(simd, block, output),
                }
            }
        }
    }

    #[inline(always)]
    fn add_panel<S: Simd, const R: usize, const V: usize, const N: usize>(
        &self,
        simd: S,
        block: Block<N>,
        output: &mut [f32],
    ) {
        let rows = output.len() / self.width;
        for strip in (0..N).step_by(V * S::f32s::LEN) {
            for tile in 0..rows / R {
                self.add_tile::<S, R, V, N>(simd, block, tile * R, strip, output);
            }
            for row in rows / R * R..rows {
                self.add_tile::<S, 1, V, N>(simd, block, row, strip, output);
            }
        }
    }

    /// Works out `R` rows by `V` vectors, from column `strip` of the panel on.
    #[inline(always)]
    fn add_tile<S: Simd, const R: usize, const V: usize, const N: usize>(
        &self,
        simd: S,
        Block { left, marks, right, column }: Block<N>,
        row: usize,
        strip: usize,
        output: &mut [f32],
    ) {
        let mut sums = self.first_sums::<S, R, V>(simd, row, column + strip, output);
        let marks = *marks[row..].first_chunk().expect("each row has its marks");
        let right = &right[..right.len().min(SIDE)];
        match self.left {
            Left::Rows { .. } => {
                let lines: &[Line; R] = left[row..].first_chunk().expect("each row has its line");
                add_marked(simd, &mut sums, marks, right, strip, |r, k| lines[r][k]);
            }
            Left::Columns { .. } => {
                let panels: [_; R] = std::array::from_fn(|r| &left[(row + r) / SIDE * right.len()..][..right.len()]);
                add_marked(simd, &mut sums, marks, right, strip, |r, k| panels[r][k][(row + r) % SIDE]);
            }
        }
        self.finish_tile(simd, sums, row, column + strip, output);
    }
}

/// The rows go side by side while all have numbers left.
#[inline(always)]
fn add_marked<S: Simd, const R: usize, const V: usize, const N: usize>(
    simd: S,
    sums: &mut [[S::f32s; V]; R],
    mut marks: [u64; R],
    right: &[[f32; N]],
    strip: usize,
    left: impl Fn(usize, usize) -> f32,
) {
    macro_rules! add_next {
        ($r:literal) => {{
            let k = marks[$r].trailing_zeros() as usize;
            marks[$r] &= marks[$r] - 1;
            let right = vectors::<S, V>(simd, &right[k], strip);
            accumulate::<S, V>(&mut sums[$r], left($r, k), &right);
        }};
    }
    // Spelt out, since a loop over rows that is left rolled keeps all the sums in memory.
    macro_rules! add_rows {
        ($($r:literal)*) => {
            if R > 1 {
                for _ in 0..marks.iter().fold(u32::MAX, |least, marks| least.min(marks.count_ones())) {
                    $(if $r < R { add_next!($r) })*
                }
            }
            $(while $r < R && marks[$r] != 0 { add_next!($r) })*
        };
    }
    add_rows!(0 1 2);
}

/// A part of a matrix, as panels of `N` columns one after another. Past the end of a row, a panel holds stale numbers.
#[inline(always)]
fn pack<'a, const N: usize>(
    values: &'a [f32],
    stride: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    buffer: &'a mut Buffer,
) -> &'a [[f32; N]] {
    let values = &values[rows.start * stride..rows.end * stride];
    if stride == N {
        return values.as_chunks().0;
    }
    let lines = buffer.sized(rows.len() * columns.len().next_multiple_of(N)).as_chunks_mut::<N>().0;
    for (panel, first) in lines.chunks_exact_mut(rows.len()).zip(columns.step_by(N)) {
        for (line, row) in panel.iter_mut().zip(values.chunks_exact(stride)) {
            match row[first..].first_chunk() {
                Some(whole) => *line = *whole,
                None => line[..stride - first].copy_from_slice(&row[first..]),
            }
        }
    }
    lines
}

/// Marks what is not equal to zero, so that a NaN still spreads.
#[inline(always)]
fn mark_rows<S: Simd>(simd: S, lines: &[Line], length: usize, marks: &mut [u64]) {
    for (line, marks) in lines.iter().zip(marks) {
        let mut zeros = 0;
        for at in (0..SIDE).step_by(S::f32s::LEN) {
            zeros |= load(simd, line, at).simd_eq(0.0).to_bitmask() << at;
        }
        *marks = !zeros & u64::MAX >> (SIDE - length);
    }
}

/// A lane has 32 bits, so each word is made in two halves.
#[inline(always)]
fn mark_columns<S: Simd>(simd: S, panels: &[Line], height: usize, marks: &mut [u64]) {
    for (panel, marks) in panels.chunks_exact(height).zip(marks.as_chunks_mut::<SIDE>().0) {
        let mut halves = [[0; SIDE]; 2];
        for (lines, half) in panel.chunks(SIDE / 2).zip(&mut halves) {
            for at in (0..SIDE).step_by(S::f32s::LEN) {
                let (mut words, mut bit) = (S::u32s::splat(simd, 0), S::u32s::splat(simd, 1));
                for line in lines {
                    (words, bit) = (load(simd, line, at).simd_eq(0.0).select(words, words | bit), bit + bit);
                }
                words.store_slice(&mut half[at..at + S::f32s::LEN]);
            }
        }
        for (at, marks) in marks.iter_mut().enumerate() {
            *marks = u64::from(halves[0][at]) | u64::from(halves[1][at]) << (SIDE / 2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fused::lanes::padded;
    use crate::model::Activation;
    use crate::numerics::random::{Stream, normals};

    #[test]
    fn leaving_out_zeros_changes_no_bit_on_any_instruction_set() {
        let (mut workspace, mut sparse_cases) = (Workspace::default(), 0);
        for seed in 0..80 {
            let mut stream = Stream::from_seed(seed);
            let mut length = || [64, 1 + stream.below(200)][stream.below(3).min(1)];
            let (rows, inner, width) = (length(), length(), padded(length()));
            let (height, used) = if seed % 2 == 0 { (rows, inner) } else { (inner, rows) };
            let (stride, threshold) = ([used, padded(used)][stream.below(2)], stream.uniform(-0.5, 2.5) as f32);
            let mut values = normals(seed, height * stride);
            for (at, value) in values.iter_mut().enumerate() {
                *value *= f32::from(*value > threshold && at % stride < used);
            }
            values[stream.below(height) * stride + stream.below(used)] = f32::NAN;
            let (values, right, before) = (&values[..], normals(1, inner * width), normals(2, rows * width));
            let product = Product {
                left: if seed % 2 == 0 { Left::Rows { values, stride } } else { Left::Columns { values, stride } },
                right: &right,
                inner,
                width,
                start: [Start::Zero, Start::Bias(&right), Start::Output][stream.below(3)],
                finish: [
                    Finish::Nothing,
                    Finish::Activate(Activation::Relu),
                    Finish::Through(Activation::Relu, &before),
                ][stream.below(3)],
            };
            for isa in Isa::available() {
                let (mut dense, mut sparse) = (before.clone(), before.clone());
                product.write_dense(isa, 0, &mut dense);
                let columns = product.write_sparse(isa, &mut workspace, &mut sparse);
                product.write_dense(isa, columns, &mut sparse);
                sparse_cases += usize::from(columns > 0 && isa.name() == "scalar");
                let same = |(a, b): (&f32, &f32)| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
                assert!(dense.iter().zip(&sparse).all(same), "case {seed} on {}", isa.name());
            }
        }
        assert!(sparse_cases > 20, "only {sparse_cases} cases left zeros out");
    }
}
