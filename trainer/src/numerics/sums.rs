//! Long sums in a fixed order.

use std::iter::Sum;
use std::ops::AddAssign;

/// `Σ term(left, right)`, in `LANES` running sums so that the additions overlap and their order is still fixed.
#[inline(always)]
pub fn sum_over<const LANES: usize, T>(left: &[T], right: &[T], term: impl Fn(T, T) -> T) -> T
where
    T: Copy + Default + AddAssign + Sum,
{
    let mut sums = [T::default(); LANES];
    let ((lefts, left_over), (rights, right_over)) = (left.as_chunks::<LANES>(), right.as_chunks::<LANES>());
    for (left, right) in lefts.iter().zip(rights) {
        for lane in 0..LANES {
            sums[lane] += term(left[lane], right[lane]);
        }
    }
    let rest = left_over.iter().zip(right_over);
    sums.iter_mut().zip(rest).for_each(|(sum, (&left, &right))| *sum += term(left, right));
    sums.into_iter().sum()
}
