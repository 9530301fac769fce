//! Where edges come from: `after`, channels, conflicting accesses, and ops that may end the step.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::access::Mode;
use crate::tables::{Guard, Node, Tables};
use crate::{Access, Cause, Kind, Op};

/// For each node, the nodes before it. Ops come first, then two nodes for each group.
pub(crate) type Incoming = Vec<Vec<(usize, Cause)>>;

/// All edges between the ops in `present`, which is sorted. `taken` says which alternatives those are of.
pub(crate) fn incoming_edges(tables: &Tables, present: &[usize], taken: impl Fn(Guard) -> bool) -> Incoming {
    let count = tables.ops.len();
    let mut incoming: Incoming = vec![Vec::new(); count + 2 * tables.groups.len()];
    let number = |node| match node {
        Node::Op(op) => op,
        Node::Enter(group) => count + 2 * group,
        Node::Leave(group) => count + 2 * group + 1,
    };
    let is_present = |op: usize| present.binary_search(&op).is_ok();
    let exists = |node: Node| !matches!(node, Node::Op(op) if !is_present(op));
    for &(from, to, _) in tables.links.iter().filter(|link| taken(link.2) && exists(link.0) && exists(link.1)) {
        incoming[number(to)].push((number(from), Cause::After));
    }
    channel_edges(tables, present, &mut incoming);

    let listed = tables.conflicts.iter().filter(|conflict| is_present(conflict.0) && is_present(conflict.1));
    let listed = listed.map(|(first, second, buffer)| (*first, *second, Cause::Buffer(Arc::clone(buffer))));
    for (first, second, cause) in conflicts(tables, present, |_| true).into_iter().chain(listed) {
        let from = releaser(tables, first, &cause);
        // A wait may reach what its own posts held.
        if from != second {
            incoming[second].push((from, cause));
        }
    }

    for &ender in present.iter().filter(|&&op| tables.ops[op].may_end) {
        // A wait follows its posts, and has to run if they did.
        let is_later = |op: usize| tables.positions[op] > tables.positions[ender];
        let is_held = |&&op: &&usize| is_later(op) && tables.ops[op].kind != Kind::Wait && tables.together(ender, op);
        for &later in present.iter().filter(is_held) {
            incoming[later].push((ender, Cause::EarlyEnd));
        }
    }
    incoming
}

/// The op at whose end `op` lets go of a buffer or of the network. For a post, that is its wait.
pub(crate) fn releaser(tables: &Tables, op: usize, cause: &Cause) -> usize {
    match tables.ops[op].wait {
        Some(wait) if !tables.ops[op].buffered || *cause == Cause::Communication => wait,
        _ => op,
    }
}

/// On each channel: posts, then blocking sends, then waits.
fn channel_edges(tables: &Tables, present: &[usize], incoming: &mut Incoming) {
    #[derive(Clone, Default)]
    struct Users {
        posts: Vec<usize>,
        sends: Vec<usize>,
        waits: Vec<usize>,
    }
    let mut channels = vec![Users::default(); tables.channels.len()];
    for &index in present {
        let op = &tables.ops[index];
        match (op.kind, op.channel) {
            (Kind::Host, Some(channel)) => channels[channel].sends.push(index),
            (Kind::Post, Some(channel)) => {
                channels[channel].posts.push(index);
                channels[channel].waits.extend(op.wait);
            }
            _ => {}
        }
    }
    for (Users { posts, sends, waits }, name) in channels.iter_mut().zip(&tables.channels) {
        waits.sort_unstable();
        waits.dedup();
        let cause = Cause::Channel(name.as_str().into());
        for (earlier, later) in [(&*posts, &*sends), (posts, waits), (sends, waits)] {
            for &to in later {
                let earlier = earlier.iter().filter(|&&from| tables.together(from, to));
                incoming[to].extend(earlier.map(|&from| (from, cause.clone())));
            }
        }
    }
}

/// The network counts as a buffer that any number of MPI calls can share, but that a device op which
/// communicates cannot share with them: NCCL and MPI can deadlock when they overlap. Among themselves such
/// ops [take turns](crate::turns), which needs no edges unless their order is fixed.
fn network_use(tables: &Tables, op: &Op) -> Option<Mode> {
    match op.kind {
        Kind::Wait => None,
        Kind::Device => op.channel.map(|_| if tables.fixed_turns { Mode::Writes } else { Mode::Accumulates }),
        _ => (op.channel.is_some() || op.collective).then_some(Mode::Reads),
    }
}

/// The pairs of ops in `present` whose accesses conflict, the earlier declared first.
///
/// A pair is left out if others imply it by way of ops for which `is_sure` holds.
pub(crate) fn conflicts(
    tables: &Tables,
    present: &[usize],
    is_sure: impl Fn(&Op) -> bool,
) -> Vec<(usize, usize, Cause)> {
    struct Use<'a> {
        op: usize,
        mode: Mode,
        access: &'a Access,
    }
    // No real buffer has an empty name.
    let network = Access { buffer: String::new(), region: Vec::new() };
    let mut uses: FxHashMap<&str, (Cause, Vec<Use>)> = FxHashMap::default();
    uses.insert("", (Cause::Communication, Vec::new()));
    // For each op, the ops that the pairs so far put before it, with their waits if they are posts.
    let mut behind = vec![FixedBitSet::with_capacity(tables.ops.len()); tables.ops.len()];
    let mut found = Vec::new();
    let mut declared_order = present.to_vec();
    declared_order.sort_by_key(|&op| tables.positions[op]);
    for second in declared_order {
        let op = &tables.ops[second];
        let declared = op.accesses.iter().zip(Mode::ALL);
        let declared = declared.flat_map(|(list, mode)| list.iter().map(move |access| (mode, access)));
        let mut known = std::mem::take(&mut behind[second]);
        for (mode, access) in declared.chain(network_use(tables, op).map(|mode| (mode, &network))) {
            let (cause, earlier) = uses
                .entry(&access.buffer)
                .or_insert_with(|| (Cause::Buffer(access.buffer.as_str().into()), Vec::new()));
            for other in earlier.iter().rev() {
                let (first, clashes) = (other.op, mode.conflicts_with(other.mode));
                let is_news = first != second && !known.contains(first);
                if clashes && is_news && access.may_overlap(other.access) && tables.together(first, second) {
                    found.push((first, second, cause.clone()));
                    // Coming after a buffered post is not yet coming after its wait.
                    known.set(first, !tables.ops[first].buffered);
                    if is_sure(&tables.ops[first]) {
                        known.union_with(&behind[first]);
                    }
                }
            }
            earlier.push(Use { op: second, mode, access });
        }
        behind[second] = known;
    }
    found
}
