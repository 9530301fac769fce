//! Which ops a schedule's choices and parameters bear on. Those that are declared equivalent are passed over.

use std::collections::BTreeSet;

use khumbu_core::Graph;

use crate::Step;
use crate::execute::serial::plain;
use crate::verify::accesses;

/// A value for each choice and parameter, with 0 for one that is not made or makes no difference.
pub(crate) type Variant = Vec<usize>;

pub(crate) fn variant(step: &Step, choices: &[Option<usize>]) -> Variant {
    let value = |(choice, made): (usize, &Option<usize>)| made.filter(|_| !step.is_equivalent(choice)).unwrap_or(0);
    choices.iter().enumerate().map(value).collect()
}

/// The same alternatives and values, with all loops whole, no op late, and none replayed.
pub(crate) fn uncut(graph: &Graph, choices: &[Option<usize>]) -> Vec<Option<usize>> {
    let made = |choice: usize| choices.get(choice).copied().flatten().filter(|_| !graph.is_cut(choice)).unwrap_or(0);
    plain(graph, &graph.choose(made))
}

/// Whether these choices cut any loop.
pub(crate) fn has_cuts(graph: &Graph, choices: &[Option<usize>]) -> bool {
    graph.dag(choices).ops().iter().any(|&op| graph.piece(op).is_some())
}

/// The alternatives that an op lies in, innermost first, each as a choice and one of its values.
fn alternatives(step: &Step, op: usize) -> impl Iterator<Item = (usize, usize)> {
    let graph = step.graph();
    std::iter::successors(graph.ops()[op].alternative, |&(choice, _)| graph.choices()[choice].within())
}

/// Those of `ops` that lie in or read a choice that `varies`. A parameter that no op declares may be read by any.
fn affected(step: &Step, ops: &[usize], varies: impl Fn(usize) -> bool) -> Vec<usize> {
    let graph = step.graph();
    let is_declared = |choice: usize| graph.ops().iter().any(|op| op.parameters.contains(&choice));
    let mut parameters = (0..graph.choices().len()).filter(|&choice| graph.choices()[choice].is_parameter);
    if parameters.any(|parameter| varies(parameter) && !is_declared(parameter)) {
        return ops.to_vec();
    }
    let is_affected = |&op: &usize| {
        alternatives(step, op).any(|(choice, _)| varies(choice))
            || graph.ops()[op].parameters.iter().any(|&parameter| varies(parameter))
    };
    ops.iter().copied().filter(is_affected).collect()
}

/// The ops, of every alternative, that differ between some variants.
pub(crate) fn variable_ops(step: &Step) -> Vec<usize> {
    affected(step, &accesses::all_ops(step), |choice| !step.is_equivalent(choice))
}

/// The ops of a step with `choices` that are absent from one with `other`, or get other values there.
pub(crate) fn own_ops(step: &Step, choices: &[Option<usize>], other: &[Option<usize>]) -> Vec<usize> {
    let (own, other) = (variant(step, choices), variant(step, other));
    affected(step, step.graph().dag(choices).ops(), |choice| own[choice] != other[choice])
}

/// The buffers that some alternatives of a choice reach and others do not: their scratch, or their own copy of an
/// input. No change can be made to those that is fair to all.
pub(crate) fn private_buffers(step: &Step) -> BTreeSet<usize> {
    let mut private = BTreeSet::new();
    for (index, choice) in step.graph().choices().iter().enumerate() {
        if choice.is_parameter || step.is_equivalent(index) {
            continue;
        }
        let touched_by = |value: usize| {
            let mut ops = accesses::all_ops(step);
            ops.retain(|&op| alternatives(step, op).any(|alternative| alternative == (index, value)));
            accesses::touched(step, &ops)
        };
        let first = touched_by(0);
        for value in 1..choice.values.len() {
            private.extend(first.symmetric_difference(&touched_by(value)));
        }
    }
    private
}

/// The buffers that are only the scratch of alternatives which `choices` leave out: no other op touches them, and those
/// alternatives read what they have written there. What is only written is a result, which every alternative must give.
pub(crate) fn scratch_of_others(step: &Step, choices: &[Option<usize>]) -> BTreeSet<usize> {
    let (mut others, chosen) = (accesses::all_ops(step), step.graph().dag(choices));
    others.retain(|op| !chosen.ops().contains(op));
    &accesses::read(step, &others) - &accesses::touched(step, chosen.ops())
}
