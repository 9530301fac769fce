//! From what an op was seen to use, to the regions that it should declare. Nothing here is collective.

use std::collections::BTreeSet;

use khumbu_core::Span;
use khumbu_core::loops::{Along, Ends, Loop, MAX_INDICES, Mode, Reach, Tile};

use super::observe::{Sighting, Use};
use crate::Step;
use crate::body::grant;
use crate::memory::buffer::{Area, DIMENSIONS};
use crate::verify::accesses;

/// Iterations may differ by this many elements in what they use, and still share a region: both sides of a wide upwind stencil.
const SLACK: i64 = 6;
/// A buffer this small that all iterations write is taken to hold reductions.
const FEW_ELEMENTS: usize = 8;

/// An iteration, and the start and the end of what it uses in each dimension.
type Seen = ([i64; MAX_INDICES], [(usize, usize); DIMENSIONS]);

/// One iteration of a loop, at these shares of the range of each index.
pub(crate) fn iteration(looped: &Loop, shares: [f64; MAX_INDICES]) -> Tile {
    let whole = looped.whole();
    let from = [0, 1, 2]
        .map(|index| whole.from[index] + ((whole.to[index] - 1 - whole.from[index]) as f64 * shares[index]) as i64);
    Tile { from, to: from.map(|value| value + 1) }
}

fn hull(ranges: impl Iterator<Item = (i64, i64)>) -> (i64, i64) {
    ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default()
}

/// The narrowest form of a dimension of `size` elements that holds all that was `seen`, by one of the `free` indices or none.
fn along(looped: &Loop, seen: &[Seen], dimension: usize, size: usize, free: &[usize]) -> Along {
    let ranges =
        || seen.iter().map(|(iteration, bounds)| (iteration, (bounds[dimension].0 as i64, bounds[dimension].1 as i64)));
    let (fixed, size, slack) = (hull(ranges().map(|own| own.1)), size as i64, SLACK);
    let widest = ranges().map(|(_, (start, end))| end - start).max().unwrap_or(0);
    let near = |&index: &usize| {
        let (offsets, values) = (
            hull(ranges().map(|(at, (start, end))| (start - at[index], end - at[index]))),
            &looped.indices[index].range,
        );
        // From a single value of the index, a few elements close to that value are taken to follow it.
        let has_moved = seen.iter().any(|other| other.0[index] != seen[0].0[index]);
        let is_close = offsets.0.abs().max(offsets.1.abs()) <= slack + 1 && 2 * widest < size;
        let follows = if has_moved { offsets.1 - offsets.0 < fixed.1 - fixed.0 } else { is_close };
        (follows && offsets.1 - offsets.0 <= widest + slack).then_some((index, offsets, values))
    };
    let span = |(start, end): (i64, i64)| Along::Fixed(Span { start: start as usize, end: end as usize, step: 1 });
    match free.iter().filter_map(near).min_by_key(|(_, (start, end), _)| (end - start, start.abs() + end.abs())) {
        Some((index, (start, end), values)) if values.start + start >= 0 && values.end - 1 + end <= size => {
            Along::Near { index, offsets: start..end, ends: Ends::Inside }
        }
        None if fixed.1 - fixed.0 <= widest + slack => span(fixed),
        // It wraps around, is clamped at the edge, or follows the data.
        _ => span((0, size)),
    }
}

/// The loop, with its reaches widened to hold the `sightings`, and new ones for those that have none. One that goes through
/// a map stays as it is.
pub(crate) fn fitted(step: &Step, declared: &Loop, sightings: &[Sighting]) -> Loop {
    let mut looped = declared.clone();
    for (buffer, is_written) in BTreeSet::from_iter(sightings.iter().map(|one| (one.buffer, one.how != Use::Reads))) {
        let (name, area) = (&step.buffers.names[buffer], step.buffers.areas[buffer]);
        let own =
            Vec::from_iter(sightings.iter().filter(|one| (one.buffer, one.how != Use::Reads) == (buffer, is_written)));
        let is_alike = |reach: &Reach| reach.buffer == *name && (reach.mode != Mode::Reads) == is_written;
        let moves = |reach: &Reach| reach.along.iter().any(|along| along.index().is_some());
        if looped.reaches.iter().any(|reach| is_alike(reach) && is_mapped(reach)) {
            continue;
        }
        let has_moving = looped.reaches.iter().any(|reach| is_alike(reach) && moves(reach));
        let is_widened = |reach: &Reach| is_alike(reach) && moves(reach) == has_moving;
        let place = looped.reaches.iter().position(is_widened).unwrap_or(looped.reaches.len());
        let widened = Vec::from_iter(looped.reaches.extract_if(.., |reach| is_widened(reach)));

        let mut seen = Vec::from_iter(own.iter().map(|one| (one.iteration, one.bounds)));
        for tile in [0.0, 1.0].map(|share| iteration(declared, [share; MAX_INDICES])) {
            let bounds = |reach| accesses::hull(step, reach, &tile).spans.map(|span| (span.start, span.end));
            seen.extend(widened.iter().map(|reach| (tile.from, bounds(reach))));
        }
        let (mut free, mut dimensions) = (Vec::from_iter(0..declared.indices.len()), Vec::new());
        for dimension in 0..area.dimensions.into() {
            let index = dimensions.push_mut(along(declared, &seen, dimension, area.shape[dimension], &free)).index();
            free.retain(|&other| Some(other) != index);
        }
        // An element that several iterations update is a sum. An iteration may leave a minimum as it is, or replace it.
        let is_wide = |along: &Along| matches!(along, Along::Near { offsets, .. } if offsets.end - offsets.start > 1);
        let is_shared = free.iter().any(|&index| declared.whole().range(index).count() > 1);
        let is_updated = own.iter().any(|one| one.how == Use::Updates);
        let is_sum = is_updated && (is_shared || dimensions.iter().any(is_wide))
            || is_written && is_shared && area.elements() <= FEW_ELEMENTS;
        let mode = if is_sum { Mode::Accumulates } else { [Mode::Reads, Mode::Writes][usize::from(is_written)] };
        let mode = widened.first().map_or(mode, |reach| reach.mode);
        looped.reaches.insert(place, Reach { buffer: name.clone(), mode, along: dimensions, margin: 0 });
    }
    looped.reaches.sort_by_key(|reach| reach.mode as usize);
    looped
}

pub(crate) fn is_mapped(reach: &Reach) -> bool {
    reach.along.iter().any(|along| matches!(along, Along::Mapped { .. }))
}

/// A loop's clauses: `reads u[j-1:j+2]; writes v[j]`.
pub(crate) fn clauses_of_loop(step: &Step, looped: &Loop) -> String {
    let clause = |reach: &Reach| {
        let buffer = accesses::hull(step, reach, &looped.whole()).buffer as usize;
        format!("{} {}", reach.mode.keyword(), step.buffers.region_in_words(buffer, &reach.along, Some(looped)))
    };
    Vec::from_iter(looped.reaches.iter().map(clause)).join("; ")
}

/// The clauses of any other op, with the `sightings` added. One that only lengthens a region is joined to it.
pub(crate) fn clauses_of_op(step: &Step, op: usize, sightings: &[Sighting]) -> String {
    let mode_of = |mode: grant::Mode| Mode::ALL[mode as usize];
    let mut all = Vec::from_iter(step.kernels.ops[op].grants.iter().map(|grant| (mode_of(grant.mode), grant.area)));
    for Sighting { buffer, how, bounds, .. } in sightings {
        let spans = bounds.map(|(start, end)| Span { start, end, step: 1 });
        let mode = if *how == Use::Reads { Mode::Reads } else { Mode::Writes };
        let mut area = Area { spans, whole: false, ..step.buffers.areas[*buffer] };
        all.retain(|&(own_mode, own)| {
            let pairs = || own.spans.iter().zip(area.spans);
            let touch = pairs().all(|(a, b)| a.start <= b.end && b.start <= a.end);
            let sticks_out = pairs().filter(|(a, b)| b.start < a.start || a.end < b.end).count();
            let is_joined =
                (own_mode, own.buffer) == (mode, area.buffer) && touch && (sticks_out <= 1 || area.contains(&own));
            for (span, own) in area.spans.iter_mut().zip(own.spans).filter(|_| is_joined) {
                (span.start, span.end) = (span.start.min(own.start), span.end.max(own.end));
            }
            !is_joined
        });
        all.push((mode, area));
    }
    all.sort_by_key(|(mode, area)| (*mode as usize, area.buffer, area.spans[0].start));
    let clause = |(mode, area): &(Mode, Area)| {
        format!(
            "{} {}",
            mode.keyword(),
            step.buffers.region_in_words(area.buffer as usize, &area.spans.map(Along::Fixed), None)
        )
    };
    Vec::from_iter(all.iter().map(clause)).join("; ")
}
