//! What a step remembers of the tests of its declarations, from one tuning to the next. It is the same on all ranks.

use std::collections::{BTreeMap, BTreeSet};

use crate::Error;

/// What is wrong with a schedule. All ranks agree on it, and can go on to another.
pub type Fault = String;

#[derive(Default)]
pub(crate) struct Trust {
    /// Whether a body cannot reach more than it declared.
    pub are_reaches_enforced: bool,
    /// A mistake in the declarations, which makes every schedule unsafe but the declared order.
    pub mistake: Option<Fault>,
    /// The sets of choices whose cuts have given a wrong result, each with how.
    pub wrong_cuts: BTreeMap<Vec<Option<usize>>, Fault>,
    pub passed: Passed,
}

impl Trust {
    pub fn require_no_mistake(&self) -> Result<(), Error> {
        let refuse =
            |mistake| Err(Error::Failed(format!("the step can only run untuned until this is mended: {mistake}")));
        self.mistake.as_ref().map_or(Ok(()), refuse)
    }
}

/// What has passed the tests on a running job's data, since the latest `load` or tuning in a time loop began.
#[derive(Default)]
pub(crate) struct Passed {
    /// How far floats may differ in those tests, if not by the default of their kind.
    pub tolerance: Option<f64>,
    pub is_tuning: bool,
    pub is_original_compared: bool,
    /// How many steps have gone by since a test became due.
    pub attempts: usize,
    /// How many rows of launches have been begun since a test of steps that run together last ended, and how many launches
    /// go by before the next.
    pub rows: u32,
    pub pause: u64,
    pub ops: BTreeSet<usize>,
    pub cuts: BTreeSet<Vec<Option<usize>>>,
}
