//! What can go wrong with a file.

use std::fmt::Display;
use std::path::Path;

/// A file that cannot be used. The message names the file, the line if there is one, and the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input is missing or wrong.
    #[error("{0}")]
    Input(String),
    /// The output could not be written.
    #[error("{0}")]
    Output(String),
}

impl Error {
    pub(crate) fn input(path: &Path, cause: impl Display) -> Self {
        Self::Input(format!("{}: {cause}", path.display()))
    }

    pub(crate) fn at(path: &Path, line: usize, cause: impl Display) -> Self {
        Self::Input(format!("{}:{line}: {cause}", path.display()))
    }

    pub(crate) fn unreadable(path: &Path, cause: &std::io::Error) -> Self {
        Self::Input(format!("cannot read {}: {cause}", path.display()))
    }

    pub(crate) fn unwritable(path: &Path, cause: &std::io::Error) -> Self {
        Self::Output(format!("cannot write {}: {cause}", path.display()))
    }
}
