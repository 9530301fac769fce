//! The first guess: a way to cut loops that is worked out from the sizes of the caches, with no search.
//!
//! Tiles pay because a group of loops then fetches its data from memory once, and not once for each loop. That holds while
//! the data between the group's first loop and its last, which lags behind, fit the last cache. So of the cuts that fit,
//! the guess is the one with the least *traffic*: the bytes that it fetches from memory. As in OPS, a tile's size follows
//! from all the data of its group.

use std::collections::BTreeMap;

use super::block::Block;
use super::footprint::Footprint;
use super::fuse::{self, Shape};
use super::{Loop, Mode};

/// A group may count on this share of the last cache. Other data and other programs use it too.
const USABLE: f64 = 0.5;
/// A cut is guessed only if it leaves at most this share of the traffic. A smaller gain is for a search to find.
const MOST_TRAFFIC: f64 = 0.8;
/// Where calls are slow, each operation of a body makes a temporary array. NumPy works in place on those of 256 KiB or more,
/// which saves more than the near cache does. So the best tile is the least that has this many bytes of a buffer. The 2% are
/// for the ghost cells, which temporaries lack.
const REUSED_TEMPORARY: f64 = 1.02 * 256.0 * 1024.0;
/// Starting on a stretch of memory costs about as much as this many iterations. It makes a rim of columns dear.
const START_OF_A_ROW: f64 = 64.0;
/// A stencil keeps about this many layers in use, besides those of its tile.
const STENCIL: i64 = 2;

/// What a guess knows of the machine and of the data, in bytes.
#[derive(Clone, Debug)]
pub struct Caches {
    /// The largest cache that a core has to itself.
    pub near: f64,
    /// A rank's share of the last cache.
    pub last: f64,
    /// The size of each buffer's elements. One that is not listed holds doubles.
    pub elements: BTreeMap<String, usize>,
}

/// A core of a server of today.
impl Default for Caches {
    fn default() -> Self {
        Self { near: 1e6, last: 4e6, elements: BTreeMap::new() }
    }
}

/// A loop, and the iterations of it that run in tiles.
pub(super) type Core<'a> = (&'a Loop, &'a Block);

impl Caches {
    /// The bytes that some iterations reach in each buffer.
    fn bytes<'a>(&self, (declared, block): Core<'a>) -> BTreeMap<&'a str, f64> {
        let mut bytes = BTreeMap::new();
        for footprint in Footprint::of_blocks(declared, std::slice::from_ref(block)) {
            let element = self.elements.get(footprint.buffer).copied().unwrap_or(size_of::<f64>());
            let most: &mut f64 = bytes.entry(footprint.buffer).or_default();
            *most = most.max(footprint.count() * element as f64);
        }
        bytes
    }

    /// The bytes of a temporary array of a loop that runs whole, if it makes any.
    fn temporary(&self, declared: &Loop) -> Option<f64> {
        self.bytes((declared, &declared.whole().into()))
            .into_values()
            .reduce(f64::max)
            .filter(|_| declared.has_slow_calls)
    }

    /// The least length of a tile in which NumPy reuses a loop's temporaries.
    pub(super) fn length_for_reuse(&self, declared: &Loop) -> Option<i64> {
        let length = fuse::skew(&[(declared, &declared.whole().into())]).1[0];
        self.temporary(declared).map(|bytes| (REUSED_TEMPORARY * length as f64 / bytes).ceil() as i64)
    }

    /// The traffic of a loop that runs whole.
    fn traffic(&self, declared: &Loop) -> f64 {
        self.bytes((declared, &declared.whole().into())).values().sum()
    }

    /// The traffic of the iterations that a core leaves.
    fn traffic_of_rim(&self, (declared, core): Core) -> f64 {
        let fastest = declared.slowest_first()[declared.indices.len() - 1];
        let is_along_rows = |reach: &super::Reach| {
            reach.mode != Mode::Reads && reach.along.last().is_some_and(|along| along.index() == Some(fastest))
        };
        let start = if declared.reaches.iter().any(is_along_rows) { START_OF_A_ROW } else { 0.0 };
        let cost = |block: &Block| {
            let row = &block.0[fastest];
            block.count() * (1.0 + start * row.ranges().len() as f64 / row.count().max(1) as f64)
        };
        let rim: f64 = declared.rim(core).iter().map(cost).sum();
        self.traffic(declared) * rim / cost(&declared.whole().into()).max(1.0)
    }
}

/// How a group uses one buffer.
struct Usage {
    bytes: f64,
    /// Along each axis, the least and the greatest lag of the loops that reach it.
    lags: [(i64, i64); 2],
}

/// Cores that run in tiles together.
struct Group {
    buffers: Vec<Usage>,
    /// The longest that a core is along each axis.
    lengths: [f64; 2],
}

impl Group {
    fn new(cores: &[Core], caches: &Caches) -> Self {
        let (lags, lengths) = fuse::skew(cores);
        let mut buffers: BTreeMap<&str, Usage> = BTreeMap::new();
        for (&core, lag) in cores.iter().zip(lags) {
            for (buffer, bytes) in caches.bytes(core) {
                let usage = buffers.entry(buffer).or_insert(Usage { bytes, lags: lag.map(|lag| (lag, lag)) });
                usage.bytes = usage.bytes.max(bytes);
                usage.lags = [0, 1].map(|axis| (usage.lags[axis].0.min(lag[axis]), usage.lags[axis].1.max(lag[axis])));
            }
        }
        Self { buffers: buffers.into_values().collect(), lengths: lengths.map(|length| length.max(1) as f64) }
    }

    fn bytes(&self) -> f64 {
        self.buffers.iter().map(|usage| usage.bytes).sum()
    }

    /// The bytes that must stay in the cache while a tile runs.
    fn in_use(&self, shape: Shape) -> f64 {
        let of_buffer = |Usage { bytes, lags }: &Usage| {
            let share = |axis: usize, size: i64| {
                ((size + lags[axis].1 - lags[axis].0 + STENCIL) as f64 / self.lengths[axis]).min(1.0)
            };
            bytes * share(0, shape.0) * shape.1.map_or(1.0, |width| share(1, width))
        };
        self.buffers.iter().map(of_buffer).sum()
    }

    /// With two axes, the layers that a row of tiles shares with the next are fetched again.
    fn traffic(&self, shape: Shape) -> f64 {
        let again =
            |usage: &Usage| shape.1.map_or(0.0, |_| (usage.lags[0].1 - usage.lags[0].0) as f64 / shape.0 as f64);
        self.buffers.iter().map(|usage| usage.bytes * (1.0 + again(usage))).sum()
    }
}

/// What some groups of cores are expected to gain from the best of some shapes.
pub(super) struct Estimate {
    /// The shape's index.
    pub tile: usize,
    /// Their traffic, with that of their rims, as a share of the whole loops'.
    pub traffic: f64,
}

/// The estimate for `groups` that each run in tiles, if that promises a gain.
pub(super) fn estimate(groups: &[&[Core]], shapes: &[Shape], caches: &Caches) -> Option<Estimate> {
    let cores = || groups.iter().copied().flatten();
    let whole: f64 = cores().map(|core| caches.traffic(core.0)).sum();
    let rims: f64 = cores().map(|&core| caches.traffic_of_rim(core)).sum();
    let first = cores().next()?.0;
    let groups = Vec::from_iter(groups.iter().map(|cores| Group::new(cores, caches)));
    let main = groups.iter().max_by(|a, b| a.bytes().total_cmp(&b.bytes()))?;

    // A tile of all buffers fills the near cache, so that each loop finds there what the one before has left.
    let filling = main.lengths[0] * caches.near / main.bytes();
    let ideal = caches.length_for_reuse(first).map_or(filling, |length| length as f64);
    let misfit = |shape: Shape| (shape.0 as f64 / ideal).ln().abs();
    let room = (USABLE * caches.last).max(caches.near);
    let of_shape = |(tile, &shape): (usize, &Shape)| {
        let fits = groups.iter().all(|group| group.in_use(shape) <= room);
        let tiled = groups.iter().map(|group| group.traffic(shape)).sum::<f64>();
        let traffic = if fits && main.bytes() > room { ((tiled + rims) / whole).min(1.0) } else { 1.0 };
        (Estimate { tile, traffic }, (shape.1.is_some(), misfit(shape)))
    };
    let order = |(estimate, misfit): &(Estimate, (bool, f64))| (estimate.traffic, *misfit);
    let all = shapes.iter().enumerate().map(of_shape);
    let (best, _) = all.reduce(|best, next| if order(&next) < order(&best) { next } else { best })?;
    // Temporaries are traffic too, once they outgrow the near cache.
    let has_large_temporaries = cores().any(|core| caches.temporary(core.0) > Some(caches.near));
    (best.traffic <= MOST_TRAFFIC || has_large_temporaries).then_some(best)
}
