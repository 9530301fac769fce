//! What the user is told on the side.

use khumbu_runtime::Error;

/// Writes a line to stderr. Unlike `eprintln!`, it does not panic if that is full or closed.
#[doc(hidden)]
pub fn say(line: impl std::fmt::Display) {
    use std::io::Write;
    drop(std::io::stderr().write_all(format!("{line}\n").as_bytes()));
}

pub(crate) fn file_error(error: khumbu_store::Error) -> Error {
    match error {
        khumbu_store::Error::Input(cause) => Error::Input(cause),
        other => Error::Failed(other.to_string()),
    }
}
