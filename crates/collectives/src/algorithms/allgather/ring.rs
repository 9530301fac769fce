//! Each rank passes on to the next the block that it has just received: p − 1 rounds.

use crate::Area::{Input, Output};
use crate::algorithms::patterns::{Group, ring_allgather};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let &Shape { ranks, count, .. } = shape;
    plan.copy(Input.block(0, count), Output.block(rank, count));
    ring_allgather(plan, Group::from(0, shape, rank), Output.blocks(0..ranks, count));
}
