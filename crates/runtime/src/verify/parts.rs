//! Dividing a loop into parts for a test.

use khumbu_core::loops::{Loop, Tile};

use crate::verify::change::random;

/// A loop is run in about this many parts where the test should be quick,
pub(crate) const FEW_PARTS: usize = 16;
/// and in this many in `check`. Then each row of a large grid is a part, so a stray access of a single row shows.
pub(crate) const MANY_PARTS: usize = 8192;

/// About `most` boxes that make up `tile`: slabs along the slowest index, which are each divided at another place along the
/// other indices. The first and the last slab are thin, as bodies often treat them apart. They run from the last to the
/// first, so those of a loop that has an order descend.
pub(crate) fn parts(looped: &Loop, tile: Tile, mut most: usize) -> Vec<Tile> {
    let mut parts = vec![tile];
    let indices = looped.order.map_or(looped.slowest_first().into(), |index| vec![index]);
    for (depth, index) in indices.into_iter().enumerate() {
        let (first, length) = (tile.from[index], tile.range(index).count());
        let count = most.max(2).min(length);
        most /= count;
        let divide = |(number, part): (usize, &Tile)| {
            let shift = if depth == 0 { 0 } else { (random(index, number) * length as f64) as usize };
            let even = (0..count).map(|cut| (cut * length / count + shift) % length);
            let mut cuts =
                Vec::from_iter(even.chain([0, length]).chain([1, length - 1].into_iter().filter(|_| depth == 0)));
            cuts.sort_unstable();
            cuts.dedup();
            let between = |cuts: &[usize]| {
                let mut part = *part;
                (part.from[index], part.to[index]) = (first + cuts[0] as i64, first + cuts[1] as i64);
                part
            };
            Vec::from_iter(cuts.windows(2).map(between))
        };
        parts = parts.iter().enumerate().flat_map(divide).collect();
    }
    if looped.order.is_some() {
        parts.reverse();
    }
    parts
}
