//! Device ops that communicate, as calls to NCCL do, *take turns*: no two of them run at once.
//!
//! Their order is the schedule's to choose. Every rank runs the same schedule, so the order is the same on all,
//! and an op meets its namesakes on the other ranks. That is all that an op needs if its messages have both ends
//! in it. But NCCL has no tags, so an op whose messages end in *another* op is matched by its place alone. Where
//! the declarations show that there may be such an op, all keep their declared order.

use std::collections::BTreeSet;

use crate::{Dag, Kind, Op, OpSpec, Spec};

impl Op {
    /// Whether it is a device op that communicates.
    pub(crate) fn takes_turns(&self) -> bool {
        self.kind == Kind::Device && self.channel.is_some()
    }
}

impl Spec {
    /// Whether its device ops that communicate must keep their declared order.
    pub(crate) fn fixes_turns(&self) -> bool {
        // What such an op sends may well be received by another.
        let only_sends = |op: &OpSpec| !op.reads.is_empty() && op.writes.is_empty() && op.accumulates.is_empty();
        let ops = self.turn_takers();
        self.communicates_in_order
            || ops.len() > 1 && ops.iter().any(|(_, op)| only_sends(op))
            || self.graphs.iter().any(Self::fixes_turns)
    }

    /// Whether they must keep it in the union with another rank's graph, even if this one alone does not say so.
    pub(crate) fn fixes_turns_with(&self, other: &Self) -> bool {
        let [own, others] =
            [self, other].map(|spec| BTreeSet::from_iter(spec.turn_takers().into_iter().map(|op| op.0)));
        // A rank that lacks an op may answer it in an op of another name.
        let is_uneven = own != others && own.union(&others).count() > 1;
        is_uneven || other.fixes_turns() && !self.fixes_turns()
    }

    /// Its device ops that communicate, each with its path.
    fn turn_takers(&self) -> Vec<(String, &OpSpec)> {
        let mut left: Vec<_> = self.ops.iter().map(|op| (op.name.clone(), op)).collect();
        let mut found = Vec::new();
        while let Some((path, op)) = left.pop() {
            left.extend(op.alternatives.iter().chain(&op.ops).map(|inner| (format!("{path}/{}", inner.name), inner)));
            if op.kind == Kind::Device && op.channel.is_some() {
                found.push((path, op));
            }
        }
        found
    }
}

impl Dag {
    /// The device ops that must be done before `op`, if `latest` is the last op issued before it that takes turns.
    #[inline]
    pub(crate) fn awaited_after(&self, op: usize, latest: Option<usize>) -> impl Iterator<Item = usize> {
        self.awaited[op].iter().copied().chain(latest.filter(|_| self.turn_takers.contains(op)))
    }
}
