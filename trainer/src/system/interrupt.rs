//! Ctrl-C and SIGTERM. The first asks every run to stop and keep its work; a later one ends the process at once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::group;

/// The shell's code for a command that Ctrl-C ended.
pub const EXIT_CODE: u8 = 130;

/// A wrapper that passes on what the terminal already sent makes one key press arrive twice.
const ECHO: Duration = Duration::from_secs(1);

static REQUESTED: AtomicBool = AtomicBool::new(false);

/// A closed terminal counts as Ctrl-C, except under `nohup`.
pub fn listen() -> Result<()> {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let is_under_nohup = ignored.is_some_and(|mask| mask >> (SIGHUP - 1) & 1 == 1);
    if is_under_nohup { listen_but_for_hang_up() } else { listen_for(&[SIGINT, SIGTERM, SIGHUP]) }
}

/// For a process whose runs are elsewhere, and should outlive a dropped connection.
pub fn listen_but_for_hang_up() -> Result<()> {
    listen_for(&[SIGINT, SIGTERM])
}

fn listen_for(signals: &[i32]) -> Result<()> {
    let mut signals = signal_hook::iterator::Signals::new(signals)?;
    std::thread::spawn(move || {
        let mut first = None;
        for _ in signals.forever() {
            request();
            if first.get_or_insert_with(Instant::now).elapsed() > ECHO {
                group::kill_all();
                std::process::exit(EXIT_CODE.into());
            }
        }
    });
    Ok(())
}

/// Asks every run to stop, as Ctrl-C does.
pub fn request() {
    REQUESTED.store(true, Ordering::Relaxed);
}

pub fn requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}
