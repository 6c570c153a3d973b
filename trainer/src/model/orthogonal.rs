//! Random orthogonal matrices, which first weights are.

use fearless_simd::{Level, dispatch};

use crate::numerics::random::Stream;
use crate::numerics::sums::sum_over;

/// Vectors that meet each finished one together, so that it is fetched from memory once for them all.
const GROUP: usize = 8;

/// A matrix whose rows or columns, whichever are fewer, are orthogonal and of length `gain`: Gram-Schmidt on normal
/// draws, which is uniform over all such matrices.
pub fn orthogonal(rows: usize, columns: usize, gain: f64, mut stream: Stream) -> impl Iterator<Item = f32> {
    let length = rows.max(columns);
    let mut basis: Vec<f64> = stream.normals(rows * columns).into_iter().map(f64::from).collect();
    // The work grows with the cube of a layer's width. It is plain arithmetic, so wider vectors change only its speed.
    dispatch!(Level::new(), _ => orthonormalize(&mut basis, length));
    (0..rows * columns).map(move |at| {
        let source = if rows <= columns { at } else { at % columns * length + at / columns };
        (gain * basis[source]) as f32
    })
}

#[inline(always)]
fn orthonormalize(basis: &mut [f64], length: usize) {
    for start in (0..basis.len()).step_by(GROUP * length) {
        let (done, rest) = basis.split_at_mut(start);
        let mut group = rest.chunks_mut(GROUP * length).next().expect("a vector begins at `start`");
        for unit in done.chunks_exact(length) {
            take_out(unit, group);
        }
        while let Some(vector) = group.split_off_mut(..length) {
            let norm = dot(vector, vector).sqrt();
            vector.iter_mut().for_each(|value| *value /= norm);
            take_out(vector, group);
        }
    }
}

/// Leaves each of `vectors` nothing along `unit`.
#[inline(always)]
fn take_out(unit: &[f64], vectors: &mut [f64]) {
    for vector in vectors.chunks_exact_mut(unit.len()) {
        let overlap = dot(vector, unit);
        for (value, along) in vector.iter_mut().zip(unit) {
            *value -= overlap * along;
        }
    }
}

#[inline(always)]
fn dot(left: &[f64], right: &[f64]) -> f64 {
    sum_over::<8, f64>(left, right, |left, right| left * right)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_weights_are_orthogonal_whichever_side_is_longer() {
        for (rows, columns) in [(5, 19), (19, 5), (33, 33), (1, 1)] {
            let matrix: Vec<f32> = orthogonal(rows, columns, 2.0, Stream::from_seed(3)).collect();
            let at = |vector, place| if rows <= columns { vector * columns + place } else { place * columns + vector };
            for a in 0..rows.min(columns) {
                for b in 0..=a {
                    let product: f32 = (0..rows.max(columns)).map(|i| matrix[at(a, i)] * matrix[at(b, i)]).sum();
                    assert!((product - if a == b { 4.0 } else { 0.0 }).abs() < 1e-5, "{rows}x{columns}: {product}");
                }
            }
        }
    }
}
