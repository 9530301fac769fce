//! Finds writes that an op did not declare, by comparing the buffers around each op.

use std::collections::BTreeMap;

use khumbu_core::Kind;

use super::{Case, Mistakes, ONLY_DISTURBED};
use crate::measure::accesses;
use crate::measure::rig::Rig;
use crate::memory::buffer::Area;
use crate::memory::snapshot::Snapshot;
use crate::{Buffers, Error};

pub(super) fn find(rig: &mut Rig, case: Case, mistakes: &mut Mistakes) -> Result<(), Error> {
    let order = prompt_order(rig, case);
    let found = stray_writes(rig, case, &order)?;
    if !rig.anywhere(!found.is_empty())? {
        return Ok(());
    }
    let undisturbed = stray_writes(rig, case.undisturbed(), &order)?;
    for op in order {
        let caveat = if rig.anywhere(undisturbed.contains_key(&op))? { "" } else { ONLY_DISTURBED };
        let sentence = found.get(&op).map(|&(buffer, element)| {
            let declared = Vec::from_iter(accesses::of(rig.step, op).map(|(area, _)| area));
            let how =
                if accesses::hold(&declared, buffer, element) { "declared as read-only" } else { "did not declare" };
            let (label, name) = (rig.step.graph().label(op), &rig.step.buffers.names[buffer]);
            format!("op {label:?} writes element {element} of buffer {name:?}, which it {how}{caveat}")
        });
        if let Some(sentence) = rig.agree(sentence)? {
            mistakes.add(&[op], sentence);
        }
    }
    Ok(())
}

/// An order in which transfers are in flight for as few ops as can be.
fn prompt_order(rig: &Rig, case: Case) -> Vec<usize> {
    let graph = rig.step.graph();
    let dag = graph.dag(case.choices);
    let (mut left, mut order) = (dag.ops().to_vec(), Vec::new());
    let reluctance = |op: usize| match graph.ops()[op].kind {
        Kind::Wait => 0,
        Kind::Post => 2,
        _ => 1,
    };
    loop {
        let is_ready = |&at: &usize| dag.predecessors(left[at]).iter().all(|early| !left[..at].contains(early));
        let Some(next) = (0..left.len()).filter(is_ready).min_by_key(|&at| reluctance(left[at])) else { return order };
        order.push(left.remove(next));
    }
}

/// For each op that changed on this rank what it should not have: a buffer, and an element of it.
fn stray_writes(rig: &mut Rig, case: Case, order: &[usize]) -> Result<BTreeMap<usize, (usize, usize)>, Error> {
    let graph = rig.step.graph().clone();
    let declared = Vec::from_iter(accesses::all_ops(rig.step).into_iter().map(|op| accesses::changed_by(rig.step, op)));
    rig.start(case.changes)?;
    let watched = Vec::from_iter(rig.saved.keys().copied());
    let take = |buffers: &Buffers, buffer: usize| Ok((buffer, Snapshot::of(&buffers.storage[buffer])?));
    let mut known: Vec<_> =
        rig.step.fatally(|step| watched.iter().map(|&buffer| take(&step.buffers, buffer)).collect())?;
    // The regions that may have changed since their buffers were last looked at.
    let mut allowed: Vec<Area> = Vec::new();
    let (mut in_flight, mut found) = (Vec::<usize>::new(), BTreeMap::new());

    let failure = rig.advance_serially(case.choices, order, |op, buffers| {
        // A post is at work until its wait, and what it receives into is not looked at before then.
        let is_completed = |post: &usize| graph.ops()[*post].wait == Some(op);
        let culprit = in_flight.iter().copied().find(is_completed).unwrap_or(op);
        in_flight.retain(|post| !is_completed(post));
        in_flight.extend(graph.ops()[op].wait.map(|_| op));
        allowed.extend(&declared[op]);
        for &mut (buffer, ref mut before) in &mut known {
            if in_flight.iter().flat_map(|&post| &declared[post]).any(|area| area.buffer as usize == buffer) {
                continue;
            }
            let (now, size) = (&buffers.storage[buffer], buffers.types[buffer].size);
            if !before.matches(now)? {
                if let Some(element) = before.first_change(now, size, |at| !accesses::hold(&allowed, buffer, at))? {
                    found.entry(culprit).or_insert((buffer, element));
                }
                before.retake(now)?;
            }
            allowed.retain(|area| area.buffer as usize != buffer);
        }
        Ok(())
    })?;
    // After a failure ops are left out, but those that ran have been watched. The search for dependencies reports it.
    if let Some(failure) = failure {
        case.require_again(rig, order, &failure)?;
    }
    Ok(found)
}
