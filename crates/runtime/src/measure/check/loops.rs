//! Finds loops that reach further than they declare, or whose iterations depend on each other.
//!
//! Each loop is examined from the state in which the step gets to it. Single iterations are run alone: what one
//! changes must lie in its declared writes, and must stay the same when all outside its declared reach is spoilt. If
//! it does not, bisection finds an element that matters. Last, the loop is run backwards in parts.

use std::collections::BTreeSet;
use std::ops::Range;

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
                return Ok(Some(format!("at {} {mistake}", self.declared.iteration_in_words(&tile))));
            }
        }
        Ok(None)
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

    /// The elements of a buffer that the iteration in `tile` declares through the reaches that `count`.
    fn elements(&self, step: &Step, buffer: usize, tile: &Tile, count: fn(Mode) -> bool) -> BTreeSet<usize> {
        let mut all = BTreeSet::new();
        for reach in self.reaches(step, buffer).filter(|reach| count(reach.mode)) {
            let mut flat = vec![0];
            for (dimension, &size) in step.buffers.areas[buffer].shape.iter().enumerate() {
                let places: Vec<usize> = match reach.along.get(dimension) {
                    None => (0..size).collect(),
                    Some(Along::Mapped { index, map, shift }) => map
                        .entries(tile.range(*index))
                        .iter()
                        .map(|&entry| (i64::from(entry) + shift) as usize)
                        .collect(),
                    Some(along) => {
                        let span = along.hull(tile);
                        (span.start..span.end).step_by(span.step).collect()
                    }
                };
                flat = flat.iter().flat_map(|outer| places.iter().map(move |place| outer * size + place)).collect();
            }
            all.extend(flat);
        }
        all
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

    /// What the one iteration in `tile` reaches that it should not.
    fn examine(&self, step: &mut Step, tile: &Tile, spoilt: &Contents) -> Result<Option<String>, Error> {
        if let Some(failure) = self.run(step, self.before, &[*tile])? {
            return Ok(Some(format!("fails when that iteration runs alone: {failure}")));
        }
        let mut results = Vec::new();
        for (&buffer, before) in self.before {
            let (now, size) = (step.buffers.storage[buffer].read()?, step.buffers.types[buffer].size);
            let allowed = self.elements(step, buffer, tile, |mode| mode != Mode::Reads);
            let mut pairs = now.chunks(size).zip(before.chunks(size)).enumerate();
            if *now != **before
                && let Some((stray, _)) = pairs.find(|(at, (now, old))| now != old && !allowed.contains(at))
            {
                return Ok(Some(format!("writes {}", self.name(step, buffer, stray, tile))));
            }
            results.push((buffer, Vec::from_iter(allowed.iter().map(|at| at * size..(at + 1) * size))));
        }
        results.retain(|(_, places)| !places.is_empty());
        let stray = self.stray_read(step, tile, spoilt, &results)?;
        Ok(stray.map(|(buffer, element)| format!("reads {}", self.name(step, buffer, element, tile))))
    }

    /// A buffer and an element outside the reach of `tile` on which the bytes at `results` depend. The buffers
    /// hold what the tile has left.
    fn stray_read(
        &self,
        step: &mut Step,
        tile: &Tile,
        spoilt: &Contents,
        results: &[(usize, Vec<Range<usize>>)],
    ) -> Result<Option<(usize, usize)>, Error> {
        let outcome = |step: &Step| -> Result<Vec<u8>, Error> {
            let mut all = Vec::new();
            for (buffer, places) in results {
                let bytes = step.buffers.storage[*buffer].read()?;
                places.iter().for_each(|place| all.extend_from_slice(&bytes[place.clone()]));
            }
            Ok(all)
        };
        let expected = outcome(step)?;
        // The elements of all buffers are numbered in one row. This spoils the first `count`, apart from the reach.
        let differs = |step: &mut Step, mut count: usize| -> Result<bool, Error> {
            for (&buffer, before) in self.before {
                let size = step.buffers.types[buffer].size;
                let own = count.min(before.len() / size);
                count -= own;
                let mut bytes = [&spoilt[&buffer][..own * size], &before[own * size..]].concat();
                for at in self.elements(step, buffer, tile, |_| true) {
                    bytes[at * size..][..size].copy_from_slice(&before[at * size..][..size]);
                }
                step.buffers.storage[buffer].write(&bytes)?;
            }
            Ok(self.run(step, &Contents::new(), &[*tile])?.is_some() || outcome(step)? != expected)
        };
        let lengths = Vec::from_iter(
            self.before.iter().map(|(&buffer, bytes)| (buffer, bytes.len() / step.buffers.types[buffer].size)),
        );
        let (mut right, mut wrong) = (0, lengths.iter().map(|length| length.1).sum());
        // An iteration that differs from itself, as with a sum by threads or a random number, shows nothing.
        if !differs(step, wrong)? || differs(step, 0)? {
            return Ok(None);
        }
        while wrong - right > 1 {
            let middle = usize::midpoint(right, wrong);
            if differs(step, middle)? { wrong = middle } else { right = middle }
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
