//! Things worth knowing about runs, whatever the verdict.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    SeedDiffers,
    SameSeedDiverged,
    SeedIgnored,
    SeedDuplicated,
    SeedOverlap,
    SeedUnknown,
    ConfigDiffers,
    CodeDiffers,
    PlatformDiffers,
    Collapsed,
    NoProgress,
    Incomplete,
    Damaged,
    Restarted,
    NonFinite,
    SeriesDiffer,
    Longer,
}

impl Code {
    /// Every code with its name: first what undermines a result, then what explains one, then the rest.
    const BY_GRAVITY: [(Self, &'static str); 17] = [
        (Self::Damaged, "damaged"),
        (Self::Incomplete, "incomplete"),
        (Self::Collapsed, "collapsed"),
        (Self::SeedIgnored, "seed-ignored"),
        (Self::SeedDuplicated, "seed-duplicated"),
        (Self::SeedOverlap, "seed-overlap"),
        (Self::SameSeedDiverged, "same-seed-diverged"),
        (Self::SeedDiffers, "seed-differs"),
        (Self::NonFinite, "non-finite"),
        (Self::ConfigDiffers, "config-differs"),
        (Self::CodeDiffers, "code-differs"),
        (Self::PlatformDiffers, "platform-differs"),
        (Self::SeedUnknown, "seed-unknown"),
        (Self::NoProgress, "no-progress"),
        (Self::Restarted, "restarted"),
        (Self::SeriesDiffer, "series-differ"),
        (Self::Longer, "longer"),
    ];

    /// Its place in a report.
    pub fn rank(self) -> usize {
        Self::BY_GRAVITY.iter().take_while(|(code, _)| *code != self).count()
    }

    /// As in JSON.
    pub fn name(self) -> &'static str {
        Self::BY_GRAVITY.get(self.rank()).map_or("", |(_, name)| name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub code: Code,
    /// The names of the runs concerned.
    pub runs: Vec<String>,
    /// The evidence.
    pub message: String,
    /// What to do about it.
    pub remedy: String,
}
