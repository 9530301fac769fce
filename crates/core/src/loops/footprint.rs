//! From iterations to the elements that they reach, and back.

use std::ops::Range;

use fixedbitset::FixedBitSet;

use super::block::{Block, Runs};
use super::{Along, Ends, Loop, Mode, Reach};
use crate::{Access, Span};

/// A dimension of a piece's access is given to the graph as at most this many spans. Beyond that, the smallest
/// gaps are closed, which can add an edge but never loses one. Edges cost the square of this to infer.
const MOST_SPANS: usize = 32;
/// The same where several dimensions have gaps, as each combination of their spans is an access.
const MOST_SPANS_EACH: usize = 4;
/// The length that is assumed for a dimension whose size is not known, when sizes are compared.
const NOMINAL_LENGTH: usize = 1024;

/// Elements of a buffer that something uses.
#[derive(Clone, Debug)]
pub(super) struct Footprint<'a> {
    pub buffer: &'a str,
    pub mode: Mode,
    /// For each leading dimension, spans that ascend and are disjoint. Dimensions left out are whole.
    dimensions: Vec<Vec<Span>>,
}

fn span(range: Range<i64>) -> Span {
    Span { start: range.start.max(0) as usize, end: range.end as usize, step: 1 }
}

/// The places that stand for the elements of a span which is not empty. A margin may lead two periods away.
fn unfold(span: &Span, ends: Ends) -> impl Iterator<Item = Range<i64>> + use<> {
    const FAR: i64 = i64::MAX / 2;
    let [start, end] = [span.start, span.end].map(|place| place.min(FAR as usize) as i64);
    let (places, period, turns) = match ends {
        Ends::Inside => (start..end, 0, 0),
        Ends::Clamped(size) => (if start == 0 { -FAR } else { start }..if end >= size { FAR } else { end }, 0, 0),
        Ends::Periodic(size) => (start..end.min(size), size, 2),
    };
    (-turns..=turns).map(move |turn| places.start + turn * period..places.end + turn * period)
}

/// Whether any of the ascending `spans` may share an index with `other`.
fn meets(spans: &[Span], other: &Span) -> bool {
    let first = spans.partition_point(|span| span.end <= other.start);
    spans[first..].iter().take_while(|span| span.start < other.end).any(|span| span.may_overlap(other))
}

/// `spans` with the smallest gaps closed, so that there are at most `most`.
fn coarsened(spans: &[Span], most: usize) -> Vec<Span> {
    let mut gaps: Vec<usize> = (1..spans.len()).collect();
    gaps.sort_by_key(|&next| std::cmp::Reverse(spans[next].start - spans[next - 1].end));
    gaps.truncate(most - 1);
    gaps.extend([0, spans.len()]);
    gaps.sort_unstable();
    gaps.dedup();
    gaps.windows(2).map(|group| Span { end: spans[group[1] - 1].end, ..spans[group[0]] }).collect()
}

impl<'a> Footprint<'a> {
    pub fn of_access(access: &'a Access, mode: Mode) -> Self {
        Self { buffer: &access.buffer, mode, dimensions: access.region.iter().map(|&span| vec![span]).collect() }
    }

    /// What the iterations of a block that is not empty use through one reach.
    pub fn of_reach(reach: &'a Reach, block: &Block) -> Self {
        let dimension = |along: &Along| {
            let elements: Runs = match along {
                Along::Fixed(span) => return vec![*span],
                Along::Near { index, offsets, ends } => {
                    let runs = block.0[*index].ranges().iter();
                    Runs::of(runs.flat_map(|run| ends.fold(run.start + offsets.start..run.end - 1 + offsets.end)))
                }
                Along::Mapped { index, map, shift } => map
                    .runs(block.0[*index].ranges())
                    .into_iter()
                    .map(|run| run.start + shift..run.end + shift)
                    .collect(),
            };
            elements.ranges().iter().cloned().map(span).collect()
        };
        Self { buffer: &reach.buffer, mode: reach.mode, dimensions: reach.along.iter().map(dimension).collect() }
    }

    /// All that some blocks of a loop use.
    pub fn of_blocks(declared: &'a Loop, blocks: &[Block]) -> Vec<Self> {
        let blocks = blocks.iter().filter(|block| !block.is_empty());
        blocks.flat_map(|block| declared.reaches.iter().map(|reach| Self::of_reach(reach, block))).collect()
    }

    /// About how many elements it has.
    pub fn count(&self) -> f64 {
        let length = |span: &Span| match span.end {
            usize::MAX => NOMINAL_LENGTH,
            end => (end - span.start).div_ceil(span.step),
        };
        self.dimensions.iter().map(|spans| spans.iter().map(length).sum::<usize>() as f64).product()
    }

    /// Whether the two may use an element in ways that must keep their order.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let overlap = |(own, other): (&Vec<Span>, &Vec<Span>)| other.iter().any(|span| meets(own, span));
        self.buffer == other.buffer
            && self.mode.conflicts_with(other.mode)
            && self.dimensions.iter().zip(&other.dimensions).all(overlap)
    }

    /// The iterations of `block` that conflict with it through `reach` and its margin, if there are any.
    pub fn conflicting(&self, reach: &Reach, block: &Block) -> Option<Block> {
        if self.buffer != reach.buffer || !self.mode.conflicts_with(reach.mode) || block.is_empty() {
            return None;
        }
        let mut found = block.clone();
        for (along, spans) in reach.widened().zip(&self.dimensions) {
            match &along {
                Along::Fixed(own) if meets(spans, own) => {}
                Along::Fixed(_) => return None,
                Along::Near { index, offsets, ends } => {
                    let places = spans.iter().filter(|span| span.start < span.end).flat_map(|span| unfold(span, *ends));
                    let values = Runs::of(places.map(|own| own.start - offsets.end + 1..own.end - offsets.start));
                    found.0[*index] = block.0[*index].intersection(&values);
                }
                Along::Mapped { index, map, shift } => {
                    // Each entry is looked up, so those that the spans hold are marked first.
                    let end = map.hull(block.0[*index].hull()).map_or(0, |hull| hull.end);
                    let entry =
                        |element: usize| (element.min(i64::MAX as usize / 2) as i64 - shift).clamp(0, end) as usize;
                    let mut marks = FixedBitSet::with_capacity(end as usize);
                    for span in spans.iter().filter(|span| span.start < span.end) {
                        match span.step {
                            1 => marks.insert_range(entry(span.start)..entry(span.end)),
                            _ => marks.extend(
                                (entry(span.start)..entry(span.end))
                                    .filter(|&own| span.contains((own as i64 + shift) as usize)),
                            ),
                        }
                    }
                    let listed = |row: &Range<i64>| map.entries(row.clone()).iter().any(|&entry| marks[entry as usize]);
                    found.0[*index] = block.0[*index].values().map(|row| row..row + 1).filter(listed).collect();
                }
            }
        }
        (!found.is_empty()).then_some(found)
    }
}

impl Loop {
    /// Adds to `lists`, which are an op's reads, writes and accumulations, regions that hold all that `blocks` reach.
    pub(super) fn declare(&self, blocks: &[Block], lists: &mut [Vec<Access>; 3]) {
        for block in blocks.iter().filter(|block| !block.is_empty()) {
            for reach in &self.reaches {
                let Footprint { dimensions, .. } = Footprint::of_reach(reach, block);
                let scattered = dimensions.iter().filter(|spans| spans.len() > 1).count();
                let mut regions = vec![Vec::new()];
                for (spans, along) in dimensions.iter().zip(&reach.along) {
                    let most = match along {
                        Along::Mapped { .. } | Along::Near { ends: Ends::Periodic(_), .. } if self.borrows_gaps => 1,
                        _ if scattered > 1 => MOST_SPANS_EACH,
                        _ => MOST_SPANS,
                    };
                    let spans = coarsened(spans, most);
                    let longer =
                        |region: &Vec<Span>| Vec::from_iter(spans.iter().map(|&span| [region, &[span][..]].concat()));
                    regions = regions.iter().flat_map(longer).collect();
                }
                for region in regions {
                    add_access(&mut lists[reach.mode as usize], Access { buffer: reach.buffer.clone(), region });
                }
            }
        }
    }

    /// The loop as its pieces declare it. Its inputs include their margins, so that a piece follows whatever writes there.
    /// Its outputs do not, or its own pieces could not run side by side.
    pub(super) fn as_pieces_declare(&self) -> Self {
        let mut wider = self.clone();
        for reach in &mut wider.reaches {
            if self.reaches.iter().all(|own| own.buffer != reach.buffer || own.mode == Mode::Reads) {
                reach.along = reach.widened().collect();
            }
        }
        wider
    }

    /// The reads, writes and accumulations of the whole loop, as a graph takes them.
    pub fn accesses(&self) -> [Vec<Access>; 3] {
        let mut lists = Default::default();
        self.declare(&[self.whole().into()], &mut lists);
        lists
    }
}

/// Adds an access to a list, and leaves out any that lies inside another.
fn add_access(list: &mut Vec<Access>, access: Access) {
    fn holds(outer: &Access, inner: &Access) -> bool {
        let within = |(outer, inner): (&Span, &Span)| {
            outer == inner || outer.step == 1 && outer.start <= inner.start && inner.end <= outer.end
        };
        outer.buffer == inner.buffer
            && outer.region.len() <= inner.region.len()
            && outer.region.iter().zip(&inner.region).all(within)
    }
    if !list.iter().any(|known| holds(known, &access)) {
        list.retain(|known| !holds(&access, known));
        list.push(access);
    }
}
