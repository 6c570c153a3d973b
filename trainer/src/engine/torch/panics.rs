//! tch reports libtorch's errors by panicking. This keeps the expected ones from printing as crashes.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use anyhow::{Result, anyhow};

use crate::engine::device::{explain_memory_error, print_error};

thread_local!(static IS_CAUGHT: Cell<bool> = const { Cell::new(false) });

/// Wraps the current panic hook. Call it once.
pub fn install_hook() {
    let default_hook = panic::take_hook();
    panic::set_hook(Box::new(move |info| match info.payload_as_str().and_then(explain_memory_error) {
        _ if IS_CAUGHT.get() => {}
        Some(explanation) => print_error(explanation),
        None => default_hook(info),
    }));
}

/// Runs `operation`, and returns the first line of its panic message, if any, as an error.
pub fn catch_libtorch_error<T>(operation: impl FnOnce() -> T) -> Result<T> {
    let was_caught = IS_CAUGHT.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(operation));
    IS_CAUGHT.set(was_caught);
    result.map_err(|payload| {
        let message = payload.downcast_ref::<String>().map_or("libtorch panicked", String::as_str);
        // tch prints the message with `Debug`, which escapes its line breaks.
        anyhow!("{}", message.replace("\\n", "\n").lines().next().unwrap_or_default())
    })
}
