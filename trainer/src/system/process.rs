//! Another program, started without a shell in a process group of its own, so that nothing of it outlives the wait.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::Signal;
use shared::run::Status;

use super::group::ProcessGroup;
use super::output::cannot_write;
use super::{interrupt, secrets};

/// How soon a crash or a Ctrl-C is seen.
const GLANCE: Duration = Duration::from_millis(10);
/// What comes before SIGKILL, and how long each may take. Python flushes its logs on SIGINT, but not on SIGTERM.
const REQUESTS: [(Signal, Duration); 2] =
    [(Signal::INT, Duration::from_secs(2)), (Signal::TERM, Duration::from_secs(1))];
const OUTPUT_LINES: usize = 15;
const OUTPUT_BYTES: usize = 8192;
/// More than [`OUTPUT_BYTES`] is read and redacted, so that truncation cannot separate a secret from its name.
const READ_BYTES: u64 = 8 * OUTPUT_BYTES as u64;

/// Changes to the environment. A variable with no value is removed.
pub type Variables = Vec<(String, Option<OsString>)>;

pub struct Process {
    child: Child,
    group: ProcessGroup,
    output_path: PathBuf,
}

impl Process {
    /// All that it prints goes to the file `output`.
    pub fn start(words: &[String], folder: &Path, variables: &Variables, output: &Path) -> Result<Self> {
        let (program, arguments) = words.split_first().context("the command is empty")?;
        let folder = std::path::absolute(folder.join("."))?;
        let printed = File::create(output).with_context(|| cannot_write(output))?;
        // Whether `./train.py` is found from the old folder or the new depends on the system, so it is spelt out.
        let mut command = Command::new(if program.contains('/') { folder.join(program) } else { program.into() });
        command.args(arguments).current_dir(&folder).env("PYTHONUNBUFFERED", "1").process_group(0);
        command.stdin(Stdio::null()).stdout(printed.try_clone()?).stderr(printed);
        for (name, value) in variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let child = command.spawn().with_context(|| format!("cannot start `{program}` in {}", folder.display()))?;
        Ok(Self { group: ProcessGroup::of(&child), child, output_path: output.into() })
    }

    /// Waits until it exits, Ctrl-C is pressed or `reason_to_stop` gives a status. Then call [`Self::end`].
    pub fn wait(&mut self, mut reason_to_stop: impl FnMut() -> Option<Status>) -> Result<Status> {
        loop {
            match self.child.try_wait()? {
                Some(exit) if exit.success() => return Ok(Status::Finished),
                _ if interrupt::requested() => return Ok(Status::Interrupted),
                Some(exit) => return Ok(Status::Failed { reason: format!("crash: the command ended with {exit}") }),
                None => {}
            }
            if let Some(status) = reason_to_stop() {
                return Ok(status);
            }
            std::thread::sleep(GLANCE);
        }
    }

    /// Ends its whole group, and redacts its output file. Workers that it left behind by exiting are killed at once.
    pub fn end(mut self) -> Result<()> {
        let is_running = self.child.try_wait()?.is_none();
        for (signal, grace) in REQUESTS.into_iter().filter(|_| is_running) {
            self.group.send(signal);
            let deadline = Instant::now() + grace;
            // A launcher may be gone before the program that it started has flushed.
            while (self.child.try_wait()?.is_none() || self.group.has_members()) && Instant::now() < deadline {
                std::thread::sleep(GLANCE);
            }
        }
        drop(self.group);
        self.child.wait()?;
        secrets::redact_file(&self.output_path)
    }
}

/// The last lines of an output file, with secrets redacted.
pub fn tail(path: &Path) -> Result<String> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(READ_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(READ_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let text = secrets::redact_text(&console::strip_ansi_codes(&text));
    let text = &text[text.ceil_char_boundary(text.len().saturating_sub(OUTPUT_BYTES))..];
    // A progress bar redraws its line after a carriage return; only the last drawing was left on the screen.
    let lines: Vec<&str> =
        text.lines().filter_map(|line| line.rsplit('\r').find(|part| !part.trim().is_empty())).collect();
    Ok(lines[lines.len().saturating_sub(OUTPUT_LINES)..].join("\n"))
}
