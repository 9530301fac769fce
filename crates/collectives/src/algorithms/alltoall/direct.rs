//! Each rank sends every block straight to its destination: one round of p − 1 messages.

use crate::Area::{Input, Output};
use crate::algorithms::patterns::Group;
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let (count, peers) = (shape.count, Group::from(0, shape, rank).others());
    plan.copy(Input.block(rank, count), Output.block(rank, count));
    plan.round(
        peers.clone().map(|to| (to, Input.block(to, count))),
        peers.map(|from| (from, Output.block(from, count))),
    );
}
