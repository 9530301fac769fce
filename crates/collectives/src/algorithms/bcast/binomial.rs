//! Down a binomial tree of depth log p.

use crate::Area::Output;
use crate::algorithms::patterns::{Group, spread};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    spread(plan, Group::from(shape.root, shape, rank), Output.block(0, shape.count));
}
