//! Steps that run ahead: the host issues the next step while the device still works on this one.
//!
//! The host goes through a schedule's actions again and again, and each time through is a *pass*. Pass `n` issues
//! step `n`, apart from its *late* ops, which it leaves to pass `n + 1`. So a message can travel, or a norm be fetched,
//! while the next step's kernels are issued. Which ops are late is a choice like any other.
//!
//! A *tie* is a dependency between ops of two steps ([`ties`]). Those between ops of one pass become edges of the pass's
//! [`Dag`](crate::Dag), which solvers then order as they would any other. The rest are covered by *carried* waits
//! ([`carry`]). Such a wait stands before its event's record, and so waits for the record of the pass before, as it
//! does in CUDA. The legality check ([`check`]) works from the ties themselves, and trusts neither step.

pub(crate) mod carry;
mod check;
pub(crate) mod ties;

use ties::can_hold_host;

use crate::tables::{Lateness, Tables};
use crate::{Action, Choice, ChoiceKind, Graph, GraphError, Key, Schedule, Spec, did_you_mean};

/// The name of the choice of which ops are late, and its first value.
const LATE_OPS: &str = "late ops";
const NONE_LATE: &str = "none";
/// Only this many of a step's last host ops and waits can be the first that is late. An earlier one takes nearly the
/// whole step with it, which is the same as none being late.
const MOST_CANDIDATES: usize = 6;
/// With this many swaps, any memory has its own name again within as many steps as a [`Conflict`](crate::Conflict) can say.
const MOST_SWAPS: usize = u8::MAX as usize - 1;

/// Checks a spec's swaps, and adds the choice of late ops to the tables of its declared ops.
pub(crate) fn add_late_ops(spec: &Spec, tables: &mut Tables) -> Result<(), GraphError> {
    check_swaps(spec)?;
    (tables.runs_ahead, tables.swaps) = (spec.run_ahead, spec.swaps.clone());
    // An early end decides which ops of its own step run, so those must all be in its pass.
    if !spec.run_ahead || tables.ops.iter().any(|op| op.may_end) {
        return Ok(());
    }
    let mut first_ops: Vec<usize> = Vec::new();
    for (index, op) in tables.ops.iter().enumerate().skip(1).filter(|(_, op)| can_hold_host(op.kind)) {
        if first_ops.iter().all(|&other| tables.ops[other].name != op.name) {
            first_ops.push(index);
        }
    }
    first_ops.reverse();
    first_ops.truncate(MOST_CANDIDATES);
    if first_ops.is_empty() {
        return Ok(());
    }
    let names = first_ops.iter().map(|&op| format!("from {}", tables.ops[op].name).as_str().into());
    let values = [NONE_LATE.into()].into_iter().chain(names).collect();
    let choice = tables.add_choice(Choice::new(ChoiceKind::Late, LATE_OPS, values), &[Key::Field("run_ahead")])?;
    tables.lateness = Some(Lateness { choice, first_ops });
    Ok(())
}

fn check_swaps(spec: &Spec) -> Result<(), GraphError> {
    if spec.swaps.len() > MOST_SWAPS {
        return Err(GraphError::new(
            &[Key::Field("swaps")],
            format!("the graph passes the limit of {MOST_SWAPS} swaps"),
        ));
    }
    match spec.swaps.iter().position(|[a, b]| a == b) {
        Some(index) => Err(wrong_swap(index, format!("buffer {:?} is swapped with itself", spec.swaps[index][0]))),
        None => Ok(()),
    }
}

fn wrong_swap(index: usize, fault: String) -> GraphError {
    GraphError::new(&[Key::Field("swaps"), Key::Item(index)], fault)
}

impl Graph {
    /// The graph of a spec that was written by hand, where a swapped buffer that no op uses is a slip. In a program's
    /// graph it is not: buffers are declared there, and a rank with no rows uses none.
    ///
    /// # Errors
    /// As [`Graph::new`], or if there is such a buffer.
    pub fn written(spec: Spec) -> Result<Self, GraphError> {
        let graph = Self::new(spec)?;
        let used =
            || graph.ops().iter().flat_map(|op| op.accesses.iter().flatten()).map(|access| access.buffer.as_str());
        for (index, pair) in graph.spec().swaps.iter().enumerate() {
            if let Some(name) = pair.iter().find(|name| used().all(|buffer| buffer != *name)) {
                let hint = did_you_mean(name, used());
                return Err(wrong_swap(index, format!("buffer {name:?} is swapped, but no op uses it{hint}")));
            }
        }
        Ok(graph)
    }

    /// Whether the host may go on to the next step before the ops of `schedule` are done.
    ///
    /// That is so if the graph says `run_ahead`. It is also so if the schedule ends with a stream's wait, which can
    /// only be meant for the next step.
    pub fn runs_ahead(&self, schedule: &Schedule) -> bool {
        self.spec().run_ahead || matches!(schedule.actions.last(), Some(Action::StreamWait { .. }))
    }

    /// The most steps that the swaps take to give some memory its own name again.
    pub fn swap_period(&self) -> usize {
        let period = |buffer: &String| {
            let names =
                std::iter::successors(Some(buffer.as_str()), |name| Some(ties::after_swaps(self.tables(), name)));
            1 + names.skip(1).take_while(|name| name != buffer).count()
        };
        self.spec().swaps.iter().flatten().map(period).max().unwrap_or(1)
    }

    /// The index of the choice of which ops are late, if steps run ahead and any op can be. All its values give the
    /// same result.
    pub fn late_choice(&self) -> Option<usize> {
        self.tables().lateness.as_ref().map(|lateness| lateness.choice)
    }

    /// The name of the first op that is late under that value of the [choice](Graph::late_choice), if any is.
    pub fn first_late_op(&self, value: usize) -> Option<&str> {
        let op = self.tables().lateness.as_ref()?.first_ops[value.checked_sub(1)?];
        Some(&self.ops()[op].name)
    }

    /// `choices`, with no op late.
    pub fn without_late_ops(&self, choices: &[Option<usize>]) -> Vec<Option<usize>> {
        let mut choices = choices.to_vec();
        if let Some(choice) = self.late_choice() {
            choices[choice] = Some(0);
        }
        choices
    }
}
