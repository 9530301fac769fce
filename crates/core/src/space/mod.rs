//! The schedules of a graph on some number of streams. `decisions` generates them.

mod decisions;

use std::sync::Arc;

pub use decisions::{Decision, State};

use crate::{Graph, GraphError, MAX_STREAMS};

/// Every schedule of a graph on a number of streams, once each up to renaming.
#[derive(Clone, Debug)]
pub struct Space {
    graph: Graph,
    streams: usize,
    priorities: bool,
    /// For each choice, the values that may be taken.
    values: Arc<Vec<Vec<usize>>>,
}

impl Space {
    /// The schedules of `graph` that use at most `streams` streams.
    ///
    /// # Errors
    /// Unless `streams` is from 1 to [`MAX_STREAMS`].
    pub fn new(graph: &Graph, streams: usize) -> Result<Self, GraphError> {
        if !(1..=MAX_STREAMS).contains(&streams) {
            return Err(GraphError::new(&[], format!("cannot use {streams} streams: the limit is 1 to {MAX_STREAMS}")));
        }
        let values = graph.choices().iter().map(|choice| (0..choice.values.len()).collect()).collect();
        Ok(Self { graph: graph.clone(), streams, priorities: false, values: Arc::new(values) })
    }

    /// Sets whether streams may differ in priority. Only those of equal priority are interchangeable.
    #[must_use]
    pub fn with_priorities(self, priorities: bool) -> Self {
        Self { priorities, ..self }
    }

    /// Whether streams may differ in priority.
    pub fn has_priorities(&self) -> bool {
        self.priorities
    }

    /// Keeps the values for which `keep(choice, value)` holds, or a choice's first if it holds for none.
    #[must_use]
    pub fn restricted(mut self, keep: impl Fn(usize, usize) -> bool) -> Self {
        for (choice, values) in Arc::make_mut(&mut self.values).iter_mut().enumerate() {
            if values.iter().any(|&value| keep(choice, value)) {
                values.retain(|&value| keep(choice, value));
            } else {
                values.truncate(1);
            }
        }
        self
    }

    /// The indices of the values that a choice may take.
    pub fn values(&self, choice: usize) -> &[usize] {
        &self.values[choice]
    }

    /// The most streams that a schedule uses.
    pub fn streams(&self) -> usize {
        self.streams
    }
}
