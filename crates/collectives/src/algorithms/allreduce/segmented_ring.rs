//! The ring, on one stretch of the data after another, so that no message is longer than a segment.

use crate::algorithms::patterns::{Group, ring_allgather, ring_reduce_scatter, running_total, segments};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let total = running_total(plan, shape.count, true);
    let all = Group::from(0, shape, rank);
    for stretch in segments(total, shape.segment * shape.ranks) {
        ring_reduce_scatter(plan, all, stretch);
        ring_allgather(plan, all, stretch);
    }
}
