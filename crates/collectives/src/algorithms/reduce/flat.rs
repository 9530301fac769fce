//! The root receives from every other rank in turn, and combines them in order.

use crate::Area::{Input, Scratch};
use crate::algorithms::patterns::running_total;
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let &Shape { ranks, count, root, .. } = shape;
    if rank != root {
        return plan.round([(root, Input.block(0, count))], []);
    }
    let total = running_total(plan, count, true);
    for from in (0..root).rev().chain(root + 1..ranks) {
        plan.round([], [(from, Scratch.block(0, count))]);
        plan.reduce(Scratch.block(0, count), total, from < root);
    }
}
