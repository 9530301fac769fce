//! Up a binomial tree to rank 0, and down it again.

use crate::algorithms::patterns::{Group, collect, running_total, spread};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let total = running_total(plan, shape.count, true);
    let all = Group::from(0, shape, rank);
    collect(plan, all, total);
    spread(plan, all, total);
}
