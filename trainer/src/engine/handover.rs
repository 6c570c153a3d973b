//! Passing a command line on to `trainer-torch`.
//!
//! Loading libtorch takes as long as a whole fused run, so only that binary links it.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, anyhow, ensure};

use super::choice::{Torch, TorchAccess};

/// Tells `trainer-torch` which sources the `trainer` that called it was built from.
const CALLER: &str = "LOCKSTEP_CALLER";
pub const SOURCES: &str = env!("LOCKSTEP_SOURCES");

fn sibling() -> Option<PathBuf> {
    Some(std::env::current_exe().ok()?.with_file_name("trainer-torch")).filter(|path| path.is_file())
}

/// `linked` is the engine, if this binary has it.
pub fn access(linked: Option<Torch>) -> Result<TorchAccess> {
    let Some(torch) = linked else { return Ok(sibling().map_or(TorchAccess::Absent, |_| TorchAccess::Sibling)) };
    // A stale sibling would train the old code, and call the change harmless.
    let same_sources = std::env::var_os(CALLER).is_none_or(|caller| caller == SOURCES);
    ensure!(same_sources, "`trainer-torch` was built from other sources than `trainer`; run `./x build`");
    Ok(TorchAccess::Linked(torch))
}

/// Replaces this process, so it returns only why it could not.
pub fn to_torch() -> anyhow::Error {
    let path = sibling().unwrap_or_default();
    let mut command = Command::new(&path);
    command.arg0("trainer").args(std::env::args_os().skip(1)).env(CALLER, SOURCES);
    if std::env::var_os("CUDA_DEVICE_MAX_CONNECTIONS").is_none() {
        // Streams that share one of CUDA's 8 default hardware queues wait for each other. 32 is the maximum.
        command.env("CUDA_DEVICE_MAX_CONNECTIONS", "32");
    }
    anyhow!("cannot start {}: {}", path.display(), command.exec())
}
