//! Slurm's commands: running them, classifying their errors, and querying and cancelling the jobs of one directory.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::system::{message, output};

/// Variables with these prefixes add filters such as a partition to a query, which would hide our own jobs.
const FILTER_VARIABLE_PREFIXES: [&str; 3] = ["SQUEUE_", "SCANCEL_", "SCONTROL_"];
/// Parts of the messages of Slurm's communication errors (`src/common/slurm_errno.c`), in lower case.
const TRANSIENT_MESSAGES: [&str; 11] = [
    "unable to contact slurm controller",
    "timed out",
    "zero bytes were transmitted",
    "standby mode",
    "message send failure",
    "message receive failure",
    "communication connection failure",
    "unexpected message received",
    "temporarily",
    "connection re",
    "transport endpoint",
];
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The number of attempts when the error is not known to be transient.
const MIN_ATTEMPTS: u32 = 3;
/// How long cancelling waits for a controller that does not respond.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(60);
/// Has a line for each `--clusters` value that the directory's jobs were submitted with, empty for the default.
const CLUSTERS_FILE: &str = "clusters";

/// A task's place in the queue: the array's job id, and the index in it.
pub type Place = (u64, usize);

pub struct TaskStatus {
    /// As Slurm spells it, such as `PENDING`.
    pub state: String,
    /// Why the task is pending, such as `Priority`.
    pub reason: String,
}

/// Each task that Slurm still remembers.
pub type Queue = HashMap<Place, TaskStatus>;

/// Whether a task in this state will never run again.
pub fn has_ended(state: &str) -> bool {
    ["COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "DEADLINE", "OUT_OF_MEMORY"].contains(&state) || is_mishap(state)
}

/// Whether a task ended through no fault or wish of its owner's.
pub fn is_mishap(state: &str) -> bool {
    ["PREEMPTED", "NODE_FAIL", "BOOT_FAIL"].contains(&state)
}

pub fn count_active_tasks(queue: &Queue) -> usize {
    queue.values().filter(|task| !has_ended(&task.state)).count()
}

/// A command exited with a non-zero status.
#[derive(Debug, thiserror::Error)]
#[error("`{program}` failed: {stderr}")]
pub struct CommandError {
    program: String,
    stderr: String,
}

/// Whether the controller did not respond. It may still have carried out the request.
pub fn is_transient(error: &anyhow::Error) -> bool {
    let stderr = error.downcast_ref::<CommandError>().map(|error| error.stderr.to_lowercase()).unwrap_or_default();
    TRANSIENT_MESSAGES.iter().any(|message| stderr.contains(message))
}

/// Whether a limit on queued tasks refused a job, as in `QOSMaxSubmitJobPerUserLimit` and `AssocGrpSubmitJobsLimit`.
pub fn is_submit_limit(error: &anyhow::Error) -> bool {
    error.downcast_ref::<CommandError>().is_some_and(|error| error.stderr.contains("SubmitJob"))
}

/// The command gets its own process group: if Ctrl-C reached it, it could submit a job and not report it.
pub fn create_command(program: &str, arguments: &[impl AsRef<OsStr>]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).process_group(0);
    for (name, _) in std::env::vars_os() {
        if FILTER_VARIABLE_PREFIXES.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            command.env_remove(name);
        }
    }
    command
}

/// Returns the command's standard output.
pub fn run_command(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run Slurm's `{program}`; is it on PATH?"))?;
    if !output.status.success() {
        return Err(CommandError { program, stderr: String::from_utf8_lossy(&output.stderr).trim().into() }.into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// Repeats the idempotent `request` while the controller does not respond, for at most `timeout`.
pub fn retry_request<T>(timeout: Duration, mut request: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    let mut attempt_count = 0;
    loop {
        attempt_count += 1;
        let error = match request() {
            Err(error) if error.is::<CommandError>() => error,
            result => return result,
        };
        if attempt_count >= MIN_ATTEMPTS && !(is_transient(&error) && start.elapsed() < timeout) {
            return Err(error);
        }
        if attempt_count == 1 && is_transient(&error) {
            message::warn(&format!("{error:#}; retrying for up to {} s", timeout.as_secs()));
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
}

/// The jobs of one directory. They share a name, so that they can be found without their IDs.
pub struct Jobs {
    pub name: String,
    /// The values of `--clusters` to query. An empty one is the default cluster.
    clusters: BTreeSet<String>,
}

impl Jobs {
    /// `directory` is a canonical path.
    pub fn open(directory: &Path) -> Self {
        let name = format!("lockstep-{:016x}", xxh3_64(directory.as_os_str().as_encoded_bytes()));
        let recorded = std::fs::read_to_string(directory.join(CLUSTERS_FILE)).unwrap_or("\n".into());
        Self { name, clusters: recorded.lines().map(String::from).collect() }
    }

    /// Records that jobs will go to `clusters`, so that a later command finds them without that option.
    pub fn record_clusters(&mut self, directory: &Path, clusters: &str) -> Result<()> {
        let path = directory.join(CLUSTERS_FILE);
        if !path.exists() {
            self.clusters.clear();
        }
        self.clusters.insert(clusters.into());
        let lines: String = self.clusters.iter().map(|clusters| format!("{clusters}\n")).collect();
        output::write_file(&path, lines.as_bytes())
    }

    /// Runs `program` on these jobs for each selection of clusters, and concatenates the outputs.
    fn run_on_clusters(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let mut output = String::new();
        for clusters in &self.clusters {
            let mut command = create_command(program, arguments);
            command.arg(format!("--name={}", self.name)).arg(format!("--user={}", rustix::process::getuid().as_raw()));
            command.env_remove("SLURM_CLUSTERS");
            if !clusters.is_empty() {
                command.arg(format!("--clusters={clusters}"));
            }
            output += &run_command(&mut command)?;
        }
        Ok(output)
    }

    pub fn query_queue(&self) -> Result<Queue> {
        let arguments = ["--noheader", "--all", "--array", "--states=all", "--format=%F %K %T %r"];
        let parse_row = |line: &str| {
            let mut fields = line.trim().splitn(4, ' ');
            let place = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
            Some((place, TaskStatus { state: fields.next()?.into(), reason: fields.next().unwrap_or("None").into() }))
        };
        let mut rows: Vec<_> = self.run_on_clusters("squeue", &arguments)?.lines().filter_map(parse_row).collect();
        // Two clusters may use the same job ID. The active task then comes last, and replaces the other.
        rows.sort_by_key(|(_, task)| !has_ended(&task.state));
        Ok(rows.into_iter().collect())
    }

    /// The ID of the job whose batch script has the file name `script_name`.
    pub fn find_job(&self, script_name: &str) -> Result<Option<u64>> {
        // A path may contain a line break, so each row gets a terminator that the directory's own path cannot contain.
        let format = format!("--format=%F %o {}", self.name);
        let rows = self.run_on_clusters("squeue", &["--noheader", "--all", "--states=all", &format])?;
        let row = rows.split(&self.name).find(|row| row.contains(script_name));
        Ok(row.and_then(|row| row.lines().find_map(|line| line.split_whitespace().next()?.parse().ok())))
    }

    pub fn cancel(&self) -> Result<()> {
        retry_request(CANCEL_TIMEOUT, || self.run_on_clusters("scancel", &["--quiet"])).map(drop)
    }

    pub fn count_active_tasks(&self) -> Result<usize> {
        Ok(count_active_tasks(&retry_request(CANCEL_TIMEOUT, || self.query_queue())?))
    }

    /// Returns when none of the jobs can write a file any more.
    pub fn cancel_and_wait(&self) -> Result<()> {
        while self.count_active_tasks()? > 0 {
            self.cancel()?;
            std::thread::sleep(RETRY_INTERVAL);
        }
        Ok(())
    }

    /// The shell command that cancels the jobs.
    pub fn format_cancel_command(&self) -> String {
        let format_one = |clusters: &String| match clusters.is_empty() {
            true => format!("scancel --name={}", self.name),
            false => format!("scancel --name={} --clusters={clusters}", self.name),
        };
        self.clusters.iter().map(format_one).collect::<Vec<_>>().join("; ")
    }
}
