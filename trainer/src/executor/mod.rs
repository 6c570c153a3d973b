//! Where runs are made: on this machine's cores, or as tasks of a Slurm cluster. See `docs/clusters.md`.

mod batch;
mod shard;
mod slurm;
mod slurm_client;
mod submission;
pub mod task;

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
pub use shard::Shard;
use slurm::{Cluster, Resources};

use crate::engine::choice::{Torch, TorchAccess};
use crate::system::interrupt;
use crate::trial::{Ended, Job, Progress};

/// How many runs this machine makes at a time.
#[derive(Clone, Copy, clap::Args)]
#[group(skip)]
pub struct Cores {
    /// Runs at a time [default: one for each core]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    Local,
    Slurm,
}

/// The options of every command that can spread its runs. Flatten them last, since they open a heading.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Where it runs")]
pub struct Execution {
    #[command(flatten)]
    cores: Cores,
    /// Do only the I-th of N equal shares of the work, counted from 1
    #[arg(long, value_name = "I/N", default_value = "1/1", hide_default_value = true)]
    pub shard: Shard,
    /// slurm makes each run a task of a job array
    #[arg(long, value_name = "NAME", default_value = "local")]
    executor: Kind,
    #[command(flatten)]
    resources: Resources,
}

pub struct Executor {
    pub progress: Progress,
    /// Not the global pool, in which reading logs would wait behind whole runs.
    pool: ThreadPool,
    cluster: Option<Cluster>,
}

impl Cores {
    /// Starts listening for Ctrl-C too.
    pub fn start(self) -> Result<Executor> {
        interrupt::listen()?;
        Ok(Executor { progress: Progress::new(), pool: self.pool()?, cluster: None })
    }

    fn pool(self) -> Result<ThreadPool> {
        Ok(ThreadPoolBuilder::new().num_threads(self.jobs.map_or(0, Into::into)).build()?)
    }
}

impl Execution {
    /// The torch engine as a run will find it: a task has the GPU that it asks for, whatever this machine has.
    pub fn torch(&self, here: TorchAccess) -> TorchAccess {
        match (self.executor, here) {
            (Kind::Slurm, TorchAccess::Linked(torch)) => {
                let cuda_devices: fn() -> usize = if self.resources.has_gpus() { || 1 } else { || 0 };
                TorchAccess::Linked(Torch { cuda_devices, is_on_cluster: true, ..torch })
            }
            _ => here,
        }
    }

    /// `folder` is where Slurm's tasks and their results are kept meanwhile. If a killed command left some there,
    /// `resume` on Slurm takes them over, and `force` alone cancels them. Anything else fails, since they would write over
    /// what this command does.
    pub fn start(&self, folder: &Path, resume: bool, force: bool) -> Result<Executor> {
        let on_slurm = self.executor == Kind::Slurm;
        ensure!(
            on_slurm || self.resources.as_arguments().is_empty(),
            "--partition, --time, --memory, --gpus and --sbatch need --executor slurm"
        );
        if folder.exists() && !(on_slurm && resume) {
            if resume || !force {
                slurm::ensure_no_work(folder)?;
            }
            slurm::abandon(folder)?;
        }
        if !on_slurm {
            return self.cores.start();
        }
        let cluster = Cluster::open(folder, self.resources.clone(), self.cores.jobs)?;
        interrupt::listen_but_for_hang_up()?;
        Ok(Executor { progress: Progress::new(), pool: Cores { jobs: None }.pool()?, cluster: Some(cluster) })
    }
}

impl Executor {
    /// Makes the runs, and hands each to `take` with its index as it ends. Nothing of a run is held after that.
    ///
    /// A run that crashes has that as its status, and after Ctrl-C the rest come back interrupted. An error means that
    /// work could not be begun or kept. Several threads may call this at once.
    pub fn run(&self, jobs: &[Job], take: impl Fn(usize, Ended) -> Result<()> + Sync) -> Result<()> {
        self.progress.expect_runs(jobs.len());
        let take = |index, ended| take(index, ended).map(|()| self.progress.finish_run());
        match &self.cluster {
            Some(cluster) => batch::run(cluster, jobs, &self.progress, &take),
            None => {
                // One run a task, so that no core idles behind a neighbour's queue.
                let jobs = jobs.par_iter().enumerate().with_max_len(1);
                self.in_pool(|| jobs.try_for_each(|(index, job)| take(index, job.make(&self.progress)?)))
            }
        }
    }

    /// Whatever `work` does in parallel takes its turn among this machine's runs.
    pub fn in_pool<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.pool.install(work)
    }

    /// How many callers of [`Self::run`] at once it takes to keep it busy.
    pub fn width(&self) -> usize {
        if self.cluster.is_some() { 64 } else { self.pool.current_num_threads() }
    }

    /// A folder that the machines of all runs can see, if the system's temporary one will not do.
    pub fn shared_folder(&self) -> Option<&Path> {
        self.cluster.as_ref().map(|cluster| cluster.folder.as_path())
    }

    /// The options that send another `trainer`'s runs to the same cluster.
    pub fn cluster_options(&self) -> Option<Vec<String>> {
        self.cluster.as_ref().map(Cluster::as_options)
    }
}
