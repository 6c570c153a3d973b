//! A run as a line of a file that another machine can make, and the files that it answers with.
//!
//! A task is known by the hash of its line, so a command that is started again finds the results of the same work and
//! of no other.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use shared::run::Status;
use xxhash_rust::xxh3::xxh3_128;

use super::submission::Submission;
use crate::engine::choice::TorchAccess;
use crate::engine::handover::SOURCES;
use crate::spec::{Document, Override, Spec, Work};
use crate::system::interrupt;
use crate::system::output::PendingFile;
use crate::system::process::Variables;
use crate::trial::{Checkpoints, Ended, IN_BUNDLE, Job, Progress, Saving, Trial};

/// The extension of what an interrupted run had reached. It counts only if the task never runs again.
const STOPPED: &str = "stopped";
/// Slurm signals a task's processes one after the other, so a command may die of that just before we hear of it.
const SIGNAL_LAG: Duration = Duration::from_millis(500);

/// Carries the secrets of an array's specs, which are redacted in its file.
pub const SECRETS_VARIABLE: &str = "LOCKSTEP_TASK_SECRETS";

/// The value of [`SECRETS_VARIABLE`]. Tasks share their tables, because the size of a variable is limited.
#[derive(Default, Serialize, Deserialize)]
struct ArraySecrets {
    /// Values by dotted key.
    tables: Vec<toml::Table>,
    /// For each task, its index in `tables`.
    table_indices: Vec<usize>,
}

/// None if no spec of `jobs` has a secret.
pub fn encode_secrets(jobs: &[&Job]) -> Result<Option<String>> {
    let mut secrets = ArraySecrets::default();
    for job in jobs {
        let table = job.spec().get_secret_settings();
        if secrets.tables.last() != Some(&table) {
            secrets.tables.push(table);
        }
        secrets.table_indices.push(secrets.tables.len() - 1);
    }
    let has_secrets = secrets.tables.iter().any(|table| !table.is_empty());
    Ok(has_secrets.then(|| toml::to_string(&secrets)).transpose()?)
}

fn read_secrets(task_index: usize) -> Result<Vec<Override>> {
    let text = std::env::var(SECRETS_VARIABLE).ok();
    let secrets = text.and_then(|text| toml::from_str::<ArraySecrets>(&text).ok()).unwrap_or_default();
    let table = secrets.table_indices.get(task_index).and_then(|&index| secrets.tables.get(index));
    let table = table
        .with_context(|| format!("the task did not get the spec's secrets; let sbatch export {SECRETS_VARIABLE}"))?;
    Ok(Override::all_in(table))
}

/// Paths are from the folder that the command was started in, which is where Slurm starts its tasks.
#[derive(Serialize, Deserialize)]
struct Task {
    sources: String,
    name: String,
    spec: String,
    has_secrets: bool,
    folder: PathBuf,
    dataset_folder: PathBuf,
    variables: Variables,
    checkpoints: Option<PathBuf>,
    state_beside: bool,
    is_one_of_many: bool,
    logs: PathBuf,
}

/// An error is one that would have stopped the trial on this machine too.
type Answer = Result<Ended, String>;

pub fn line(job: &Job) -> Result<String> {
    let spec = job.spec();
    let (folder, dataset_folder, variables) = match &spec.work {
        Work::Training(training) => {
            let variables = training.gymnasium.iter().flat_map(|settings| settings.variables.clone()).collect();
            (training.recipe().folder, training.offline.folder.clone(), variables)
        }
        Work::Command(command) => (command.folder.as_path(), PathBuf::new(), command.variables.clone()),
    };
    let task = Task {
        sources: SOURCES.into(),
        name: spec.name.clone(),
        spec: spec.to_toml(),
        has_secrets: !spec.get_secret_settings().is_empty(),
        folder: folder.into(),
        dataset_folder,
        variables,
        checkpoints: job.saving.folder().map(|checkpoints| checkpoints.folder().into()),
        state_beside: matches!(job.saving, Saving::Beside(_)),
        is_one_of_many: job.trial.is_one_of_many,
        logs: job.logs.into(),
    };
    Ok(serde_json::to_string(&task)?)
}

pub fn key(line: &str) -> String {
    format!("{:032x}", xxh3_128(line.as_bytes()))
}

/// It holds a file for each task that is done, under the task's key.
pub fn results_folder(folder: &Path) -> PathBuf {
    folder.join("results")
}

/// An error is forgotten once it is read, so that the task is tried again next time.
pub fn read_result(folder: &Path, key: &str) -> Result<Ended> {
    let path = results_folder(folder).join(key);
    let answer = read(&path).and_then(|answer| answer.map_err(|message| anyhow!(message)));
    answer.inspect_err(|_| drop(std::fs::remove_file(&path)))
}

pub fn read_stopped(folder: &Path, key: &str) -> Option<Ended> {
    read(&results_folder(folder).join(key).with_extension(STOPPED)).ok()?.ok()
}

fn read(path: &Path) -> Result<Answer> {
    let answer =
        File::open(path).map_err(anyhow::Error::from).and_then(|file| Ok(rmp_serde::from_read(BufReader::new(file))?));
    answer.with_context(|| format!("cannot read the result {}", path.display()))
}

/// Makes the run on one line of an array's file. Returns whether it came to its end.
pub fn work(array: &Path, index: usize, torch: TorchAccess) -> Result<bool> {
    let file = File::open(array).with_context(|| format!("cannot read {}", array.display()))?;
    let line = BufReader::new(file).lines().nth(index).context("the array has no such task")??;
    let (folder, key) = (array.parent().unwrap_or(Path::new("")), key(&line));
    let path = results_folder(folder).join(&key);
    if path.exists() {
        return Ok(true);
    }
    let submission = Submission { array_path: array.into() };
    if let Some(job_id) = std::env::var("SLURM_ARRAY_JOB_ID").ok().and_then(|id| id.parse().ok())
        && submission.claim(job_id)? != job_id
    {
        eprintln!("This job's submission was revoked, and another job runs its tasks.");
        return Ok(true);
    }
    interrupt::listen()?;
    let answer: Answer = make(&line, index, &folder.join(&key), torch).map_err(|error| format!("{error:#}"));
    let is_stopped = match &answer {
        Ok(ended) => ended.status == Status::Interrupted,
        Err(_) if interrupt::requested() => return Ok(false),
        Err(_) => false,
    };
    let path = if is_stopped { path.with_extension(STOPPED) } else { path };
    PendingFile::filled(&path, |out| Ok(rmp_serde::encode::write_named(out, &answer)?))?.replace()?;
    Ok(!is_stopped)
}

/// A run whose state nobody wants still needs it after a pre-emption, and keeps it in `own_folder`.
fn make(line: &str, task_index: usize, own_folder: &Path, torch: TorchAccess) -> Result<Ended> {
    let task: Task = serde_json::from_str(line)?;
    ensure!(task.sources == SOURCES, "`trainer` was replaced while its tasks were waiting; start the command again");
    let secrets = if task.has_secrets { read_secrets(task_index)? } else { Vec::new() };
    let mut spec = Spec::parse(&task.name, &Document::toml("the task's spec", task.spec), &task.folder, &secrets)?;
    match &mut spec.work {
        Work::Training(training) => {
            training.offline.folder = task.dataset_folder;
            training.gymnasium.iter_mut().for_each(|settings| settings.variables.clone_from(&task.variables));
        }
        Work::Command(command) => command.variables = task.variables,
    }
    let trial = Trial { is_one_of_many: task.is_one_of_many, ..Trial::resolve(spec, torch)? };
    let checkpoints = Checkpoints::at(task.checkpoints.as_deref().unwrap_or(own_folder));
    let saving = if task.state_beside { Saving::Beside(&checkpoints) } else { Saving::InBundle(&checkpoints) };
    let job = Job { trial: &trial, seed: trial.spec.seeds[0], turn: 0, saving, logs: &task.logs };
    let mut ended = job.make(&Progress::new())?;
    if trial.choice.is_none() || ended.status != Status::Finished {
        std::thread::sleep(SIGNAL_LAG);
        if interrupt::requested() {
            ended.status = Status::Interrupted;
            job.forget_finishing();
        }
    }
    if task.checkpoints.is_none() {
        ended.files.attachments.retain(|(name, _)| name != IN_BUNDLE);
        ended.state_beside = false;
    }
    Ok(ended)
}
