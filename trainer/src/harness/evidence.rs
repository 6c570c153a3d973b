//! The folder that `trainer check` leaves: its reports, and the runs of each case that did not hold.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use shared::load::Problem;
use shared::report;
use shared::snapshot::{Group, Study};

use super::Outcome;
use crate::html;
use crate::system::message;
use crate::system::output::{Lock, remove_path, write_file};
use crate::system::overwrite::{FileKind, Output, validate_outputs};
use crate::system::privacy::scrub;

/// It keeps the folder out of git, and shows that the folder is ours to clear.
const MARK: (&str, &str) = (".gitignore", "# Written by `trainer check`, which clears this folder each time.\n*\n");
const CASES: &str = "cases";
const HTML: &str = "report.html";
const JUNIT: &str = "junit.xml";
const MARKDOWN: &str = "summary.md";

/// Where the reports go.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Reports")]
pub struct Places {
    /// The folder for the reports and each failure's runs [default: lockstep-report, beside the suite]
    #[arg(long, short, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// Write the report that opens offline here [default: report.html in that folder]
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write the summary for a pull request here [default: summary.md in that folder]
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Write JUnit XML here [default: junit.xml in that folder]
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

pub struct Evidence<'a> {
    pub folder: PathBuf,
    places: &'a Places,
    _lock: Lock,
}

impl<'a> Evidence<'a> {
    /// Removes the last check's reports, so that they are never taken for this one's.
    pub fn claim(places: &'a Places, suite_folder: &Path) -> Result<Self> {
        places.html.iter().try_for_each(|_| html::ensure_viewer())?;
        let outputs = [
            Output::from_option("--html", places.html.as_ref(), FileKind::Html),
            Output::from_option("--markdown", places.markdown.as_ref(), FileKind::Markdown),
            Output::from_option("--junit", places.junit.as_ref(), FileKind::Junit),
        ];
        validate_outputs(&Vec::from_iter(outputs.into_iter().flatten()))?;
        let folder = places.out.clone().unwrap_or_else(|| suite_folder.join("lockstep-report"));
        let (lock, mark) = (Lock::take(&folder, &folder)?, folder.join(MARK.0));
        if !fs::read_to_string(&mark).is_ok_and(|text| text == MARK.1) {
            let is_empty = folder.read_dir()?.next().is_none();
            ensure!(is_empty, "{} holds other files; give --out a new or empty folder", folder.display());
            write_file(&mark, MARK.1.as_bytes())?;
        }
        [HTML, JUNIT, MARKDOWN].into_iter().try_for_each(|name| remove_path(&folder.join(name)))?;
        Ok(Self { folder, places, _lock: lock })
    }

    pub fn clear_cases(&self) -> Result<()> {
        remove_path(&self.folder.join(CASES))
    }

    pub fn case_folder(&self, name: &str) -> PathBuf {
        self.folder.join(CASES).join(name)
    }

    /// Keeps a case's runs, with its report, unless it held or was skipped.
    pub fn settle(&self, case: &report::Case) -> Result<Option<PathBuf>> {
        let folder = self.case_folder(case.name);
        if case.outcome.exit_code().is_none_or(|code| code == 0) || !folder.exists() {
            return remove_path(&folder).map(|()| None);
        }
        crate::system::secrets::redact_directory(&folder)?;
        write_file(&folder.join("report.txt"), scrub(&report::case_report(case, Default::default())).as_bytes())?;
        Ok(Some(folder))
    }

    /// Returns the files written. People publish them, so what programs printed loses its paths first.
    pub fn write_reports(&self, outcomes: &mut [(&str, Outcome)], allow_inconclusive: bool) -> Result<Vec<PathBuf>> {
        for (_, outcome) in outcomes.iter_mut() {
            match outcome {
                Outcome::Judged(judged) => {
                    judged.labels.iter_mut().chain([&mut judged.output]).for_each(|text| *text = scrub(text));
                }
                Outcome::NoBaseline(text) | Outcome::Error(text) => *text = scrub(text),
                Outcome::Skipped => {}
            }
        }
        let cases: Vec<report::Case> = outcomes.iter().map(|(name, outcome)| outcome.as_case(name)).collect();
        let place = |given: &Option<PathBuf>, name| given.clone().unwrap_or_else(|| self.folder.join(name));
        let Places { html, markdown, junit, .. } = self.places;
        let (page, markdown, junit) = (place(html, HTML), place(markdown, MARKDOWN), place(junit, JUNIT));
        write_file(&markdown, report::markdown_summary(&cases).as_bytes())?;
        write_file(&junit, report::junit(&cases, allow_inconclusive).as_bytes())?;
        if let Err(error) = html::ensure_viewer() {
            message::warn(&format!("there is no {HTML}, since {error}"));
            return Ok(vec![markdown, junit]);
        }
        html::write_page(&page, &outcomes.iter().map(|(name, outcome)| study(name, outcome)).collect::<Vec<_>>())?;
        Ok(vec![page, markdown, junit])
    }
}

fn study<'a>(name: &str, outcome: &'a Outcome) -> Study<'a> {
    let Outcome::Judged(judged) = outcome else {
        let case = outcome.as_case(name);
        let problem = Problem { file: name.into(), message: format!("has no verdict: {}", case.outcome.reason()) };
        let group = Group { name: name.into(), errors: vec![problem], ..Group::default() };
        return Study { name: name.into(), groups: vec![group], ..Study::default() };
    };
    let groups = judged.labels.iter().zip(&judged.sides).map(|(label, runs)| Group::new(label.clone(), &runs[..]));
    let study = Study::new(groups.collect(), judged.options.clone());
    Study { name: name.into(), remarks: judged.remarks.clone(), output: judged.output.clone(), ..study }
}
