//! A check before each large allocation for a dataset, so that lack of memory is an error and not an abort.

use anyhow::{Result, ensure};

use crate::system::memory::get_available_bytes;

/// Left free for what a run allocates later: its networks, its batches and other threads' stacks.
const MIN_HEADROOM_BYTES: usize = 64 << 20;
const MAX_HEADROOM_BYTES: usize = 256 << 20;

/// Fails unless `byte_count` more bytes can be allocated for `purpose`.
pub fn ensure_available(byte_count: usize, purpose: &str) -> Result<()> {
    let required = byte_count.saturating_add(byte_count.clamp(MIN_HEADROOM_BYTES, MAX_HEADROOM_BYTES));
    // No page of the probe is touched, so it tests the address-space limit and the kernel's overcommit rule.
    let mut probe = Vec::<u8>::new();
    let is_allocatable = probe.try_reserve_exact(required).is_ok();
    // The optimiser may otherwise remove an unused allocation, and assume that it succeeded.
    std::hint::black_box(&mut probe);
    // A control group's limit fails no allocation; the process is killed when it touches the pages.
    ensure!(
        is_allocatable && get_available_bytes().is_none_or(|available| required as u64 <= available),
        "not enough memory for {purpose}: {} MiB more are needed; keep fewer episodes, lower --jobs (each run has its \
         own copy), or raise the memory limit",
        required >> 20
    );
    Ok(())
}
