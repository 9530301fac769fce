//! Segments pass down a chain. A rank forwards one while it receives the next.

use crate::Area::Output;
use crate::algorithms::patterns::{Group, segments};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let (all, data) = (Group::from(shape.root, shape, rank), Output.block(0, shape.count));
    let parts: Vec<_> = segments(data, shape.segment).collect();
    for round in 0..=parts.len() {
        let send = round
            .checked_sub(1)
            .filter(|_| all.place + 1 < all.size)
            .map(|part| (all.rank(all.place + 1), parts[part]));
        plan.round(send, parts.get(round).filter(|_| all.place > 0).map(|&part| (all.rank(all.place - 1), part)));
    }
}
