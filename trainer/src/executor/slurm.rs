//! A Slurm cluster, and the directory that holds the tasks of one command and their results.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use shared::text::count;

use super::slurm_client::{Jobs, Queue, count_active_tasks, create_command, retry_request, run_command};
use super::submission::{REVOKED, SCRIPT, Submission};
use super::task;
use crate::system::{message, output};

/// Marks the directory as ours.
const MARKER_FILE: &str = "lockstep-task.sh";
/// How long a command waits at its start for a controller that does not respond.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(300);

/// What each task asks Slurm for.
#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct Resources {
    /// Slurm's partition
    #[arg(long, value_name = "NAME")]
    partition: Option<String>,
    /// Each task's time limit, as sbatch takes it: 30 (minutes), 2:00:00 or 1-12
    #[arg(long, value_name = "LIMIT")]
    time: Option<String>,
    /// Each task's memory, such as 4G
    #[arg(long, visible_alias = "mem", value_name = "SIZE")]
    memory: Option<String>,
    /// Each task's GPUs, such as 1 or a100:1; --device cuda needs it
    #[arg(long, value_name = "[TYPE:]N")]
    gpus: Option<String>,
    /// Any other option of sbatch, as in --sbatch=--account=lab; may be repeated
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    sbatch: Vec<String>,
}

impl Resources {
    pub fn has_gpus(&self) -> bool {
        self.gpus.as_ref().is_some_and(|gpus| gpus != "0")
    }

    /// For `sbatch`.
    pub fn as_arguments(&self) -> Vec<String> {
        let Self { partition, time, memory, gpus, sbatch } = self;
        let own = [("--partition=", partition), ("--time=", time), ("--mem=", memory), ("--gres=gpu:", gpus)];
        let own = own.into_iter().filter_map(|(option, value)| Some(format!("{option}{}", value.as_ref()?)));
        own.chain(sbatch.iter().cloned()).collect()
    }

    /// The last value of an `--sbatch` option that is given as `NAME=VALUE`, `NAME VALUE` or `-XVALUE`.
    fn find_option(&self, names: &[&str]) -> Option<String> {
        let get_value = |index: usize, name: &str| match self.sbatch[index].strip_prefix(name)? {
            "" => self.sbatch.get(index + 1).map(String::as_str),
            rest if name.starts_with("--") => rest.strip_prefix('='),
            rest => Some(rest),
        };
        let mut indices = (0..self.sbatch.len()).rev();
        indices.find_map(|index| names.iter().find_map(|name| get_value(index, name))).map(String::from)
    }

    /// The clusters that `sbatch` submits to. Empty for the default cluster.
    fn get_clusters(&self) -> String {
        let from_environment =
            || ["SLURM_CLUSTERS", "SBATCH_CLUSTERS"].iter().find_map(|name| std::env::var(name).ok());
        self.find_option(&["--clusters", "--cluster", "-M"]).or_else(from_environment).unwrap_or_default()
    }

    /// The option that adds `variable` to the user's `--export`. None if every variable is exported already.
    fn format_export_option(&self, variable: &str) -> Option<String> {
        let exported = self.find_option(&["--export"]).or_else(|| std::env::var("SBATCH_EXPORT").ok())?;
        match exported.to_uppercase().split(',').next() {
            Some("ALL") => None,
            Some("NONE" | "NIL") => Some(format!("--export={variable}")),
            _ => Some(format!("--export={exported},{variable}")),
        }
    }
}

fn open_jobs(directory: &Path) -> Result<Jobs> {
    let is_empty = directory.read_dir().is_ok_and(|mut files| files.next().is_none());
    let is_ours = is_empty || directory.join(MARKER_FILE).exists();
    ensure!(is_ours, "{} is in the way; move it, or choose another --out", directory.display());
    Ok(Jobs::open(&directory.canonicalize()?))
}

fn format_query_error(directory: &Path) -> String {
    format!("{} holds Slurm's tasks; remove it yourself if they have all ended", directory.display())
}

fn count_results(directory: &Path) -> usize {
    task::results_folder(directory).read_dir().map_or(0, Iterator::count)
}

/// Cancels the tasks that a killed command left, and removes their folder.
pub fn abandon(folder: &Path) -> Result<()> {
    open_jobs(folder)?.cancel_and_wait().with_context(|| format_query_error(folder))?;
    std::fs::remove_dir_all(folder).with_context(|| output::cannot_write(folder))
}

/// Fails if a killed command left active tasks or results in `directory`.
pub fn ensure_no_work(directory: &Path) -> Result<()> {
    let jobs = open_jobs(directory)?;
    let task_count = jobs.count_active_tasks().with_context(|| format_query_error(directory))?;
    let result_count = count_results(directory);
    ensure!(
        task_count + result_count == 0,
        "{} has {} and {} of an earlier command; collect them with `--executor slurm --resume`, or discard them with \
         `--force` alone. To resume without Slurm, run `{}` and remove that directory",
        directory.display(),
        count(task_count, "active Slurm task"),
        count(result_count, "result"),
        jobs.format_cancel_command()
    );
    Ok(())
}

pub struct Cluster {
    /// Absolute.
    pub folder: PathBuf,
    /// The most tasks in one array.
    pub largest_array: usize,
    /// This binary's path, which the system no longer gives once it has been rebuilt.
    program: PathBuf,
    jobs: Jobs,
    resources: Resources,
    at_a_time: Option<NonZeroUsize>,
    /// The last answer of `squeue` and when it was asked, which all batches share to spare the controller.
    seen: Mutex<Option<(Instant, Arc<Queue>)>>,
    holds_unclaimed_work: AtomicBool,
    /// A killed command left tasks or results here, and no batch has collected them yet.
    has_inherited_work: AtomicBool,
}

/// From what `scontrol show config` prints. Indices stay below `MaxArraySize`, and a site may allow fewer tasks still.
fn largest_array(config: &str) -> Option<usize> {
    let number_after = |name: &str| {
        let rest = config.split_once(name)?.1.trim_start_matches([' ', '=']);
        rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse::<usize>().ok()
    };
    let limits = ["MaxArraySize", "max_array_tasks", "MaxJobCount"].into_iter().filter_map(number_after);
    limits.min().filter(|&most| most > 0)
}

/// The smallest limit on an array's tasks among `clusters`, which is a comma-separated list.
fn query_largest_array(clusters: &str) -> Result<usize> {
    let query_config = |options: &[&str]| {
        let arguments = [options, &["show", "config"]].concat();
        let request = || run_command(create_command("scontrol", &arguments).env_remove("SLURM_CLUSTERS"));
        retry_request(CONNECT_TIMEOUT, request)
    };
    let mut limit = usize::MAX;
    for name in clusters.split(',') {
        // `scontrol` takes one cluster. If it cannot reach it, `squeue` reports the cause next.
        let is_named = !["", "all"].contains(&name);
        let remote_config = is_named.then(|| query_config(&[&format!("--clusters={name}")]).ok()).flatten();
        let config = remote_config.map_or_else(|| query_config(&[]), Ok)?;
        let cluster_limit =
            largest_array(&config).context("this cluster allows no job arrays (its MaxArraySize is 0)")?;
        limit = limit.min(cluster_limit);
    }
    Ok(limit)
}

impl Cluster {
    pub fn open(folder: &Path, resources: Resources, at_a_time: Option<NonZeroUsize>) -> Result<Self> {
        let clusters = resources.get_clusters();
        let largest_array = query_largest_array(&clusters)?;
        let program = std::env::current_exe()?;
        let is_new = !folder.exists();
        output::write_file(&folder.join(MARKER_FILE), SCRIPT.as_bytes())?;
        let folder = folder.canonicalize()?;
        std::fs::create_dir_all(task::results_folder(&folder))?;
        let mut jobs = Jobs::open(&folder);
        jobs.record_clusters(&folder, &clusters)?;
        let queue = retry_request(CONNECT_TIMEOUT, || jobs.query_queue()).inspect_err(|_| {
            if is_new {
                let _ = std::fs::remove_dir_all(&folder);
            }
        })?;
        let has_inherited_work = !is_new && count_active_tasks(&queue) + count_results(&folder) > 0;
        let cluster = Self {
            folder,
            largest_array,
            program,
            jobs,
            resources,
            at_a_time,
            seen: Mutex::default(),
            holds_unclaimed_work: AtomicBool::default(),
            has_inherited_work: has_inherited_work.into(),
        };
        for submission in Submission::list(&cluster.folder)? {
            retry_request(CONNECT_TIMEOUT, || cluster.resolve_submission(&submission))?;
        }
        Ok(cluster)
    }

    /// As `trainer run` takes them. It finds any tasks that it left when this command was killed.
    pub fn as_options(&self) -> Vec<String> {
        let passed_on = self.resources.as_arguments().into_iter().map(|option| format!("--sbatch={option}"));
        let gpus = self.resources.gpus.iter().map(|gpus| format!("--gpus={gpus}"));
        let at_a_time = self.at_a_time.map(|jobs| format!("--jobs={jobs}"));
        ["--executor=slurm", "--resume"]
            .map(String::from)
            .into_iter()
            .chain(passed_on)
            .chain(gpus)
            .chain(at_a_time)
            .collect()
    }

    /// Submits `task_count` tasks, and returns the array's job ID. `secrets` is the value of [`task::SECRETS_VARIABLE`].
    pub fn submit(&self, submission: &Submission, task_count: usize, secrets: Option<String>) -> Result<u64> {
        let throttle = self.at_a_time.map(|jobs| format!("%{jobs}")).unwrap_or_default();
        // The last value of an option counts, so the user's options replace the first two and none of the others.
        let mut command = create_command("sbatch", &["--requeue", "--output=/dev/null"]);
        command.args(self.resources.as_arguments()).env_remove("SBATCH_WAIT");
        command.arg("--parsable").arg(format!("--job-name={}", self.jobs.name));
        command.arg(format!("--array=0-{}{throttle}", task_count - 1));
        if let Some(secrets) = secrets {
            command.env(task::SECRETS_VARIABLE, secrets);
            command.args(self.resources.format_export_option(task::SECRETS_VARIABLE));
        }
        let answer = run_command(command.args([&submission.get_script_path(), &self.program, &submission.array_path]))?;
        let id = answer.lines().last().and_then(|line| line.split(';').next()?.trim().parse().ok());
        submission.claim(id.with_context(|| format!("`sbatch` gave no job id, but: {answer}"))?)
    }

    /// The job of a submission whose outcome is unknown. After None, no job will run its tasks.
    pub fn resolve_submission(&self, submission: &Submission) -> Result<Option<u64>> {
        let owner = match submission.read_owner() {
            Some(owner) => owner,
            None => {
                let script_path = submission.get_script_path();
                let script_name = script_path.file_name().unwrap_or_default().to_string_lossy();
                submission.claim(self.jobs.find_job(&script_name)?.unwrap_or(REVOKED))?
            }
        };
        Ok((owner != REVOKED).then_some(owner))
    }

    /// The queue as it was at `since` or later.
    pub fn queue(&self, since: Instant) -> Result<Arc<Queue>> {
        let mut seen = self.seen.lock().expect("asking does not panic");
        if let Some((_, queue)) = seen.as_ref().filter(|(asked, _)| *asked >= since) {
            return Ok(queue.clone());
        }
        Ok(seen.insert((Instant::now(), Arc::new(self.jobs.query_queue()?))).1.clone())
    }

    pub fn cancel(&self) -> Result<()> {
        self.jobs.cancel()
    }

    /// Leaves the folder for `--resume`.
    pub fn keep_results(&self) {
        self.holds_unclaimed_work.store(true, Ordering::Relaxed);
    }

    /// Records that a batch has all its results, so that what an earlier command left is no longer needed.
    pub fn mark_collected(&self) {
        self.has_inherited_work.store(false, Ordering::Relaxed);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // An interrupted batch cancels its tasks itself, so this is a command that failed before it got that far.
        if *self.has_inherited_work.get_mut() {
            eprintln!("{} keeps the Slurm tasks and results of the earlier command.", self.folder.display());
            return;
        }
        let keeps_results = *self.holds_unclaimed_work.get_mut();
        if let Err(error) = if keeps_results { self.jobs.cancel_and_wait() } else { abandon(&self.folder) } {
            message::warn(&format!("{error:#}. `{}` cancels any that are left.", self.jobs.format_cancel_command()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_resources(options: &str) -> Resources {
        let sbatch = options.split(' ').map(String::from).collect();
        Resources { partition: None, time: None, memory: None, gpus: None, sbatch }
    }

    #[test]
    fn get_clusters_reads_every_spelling_of_the_option() {
        for options in
            ["--clusters=a,b", "--cluster=a,b", "-Ma,b", "-M a,b", "-Mc --clusters a,b --cluster-constraint=x"]
        {
            assert_eq!(create_resources(options).get_clusters(), "a,b", "{options}");
        }
    }

    #[test]
    fn format_export_option_extends_the_users_list() {
        for (options, expected) in
            [("--export=ALL,A=1", None), ("--export=NONE", Some("--export=V")), ("--export A", Some("--export=A,V"))]
        {
            assert_eq!(create_resources(options).format_export_option("V").as_deref(), expected);
        }
    }

    #[test]
    fn the_smallest_limit_holds() {
        let config = "MaxArraySize            = 1001\nMaxJobCount             = 10000\nSchedulerParameters     = ";
        assert_eq!(largest_array(&format!("{config}(null)\n")), Some(1001));
        assert_eq!(largest_array(&format!("{config}defer,max_array_tasks=50,bf_continue\n")), Some(50));
        assert_eq!(largest_array("MaxArraySize = 0\n"), None);
    }
}
