//! Running out of memory, as an error of the command and not as a crash.
//!
//! Rust aborts the process when an allocation fails, unless the caller used `try_reserve`. The allocator
//! cannot tell the two apart. So it only notes a failure, and the abort that may follow becomes the error.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const CAUSE: &str = "there is too little memory for this input; make it smaller, or raise the limit on memory";
/// The status of bad input, as for input that is refused for its size beforehand.
const STATUS: i32 = 2;

static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// The system's allocator, which also notes when it fails.
pub(crate) struct Watched;

fn noted(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        HAS_FAILED.store(true, Relaxed);
    }
    block
}

// SAFETY: each call goes to the system's allocator with the same arguments, and its result is returned as it is.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        noted(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        noted(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        noted(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

fn write(descriptor: i32, text: &str) {
    // SAFETY: the length is the text's.
    unsafe { libc::write(descriptor, text.as_ptr().cast(), text.len()) };
}

/// From now on, an abort after a failed allocation ends the process with an error.
pub(crate) fn report_exhaustion(json: bool) {
    let on_stderr = format!("error: {CAUSE}\n");
    let on_stdout = if json { format!("{}\n", serde_json::json!({"error": CAUSE})) } else { String::new() };
    let on_abort = move || {
        // Several threads may run out together, and only the first speaks.
        static HAS_SPOKEN: AtomicBool = AtomicBool::new(false);
        if !HAS_FAILED.load(Relaxed) {
            return;
        }
        if !HAS_SPOKEN.swap(true, Relaxed) {
            write(libc::STDERR_FILENO, &on_stderr);
            write(libc::STDOUT_FILENO, &on_stdout);
        }
        signal_hook::low_level::exit(STATUS);
    };
    // SAFETY: the handler only uses atomics, `write` and `_exit`, which are allowed there.
    drop(unsafe { signal_hook::low_level::register(libc::SIGABRT, on_abort) });
}
