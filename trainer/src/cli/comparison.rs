//! The options of the commands that compare two sides, and the reports that they ask for.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use shared::compare::{Comparison, Options, compare};
use shared::gate::{self, Gate};
use shared::report::{self, Case, Outcome};
use shared::run::Run;
use shared::snapshot::{Group, Study};

use crate::system::output::{self, write_file};
use crate::system::overwrite::{FileKind, Output, validate_outputs};
use crate::system::{input, memory, privacy};

/// How to compare.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Comparison")]
pub struct Rules {
    /// The series to score runs on [default: the first known name for a return]
    #[arg(long, value_name = "NAME")]
    pub metric: Option<String>,
    /// The largest loss that passes, in the metric's units [default: 10% of the baseline's progress or level]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    pub margin: Option<f64>,
    /// Lower values of the metric are better [default: for a name such as loss, error or cost]
    #[arg(long, conflicts_with = "higher_is_better")]
    pub lower_is_better: bool,
    /// Higher values of the metric are better, whatever its name
    #[arg(long)]
    pub higher_is_better: bool,
    /// Require equal runs; never use the statistical test
    #[arg(long)]
    pub exact: bool,
    /// Values are equal within this share of the baseline's value
    #[arg(long, value_name = "X", default_value_t = 0.0, allow_negative_numbers = true)]
    pub rtol: f64,
    /// Values are equal within this amount
    #[arg(long, value_name = "X", default_value_t = 0.0, allow_negative_numbers = true)]
    pub atol: f64,
    /// Join a baseline series to a new one of another name; may be repeated
    #[arg(long, value_name = "OLD=NEW", value_parser = renaming)]
    pub map: Vec<(String, String)>,
    /// Hold the new side to the [[gates]] of this TOML file too
    #[arg(long, value_name = "FILE")]
    pub gates: Option<PathBuf>,
}

/// How to compare, and which reports to write.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[group(id = "comparison")]
#[command(next_help_heading = "Comparison")]
pub struct Args {
    #[command(flatten)]
    pub rules: Rules,
    /// Print the whole result as JSON
    #[arg(long)]
    pub json: bool,
    /// Write a summary for a pull request
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,
    /// Write JUnit XML for a CI server
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    #[command(flatten)]
    pub pictures: super::pictures::Args,
}

fn renaming(text: &str) -> Result<(String, String), &'static str> {
    let names = text.split_once('=').filter(|(old, new)| !old.is_empty() && !new.is_empty());
    let (old, new) = names.ok_or("give two series names, as in rollout/ep_rew_mean=train/return")?;
    Ok((old.to_owned(), new.to_owned()))
}

impl Rules {
    pub fn options(&self) -> Result<Options> {
        let options = Options {
            metric: self.metric.clone(),
            lower_is_better: (self.lower_is_better || self.higher_is_better).then_some(self.lower_is_better),
            margin: self.margin,
            exact: self.exact,
            rtol: self.rtol,
            atol: self.atol,
            map: self.map.clone(),
            gates: self.gates.as_deref().map(read_gates).transpose()?.unwrap_or_default(),
            ..Options::default()
        };
        options.validate()?;
        Ok(options)
    }
}

fn read_gates(path: &Path) -> Result<Vec<Gate>> {
    let context = || format!("cannot read the gates in {}", path.display());
    let gates = gate::from_toml(&std::fs::read_to_string(path).with_context(context)?).with_context(context)?;
    ensure!(!gates.is_empty(), "{} has no gates; begin each with a line `[[gates]]`", path.display());
    Ok(gates)
}

/// The runs of one side, and what to call it.
pub struct Side {
    pub label: String,
    pub runs: Vec<Run>,
}

impl Side {
    /// Reports get published, so an absolute path is known by its last part.
    pub fn new(path: &Path, runs: Vec<Run>) -> Self {
        let shown = path.file_name().filter(|_| path.is_absolute()).map_or(path, Path::new);
        Self { label: shown.display().to_string(), runs }
    }

    pub fn load(path: &Path) -> Result<Self> {
        Ok(Self::new(path, input::Args::default().load(path)?))
    }
}

impl Args {
    /// Finds before any long work what would stand in the way of the comparison or its reports.
    pub fn check(&self) -> Result<()> {
        self.pictures.validate()?;
        self.rules.options()?;
        validate_outputs(&self.list_outputs())
    }

    pub fn list_outputs(&self) -> Vec<Output<'_>> {
        let outputs = [
            Output::from_option("--markdown", self.markdown.as_ref(), FileKind::Markdown),
            Output::from_option("--junit", self.junit.as_ref(), FileKind::Junit),
            Output::from_option("--html", self.pictures.html.as_ref(), FileKind::Html),
            Output::from_option("--plot", self.pictures.plot.as_ref(), FileKind::Svg),
        ];
        outputs.into_iter().flatten().collect()
    }

    /// Compares two sides, writes the files that were asked for, prints the report and gives the verdict's exit code.
    pub fn report(&self, baseline: &Side, new: &Side) -> Result<ExitCode> {
        let comparison = self.judge(baseline, new)?;
        if self.json { output::print_json(&comparison) } else { output::print(&in_words(&comparison, baseline, new)) }?;
        Ok(comparison.verdict.exit_code().into())
    }

    /// Compares two sides, and writes the files that were asked for.
    pub fn judge(&self, baseline: &Side, new: &Side) -> Result<Comparison> {
        let [baseline_runs, new_runs] = shared::experiment::facing(&baseline.runs, &new.runs);
        let groups = vec![Group::new(baseline.label.clone(), baseline_runs), Group::new(new.label.clone(), new_runs)];
        let study = Study::new(groups, self.rules.options()?);
        let judge = |study: &Study| compare(&study.groups[0].runs, &study.groups[1].runs, &study.options);
        memory::ensure_comparison_fits(study.groups.iter().flat_map(|group| group.runs.iter()))?;
        let comparison = judge(&study)?;
        if self.markdown.is_some() || self.junit.is_some() || self.pictures.plot.is_some() {
            // These get published, so they speak of runs that have lost their paths and secrets.
            let shown = privacy::published(&study);
            let is_changed = shown.groups.iter().any(|group| matches!(group.runs, Cow::Owned(_)));
            let again = is_changed.then(|| judge(&shown)).transpose()?;
            self.write_summaries(&shown, again.as_ref().unwrap_or(&comparison))?;
        }
        self.pictures.write_page(study)?;
        Ok(comparison)
    }

    fn write_summaries(&self, study: &Study, comparison: &Comparison) -> Result<()> {
        let labels = [0, 1].map(|side| study.groups[side].name.as_str());
        if let Some(path) = &self.markdown {
            write_file(path, report::markdown(comparison, labels).as_bytes())?;
        }
        if let Some(path) = &self.junit {
            let name = format!("{} against {}", labels[1], labels[0]);
            let case = Case::new(&name, labels, Outcome::Compared(comparison));
            write_file(path, report::junit(&[case], false).as_bytes())?;
        }
        self.pictures.write_plot(study, comparison)
    }
}

/// The report for stdout.
pub fn in_words(comparison: &Comparison, baseline: &Side, new: &Side) -> String {
    report::terminal(comparison, [&baseline.label, &new.label], output::terminal())
}
