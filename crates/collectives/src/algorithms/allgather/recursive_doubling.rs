//! Ranks at distances 1, 2, 4, … swap all that they have: log p rounds, for a power of two.

use crate::algorithms::patterns::mesh_allgather;
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    mesh_allgather(plan, shape, rank, vec![2; shape.ranks.ilog2() as usize]);
}
