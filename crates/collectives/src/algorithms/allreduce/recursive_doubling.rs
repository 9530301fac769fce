//! Ranks at distances 1, 2, 4, … swap and combine their totals: log p rounds, and two more unless
//! p is a power of two.

use crate::algorithms::patterns::{Group, recursive_doubling, running_total};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let total = running_total(plan, shape.count, true);
    recursive_doubling(plan, Group::from(0, shape, rank), total);
}
