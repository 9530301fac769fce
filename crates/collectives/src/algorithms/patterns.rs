//! What several algorithms are made of.

use crate::Area::{Input, Output, Scratch};
use crate::{Place, Plan, Shape};

/// Evenly spaced ranks, wrapping around, and this rank's place among them.
#[derive(Clone, Copy)]
pub(super) struct Group {
    first: usize,
    stride: usize,
    ranks: usize,
    pub size: usize,
    pub place: usize,
}

impl Group {
    /// All ranks, from `first` on.
    pub fn from(first: usize, shape: &Shape, rank: usize) -> Self {
        Self {
            first,
            stride: 1,
            ranks: shape.ranks,
            size: shape.ranks,
            place: (rank + shape.ranks - first) % shape.ranks,
        }
    }

    /// This rank's line of `size` ranks, `stride` apart, in a grid.
    pub fn line(stride: usize, size: usize, shape: &Shape, rank: usize) -> Self {
        let place = rank / stride % size;
        Self { first: rank - place * stride, stride, ranks: shape.ranks, size, place }
    }

    /// This rank's node, and the first ranks of all nodes if it is one of them.
    pub fn nodes(shape: &Shape, rank: usize) -> (Self, Option<Self>) {
        let per_node = shape.per_node.unwrap_or(1);
        (
            Self::line(1, per_node, shape, rank),
            rank.is_multiple_of(per_node).then(|| Self::line(per_node, shape.ranks / per_node, shape, rank)),
        )
    }

    /// The rank at a place, which may wrap around.
    pub fn rank(self, place: usize) -> usize {
        (self.first + place % self.size * self.stride) % self.ranks
    }

    /// The other places, from the next one on, so that ranks do not all start with the same peer.
    pub fn others(self) -> impl Iterator<Item = usize> + Clone {
        (1..self.size).map(move |distance| (self.place + distance) % self.size)
    }

    /// In a binomial tree, where each subtree is a run of places: the parent, and the children, nearest first.
    pub fn tree(self) -> (Option<usize>, impl DoubleEndedIterator<Item = usize> + Clone) {
        let children = (0..self.place.trailing_zeros().min(usize::BITS - 1)).map(move |bit| self.place + (1 << bit));
        ((self.place > 0).then(|| self.place & (self.place - 1)), children.filter(move |&child| child < self.size))
    }
}

/// 1, 2, 4 and so on, below `size`.
pub(super) fn doublings(size: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..size.next_power_of_two().ilog2()).map(|bit| 1 << bit)
}

/// The most even factoring of `ranks` into `count` sides, ascending: that with the least sum.
pub(super) fn sides(ranks: usize, count: u32) -> Vec<usize> {
    if count == 1 {
        return vec![ranks];
    }
    let factors = (1..).take_while(|side: &usize| side.pow(count) <= ranks).filter(|&side| ranks.is_multiple_of(side));
    factors
        .map(|side| [vec![side], sides(ranks / side, count - 1)].concat())
        .min_by_key(|sides| sides.iter().sum::<usize>())
        .unwrap_or_default()
}

/// This rank's line along each side of a grid, with the line's stride.
fn lines(shape: &Shape, rank: usize, sides: Vec<usize>) -> impl Iterator<Item = (usize, Group)> {
    sides.into_iter().scan(1, move |stride, side| {
        Some((*stride, Group::line(*stride, side, shape, rank))).inspect(|_| *stride *= side)
    })
}

/// Along a line: each rank has `held` blocks of the output, from its own on, and gets the others'.
pub(super) fn share_along(plan: &mut Plan, line: Group, held: usize, count: usize) {
    let of = |place: usize| Output.block(line.rank(place) / held, held * count);
    plan.round(
        line.others().map(|to| (line.rank(to), of(line.place))),
        line.others().map(|from| (line.rank(from), of(from))),
    );
}

pub(super) fn mesh_allgather(plan: &mut Plan, shape: &Shape, rank: usize, sides: Vec<usize>) {
    plan.copy(Input.block(0, shape.count), Output.block(rank, shape.count));
    lines(shape, rank, sides).for_each(|(stride, line)| share_along(plan, line, stride, shape.count));
}

/// A block's index is a rank's place in the grid. Each side turns one coordinate of it from that of
/// the block's destination into that of its source.
pub(super) fn mesh_alltoall(plan: &mut Plan, shape: &Shape, rank: usize, sides: Vec<usize>) {
    let &Shape { ranks, count, .. } = shape;
    plan.copy(Input.block(0, ranks * count), Output.block(0, ranks * count));
    for (stride, line) in lines(shape, rank, sides) {
        let (run, runs) = (stride * count, ranks / stride / line.size);
        let moves = || {
            line.others().flat_map(|peer| {
                (0..runs).map(move |index| (Output.block(index * line.size + peer, run), peer * runs + index))
            })
        };
        moves().for_each(|(blocks, packed)| plan.copy(blocks, Scratch.block(packed, run)));
        let parcels =
            |first: usize| line.others().map(move |peer| (line.rank(peer), Scratch.block(first + peer, runs * run)));
        plan.round(parcels(0), parcels(line.size));
        moves().for_each(|(blocks, packed)| plan.copy(Scratch.block(line.size * runs + packed, run), blocks));
    }
}

/// Down a binomial tree, the largest subtree first.
pub(super) fn spread(plan: &mut Plan, group: Group, data: Place) {
    let (parent, children) = group.tree();
    plan.round([], parent.map(|parent| (group.rank(parent), data)));
    plan.round(children.rev().map(|child| (group.rank(child), data)), []);
}

/// Up a binomial tree, in order, into `total` at the first place. It uses the first block of scratch.
pub(super) fn collect(plan: &mut Plan, group: Group, total: Place) {
    let ((parent, children), incoming) = (group.tree(), Scratch.block(0, total.length));
    for child in children {
        plan.round([], [(group.rank(child), incoming)]);
        plan.reduce(incoming, total, false);
    }
    plan.round(parent.map(|parent| (group.rank(parent), total)), []);
}

/// Runs `core` on a power of two of the group's ranks, with their number, this one's place, and the
/// rank at each. First, as many neighbouring pairs as needed fold their `total`s into one.
pub(super) fn on_power_of_two(
    plan: &mut Plan,
    group: Group,
    total: Place,
    core: impl FnOnce(&mut Plan, usize, usize, &dyn Fn(usize) -> usize),
) {
    let (size, incoming) = (1 << group.size.ilog2(), Scratch.block(0, total.length));
    let pairs = group.size - size;
    let partner = (group.place < 2 * pairs).then(|| group.rank(group.place ^ 1));
    if let Some(partner) = partner.filter(|_| group.place % 2 == 1) {
        plan.round([(partner, total)], []);
        return plan.round([], [(partner, total)]);
    }
    if let Some(partner) = partner {
        plan.round([], [(partner, incoming)]);
        plan.reduce(incoming, total, false);
    }
    core(plan, size, group.place - pairs.min(group.place / 2), &|place| group.rank(place + place.min(pairs)));
    plan.round(partner.map(|partner| (partner, total)), []);
}

pub(super) fn recursive_doubling(plan: &mut Plan, group: Group, total: Place) {
    on_power_of_two(plan, group, total, |plan, size, place, rank| {
        let incoming = Scratch.block(0, total.length);
        for distance in doublings(size) {
            plan.round([(rank(place ^ distance), total)], [(rank(place ^ distance), incoming)]);
            plan.reduce(incoming, total, place & distance != 0);
        }
    });
}

/// One of as many pieces of `data` as the group has ranks. The index may wrap around.
pub(super) fn piece(group: Group, data: Place, index: usize) -> Place {
    data.pieces(index % group.size..index % group.size + 1, group.size)
}

/// Around a ring, until each place has its own piece of `total` complete. It uses the first block of scratch.
pub(super) fn ring_reduce_scatter(plan: &mut Plan, group: Group, total: Place) {
    let (next, previous) = (group.rank(group.place + 1), group.rank(group.place + group.size - 1));
    for back in 1..group.size {
        let [going, coming] = [back, back + 1].map(|back| piece(group, total, group.place + group.size - back));
        plan.round([(next, going)], [(previous, Scratch.block(0, coming.length))]);
        plan.reduce(Scratch.block(0, coming.length), coming, true);
    }
}

/// Around a ring, from each place having its own piece of `data`.
pub(super) fn ring_allgather(plan: &mut Plan, group: Group, data: Place) {
    let (next, previous) = (group.rank(group.place + 1), group.rank(group.place + group.size - 1));
    for back in 0..group.size - 1 {
        let [going, coming] = [back, back + 1].map(|back| piece(group, data, group.place + group.size - back));
        plan.round([(next, going)], [(previous, coming)]);
    }
}

/// `data` in consecutive parts of up to `length`.
pub(super) fn segments(data: Place, length: usize) -> impl Iterator<Item = Place> + Clone {
    (0..data.length).step_by(length.max(1)).map(move |start| data.part(start..data.length.min(start + length.max(1))))
}

/// Copies the input to where a reduction adds up: the output if this rank has one, and else the
/// second block of scratch.
pub(super) fn running_total(plan: &mut Plan, count: usize, has_output: bool) -> Place {
    let total = if has_output { Output.block(0, count) } else { Scratch.block(1, count) };
    plan.copy(Input.block(0, count), total);
    total
}
