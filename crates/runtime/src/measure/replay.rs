//! Whether steps that are replayed give what they give when their bodies are called. All of it is collective.
//!
//! One step cannot show that. A body that counts its calls, or reads a variable that a host op changes, is right in the
//! step that captures it.

use khumbu_core::{Graph, Schedule};

use crate::measure::ahead::{expected_after_row, row_length, run_row};
use crate::measure::rig::{AS_GIVEN, Rig};
use crate::{Error, Fault};

/// The same schedule, with the bodies of its ops called in each step.
pub(crate) fn turned_off(graph: &Graph, schedule: &Schedule) -> Schedule {
    let mut called = schedule.clone();
    if let Some(choice) = graph.replay_choice().filter(|_| graph.replays(schedule)) {
        called.choices[choice] = Some(0);
    }
    called
}

/// How some steps of the loaded schedule go wrong because it replays.
pub(crate) fn fault(rig: &mut Rig) -> Result<Option<Fault>, Error> {
    let (replayed, steps) = (rig.step.schedule.clone(), row_length(rig));
    if replayed.original {
        return Ok(None);
    }
    let called = turned_off(rig.step.graph(), &replayed);
    rig.step.load(&called)?;
    let expected = expected_after_row(rig, steps)?;
    rig.step.load(&replayed)?;
    let Some(expected) = expected else { return Ok(None) };

    // The first step under a schedule calls the bodies, so it is not one of those that are compared.
    let failure = match rig.run(AS_GIVEN)? {
        None => run_row(rig, steps, false)?,
        failure => failure,
    };
    if failure.is_some() {
        // The CUDA runtime keeps the error of a failed capture until some op asks `cudaGetLastError`, and only the
        // user's code can reach that runtime. So one more step is run to fail in place of the next trial's.
        rig.step.load(&called)?;
        rig.run(AS_GIVEN)?;
        rig.step.load(&replayed)?;
        return Ok(failure);
    }
    let difference = rig.difference(&expected, |_| true, "calling the ops")?;
    Ok(difference.map(|difference| {
        format!(
            "the result is wrong after {steps} replayed steps: {difference}. An op that is declared replayable does \
             not enqueue the same work in each step, or not all of it on its own stream"
        )
    }))
}
