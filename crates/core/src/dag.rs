//! The edges between the ops that a set of choices leaves: explicit, inferred and from channels.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::graph::{Guard, Node, Tables, holds};
use crate::{Access, GraphError, Kind};

/// Why one op must be done before another starts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// It was declared with `after`.
    After,
    /// Both use this buffer.
    Buffer(Arc<str>),
    /// Both use this channel.
    Channel(Arc<str>),
    /// One is a device op that communicates, which overlaps no other communication.
    Communication,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::After => f.write_str("declared with `after`"),
            Self::Buffer(name) => write!(f, "buffer {name:?}"),
            Self::Channel(name) => write!(f, "channel {name:?}"),
            Self::Communication => f.write_str("a device op's communication overlaps no other"),
        }
    }
}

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

/// The ops of one variant of a graph, and the edges that no other edges imply.
#[derive(Debug)]
pub struct Dag {
    ops: Vec<usize>,
    edges: Vec<Edge>,
    predecessors: Vec<Vec<usize>>,
    successors: Vec<Vec<usize>>,
    ancestors: Vec<FixedBitSet>,
    /// For each op, then for the schedule's end, the predecessors that are device ops.
    pub(crate) awaited: Vec<Vec<usize>>,
}

/// For each node, the nodes before it. Ops come first, then two nodes for each group.
type Incoming = Vec<Vec<(usize, Cause)>>;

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

    /// With no `choices`, takes all alternatives at once, so that any cycle shows.
    pub(crate) fn build(tables: &Tables, choices: Option<&[Option<usize>]>) -> Result<Self, GraphError> {
        let count = tables.ops.len();
        let taken = |guard: Guard| choices.is_none_or(|made| holds(guard, made));
        let present: Vec<usize> = (0..count).filter(|&op| taken(tables.ops[op].alternative)).collect();
        let mut incoming: Incoming = vec![Vec::new(); count + 2 * tables.groups.len()];
        let number = |node| match node {
            Node::Op(op) => op,
            Node::Enter(group) => count + 2 * group,
            Node::Leave(group) => count + 2 * group + 1,
        };
        for &(from, to, _) in tables.links.iter().filter(|link| taken(link.2)) {
            incoming[number(to)].push((number(from), Cause::After));
        }
        channel_edges(tables, &present, &mut incoming);
        inferred_edges(tables, &present, &mut incoming);
        let sorted = sort(&incoming, count).map_err(|cycle| cycle_error(tables, &incoming, &cycle))?;

        let mut ancestors = vec![FixedBitSet::with_capacity(count); incoming.len()];
        let mut implied = ancestors.clone();
        for &node in &sorted {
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
        for &to in &present {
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
        let ops = sorted.into_iter().filter(|op| present.binary_search(op).is_ok()).collect();
        Ok(Self { ops, edges, predecessors, successors, ancestors, awaited })
    }
}

/// Whether two guards need different alternatives of one choice.
pub(crate) fn exclusive(tables: &Tables, a: Guard, b: Guard) -> bool {
    let chain = |guard: Guard| std::iter::successors(guard, |&(choice, _)| tables.choices[choice].guard);
    chain(a).any(|a| chain(b).any(|b| a.0 == b.0 && a.1 != b.1))
}

/// On each channel: posts, then blocking sends, then waits.
fn channel_edges(tables: &Tables, present: &[usize], incoming: &mut Incoming) {
    let mut stages = vec![[const { Vec::new() }; 3]; tables.channels.len()];
    for &op in present {
        let stage = [Kind::Post, Kind::Host, Kind::Wait].iter().position(|&kind| kind == tables.ops[op].kind);
        if let (Some(channel), Some(stage)) = (tables.ops[op].channel, stage) {
            stages[channel][stage].push(op);
        }
    }
    for ([posts, sends, waits], name) in stages.iter().zip(&tables.channels) {
        let cause = Cause::Channel(name.as_str().into());
        for (earlier, later) in [(posts, sends), (posts, waits), (sends, waits)] {
            for &to in later {
                let together =
                    |&&from: &&usize| !exclusive(tables, tables.ops[from].alternative, tables.ops[to].alternative);
                incoming[to].extend(earlier.iter().filter(together).map(|&from| (from, cause.clone())));
            }
        }
    }
}

/// Orders conflicting accesses as they were declared. A post's last until its wait.
fn inferred_edges(tables: &Tables, present: &[usize], incoming: &mut Incoming) {
    const READ: usize = 0;
    const WRITE: usize = 1;
    let network = Access { buffer: String::new(), region: Vec::new() };
    /// An op, its mode, and what it reaches.
    type Use<'a> = (usize, usize, &'a Access);
    let mut users: FxHashMap<&str, (Cause, Vec<Use>)> = FxHashMap::default();
    users.insert("", (Cause::Communication, Vec::new()));
    let mut behind = vec![FixedBitSet::with_capacity(tables.ops.len()); tables.ops.len()];
    for &to in present {
        let op = &tables.ops[to];
        let traffic = op
            .channel
            .filter(|_| op.kind != Kind::Wait)
            .map(|_| (if op.kind == Kind::Device { WRITE } else { READ }, &network));
        let declared =
            op.accesses.iter().enumerate().flat_map(|(mode, list)| list.iter().map(move |access| (mode, access)));
        let mut known = std::mem::take(&mut behind[to]);
        for (mode, access) in declared.chain(traffic) {
            let (cause, earlier) = users
                .entry(&access.buffer)
                .or_insert_with(|| (Cause::Buffer(access.buffer.as_str().into()), Vec::new()));
            for &(from, other_mode, other) in earlier.iter().rev() {
                let conflicts = from != to && (mode != other_mode || mode == WRITE) && !known.contains(from);
                if conflicts
                    && access.may_overlap(other)
                    && !exclusive(tables, tables.ops[from].alternative, op.alternative)
                {
                    incoming[to].push((tables.ops[from].wait.unwrap_or(from), cause.clone()));
                    known.insert(from);
                    known.union_with(&behind[from]);
                }
            }
            earlier.push((to, mode, access));
        }
        behind[to] = known;
    }
}

/// The nodes in topological order, earliest declared first, or else a cycle.
fn sort(incoming: &Incoming, ops: usize) -> Result<Vec<usize>, Vec<usize>> {
    let mut outgoing = vec![Vec::new(); incoming.len()];
    for (to, list) in incoming.iter().enumerate() {
        list.iter().for_each(|&(from, _)| outgoing[from].push(to));
    }
    let mut lacking: Vec<usize> = incoming.iter().map(Vec::len).collect();
    let rank = |node: usize| Reverse((node < ops, node));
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
