//! What ops declared that they reach, as the checks need it.

use std::collections::BTreeSet;

use crate::Step;
use crate::body::grant::Mode;
use crate::memory::buffer::Area;

/// An op's accesses. A message that is staged reaches its pinned copy, and not the GPU's memory.
pub(crate) fn of(step: &Step, op: usize) -> impl Iterator<Item = (Area, Mode)> {
    let grants = step.kernels.ops[op].grants.iter();
    grants.flat_map(|grant| grant.reached().map(|area| (area, grant.mode)))
}

/// The regions that an op may change.
pub(crate) fn changed_by(step: &Step, op: usize) -> Vec<Area> {
    of(step, op).filter(|&(_, mode)| mode != Mode::Reads).map(|(area, _)| area).collect()
}

/// Whether any of `areas` has an element of a buffer.
pub(crate) fn hold(areas: &[Area], buffer: usize, element: usize) -> bool {
    areas.iter().any(|area| area.buffer as usize == buffer && (area.whole || area.holds(element)))
}

/// The buffers that `ops` may change.
pub(crate) fn written(step: &Step, ops: &[usize]) -> BTreeSet<usize> {
    ops.iter().flat_map(|&op| changed_by(step, op)).map(|area| area.buffer as usize).collect()
}

/// The buffers that `ops` reach in any way.
pub(crate) fn touched(step: &Step, ops: &[usize]) -> BTreeSet<usize> {
    ops.iter().flat_map(|&op| of(step, op)).map(|(area, _)| area.buffer as usize).collect()
}

/// The buffers that `ops` declare as read.
pub(crate) fn read(step: &Step, ops: &[usize]) -> BTreeSet<usize> {
    let reads = ops.iter().flat_map(|&op| of(step, op)).filter(|&(_, mode)| mode == Mode::Reads);
    reads.map(|(area, _)| area.buffer as usize).collect()
}

/// The buffers that an op accumulates into.
pub(crate) fn accumulated(step: &Step, op: usize) -> BTreeSet<usize> {
    of(step, op).filter(|&(_, mode)| mode == Mode::Accumulates).map(|(area, _)| area.buffer as usize).collect()
}

/// The ops of every alternative.
pub(crate) fn all_ops(step: &Step) -> Vec<usize> {
    (0..step.graph().ops().len()).collect()
}

/// The buffers that were marked as outputs.
pub(crate) fn marked(step: &Step) -> BTreeSet<usize> {
    step.hooks.outputs.iter().map(|&(buffer, _)| buffer).collect()
}

/// The buffers that exchange their memory after each step.
pub(crate) fn swapped(step: &Step) -> BTreeSet<usize> {
    step.hooks.swaps.pairs.iter().flatten().copied().collect()
}

/// The outputs that were marked as rewritten whole by each step.
pub(crate) fn rewritten(step: &Step) -> BTreeSet<usize> {
    step.hooks.outputs.iter().filter(|&&(_, is_rewritten)| is_rewritten).map(|&(buffer, _)| buffer).collect()
}

/// The buffers whose contents are the result of a step with these choices: those marked, or else all that it writes.
pub(crate) fn outputs(step: &Step, choices: &[Option<usize>]) -> BTreeSet<usize> {
    if !step.hooks.outputs.is_empty() {
        return marked(step);
    }
    // The pinned copy of a message is no result, as a direct transfer leaves it alone.
    let twins = step.kernels.ops.iter().flat_map(|op| &op.grants).flat_map(|grant| &grant.twin);
    &written(step, step.graph().dag(choices).ops()) - &twins.map(|twin| twin.area.buffer as usize).collect()
}
