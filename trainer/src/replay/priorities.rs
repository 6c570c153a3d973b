//! Drawing places in proportion to their priorities, from a tree of sums.

/// Changed leaves whose sums may wait.
const MOST_STALE: usize = 4096;

/// It works a level at a time over many places, so that their waits for memory overlap.
pub struct SumTree {
    /// Node `n` is the sum of nodes `2n` and `2n + 1`, and the second half are the leaves. Sums are always made anew
    /// from their parts, so the tree depends on its leaves alone and a checkpoint needs nothing else.
    nodes: Vec<f64>,
    /// Leaves that have changed since the sums above them were made.
    stale: Vec<usize>,
}

impl SumTree {
    pub fn new(places: usize) -> Self {
        Self { nodes: vec![0.0; 2 * places.next_power_of_two()], stale: Vec::new() }
    }

    fn leaves(&self) -> usize {
        self.nodes.len() / 2
    }

    pub fn set(&mut self, place: usize, priority: f32) {
        let leaf = self.leaves() + place;
        self.nodes[leaf] = priority.into();
        self.stale.push(leaf);
        if self.stale.len() == MOST_STALE {
            self.settle();
        }
    }

    fn settle(&mut self) {
        for _ in 0..self.leaves().ilog2() {
            for node in &mut self.stale {
                *node /= 2;
                self.nodes[*node] = self.nodes[2 * *node] + self.nodes[2 * *node + 1];
            }
            self.stale.dedup();
        }
        self.stale.clear();
    }

    /// The places at which the running sum of priorities passes these shares of their total. Rounding never leads to one
    /// of priority zero.
    pub fn find(&mut self, shares: impl Iterator<Item = f64>) -> impl Iterator<Item = usize> {
        self.settle();
        let mut walks: Vec<(usize, f64)> = shares.map(|share| (1, share * self.nodes[1])).collect();
        for _ in 0..self.leaves().ilog2() {
            for (node, mass) in &mut walks {
                let (left, right) = (self.nodes[2 * *node], self.nodes[2 * *node + 1]);
                let turns = (*mass >= left) & (right > 0.0);
                // Arithmetic, since a branch here is a coin toss.
                *mass -= f64::from_bits(left.to_bits() * u64::from(turns));
                *node = 2 * *node + usize::from(turns);
            }
        }
        walks.into_iter().map(|(leaf, _)| leaf - self.leaves())
    }
}
