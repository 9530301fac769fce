//! Finds pairs of ops that lack a dependency.
//!
//! Each op in turn is delayed for as long as the graph allows. If that changes the result, bisection finds two
//! neighbouring ops whose exchange changes it.

use std::collections::BTreeSet;

use khumbu_core::Dag;

use super::{Case, Mistakes, ONLY_DISTURBED, not_repeatable};
use crate::Error;
use crate::measure::accesses;
use crate::measure::compare::Expected;
use crate::measure::rig::Rig;

/// What the declared order gives.
struct Target<'a> {
    case: Case<'a>,
    expected: Vec<Expected>,
}

impl<'a> Target<'a> {
    /// Returns `None` if `order` fails.
    fn of(rig: &mut Rig, case: Case<'a>, order: &[usize], buffers: &BTreeSet<usize>) -> Result<Option<Self>, Error> {
        if let Some(failure) = case.run(rig, order)? {
            return case.require_again(rig, order, &failure).map(|()| None);
        }
        let expected = Expected::capture(rig.step, &Vec::from_iter(buffers.iter().copied()))?;
        Ok(Some(Self { case, expected }))
    }

    /// How the result of `order` differs in some of the buffers, on any rank.
    fn difference(&self, rig: &mut Rig, order: &[usize], buffers: &BTreeSet<usize>) -> Result<Option<String>, Error> {
        match self.case.run(rig, order)? {
            Some(failure) => Ok(Some(failure)),
            None => rig.difference(&self.expected, |buffer| buffers.contains(&buffer), "the declared order"),
        }
    }
}

/// Two orders that differ by one exchange of neighbours, of which only the first is right.
struct Exchange {
    right: Vec<usize>,
    place: usize,
    difference: String,
}

impl Exchange {
    fn ops(&self) -> [usize; 2] {
        [self.right[self.place], self.right[self.place + 1]]
    }
}

pub(super) fn find(rig: &mut Rig, case: Case, mistakes: &mut Mistakes) -> Result<(), Error> {
    let graph = rig.step.graph().clone();
    let (dag, marked) = (graph.dag(case.choices), accesses::marked(rig.step));
    let mut compared =
        &BTreeSet::from_iter(rig.saved.keys().copied()) - &(&accumulated_by_several(rig, &dag) - &marked);
    let Some(target) = Target::of(rig, case, dag.ops(), &compared)? else { return Ok(()) };
    let has_marked = rig.anywhere(!marked.is_empty())?;
    if let Some(difference) = target.difference(rig, dag.ops(), &compared)? {
        // Scratch may differ from run to run, as when threads append to a list. Then only the outputs can tell.
        compared = marked.clone();
        if !has_marked || target.difference(rig, dag.ops(), &compared)?.is_some() {
            mistakes.add(&[], not_repeatable(&difference));
            return Ok(());
        }
    }

    for place in 0..dag.ops().len() {
        let mut found = delay(rig, &target, &dag, place, &compared)?;
        if let Some(exchange) = &found
            && has_marked
            && accumulate_together(rig, exchange.ops())?
        {
            // They may come in any order, and what follows from that in scratch is no mistake.
            found = delay(rig, &target, &dag, place, &marked)?;
        }
        let Some(exchange) = found else { continue };
        // State outside the buffers may take many steps to show, and then no order is to blame.
        if let Some(difference) = target.difference(rig, dag.ops(), &compared)? {
            mistakes.add(&[], not_repeatable(&difference));
            return Ok(());
        }
        let [early, late] = exchange.ops().map(|op| graph.label(op));
        let caveat = if shows_undisturbed(rig, case, &exchange, &compared)? { "" } else { ONLY_DISTURBED };
        // A wait stands for its post.
        let ops = exchange.ops().map(|op| graph.ops().iter().position(|post| post.wait == Some(op)).unwrap_or(op));
        let sentence = format!(
            "ops {early:?} and {late:?} lack a dependency: when {early:?} is delayed past {late:?}, {}{caveat}",
            exchange.difference
        );
        mistakes.add(&ops, sentence);
    }
    Ok(())
}

/// Ops that accumulate are declared to have no order, so what they leave may depend on it: rounding, or a list's order.
fn accumulated_by_several(rig: &Rig, dag: &Dag) -> BTreeSet<usize> {
    let mut seen = BTreeSet::new();
    dag.ops()
        .iter()
        .flat_map(|&op| accesses::accumulated(rig.step, op))
        .filter(|&buffer| !seen.insert(buffer))
        .collect()
}

fn accumulate_together(rig: &Rig, ops: [usize; 2]) -> Result<bool, Error> {
    let [first, second] = ops.map(|op| accesses::accumulated(rig.step, op));
    rig.anywhere(!first.is_disjoint(&second))
}

/// Delays the op at `place` in the declared order, and returns the exchange that changes the result, if any does.
fn delay(
    rig: &mut Rig,
    target: &Target,
    dag: &Dag,
    place: usize,
    compared: &BTreeSet<usize>,
) -> Result<Option<Exchange>, Error> {
    // The ops that overtake this one come forward one at a time, each past it and those that follow it.
    let declared = dag.ops();
    let overtaking = (place + 1..declared.len()).filter(|&later| !dag.precedes(declared[place], declared[later]));
    let exchanges = Vec::from_iter(overtaking.enumerate().flat_map(|(passed, later)| (place + passed..later).rev()));
    let order_after = |count: usize| {
        let mut order = declared.to_vec();
        for &at in &exchanges[..count] {
            order.swap(at, at + 1);
        }
        order
    };
    if exchanges.is_empty() {
        return Ok(None);
    }
    let (mut right, mut wrong) = (0, exchanges.len());
    let Some(mut difference) = target.difference(rig, &order_after(wrong), compared)? else { return Ok(None) };
    while wrong - right > 1 {
        let middle = right.midpoint(wrong);
        match target.difference(rig, &order_after(middle), compared)? {
            Some(found) => (wrong, difference) = (middle, found),
            None => right = middle,
        }
    }
    Ok(Some(Exchange { right: order_after(right), place: exchanges[right], difference }))
}

fn shows_undisturbed(
    rig: &mut Rig,
    case: Case,
    exchange: &Exchange,
    compared: &BTreeSet<usize>,
) -> Result<bool, Error> {
    let Some(target) = Target::of(rig, case.undisturbed(), &exchange.right, compared)? else { return Ok(false) };
    let mut wrong = exchange.right.clone();
    wrong.swap(exchange.place, exchange.place + 1);
    Ok(target.difference(rig, &wrong, compared)?.is_some())
}
