//! Finds pairs of ops that lack a dependency, as when they share something that is no buffer.
//!
//! The step is run in a few orders, which between them exchange every two ops that the graph leaves unordered. If one
//! changes the result, bisection finds two neighbouring ops whose exchange changes it.

use std::collections::BTreeSet;

use khumbu_core::Dag;

use crate::Error;
use crate::verify::accesses::{self, Set};
use crate::verify::case::{Case, DECLARED_ORDER, Wrong};
use crate::verify::finding::Finding;
use crate::verify::rig::Rig;

/// An earlier op and a later one.
type Pair = (usize, usize);

/// An order of a graph that also keeps some `pairs`. Of the ops that can come next, it takes the one of least `cost`.
pub(crate) fn cheapest_first<C: Ord>(dag: &Dag, pairs: &[Pair], cost: impl Fn(usize) -> C) -> Vec<usize> {
    let (mut left, mut order) = (BTreeSet::from_iter(dag.ops().iter().copied()), Vec::new());
    loop {
        let earlier = |op: usize| {
            dag.predecessors(op).iter().chain(pairs.iter().filter(move |pair| pair.1 == op).map(|pair| &pair.0))
        };
        let ready =
            dag.ops().iter().filter(|&&op| left.contains(&op) && !earlier(op).any(|early| left.contains(early)));
        let Some(&next) = ready.min_by_key(|&&op| cost(op)) else { return order };
        left.remove(&next);
        order.push(next);
    }
}

/// The orders from `declared` to `other`, as the places at which neighbours are exchanged in turn.
fn exchanges(declared: &[usize], other: &[usize]) -> Vec<usize> {
    let (mut order, mut places) = (declared.to_vec(), Vec::new());
    for (goal, op) in other.iter().enumerate() {
        let place = order.iter().position(|own| own == op).expect("both have the same ops");
        places.extend((goal..place).rev());
        order[goal..=place].rotate_right(1);
    }
    places
}

pub(crate) fn find(rig: &mut Rig, case: &mut Case) -> Result<Vec<Finding>, Error> {
    let (graph, choices) = (rig.step.graph().clone(), case.choices.clone());
    let (dag, marked) = (graph.dag(&choices), accesses::marked(rig.step));
    let declared = dag.ops();
    let place_of = |op: usize| declared.iter().position(|&own| own == op);
    // Ops that accumulate are declared to have no order, so what they leave may depend on it, as a list's order does.
    let mut seen = Set::new();
    let shared =
        declared.iter().flat_map(|&op| accesses::accumulated(rig.step, &[op])).filter(|&sum| !seen.insert(sum));
    let shared = Set::from_iter(shared);
    let compared = if shared.is_empty() || marked.is_empty() { &case.buffers() - &shared } else { marked };
    let mut judge = |rig: &mut Rig, order: &[usize]| {
        let wrong = case.judge(rig, &compared, DECLARED_ORDER, |rig| rig.walk(&choices, order, Rig::run_op))?;
        Ok::<_, Error>(wrong.map(Wrong::cause))
    };

    let later = |place: usize| declared[place + 1..].iter().map(move |&late| (declared[place], late));
    let mut untried =
        Vec::from_iter((0..declared.len()).flat_map(later).filter(|&(early, late)| !dag.precedes(early, late)));
    let (mut needed, mut findings) = (Vec::new(), Vec::new());
    while let Some(&(delayed, _)) = untried.first() {
        let order = cheapest_first(&dag, &needed, |op| (op == delayed, std::cmp::Reverse(place_of(op))));
        let Some(mut difference) = judge(rig, &order)? else {
            let place = |op: usize| order.iter().position(|&own| own == op);
            untried.retain(|&(early, late)| early != delayed && place(early) < place(late));
            continue;
        };
        let exchanges = exchanges(declared, &order);
        let after = |count: usize| {
            let mut order = declared.to_vec();
            exchanges[..count].iter().for_each(|&place| order.swap(place, place + 1));
            order
        };
        let (mut right, mut wrong) = (0, exchanges.len());
        while wrong - right > 1 {
            let middle = right.midpoint(wrong);
            match judge(rig, &after(middle))? {
                Some(found) => (wrong, difference) = (middle, found),
                None => right = middle,
            }
        }
        // State outside the buffers may take many steps to show, and then no order is to blame.
        if wrong == 0 || judge(rig, declared)?.is_some() {
            return Ok(vec![Finding::Unrepeatable { difference }]);
        }
        let [early, late] = [0, 1].map(|side| after(right)[exchanges[right] + side]);
        needed.push((early, late));
        findings.push(Finding::Unordered { early: graph.label(early), late: graph.label(late), difference });
    }
    Ok(findings)
}
