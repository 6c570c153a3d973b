//! Lockstep in the browser.
//!
//! This one module runs twice. The `worker` holds the runs: it reads files, calls `shared`'s comparison and draws
//! the charts. The `page` holds the view's state and lays out what the worker sends, so no amount of data can stall it.

mod browser;
mod page;
mod protocol;
mod worker;

fn main() {
    if web_sys::window().is_some() { page::start() } else { worker::start() }
}
