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

/// A path in the public reference data, which is the folder in `KHUMBU_DATA`. If it is not there, this says
/// that the test is skipped.
///
/// # Panics
/// If it is not there and `KHUMBU_REQUIRE_TOOLS` is set.
pub fn data(path: &str) -> Option<PathBuf> {
    use std::io::Write;
    let found = std::env::var_os("KHUMBU_DATA").map(|folder| PathBuf::from(folder).join(path));
    if found.as_ref().is_some_and(|found| found.exists()) {
        return found;
    }
    let advice = format!("set KHUMBU_DATA to reference data that has {path}");
    assert!(std::env::var_os("KHUMBU_REQUIRE_TOOLS").is_none(), "this test lacks its data: {advice}");
    // Written directly, because the test harness hides what a passing test prints.
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    writeln!(std::io::stderr(), "skipped {test}: {advice}").expect("stderr is open");
    None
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
