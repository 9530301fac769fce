//! Pieces go around a ring to be combined, and each rank sends its own to the root.

use crate::algorithms::patterns::{Group, piece, ring_reduce_scatter, running_total};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let total = running_total(plan, shape.count, rank == shape.root);
    let all = Group::from(0, shape, rank);
    ring_reduce_scatter(plan, all, total);
    match rank == shape.root {
        true => plan.round([], all.others().map(|from| (from, piece(all, total, from)))),
        false => plan.round([(shape.root, piece(all, total, rank))], []),
    }
}
