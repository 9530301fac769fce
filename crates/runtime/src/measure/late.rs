//! Finds work that outlives its op: a buffer that changes after the op has returned, while no op is running.

use std::time::Duration;

use khumbu_core::Kind;

use crate::measure::rig::{Rig, Snapshots, snapshots};
use crate::measure::{accesses, streams};
use crate::memory::buffer::Area;
use crate::{Buffers, Error, Fault};

/// Buffers are first looked at again after this long, and then at doubling intervals.
const FIRST_LOOK: Duration = Duration::from_micros(500);
/// Stray work counts as finished once nothing has changed for this long.
pub(crate) const QUIET: Duration = Duration::from_millis(100);
/// Work that still goes on after this many quiet times is not waited for.
const MOST_QUIET_TIMES: usize = 50;

/// How long a search for late work waits in all, for one step.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    /// This is divided evenly among the ops.
    shared: Duration,
    /// An op that returned without changing anything is a likely culprit, and gets half of what is left of this.
    for_silent_ops: Duration,
    /// Short work may finish before this thread gets to look, on a busy machine. So this many brief searches follow.
    repeats: usize,
}

impl Patience {
    /// For a schedule that gives no cause for suspicion, while tuning.
    pub const BRIEF: Self =
        Self { shared: Duration::from_millis(2), for_silent_ops: Duration::from_millis(100), repeats: 0 };
    /// For `check`, and to explain a wrong result.
    pub const THOROUGH: Self =
        Self { shared: Duration::from_millis(150), for_silent_ops: Duration::from_millis(600), repeats: 3 };
}

/// An op whose work goes on after it has returned.
pub(crate) struct LateOp {
    pub op: usize,
    pub sentence: String,
}

/// What a search found.
pub(crate) struct Search {
    pub late: Option<LateOp>,
    /// Why the step failed, if it did.
    pub failure: Option<Fault>,
}

/// The first element within `areas` that no longer holds what it did `before`, with its buffer.
fn first_change(buffers: &Buffers, areas: &[Area], before: &Snapshots) -> Result<Option<(usize, usize)>, Error> {
    for (&buffer, before) in before {
        let (now, size) = (&buffers.storage[buffer], buffers.areas[buffer].element);
        if let Some(element) = before.first_change(now, size, |element| accesses::hold(areas, buffer, element))? {
            return Ok(Some((buffer, element)));
        }
    }
    Ok(None)
}

fn contents_of(buffers: &Buffers, areas: &[Area]) -> Result<Snapshots, Error> {
    snapshots(buffers, std::collections::BTreeSet::from_iter(areas.iter().map(|area| area.buffer as usize)))
}

/// Watches `areas` for up to `time`. If they change, it waits until they stop, and returns the first element that did.
pub(crate) fn watch(buffers: &Buffers, areas: &[Area], time: Duration) -> Result<Option<(usize, usize)>, Error> {
    let before = contents_of(buffers, areas)?;
    // What a host op has left on a GPU's stream may not even have started.
    if let Some(gpu) = areas.iter().find_map(|area| buffers.storage[area.buffer as usize].gpu.as_ref()) {
        gpu.synchronize()?;
    }
    let mut waited = Duration::ZERO;
    while waited < time && !areas.is_empty() {
        let pause = waited.max(FIRST_LOOK).min(time - waited);
        std::thread::sleep(pause);
        waited += pause;
        if let Some(change) = first_change(buffers, areas, &before)? {
            return settle(buffers, areas).map(|()| Some(change));
        }
    }
    Ok(None)
}

/// Waits until `areas` have not changed for a while.
pub(crate) fn settle(buffers: &Buffers, areas: &[Area]) -> Result<(), Error> {
    for _ in 0..MOST_QUIET_TIMES {
        let before = contents_of(buffers, areas)?;
        std::thread::sleep(QUIET);
        if first_change(buffers, areas, &before)?.is_none() {
            break;
        }
    }
    Ok(())
}

/// Collective: runs the ops one at a time from the state with `changes`, and watches what each of the `suspects`
/// writes for a while after it has returned.
pub(crate) fn search(
    rig: &mut Rig,
    changes: &Snapshots,
    choices: &[Option<usize>],
    suspects: &[usize],
    patience: Patience,
) -> Result<Search, Error> {
    let mut found = search_once(rig, changes, choices, suspects, patience)?;
    for _ in 0..patience.repeats {
        if found.late.is_none() && found.failure.is_none() {
            found = search_once(rig, changes, choices, suspects, Patience::BRIEF)?;
        }
    }
    Ok(found)
}

fn search_once(
    rig: &mut Rig,
    changes: &Snapshots,
    choices: &[Option<usize>],
    suspects: &[usize],
    patience: Patience,
) -> Result<Search, Error> {
    let graph = rig.step.graph().clone();
    let order = graph.dag(&graph.without_late_ops(choices)).ops().to_vec();
    // It is the purpose of a post that its work goes on, and other ranks may write where an op communicates.
    let is_watched = |op: usize| {
        let declared = &graph.ops()[op];
        let communicates = declared.channel.is_some() || declared.collective;
        suspects.contains(&op) && matches!(declared.kind, Kind::Device | Kind::Host) && !communicates
    };
    let areas_of = |&op: &usize| if is_watched(op) { accesses::changed_by(rig.step, op) } else { Vec::new() };
    let mut areas = Vec::from_iter(order.iter().map(areas_of));
    let share = patience.shared / areas.iter().filter(|areas| !areas.is_empty()).count().max(1) as u32;
    areas.push(Vec::new());

    rig.start(changes)?;
    streams::examine(rig.step, suspects);
    let mut before = rig.step.fatally(|step| contents_of(&step.buffers, &areas[0]))?;
    let (mut place, mut for_silent_ops, mut found) = (0, patience.for_silent_ops, None);
    let failure = rig.advance_serially(choices, &order, |op, buffers| {
        let own = &areas[place];
        let mut time = share.max(FIRST_LOOK);
        if !own.is_empty() && first_change(buffers, own, &before)?.is_none() {
            for_silent_ops /= 2;
            time += for_silent_ops;
        }
        if let Some((buffer, element)) = watch(buffers, own, time)? {
            let (label, name) = (graph.label(op), &buffers.names[buffer]);
            let sentence = format!(
                "op {label:?} returns before its work is done: element {element} of buffer {name:?} changed \
                 afterwards. An op must wait for what it hands to a thread, and on a GPU use only its own stream"
            );
            found.get_or_insert(LateOp { op, sentence });
        }
        place += 1;
        before = contents_of(buffers, &areas[place])?;
        Ok(())
    })?;

    if let Some((op, sentence)) = streams::stray(rig.step, suspects) {
        found = Some(LateOp { op, sentence });
    }
    // The ranks agree on the last op that any found.
    let op = rig.step.ranks.max(found.as_ref().map_or(-1.0, |late| late.op as f64))?;
    let sentence = rig.agree(found.filter(|late| late.op as f64 == op).map(|late| late.sentence))?;
    Ok(Search { late: sentence.map(|sentence| LateOp { op: op as usize, sentence }), failure })
}

impl Rig<'_> {
    /// Each buffer that may change, whole.
    pub fn changing(&self) -> Vec<Area> {
        self.saved.keys().map(|&buffer| self.step.buffers.areas[buffer]).collect()
    }

    /// Waits for any work that earlier steps have left running, so that it cannot spoil the next.
    pub fn settle(&mut self) -> Result<(), Error> {
        let areas = self.changing();
        self.step.fatally(|step| settle(&step.buffers, &areas))
    }
}
