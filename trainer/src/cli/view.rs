//! `trainer view`: serves the viewer on this machine, and follows runs as they grow.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use shared::compare::Options;
use shared::load::{self, Loaded, Problem};
use shared::snapshot::{self, Group, Packing, Study};

use super::comparison::Rules;
use crate::bundling::{Unfinished, runs_so_far};
use crate::html;
use crate::html::server::{Feed, Server};
use crate::system::{input, output};

const USUAL_PORT: u16 = 6116;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  trainer view baseline.zip new.zip\n  trainer view logs/main logs/my-branch")]
pub struct Args {
    /// The baseline, then each side to hold against it [default: an empty page to drop files on]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The port on 127.0.0.1 [default: 6116, or any free one if that is taken]
    #[arg(long)]
    port: Option<u16>,
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    input: input::Args,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    html::ensure_viewer()?;
    let followed = Followed { paths: &args.paths, reading: args.input.options(), options: args.rules.options()? };
    // A mistyped path is refused now. One that holds no runs yet is waited for.
    args.paths
        .iter()
        .filter(|path| Unfinished::find(path).is_none())
        .try_for_each(|path| input::sources(path).map(drop))?;
    let server = match args.port {
        Some(port) => Server::bind(port)?,
        None => Server::bind(USUAL_PORT).or_else(|_| Server::bind(0))?,
    };
    output::print(&format!("{}\n", server.format_url()))?;
    eprintln!("Open that address. The page follows the runs as they grow; Ctrl-C stops.");
    server.serve(&followed);
    Ok(ExitCode::SUCCESS)
}

struct Followed<'a> {
    paths: &'a [PathBuf],
    reading: load::Options,
    options: Options,
}

impl Followed<'_> {
    fn load(&self, path: &Path) -> Result<Loaded> {
        Ok(match Unfinished::find(path) {
            Some(Unfinished::Training(saved)) => Loaded { runs: runs_so_far(path, &saved)?, ..Loaded::default() },
            Some(Unfinished::Logs(folder)) => load::load(&input::sources(&folder).unwrap_or_default(), &self.reading),
            None => load::load(&input::sources(path)?, &self.reading),
        })
    }
}

impl Feed for Followed<'_> {
    fn has_paths(&self) -> bool {
        !self.paths.is_empty()
    }

    fn version(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        // A checkpoint gets its name by a rename, which its folder's time shows.
        let watched = |path: &PathBuf| {
            let path = Unfinished::find(path).map_or(path.clone(), |unfinished| unfinished.folder().into());
            input::sources(&path).unwrap_or_default().into_iter().map(|file| file.path).chain([path])
        };
        for file in self.paths.iter().flat_map(watched) {
            let state = file.metadata().ok().map(|metadata| (metadata.len(), metadata.modified().ok()));
            (file, state).hash(&mut hasher);
        }
        hasher.finish()
    }

    fn snapshot(&self) -> Result<Vec<u8>> {
        let group = |(name, path): (String, &PathBuf)| {
            let Loaded { runs, errors, skipped } = self.load(path).unwrap_or_else(|error| {
                let problem =
                    Problem { file: name.clone(), message: format!("cannot be read: {}", error.root_cause()) };
                Loaded { errors: vec![problem], ..Loaded::default() }
            });
            Group { name, runs: runs.into(), errors, skipped }
        };
        let groups = html::names_for(self.paths).into_iter().zip(self.paths).map(group).collect();
        Ok(snapshot::write(&[Study::new(groups, self.options.clone())], Packing::Quick)?)
    }
}
