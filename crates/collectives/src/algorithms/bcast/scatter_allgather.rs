//! A binomial tree hands each rank one piece, and the pieces go around a ring (van de Geijn).

use crate::Area::Output;
use crate::algorithms::patterns::{Group, ring_allgather};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let (all, data) = (Group::from(shape.root, shape, rank), Output.block(0, shape.count));
    let subtree = |place: usize| data.pieces(place..all.size.min(place + (1 << place.trailing_zeros())), all.size);
    let (parent, children) = all.tree();
    plan.round([], parent.map(|parent| (all.rank(parent), subtree(all.place))));
    plan.round(children.rev().map(|child| (all.rank(child), subtree(child))), []);
    ring_allgather(plan, all, data);
}
