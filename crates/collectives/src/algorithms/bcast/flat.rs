//! The root sends to every other rank.

use crate::Area::Output;
use crate::algorithms::patterns::Group;
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let (all, data) = (Group::from(shape.root, shape, rank), Output.block(0, shape.count));
    match all.place {
        0 => plan.round(all.others().map(|to| (all.rank(to), data)), []),
        _ => plan.round([], [(shape.root, data)]),
    }
}
