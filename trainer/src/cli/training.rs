//! The options that `run` and `search` share.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::comparison::{self, Side};
use super::settings::Settings;
use crate::bundling::{Destination, Existing};
use crate::executor::Execution;
use crate::spec::{Mode, Spec};
use crate::system::overwrite::{FileKind, ensure_replaceable, is_same_path};

/// Flatten them last, since they open headings.
#[derive(clap::Args)]
#[group(skip)]
pub struct Training {
    /// A preset (see `trainer presets`), or a TOML or JSON file
    spec: String,
    #[command(flatten)]
    settings: Settings,
    /// How much of the spec to run
    #[arg(long, default_value = "train")]
    pub mode: Mode,
    /// The bundle to write [default: named after the spec, and numbered if that is taken]
    #[arg(long, short, value_name = "FILE.zip")]
    out: Option<PathBuf>,
    /// Replace the earlier bundle once the new one is complete; with --resume, continue although the code has changed
    #[arg(long)]
    pub force: bool,
    /// Continue where the bundle stopped, try its failed runs again, or extend it
    #[arg(long)]
    pub resume: bool,
    /// Compare the result with this bundle or these logs, and exit with the verdict's code
    #[arg(long, value_name = "PATH")]
    pub baseline: Option<PathBuf>,
    #[command(flatten)]
    pub comparison: comparison::Args,
    #[command(flatten)]
    pub execution: Execution,
}

impl Training {
    pub fn spec(&self) -> Result<Spec> {
        Spec::load(&self.spec, Path::new(""), &self.settings.overrides()?)
    }

    pub fn existing(&self) -> Existing {
        match (self.resume, self.force) {
            (true, force) => Existing::Resume { force },
            (_, true) => Existing::Replace,
            _ => Existing::Refuse,
        }
    }

    /// `name` is what it is called without `--out`.
    pub fn bundle(&self, name: &str) -> PathBuf {
        self.out.clone().unwrap_or_else(|| Destination::default_path(name, self.existing()))
    }

    /// Call it before training, so that a mistyped path does not cost one.
    pub fn prepare_comparison(&self, bundle: &Path) -> Result<Option<Side>> {
        let can_judge = self.execution.shard.is_whole() || self.baseline.is_none();
        ensure!(can_judge, "a shard is too little to judge; `trainer merge` them, then `trainer diff`");
        self.comparison.check()?;
        let reports = self.comparison.list_outputs().into_iter().map(|output| (output.option, output.path));
        let mut others = reports.chain(self.baseline.as_deref().map(|path| ("--baseline", path)));
        if let Some((option, _)) = others.find(|(_, path)| is_same_path(path, bundle)) {
            bail!("--out and {option} both name {}; choose another --out", bundle.display());
        }
        self.baseline.as_deref().map(Side::load).transpose()
    }

    /// A search's winner may replace only an earlier winner.
    pub fn check_best_path(&self, best: &Path, bundle: &Path) -> Result<()> {
        let is_taken = [Path::new(&self.spec), bundle].iter().any(|path| is_same_path(path, best));
        ensure!(!is_taken, "--best {} is the search's own spec or bundle; choose another path", best.display());
        ensure_replaceable("--best", best, FileKind::BestSpec)
    }
}
