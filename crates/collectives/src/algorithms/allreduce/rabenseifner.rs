//! Recursive halving leaves each rank one piece of the result, and recursive doubling gathers them:
//! 2 log p rounds that move twice the data in all (Rabenseifner, 2004).

use crate::Area::Scratch;
use crate::algorithms::patterns::{Group, doublings, on_power_of_two, running_total};
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let total = running_total(plan, shape.count, true);
    on_power_of_two(plan, Group::from(0, shape, rank), total, |plan, size, place, rank| {
        let (mut kept, mut splits) = (total, Vec::new());
        for distance in doublings(size) {
            let (peer, upper) = (rank(place ^ distance), usize::from(place & distance != 0));
            let given = kept.pieces(1 - upper..2 - upper, 2);
            kept = kept.pieces(upper..upper + 1, 2);
            plan.round([(peer, given)], [(peer, Scratch.block(0, kept.length))]);
            plan.reduce(Scratch.block(0, kept.length), kept, upper == 1);
            splits.push((peer, kept, given));
        }
        splits.into_iter().rev().for_each(|(peer, kept, given)| plan.round([(peer, kept)], [(peer, given)]));
    });
}
