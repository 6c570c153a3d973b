//! What a chart is asked to show.

use serde::{Deserialize, Serialize};

use super::abscissa::XAxis;
use super::palette::COLORS;
use crate::run::Run;
use crate::series::Series;
use crate::stats::Band;

/// With more runs on a side than this, their own lines are a thicket.
pub(super) const FEW_RUNS: usize = 4;

/// The same for the only side, whose runs have a colour each.
pub(super) const FEW_COLORED_RUNS: usize = 2 * COLORS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Runs,
    Mean,
    Median,
    Iqm,
    /// Each side's mean minus the baseline's.
    Difference,
}

impl Mode {
    /// Takes the number of runs on each side.
    pub fn suited_to(sizes: &[usize]) -> Self {
        let few = if is_alone(sizes.iter().copied()) { FEW_COLORED_RUNS } else { FEW_RUNS };
        if sizes.iter().any(|&runs| runs > few) { Self::Mean } else { Self::Runs }
    }
}

fn is_alone(sizes: impl Iterator<Item = usize>) -> bool {
    sizes.filter(|&runs| runs > 0).count() == 1
}

/// The place in the palette of a run's own line. Colours tell sides apart, or runs while there is only one side.
pub fn run_color(sides: &[Side], side: usize, run: usize) -> usize {
    if is_alone(sides.iter().map(|side| side.runs.len())) { run % COLORS } else { side }
}

/// Whether a name holds every word of the search, or of one of its parts between commas, in any case.
pub fn is_sought(name: &str, search: &str) -> bool {
    if search.is_empty() {
        return true;
    }
    let (name, search) = (name.to_lowercase(), search.to_lowercase());
    let mut choices = search.split(',').filter(|choice| !choice.trim().is_empty()).peekable();
    choices.peek().is_none() || choices.any(|choice| choice.split_whitespace().all(|word| name.contains(word)))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub series: String,
    /// Leaves out the runs of other tasks.
    pub task: Option<String>,
    /// Leaves out the runs whose names this search does not find.
    pub runs: String,
    pub mode: Mode,
    /// The deviation about a mean, or else the quartiles, if none.
    pub band: Option<Band>,
    pub x: XAxis,
    pub smoothing: f64,
    /// The side and name of a run to draw above the others.
    pub highlight: Option<(usize, String)>,
}

impl Spec {
    pub fn band(&self) -> Band {
        self.band.unwrap_or(if self.mode == Mode::Mean { Band::Deviation } else { Band::Quartiles })
    }

    /// What the lines and bands are.
    pub fn caption(&self) -> String {
        let center = match self.mode {
            Mode::Runs => return "each run".into(),
            Mode::Difference => return "mean minus the baseline's".into(),
            Mode::Mean => "mean",
            Mode::Median => "median",
            Mode::Iqm => "IQM",
        };
        let band = match self.band() {
            Band::None => "",
            Band::Range => " and range",
            Band::Quartiles => " and quartiles",
            Band::Deviation => " ± deviation",
            Band::StandardError => " ± standard error",
            Band::Confidence => " and 95% interval",
        };
        format!("{center}{band}")
    }
}

/// The first side of a chart is the baseline.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub name: &'a str,
    pub runs: &'a [Run],
    /// Series that this side knows by the first name and the chart by the second.
    pub renamed: &'a [(String, String)],
}

impl Side<'_> {
    pub fn series_of<'a>(&self, run: &'a Run, name: &str) -> Option<&'a Series> {
        let old_name = self.renamed.iter().find(|(_, new)| new == name).map(|(old, _)| old);
        old_name.and_then(|old| run.series(old)).or_else(|| run.series(name))
    }
}
