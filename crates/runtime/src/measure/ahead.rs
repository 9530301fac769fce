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
    let steps = STEPS.min(rig.step.hooks.longest_batch.unwrap_or(STEPS));
    // A step that fails when it is repeated is left for the timing to report.
    if steps < 2 || run(rig, steps, false)?.is_some() {
        return Ok(None);
    }
    let mut outputs = accesses::outputs(rig.step, &rig.step.schedule.choices);
    outputs.extend(accesses::swapped(rig.step));
    let mut expected = Expected::capture(rig.step, &Vec::from_iter(outputs))?;
    expected.iter_mut().for_each(|expected| expected.allow_for_changed_data(steps));

    let fault = match run(rig, steps, true)? {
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

fn run(rig: &mut Rig, steps: usize, runs_ahead: bool) -> Result<Option<Fault>, Error> {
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
