//! Rolling hashes of a run's stages. When two runs part, the first stage to differ says where to look.

use serde::{Deserialize, Serialize};

/// In the order in which one stage feeds the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    InitialWeights,
    Observations,
    Actions,
    /// The indices of the rows drawn for each update.
    Batches,
    Weights,
}

impl Stage {
    pub const ALL: [Self; 5] = [Self::InitialWeights, Self::Observations, Self::Actions, Self::Batches, Self::Weights];

    pub fn name(self) -> &'static str {
        match self {
            Self::InitialWeights => "initial-weights",
            Self::Observations => "observations",
            Self::Actions => "actions",
            Self::Batches => "batches",
            Self::Weights => "weights",
        }
    }
}

/// The hashes at one log row. Each covers everything its stage has seen since the run began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub step: i64,
    /// In the order of [`Stage::ALL`].
    pub hashes: [u64; Stage::ALL.len()],
}
