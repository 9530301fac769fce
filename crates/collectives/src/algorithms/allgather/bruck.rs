//! Each rank doubles a run of blocks that starts with its own, and in the end rotates it:
//! ⌈log p⌉ rounds for any p (Bruck et al., 1997).

use crate::Area::{Input, Output, Scratch};
use crate::algorithms::patterns::doublings;
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let &Shape { ranks, count, .. } = shape;
    plan.copy(Input.block(0, count), Scratch.block(0, count));
    for held in doublings(ranks) {
        let more = held.min(ranks - held);
        plan.round(
            [((rank + ranks - held) % ranks, Scratch.blocks(0..more, count))],
            [((rank + held) % ranks, Scratch.blocks(held..held + more, count))],
        );
    }
    plan.copy(Scratch.blocks(0..ranks - rank, count), Output.blocks(rank..ranks, count));
    plan.copy(Scratch.blocks(ranks - rank..ranks, count), Output.blocks(0..rank, count));
}
