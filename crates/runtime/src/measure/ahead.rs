//! Whether steps that run ahead give what they give one at a time. All of it is collective.
//!
//! One step cannot show that. Ops of neighbouring steps may overlap, which is sound only if they declared all that
//! they share.

use crate::measure::accesses;
use crate::measure::compare::Expected;
use crate::measure::rig::{AS_GIVEN, Rig};
use crate::{Error, Fault};

/// Enough for a step with others on both sides, and for memory that rotates among three buffers to come round.
const STEPS: usize = 4;

/// How some steps of the loaded schedule go wrong if they run ahead.
pub(crate) fn fault(rig: &mut Rig) -> Result<Option<Fault>, Error> {
    let steps = row_length(rig);
    if steps < 2 {
        return Ok(None);
    }
    let Some(expected) = expected_after_row(rig, steps)? else { return Ok(None) };
    let fault = match run_row(rig, steps, true)? {
        Some(failure) => Some(failure),
        None => rig.difference(&expected, |_| true, "one step at a time")?,
    };
    Ok(fault.map(|fault| {
        format!(
            "the result is wrong after {steps} steps that run ahead: {fault}. Ops of neighbouring steps share \
             something that they do not declare"
        )
    }))
}

/// How many steps in a row are compared.
pub(super) fn row_length(rig: &Rig) -> usize {
    STEPS.min(rig.step.hooks.longest_batch.unwrap_or(STEPS))
}

/// What the loaded schedule gives in `steps` steps, one at a time. A step that fails when it is repeated gives nothing,
/// and is left for the timing to report.
pub(super) fn expected_after_row(rig: &mut Rig, steps: usize) -> Result<Option<Vec<Expected>>, Error> {
    if run_row(rig, steps, false)?.is_some() {
        return Ok(None);
    }
    let mut outputs = accesses::outputs(rig.step, &rig.step.schedule.choices);
    outputs.extend(accesses::swapped(rig.step));
    let mut expected = Expected::capture(rig.step, &Vec::from_iter(outputs))?;
    expected.iter_mut().for_each(|expected| expected.allow_for_changed_data(steps));
    Ok(Some(expected))
}

/// Runs steps from the program's state, and returns why one failed.
pub(super) fn run_row(rig: &mut Rig, steps: usize, runs_ahead: bool) -> Result<Option<Fault>, Error> {
    rig.start(AS_GIVEN)?;
    for _ in 0..steps {
        rig.step.advance(|_| ())?;
        if !runs_ahead {
            rig.step.complete()?;
        }
    }
    rig.step.complete()?;
    let failure = rig.step.take_failure();
    rig.agree(failure)
}
