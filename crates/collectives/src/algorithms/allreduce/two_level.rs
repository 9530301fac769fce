//! Each node reduces to its first rank, those use recursive doubling, and each spreads the result.

use crate::algorithms::patterns::{Group, collect, recursive_doubling, running_total, spread};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let total = running_total(plan, shape.count, true);
    let (node, leaders) = Group::nodes(shape, rank);
    collect(plan, node, total);
    leaders.into_iter().for_each(|leaders| recursive_doubling(plan, leaders, total));
    spread(plan, node, total);
}
