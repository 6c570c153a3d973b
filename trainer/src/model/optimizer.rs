//! The optimisers' settings. Each engine applies these formulas, which are PyTorch's, to state that it can export.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Optimizer {
    /// `m ← β1 m + (1 − β1) g`, `v ← β2 v + (1 − β2) g²`, `w ← w − rate · m̂ / (√v̂ + ε)`.
    Adam { beta1: f32, beta2: f32, epsilon: f32 },
    /// `v ← d v + (1 − d) g²`, `u ← momentum · u + g / (√v + ε)`, `w ← w − rate · u`.
    /// When centred, `m ← d m + (1 − d) g` and the root is of `v − m²`.
    RmsProp { decay: f32, momentum: f32, epsilon: f32, centered: bool },
}

/// One step of one group.
#[derive(Clone, Copy, Debug)]
pub struct Update {
    pub optimizer: Optimizer,
    pub rate: f32,
    /// 1 for the group's first step.
    pub number: u64,
}

impl Update {
    /// `1 − β^t`: the share of a running mean's weight that is data rather than its zero start.
    pub fn filled(&self, beta: f32) -> f32 {
        (1.0 - libm::pow(f64::from(beta), self.number as f64)) as f32
    }
}
