//! The decision process: what solvers search.

use std::fmt::Debug;

use crate::{Graph, Schedule, Space};

/// A tree of decisions whose leaves are schedules.
///
/// Every leaf is a legal schedule in canonical form, and no two leaves are equal.
pub trait Process {
    /// A partial schedule.
    type State: Clone;
    /// One move.
    type Decision: Copy + PartialEq + Debug;

    /// The graph being scheduled.
    fn graph(&self) -> &Graph;

    /// The state before any decision.
    fn initial(&self) -> Self::State;

    /// Replaces the contents of `out` with the moves from `state`, in a stable order.
    /// There are none exactly when the schedule is complete.
    fn decisions_into(&self, state: &Self::State, out: &mut Vec<Self::Decision>);

    /// Takes one of the state's decisions, in place. Any other decision may panic.
    fn advance(&self, state: &mut Self::State, decision: Self::Decision);

    /// The schedule so far.
    fn schedule(&self, state: &Self::State) -> Schedule;

    /// The decisions that lead to a legal `schedule`. If it is not a leaf, those that follow it
    /// as far as they can.
    fn path(&self, schedule: &Schedule) -> Vec<Self::Decision>;

    /// A decision in words.
    fn describe(&self, decision: Self::Decision) -> String;

    /// The space, when every schedule of one is a leaf, so that a solver may build its own.
    fn space(&self) -> Option<&Space> {
        None
    }

    /// The moves from `state`.
    fn decisions(&self, state: &Self::State) -> Vec<Self::Decision> {
        let mut decisions = Vec::new();
        self.decisions_into(state, &mut decisions);
        decisions
    }

    /// The state after one of its decisions.
    fn apply(&self, state: &Self::State, decision: Self::Decision) -> Self::State {
        let mut next = state.clone();
        self.advance(&mut next, decision);
        next
    }

    /// A random leaf. `below(n)` returns a number less than `n`.
    fn sample(&self, below: &mut dyn FnMut(usize) -> usize) -> Schedule {
        let (mut state, mut decisions) = (self.initial(), Vec::new());
        loop {
            self.decisions_into(&state, &mut decisions);
            if decisions.is_empty() {
                return self.schedule(&state);
            }
            self.advance(&mut state, decisions[below(decisions.len())]);
        }
    }
}
