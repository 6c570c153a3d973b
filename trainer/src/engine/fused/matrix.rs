//! The matrix kernels.
//!
//! In [`Product`], lanes run across the outputs, and each output is one chain of fused multiply-adds along the inner
//! dimension. Neither the vector width nor the tile shape can then change a bit of the result.

use fearless_simd::prelude::*;

use super::isa::{Isa, vectorized};
use super::lanes::{self, BLOCK, load, save};
use super::sparse::Workspace;
use crate::model::Activation;

/// The left factor, whose numbers are read one at a time, so that it needs no padding and no transposing.
#[derive(Clone, Copy)]
pub enum Left<'a> {
    /// Element `(row, k)` is at `row * stride + k`.
    Rows { values: &'a [f32], stride: usize },
    /// Element `(row, k)` is at `k * stride + row`.
    Columns { values: &'a [f32], stride: usize },
}

/// Where each sum starts.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    Zero,
    Bias(&'a [f32]),
    /// What the output holds already.
    Output,
}

/// What happens to each sum.
#[derive(Clone, Copy)]
pub enum Finish<'a> {
    Nothing,
    Activate(Activation),
    /// The sum is a gradient, to be taken back through the activation that gave these outputs.
    Through(Activation, &'a [f32]),
}

/// `output = finish(start + left · right)`, where `right` is `inner × width` and `width` is padded.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub left: Left<'a>,
    pub right: &'a [f32],
    pub inner: usize,
    pub width: usize,
    pub start: Start<'a>,
    pub finish: Finish<'a>,
}

impl Product<'_> {
    /// The output's length gives the number of rows.
    pub fn write(&self, isa: Isa, workspace: &mut Workspace, output: &mut [f32]) {
        let done = self.write_sparse(isa, workspace, output);
        self.write_dense(isa, done, output);
        // Inside the tile, its long chain would push the sums out of their registers.
        if let Finish::Activate(Activation::Tanh) = self.finish {
            vectorized!(isa, simd => lanes::tanh_each(simd, output));
        }
    }

    /// Leaves the columns before `column`, and tanh, to the caller.
    pub(super) fn write_dense(&self, isa: Isa, column: usize, output: &mut [f32]) {
        vectorized!(isa, simd => self.cover(simd, column, output));
    }

    /// Works through strips of columns, widest first. A strip of the right factor stays in cache while all rows pass it.
    #[inline(always)]
    fn cover<S: Simd>(&self, simd: S, mut column: usize, output: &mut [f32]) {
        let (rows, lanes) = (output.len() / self.width, S::f32s::LEN);
        // Six rows by four vectors take 24 of the 32 registers of AVX-512 and NEON. AVX2, with eight lanes, has 16.
        while lanes != 8 && column + 4 * lanes <= self.width {
            self.strip::<S, 4>(simd, rows, column, output);
            column += 4 * lanes;
        }
        while column + 2 * lanes <= self.width {
            self.strip::<S, 2>(simd, rows, column, output);
            column += 2 * lanes;
        }
        if column < self.width {
            self.strip::<S, 1>(simd, rows, column, output);
        }
    }

    #[inline(always)]
    fn strip<S: Simd, const V: usize>(&self, simd: S, rows: usize, column: usize, output: &mut [f32]) {
        let mut row = 0;
        while row < rows {
            row += match rows - row {
                1 => self.tile::<S, 1, V>(simd, row, column, output),
                2 | 3 => self.tile::<S, 2, V>(simd, row, column, output),
                4 | 5 | 8 => self.tile::<S, 4, V>(simd, row, column, output),
                _ => self.tile::<S, 6, V>(simd, row, column, output),
            };
        }
    }

    /// Works out `R` rows by `V` vectors in registers, and returns `R`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "counted loops unroll, which keeps the sums in registers")]
    fn tile<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        row: usize,
        column: usize,
        output: &mut [f32],
    ) -> usize {
        let mut sums = self.first_sums::<S, R, V>(simd, row, column, output);
        match self.left {
            Left::Rows { values, stride } => {
                let mut rows = [&values[..0]; R];
                for r in 0..R {
                    rows[r] = &values[(row + r) * stride..][..self.inner];
                }
                for k in 0..self.inner {
                    let right = vectors::<S, V>(simd, self.right, k * self.width + column);
                    for r in 0..R {
                        accumulate::<S, V>(&mut sums[r], rows[r][k], &right);
                    }
                }
            }
            Left::Columns { values, stride } => {
                for k in 0..self.inner {
                    let right = vectors::<S, V>(simd, self.right, k * self.width + column);
                    let left = &values[k * stride + row..][..R];
                    for r in 0..R {
                        accumulate::<S, V>(&mut sums[r], left[r], &right);
                    }
                }
            }
        }
        self.finish_tile(simd, sums, row, column, output);
        R
    }

    #[inline(always)]
    pub(super) fn first_sums<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        row: usize,
        column: usize,
        output: &[f32],
    ) -> [[S::f32s; V]; R] {
        let mut sums = [[S::f32s::splat(simd, 0.0); V]; R];
        match self.start {
            Start::Zero => {}
            Start::Bias(bias) => sums = [vectors::<S, V>(simd, bias, column); R],
            Start::Output => {
                for (r, sums) in sums.iter_mut().enumerate() {
                    *sums = vectors::<S, V>(simd, output, (row + r) * self.width + column);
                }
            }
        }
        sums
    }

    #[inline(always)]
    pub(super) fn finish_tile<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        sums: [[S::f32s; V]; R],
        row: usize,
        column: usize,
        output: &mut [f32],
    ) {
        // Spelt out, since a loop over rows that is left rolled keeps all the sums in memory.
        macro_rules! finish_rows {
            ($($r:literal)*) => {$(
                if let Some(&sums) = sums.get($r) {
                    self.finish_row::<S, V>(simd, sums, (row + $r) * self.width + column, output);
                }
            )*};
        }
        finish_rows!(0 1 2 3 4 5);
    }

    #[inline(always)]
    fn finish_row<S: Simd, const V: usize>(&self, simd: S, mut sums: [S::f32s; V], at: usize, output: &mut [f32]) {
        match self.finish {
            Finish::Nothing | Finish::Activate(Activation::Tanh) => {}
            Finish::Activate(Activation::Relu) => {
                for sum in &mut sums {
                    *sum = lanes::relu(simd, *sum);
                }
            }
            Finish::Through(activation, outputs) => {
                let outputs = vectors::<S, V>(simd, outputs, at);
                for v in 0..V {
                    sums[v] = lanes::through(simd, activation, sums[v], outputs[v]);
                }
            }
        }
        let output = &mut output[at..][..V * S::f32s::LEN];
        for (v, &sum) in sums.iter().enumerate() {
            save::<S>(sum, output, v * S::f32s::LEN);
        }
    }
}

#[inline(always)]
pub(super) fn vectors<S: Simd, const V: usize>(simd: S, values: &[f32], at: usize) -> [S::f32s; V] {
    let values = &values[at..][..V * S::f32s::LEN];
    let mut vectors = [S::f32s::splat(simd, 0.0); V];
    for (v, vector) in vectors.iter_mut().enumerate() {
        *vector = load(simd, values, v * S::f32s::LEN);
    }
    vectors
}

#[inline(always)]
pub(super) fn accumulate<S: Simd, const V: usize>(sums: &mut [S::f32s; V], left: f32, right: &[S::f32s; V]) {
    for v in 0..V {
        sums[v] = right[v].mul_add_precise(left, sums[v]);
    }
}

/// `output[i][j] += left[i] · right[j]`, for rows of a padded `width`. This is the product for a few outputs, where
/// lanes across them would mostly be padding.
pub fn add_dots(isa: Isa, left: &[f32], right: &[f32], width: usize, output: &mut [f32]) {
    let count = right.len() / width;
    vectorized!(isa, simd => {
        for j in 0..count {
            let right = &right[j * width..][..width];
            for (i, left) in left.chunks_exact(width).enumerate() {
                output[i * count + j] += lanes::dot(simd, left, right);
            }
        }
    });
}

/// Both sides of `source` are padded.
pub fn transpose(isa: Isa, source: &[f32], width: usize, output: &mut [f32]) {
    vectorized!(isa, simd => transpose_squares(simd, source, width, output));
}

/// Interleaving the two halves of a square of vectors, once for each bit of its side, transposes it.
#[inline(always)]
fn transpose_squares<S: Simd>(simd: S, source: &[f32], width: usize, output: &mut [f32]) {
    let side = S::f32s::LEN;
    let height = source.len() / width;
    for top in (0..height).step_by(side) {
        for left in (0..width).step_by(side) {
            let mut square = [S::f32s::splat(simd, 0.0); BLOCK];
            for (i, vector) in square[..side].iter_mut().enumerate() {
                *vector = load(simd, source, (top + i) * width + left);
            }
            for _ in 0..side.ilog2() {
                let before = square;
                for i in 0..side / 2 {
                    (square[2 * i], square[2 * i + 1]) = before[i].interleave(before[i + side / 2]);
                }
            }
            for (i, vector) in square[..side].iter().enumerate() {
                save::<S>(*vector, output, (left + i) * height + top);
            }
        }
    }
}
