//! Ranks pair up, then swap pairs of blocks with their two neighbours in turn: p/2 rounds, for an
//! even p (Chen et al., 2005).

use crate::Area::{Input, Output};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let &Shape { ranks, count, .. } = shape;
    plan.copy(Input.block(0, count), Output.block(rank, count));
    plan.round([(rank ^ 1, Output.block(rank, count))], [(rank ^ 1, Output.block(rank ^ 1, count))]);
    let (pairs, mut latest) = (ranks / 2, rank / 2);
    for round in 1..pairs {
        let distance = round.div_ceil(2);
        let (neighbour, pair) = if round % 2 == rank % 2 {
            (rank + 1, rank / 2 + distance)
        } else {
            (rank + ranks - 1, rank / 2 + pairs - distance)
        };
        plan.round(
            [(neighbour % ranks, Output.block(latest, 2 * count))],
            [(neighbour % ranks, Output.block(pair % pairs, 2 * count))],
        );
        latest = pair % pairs;
    }
}
