//! What the tests and benchmarks of several crates share.

mod graphs;
mod machine;
mod one_core;
mod optimum;
pub mod staged;
pub mod timing;

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

pub use graphs::{halo, random_graph, spmv};
pub use machine::Machine;
pub use one_core::OneCore;
pub use optimum::best_order;

/// A path in the public reference data. Says that the test is skipped if `KHUMBU_DATA` is unset.
pub fn data(path: &str) -> Option<PathBuf> {
    use std::io::Write;
    let folder = std::env::var_os("KHUMBU_DATA");
    if folder.is_none() {
        // Written directly, because the test harness hides what a passing test prints.
        let test = std::thread::current().name().unwrap_or("a test").to_owned();
        writeln!(std::io::stderr(), "skipped {test}: set KHUMBU_DATA to the reference data").expect("stderr is open");
    }
    Some(PathBuf::from(folder?).join(path))
}

/// Runs `test`, and fails if it takes more than `seconds`.
pub fn within<R: Send + 'static>(seconds: u64, test: impl FnOnce() -> R + Send + 'static) -> R {
    let (done, result) = mpsc::channel();
    let thread = std::thread::spawn(move || drop(done.send(test())));
    match result.recv_timeout(Duration::from_secs(seconds)) {
        Ok(value) => value,
        Err(RecvTimeoutError::Timeout) => panic!("the test did not end within {seconds} s"),
        Err(RecvTimeoutError::Disconnected) => std::panic::resume_unwind(thread.join().expect_err("it sent nothing")),
    }
}
