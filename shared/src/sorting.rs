//! Stable sorts that share one instantiation of the standard library's.
//!
//! Each call of `slice::sort_by` compiles to about 4 KB of its own, which counts against the viewer's size limit. These
//! sort indices through a trait object instead. Sorts of points, where speed matters, call the standard ones.

use std::cmp::Ordering;

pub trait CompactSort<T> {
    fn compact_sort_by(&mut self, compare: impl Fn(&T, &T) -> Ordering);

    /// Calls `get_key` once for each element.
    fn compact_sort_by_key<K: Ord>(&mut self, get_key: impl Fn(&T) -> K);

    fn compact_sort(&mut self)
    where
        T: Ord,
    {
        self.compact_sort_by(T::cmp);
    }
}

impl<T> CompactSort<T> for [T] {
    fn compact_sort_by(&mut self, compare: impl Fn(&T, &T) -> Ordering) {
        let order = sort_indices(self.len(), &|left, right| compare(&self[left], &self[right]));
        apply_order(order, &mut |left, right| self.swap(left, right));
    }

    fn compact_sort_by_key<K: Ord>(&mut self, get_key: impl Fn(&T) -> K) {
        let keys: Vec<K> = self.iter().map(get_key).collect();
        let order = sort_indices(self.len(), &|left, right| keys[left].cmp(&keys[right]));
        apply_order(order, &mut |left, right| self.swap(left, right));
    }
}

pub trait CollectByInsertion: Iterator + Sized {
    /// As `collect`, which for a `BTreeMap` or `BTreeSet` instantiates a sort.
    fn collect_by_insertion<C: Default + Extend<Self::Item>>(self) -> C {
        let mut collection = C::default();
        collection.extend(self);
        collection
    }
}

impl<I: Iterator> CollectByInsertion for I {}

#[inline(never)]
fn sort_indices(length: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut order: Vec<usize> = (0..length).collect();
    order.sort_by(|&left, &right| compare(left, right));
    order
}

/// Moves the element at `order[index]` to `index`, one cycle of the permutation at a time.
#[inline(never)]
fn apply_order(mut order: Vec<usize>, swap: &mut dyn FnMut(usize, usize)) {
    for start in 0..order.len() {
        let mut index = start;
        while order[index] != start {
            let source = std::mem::replace(&mut order[index], index);
            swap(index, source);
            index = source;
        }
        order[index] = index;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compact_sorts_match_the_standard_stable_sort() {
        for length in 0..200u64 {
            // Few distinct keys, so that stability shows in the indices.
            let items = Vec::from_iter((0..length).map(|index| ((index * index * 7919 + length * index) % 13, index)));
            let mut expected = items.clone();
            expected.sort_by_key(|&(key, _)| key);
            let mut by_key = items.clone();
            by_key.compact_sort_by_key(|&(key, _)| key);
            let mut by_comparison = items;
            by_comparison.compact_sort_by(|left, right| left.0.cmp(&right.0));
            assert_eq!([by_key, by_comparison], [expected.clone(), expected]);
        }
    }
}
