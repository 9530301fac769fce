//! What a step remembers of the tests of its declarations, from one tuning to the next. It is the same on all ranks.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Error, Step};

/// What is wrong with a schedule. All ranks agree on it, and can go on to another.
pub type Fault = String;

/// Takes the program one step on, without its swaps. An op's failure stays with the step.
pub(crate) type OneStep = fn(&mut Step) -> Result<(), Error>;

/// The tests that a schedule has still to pass. They take the place of the next steps.
#[derive(Clone, Copy)]
pub(crate) enum Tests {
    OfOneStep(OneStep),
    /// Of so many steps that were held back, which it takes with their swaps.
    OfSteps(usize, fn(&mut Step, usize) -> Result<(), Error>),
}

#[derive(Default)]
pub(crate) struct Trust {
    /// Whether a body cannot reach more than it declared.
    pub are_reaches_enforced: bool,
    /// A mistake in the declarations, which makes every schedule unsafe but the declared order.
    pub mistake: Option<Fault>,
    /// The sets of choices whose cuts have given a wrong result, each with how.
    pub wrong_cuts: BTreeMap<Vec<Option<usize>>, Fault>,
    /// Those of the loaded schedule.
    pub tests: Option<Tests>,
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
    pub ops: BTreeSet<usize>,
    pub cuts: BTreeSet<Vec<Option<usize>>>,
}
