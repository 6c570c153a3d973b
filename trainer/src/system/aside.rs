//! Parallel work of its own for a thread that makes runs.

use std::panic::resume_unwind;

/// Runs `work`, and whatever it does in parallel, on threads that take up no other run.
///
/// A thread of the executor's pool takes up another whole run whenever it waits for rayon, so the waiting is left to a
/// plain thread, which uses the global pool.
pub fn run<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| resume_unwind(panic))
}
