//! Sets of iterations.
//!
//! A [`Block`] is a product: a set of values for each index. That one shape holds the core of a
//! grid, the first and the last row together, and the scattered inner rows of a matrix.

use std::ops::Range;

use super::{MAX_INDICES, Tile};

/// A set of whole numbers, as ranges that ascend, are not empty, and do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Runs(Vec<Range<i64>>);

/// The ranges must come in the order of their starts, and may overlap.
impl FromIterator<Range<i64>> for Runs {
    fn from_iter<I: IntoIterator<Item = Range<i64>>>(ranges: I) -> Self {
        let mut runs: Vec<Range<i64>> = Vec::new();
        for range in ranges.into_iter().filter(|range| !range.is_empty()) {
            match runs.last_mut() {
                Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
                _ => runs.push(range),
            }
        }
        Self(runs)
    }
}

impl Runs {
    /// The numbers in any of the `ranges`, which may come in any order.
    pub fn of(ranges: impl Iterator<Item = Range<i64>>) -> Self {
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort_by_key(|range| range.start);
        ranges.into_iter().collect()
    }

    pub fn ranges(&self) -> &[Range<i64>] {
        &self.0
    }

    pub fn values(&self) -> impl Iterator<Item = i64> {
        self.0.iter().flat_map(Range::clone)
    }

    pub fn count(&self) -> i64 {
        self.0.iter().map(|run| run.end - run.start).sum()
    }

    /// From the least value to one past the greatest.
    pub fn hull(&self) -> Range<i64> {
        self.0.first().map_or(0, |run| run.start)..self.0.last().map_or(0, |run| run.end)
    }

    /// The parts of the runs that lie in `window`.
    fn within(&self, window: Range<i64>) -> impl Iterator<Item = Range<i64>> {
        let first = self.0.partition_point(|run| run.end <= window.start);
        let touched = self.0[first..].iter().take_while(move |run| run.start < window.end);
        touched.map(move |run| run.start.max(window.start)..run.end.min(window.end))
    }

    pub fn intersection(&self, other: &Self) -> Self {
        other.0.iter().flat_map(|run| self.within(run.clone())).collect()
    }

    pub fn without(&self, other: &Self) -> Self {
        let starts = [i64::MIN].into_iter().chain(other.0.iter().map(|run| run.end));
        let ends = other.0.iter().map(|run| run.start).chain([i64::MAX]);
        starts.zip(ends).flat_map(|(start, end)| self.within(start..end)).collect()
    }
}

/// The iterations at which each index has one of its listed values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Block(pub [Runs; MAX_INDICES]);

impl From<Tile> for Block {
    fn from(tile: Tile) -> Self {
        Self([0, 1, 2].map(|index| [tile.range(index)].into_iter().collect()))
    }
}

impl Block {
    pub fn is_empty(&self) -> bool {
        self.0.iter().any(|runs| runs.0.is_empty())
    }

    /// How many iterations it has. It is only compared with other counts, and may pass 2^64.
    pub fn count(&self) -> f64 {
        self.0.iter().map(|runs| runs.count() as f64).product()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self([0, 1, 2].map(|index| self.0[index].intersection(&other.0[index])))
    }

    /// Its iterations at which an index has one of some `values`.
    pub fn part(&self, index: usize, values: Range<i64>) -> Self {
        let mut part = self.clone();
        part.0[index] = self.0[index].within(values).collect();
        part
    }

    /// What is left without `inner`, which lies inside it, as disjoint blocks. The indices are cut in
    /// `order`, so that with the slowest first, whole rows are kept together.
    pub fn without(&self, inner: &Self, order: [usize; MAX_INDICES]) -> Vec<Self> {
        if inner.is_empty() {
            return if self.is_empty() { Vec::new() } else { vec![self.clone()] };
        }
        let (mut rest, mut parts) = (self.clone(), Vec::new());
        for index in order {
            let mut part = rest.clone();
            part.0[index] = rest.0[index].without(&inner.0[index]);
            rest.0[index] = inner.0[index].clone();
            if !part.is_empty() {
                parts.push(part);
            }
        }
        parts
    }

    /// The largest block inside it that has no iteration of `other`, and differs from it in one index only.
    pub fn clear_of(&self, other: &Self) -> Self {
        let common = self.intersection(other);
        if common.is_empty() {
            return self.clone();
        }
        let loss = |index: &usize| common.0[*index].count() as f64 / self.0[*index].count() as f64;
        let cheapest = (0..MAX_INDICES).min_by(|a, b| loss(a).total_cmp(&loss(b))).unwrap_or(0);
        let mut clear = self.clone();
        clear.0[cheapest] = self.0[cheapest].without(&common.0[cheapest]);
        clear
    }

    /// Its boxes.
    pub fn tiles(&self) -> Vec<Tile> {
        self.tiles_within(&Tile { from: [i64::MIN; MAX_INDICES], to: [i64::MAX; MAX_INDICES] })
    }

    /// The parts of its boxes that lie in `window`.
    pub fn tiles_within(&self, window: &Tile) -> Vec<Tile> {
        let mut tiles = Vec::new();
        for first in self.0[0].within(window.range(0)) {
            for second in self.0[1].within(window.range(1)) {
                for third in self.0[2].within(window.range(2)) {
                    tiles.push(Tile {
                        from: [first.start, second.start, third.start],
                        to: [first.end, second.end, third.end],
                    });
                }
            }
        }
        tiles
    }
}
