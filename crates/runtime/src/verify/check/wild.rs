//! Finds what a loop reaches only on other data than today's: behind an upwind branch, a limiter or a shock sensor.
//!
//! A single iteration is run on several *states*, which fill its reach with values of mixed signs and sizes. Then the
//! elements around its reach are set to ±1e30, which even gets past a `max`. If any result changes, it reads them.
//! Only that neighbourhood is touched, so the cost does not grow with the grid. Nothing here is collective.

use std::collections::BTreeMap;

use khumbu_core::loops::{Loop, Tile};

use super::observe::{self, Sighting, Use};
use crate::memory::buffer::Area;
use crate::memory::elements::{Elements, Regions, regions};
use crate::memory::patch::{Patch, digest};
use crate::verify::accesses::{self, Declared, Set};
use crate::verify::change::{self, SAMPLE, random};
use crate::verify::compare::scale;
use crate::{Error, Number, Step};

/// The neighbourhood is this many elements wider than the reach, which holds the other side of a fifth-order stencil
/// even if only the farthest element of this side is declared.
const AROUND: usize = 6;
/// A region with more elements than this is left as it is.
const LARGEST: usize = 1 << 21;
/// The kinds of state. The first `TAME` keep to the size of each buffer's own values.
const KINDS: usize = 6;
const TAME: usize = 3;
/// An iteration with few elements takes few branches, so it gets more states, up to this many, and this many elements in all.
const MOST_STATES: usize = 8 * KINDS;
const ELEMENTS_IN_ALL_STATES: usize = 1 << 17;
/// In the other kinds, sizes are up to this many times the buffer's own, or as much smaller.
const SPREAD: f64 = 1e6;
const HUGE: f64 = 1e30;

/// A value of a state, as a multiple of the size of the buffer's own.
fn value(state: usize, buffer: usize, place: usize, kinds: usize) -> f64 {
    let draw = |which: usize, place: usize| random((state * 4 + which) << 12 ^ buffer, place);
    let (size, sign) = (0.1 + 0.9 * draw(0, place), (draw(1, place) - 0.5).signum());
    let sign_of_buffer = if state < kinds { -1.0 } else { (draw(2, 0) - 0.5).signum() };
    match state % kinds {
        0 => sign * size,
        1 => sign_of_buffer * size,
        2 => size,
        3 => sign * SPREAD.powf(2.0 * draw(3, place) - 1.0),
        4 => sign_of_buffer * SPREAD * size,
        // A density and a pressure must be positive for a result to be a number.
        _ => SPREAD.powf(2.0 * draw(3, place) - 1.0),
    }
}

/// Sets each float of some regions to what `new` makes of its buffer, its kind and its place.
fn fill(step: &mut Step, regions: &Regions, new: impl Fn(usize, Number, usize) -> f64) -> Result<(), Error> {
    for (buffer, field, elements) in change::float_fields(&step.buffers, regions) {
        change::set_floats(&mut step.buffers, (buffer, &field, elements), |place, _| new(buffer, field.number, place))?;
    }
    Ok(())
}

struct Iteration {
    op: usize,
    tile: Tile,
    /// What it may reach, as far as that can be changed, and what it may write.
    inside: Regions,
    results: Regions,
    /// For each buffer, the size of its own values.
    sizes: BTreeMap<usize, f64>,
    states: usize,
    kinds: usize,
}

impl Iteration {
    /// Runs it on each state. Returns the digests of its results, unless it fails, and what it changed of `watched`.
    fn run(&self, step: &mut Step, watched: &Regions) -> Result<(Vec<Option<u64>>, Regions), Error> {
        let (given, mut results, mut changed) =
            (Patch::of(&step.buffers, self.inside.clone())?, Vec::new(), Vec::new());
        for state in 0..self.states {
            fill(step, &self.inside, |buffer, _, place| self.sizes[&buffer] * value(state, buffer, place, self.kinds))?;
            let before = Patch::of(&step.buffers, watched.clone())?;
            step.run_tile(self.op, self.tile)?;
            results.push(step.take_failure().is_none().then(|| digest(&step.buffers, &self.results)).transpose()?);
            changed.extend(before.changes(&step.buffers)?);
            given.restore(&mut step.buffers)?;
        }
        Ok((results, regions(changed)))
    }

    /// Whether huge values in some elements change any of its `right` results.
    fn depends_on(&self, step: &mut Step, outside: &Regions, right: &[Option<u64>]) -> Result<bool, Error> {
        let (given, mut differs) = (Patch::of(&step.buffers, outside.clone())?, false);
        for sign in [1.0, -1.0] {
            let huge = |buffer, number, place| {
                let size = if number == Number::F16 { 1e4 } else { HUGE };
                size * sign * (1.0 + random(buffer, place)) * (random(buffer, !place) - 0.5).signum()
            };
            fill(step, outside, huge)?;
            differs = differs || self.run(step, &Regions::new())?.0 != right;
        }
        given.restore(&mut step.buffers).map(|()| differs)
    }
}

/// For each buffer that a loop reaches, the box around what one iteration does. Of the `others`, a small buffer is taken
/// whole, and one that has the same shape gets the same box.
fn neighbourhood(step: &Step, looped: &Loop, tile: &Tile, others: &Set) -> BTreeMap<usize, Area> {
    let mut windows = BTreeMap::<usize, Area>::new();
    // A reach that follows the indices comes last, and replaces a fixed one.
    let mut reaches = Vec::from_iter(&looped.reaches);
    reaches.sort_by_key(|reach| reach.along.iter().any(|along| along.index().is_some()));
    for mut area in reaches.into_iter().map(|reach| accesses::hull(step, reach, tile)) {
        for (span, size) in area.spans.iter_mut().zip(area.shape) {
            (span.start, span.end, span.step) = (span.start.saturating_sub(AROUND), size.min(span.end + AROUND), 1);
        }
        windows.insert(area.buffer as usize, area);
    }
    let own = Vec::from_iter(windows.values().copied());
    for mut window in others.iter().map(|&buffer| step.buffers.areas[buffer]) {
        match own.iter().find(|own| own.shape == window.shape) {
            Some(alike) => window.spans = alike.spans,
            None if window.elements() > SAMPLE => continue,
            None => {}
        }
        windows.entry(window.buffer as usize).or_insert(window);
    }
    windows
}

/// What the iteration in `tile` uses beyond the reach of `looped`, in that loop's buffers and some `others`. Only the
/// `writable` buffers are changed, and they may stay so. If it `is_tame`, no state has values of another size.
pub(crate) fn observe(
    step: &mut Step,
    (op, looped, tile): (usize, &Loop, Tile),
    [writable, others]: [&Set; 2],
    is_tame: bool,
) -> Result<Vec<Sighting>, Error> {
    let Declared { all: declared, changed: results } = Declared::by_tile(step, looped, &tile);
    let can_change = |buffer: &usize, elements: &mut Elements| writable.contains(buffer) && elements.count() <= LARGEST;
    let mut inside = declared.clone();
    inside.retain(can_change);
    // What stays as it is could not be put back between the runs.
    if results.keys().any(|buffer| !inside.contains_key(buffer)) {
        return Ok(Vec::new());
    }
    let windows = neighbourhood(step, looped, &tile, others);
    let around =
        |area: &Area| (area.buffer as usize, Elements::from(*area).without(declared.get(&(area.buffer as usize))));
    let mut outside = Regions::from_iter(windows.values().map(around));
    outside.retain(can_change);

    let mut sizes = BTreeMap::new();
    for (buffer, field, elements) in change::float_fields(&step.buffers, &inside) {
        let size = scale(&change::values(&step.buffers, buffer, &field, &elements.sample(SAMPLE))?);
        sizes.insert(buffer, if size > 0.0 { size } else { 1.0 });
    }
    let elements: usize = inside.values().map(Elements::count).sum();
    let states = (ELEMENTS_IN_ALL_STATES / elements.max(1)).clamp(KINDS, MOST_STATES);
    let inputs = inside.iter().map(|(&buffer, all)| (buffer, all.without(results.get(&buffer)))).collect();
    let iteration = Iteration { op, tile, inside, results, sizes, states, kinds: if is_tame { TAME } else { KINDS } };

    let given = Patch::of(&step.buffers, outside.clone())?;
    let (right, changed_inputs) = iteration.run(step, &inputs)?;
    let written = regions(given.changes(&step.buffers)?.into_iter().chain(changed_inputs));
    given.restore(&mut step.buffers)?;
    let mut seen = observe::sightings_of(step, &written, Use::Writes, tile.from)?;
    if iteration.depends_on(step, &outside, &right)? && iteration.run(step, &Regions::new())?.0 == right {
        for window in outside.keys().map(|buffer| windows[buffer]) {
            let mut matters = |area: &Area| iteration.depends_on(step, &Regions::from([around(area)]), &right);
            seen.extend(observe::sightings(window, Use::Reads, tile.from, &mut matters)?);
        }
    }
    Ok(seen.into_iter().map(|sighting| Sighting { is_wild: true, ..sighting }).collect())
}
