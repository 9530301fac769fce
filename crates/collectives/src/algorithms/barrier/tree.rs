//! Signals go up a binomial tree, and down it again.

use crate::algorithms::patterns::Group;
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let (parent, children) = Group::from(0, shape, rank).tree();
    plan.signals([], children.clone());
    plan.signals(parent, parent);
    plan.signals(children.rev(), []);
}
