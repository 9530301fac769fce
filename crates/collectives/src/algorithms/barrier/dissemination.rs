//! Each rank signals those 1, 2, 4, … after it: ⌈log p⌉ rounds (Hensgen, Finkel and Manber, 1988).

use crate::algorithms::patterns::doublings;
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let ranks = shape.ranks;
    doublings(ranks)
        .for_each(|distance| plan.signals([(rank + distance) % ranks], [(rank + ranks - distance) % ranks]));
}
