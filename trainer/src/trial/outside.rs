//! Driving one run of an outside command: start it, watch its logs, end it, and read what it wrote.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use shared::bundle::RunFiles;
use shared::finding::{Code, Finding};
use shared::gate::{COMMAND_SECONDS, Watch};
use shared::load::{self, Source, Stream};
use shared::run::{Facts, Run, Seeding, Status, Worker};
use shared::series::Series;
use xxhash_rust::xxh3::xxh3_64;

use super::provenance::compute_project_digest;
use super::{Ended, Job, Progress};
use crate::spec::{Command, Launch};
use crate::system::input::{self, DiskFile};
use crate::system::process::{self, Process};
use crate::system::python::VersionProbe;
use crate::system::{aside, git, interrupt, output, privacy};

/// The logs are read again after this long, or after twenty times the last reading if that is longer.
const LEAST_READING_GAP: Duration = Duration::from_millis(250);

/// Says that a run's folder holds the logs of a command that finished, so that `--resume` need not start it again.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Receipt {
    /// A hash of the arguments and the gates. Version 0.1.0 hashed the git state too.
    order: u64,
    seconds: f64,
    /// The digest of the project's code when the run started. Whether other code may reuse the run is decided earlier.
    sources: Option<String>,
    /// Of the Python interpreter and its packages.
    versions: Facts,
}

pub(super) fn receipt_path(job: &Job) -> PathBuf {
    job.logs.join(job.id()).with_added_extension("done")
}

pub fn run(command: &Command, job: &Job, progress: &Progress) -> Result<Ended> {
    let out = std::path::absolute(job.logs.join(job.id()))?;
    let launch = Launch { seeds: job.seeds(), out: &out, turn: job.turn };
    let arguments = command.words(&Launch { out: Path::new(""), turn: 0, ..launch });
    let order = xxh3_64(&serde_json::to_vec(&(arguments, job.gates()))?);
    let compute_legacy_order = || {
        let arguments = command.words(&Launch { out: Path::new(""), ..launch });
        xxh3_64(format!("{:?}", (arguments, job.gates(), git::state(&command.folder))).as_bytes())
    };
    let is_resumable = job.saving.folder().is_some();
    let receipt = fs::read(receipt_path(job)).ok().and_then(|bytes| serde_json::from_slice::<Receipt>(&bytes).ok());
    let receipt = receipt.filter(|_| out.exists());
    let is_reusable =
        |receipt: &&Receipt| is_resumable && (receipt.order == order || receipt.order == compute_legacy_order());
    if let Some(receipt) = receipt.as_ref().filter(is_reusable) {
        return collect(&out, job, (Status::Finished, process::tail(&output_path(&out))?), receipt);
    }
    if interrupt::requested() {
        return Ok(Ended { status: Status::Interrupted, ..Ended::default() });
    }
    // The logs of a finished run with other arguments stay until this run has finished too.
    let previous = out.with_added_extension("previous");
    if receipt.is_some() && !previous.exists() {
        fs::rename(&out, &previous).with_context(|| output::cannot_write(&previous))?;
    }
    let mut receipt = Receipt { order, sources: compute_project_digest(&job.trial.spec), ..Receipt::default() };
    let ending = execute(command, &launch, job, progress, &mut receipt)?;
    let ended = collect(&out, job, ending, &receipt)?;
    if is_resumable && ended.status == Status::Finished {
        output::write_file(&receipt_path(job), &serde_json::to_vec(&receipt)?)?;
        if previous.exists() {
            fs::remove_dir_all(&previous).with_context(|| output::cannot_write(&previous))?;
        }
    }
    Ok(ended)
}

/// Beside the run's folder, where it is not taken for a log.
fn output_path(out: &Path) -> PathBuf {
    out.with_added_extension("out")
}

/// How a command ended, and the last that it printed.
type Ending = (Status, String);

/// Fills in the duration and the versions of `receipt`.
fn execute(
    command: &Command,
    launch: &Launch,
    job: &Job,
    progress: &Progress,
    receipt: &mut Receipt,
) -> Result<Ending> {
    let (out, printed) = (launch.out, output_path(launch.out));
    let (arguments, mut variables) = (command.words(launch), command.variables(launch)?);
    let probe = VersionProbe::install(&mut variables)?;
    // A command keeps its own checkpoints, if any, so a run that was cut off begins again.
    job.forget_finishing();
    let cleared = if out.exists() { fs::remove_dir_all(out) } else { Ok(()) };
    cleared.and_then(|()| fs::create_dir_all(out)).with_context(|| output::cannot_write(out))?;
    let started = Instant::now();
    let mut process = Process::start(&arguments, &command.folder, &variables, &printed).inspect_err(|_| {
        // Left behind, these would stand in the way of the corrected command.
        let _ = (fs::remove_file(&printed), fs::remove_dir(out), fs::remove_dir(job.logs));
    })?;
    std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel();
        let watcher = scope.spawn(|| watch(command, out, job, progress, ended));
        let gates_are_decided = || watcher.is_finished().then_some(Status::Finished);
        let status = process.wait(|| job.overtime(started.elapsed().as_secs_f64()).or_else(gates_are_decided))?;
        // Taken first, since being stopped makes a command print things of no interest.
        let ending = (status, process::tail(&printed)?);
        receipt.seconds = started.elapsed().as_secs_f64();
        process.end()?;
        receipt.versions = probe.collect_versions(&arguments[0], &command.folder, &variables);
        Ok(ending)
    })
}

fn collect(out: &Path, job: &Job, (status, output): Ending, receipt: &Receipt) -> Result<Ended> {
    let seconds = receipt.seconds;
    let mut run = match input::sources(out).and_then(|files| read(&files)) {
        Ok(run) => run,
        Err(error) if status == Status::Finished => {
            let status = Status::Failed { reason: privacy::scrub(&format!("no data: {error:#}")) };
            return Ok(Ended { status, output, ..Ended::default() });
        }
        Err(_) => return Ok(Ended { status, output, ..Ended::default() }),
    };
    // The moment at which the gates were seen to be decided is chance, and must not make equal runs differ.
    if let Some(step) = Watch::new(job.gates()).decided_step(&run.series).filter(|_| status == Status::Finished) {
        run.cut_after(step);
    }
    run.findings.extend(unseeded(&run));
    let last_step = run.series.iter().filter_map(|series| series.steps.last().copied()).max().unwrap_or(0);
    run.series.retain(|series| series.name != COMMAND_SECONDS);
    run.series.push(Series { timing: true, ..Series::from_points(COMMAND_SECONDS, [(last_step, seconds)]) });
    run.code.extend(receipt.sources.clone().map(|digest| ("sources".into(), digest)));
    let logged = Some(privacy::logged(&mut run));
    name_apart(&mut run.workers);
    let files = RunFiles { series: run.series, workers: run.workers, ..RunFiles::default() };
    Ok(Ended { status, files, logged, output, seconds, libraries: receipt.versions.clone(), ..Ended::default() })
}

/// Each worker gets a folder in the bundle, though files in different folders of the logs may have named two alike.
fn name_apart(workers: &mut [Worker]) {
    let mut uses = HashMap::new();
    for worker in workers {
        let name = worker.name.replace([':', '\\'], "_");
        let count = *uses.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1);
        worker.name = if count == 1 { name } else { format!("{name} ({count})") };
    }
}

/// Reads the logs now and then. Returns when the stopping gates are decided, or `ended` loses its sender.
fn watch(command: &Command, out: &Path, job: &Job, progress: &Progress, ended: Receiver<()>) {
    let bar = progress.start_run(&job.id(), None);
    let may_stop = !Watch::new(job.gates()).is_empty() || command.stop_once_logged.is_some();
    let is_wanted = may_stop || console::user_attended_stderr();
    let mut gap = if is_wanted { LEAST_READING_GAP } else { Duration::MAX };
    while ended.recv_timeout(gap) == Err(RecvTimeoutError::Timeout) {
        let started = Instant::now();
        // Logs that are absent or unreadable now are judged when the command has ended.
        let files: Vec<Growing> = input::sources(out).unwrap_or_default().into_iter().map(Growing).collect();
        let series = read(&files).map(|run| run.series).unwrap_or_default();
        if Watch::new(job.gates()).decided_step(&series).is_some() || command.has_logged_enough(&series) {
            return;
        }
        bar.show(0, &series);
        gap = (20 * started.elapsed()).max(LEAST_READING_GAP);
    }
}

/// A log that is being written. A table is read up to its last line end, since `-1` may be the start of `-150`.
struct Growing(DiskFile);

impl Source for Growing {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn open(&self) -> io::Result<Box<dyn Stream + '_>> {
        if !self.0.path.extension().is_some_and(|kind| ["csv", "tsv", "txt"].iter().any(|table| kind == *table)) {
            return self.0.open();
        }
        let mut file = fs::File::open(&self.0.path)?;
        let length = find_last_line_end(&mut file)?;
        file.rewind()?;
        Ok(Box::new(file.take(length)))
    }
}

/// The offset after the last newline, found from the end so that a large file is not held in memory.
fn find_last_line_end(file: &mut (impl Read + Seek)) -> io::Result<u64> {
    let mut buffer = [0; 8192];
    let mut end = file.seek(SeekFrom::End(0))?;
    while end > 0 {
        let start = end.saturating_sub(buffer.len() as u64);
        let block = &mut buffer[..(end - start) as usize];
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(block)?;
        if let Some(index) = block.iter().rposition(|&byte| byte == b'\n') {
            return Ok(start + index as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

/// The logs of a run's folder as one run, in which the order in which workers happened to finish plays no part.
fn read(files: &[impl Source]) -> Result<Run> {
    let loaded = aside::run(|| load::load_as_one(files, &Default::default()));
    if let Some(problem) = loaded.errors.first() {
        bail!("{} {}", problem.file, problem.message);
    }
    let mut runs: Vec<Run> = loaded.runs.into_iter().filter(|run| !run.series.is_empty()).collect();
    ensure!(runs.len() < 2, "the logs under {{out}} hold {} trainings; the command must train once", runs.len());
    let Some(mut run) = runs.pop() else {
        let skipped = loaded.skipped.first().map(|problem| format!(" ({} {})", problem.file, problem.message));
        bail!("the command left no points under {{out}}{}", skipped.unwrap_or_default());
    };
    for merged in &mut run.series {
        let parts = run.workers.iter().flat_map(|worker| &worker.series).filter(|part| part.name == merged.name);
        let parts: Vec<&Series> = parts.collect();
        if !parts.is_empty() {
            *merged = merged.in_step_order(parts);
        }
    }
    Ok(run)
}

/// The bundle records the seed that the command was given, which must not hide that its own record has none.
fn unseeded(run: &Run) -> Option<Finding> {
    (run.seeding == Seeding::Unseeded).then(|| Finding {
        code: Code::SeedUnknown,
        runs: vec![run.name.clone()],
        message: format!("{} says that the model had no seed", run.seed_source.as_deref().unwrap_or("its own record")),
        remedy: "Pass the command's seed on to the model.".into(),
    })
}
