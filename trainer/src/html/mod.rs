//! The viewer with runs in it: as one file, as a static site, or served.

pub mod server;
pub mod site;

use std::io::Read;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::GzDecoder;
use shared::snapshot::{self, Packing, Study};

use crate::system::output::write_file;
use crate::system::privacy;

/// One of the viewer's files. See build.rs.
struct Asset {
    name: &'static str,
    media_type: &'static str,
    gzipped: &'static [u8],
}

macro_rules! asset {
    ($name:literal, $media_type:literal) => {
        Asset {
            name: $name,
            media_type: $media_type,
            gzipped: include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".gz")),
        }
    };
}

static PAGE: Asset = asset!("index.html", "text/html; charset=utf-8");
static PARTS: [Asset; 2] = [asset!("viewer.js", "text/javascript"), asset!("viewer_bg.wasm", "application/wasm")];

/// What the empty page offers.
static EXAMPLE: [Asset; 2] =
    [asset!("example/baseline.zip", "application/zip"), asset!("example/low-discount.zip", "application/zip")];

/// The element of web/index.html that embedded files replace.
const SLOT: &str = r#"<template id="embedded"></template>"#;

/// The name under which a site and the server give their runs.
const SNAPSHOT: &str = "runs.bin";

impl Asset {
    fn content(&self) -> Result<Vec<u8>> {
        ensure_viewer()?;
        let mut content = Vec::new();
        GzDecoder::new(self.gzipped).read_to_end(&mut content)?;
        Ok(content)
    }
}

/// Call it before long work whose result will be HTML.
pub fn ensure_viewer() -> Result<()> {
    ensure!(
        !PAGE.gzipped.is_empty(),
        "this `trainer` was built without the viewer; build it with `./x build`, \
         or again with Trunk on PATH (docs/building.md)"
    );
    Ok(())
}

/// Writes one file that opens offline. Several studies get an index.
pub fn write_page(destination: &Path, studies: &[Study]) -> Result<()> {
    let page = String::from_utf8(PAGE.content()?)?;
    let (before, after) = page.split_once(SLOT).context("the embedded viewer is not this version's; build it again")?;
    let runs = publish(studies)?;
    let mut html = before.to_owned();
    for (id, content) in PARTS.iter().map(|part| (part.name, part.gzipped)).chain([("snapshot", &runs[..])]) {
        html += &format!(r#"<script type="application/octet-stream" id="{id}">"#);
        STANDARD.encode_string(content, &mut html);
        html += "</script>\n";
    }
    html += after;
    write_file(destination, html.as_bytes())
}

/// What to call each path: its last part, with as many folders as it takes to tell it from the others.
pub fn names_for(paths: &[PathBuf]) -> Vec<String> {
    let whole: Vec<PathBuf> = paths.iter().map(|path| std::path::absolute(path).unwrap_or(path.clone())).collect();
    let name = |path: &PathBuf| {
        let parts: Vec<_> = path.components().filter(|part| matches!(part, Component::Normal(_))).collect();
        let mut endings = (0..parts.len()).rev().map(|start| parts[start..].iter().collect::<PathBuf>());
        let unique = endings.find(|ending| whole.iter().all(|other| other == path || !other.ends_with(ending)));
        unique.as_deref().or(path.file_name().map(Path::new)).map_or("runs".into(), |name| name.display().to_string())
    };
    whole.iter().map(name).collect()
}

fn publish(studies: &[Study]) -> Result<Vec<u8>> {
    let studies: Vec<Study> = studies.iter().map(privacy::published).collect();
    Ok(snapshot::write(&studies, Packing::Small)?)
}
