//! Each rank sends its block straight to every other: one round of p − 1 messages.

use crate::algorithms::patterns::mesh_allgather;
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    mesh_allgather(plan, shape, rank, vec![shape.ranks]);
}
