//! Seeing a batch of runs through Slurm's queue.
//!
//! Results come from files, since Slurm soon forgets a finished job. The queue only tells which tasks will bring none.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::time::{Duration, Instant};

use anyhow::Result;
use shared::run::Status;
use shared::text::{count, list, printable};

use super::slurm::Cluster;
use super::slurm_client::{Place, Queue, count_active_tasks, has_ended, is_mishap, is_submit_limit, is_transient};
use super::submission::Submission;
use super::task;
use crate::system::{interrupt, message, process};
use crate::trial::{Ended, Job, Progress};

/// The queue is asked after a tenth of the time waited so far, within these bounds.
const QUEUE_GAP: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(20)];
const GLANCE: Duration = Duration::from_millis(100);
/// NFS may show a new file a minute after another machine wrote it.
const FILE_LAG: Duration = Duration::from_secs(90);
/// How often a task is submitted before a failing node or pre-emption counts as its failure.
const MOST_SUBMISSIONS: u32 = 10;
/// Stands for the state of a task that Slurm no longer lists.
const GONE: &str = "gone from the queue";

type Take<'a> = &'a dyn Fn(usize, Ended) -> Result<()>;

/// A run that has no result yet.
struct Awaited {
    key: String,
    /// None until it is submitted.
    place: Option<(Place, Submission)>,
    submissions: u32,
    seen_ended: Option<Instant>,
}

struct Batch<'a> {
    cluster: &'a Cluster,
    jobs: &'a [Job<'a>],
    progress: &'a Progress,
    take: Take<'a>,
    /// By index among the jobs.
    awaited: BTreeMap<usize, Awaited>,
    /// An answer of the queue from before this may lack our tasks.
    submitted_at: Instant,
    /// The cluster's limit at first, and less if the site lets one user queue fewer.
    largest_array: usize,
    /// A submission whose `sbatch` failed although the controller may have accepted it, with its jobs' indices.
    unconfirmed: Option<(Submission, Vec<usize>)>,
    last_warning: String,
    /// The reasons for pending that have been printed.
    reported_reasons: HashSet<String>,
}

pub fn run(cluster: &Cluster, jobs: &[Job], progress: &Progress, take: Take) -> Result<()> {
    let awaited =
        |job| Ok(Awaited { key: task::key(&task::line(job)?), place: None, submissions: 0, seen_ended: None });
    let awaited = jobs.iter().map(awaited).collect::<Result<Vec<_>>>()?.into_iter().enumerate().collect();
    let (submitted_at, last_warning) = (Instant::now(), String::new());
    let mut batch = Batch {
        cluster,
        jobs,
        progress,
        take,
        awaited,
        submitted_at,
        largest_array: cluster.largest_array,
        unconfirmed: None,
        last_warning,
        reported_reasons: HashSet::new(),
    };
    let result = batch.see_through();
    if result.is_ok() {
        cluster.mark_collected();
    } else if batch.awaited.len() < jobs.len() {
        cluster.keep_results();
    }
    result
}

impl Batch<'_> {
    fn see_through(&mut self) -> Result<()> {
        let (mut started, mut is_cancelled) = (Instant::now(), false);
        let mut has_adopted = false;
        self.collect()?;
        let mut asked: Option<Instant> = None;
        while !self.awaited.is_empty() {
            if interrupt::requested() && !is_cancelled {
                self.cluster.cancel()?;
                (started, is_cancelled) = (Instant::now(), true);
                self.submitted_at = started;
            }
            let gap = (started.elapsed() / 10).clamp(QUEUE_GAP[0], QUEUE_GAP[1]);
            if asked.is_none_or(|asked| asked.elapsed() >= gap) {
                let since = asked.map_or(self.submitted_at, |asked| self.submitted_at.max(asked + gap / 2));
                asked = Some(Instant::now());
                match self.cluster.queue(since) {
                    Ok(queue) => {
                        if !std::mem::replace(&mut has_adopted, true) {
                            self.adopt(&queue)?;
                        }
                        self.attend(&queue, is_cancelled)?;
                    }
                    Err(error) if is_cancelled => return Err(error),
                    // The tasks go on while a controller restarts.
                    Err(error) => self.warn(format!("{error:#}; still waiting")),
                }
                self.collect()?;
            } else if gap < QUEUE_GAP[1] / 10 {
                self.collect()?;
            }
            std::thread::sleep(GLANCE);
        }
        Ok(())
    }

    fn warn(&mut self, warning: String) {
        if warning != self.last_warning {
            self.progress.aside(|| message::warn(&warning));
            self.last_warning = warning;
        }
    }

    /// Takes over the tasks that an earlier command left waiting or running.
    fn adopt(&mut self, queue: &Queue) -> Result<()> {
        let is_alive = |place: &Place| queue.get(place).is_some_and(|task| !has_ended(&task.state));
        let ids: HashSet<u64> = queue.keys().filter(|place| is_alive(place)).map(|place| place.0).collect();
        let mut alive = HashMap::new();
        for submission in Submission::list(&self.cluster.folder)? {
            let Some(id) = submission.read_owner().filter(|id| ids.contains(id)) else { continue };
            let lines = std::fs::read_to_string(&submission.array_path).unwrap_or_default();
            let tasks = lines.lines().enumerate().filter(|&(index, _)| is_alive(&(id, index)));
            alive.extend(tasks.map(|(index, line)| (task::key(line), ((id, index), submission.clone()))));
        }
        self.awaited.values_mut().for_each(|awaited| awaited.place = alive.remove(&awaited.key));
        let adopted = self.awaited.values().filter(|awaited| awaited.place.is_some()).count();
        if adopted > 0 {
            self.progress.aside(|| eprintln!("Waiting for {} that Slurm has already.", count(adopted, "task")));
        }
        Ok(())
    }

    /// Hands on every result that has arrived.
    fn collect(&mut self) -> Result<()> {
        let files = task::results_folder(&self.cluster.folder).read_dir()?;
        let names: HashSet<OsString> = files.flatten().map(|file| file.file_name()).collect();
        let done = self.awaited.iter().filter(|(_, awaited)| names.contains(&OsString::from(&awaited.key)));
        for index in done.map(|(&index, _)| index).collect::<Vec<_>>() {
            (self.take)(index, task::read_result(&self.cluster.folder, &self.awaited[&index].key)?)?;
            self.awaited.remove(&index);
        }
        Ok(())
    }

    /// Updates the progress line, and prints each reason for pending when it first appears.
    fn report_queue(&mut self, queue: &Queue) {
        let running_count = queue.values().filter(|task| task.state == "RUNNING").count();
        let waiting_count = count_active_tasks(queue) - running_count;
        let mut pending_counts = BTreeMap::<&str, usize>::new();
        for task in self.awaited.values().filter_map(|awaited| queue.get(&awaited.place.as_ref()?.0)) {
            if task.state == "PENDING" && task.reason != "None" {
                *pending_counts.entry(&task.reason).or_default() += 1;
            }
        }
        let reasons =
            if pending_counts.is_empty() { String::new() } else { format!(" ({})", list(pending_counts.keys())) };
        self.progress
            .remark(format!("; on Slurm {running_count} running and {waiting_count} waiting{}", printable(&reasons)));
        for (reason, task_count) in pending_counts {
            if self.reported_reasons.insert(reason.into()) {
                let tasks = count(task_count, "task");
                self.progress.aside(|| eprintln!("Slurm has {tasks} pending: {}.", printable(reason)));
            }
        }
    }

    /// Gives up the tasks that ended without a result, and submits those that are in no array.
    fn attend(&mut self, queue: &Queue, is_cancelled: bool) -> Result<()> {
        self.report_queue(queue);
        // After the queue was asked, so that a task that it calls ended has written all that it will.
        self.collect()?;
        let mut lost = Vec::new();
        for (&index, awaited) in &mut self.awaited {
            let state =
                awaited.place.as_ref().map(|(place, _)| queue.get(place).map_or(GONE, |task| task.state.as_str()));
            match state {
                None if is_cancelled => lost.push((index, GONE)),
                Some(state) if state == GONE || has_ended(state) => {
                    let patience = if state == "COMPLETED" { FILE_LAG } else { QUEUE_GAP[0] };
                    if is_mishap(state) && !is_cancelled && awaited.submissions < MOST_SUBMISSIONS {
                        (awaited.place, awaited.seen_ended) = (None, None);
                    } else if awaited.seen_ended.get_or_insert_with(Instant::now).elapsed() >= patience {
                        lost.push((index, state));
                    }
                }
                _ => awaited.seen_ended = None,
            }
        }
        lost.into_iter().try_for_each(|(index, state)| self.give_up(index, state, is_cancelled))?;
        if is_cancelled { Ok(()) } else { self.submit(count_active_tasks(queue) > 0) }
    }

    /// The run keeps what it had logged, and its checkpoint.
    fn give_up(&mut self, index: usize, state: &str, is_cancelled: bool) -> Result<()> {
        let (job, Some(Awaited { key, place, .. })) = (&self.jobs[index], self.awaited.remove(&index)) else {
            return Ok(());
        };
        let printed = place.and_then(|((_, index), submission)| process::tail(&submission.get_output_path(index)).ok());
        let remedy = match state {
            "TIMEOUT" => "; raise --time",
            "OUT_OF_MEMORY" => "; raise --memory",
            "FAILED" if printed.is_none() => "; the nodes must see this folder, under the same path",
            _ => "",
        };
        let reason = format!("crash: its Slurm task ended early ({state}){remedy}");
        let mut ended = task::read_stopped(&self.cluster.folder, &key).unwrap_or_default();
        ended.status = if is_cancelled { Status::Interrupted } else { Status::Failed { reason } };
        ended.output += &printed.unwrap_or_default();
        if ended.files.attachments.is_empty() {
            ended.state_beside = job.saving.folder().is_some_and(|folder| folder.has(&job.id()));
        }
        (self.take)(index, ended)
    }

    /// Submits the runs that have no task. `any_queued` says whether this command has active tasks.
    fn submit(&mut self, mut any_queued: bool) -> Result<()> {
        if let Some((submission, indices)) = self.unconfirmed.take() {
            match self.cluster.resolve_submission(&submission) {
                Ok(Some(job_id)) => {
                    self.record_submission(job_id, &submission, &indices);
                    any_queued = true;
                }
                Ok(None) => {}
                Err(error) => {
                    self.warn(format!("{error:#}; still waiting"));
                    self.unconfirmed = Some((submission, indices));
                    return Ok(());
                }
            }
        }
        let unplaced = self.awaited.iter().filter(|(_, awaited)| awaited.place.is_none());
        let unplaced: Vec<usize> = unplaced.map(|(&index, _)| index).collect();
        for indices in unplaced.chunks(self.largest_array).take_while(|_| !interrupt::requested()) {
            let jobs: Vec<&Job> = indices.iter().map(|&index| &self.jobs[index]).collect();
            let lines: String = jobs.iter().map(|job| Ok(task::line(job)? + "\n")).collect::<Result<_>>()?;
            let submission = Submission::create(&self.cluster.folder, &lines)?;
            match self.cluster.submit(&submission, jobs.len(), task::encode_secrets(&jobs)?) {
                Ok(job_id) => self.record_submission(job_id, &submission, indices),
                Err(error) => return self.handle_submit_error(error, submission, indices, any_queued),
            }
            any_queued = true;
        }
        Ok(())
    }

    fn record_submission(&mut self, job_id: u64, submission: &Submission, indices: &[usize]) {
        self.submitted_at = Instant::now();
        self.progress.aside(|| eprintln!("Submitted Slurm job {job_id} with {}.", count(indices.len(), "task")));
        for (task_index, index) in indices.iter().enumerate() {
            self.awaited.entry(*index).and_modify(|awaited| {
                awaited.place = Some(((job_id, task_index), submission.clone()));
                awaited.submissions += 1;
            });
        }
    }

    /// Returns `error` if submitting again cannot succeed.
    fn handle_submit_error(
        &mut self,
        error: anyhow::Error,
        submission: Submission,
        indices: &[usize],
        any_queued: bool,
    ) -> Result<()> {
        if is_submit_limit(&error) {
            submission.remove();
            if any_queued {
                self.warn(format!("{error:#}; trying again as tasks end"));
            } else if indices.len() > 1 {
                // The limits count each task of an array.
                self.largest_array = indices.len() / 2;
            } else {
                // Other jobs of the user or the group fill the limit, which therefore says nothing of the array size.
                self.largest_array = self.cluster.largest_array;
                self.warn(format!("{error:#}; trying again as other jobs end"));
            }
            return Ok(());
        }
        // A site's submit plugin words its own limit as it likes, so a refusal is final only while we have no tasks.
        if !(is_transient(&error) || any_queued) {
            return Err(error);
        }
        self.warn(format!("{error:#}; trying again"));
        self.unconfirmed = Some((submission, indices.into()));
        Ok(())
    }
}
