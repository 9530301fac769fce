//! Whether callbacks follow the buffers that are swapped after each step. All of it is collective.
//!
//! A callback that keeps a pointer or an array of its own is right in every other step. A comparison of two schedules
//! cannot show that, as both go wrong alike. So one step is run twice on the same contents, in different memory.

use crate::measure::accesses;
use crate::measure::compare::Expected;
use crate::measure::rig::{Rig, Snapshots};
use crate::{Error, Fault};

/// Whether any rank swaps buffers.
pub(crate) fn are_declared(rig: &Rig) -> Result<bool, Error> {
    rig.anywhere(!rig.step.hooks.swaps.pairs.is_empty())
}

/// How a step of the loaded schedule, from the state with `changes`, goes wrong once the buffers have been swapped.
/// A step that fails in any case gives nothing, and is left for the other checks to report.
pub(crate) fn fault(rig: &mut Rig, changes: &Snapshots) -> Result<Option<Fault>, Error> {
    if !are_declared(rig)? || rig.run(changes)?.is_some() {
        return Ok(None);
    }
    let outputs = &accesses::outputs(rig.step, &rig.step.schedule.choices) | &accesses::swapped(rig.step);
    let expected = Expected::capture(rig.step, &Vec::from_iter(outputs))?;

    rig.start(changes)?;
    rig.swap_memory()?;
    let fault = match rig.advance()? {
        Some(failure) => Some(failure),
        None => rig.difference(&expected, |_| true, "a step before the swap")?,
    };
    rig.reset()?;
    let culprit = if rig.step.schedule.original { "The original step" } else { "An op" };
    Ok(fault.map(|fault| {
        format!(
            "the step goes wrong once its buffers have been swapped: {fault}. {culprit} keeps to the memory that a \
             buffer had at first. It must ask for that in each call, with `address`, or in Python by taking the array \
             as an argument or from `program[name]`"
        )
    }))
}
