//! Which existing files an output may replace: only an empty file, or Lockstep's own earlier output of the same kind.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::input::read_bundle;
use super::output::{ensure_writable, is_stream};

/// Every signature is within this many bytes of the start of its file.
const HEAD_BYTES: u64 = 4096;
/// The offset of the file name in a zip's local file header.
const ZIP_NAME_OFFSET: usize = 30;
const SVG_ROOT_ATTRIBUTES: &str = r#"stroke-linejoin="round" stroke-linecap="round" viewBox="#;

#[derive(Clone, Copy)]
pub enum FileKind {
    Bundle,
    Baseline,
    BestSpec,
    Html,
    Markdown,
    Junit,
    Svg,
}

impl FileKind {
    fn describe(self) -> &'static str {
        match self {
            Self::Bundle => "bundle",
            Self::Baseline => "baseline",
            Self::BestSpec => "search winner",
            Self::Html => "HTML report",
            Self::Markdown => "Markdown summary",
            Self::Junit => "JUnit report",
            Self::Svg => "figure",
        }
    }

    /// Whether Lockstep wrote the file at `path` as this kind.
    pub fn matches(self, path: &Path) -> bool {
        let mut head = Vec::new();
        if File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head)).is_err() {
            return false;
        }
        let text = String::from_utf8_lossy(&head);
        let first_line = text.lines().next().unwrap_or_default();
        match self {
            // The name of the first entry also identifies a bundle that is truncated or of a newer format.
            Self::Bundle => {
                let first_entry = head.get(ZIP_NAME_OFFSET..).filter(|_| head.starts_with(b"PK")).unwrap_or_default();
                let has_run_entry = first_entry.starts_with(b"runs/") && text.contains("/trace.csv");
                has_run_entry || read_bundle(path, |_| Ok(())).is_ok()
            }
            Self::Baseline => first_line.starts_with("# A baseline for `trainer check`"),
            Self::BestSpec => first_line.starts_with("# ") && first_line.contains(", the best by "),
            Self::Html => text.to_lowercase().starts_with("<!doctype html") && text.contains("<title>Lockstep</title>"),
            Self::Markdown => first_line.starts_with("## ") && first_line.contains(" Lockstep: "),
            Self::Junit => text.contains("<testsuites name=\"lockstep\""),
            Self::Svg => first_line.starts_with("<svg width=") && first_line.contains(SVG_ROOT_ATTRIBUTES),
        }
    }
}

/// Refuses to let `option` replace a file that is not of the given kind, such as an input or another program's file.
pub fn ensure_replaceable(option: &str, path: &Path, kind: FileKind) -> Result<()> {
    let has_content = !is_stream(path) && path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0);
    ensure!(
        !has_content || kind.matches(path),
        "{option} {} would replace a file that is not a Lockstep {}; choose another path, or remove that file",
        path.display(),
        kind.describe()
    );
    Ok(())
}

/// The path with symbolic links resolved as far as it exists.
fn resolve_path(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let resolve_below =
        |ancestor: &Path| Some(ancestor.canonicalize().ok()?.join(absolute.strip_prefix(ancestor).ok()?));
    absolute.ancestors().find_map(resolve_below).unwrap_or_else(|| absolute.clone())
}

pub fn is_same_path(first: &Path, second: &Path) -> bool {
    resolve_path(first) == resolve_path(second)
}

/// An output file, and the option that names it.
pub struct Output<'a> {
    pub option: &'static str,
    pub path: &'a Path,
    pub kind: FileKind,
}

impl<'a> Output<'a> {
    pub fn from_option(option: &'static str, path: Option<&'a PathBuf>, kind: FileKind) -> Option<Self> {
        path.map(|path| Self { option, path, kind })
    }
}

/// Checks before long work that each output can be written, and replaces neither another output nor a foreign file.
pub fn validate_outputs(outputs: &[Output]) -> Result<()> {
    for (index, Output { option, path, kind }) in outputs.iter().enumerate() {
        ensure_writable(path)?;
        ensure_replaceable(option, path, *kind)?;
        if let Some(other) = outputs[..index].iter().find(|other| !is_stream(path) && is_same_path(other.path, path)) {
            bail!("{} and {option} both name {}; give each its own path", other.option, path.display());
        }
    }
    Ok(())
}
