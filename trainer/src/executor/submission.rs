//! The files of one call to `sbatch`, which make it run at most once.
//!
//! `sbatch` may time out, or its caller be killed, after the controller has accepted the job. So each submission has an
//! owner: a symbolic link, whose creation is atomic on NFS too, that holds a job ID. The first of the submitter and the
//! job's own tasks to create it decides the owner. A submitter that gives up claims it with [`REVOKED`], after which
//! the tasks exit without running.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::task;
use crate::system::output;

/// No job has this ID.
pub const REVOKED: u64 = 0;
const PREFIX: &str = "array-";

/// Paths reach it as arguments, so nothing is ever quoted, and `exec` lets signals through.
pub const SCRIPT: &str =
    "#!/bin/sh\nexec \"$1\" work \"$2\" \"$SLURM_ARRAY_TASK_ID\" >>\"$2.$SLURM_ARRAY_TASK_ID.out\" 2>&1\n";

#[derive(Clone)]
pub struct Submission {
    /// The file with a line for each task.
    pub array_path: PathBuf,
}

impl Submission {
    /// Writes the files under a name that no earlier submission in `directory` has.
    pub fn create(directory: &Path, task_lines: &str) -> Result<Self> {
        let stem = format!("{PREFIX}{}", task::key(task_lines));
        let mut paths = (0u32..).map(|attempt| directory.join(format!("{stem}-{attempt}")));
        let submission = Self { array_path: paths.find(|path| !path.exists()).context("too many submissions")? };
        output::write_file(&submission.array_path, task_lines.as_bytes())?;
        output::write_file(&submission.get_script_path(), SCRIPT.as_bytes())?;
        Ok(submission)
    }

    pub fn list(directory: &Path) -> Result<Vec<Self>> {
        let mut submissions = Vec::new();
        for entry in directory.read_dir()? {
            let entry = entry?;
            if entry.file_name().to_str().is_some_and(|name| name.starts_with(PREFIX) && !name.contains('.')) {
                submissions.push(Self { array_path: entry.path() });
            }
        }
        Ok(submissions)
    }

    /// Each submission has its own script, because `squeue` reports a job's script and so identifies the job.
    pub fn get_script_path(&self) -> PathBuf {
        self.array_path.with_added_extension("sh")
    }

    pub fn get_output_path(&self, task_index: usize) -> PathBuf {
        self.array_path.with_added_extension(format!("{task_index}.out"))
    }

    fn get_owner_path(&self) -> PathBuf {
        self.array_path.with_file_name(format!("job-{}", self.array_path.file_name().unwrap_or_default().display()))
    }

    pub fn read_owner(&self) -> Option<u64> {
        self.get_owner_path().read_link().ok()?.to_str()?.parse().ok()
    }

    /// Makes `job_id` the owner unless there is one. Returns the owner.
    pub fn claim(&self, job_id: u64) -> Result<u64> {
        let path = self.get_owner_path();
        match std::os::unix::fs::symlink(job_id.to_string(), &path) {
            Ok(()) => Ok(job_id),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                self.read_owner().with_context(|| format!("{} is not a link to a job ID", path.display()))
            }
            Err(error) => Err(error).with_context(|| output::cannot_write(&path)),
        }
    }

    /// Removes the files of a submission that the controller is known to have refused.
    pub fn remove(self) {
        // A file that remains is revoked by the next command that opens the directory.
        let _ = std::fs::remove_file(self.get_script_path());
        let _ = std::fs::remove_file(self.array_path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_claim_decides_the_owner_of_each_submission() {
        let directory = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| Submission::create(directory.path(), "task\n").unwrap());
        assert_eq!([first.claim(REVOKED).unwrap(), first.claim(7).unwrap()], [REVOKED; 2]);
        assert_eq!([second.claim(8).unwrap(), second.claim(REVOKED).unwrap()], [8; 2]);
        assert_eq!(Submission::list(directory.path()).unwrap().len(), 2);
    }
}
