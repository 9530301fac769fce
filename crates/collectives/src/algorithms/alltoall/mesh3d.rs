//! Ranks form the most even X×Y×Z grid, and blocks travel along the row, then the column, then
//! across planes.

use crate::algorithms::patterns::{mesh_alltoall, sides};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    mesh_alltoall(plan, shape, rank, sides(shape.ranks, 3));
}
