//! Tests of what one step cannot show, as it lies between steps: swaps, running ahead, and replay.

use khumbu_core::Candidate;

use crate::execute::serial::plain;
use crate::verify::accesses::{self, Set};
use crate::verify::case::{Case, Wrong};
use crate::verify::finding::Finding;
use crate::verify::rig::{AS_GIVEN, Rig};
use crate::verify::variation::uncut;
use crate::{Error, Fault};

/// Enough for a step with others on both sides, and for memory that rotates among three buffers to come round.
const STEPS: usize = 4;

/// How a `schedule` that gives the result of `case` goes wrong once the buffers have been swapped.
///
/// A callback that keeps a pointer or an array of its own is right in every other step. A comparison of two schedules
/// cannot show that, as both go wrong alike. So the step is run on the same contents, in other memory.
pub(crate) fn after_swaps(
    rig: &mut Rig,
    case: &mut Case,
    buffers: &Set,
    schedule: &Candidate,
) -> Result<Option<Fault>, Error> {
    let culprit = if schedule.is_original() { "The original step" } else { "An op" };
    in_other_memory(rig, case, buffers, culprit, |rig| rig.run(schedule, 1))
}

/// The same for the declared order. Its result may also differ from run to run anyway.
pub(crate) fn declared_order_after_swaps(rig: &mut Rig, case: &mut Case) -> Result<Option<Finding>, Error> {
    let (choices, buffers) = (case.choices.clone(), case.buffers());
    let Some(sentence) = in_other_memory(rig, case, &buffers, "An op", |rig| rig.run_serially(&choices))? else {
        return Ok(None);
    };
    let unrepeatable = case.unrepeatable(rig)?.map(|difference| Finding::Unrepeatable { difference });
    Ok(unrepeatable.or(Some(Finding::IgnoresSwaps { sentence })))
}

fn in_other_memory(
    rig: &mut Rig,
    case: &mut Case,
    buffers: &Set,
    culprit: &str,
    run: impl FnMut(&mut Rig) -> Result<Option<Fault>, Error>,
) -> Result<Option<Fault>, Error> {
    if rig.step.graph().spec().swaps.is_empty() {
        return Ok(None);
    }
    case.is_swapped = true;
    let wrong = case.judge(rig, buffers, "a step before the swap", run);
    case.is_swapped = false;
    Ok(wrong?.map(|wrong| {
        format!(
            "the step goes wrong once its buffers have been swapped: {}. {culprit} keeps to the memory that a \
             buffer had at first. It must ask for that in each call, with `address`, or in Python by taking the array \
             as an argument or from `program[name]`",
            wrong.cause()
        )
    }))
}

/// Runs steps of a schedule with their swaps, and returns why one failed.
fn run_row(rig: &mut Rig, schedule: &Candidate, steps: usize, runs_ahead: bool) -> Result<Option<Fault>, Error> {
    rig.load(schedule)?;
    for _ in 0..steps {
        rig.step.advance(|| ())?;
        if !runs_ahead {
            rig.step.complete()?;
        }
    }
    rig.step.complete()?;
    rig.failure()
}

/// What a schedule gives in a row of steps, one at a time. A step that fails when it is repeated gives nothing, and is left
/// for the timing to report.
fn row(rig: &mut Rig, schedule: &Candidate) -> Result<Option<Case>, Error> {
    let steps = STEPS.min(rig.step.hooks.longest_batch.unwrap_or(STEPS));
    rig.start(AS_GIVEN)?;
    if run_row(rig, schedule, steps, false)?.is_some() {
        return Ok(None);
    }
    let written = accesses::written(rig.step, &rig.order(&schedule.choices));
    let results = rig.snapshot(&accesses::outputs(rig.step, &written) | &accesses::swapped(rig.step))?;
    Ok(Some(Case::new(&uncut(rig.step.graph(), &schedule.choices), AS_GIVEN, steps, results)))
}

/// How a schedule goes wrong if its steps run ahead. Ops of neighbouring steps may then overlap, which is sound only if
/// they declared all that they share.
pub(crate) fn running_ahead(rig: &mut Rig, schedule: &Candidate) -> Result<Option<Fault>, Error> {
    let Some(mut case) = row(rig, schedule)?.filter(|case| case.steps > 1) else { return Ok(None) };
    let steps = case.steps;
    Ok(case.difference(rig, "one step at a time", |rig| run_row(rig, schedule, steps, true))?.map(|fault| {
        format!(
            "the result is wrong after {steps} steps that run ahead: {fault}. Ops of neighbouring steps share \
             something that they do not declare"
        )
    }))
}

/// The same schedule, with the bodies of its ops called in each step.
pub(crate) fn without_replay(rig: &Rig, schedule: &Candidate) -> Candidate {
    let (graph, mut called) = (rig.step.graph(), schedule.clone());
    if let Some(choice) = graph.replay_choice().filter(|_| graph.replays(schedule)) {
        called.choices[choice] = plain(graph, &schedule.choices)[choice];
    }
    called
}

/// How a schedule goes wrong because it replays. A body that counts its calls, or reads a variable that a host op changes,
/// is right in the step that captures it.
pub(crate) fn replaying(rig: &mut Rig, replayed: &Candidate) -> Result<Option<Fault>, Error> {
    let called = without_replay(rig, replayed);
    let Some(mut case) = row(rig, &called)? else { return Ok(None) };
    let steps = case.steps;
    let wrong = case.judge(rig, &case.buffers(), "calling the ops", |rig| {
        // The first step under a schedule calls the bodies, so it is not one of those that are compared.
        let failure = rig.run(replayed, 1)?;
        rig.start(AS_GIVEN)?;
        if failure.is_some() { Ok(failure) } else { run_row(rig, replayed, steps, false) }
    })?;
    match wrong {
        None => Ok(None),
        Some(Wrong::Result(rank, difference)) => Ok(Some(format!(
            "the result is wrong after {steps} replayed steps: on rank {rank}, {difference}. An op that is declared \
             replayable does not enqueue the same work in each step, or not all of it on its own stream"
        ))),
        // The CUDA runtime keeps the error of a failed capture until some op asks `cudaGetLastError`, and only the
        // user's code can reach that runtime. So one more step is run to fail in place of the next trial's.
        Some(failure) => rig.start(AS_GIVEN).and_then(|()| rig.run(&called, 1)).map(|_| Some(failure.cause())),
    }
}
