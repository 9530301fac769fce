//! Comparing and rearranging orders of ops.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use khumbu_core::{Dag, Graph, Issue, Kind, Schedule};
use rustc_hash::FxHashMap;

/// For each op of the graph, its place in `order`. Ops that are not in it get 0.
pub(super) fn places(graph: &Graph, order: &[Issue]) -> Vec<usize> {
    let mut places = vec![0; graph.ops().len()];
    for (place, issue) in order.iter().enumerate() {
        places[issue.op] = place;
    }
    places
}

/// The order and the streams of `schedule`, as far as they can be kept under other choices. An alternative takes the
/// place of the op of its name. Any other new op goes on stream 0, after the op that is declared before it.
pub(super) fn adapt(graph: &Graph, schedule: &Schedule, choices: &[Option<usize>]) -> Vec<Issue> {
    let (dag, old) = (graph.dag(choices), schedule.order());
    let name = |op: usize| graph.ops()[op].name.as_str();
    let by_name: FxHashMap<_, _> = old.iter().enumerate().map(|(place, issue)| (name(issue.op), place)).collect();
    let is_as_declared = old.iter().map(|issue| &issue.op).eq(graph.dag(&schedule.choices).ops());

    // Ops are issued by rank, as far as the edges allow.
    let (mut ranks, mut streams) = (vec![(0, 0); graph.ops().len()], vec![None; graph.ops().len()]);
    let mut latest = 0;
    for (declared, &op) in dag.ops().iter().enumerate() {
        let place = by_name.get(name(op)).copied();
        latest = place.filter(|_| !is_as_declared).unwrap_or(latest);
        ranks[op] = (latest, declared);
        if graph.ops()[op].kind == Kind::Device {
            streams[op] = place.and_then(|place| old[place].stream).or(Some(0));
        }
    }
    let mut lacking: FxHashMap<_, _> = dag.ops().iter().map(|&op| (op, dag.predecessors(op).len())).collect();
    let mut ready: BinaryHeap<_> =
        dag.ops().iter().filter(|op| lacking[op] == 0).map(|&op| Reverse((ranks[op], op))).collect();
    let mut order = Vec::new();
    while let Some(Reverse((_, op))) = ready.pop() {
        order.push(Issue { op, stream: streams[op] });
        for &next in dag.successors(op) {
            let count = lacking.entry(next).and_modify(|count| *count -= 1).or_default();
            if *count == 0 {
                ready.push(Reverse((ranks[next], next)));
            }
        }
    }
    order
}

/// The order and the priorities of a canonical `schedule`, with its streams renamed so that many ops are on the
/// same stream as in `plain`.
pub(super) fn with_streams_like(schedule: &Schedule, plain: &[Issue]) -> (Vec<Issue>, u64) {
    let in_plain: FxHashMap<_, _> = plain.iter().map(|issue| (issue.op, issue.stream)).collect();
    let (mut order, mut shared) = (schedule.order(), BTreeMap::<_, usize>::new());
    for pair in order.iter().filter_map(|issue| issue.stream.zip(in_plain[&issue.op])) {
        *shared.entry(pair).or_default() += 1;
    }
    let mut pairs = Vec::from_iter(shared);
    pairs.sort_by_key(|&(_, count)| Reverse(count));

    let streams = schedule.streams();
    let others = (0..streams).flat_map(|own| (0..streams).map(move |name| (own, name)));
    let mut names = vec![None; streams];
    for (own, name) in pairs.into_iter().map(|(pair, _)| pair).chain(others) {
        if names[own].is_none() && !names.contains(&Some(name)) {
            names[own] = Some(name);
        }
    }
    for issue in &mut order {
        issue.stream = issue.stream.and_then(|own| names[own]);
    }
    let urgent = (0..streams).filter(|&own| schedule.is_urgent(own)).filter_map(|own| names[own]);
    (order, urgent.map(|name| 1 << name).sum())
}

/// The fewest ops that must move to bring `order` into that of `places`: all but a longest rising subsequence.
pub(super) fn moved(order: &[Issue], places: &[usize]) -> Vec<usize> {
    // For each length, the rising subsequence that ends lowest is known by its last index.
    let (mut ends, mut previous) = (Vec::<usize>::new(), Vec::new());
    for (index, issue) in order.iter().enumerate() {
        let length = ends.partition_point(|&end| places[order[end].op] < places[issue.op]);
        previous.push(length.checked_sub(1).map(|shorter| ends[shorter]));
        match ends.get_mut(length) {
            Some(end) => *end = index,
            None => ends.push(index),
        }
    }
    let mut stays = vec![false; order.len()];
    for index in std::iter::successors(ends.last().copied(), |&index| previous[index]) {
        stays[index] = true;
    }
    order.iter().zip(stays).filter(|(_, stays)| !stays).map(|(issue, _)| issue.op).collect()
}

/// Moves `op` right behind `anchor`, or to the front. It takes along the ops that it may not pass.
pub(super) fn put_after(dag: &Dag, order: &mut [Issue], op: usize, anchor: Option<usize>) {
    let place = |op: usize| order.iter().position(|issue| issue.op == op).expect("the order has all of its ops");
    let (from, to) = (place(op), anchor.map_or(0, |anchor| place(anchor) + 1));
    // The sorts are stable, so each side keeps its own order.
    if from < to {
        order[from..to].sort_by_key(|issue| issue.op == op || dag.precedes(op, issue.op));
    } else {
        order[to..=from].sort_by_key(|issue| issue.op != op && !dag.precedes(issue.op, op));
    }
}
