//! Segments pass up a chain to the root. A rank forwards one while it receives the next.

use crate::Area::Scratch;
use crate::algorithms::patterns::{Group, running_total, segments};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let total = running_total(plan, shape.count, rank == shape.root);
    let all = Group::from(shape.root, shape, rank);
    let parts: Vec<_> = segments(total, shape.segment).collect();
    for round in 0..=parts.len() {
        let send = round.checked_sub(1).filter(|_| all.place > 0).map(|part| (all.rank(all.place - 1), parts[part]));
        let coming =
            parts.get(round).filter(|_| all.place + 1 < all.size).map(|&part| (Scratch.block(0, part.length), part));
        plan.round(send, coming.map(|(incoming, _)| (all.rank(all.place + 1), incoming)));
        coming.into_iter().for_each(|(incoming, part)| plan.reduce(incoming, part, false));
    }
}
