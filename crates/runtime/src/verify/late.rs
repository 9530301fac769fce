//! Finds work that outlives its op: a buffer that changes after the op has returned, while no op is running.

use std::time::Duration;

use khumbu_core::Kind;

use crate::memory::elements::Regions;
use crate::memory::patch::Patch;
use crate::verify::change;
use crate::verify::rig::Rig;
use crate::verify::{accesses, streams};
use crate::{Buffers, Error, Fault};

/// Buffers are first looked at again after this long, and then at doubling intervals.
const FIRST_PAUSE: Duration = Duration::from_micros(500);
/// Stray work counts as finished once nothing has changed for this long.
const QUIET: Duration = Duration::from_millis(100);
/// Work that still goes on after this many quiet times is not waited for.
const MOST_QUIET_TIMES: usize = 50;
/// Of a larger region only so many elements are watched, so that the cost does not grow with the grid.
const WATCHED: usize = 1 << 15;

/// How long a search for late work waits in all, for one step.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    /// This is divided evenly among the ops.
    shared: Duration,
    /// An op that returned without changing anything is a likely culprit, and gets half of what is left of this.
    for_silent_ops: Duration,
}

impl Patience {
    /// For a schedule that gives no cause for suspicion, while tuning.
    pub const BRIEF: Self = Self { shared: Duration::from_millis(2), for_silent_ops: Duration::from_millis(100) };
    /// For `check`, and to explain a wrong result.
    pub const THOROUGH: Self = Self { shared: Duration::from_millis(40), for_silent_ops: Duration::from_millis(600) };
}

/// An op whose work goes on after it has returned.
pub(crate) struct LateOp {
    pub op: usize,
    pub sentence: String,
}

fn sample(buffers: &Buffers, regions: &Regions) -> Result<Patch, Error> {
    Patch::of(buffers, regions.iter().map(|(&buffer, elements)| (buffer, elements.sample(WATCHED))).collect())
}

/// Watches `regions` for up to `time`. If they change, it waits until they stop, and returns an element that did.
/// It is not collective.
pub(crate) fn watch(buffers: &Buffers, regions: &Regions, time: Duration) -> Result<Option<String>, Error> {
    let before = sample(buffers, regions)?;
    // What a host op has left on a GPU's stream may not even have started.
    if let Some(gpu) = regions.keys().find_map(|&buffer| buffers.storage[buffer].gpu.as_ref()) {
        gpu.synchronize()?;
    }
    let mut waited = Duration::ZERO;
    while waited < time && !regions.is_empty() {
        let pause = waited.max(FIRST_PAUSE).min(time - waited);
        std::thread::sleep(pause);
        waited += pause;
        if let Some((buffer, changed)) = before.changes(buffers)?.pop_first() {
            return settle(buffers, regions).map(|()| Some(buffers.element_in_words(buffer, changed.runs()[0].start)));
        }
    }
    Ok(None)
}

/// Waits until `regions` have not changed for a while.
fn settle(buffers: &Buffers, regions: &Regions) -> Result<(), Error> {
    for _ in 0..MOST_QUIET_TIMES {
        let before = sample(buffers, regions)?;
        std::thread::sleep(QUIET);
        if before.changes(buffers)?.is_empty() {
            break;
        }
    }
    Ok(())
}

/// Runs the ops one at a time, and watches what each of the `suspects` writes for a while
/// after it has returned. Returns the last op whose work outlives it, and why the step failed.
pub(crate) fn search(
    rig: &mut Rig,
    choices: &[Option<usize>],
    suspects: &[usize],
    patience: Patience,
) -> Result<(Option<LateOp>, Option<Fault>), Error> {
    let order = rig.order(&rig.step.graph().without_late_ops(choices));
    // It is the purpose of a post that its work goes on, and other ranks may write where an op communicates.
    let mut watched = suspects.to_vec();
    watched.retain(|&op| {
        let declared = &rig.step.graph().ops()[op];
        matches!(declared.kind, Kind::Device | Kind::Host) && declared.channel.is_none() && !declared.collective
    });
    let share = (patience.shared / watched.len().max(1) as u32).max(FIRST_PAUSE);

    streams::examine(rig.step, suspects);
    let (mut for_silent_ops, mut found) = (patience.for_silent_ops, None);
    let failure = rig.walk(choices, &order, |rig, serial, op| {
        let own = if watched.contains(&op) { accesses::changed_by(rig.step, &[op]) } else { Regions::new() };
        let (before, mut time) = (sample(&rig.step.buffers, &own)?, share);
        rig.run_op(serial, op)?;
        if !own.is_empty() && before.changes(&rig.step.buffers)?.is_empty() {
            for_silent_ops /= 2;
            time += for_silent_ops;
        }
        if let Some(element) = watch(&rig.step.buffers, &own, time)? {
            let sentence = format!(
                "op {:?} returns before its work is done: {element} changed afterwards. An op must wait for what it \
                 hands to a thread, and on a GPU use only its own stream",
                rig.step.graph().label(op)
            );
            found.get_or_insert(LateOp { op, sentence });
        }
        Ok(())
    })?;

    if let Some((op, sentence)) = streams::stray(rig.step, suspects) {
        found = Some(LateOp { op, sentence });
    }
    let op = rig.step.ranks.max(found.as_ref().map_or(-1.0, |late| late.op as f64))?;
    let sentence = rig.agree(found.filter(|late| late.op as f64 == op).map(|late| late.sentence))?;
    Ok((sentence.map(|sentence| LateOp { op: op as usize, sentence }), failure))
}

impl Rig<'_> {
    /// Each buffer that a step changes, whole.
    pub fn changing_regions(&self) -> Regions {
        change::whole(&self.step.buffers, self.changing.iter().copied())
    }

    /// Waits for any work that earlier steps have left running, so that it cannot spoil the next.
    pub fn settle(&mut self) -> Result<(), Error> {
        let regions = self.changing_regions();
        self.step.fatally(|step| settle(&step.buffers, &regions))
    }
}
