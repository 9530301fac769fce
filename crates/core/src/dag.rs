//! One variant of a graph: the ops that a set of choices leaves, sorted, with the edges that no others imply.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::edges::{Incoming, incoming_edges};
use crate::tables::{Guard, Tables, Tie, holds};
use crate::{Cause, GraphError, Kind};

/// A dependency between two ops.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edge {
    /// The op that must be done first.
    pub from: usize,
    /// The op that starts after it.
    pub to: usize,
    /// Why.
    pub cause: Cause,
}

/// All that orders the ops of one variant of a graph, when its steps run ahead.
#[derive(Debug)]
pub(crate) struct Cycle {
    /// The edges within a step, as ties of 0 steps, and then the ties that no others imply.
    pub ties: Vec<Tie>,
    pub late: FixedBitSet,
}

/// A device op of an earlier pass that an op must wait for. What the host itself did then needs no sync.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Carried {
    pub op: usize,
    /// How many passes earlier it was issued.
    pub passes: usize,
}

/// The ops of one variant of a graph, and the edges that no other edges imply.
///
/// If steps run ahead, the edges are those within one pass through a schedule, whose [late](Dag::is_late) ops belong
/// to the step before.
#[derive(Debug)]
pub struct Dag {
    ops: Vec<usize>,
    edges: Vec<Edge>,
    predecessors: Vec<Vec<usize>>,
    successors: Vec<Vec<usize>>,
    ancestors: Vec<FixedBitSet>,
    /// For each op, then for the schedule's end, the predecessors that are device ops.
    pub(crate) awaited: Vec<Vec<usize>>,
    /// The ops that [take turns](crate::turns).
    pub(crate) turn_takers: FixedBitSet,
    /// If steps [run ahead](crate::ahead): all that orders their ops, of which the edges hold what lies within a pass.
    pub(crate) cycle: Option<Arc<Cycle>>,
    /// Then also, for each op, the device ops of earlier passes that it comes after.
    pub(crate) carried: Vec<Vec<Carried>>,
}

impl Dag {
    /// The ops, in declaration order as far as the edges allow.
    pub fn ops(&self) -> &[usize] {
        &self.ops
    }

    /// The edges.
    pub fn edges(&self) -> &[Edge] {
        &self.edges
    }

    /// The ops with an edge to `op`.
    #[inline]
    pub fn predecessors(&self, op: usize) -> &[usize] {
        &self.predecessors[op]
    }

    /// The ops with an edge from `op`.
    #[inline]
    pub fn successors(&self, op: usize) -> &[usize] {
        &self.successors[op]
    }

    /// Whether a path of edges leads from `earlier` to `later`.
    #[inline]
    pub fn precedes(&self, earlier: usize, later: usize) -> bool {
        self.ancestors[later].contains(earlier)
    }

    /// Whether steps run ahead, and `op` is issued only along with the next step's ops.
    #[inline]
    pub fn is_late(&self, op: usize) -> bool {
        self.cycle.as_ref().is_some_and(|cycle| cycle.late[op])
    }

    /// If steps run ahead: the pairs of ops of which the first must be done before the second starts in the next step.
    pub fn ties_to_next_step(&self) -> impl Iterator<Item = (usize, usize)> {
        let ties = self.cycle.iter().flat_map(|cycle| &cycle.ties);
        ties.filter(|tie| tie.steps == 1).map(|tie| (tie.from, tie.to))
    }

    pub(crate) fn ancestors(&self, op: usize) -> &FixedBitSet {
        &self.ancestors[op]
    }

    /// The edges within one step. With no `choices`, takes all alternatives at once, so that any cycle shows.
    pub(crate) fn build(tables: &Tables, choices: Option<&[Option<usize>]>) -> Result<Self, GraphError> {
        let (present, incoming) = edges_of_step(tables, choices);
        let sorted = sort(&incoming, &tables.positions).map_err(|cycle| cycle_error(tables, &incoming, &cycle))?;
        Ok(Self::of_sorted(tables, &present, &incoming, &sorted))
    }

    /// `sorted` lists the nodes of `incoming` in topological order.
    pub(crate) fn of_sorted(tables: &Tables, present: &[usize], incoming: &Incoming, sorted: &[usize]) -> Self {
        let count = tables.ops.len();

        // An op's ancestors are all ops before it. Those that are before another of them are implied.
        let mut ancestors = vec![FixedBitSet::with_capacity(count); incoming.len()];
        let mut implied = ancestors.clone();
        for &node in sorted {
            let (mut all, mut indirect) = (std::mem::take(&mut ancestors[node]), std::mem::take(&mut implied[node]));
            for &(from, _) in &incoming[node] {
                all.union_with(&ancestors[from]);
                indirect.union_with(if from < count { &ancestors[from] } else { &implied[from] });
                all.extend((from < count).then_some(from));
            }
            (ancestors[node], implied[node]) = (all, indirect);
        }

        let mut edges = Vec::new();
        let (mut predecessors, mut successors) = (vec![Vec::new(); count], vec![Vec::new(); count]);
        for &to in present {
            let causes: FxHashMap<_, _> = incoming[to].iter().rev().map(|(from, cause)| (*from, cause)).collect();
            for from in ancestors[to].difference(&implied[to]) {
                edges.push(Edge { from, to, cause: causes.get(&from).map_or(Cause::After, |&cause| cause.clone()) });
                predecessors[to].push(from);
                successors[from].push(to);
            }
        }
        ancestors.truncate(count);
        let sinks: Vec<usize> = present.iter().copied().filter(|&op| successors[op].is_empty()).collect();
        let on_device =
            |ops: &Vec<usize>| ops.iter().copied().filter(|&op| tables.ops[op].kind == Kind::Device).collect();
        let awaited = predecessors.iter().chain([&sinks]).map(on_device).collect();
        let turn_takers = present.iter().copied().filter(|&op| tables.ops[op].takes_turns()).collect();
        let ops = sorted.iter().copied().filter(|op| present.binary_search(op).is_ok()).collect();
        Self { ops, edges, predecessors, successors, ancestors, awaited, turn_takers, cycle: None, carried: Vec::new() }
    }
}

/// The ops that `choices` leave, and all edges between them.
pub(crate) fn edges_of_step(tables: &Tables, choices: Option<&[Option<usize>]>) -> (Vec<usize>, Incoming) {
    let taken = |guard: Guard| choices.is_none_or(|made| holds(guard, made));
    let present: Vec<usize> = (0..tables.ops.len()).filter(|&op| taken(tables.ops[op].alternative)).collect();
    let incoming = incoming_edges(tables, &present, taken);
    (present, incoming)
}

/// The nodes in topological order, earliest declared first, or else a cycle.
pub(crate) fn sort(incoming: &Incoming, positions: &[usize]) -> Result<Vec<usize>, Vec<usize>> {
    let mut outgoing = vec![Vec::new(); incoming.len()];
    for (to, list) in incoming.iter().enumerate() {
        list.iter().for_each(|&(from, _)| outgoing[from].push(to));
    }
    let mut lacking: Vec<usize> = incoming.iter().map(Vec::len).collect();
    let rank = |node: usize| Reverse((positions.get(node), node));
    let mut ready: BinaryHeap<_> = (0..incoming.len()).filter(|&node| lacking[node] == 0).map(rank).collect();
    let mut sorted = Vec::new();
    while let Some(Reverse((_, node))) = ready.pop() {
        sorted.push(node);
        for &to in &outgoing[node] {
            lacking[to] -= 1;
            ready.extend((lacking[to] == 0).then(|| rank(to)));
        }
    }
    let Some(mut node) = lacking.iter().position(|&count| count > 0) else { return Ok(sorted) };
    let (mut trail, mut visited) = (Vec::new(), vec![None; incoming.len()]);
    loop {
        if let Some(start) = visited[node].replace(trail.len()) {
            return Err(trail.split_off(start));
        }
        trail.push(node);
        node = incoming[node]
            .iter()
            .map(|edge| edge.0)
            .find(|&from| lacking[from] > 0)
            .expect("an unsorted node waits for another");
    }
}

/// `cycle` lists each node before the one that it comes after.
fn cycle_error(tables: &Tables, incoming: &Incoming, cycle: &[usize]) -> GraphError {
    let describe = |node: usize| match tables.ops.get(node) {
        Some(op) => (&op.name, &op.place),
        None => {
            let (name, place) = &tables.groups[(node - tables.ops.len()) / 2];
            (name, place)
        }
    };
    let (first, place) = describe(cycle[0]);
    let mut message = format!("the ops form a cycle: {first:?}");
    let mut joint = " comes after";
    for (&to, &from) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
        let cause = incoming[to].iter().find(|edge| edge.0 == from).map(|edge| &edge.1);
        let why = cause.filter(|&cause| *cause != Cause::After).map(|cause| format!(" ({cause})"));
        if describe(from).0 != describe(to).0 || cycle.len() <= 2 {
            message += &format!("{joint} {:?}{}", describe(from).0, why.unwrap_or_default());
            joint = ", which comes after";
        }
    }
    GraphError::at(place, "after", message + "; remove one of these dependencies")
}
