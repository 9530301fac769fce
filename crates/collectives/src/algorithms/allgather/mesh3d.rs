//! Ranks form the most even X×Y×Z grid, and share all that they have along the row, then the column,
//! then across planes (Faraj and Yuan, ICS 2005).

use crate::algorithms::patterns::{mesh_allgather, sides};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    mesh_allgather(plan, shape, rank, sides(shape.ranks, 3));
}
