//! Where the dependencies between steps come from, and what they make of one pass.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::dag::{Carried, Cycle, edges_of_step, sort};
use crate::edges::{Incoming, releaser};
use crate::tables::{Tables, Tie};
use crate::{Access, Cause, Dag, Kind, Mode, Op};

/// Whether an op of this kind is worth making late. A post holds the host too, but a late one delays its message.
pub(super) fn can_hold_host(kind: Kind) -> bool {
    matches!(kind, Kind::Host | Kind::Wait)
}

impl Dag {
    /// The edges within one pass of steps that run ahead.
    pub(crate) fn of_pass(tables: &Tables, choices: &[Option<usize>]) -> Self {
        let (present, incoming) = edges_of_step(tables, Some(choices));
        let sorted = sort(&incoming, &tables.positions).expect("all alternatives together are acyclic");
        let cycle =
            Cycle::new(tables, choices, &Self::of_sorted(tables, &present, &incoming, &sorted), &incoming, &sorted);

        let (mut incoming, mut carried) = (vec![Vec::new(); tables.ops.len()], vec![Vec::new(); tables.ops.len()]);
        for tie in &cycle.ties {
            match cycle.passes(tie) {
                0 => incoming[tie.to].push((tie.from, tie.cause.clone())),
                passes if tables.ops[tie.from].kind == Kind::Device => {
                    carried[tie.to].push(Carried { op: tie.from, passes })
                }
                _ => {}
            }
        }
        let sorted =
            sort(&incoming, &tables.positions).expect("within a pass, no edge leads from an early op to a late one");
        let mut pass = Self::of_sorted(tables, &present, &incoming, &sorted);
        // Nothing has to be done by the end of a pass.
        pass.awaited[tables.ops.len()].clear();
        (pass.cycle, pass.carried) = (Some(Arc::new(cycle)), carried);
        pass
    }
}

impl Cycle {
    /// `step` has the edges within one step, and `sorted` lists the nodes of `incoming`, which it was made from.
    pub fn new(tables: &Tables, choices: &[Option<usize>], step: &Dag, incoming: &Incoming, sorted: &[usize]) -> Self {
        let mut is_present = FixedBitSet::with_capacity(tables.ops.len());
        is_present.extend(step.ops().iter().copied());

        let mut across = conflicts(tables, step.ops());
        across.extend(tables.listed_ties.iter().filter(|tie| is_present[tie.from] && is_present[tie.to]).cloned());
        across.extend(network_ties(tables, step.ops()));
        across.extend(ties_of_after(tables.ops.len(), incoming, sorted));
        for tie in &mut across {
            tie.from = releaser(tables, tie.from, &tie.cause);
        }
        across.extend(channel_ties(tables, step.ops()));

        let within = |edge: &crate::Edge| Tie { from: edge.from, to: edge.to, steps: 0, cause: edge.cause.clone() };
        let late = late_ops(tables, choices, step);
        let mut ties = Vec::from_iter(step.edges().iter().map(within));
        ties.extend(turn_ties(step, &late));
        ties.extend(without_implied(step, tables.ops.len(), across));
        Self { ties, late }
    }

    /// How many passes after its first op a tie's second is issued.
    pub fn passes(&self, tie: &Tie) -> usize {
        // All that depends on a late op within a step is late too, so this is never negative.
        tie.steps + usize::from(self.late[tie.to]) - usize::from(self.late[tie.from])
    }
}

fn late_ops(tables: &Tables, choices: &[Option<usize>], step: &Dag) -> FixedBitSet {
    let mut late = FixedBitSet::with_capacity(tables.ops.len());
    let first = tables.lateness.as_ref().and_then(|lateness| {
        let value = choices[lateness.choice]?;
        lateness.first_ops.get(value.checked_sub(1)?).copied()
    });
    let Some(first) = first else { return late };
    for &op in step.ops() {
        let is_chosen = op >= first && can_hold_host(tables.ops[op].kind);
        late.set(op, is_chosen || step.predecessors(op).iter().any(|&before| late[before]));
    }
    late
}

/// The name that the memory of `buffer` has in the next step.
pub(super) fn after_swaps<'a>(tables: &'a Tables, buffer: &'a str) -> &'a str {
    tables.swaps.iter().fold(buffer, |name, [a, b]| match name {
        _ if name == a => b,
        _ if name == b => a,
        _ => name,
    })
}

/// The pairs of ops in `present` that use the same memory in different steps, and of which one changes it.
pub(crate) fn conflicts(tables: &Tables, present: &[usize]) -> Vec<Tie> {
    let mut uses: FxHashMap<&str, Vec<(usize, Mode, &Access)>> = FxHashMap::default();
    let mut buffers = Vec::new();
    for &op in present {
        for (list, mode) in tables.ops[op].accesses.iter().zip(Mode::ALL) {
            for access in list {
                let list = uses.entry(&access.buffer).or_default();
                buffers.extend(list.is_empty().then_some(access.buffer.as_str()));
                list.push((op, mode, access));
            }
        }
    }

    let mut found = Vec::new();
    for buffer in buffers {
        let (cause, mut later_name) = (Cause::Buffer(buffer.into()), buffer);
        // The memory goes through other names, until it has its own again. What comes after that is implied.
        for steps in 1.. {
            later_name = after_swaps(tables, later_name);
            for &(from, first_mode, first) in &uses[buffer] {
                for &(to, second_mode, second) in uses.get(later_name).into_iter().flatten() {
                    let clashes = first_mode.conflicts_with(second_mode);
                    let overlaps = || first.region.iter().zip(&second.region).all(|(a, b)| a.may_overlap(b));
                    if clashes && overlaps() && tables.together(from, to) {
                        found.push(Tie { from, to, steps, cause: cause.clone() });
                    }
                }
            }
            if later_name == buffer {
                break;
            }
        }
    }
    found
}

/// A device op that communicates overlaps no communication of another step.
fn network_ties(tables: &Tables, present: &[usize]) -> Vec<Tie> {
    let communicates = |op: &Op| op.kind != Kind::Wait && (op.channel.is_some() || op.collective);
    let users = Vec::from_iter(present.iter().copied().filter(|&op| communicates(&tables.ops[op])));
    let on_device = |op: usize| tables.ops[op].kind == Kind::Device;
    let pairs = users.iter().flat_map(|&from| users.iter().map(move |&to| (from, to)));
    let pairs = pairs.filter(|&(from, to)| on_device(from) || on_device(to));
    pairs.map(|(from, to)| Tie { from, to, steps: 1, cause: Cause::Communication }).collect()
}

/// The ops that [take turns](crate::turns) within a pass do so in the schedule's order. A late one is in another pass than
/// the early ones of its step, and so takes its turn after them all.
fn turn_ties(step: &Dag, late: &FixedBitSet) -> Vec<Tie> {
    let pairs = step
        .turn_takers
        .difference(late)
        .flat_map(|from| step.turn_takers.intersection(late).map(move |to| (from, to)));
    pairs.map(|(from, to)| Tie { from, to, steps: 0, cause: Cause::Communication }).collect()
}

/// `after` stands for state that two ops share without declaring it. So the first must not get at that state again, in
/// the next step, before the second is done with it.
fn ties_of_after(ops: usize, incoming: &Incoming, sorted: &[usize]) -> Vec<Tie> {
    let mut earlier = vec![FixedBitSet::with_capacity(ops); incoming.len()];
    let mut found = Vec::new();
    for &node in sorted {
        let mut all = std::mem::take(&mut earlier[node]);
        for &(from, _) in incoming[node].iter().filter(|(_, cause)| *cause == Cause::After) {
            all.union_with(&earlier[from]);
            all.extend((from < ops).then_some(from));
        }
        if node < ops {
            found.extend(all.ones().map(|to| Tie { from: node, to, steps: 1, cause: Cause::After }));
        }
        earlier[node] = all;
    }
    found
}

/// A channel carries the messages of one step at a time, so that a program needs only one set of requests for it.
fn channel_ties(tables: &Tables, present: &[usize]) -> Vec<Tie> {
    let mut senders = vec![Vec::new(); tables.channels.len()];
    for &op in present.iter().filter(|&&op| matches!(tables.ops[op].kind, Kind::Post | Kind::Host)) {
        if let Some(channel) = tables.ops[op].channel {
            senders[channel].push(op);
        }
    }
    let mut found = Vec::new();
    for (senders, name) in senders.iter().zip(&tables.channels) {
        let name: Arc<str> = name.as_str().into();
        for from in senders.iter().map(|&op| tables.ops[op].wait.unwrap_or(op)) {
            found.extend(senders.iter().map(|&to| Tie { from, to, steps: 1, cause: Cause::Channel(name.clone()) }));
        }
    }
    found
}

/// Leaves out the ties that follow from another of as many steps, with the edges within the steps at its two ends.
fn without_implied(step: &Dag, ops: usize, mut ties: Vec<Tie>) -> Vec<Tie> {
    // An op keeps its stream, so it follows itself.
    ties.retain(|tie| tie.from != tie.to);
    ties.sort_by_key(|tie| (tie.steps, tie.to));
    let mut kept = Vec::new();
    for ties in ties.chunk_by(|a, b| a.steps == b.steps) {
        // For each op, the ops of the earlier step that are done before it.
        let mut done = vec![FixedBitSet::with_capacity(ops); ops];
        for &op in step.ops() {
            let own = &ties[ties.partition_point(|tie| tie.to < op)..ties.partition_point(|tie| tie.to <= op)];
            let mut implied = std::mem::take(&mut done[op]);
            step.predecessors(op).iter().for_each(|&before| implied.union_with(&done[before]));
            own.iter().for_each(|tie| implied.union_with(step.ancestors(tie.from)));
            kept.extend(own.iter().filter(|tie| !implied.put(tie.from)).cloned());
            done[op] = implied;
        }
    }
    kept
}
