//! What this rank's ops declared that they reach. Nothing here is collective.

use std::collections::BTreeSet;

use khumbu_core::Span;
use khumbu_core::loops::{self, Along, Loop, Tile};

use crate::Step;
use crate::body::grant::Mode;
use crate::memory::buffer::Area;
use crate::memory::elements::{Elements, Regions, regions};

/// Some buffers, by their indices.
pub(crate) type Set = BTreeSet<usize>;

/// An op's accesses. A message that is staged reaches its pinned copy, and not the GPU's memory.
pub(crate) fn of(step: &Step, op: usize) -> impl Iterator<Item = (Area, Mode)> {
    let grants = step.kernels.ops[op].grants.iter();
    grants.flat_map(|grant| grant.reached().map(|area| (area, grant.mode)))
}

fn areas<'a>(step: &'a Step, ops: &'a [usize], counts: fn(Mode) -> bool) -> impl Iterator<Item = Area> + 'a {
    ops.iter().flat_map(|&op| of(step, op)).filter(move |&(_, mode)| counts(mode)).map(|(area, _)| area)
}

fn buffers(step: &Step, ops: &[usize], counts: fn(Mode) -> bool) -> Set {
    areas(step, ops, counts).map(|area| area.buffer as usize).collect()
}

/// The buffers that `ops` may change.
pub(crate) fn written(step: &Step, ops: &[usize]) -> Set {
    buffers(step, ops, |mode| mode != Mode::Reads)
}

/// The buffers that `ops` reach in any way.
pub(crate) fn touched(step: &Step, ops: &[usize]) -> Set {
    buffers(step, ops, |_| true)
}

pub(crate) fn read(step: &Step, ops: &[usize]) -> Set {
    buffers(step, ops, |mode| mode == Mode::Reads)
}

pub(crate) fn accumulated(step: &Step, ops: &[usize]) -> Set {
    buffers(step, ops, |mode| mode == Mode::Accumulates)
}

/// The elements that `ops` may change.
pub(crate) fn changed_by(step: &Step, ops: &[usize]) -> Regions {
    regions(areas(step, ops, |mode| mode != Mode::Reads).map(|area| (area.buffer as usize, area.into())))
}

/// The same in any number of steps, in which the swaps take what is written to buffers of other names.
pub(crate) fn changed_in_time(step: &Step, ops: &[usize]) -> Regions {
    let (mut changed, pairs) = (changed_by(step, ops), &step.hooks.swaps.pairs);
    for pair in pairs.repeat(pairs.len()) {
        let both = pair.iter().filter_map(|buffer| changed.get(buffer)).fold(Elements::default(), |a, b| a.with(b));
        changed.extend(pair.map(|buffer| (buffer, both.clone())));
    }
    changed
}

/// The elements that an op, or some iterations of a loop, may reach.
#[derive(Clone, Default)]
pub(crate) struct Declared {
    pub all: Regions,
    /// Those of them that it may change.
    pub changed: Regions,
}

impl Declared {
    pub fn by_ops(step: &Step, ops: &[usize]) -> Self {
        let all = regions(areas(step, ops, |_| true).map(|area| (area.buffer as usize, area.into())));
        Self { all, changed: changed_by(step, ops) }
    }

    pub fn by_tile(step: &Step, looped: &Loop, tile: &Tile) -> Self {
        let each = looped.reaches.iter().map(|reach| {
            let mut area = hull(step, reach, tile);
            let buffer = area.buffer as usize;
            if !reach.along.iter().any(|along| matches!(along, Along::Mapped { .. })) {
                return (reach.mode, (buffer, area.into()));
            }
            let listed = |(along, span): (&Along, &mut Span)| match along {
                Along::Mapped { index, map, shift } => {
                    let runs = map.runs(std::slice::from_ref(&tile.range(*index))).into_iter();
                    runs.map(|run| (run.start + shift) as usize..(run.end + shift) as usize).collect()
                }
                _ => Elements::along(*span),
            };
            let places = Vec::from_iter(reach.along.iter().zip(&mut area.spans).map(listed));
            (reach.mode, (buffer, Elements::product(&area.shape, &places)))
        });
        let each = Vec::from_iter(each);
        let changed = regions(each.iter().filter(|own| own.0 != Mode::Reads).map(|own| own.1.clone()));
        Self { all: regions(each.into_iter().map(|own| own.1)), changed }
    }
}

/// The smallest box that holds what the iterations of `tile` reach through `reach`.
pub(crate) fn hull(step: &Step, reach: &loops::Reach, tile: &Tile) -> Area {
    let buffer = step.buffers.names.iter().position(|name| *name == reach.buffer).expect("the buffer exists");
    let mut area = Area { whole: false, ..step.buffers.areas[buffer] };
    area.spans.iter_mut().zip(&reach.along).for_each(|(span, along)| *span = along.hull(tile));
    area
}

/// The declaration of an op that is a loop, and has iterations on this rank.
pub(crate) fn looped(step: &Step, op: usize) -> Option<Loop> {
    let declared = &step.cuts.loops.get(&op)?.0.reaches.declared;
    (!declared.whole().is_empty()).then(|| declared.clone())
}

/// Whether an op can run again without the program or another rank noticing.
pub(crate) fn is_repeatable(step: &Step, op: usize) -> bool {
    let declared = &step.graph().ops()[op];
    // An op without any buffer can only be working on something else. So may any but a loop, where state must be reset.
    let is_on_buffers =
        step.cuts.loops.contains_key(&op) || of(step, op).next().is_some() && step.hooks.reset.is_none();
    declared.kind == khumbu_core::Kind::Device && !communicates(step, op) && is_on_buffers
}

pub(crate) fn communicates(step: &Step, op: usize) -> bool {
    let declared = &step.graph().ops()[op];
    declared.channel.is_some() || declared.collective || declared.may_end || !declared.posts.is_empty()
}

/// The ops of every alternative.
pub(crate) fn all_ops(step: &Step) -> Vec<usize> {
    (0..step.graph().ops().len()).collect()
}

/// The buffers that were marked as outputs.
pub(crate) fn marked(step: &Step) -> Set {
    step.hooks.outputs.iter().map(|&(buffer, _)| buffer).collect()
}

/// The buffers that exchange their memory after each step.
pub(crate) fn swapped(step: &Step) -> Set {
    step.hooks.swaps.pairs.iter().flatten().copied().collect()
}

/// The outputs that were marked as rewritten whole by each step.
pub(crate) fn rewritten(step: &Step) -> Set {
    step.hooks.outputs.iter().filter(|&&(_, is_rewritten)| is_rewritten).map(|&(buffer, _)| buffer).collect()
}

/// The buffers whose contents are the result of a step that changes `changed`: those that are marked, or else all.
pub(crate) fn outputs(step: &Step, changed: &Set) -> Set {
    // The pinned copy of a message is no result, as a direct transfer leaves it alone.
    let twins = step.kernels.ops.iter().flat_map(|op| &op.grants).flat_map(|grant| &grant.twin);
    if step.hooks.outputs.is_empty() {
        changed - &twins.map(|twin| twin.area.buffer as usize).collect()
    } else {
        marked(step)
    }
}

/// The buffers whose contents may depend on the order in which `ops` add up a sum.
pub(crate) fn after_sums(step: &Step, ops: &[usize]) -> Set {
    let mut after = Set::new();
    // Another rank's sum may come in any later message.
    let has_sum = |op: usize| !accumulated(step, &[op]).is_empty();
    for (place, &op) in ops.iter().enumerate() {
        let may_bring_one =
            communicates(step, op) && read(step, &[op]).is_empty() && ops[..place].iter().any(|&op| has_sum(op));
        if may_bring_one || !touched(step, &[op]).is_disjoint(&after) {
            after.extend(written(step, &[op]));
        }
        after.extend(accumulated(step, &[op]));
    }
    after
}

/// For each op of a step with these `choices`, the buffers in which a stray access of its would race: those that another
/// op declares, which some schedule could run on the wrong side of it.
pub(crate) fn at_risk(step: &Step, choices: &[Option<usize>]) -> Vec<Set> {
    let (graph, mut risks) = (step.graph(), vec![Set::new(); step.graph().ops().len()]);
    let whole = graph.dag(choices);
    let held = |op: usize| touched(step, &[&[op], &graph.ops()[op].posts[..]].concat());
    let held = Vec::from_iter((0..risks.len()).map(held));
    for cut in graph.likely_cuts(choices).iter().map(Vec::as_slice).chain([choices]) {
        // Each declared op, with each op of this cut that does some of its work.
        let dag = graph.dag(cut);
        let members = |&op: &usize| {
            graph.piece(op).map_or(vec![op], |piece| piece.loops.clone()).into_iter().map(move |own| (own, op))
        };
        let doers = Vec::from_iter(dag.ops().iter().flat_map(members));
        for (&(a, a_doer), &(b, b_doer)) in doers.iter().flat_map(|a| doers.iter().map(move |b| (a, b))) {
            let (early, late) = if whole.precedes(b, a) { (b_doer, a_doer) } else { (a_doer, b_doer) };
            let keeps_order = (whole.precedes(a, b) || whole.precedes(b, a)) && dag.precedes(early, late);
            // The steps of a program that runs ahead overlap too.
            if (a != b || a != a_doer) && !keeps_order || graph.spec().run_ahead {
                risks[a].extend(&held[b]);
            }
        }
    }
    for (post, declared) in graph.ops().iter().enumerate() {
        let until_its_wait = declared.wait.map(|wait| risks[wait].clone());
        risks[post].extend(until_its_wait.unwrap_or_default());
    }
    risks
}
