//! Fusing: running the cores of a chain tile by tile.
//!
//! Tiles are cut along one or two *axes*, for each of which every loop has an index. Each loop has a
//! *lag* along each axis: its iteration `x` runs in the tile that holds `x + lag`. If an iteration
//! conflicts with one of an earlier loop, the lags put it in the same tile or a later one along every
//! axis. So running tiles in order, and the loops in order within each, keeps every dependency.
//!
//! This is the skewed tiling of OPS (Reguly, Mudalige and Giles, arXiv 1704.00693), with constant lags.

use std::fmt;
use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::block::Block;
use super::footprint::Footprint;
use super::{Along, Ends, Loop, MAX_INDICES, Reach, Tile};
use crate::Value;

const AXES: usize = 2;
/// An index with fewer values, such as one over a point's quantities, is not an axis if another can be.
const SHORTEST_AXIS: i64 = 8;
/// The tiles on offer lie around this many elements of a buffer: 128 kB of doubles. They do not depend on the machine, so that
/// a stored run can go on elsewhere. Which is tried first is for [`super::guess`] to say.
const SENSIBLE_ELEMENTS: f64 = 16_384.0;
/// The tiles that are offered, as multiples of that.
const MULTIPLES: [f64; 6] = [1.0, 4.0, 0.5, 2.0, 16.0, 0.25];
/// A tile with two axes has about this many elements in each of its layers, so that a stencil's layers fit the
/// second cache. It is never wider than `WIDEST`, nor narrower than `NARROWEST`.
const LAYER_ELEMENTS: f64 = 4096.0;
const WIDEST: f64 = 512.0;
const NARROWEST: f64 = 4.0;
/// A chain's limits on the loops that run together are its length, half of that, and so on, up to this many.
const MOST_LIMITS: usize = 4;

/// The size of a tile along the first axis, and along the second unless that is taken whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Shape(pub i64, pub Option<i64>);

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.0, self.1.map(|width| format!("x{width}")).unwrap_or_default())
    }
}

impl std::str::FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = |size: &str| size.parse().ok().filter(|&size| size > 0).ok_or(format!("{text:?} is no tile"));
        let (length, width) = text.split_once('x').map_or((text, None), |(length, width)| (length, Some(width)));
        Ok(Self(size(length)?, width.map(size).transpose()?))
    }
}

impl From<Shape> for Value {
    fn from(shape: Shape) -> Self {
        if shape.1.is_some() { shape.to_string().into() } else { shape.0.into() }
    }
}

/// The limits on offer for a chain of so many loops.
pub(super) fn limits(loops: usize) -> impl Iterator<Item = usize> {
    let halved = std::iter::successors(Some(loops), |limit| Some(limit.div_ceil(2)));
    halved.take_while(move |&limit| limit > 1 && loops > 2).take(MOST_LIMITS)
}

/// Divides a chain of `loops` evenly into as few groups as have at most `limit` each.
pub(super) fn groups(loops: usize, limit: Option<&usize>) -> impl Iterator<Item = Range<usize>> {
    let count = limit.map_or(1, |&limit| loops.div_ceil(limit));
    (0..count).map(move |group| group * loops / count..(group + 1) * loops / count)
}

/// A loop's core, and its index along each axis.
struct Member<'a> {
    declared: &'a Loop,
    core: &'a Block,
    axes: [Option<usize>; AXES],
}

impl Member<'_> {
    /// The values that `block` has along an axis. A loop without that axis has only 0.
    fn extent(&self, block: &Block, axis: usize) -> Range<i64> {
        self.axes[axis].map_or(0..1, |index| block.0[index].hull())
    }

    /// The least and the greatest of element less index, if `along` follows the loop's index for `axis`.
    fn offsets(&self, along: &Along, axis: usize) -> Option<(i64, i64)> {
        match along {
            Along::Near { index, offsets, ends } if self.axes[axis] == Some(*index) => {
                let (values, least, greatest) = (self.core.0[*index].hull(), offsets.start, offsets.end - 1);
                match *ends {
                    Ends::Clamped(size) => Some((least.min(size - values.end), greatest.max(-values.start))),
                    Ends::Periodic(size) if values.start + least < 0 || values.end + greatest > size => None,
                    _ => Some((least, greatest)),
                }
            }
            Along::Mapped { index, map, shift } if self.axes[axis] == Some(*index) => {
                let of_row = |row: i64| map.hull(row..row + 1).map(|hull| (hull.start - row, hull.end - 1 - row));
                let rows = self.core.0[*index].values().filter_map(of_row);
                rows.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).map(|band| (band.0 + shift, band.1 + shift))
            }
            _ => None,
        }
    }

    /// Along each axis, how far an iteration of this loop can lie beyond one of `later` with which it conflicts
    /// through these reaches. It is `None` if none conflict.
    fn lead(&self, own: &Reach, later: &Self, other: &Reach) -> Option<[i64; AXES]> {
        if own.buffer != other.buffer || !own.mode.conflicts_with(other.mode) || self.core.is_empty() {
            return None;
        }
        let followers = Footprint::of_reach(own, self.core).conflicting(other, later.core)?;
        let leaders = Footprint::of_reach(other, &followers).conflicting(own, self.core)?;
        Some([0, 1].map(|axis| {
            let at_most = self.extent(&leaders, axis).end - 1 - later.extent(&followers, axis).start;
            let by_offsets = |(own, other)| Some(later.offsets(&other, axis)?.1 - self.offsets(own, axis)?.0);
            own.along.iter().zip(other.widened()).filter_map(by_offsets).fold(at_most, i64::min)
        }))
    }
}

/// Gives each loop its index for each axis: one that indexes a dimension which an earlier loop has on that
/// axis, or else its slowest.
fn members<'a>(cores: &[(&'a Loop, &'a Block)]) -> Vec<Member<'a>> {
    let mut axis_of: FxHashMap<(&str, usize), usize> = FxHashMap::default();
    let mut members = Vec::new();
    for &(declared, core) in cores {
        let indexed = |reach: &'a Reach| {
            let dimensions = reach.along.iter().enumerate();
            dimensions.filter_map(|(dimension, along)| Some(((reach.buffer.as_str(), dimension), along.index()?)))
        };
        let uses: Vec<_> = declared.reaches.iter().flat_map(indexed).collect();
        let mut axes = [None; AXES];
        for (place, index) in &uses {
            if let Some(&axis) = axis_of.get(place).filter(|_| !axes.contains(&Some(*index))) {
                axes[axis].get_or_insert(*index);
            }
        }
        let mut free = Vec::from(declared.slowest_first());
        free.retain(|&index| index < declared.indices.len() && !axes.contains(&Some(index)));
        free.sort_by_key(|&index| core.0[index].count() < SHORTEST_AXIS);
        for (axis, index) in axes.iter_mut().filter(|axis| axis.is_none()).zip(free) {
            *axis = Some(index);
        }
        if declared.order.is_some() {
            axes = [declared.order, None];
        }
        for (place, index) in uses {
            if let Some(axis) = axes.iter().position(|&own| own == Some(index)) {
                axis_of.entry(place).or_insert(axis);
            }
        }
        members.push(Member { declared, core, axes });
    }
    members
}

/// The least lags that `later` needs beyond those of `earlier`, unless their cores do not conflict.
fn lead(earlier: &Member, later: &Member) -> Option<[i64; AXES]> {
    let pairs =
        earlier.declared.reaches.iter().flat_map(|own| later.declared.reaches.iter().map(move |other| (own, other)));
    pairs.filter_map(|(own, other)| earlier.lead(own, later, other)).reduce(|a, b| [a[0].max(b[0]), a[1].max(b[1])])
}

/// Whether the last of `cores` follows the first axis closely. A copy from the last row to the first does not.
pub(super) fn keeps_pace(cores: &[(&Loop, &Block)]) -> bool {
    let members = members(cores);
    let Some((last, earlier)) = members.split_last() else { return true };
    let close = |earlier: &Member| {
        let extent = earlier.extent(earlier.core, 0);
        lead(earlier, last).is_none_or(|lead| lead[0].abs() <= (extent.end - extent.start) / 4)
    };
    last.axes[0].is_some() && earlier.iter().all(close)
}

/// Each loop's lag along each axis.
fn lags(members: &[Member]) -> Vec<[i64; AXES]> {
    let mut lags: Vec<[i64; AXES]> = Vec::new();
    for later in members {
        let needed = |(earlier, lag): (&Member, &[i64; AXES])| {
            lead(earlier, later).map(|lead| [lag[0] + lead[0], lag[1] + lead[1]])
        };
        let lag = members.iter().zip(&lags).filter_map(needed).reduce(|a, b| [a[0].max(b[0]), a[1].max(b[1])]);
        lags.push(lag.unwrap_or_default());
    }
    lags
}

/// The lags that `cores` have in tiles, and the longest that one is along each axis.
pub(super) fn skew(cores: &[(&Loop, &Block)]) -> (Vec<[i64; AXES]>, [i64; AXES]) {
    let members = members(cores);
    let longest = |axis: usize| {
        let extents = members.iter().map(|member| member.extent(member.core, axis));
        extents.map(|extent| extent.end - extent.start).max().unwrap_or(0)
    };
    (lags(&members), [0, 1].map(longest))
}

/// The calls that run `cores` in tiles of `shape`: for each, the loop's place in `cores`, and its iterations.
pub(super) fn tiled(cores: &[(&Loop, &Block)], shape: Shape) -> Vec<(usize, Tile)> {
    let members = members(cores);
    let lags = lags(&members);
    let windows = |axis: usize, size: Option<i64>| -> Vec<Range<i64>> {
        let lagged = |(member, lag): (&Member, &[i64; AXES])| {
            let extent = member.extent(member.core, axis);
            (!member.core.is_empty()).then(|| extent.start + lag[axis]..extent.end + lag[axis])
        };
        let all = members.iter().zip(&lags).filter_map(lagged).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        match (all, size) {
            (Some(all), Some(size)) => all.step_by(size as usize).map(|start| start..start + size).collect(),
            (all, _) => all.into_iter().collect(),
        }
    };
    let (mut calls, across) = (Vec::new(), windows(1, shape.1));
    for first in windows(0, Some(shape.0)) {
        for second in &across {
            for (place, (member, lag)) in members.iter().zip(&lags).enumerate() {
                if let Some(window) = own_window(member, lag, [&first, second]) {
                    calls.extend(member.core.tiles_within(&window).into_iter().map(|tile| (place, tile)));
                }
            }
        }
    }
    calls
}

/// The values of a loop's own indices that lie in a tile, unless it lacks an axis and runs in another tile.
fn own_window(member: &Member, lag: &[i64; AXES], tile: [&Range<i64>; AXES]) -> Option<Tile> {
    let mut window = Tile { from: [i64::MIN; MAX_INDICES], to: [i64::MAX; MAX_INDICES] };
    for (axis, range) in tile.into_iter().enumerate() {
        match member.axes[axis] {
            Some(index) => (window.from[index], window.to[index]) = (range.start - lag[axis], range.end - lag[axis]),
            None if range.contains(&lag[axis]) => {}
            None => return None,
        }
    }
    Some(window)
}

/// The shapes worth trying for a chain that starts with `declared`, the most promising first, and what a step
/// along the first axis is called. A `special` length is among them if the loop is longer.
pub(super) fn shapes(declared: &Loop, special: Option<i64>) -> (Vec<Shape>, &'static str) {
    let whole = Block::from(declared.whole());
    let member = &members(&[(declared, &whole)])[0];
    let [length, width] = [0, 1].map(|axis| member.axes[axis].map_or(1, |index| whole.0[index].count()) as f64);
    let footprints = Footprint::of_blocks(declared, std::slice::from_ref(&whole));
    let per_step = footprints.iter().map(Footprint::count).fold(whole.count(), f64::max) / length;
    let power_of_two = |size: f64| size.log2().round().exp2();

    let sensible = power_of_two((SENSIBLE_ELEMENTS / per_step).min(length / 4.0)).max(1.0);
    let sizes = MULTIPLES.iter().map(|multiple| multiple * sensible).filter(|size| (1.0..length).contains(size));
    let mut shapes: Vec<Shape> = sizes.map(|size| Shape(size as i64, None)).collect();
    let special = special.map(|size| Shape(size, None));
    shapes.extend(special.filter(|shape| (shape.0 as f64) < length && !shapes.contains(shape)));
    let narrow = power_of_two(LAYER_ELEMENTS * width / per_step).clamp(NARROWEST, WIDEST);
    if width >= 2.0 * narrow {
        shapes.extend([Shape(16, Some(narrow as i64)), Shape(64, Some(narrow as i64 / 2))]);
    }
    let dimensions = declared.reaches.iter().map(|reach| reach.along.len()).max().unwrap_or(0);
    let step = match declared.indices.len() {
        3 => "plane",
        _ if dimensions > 1 => "row",
        _ => "iteration",
    };
    (shapes, step)
}
