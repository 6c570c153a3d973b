//! A baseline as TOML: a line for each setting and each series, so that a change reviews well.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use shared::fingerprint::{Fingerprint, Stage};
use shared::run::{Config, Facts, InputRecord, Run, Seeding, Seeds, Status};
use shared::series::{Precision, Series};
use shared::summary::SeriesSummary;
use shared::text::{number, printable};
use toml_writer::ToTomlKey;

use super::Baseline;
use crate::harness::thinning::{Method, Stretches};

/// Format 2 differs from format 1 in how it thins long series. A baseline that has none is written as format 1.
const FORMAT: u32 = 2;
const HEADER: &str = "# A baseline for `trainer check`. Only `trainer accept` should change it.";

/// What all runs have in common stands once, before them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    format: u32,
    #[serde(default)]
    code: Facts,
    #[serde(default)]
    platform: Facts,
    #[serde(default)]
    config: Config,
    #[serde(default)]
    means_over_steps: Stretches,
    run: Vec<StoredRun>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredRun {
    name: String,
    task: Option<String>,
    seeds: Seeds,
    #[serde(default)]
    open_ended: bool,
    #[serde(default)]
    step_columns: Vec<String>,
    digest: Option<String>,
    #[serde(default)]
    fingerprints: Vec<(i64, String)>,
    #[serde(default)]
    code: Facts,
    #[serde(default)]
    platform: Facts,
    #[serde(default)]
    config: Config,
    series: BTreeMap<String, Points>,
    /// The statistics of the thinned series as they were logged.
    #[serde(default)]
    summaries: BTreeMap<String, SeriesSummary>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Points {
    #[serde(default)]
    precision: Precision,
    steps: Vec<i64>,
    values: Vec<f64>,
}

impl Baseline {
    /// None if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let baseline = match std::fs::read_to_string(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(Into::into).and_then(|text| Self::parse(&text)),
        };
        let context =
            || format!("cannot read the baseline {} (restore it from git, or accept it again)", path.display());
        baseline.map(Some).with_context(context)
    }

    /// Whether a file was a baseline once, though a merge may have spoiled it since.
    pub fn is_in(path: &Path) -> bool {
        std::fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(HEADER))
    }

    pub(super) fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        // A newer format may not parse as this one, and is told of first.
        let file = toml::from_str::<File>(text);
        let format =
            file.as_ref().map(|file| file.format).or_else(|_| toml::from_str(text).map(|it: Version| it.format))?;
        ensure!(
            (1..=FORMAT).contains(&format),
            "it has format {format}, and this version of Lockstep reads up to {FORMAT}"
        );
        let File { code, platform, config, means_over_steps: stretches, run, .. } = file?;
        ensure!(stretches.values().all(|&stretch| stretch > 0), "`means_over_steps` must be above 0");
        let method = if format == 1 { Method::MeansAtBinEnds } else { Method::AreaPreserving };
        let mut baseline = Self { runs: Vec::new(), digests: Vec::new(), stretches, method };
        for stored in run {
            let is_whole = baseline.stretches.is_empty();
            ensure!(is_whole || stored.digest.is_some(), "{} is thinned and has no digest", stored.name);
            baseline.digests.push(stored.digest.as_deref().map(hash).transpose()?);
            baseline.runs.push(Run {
                name: stored.name,
                task: stored.task,
                series: stored.series.into_iter().map(series).collect::<Result<_>>()?,
                seeding: Seeding::Seeded(stored.seeds),
                config: config.clone().into_iter().chain(stored.config).collect(),
                code: code.clone().into_iter().chain(stored.code).collect(),
                platform: platform.clone().into_iter().chain(stored.platform).collect(),
                status: Status::Finished,
                open_ended: stored.open_ended,
                input: InputRecord { step_columns: stored.step_columns, ..InputRecord::default() },
                original_summaries: stored.summaries,
                fingerprints: stored.fingerprints.into_iter().map(fingerprint).collect::<Result<_>>()?,
                ..Run::default()
            });
        }
        baseline.runs.iter_mut().for_each(shared::redaction::redact_run);
        Ok(baseline)
    }

    pub fn to_text(&self) -> String {
        let code = in_common(self.runs.iter().map(|run| &run.code));
        let platform = in_common(self.runs.iter().map(|run| &run.platform));
        let config = in_common(self.runs.iter().map(|run| &run.config));
        let format = if self.stretches.is_empty() || self.method == Method::MeansAtBinEnds { 1 } else { FORMAT };
        let mut text = format!("{HEADER}\nformat = {format}\n");
        text += &[section("code", &code), section("platform", &platform), section("config", &config)].concat();
        text += &section("means_over_steps", &self.stretches);
        for (run, digest) in self.runs.iter().zip(&self.digests) {
            text += &format!("\n[[run]]{}\n{}", headline(run), line("name", &run.name));
            text.extend(run.task.as_ref().map(|task| line("task", task)));
            if let Seeding::Seeded(seeds) = run.seeding {
                text += &line("seeds", &seeds);
            }
            text.extend(run.open_ended.then(|| line("open_ended", &true)));
            let step_columns = &run.input.step_columns;
            text.extend((!step_columns.is_empty()).then(|| line("step_columns", step_columns)));
            text.extend(digest.map(|digest| format!("digest = \"{digest:016x}\"\n")));
            text += &fingerprint_lines(&run.fingerprints);
            text += &section("run.code", &beyond(&run.code, &code));
            text += &section("run.platform", &beyond(&run.platform, &platform));
            text += &section("run.config", &beyond(&run.config, &config));
            text += "\n[run.series]\n";
            text.extend(run.series.iter().map(series_line));
            text += &section("run.summaries", &run.original_summaries);
        }
        text
    }
}

fn hash(text: &str) -> Result<u64> {
    u64::from_str_radix(text, 16).with_context(|| format!("`{text}` is not a hash"))
}

fn fingerprint((step, hashes): (i64, String)) -> Result<Fingerprint> {
    let hashes = hashes.split(' ').map(hash).collect::<Result<Vec<_>>>()?.try_into().ok();
    Ok(Fingerprint { step, hashes: hashes.with_context(|| format!("the fingerprint of step {step} is incomplete"))? })
}

fn series((name, Points { precision, steps, values }): (String, Points)) -> Result<Series> {
    let is_sound = !steps.is_empty() && steps.len() == values.len() && steps.is_sorted();
    ensure!(is_sound, "the series {name} needs one value for each step, and steps in order");
    Ok(Series { name, steps: steps.into(), values, precision, ..Series::default() })
}

fn in_common<'a, V: Clone + PartialEq + 'a>(
    mut maps: impl Iterator<Item = &'a BTreeMap<String, V>>,
) -> BTreeMap<String, V> {
    let mut common = maps.next().cloned().unwrap_or_default();
    maps.for_each(|map| common.retain(|key, value| map.get(key) == Some(value)));
    common
}

fn beyond<V: Clone>(own: &BTreeMap<String, V>, common: &BTreeMap<String, V>) -> BTreeMap<String, V> {
    own.clone().into_iter().filter(|(key, _)| !common.contains_key(key)).collect()
}

fn line(key: &str, value: &impl Serialize) -> String {
    format!("{} = {}\n", key.to_toml_key(), toml::Value::try_from(value).expect("thinning leaves only what TOML holds"))
}

fn section(name: &str, entries: &BTreeMap<String, impl Serialize>) -> String {
    let lines: String = entries.iter().map(|(key, value)| line(key, value)).collect();
    if lines.is_empty() { lines } else { format!("\n[{name}]\n{lines}") }
}

/// The figure that a reviewer looks for, as a comment.
fn headline(run: &Run) -> String {
    let metric = shared::compare::usual_metric(run.series.iter().map(|series| series.name.as_str()));
    let last = metric.and_then(|name| Some((name, *run.series(name)?.values.last()?)));
    last.map(|(name, value)| format!(" # {} ends at {}", printable(name), number(value))).unwrap_or_default()
}

fn fingerprint_lines(rows: &[Fingerprint]) -> String {
    let row = |row: &Fingerprint| {
        format!("  [{}, \"{}\"],\n", row.step, row.hashes.map(|hash| format!("{hash:016x}")).join(" "))
    };
    let rows: String = rows.iter().map(row).collect();
    if rows.is_empty() {
        rows
    } else {
        format!("fingerprints = [ # {}\n{rows}]\n", Stage::ALL.map(Stage::name).join(", "))
    }
}

fn series_line(series: &Series) -> String {
    let is_single = series.precision == Precision::Single;
    let shortest = |&value: &f64| {
        let narrow = format!("{:?}", value as f32);
        // Read at 64 bits and then narrowed, a few 32-bit numbers would come back as their neighbour.
        let fits = is_single && narrow.parse::<f64>().is_ok_and(|read| read as f32 == value as f32);
        if fits { narrow } else { format!("{value:?}") }.replace("NaN", "nan")
    };
    let values: Vec<String> = series.values.iter().map(shortest).collect();
    let precision = if is_single { "precision = \"single\", " } else { "" };
    format!(
        "{} = {{ {precision}steps = {:?}, values = [{}] }}\n",
        series.name.to_toml_key(),
        series.steps,
        values.join(", ")
    )
}
