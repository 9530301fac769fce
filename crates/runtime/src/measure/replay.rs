//! Whether steps that are replayed give what they give when their bodies are called. All of it is collective.
//!
//! One step cannot show that. A body that counts its calls, or reads a variable that a host op changes, is right in the
//! step that captures it.

use crate::measure::ahead::{expected_after_row, row_length, run_row};
use crate::measure::rig::Rig;
use crate::{Error, Fault};

/// How some steps of the loaded schedule, which has run once, go wrong because it replays.
pub(crate) fn fault(rig: &mut Rig) -> Result<Option<Fault>, Error> {
    let (replayed, graph) = (rig.step.schedule.clone(), rig.step.graph());
    let Some(choice) = graph.replay_choice().filter(|_| !replayed.original) else { return Ok(None) };
    let (mut called, steps) = (replayed.clone(), row_length(rig));
    called.choices[choice] = Some(0);
    rig.step.load(&called)?;
    let expected = expected_after_row(rig, steps)?;
    rig.step.load(&replayed)?;
    let Some(expected) = expected else { return Ok(None) };

    if let Some(failure) = run_row(rig, steps, false)? {
        return Ok(Some(failure));
    }
    let difference = rig.difference(&expected, |_| true, "calling the ops")?;
    Ok(difference.map(|difference| {
        format!(
            "the result is wrong after {steps} replayed steps: {difference}. An op that is declared replayable does \
             not enqueue the same work in each step, or not all of it on its own stream"
        )
    }))
}
