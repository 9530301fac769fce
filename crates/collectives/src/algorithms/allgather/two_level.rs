//! Each node's first rank gathers its node, shares that with the other nodes, and spreads the result.

use crate::Area::{Input, Output};
use crate::algorithms::patterns::{Group, share_along, spread};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let &Shape { ranks, count, .. } = shape;

    let (node, leaders) = Group::nodes(shape, rank);
    match leaders {
        Some(leaders) => {
            plan.copy(Input.block(0, count), Output.block(rank, count));
            plan.round([], node.others().map(|from| (rank + from, Output.block(rank + from, count))));
            share_along(plan, leaders, node.size, count);
        }
        None => plan.round([(node.rank(0), Input.block(0, count))], []),
    }
    spread(plan, node, Output.blocks(0..ranks, count));
}
