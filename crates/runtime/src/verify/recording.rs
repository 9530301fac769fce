//! What host ops and messages write in a real step. A dry run puts that back, in place of running them again.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::body::bindings::NUMBER_WAS_ASKED;
use crate::body::grant::Mode;
use crate::execute::serial::Serial;
use crate::memory::elements::Elements;
use crate::memory::patch::Patch;
use crate::verify::accesses;
use crate::{Buffers, Error, Step};

/// By their ops.
pub(crate) type Recording = BTreeMap<usize, Rc<Written>>;

/// What one op has written.
pub(crate) struct Written {
    pub patch: Patch,
    /// Whether it wrote other values than in the step before, with nothing to go by: it reads no buffer, gets no message, and
    /// did not ask for its step's number. It may then read a variable that the caller changes.
    pub varies: bool,
}

impl Written {
    /// Runs an op, which wrote `earlier` in the step before. The inner error is a lack of room. It is not collective.
    pub fn by(
        step: &mut Step,
        serial: &mut Serial,
        op: usize,
        earlier: Option<&Self>,
    ) -> Result<Result<Self, Error>, Error> {
        // A message may arrive as late as its wait.
        let declared = &step.graph().ops()[op];
        let done = Vec::from_iter(declared.posts.iter().copied().chain(declared.wait.is_none().then_some(op)));
        let regions = accesses::changed_by(step, &done);
        let has_input =
            accesses::of(step, op).any(|(_, mode)| mode != Mode::Writes) || accesses::communicates(step, op);
        let before = earlier.filter(|_| !has_input).map(|_| Patch::of(&step.buffers, regions.clone()));
        NUMBER_WAS_ASKED.set(false);
        serial.run(step, op)?;
        let varies = match earlier.zip(before).filter(|_| !NUMBER_WAS_ASKED.get()) {
            Some((earlier, before)) => {
                before.and_then(|before| differs_from_both(&step.buffers, &before, &earlier.patch))
            }
            None => Ok(false),
        };
        Ok(varies.and_then(|varies| Ok(Self { patch: Patch::of(&step.buffers, regions)?, varies })))
    }
}

/// Whether an element differs from both copies. An op need not write all that it declares, and others may write the rest.
fn differs_from_both(buffers: &Buffers, one: &Patch, other: &Patch) -> Result<bool, Error> {
    let others = other.changes(buffers)?;
    let meet = |own: &Elements, other: &Elements| !own.combine(other, |own, other| own && other).is_empty();
    Ok(one.changes(buffers)?.iter().any(|(buffer, own)| others.get(buffer).is_some_and(|other| meet(own, other))))
}
