//! In round k, each rank sends to the k-th after it: p − 1 rounds of one message.

use crate::Area::{Input, Output};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let &Shape { ranks, count, .. } = shape;
    plan.copy(Input.block(rank, count), Output.block(rank, count));
    for (to, from) in (1..ranks).map(|distance| ((rank + distance) % ranks, (rank + ranks - distance) % ranks)) {
        plan.round([(to, Input.block(to, count))], [(from, Output.block(from, count))]);
    }
}
