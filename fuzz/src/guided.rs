//! The long search: libFuzzer, guided by coverage. Its corpus and the inputs that fail go in a folder.
//!
//! Time is the processor's, where libFuzzer's own limits go by the wall clock, which a busy machine would trip.
#![allow(unsafe_code, reason = "libFuzzer is called through C")]

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::{CString, c_char, c_int};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, process, thread};

use rustix::time::{ClockId, clock_gettime};

const SECONDS_FOR_AN_INPUT: i64 = 10;

static TRIED: AtomicU64 = AtomicU64::new(0);
static ACCEPTED: AtomicU64 = AtomicU64::new(0);
/// The lines that have panicked. Only the first input for each is kept, and the search goes on.
static PANICS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

thread_local!(static TARGET: Cell<Option<&'static dyn Fn(&[u8]) -> bool>> = const { Cell::new(None) });

type Callback = extern "C" fn(*const u8, usize) -> c_int;

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(count: &mut c_int, arguments: &mut *const *const c_char, callback: Callback) -> c_int;
    /// libFuzzer would take `exit` for a fault of the input being tried.
    safe fn _exit(status: c_int) -> !;
}

libfuzzer_sys::fuzz_mutator!(|buffer: &mut [u8], size: usize, most: usize, seed: u32| {
    if !seed.is_multiple_of(3) {
        return libfuzzer_sys::fuzzer_mutate(buffer, size, most);
    }
    let mut mutated = crate::mutation::of(&buffer[..size], seed.into());
    mutated.truncate(most);
    buffer[..mutated.len()].copy_from_slice(&mutated);
    mutated.len()
});

pub fn search(folder: &Path, samples: &[Vec<u8>], accepts: &dyn Fn(&[u8]) -> bool) -> ! {
    let seconds = env::var("FUZZ_SECONDS").ok().and_then(|text| text.parse().ok()).expect("FUZZ_SECONDS is a number");
    fs::create_dir_all(folder.join("corpus")).and_then(|()| env::set_current_dir(folder)).unwrap();
    for (index, sample) in samples.iter().enumerate() {
        fs::write(format!("corpus/sample-{index}"), sample).unwrap();
    }
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if PANICS.lock().unwrap().insert(panic.location().map(ToString::to_string).unwrap_or_default()) {
            print(panic);
        }
    }));
    thread::spawn(move || keep_time(seconds));

    let target = |input: &[u8]| {
        let known = PANICS.lock().unwrap().len();
        let accepted = panic::catch_unwind(AssertUnwindSafe(|| accepts(input))).unwrap_or(false);
        if PANICS.lock().unwrap().len() > known {
            fs::write(format!("panic-{known}"), input).unwrap();
        }
        ACCEPTED.fetch_add(accepted.into(), Relaxed);
        // Refusals come in many kinds, and would crowd the inputs that get further out of the corpus.
        TRIED.fetch_add(1, Relaxed).is_multiple_of(1024) || accepted
    };
    // SAFETY: this function never returns, so what the target borrows lives as long as the process.
    TARGET.set(Some(unsafe { std::mem::transmute::<&dyn Fn(&[u8]) -> bool, &'static dyn Fn(&[u8]) -> bool>(&target) }));
    let longest = format!("-max_len={}", samples.iter().map(Vec::len).fold(2048, usize::max) * 2);
    let arguments = ["fuzz", "corpus", &longest, "-timeout=0", "-reload=0", "-mutate_depth=1"]
        .map(|text| CString::new(text).unwrap());
    let pointers = arguments.each_ref().map(|argument| argument.as_ptr());
    // SAFETY: the count and the strings are those of `arguments`, which outlives the call.
    process::exit(unsafe { LLVMFuzzerRunDriver(&mut (pointers.len() as c_int), &mut pointers.as_ptr(), try_input) })
}

extern "C" fn try_input(bytes: *const u8, length: usize) -> c_int {
    // SAFETY: libFuzzer gives `length` bytes at an address that is never null.
    let input = unsafe { std::slice::from_raw_parts(bytes, length) };
    let may_be_kept = TARGET.get().expect("libFuzzer calls from the searching thread")(input);
    if may_be_kept { 0 } else { -1 }
}

/// Ends the search after `seconds`, or at an input that hangs.
fn keep_time(seconds: i64) {
    let (mut tried, mut since) = (0, 0);
    loop {
        thread::sleep(Duration::from_millis(500));
        let now = clock_gettime(ClockId::ProcessCPUTime).tv_sec;
        if TRIED.load(Relaxed) > tried {
            (tried, since) = (TRIED.load(Relaxed), now);
        }
        let hangs = now - since > SECONDS_FOR_AN_INPUT;
        if hangs || now >= seconds {
            let (accepted, panics) = (ACCEPTED.load(Relaxed), PANICS.lock().unwrap().len());
            eprintln!("{tried} inputs in {now} s: {accepted} accepted, {panics} lines panicked, hung: {hangs}");
            // libFuzzer keeps the input that it was trying when the process aborts.
            if hangs { process::abort() } else { _exit((panics > 0).into()) }
        }
    }
}
