//! A schedule as a file holds it.

use std::path::Path;

use khumbu_core::{Candidate, Graph, Measurement, NamedSchedule};

use crate::Error;

/// A schedule from a file, not yet checked against a graph.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// The line on which it begins.
    pub line: usize,
    /// The schedule.
    pub schedule: NamedSchedule,
    /// Its time, if the file has one.
    pub measurement: Option<Measurement>,
}

impl Entry {
    /// The schedule for `graph`. `path` is the file that the entry came from.
    ///
    /// # Errors
    /// If it is not legal there.
    pub fn resolve(&self, graph: &Graph, path: &Path) -> Result<Candidate, Error> {
        graph.resolve(&self.schedule).map_err(|cause| {
            Error::at(path, self.line, format!("the schedule does not fit graph {:?}: {cause}", graph.spec().name))
        })
    }
}
