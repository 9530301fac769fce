//! A block hops by each power of two in the distance to its destination: ⌈log p⌉ rounds of about
//! p/2 blocks (Bruck et al., 1997).

use crate::Area::{Input, Output, Scratch};
use crate::algorithms::patterns::doublings;
use crate::{Plan, Shape};

pub(in crate::algorithms) fn plan(plan: &mut Plan, shape: &Shape, rank: usize) {
    let &Shape { ranks, count, .. } = shape;
    // The block that travels a distance always lies where the one from that far back must end.
    let home = |distance: usize| Output.block((rank + ranks - distance) % ranks, count);
    (0..ranks).for_each(|distance| plan.copy(Input.block((rank + distance) % ranks, count), home(distance)));
    for hop in doublings(ranks) {
        let moving = || (0..ranks).filter(|distance| distance & hop != 0).enumerate();
        let parcel = moving().count();
        moving().for_each(|(packed, distance)| plan.copy(home(distance), Scratch.block(packed, count)));
        plan.round(
            [((rank + hop) % ranks, Scratch.block(0, parcel * count))],
            [((rank + ranks - hop) % ranks, Scratch.block(1, parcel * count))],
        );
        moving().for_each(|(packed, distance)| plan.copy(Scratch.block(parcel + packed, count), home(distance)));
    }
}
