//! The options that show a comparison: the viewer as one file, and a figure.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use shared::compare::{Comparison, TaskResult};
use shared::figure::{Canvas, Chart, Mode, Scene, Spec, headline};
use shared::snapshot::Study;
use shared::text::printable;

use crate::html;
use crate::system::output::write_file;

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[group(id = "pictures")]
pub struct Args {
    /// Write the viewer and both sides as one file that opens offline
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Write the chart that shows the verdict, as an SVG figure
    #[arg(long, value_name = "FILE.svg")]
    pub plot: Option<PathBuf>,
    /// Plot this series instead
    #[arg(long, value_name = "NAME", requires = "plot")]
    pub plot_series: Option<String>,
}

impl Args {
    pub fn validate(&self) -> Result<()> {
        if let Some(path) = &self.plot {
            let is_svg = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
            ensure!(is_svg, "--plot writes SVG, so end {} in .svg; the viewer (--html) saves PNG", path.display());
        }
        self.html.as_ref().map_or(Ok(()), |_| html::ensure_viewer())
    }

    pub fn write_page(&self, study: Study) -> Result<()> {
        self.html.as_ref().map_or(Ok(()), |path| html::write_page(path, &[study]))
    }

    pub fn write_plot(&self, study: &Study, comparison: &Comparison) -> Result<()> {
        self.plot.as_ref().map_or(Ok(()), |path| write_file(path, self.figure(study, comparison)?.as_bytes()))
    }

    /// What the viewer shows first.
    fn figure(&self, study: &Study, comparison: &Comparison) -> Result<String> {
        let sides = study.sides([0, 1]);
        let series = self.plot_series.clone().or_else(|| headline(&sides, Some(comparison)));
        let series = series.context("there is no series to plot")?;
        let exists = sides.iter().any(|side| side.runs.iter().any(|run| side.series_of(run, &series).is_some()));
        ensure!(exists, "no run has a series named {}; `trainer show` lists them", printable(&series));
        let mode = Mode::suited_to(&sides.iter().map(|side| side.runs.len()).collect::<Vec<_>>());
        let task = comparison.task_to_show(None).and_then(TaskResult::of_runs);
        let chart = Chart::new(&sides, Some(comparison), &Spec { series, task, mode, ..Spec::default() });
        Ok(Scene::new(&chart, Canvas::PAPER).to_svg())
    }
}
