//! Ranks form the most even X×Y grid, and blocks travel along the row, then the column.

use crate::algorithms::patterns::{mesh_alltoall, sides};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    mesh_alltoall(plan, shape, rank, sides(shape.ranks, 2));
}
