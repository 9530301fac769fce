//! Timing steps on all ranks together. All of it is collective.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use khumbu_core::{Action, Interval, Profile};

use crate::device::kernels::Habit;
use crate::{Error, Fault, Step, lock};

/// The slowest rank's `seconds`, or a fault on any.
fn conclude(step: &mut Step, seconds: f64) -> Result<Result<f64, Fault>, Error> {
    let failure = step.take_failure();
    let slowest = step.ranks.max(if failure.is_some() { f64::INFINITY } else { seconds })?;
    if slowest.is_finite() {
        return Ok(Ok(slowest));
    }
    Ok(Err(step.ranks.first_complaint(failure)?.unwrap_or_default()))
}

/// Waits for all earlier work, and then for all ranks, so that timed steps can begin.
pub fn meet(step: &mut Step) -> Result<(), Error> {
    step.complete()?;
    step.fatally(|step| step.device.admit_host())?;
    step.ranks.barrier()
}

/// Runs a batch of `steps` from a barrier, and returns the slowest rank's seconds a step. A step that
/// [ends early](Step::ended_early) also ends the batch.
pub fn time(step: &mut Step, steps: usize) -> Result<Result<f64, Fault>, Error> {
    Ok(time_counted(step, steps)?.0)
}

/// The same, with the number of steps that it took.
pub(crate) fn time_counted(step: &mut Step, steps: usize) -> Result<(Result<f64, Fault>, usize), Error> {
    meet(step)?;
    let start = Instant::now();
    // Only a program that is declared to run ahead has its addresses kept for several steps.
    let is_one_at_a_time = !step.graph().spec().run_ahead;
    let mut taken = 0;
    while taken == 0 || taken < steps && !step.ended_early {
        taken += 1;
        step.advance(|| ())?;
        if is_one_at_a_time {
            step.complete()?;
        }
    }
    step.complete()?;
    step.await_original()?;
    Ok((conclude(step, start.elapsed().as_secs_f64().max(1e-9) / taken as f64)?, taken))
}

/// Runs one step from a barrier, and returns the slowest rank's seconds, and on rank 0 each rank's profile.
/// If steps run ahead, it is of one pass, with the late ops of the step before if that is still under way.
/// The original step has no actions to time, and so no profiles. Nor have steps that run together, as most of their work is
/// done before their actions.
pub fn profile(step: &mut Step) -> Result<Result<(f64, Vec<Profile>), Fault>, Error> {
    if step.schedule.is_original() || step.cuts.batch.is_some() {
        return Ok(time(step, 1)?.map(|seconds| (seconds, Vec::new())));
    }
    let mut marks = Vec::with_capacity(step.schedule.actions.len() + 1);
    step.await_device()?;
    step.kernels.ops.iter().for_each(|op| *lock(&op.ran) = None);
    step.fatally(|step| step.device.admit_host().and_then(|()| step.device.prepare_clock(&step.schedule)))?;
    step.kernels.profiling.store(true, Relaxed);
    step.ranks.barrier()?;
    step.fatally(|step| step.device.start_clock())?;
    marks.push(Instant::now());
    step.advance(|| marks.push(Instant::now()))?;
    step.await_device()?;
    step.kernels.profiling.store(false, Relaxed);
    step.fatally(|step| step.device.read_clock())?;
    let interval = |start: Instant, end: Instant| Interval {
        start: (start - marks[0]).as_secs_f64(),
        end: (end - marks[0]).as_secs_f64(),
    };
    let ran = |action: &Action| action.stream().and(*lock(&step.kernels.ops[action.op()?].ran));
    let mut profile = Profile::default();
    profile.host = marks.windows(2).map(|pair| interval(pair[0], pair[1])).collect();
    profile.device =
        step.schedule.actions.iter().map(|action| ran(action).map(|(start, end)| interval(start, end))).collect();
    profile.cores = step.device.cores();
    let sleeps = |action: &Action| action.op().is_some_and(|op| step.kernels.ops[op].habit() == Habit::Blocks);
    profile.sleeping =
        (0..step.schedule.actions.len()).filter(|&index| sleeps(&step.schedule.actions[index])).collect();
    let seconds = profile.seconds().max(1e-9);
    step.complete()?;
    let all = step.ranks.collect(&serde_json::to_string(&profile).expect("plain data"))?;
    let all = all.iter().filter_map(|profile| serde_json::from_str(profile).ok()).collect();
    Ok(conclude(step, seconds)?.map(|seconds| (seconds, all)))
}
