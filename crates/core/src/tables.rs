//! What a graph expands to: flat tables of ops, choices and channels, in which all is an index.

use std::ops::Range;
use std::sync::Arc;

pub(crate) use crate::choice::Guard;
use crate::constraints::Constraint;
use crate::loops::Loop;
use crate::{Access, Cause, Choice, GraphError, Key, Kind};

/// An op that can be issued: its kind is host, device, post or wait.
///
/// Ops are identified by their index in [`Graph::ops`](crate::Graph::ops), which is declaration order. The
/// [pieces](crate::Graph::piece) of loops come after all that was declared.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Op {
    /// Its name in schedules. The single-op alternatives of a choice all have the choice's.
    pub name: String,
    /// The names of the choices, alternatives and compounds around it, then its own, joined by `/`.
    /// No other op has the same.
    pub path: String,
    /// What it is.
    pub kind: Kind,
    /// An index into [`Graph::channels`](crate::Graph::channels). A wait has its first post's, and a collective post may have one of its own.
    pub channel: Option<usize>,
    /// For a post, the wait that completes it.
    pub wait: Option<usize>,
    /// For a wait, the posts that it completes, of every alternative.
    pub posts: Vec<usize>,
    /// Whether it calls a collective, or starts one.
    pub collective: bool,
    /// For a post, whether it is done with its buffers when it returns.
    pub buffered: bool,
    /// For a host op, whether it may end the step early.
    pub may_end: bool,
    /// For a device op, whether a CUDA graph can replay it.
    pub replayable: bool,
    /// The parameters that it reads, as indices into [`Graph::choices`](crate::Graph::choices).
    pub parameters: Vec<usize>,
    /// The innermost alternative that it belongs to, as a choice and one of its values.
    pub alternative: Option<(usize, usize)>,
    /// Reads, writes and accumulations.
    pub(crate) accesses: [Vec<Access>; 3],
    pub(crate) place: Vec<Key>,
}

/// An end of an explicit edge. A group is a choice or a compound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Node {
    Op(usize),
    Enter(usize),
    Leave(usize),
}

/// Op `from` of any step must be done before op `to` starts, `steps` steps later.
#[derive(Clone, Debug)]
pub(crate) struct Tie {
    pub from: usize,
    pub to: usize,
    pub steps: usize,
    pub cause: Cause,
}

/// The choice of which ops are late.
#[derive(Debug)]
pub(crate) struct Lateness {
    pub choice: usize,
    /// For each value but the first: a declared op. It is late, with the host ops and waits that are declared after it,
    /// and with all that depends on any of them.
    pub first_ops: Vec<usize>,
}

/// Where a cut is in the tables.
#[derive(Debug)]
pub(crate) struct Placed {
    pub choice: usize,
    pub tile: Option<usize>,
    pub limit: Option<usize>,
    /// For each way, the ops of its pieces.
    pub ops: Vec<Range<usize>>,
}

#[derive(Debug, Default)]
pub(crate) struct Tables {
    pub ops: Vec<Op>,
    pub choices: Vec<Choice>,
    pub constraints: Vec<Constraint>,
    pub channels: Vec<String>,
    pub groups: Vec<(String, Vec<Key>)>,
    pub links: Vec<(Node, Node, Guard)>,
    /// The spec's [conflicts](crate::Conflict): the earlier op, the later op and their buffer.
    pub conflicts: Vec<(usize, usize, Arc<str>)>,
    /// Those of its conflicts that lie between steps.
    pub listed_ties: Vec<Tie>,
    pub runs_ahead: bool,
    pub swaps: Vec<[String; 2]>,
    pub lateness: Option<Lateness>,
    /// For each declared op, its loop if the spec writes one.
    pub loops: Vec<Option<Loop>>,
    /// Where the spec's cuts are among the ops and choices.
    pub cuts: Vec<Placed>,
    /// The choice of time tiling. Its count and its tile come next.
    pub time_tiling: Option<usize>,
    /// For each op, its place in the declared order, in which a loop's pieces stand beside it.
    pub positions: Vec<usize>,
    /// Whether the ops that [take turns](crate::turns) keep their declared order.
    pub fixed_turns: bool,
}

impl Tables {
    /// Adds one of Khumbu's own choices, and returns its index.
    pub fn add_choice(&mut self, choice: Choice, place: &[Key]) -> Result<usize, GraphError> {
        if self.choices.iter().any(|other| other.name == choice.name && !self.exclusive(other.guard, choice.guard)) {
            let fault = format!("Khumbu needs the name {:?} for a choice of its own; rename yours", choice.name);
            return Err(GraphError::new(place, fault));
        }
        self.choices.push(choice);
        Ok(self.choices.len() - 1)
    }

    /// Whether two guards need different alternatives of one choice.
    pub fn exclusive(&self, a: Guard, b: Guard) -> bool {
        let chain = |guard: Guard| std::iter::successors(guard, |&(choice, _)| self.choices[choice].guard);
        chain(a).any(|a| chain(b).any(|b| a.0 == b.0 && a.1 != b.1))
    }

    /// Whether some set of choices leaves both ops.
    pub fn together(&self, a: usize, b: usize) -> bool {
        !self.exclusive(self.ops[a].alternative, self.ops[b].alternative)
    }
}

/// Whether the alternative that `guard` names was taken.
pub(crate) fn holds(guard: Guard, made: &[Option<usize>]) -> bool {
    guard.is_none_or(|(choice, value)| made[choice] == Some(value))
}
