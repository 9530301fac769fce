//! Sees what an op, or one iteration of a loop, really reaches. Nothing here is collective.
//!
//! What it writes shows in a comparison with a copy. What it reads shows by bisection: a slab of a buffer is flipped, and
//! it matters if the op's results then change. The slabs halve, so the work is that of a few passes over the buffer.

use khumbu_core::Span;
use khumbu_core::loops::{Loop, MAX_INDICES, Tile};
use serde::{Deserialize, Serialize};

use crate::execute::serial::Serial;
use crate::memory::buffer::{Area, DIMENSIONS};
use crate::memory::elements::{Elements, Regions, regions};
use crate::memory::patch::digest;
use crate::verify::accesses::{Declared, Set};
use crate::verify::change;
use crate::verify::mask::Mask;
use crate::verify::parts::{FEW_PARTS, parts};
use crate::verify::rig::{Snapshots, changes};
use crate::{Error, Step};

/// A box that is empty in the middle is taken apart this many times over, which tells the first rows from the last.
const SPLITS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Use {
    Reads,
    Writes,
    /// It writes, and what was there before matters.
    Updates,
}

/// A box of elements that an op was seen to use, beyond what it declared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sighting {
    pub buffer: usize,
    pub how: Use,
    pub iteration: [i64; MAX_INDICES],
    /// The start and the end in each dimension.
    pub bounds: [(usize, usize); DIMENSIONS],
    /// The offset of one element that it surely uses.
    pub example: usize,
    /// Whether that took values which the program may never have.
    pub is_wild: bool,
}

/// Says whether anything in a box matters.
type Oracle<'a> = dyn FnMut(&Area) -> Result<bool, Error> + 'a;

fn slab(mut area: Area, dimension: usize, start: usize, end: usize) -> Area {
    (area.spans[dimension], area.whole) = (Span { start, end, step: 1 }, false);
    area
}

/// The first place along a dimension at which something in `area` matters, or with `is_last`, the last.
fn edge(area: Area, dimension: usize, is_last: bool, matters: &mut Oracle) -> Result<usize, Error> {
    let Span { mut start, mut end, .. } = area.spans[dimension];
    // Often all of a dimension is used, so its very edge is tried first.
    let mut thickness = 1;
    while end - start > 1 {
        let middle = if is_last { end - thickness } else { start + thickness };
        let (outer, inner) = if is_last { ((middle, end), (start, middle)) } else { ((start, middle), (middle, end)) };
        (start, end) = if matters(&slab(area, dimension, outer.0, outer.1))? { outer } else { inner };
        thickness = (end - start) / 2;
    }
    Ok(start)
}

/// A few boxes that hold all that matters in `area`.
fn boxes(mut area: Area, splits: usize, matters: &mut Oracle) -> Result<Vec<Area>, Error> {
    if area.elements() == 0 || !matters(&area)? {
        return Ok(Vec::new());
    }
    for dimension in 0..DIMENSIONS {
        area = slab(area, dimension, edge(area, dimension, false, matters)?, area.spans[dimension].end);
        let (start, end) = (area.spans[dimension].start, edge(area, dimension, true, matters)? + 1);
        area = slab(area, dimension, start, end);
        let quarter = (end - start) / 4;
        if splits > 0 && quarter > 1 && !matters(&slab(area, dimension, start + quarter, end - quarter))? {
            let first = boxes(slab(area, dimension, start, start + quarter), splits - 1, matters)?;
            return Ok([first, boxes(slab(area, dimension, end - quarter, end), splits - 1, matters)?].concat());
        }
    }
    Ok(vec![area])
}

/// All that matters in `window`, as seen from an `iteration`.
pub(crate) fn sightings(
    window: Area,
    how: Use,
    iteration: [i64; MAX_INDICES],
    matters: &mut Oracle,
) -> Result<Vec<Sighting>, Error> {
    let mut sightings = Vec::new();
    for area in boxes(window, SPLITS, matters)? {
        let mut one = area;
        for dimension in 0..DIMENSIONS {
            let place = edge(one, dimension, false, matters)?;
            one = slab(one, dimension, place, place + 1);
        }
        // Flips can cancel, as in a count of neighbours, and then bisection has gone astray.
        if !matters(&one)? {
            continue;
        }
        let (bounds, example) = (area.spans.map(|span| (span.start, span.end)), one.first());
        sightings.push(Sighting { buffer: area.buffer as usize, how, iteration, bounds, example, is_wild: false });
    }
    Ok(sightings)
}

/// The same for elements that are known.
pub(crate) fn sightings_of(
    step: &Step,
    known: &Regions,
    how: Use,
    iteration: [i64; MAX_INDICES],
) -> Result<Vec<Sighting>, Error> {
    let of_buffer = |(&buffer, known): (&usize, &Elements)| {
        let mut holds_any = |area: &Area| Ok(!known.combine(&(*area).into(), |known, own| known && own).is_empty());
        sightings(step.buffers.areas[buffer], how, iteration, &mut holds_any)
    };
    Ok(known.iter().map(of_buffer).collect::<Result<Vec<_>, _>>()?.concat())
}

/// An op that involves no other rank, at its turn in a step. It leaves the buffers as it found them.
pub(crate) struct Probe<'a> {
    pub step: &'a mut Step,
    pub serial: &'a mut Serial,
    pub op: usize,
    /// What the buffers hold before it.
    pub before: &'a Snapshots,
    /// The buffers in which reads are looked for.
    pub inputs: &'a Set,
}

impl Probe<'_> {
    fn restore(&mut self, regions: &Regions) -> Result<(), Error> {
        for (&buffer, elements) in regions.iter().filter(|(buffer, _)| self.before.contains_key(buffer)) {
            let (size, before) = (self.step.buffers.types[buffer].size, &self.before[&buffer]);
            self.step.buffers.edit(buffer, elements, true, |first, bytes| {
                before.read_part(first * size..first * size + bytes.len()).map(|old| bytes.copy_from_slice(&old))
            })?;
        }
        Ok(())
    }

    fn mend(&mut self) -> Result<(), Error> {
        self.before
            .iter()
            .try_for_each(|(&buffer, before)| before.mend(&mut self.step.buffers.storage[buffer]).map(drop))
    }

    /// Runs it, or one `tile` of it, and returns why that failed.
    fn run(&mut self, tile: Option<Tile>) -> Result<Option<String>, Error> {
        match tile {
            Some(tile) => self.step.run_tile(self.op, tile)?,
            None => self.serial.run(self.step, self.op)?,
        }
        Ok(self.step.take_failure())
    }

    /// The digest of its `results` when some elements are flipped first, unless it then fails.
    fn result(&mut self, tile: Option<Tile>, flipped: &Regions, results: &Regions) -> Result<Option<u64>, Error> {
        flipped
            .iter()
            .try_for_each(|(&buffer, elements)| change::flip(&mut self.step.buffers, buffer, elements, true))?;
        let result = self.run(tile)?.is_none().then(|| digest(&self.step.buffers, results)).transpose()?;
        self.restore(flipped).and(self.restore(results)).map(|()| result)
    }

    /// What it uses beyond what is `declared`, or why it fails.
    pub fn observe(&mut self, tile: Option<Tile>, declared: &Declared) -> Result<Result<Vec<Sighting>, String>, Error> {
        if let Some(failure) = self.run(tile)? {
            return self.mend().map(|()| Err(failure));
        }
        let (iteration, written) =
            (tile.map_or([0; MAX_INDICES], |tile| tile.from), changes(self.step, self.before, &declared.changed)?);
        let results = regions(written.clone().into_iter().chain(declared.changed.clone()));
        let right = Some(digest(&self.step.buffers, &results)?);
        self.restore(&results)?;

        // An op that differs from itself, as with a sum by threads, shows only what it writes.
        let (is_steady, mut seen) = (self.result(tile, &Regions::new(), &results)? == right, Vec::new());
        for own in written.into_iter().map(|own| Regions::from([own])) {
            let how = if self.result(tile, &own, &results)? == right { Use::Writes } else { Use::Updates };
            seen.extend(sightings_of(self.step, &own, how, iteration)?);
        }
        for &buffer in self.inputs.iter().filter(|_| is_steady) {
            let known = results
                .get(&buffer)
                .cloned()
                .unwrap_or_default()
                .with(&declared.all.get(&buffer).cloned().unwrap_or_default());
            seen.extend(sightings(self.step.buffers.areas[buffer], Use::Reads, iteration, &mut |area| {
                let flipped = Elements::from(*area).without(Some(&known));
                Ok(!flipped.is_empty() && self.result(tile, &Regions::from([(buffer, flipped)]), &results)? != right)
            })?);
        }
        self.mend().map(|()| Ok(seen))
    }

    /// Whether some `parts` of a loop give another result if they are kept to the reach that `looped` gives them.
    fn stray(&mut self, looped: &Loop, parts: &[Tile]) -> Result<bool, Error> {
        let all = change::whole(&self.step.buffers, self.inputs.iter().copied());
        // A stray write shows only in the order in which no later part writes over it.
        for parts in [parts, &Vec::from_iter(parts.iter().rev().copied())] {
            let mut result = |hidden: &Regions| {
                let mut mask = Mask::default();
                mask.run_parts(self.step, (self.op, looped), parts, hidden, |_| false)?;
                mask.lift(self.step)?;
                let result = (self.step.take_failure().is_some(), digest(&self.step.buffers, &all)?);
                self.mend().map(|()| result)
            };
            if result(&Regions::new())? != result(&all)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// An iteration that reaches further than `looped` says, if one shows when the loop runs in `most` parts.
    pub fn straying_iteration(&mut self, looped: &Loop, most: usize) -> Result<Option<Tile>, Error> {
        // A smaller part has a smaller reach, so it strays if the larger one does.
        bisect(looped, most, false, |parts| self.stray(looped, parts))
    }

    /// The first and the last iteration that change any buffer.
    pub fn writing_iterations(&mut self, looped: &Loop) -> Result<Vec<Tile>, Error> {
        let mut write = |parts: &[Tile]| {
            parts.iter().try_for_each(|&part| self.run(Some(part)).map(drop))?;
            let changed = changes(self.step, self.before, &Regions::new())?;
            self.mend().map(|()| !changed.is_empty())
        };
        [false, true]
            .into_iter()
            .filter_map(|is_last| bisect(looped, FEW_PARTS, is_last, &mut write).transpose())
            .collect()
    }
}

/// The first iteration of a loop in `most` parts that makes `holds` true, or with `is_last`, the last.
fn bisect(
    looped: &Loop,
    most: usize,
    is_last: bool,
    mut holds: impl FnMut(&[Tile]) -> Result<bool, Error>,
) -> Result<Option<Tile>, Error> {
    let mut suspects = parts(looped, looped.whole(), most);
    if !holds(&suspects)? {
        return Ok(None);
    }
    loop {
        if let [only] = suspects[..] {
            suspects = parts(looped, only, FEW_PARTS);
        }
        if let [only] = suspects[..] {
            return Ok(Some(only));
        }
        let second = suspects.split_off(suspects.len() / 2);
        let (tried, other) = if is_last { (second, suspects) } else { (suspects, second) };
        suspects = if holds(&tried)? { tried } else { other };
    }
}
