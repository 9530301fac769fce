//! Up a binomial tree to rank 0, which keeps the order, and from there to the root.

use crate::algorithms::patterns::{Group, collect, running_total};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let total = running_total(plan, shape.count, rank == shape.root);
    collect(plan, Group::from(0, shape, rank), total);
    if shape.root != 0 {
        plan.round((rank == 0).then_some((shape.root, total)), (rank == shape.root).then_some((0, total)));
    }
}
