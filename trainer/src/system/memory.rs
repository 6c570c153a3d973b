//! The cap on this process's memory, so that input which does not fit is refused instead of ending in an abort.

use std::path::Path;

use anyhow::{Result, ensure};
use rustix::process::{Resource, getrlimit};
use shared::run::Run;

const MEGABYTE: u64 = 1_000_000;
/// A loaded point's step, value and wall time.
const LOADED_POINT_BYTES: u64 = 24;
/// The copy of a metric's point that scoring makes, and a quarter more for temporaries.
const SCORED_POINT_BYTES: u64 = 20;
const REMEDY: &str = "keep fewer points with --series or --runs, or raise the limit";

/// The smaller of `ulimit -v` and `ulimit -d`, past which an allocation fails.
fn get_allocation_limit() -> Option<u64> {
    [Resource::As, Resource::Data].into_iter().filter_map(|resource| getrlimit(resource).current).min()
}

/// The smallest limit of this process's control group and those above it, past which the kernel kills it.
fn get_control_group_limit() -> Option<u64> {
    let memberships = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let mut limit_paths = Vec::new();
    for line in memberships.lines() {
        let (root, file_name, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        limit_paths.extend(groups.map(|group| Path::new(root).join(group).join(file_name)));
    }
    limit_paths.iter().filter_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok()).min()
}

/// A limit in bytes, and how much of it is in use.
struct Budget {
    limit: u64,
    used: u64,
}

impl Budget {
    /// That of the limit with the least room left. None without a limit, or where the system does not tell.
    fn measure() -> Option<Self> {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        let read_usage = |field: &str| {
            let value = status.lines().find_map(|line| line.strip_prefix(field))?;
            Some(value.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
        };
        let limits = [(get_allocation_limit(), "VmData:"), (get_control_group_limit(), "VmRSS:")];
        let budgets =
            limits.into_iter().filter_map(|(limit, field)| Some(Self { limit: limit?, used: read_usage(field)? }));
        budgets.min_by_key(Self::get_available)
    }

    fn get_available(&self) -> u64 {
        self.limit.saturating_sub(self.used)
    }
}

/// The bytes left under the tightest limit. None without a limit.
pub fn get_available_bytes() -> Option<u64> {
    Budget::measure().map(|budget| budget.get_available())
}

/// How many more points fit beside what is loaded already.
///
/// None while little is in use: the fixed limits fit one side in 2 GB, and allow for points that share their steps.
pub fn compute_point_quota() -> Option<usize> {
    let budget = Budget::measure().filter(|budget| budget.used > budget.limit / 8)?;
    usize::try_from(budget.get_available() / LOADED_POINT_BYTES).ok()
}

/// Refuses runs that are loaded but leave too little memory to score them.
pub fn ensure_comparison_fits<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Result<()> {
    let Some(budget) = Budget::measure() else { return Ok(()) };
    let longest_lengths = runs.into_iter().filter_map(|run| run.series.iter().map(|series| series.len() as u64).max());
    let required = longest_lengths.sum::<u64>() * SCORED_POINT_BYTES;
    ensure!(
        required <= budget.get_available(),
        "comparing these runs needs {} MB more memory, but {} MB of the limit of {} MB is left; {REMEDY}",
        required.div_ceil(MEGABYTE),
        budget.get_available() / MEGABYTE,
        budget.limit / MEGABYTE
    );
    Ok(())
}

/// Under `ulimit`, turns the abort that follows a failed allocation into a message and `exit_code`.
///
/// The estimates above cover the bulk of the points, and this covers whatever else does not fit. Files are written
/// atomically and child processes end with this one, so exiting at once leaves nothing inconsistent.
pub fn exit_on_allocation_failure(exit_code: u8) {
    let Some(limit) = get_allocation_limit() else { return };
    let message = format!("error: stopped under a memory limit of {} MB; {REMEDY}\n", limit / MEGABYTE);
    let handler = move || {
        let _ = rustix::io::write(std::io::stderr(), message.as_bytes());
        signal_hook::low_level::exit(exit_code.into());
    };
    // SAFETY: the handler calls only write(2) and _exit(2), which are async-signal-safe, and takes no lock.
    #[expect(unsafe_code, reason = "stable Rust has no hook for a failed allocation")]
    let _ = unsafe { signal_hook::low_level::register(signal_hook::consts::SIGABRT, handler) };
}
