//! Writing a bundle, one run at a time.

use std::io::{self, Seek, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::{CACHE, CACHED, FINGERPRINTS, HPARAMS_EVENTS, MANIFEST, SPEC, TRACE, WORKERS};
use super::{Manifest, RunFiles, cache, run_file, tables};
use crate::series::{Rows, Series};
use crate::sorting::CompactSort;
use crate::tfevents::{self, proto::Value};

/// Setting up the compressor costs more than it saves on files smaller than this.
const WORTH_COMPRESSING: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Zip(#[from] zip::result::ZipError),
    #[error("cannot encode the series: {0}")]
    Cache(bincode::error::EncodeError),
    #[error("the spec is not sound: {0}")]
    Spec(String),
    #[error("`{0}` cannot name a run or a file in a bundle")]
    Name(String),
    #[error("the series `{0}` is given twice, or has falling steps or columns of different lengths")]
    Series(String),
}

pub struct Writer<W: Write + Seek> {
    zip: ZipWriter<W>,
}

impl<W: Write + Seek> Writer<W> {
    pub fn new(out: W) -> Self {
        Self { zip: ZipWriter::new(out) }
    }

    /// Goes on with a zip that runs have been copied into.
    pub fn onto(zip: ZipWriter<W>) -> Self {
        Self { zip }
    }

    pub fn add_run(&mut self, id: &str, files: &RunFiles, spec_toml: &str) -> Result<(), WriteError> {
        let worker_folders = files.workers.iter().flat_map(|worker| worker.name.split('/'));
        for name in files.attachments.iter().map(|(name, _)| name.as_str()).chain(worker_folders).chain([id]) {
            if !super::is_plain_name(name) {
                return Err(WriteError::Name(name.into()));
            }
        }
        let series = sorted(&files.series)?;
        let (eval, train): (Vec<&Series>, _) = series.iter().partition(|series| series.name.starts_with("eval/"));
        let contents = [
            Some(tables::write_trace(&series)),
            Some(events(&train, Some(spec_toml))),
            (!eval.is_empty()).then(|| events(&eval, None)),
        ];
        for (name, content) in CACHED.iter().zip(&contents) {
            if let Some(content) = content {
                self.compress(&run_file(id, name), content)?;
            }
        }
        self.compress(&run_file(id, HPARAMS_EVENTS), &hparams(&series, spec_toml)?)?;
        self.compress(&run_file(id, FINGERPRINTS), &tables::write_fingerprints(&files.fingerprints))?;
        for worker in &files.workers {
            let trace = tables::write_trace(&sorted(&worker.series)?);
            self.compress(&run_file(id, &format!("{WORKERS}{}/{TRACE}", worker.name)), &trace)?;
        }
        let sources = contents.map(|content| content.as_deref().map(crc32fast::hash));
        self.store(&run_file(id, CACHE), &cache::encode(&series, sources).map_err(WriteError::Cache)?)?;
        files.attachments.iter().try_for_each(|(name, content)| self.store(&run_file(id, name), content))
    }

    pub fn finish(mut self, manifest: &Manifest, spec_toml: &str) -> Result<W, WriteError> {
        let json = serde_json::to_string_pretty(manifest).map_err(io::Error::from)? + "\n";
        self.compress(MANIFEST, json.as_bytes())?;
        self.compress(SPEC, spec_toml.as_bytes())?;
        let mut out = self.zip.finish()?;
        out.flush()?;
        Ok(out)
    }

    fn compress(&mut self, name: &str, content: &[u8]) -> Result<(), WriteError> {
        if content.len() < WORTH_COMPRESSING {
            return self.store(name, content);
        }
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
        self.add(name, content, options.compression_level(Some(1)))
    }

    fn store(&mut self, name: &str, content: &[u8]) -> Result<(), WriteError> {
        self.add(name, content, SimpleFileOptions::default().compression_method(CompressionMethod::Stored))
    }

    fn add(&mut self, name: &str, content: &[u8], options: SimpleFileOptions) -> Result<(), WriteError> {
        // Compression can grow a file, so 64-bit sizes begin well short of 4 GiB.
        self.zip.start_file(name, options.large_file(content.len() > i32::MAX as usize))?;
        Ok(self.zip.write_all(content)?)
    }
}

/// The series that have points, by name.
fn sorted(series: &[Series]) -> Result<Vec<&Series>, WriteError> {
    let mut series: Vec<&Series> = series.iter().filter(|series| !series.is_empty()).collect();
    series.compact_sort_by_key(|series| &series.name);
    let twice = series.windows(2).find(|pair| pair[0].name == pair[1].name).map(|pair| &pair[0]);
    let unsound = series.iter().find(|series| !series.is_sound());
    match twice.or(unsound) {
        Some(series) => Err(WriteError::Series(series.name.clone())),
        None => Ok(series),
    }
}

fn start_time(all: &[&Series]) -> f64 {
    all.iter().filter_map(|series| series.wall_times.first().copied()).reduce(f64::min).unwrap_or(0.0)
}

fn hparams(all: &[&Series], spec_toml: &str) -> Result<Vec<u8>, WriteError> {
    let start = start_time(all);
    let mut writer = tfevents::Writer::new(start);
    writer.summary(0, start, vec![Value::hparams(&super::settings_of(spec_toml).map_err(WriteError::Spec)?)]);
    Ok(writer.finish())
}

/// Points of one step and wall time share an event.
fn events(all: &[&Series], spec_toml: Option<&str>) -> Vec<u8> {
    let start = start_time(all);
    let mut writer = tfevents::Writer::new(start);
    if let Some(spec) = spec_toml {
        let code_block: String = spec.lines().map(|line| format!("    {line}\n")).collect();
        writer.summary(0, start, vec![Value::text("spec", &code_block)]);
    }
    let mut rows = Rows::new(all);
    while let Some((step, points)) = rows.next_row() {
        let points = all.iter().zip(points).filter_map(|(series, point)| {
            let point = (*point)?;
            let wall_time = series.wall_times.get(point).copied().unwrap_or(0.0);
            Some((wall_time, &series.name, series.values[point] as f32))
        });
        for together in points.collect::<Vec<_>>().chunk_by(|one, other| one.0 == other.0) {
            let values = together.iter().map(|&(_, name, value)| Value::scalar(name, value)).collect();
            writer.summary(step, together[0].0, values);
        }
    }
    writer.finish()
}
