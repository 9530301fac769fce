//! Finds loops that reach further than they declare, or whose iterations depend on each other.
//!
//! Each loop is examined from the state in which the step gets to it. Single iterations are run alone: what one
//! changes must lie in its declared writes, and must stay the same when all outside its declared reach is spoilt. If
//! it does not, bisection finds an element that matters.
//!
//! A body may stray only here and there, as at one row or on one colour. So the same test is made on *combs*: slices
//! along one index, so far apart that there are gaps between their reaches. A comb that fails is halved until one
//! iteration is left. Last, the loop is run backwards in parts.

use std::collections::BTreeSet;

use khumbu_core::loops::{Along, Call, Loop, MAX_INDICES, Mode, Reach, Tile};

use super::{Case, Mistakes};
use crate::body::looped::Calls;
use crate::measure::accesses;
use crate::measure::compare::Expected;
use crate::measure::disturb::{self, Floats};
use crate::measure::rig::{self, Contents, Rig};
use crate::{Error, Step, lock};

/// Where along each index the single iterations lie, as shares of its range. The middle comes first, as it is the
/// least likely to be special, and the ends are there because bodies often treat them apart.
const PROBES: [[f64; MAX_INDICES]; 5] = [[0.5; 3], [0.0; 3], [1.0; 3], [0.31, 0.77, 0.19], [0.83, 0.23, 0.64]];
/// The loop is run backwards in this many parts along each index.
const PARTS: i64 = 3;
/// A comb leaves this many elements between the reaches of its teeth, as a wrong reach is seldom further out.
const GAP: i64 = 2;
/// A reach that is wider counts as this wide, since each element of its width costs another comb.
const WIDEST_REACH: i64 = 9;
/// Each tooth costs a call of the body, so along a very long index they are spread out to be at most this many.
const MOST_TEETH: i64 = 2048;

/// Collective: examines the loops of `case` that are not yet `done`.
pub(super) fn find(
    rig: &mut Rig,
    case: Case,
    done: &mut BTreeSet<usize>,
    mistakes: &mut Mistakes,
) -> Result<(), Error> {
    let (graph, order) = (rig.step.graph().clone(), case.declared_order(rig));
    for (place, &op) in order.iter().enumerate() {
        let is_new = done.insert(op) || !graph.ops()[op].parameters.is_empty();
        if !is_new || !rig.anywhere(rig.step.cuts.loops.contains_key(&op))? {
            continue;
        }
        let before = state_before(rig, case, &order, place)?;
        let own = rig.step.cuts.loops.get(&op).map(|(looped, calls)| (looped.reaches.clone(), calls.clone()));
        let mut probe =
            own.as_ref().map(|(reaches, calls)| Probe { op, declared: &reaches.declared, calls, before: &before });
        probe.take_if(|probe| probe.declared.whole().is_empty());

        let mistake = rig.step.fatally(|step| probe.as_ref().map_or(Ok(None), |probe| probe.beyond_reach(step)))?;
        let named = |mistake: String| format!("loop {:?} {mistake}", graph.label(op));
        let mistake = match rig.agree(mistake.map(named))? {
            None => {
                let mistake = backwards(rig, op, probe.as_ref())?;
                rig.agree(mistake.map(named))?
            }
            found => found,
        };
        if let Some(mistake) = mistake {
            mistakes.add(&[op], mistake);
        }
    }
    Ok(())
}

/// What the buffers hold when a step gets to the op at `place` of `order`.
fn state_before(rig: &mut Rig, case: Case, order: &[usize], place: usize) -> Result<Contents, Error> {
    rig.start(case.changes)?;
    let buffers = Vec::from_iter(rig.saved.keys().copied());
    let mut before = rig.read(buffers.iter().copied())?;
    // A failure is reported by the other parts of the check.
    rig.advance_serially(case.choices, order, |op, now| {
        if place > 0 && op == order[place - 1] {
            before = rig::copy(now, buffers.iter().copied())?;
        }
        Ok(())
    })?;
    Ok(before)
}

/// Collective: how this rank's result changes when the loop is run in parts, the last first.
fn backwards(rig: &mut Rig, op: usize, probe: Option<&Probe>) -> Result<Option<String>, Error> {
    let run = |step: &mut Step, tiles: fn(Tile) -> Vec<Tile>| {
        step.fatally(|step| {
            probe.map_or(Ok(None), |probe| probe.run(step, probe.before, &tiles(probe.declared.whole())))
        })
    };
    let failed_whole = run(rig.step, |whole| vec![whole])?.is_some();
    let expected = Expected::capture(rig.step, &Vec::from_iter(accesses::written(rig.step, &[op])))?;
    let (failure, tolerance) = (run(rig.step, parts_backwards)?, rig.tolerance);
    let differs = |step: &mut Step| {
        expected.iter().find_map(|one| one.difference(step, tolerance, "the whole loop").transpose()).transpose()
    };
    let difference = failure.or(rig.step.fatally(differs)?).filter(|_| !failed_whole);
    Ok(difference.map(|difference| format!("has iterations that depend on each other: run in parts, {difference}")))
}

fn parts_backwards(whole: Tile) -> Vec<Tile> {
    let mut tiles = vec![whole];
    for index in 0..MAX_INDICES {
        let bound = |part: i64| whole.from[index] + (whole.to[index] - whole.from[index]) * part / PARTS;
        let cut = |mut tile: Tile, part: i64| {
            (tile.from[index], tile.to[index]) = (bound(part), bound(part + 1));
            tile
        };
        tiles = tiles.iter().flat_map(|&tile| (0..PARTS).rev().map(move |part| cut(tile, part))).collect();
    }
    tiles.retain(|tile| !tile.is_empty());
    tiles
}

/// For each index, combs that together hold every iteration, unless that index is very long.
fn combs(declared: &Loop) -> Vec<Vec<Tile>> {
    let (whole, mut combs) = (declared.whole(), Vec::new());
    for index in 0..declared.indices.len() {
        let (mut least, mut end) = (0, 1);
        for along in declared.reaches.iter().flat_map(|reach| &reach.along) {
            if let Along::Near { index: own, offsets } = along
                && *own == index
            {
                (least, end) = (least.min(offsets.start), end.max(offsets.end));
            }
        }
        let (length, period) = (whole.to[index] - whole.from[index], (end - least).min(WIDEST_REACH) + GAP);
        let pitch = period * (1 + length / (period * MOST_TEETH));
        let tooth = |value: i64| {
            let mut tile = whole;
            (tile.from[index], tile.to[index]) = (value, value + 1);
            tile
        };
        for first in whole.range(index).take(period as usize) {
            combs.push((first..whole.to[index]).step_by(pitch as usize).map(tooth).collect());
        }
    }
    combs
}

/// Two halves of some iterations, unless there is only one.
fn halves(tiles: &[Tile]) -> Option<[Vec<Tile>; 2]> {
    let &[tile] = tiles else {
        let (first, second) = tiles.split_at(tiles.len() / 2);
        return Some([first.to_vec(), second.to_vec()]);
    };
    let index = (0..MAX_INDICES).find(|&index| tile.to[index] - tile.from[index] > 1)?;
    let (mut first, mut second, middle) = (tile, tile, i64::midpoint(tile.from[index], tile.to[index]));
    (first.to[index], second.from[index]) = (middle, middle);
    Some([vec![first], vec![second]])
}

/// What some iterations did that they should not.
enum Stray {
    /// The body failed, for this cause.
    Failure(String),
    /// It changed this element of this buffer.
    Write(usize, usize),
    /// It depends on an element outside its reach. These are the results that it should have had.
    Read(Results),
}

/// For each buffer that some iterations may change, the bytes of each element that they may change.
type Results = Vec<(usize, Vec<u8>)>;

/// One of this rank's loops, with the state that it starts from. Nothing here involves other ranks.
struct Probe<'a> {
    op: usize,
    declared: &'a Loop,
    calls: &'a Calls,
    before: &'a Contents,
}

impl Probe<'_> {
    /// Runs `tiles` from `state`, and returns why that failed.
    fn run(&self, step: &mut Step, state: &Contents, tiles: &[Tile]) -> Result<Option<String>, Error> {
        state.iter().try_for_each(|(&buffer, bytes)| step.buffers.storage[buffer].write(bytes))?;
        let whole = std::mem::replace(&mut *lock(self.calls), tiles.iter().map(|&tile| Call { op: 0, tile }).collect());
        let device = &mut step.device;
        let ran = device.issue(self.op, 0).and_then(|()| device.record(0, 0)).and_then(|()| device.host_wait(0));
        device.drain(ran.is_err());
        *lock(self.calls) = whole;
        ran.map(|()| step.take_failure())
    }

    fn beyond_reach(&self, step: &mut Step) -> Result<Option<String>, Error> {
        if let Some(dependence) = self.declared.dependence() {
            return Ok(Some(format!("has iterations that depend on each other, and so is never cut: {dependence}")));
        }
        let (whole, spoilt) = (self.declared.whole(), self.spoilt(step));
        if self.run(step, self.before, &[whole])?.is_some() {
            return Ok(None);
        }
        for shares in PROBES {
            let value =
                |index: usize| whole.from[index] + ((whole.range(index).count() - 1) as f64 * shares[index]) as i64;
            let from = [0, 1, 2].map(value);
            let tile = Tile { from, to: from.map(|value| value + 1) };
            if let Some(mistake) = self.examine(step, &tile, &spoilt)? {
                return Ok(Some(mistake));
            }
        }
        for comb in combs(self.declared) {
            if let Some(tile) = self.straying_iteration(step, comb, &spoilt)?
                && let Some(mistake) = self.examine(step, &tile, &spoilt)?
            {
                return Ok(Some(mistake));
            }
        }
        Ok(None)
    }

    /// One iteration of `tiles` that strays, if they do so together. A smaller part has a smaller reach, so the
    /// half with that iteration strays too.
    fn straying_iteration(
        &self,
        step: &mut Step,
        mut tiles: Vec<Tile>,
        spoilt: &Contents,
    ) -> Result<Option<Tile>, Error> {
        if self.stray(step, &tiles, spoilt)?.is_none() {
            return Ok(None);
        }
        while let Some([first, second]) = halves(&tiles) {
            tiles = if self.stray(step, &first, spoilt)?.is_some() { first } else { second };
        }
        Ok(Some(tiles[0]))
    }

    /// Other values for each buffer that the loop declares, or that any op changes. Integers may be indices that
    /// the body trusts, so they only change places, and only where the loop's own indices pick them.
    fn spoilt(&self, step: &Step) -> Contents {
        let changing = accesses::written(step, &accesses::all_ops(step));
        let mut spoilt = Contents::new();
        for (&buffer, bytes) in self.before {
            let (mut bytes, element) = (bytes.clone(), &step.buffers.types[buffer]);
            let is_declared = self.reaches(step, buffer).next().is_some();
            let is_indexed =
                self.reaches(step, buffer).any(|reach| reach.along.iter().any(|along| along.index().is_some()));
            for field in &element.fields {
                if field.number.is_float() && (is_declared || changing.contains(&buffer)) {
                    Floats::new(step, buffer, field, &mut bytes, None).spoil();
                } else if is_indexed {
                    let places = Vec::from_iter(element.places(field, bytes.len()));
                    disturb::rotate(&mut bytes, &places, field.number.size());
                }
            }
            spoilt.insert(buffer, bytes);
        }
        spoilt
    }

    fn reaches<'s>(&'s self, step: &'s Step, buffer: usize) -> impl Iterator<Item = &'s Reach> {
        self.declared.reaches.iter().filter(move |reach| reach.buffer == step.buffers.names[buffer])
    }

    /// The elements of a buffer, ascending, that `tiles` declare through the reaches that `count`.
    fn elements(&self, step: &Step, buffer: usize, tiles: &[Tile], count: fn(Mode) -> bool) -> Vec<usize> {
        if !self.reaches(step, buffer).any(|reach| count(reach.mode)) {
            return Vec::new();
        }
        let shape = step.buffers.areas[buffer].shape;
        let mut is_reached = vec![false; shape.iter().product()];
        for reach in self.reaches(step, buffer).filter(|reach| count(reach.mode)) {
            let moves = reach.along.iter().any(|along| along.index().is_some());
            for tile in if moves { tiles } else { &tiles[..1] } {
                let mut flat = vec![0];
                for (dimension, &size) in shape.iter().enumerate() {
                    let places = places(reach.along.get(dimension), size, tile);
                    flat = flat.iter().flat_map(|outer| places.iter().map(move |place| outer * size + place)).collect();
                }
                flat.into_iter().for_each(|element| is_reached[element] = true);
            }
        }
        (0..is_reached.len()).filter(|&element| is_reached[element]).collect()
    }

    fn name(&self, step: &Step, buffer: usize, mut element: usize, tile: &Tile) -> String {
        let (area, name) = (&step.buffers.areas[buffer], &step.buffers.names[buffer]);
        let mut places = Vec::new();
        for &size in area.shape[..area.dimensions.into()].iter().rev() {
            places.insert(0, element % size);
            element /= size;
        }
        format!(
            "{}, outside its declared reach in buffer {name:?}",
            self.declared.element_in_words(name, &places, tile)
        )
    }

    /// In words, what the one iteration in `tile` reaches that it should not.
    fn examine(&self, step: &mut Step, tile: &Tile, spoilt: &Contents) -> Result<Option<String>, Error> {
        let mistake = match self.stray(step, &[*tile], spoilt)? {
            None => return Ok(None),
            Some(Stray::Failure(failure)) => format!("fails when that iteration runs alone: {failure}"),
            Some(Stray::Write(buffer, element)) => format!("writes {}", self.name(step, buffer, element, tile)),
            Some(Stray::Read(expected)) => match self.stray_read(step, tile, spoilt, &expected)? {
                Some((buffer, element)) => format!("reads {}", self.name(step, buffer, element, tile)),
                None => return Ok(None),
            },
        };
        Ok(Some(format!("at {} {mistake}", self.declared.iteration_in_words(tile))))
    }

    /// Runs `tiles` as the buffers are, and again with all outside their reach spoilt.
    fn stray(&self, step: &mut Step, tiles: &[Tile], spoilt: &Contents) -> Result<Option<Stray>, Error> {
        if let Some(failure) = self.run(step, self.before, tiles)? {
            return Ok(Some(Stray::Failure(failure)));
        }
        for (&buffer, before) in self.before {
            let (mut now, size) = (step.buffers.storage[buffer].read()?.to_vec(), step.buffers.types[buffer].size);
            for at in self.elements(step, buffer, tiles, is_change) {
                now[at * size..][..size].copy_from_slice(&before[at * size..][..size]);
            }
            if now[..] != before[..] {
                let same = now.iter().zip(before.iter()).take_while(|(now, old)| now == old).count();
                return Ok(Some(Stray::Write(buffer, same / size)));
            }
        }
        let expected = self.results(step, tiles)?;
        Ok(self.differs(step, tiles, spoilt, usize::MAX, &expected)?.then_some(Stray::Read(expected)))
    }

    fn results(&self, step: &Step, tiles: &[Tile]) -> Result<Results, Error> {
        let mut results = Vec::new();
        for &buffer in self.before.keys() {
            let (now, size) = (step.buffers.storage[buffer].read()?, step.buffers.types[buffer].size);
            let mut bytes = Vec::new();
            for at in self.elements(step, buffer, tiles, is_change) {
                bytes.extend_from_slice(&now[at * size..][..size]);
            }
            results.push((buffer, bytes));
        }
        Ok(results)
    }

    /// Whether `tiles` have other results when the first `count` elements are spoilt, apart from their reach. The
    /// elements of all buffers are numbered in one row.
    fn differs(
        &self,
        step: &mut Step,
        tiles: &[Tile],
        spoilt: &Contents,
        mut count: usize,
        expected: &Results,
    ) -> Result<bool, Error> {
        for (&buffer, before) in self.before {
            let size = step.buffers.types[buffer].size;
            let own = count.min(before.len() / size);
            count -= own;
            let mut bytes = [&spoilt[&buffer][..own * size], &before[own * size..]].concat();
            for at in self.elements(step, buffer, tiles, |_| true) {
                bytes[at * size..][..size].copy_from_slice(&before[at * size..][..size]);
            }
            step.buffers.storage[buffer].write(&bytes)?;
        }
        Ok(self.run(step, &Contents::new(), tiles)?.is_some() || self.results(step, tiles)? != *expected)
    }

    /// A buffer and an element outside the reach of `tile`, on which its results depend.
    fn stray_read(
        &self,
        step: &mut Step,
        tile: &Tile,
        spoilt: &Contents,
        expected: &Results,
    ) -> Result<Option<(usize, usize)>, Error> {
        let lengths = Vec::from_iter(
            self.before.iter().map(|(&buffer, bytes)| (buffer, bytes.len() / step.buffers.types[buffer].size)),
        );
        // An iteration that differs from itself, as with a sum by threads or a random number, shows nothing.
        if self.differs(step, &[*tile], spoilt, 0, expected)? {
            return Ok(None);
        }
        let (mut right, mut wrong) = (0, lengths.iter().map(|length| length.1).sum());
        while wrong - right > 1 {
            let middle = usize::midpoint(right, wrong);
            if self.differs(step, &[*tile], spoilt, middle, expected)? { wrong = middle } else { right = middle }
        }
        for (buffer, length) in lengths {
            if right < length {
                return Ok(Some((buffer, right)));
            }
            right -= length;
        }
        Ok(None)
    }
}

fn is_change(mode: Mode) -> bool {
    mode != Mode::Reads
}

/// The places that `tile` reaches in a dimension of `size` elements.
fn places(along: Option<&Along>, size: usize, tile: &Tile) -> Vec<usize> {
    match along {
        None => (0..size).collect(),
        Some(Along::Mapped { index, map, shift }) => {
            map.entries(tile.range(*index)).iter().map(|&entry| (i64::from(entry) + shift) as usize).collect()
        }
        Some(along) => {
            let span = along.hull(tile);
            (span.start..span.end).step_by(span.step).collect()
        }
    }
}
