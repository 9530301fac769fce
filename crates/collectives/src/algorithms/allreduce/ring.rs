//! Pieces go once around a ring to be combined, and once more to be shared: 2(p − 1) rounds.

use crate::algorithms::patterns::{Group, ring_allgather, ring_reduce_scatter, running_total};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let total = running_total(plan, shape.count, true);
    let all = Group::from(0, shape, rank);
    ring_reduce_scatter(plan, all, total);
    ring_allgather(plan, all, total);
}
