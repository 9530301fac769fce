//! Further states from which alternatives and parameter values are compared with the baseline.
//!
//! The state at tuning time may prove nothing: outputs may already hold the right values, and inputs may be all
//! zero. But a right kernel may rely on what its inputs are like: sorted, symmetric, or equal to a copy that it made.
//! So inputs with variety in them are never changed, and each state below is dropped if the baseline fails on it.
//!
//! | state | shows a kernel that |
//! | --- | --- |
//! | the values that the baseline overwrites without reading them are spoilt | writes only some of its output |
//! | plain data is given [variety] | is right only for zeros or ones |
//! | the state after one step | is right only the first time |

use std::collections::BTreeSet;

use crate::measure::compare::Expected;
use crate::measure::disturb::{self, Floats};
use crate::measure::rig::{AS_GIVEN, Contents, Rig, Snapshots};
use crate::measure::{accesses, variation, variety};
use crate::memory::element::Field;
use crate::{Error, Number, Step};

const SPOILT: &str = "with other values left in its outputs";
const VARIED: &str = "with plain data, such as all zeros, replaced by varied data";
const BOLDLY_VARIED: &str = "if an input that is uniform or mostly blank gets other values";
const SECOND_STEP: &str = "in a second step";

/// A state, and what the baseline makes of it.
pub(crate) struct State {
    /// How it differs from the program's own, for messages.
    description: &'static str,
    pub changes: Snapshots,
    steps: usize,
    expected: Vec<Expected>,
}

impl State {
    /// Collective: how the loaded schedule fails from this state, or differs from the baseline.
    pub fn fault(&self, rig: &mut Rig) -> Result<Option<String>, Error> {
        Ok(self.difference(rig)?.map(|fault| {
            format!(
                "the result is wrong {}: {fault}. If that cannot happen in your program, declare the choice or \
                 parameter `equivalent`",
                self.description
            )
        }))
    }

    /// Collective: the same, for a state that the program may never be in.
    pub fn doubt(&self, rig: &mut Rig) -> Result<Option<String>, Error> {
        Ok(self.difference(rig)?.map(|difference| format!("the result differs {}: {difference}", self.description)))
    }

    fn difference(&self, rig: &mut Rig) -> Result<Option<String>, Error> {
        let outputs = accesses::outputs(rig.step, &rig.step.schedule.choices);
        rig.start(&self.changes)?;
        match advance(rig, self.steps)? {
            Some(failure) => Ok(Some(failure)),
            None => rig.difference(&self.expected, |buffer| outputs.contains(&buffer), "the baseline"),
        }
    }
}

fn advance(rig: &mut Rig, steps: usize) -> Result<Option<String>, Error> {
    (0..steps).find_map(|_| rig.advance().transpose()).transpose()
}

/// The states, and what they still leave unproven.
#[derive(Default)]
pub(crate) struct States {
    pub all: Vec<State>,
    /// A state that the program may never be in. A kernel that differs only there passes, with a warning.
    pub bold: Option<State>,
    /// The buffers that the baseline changed to numbers, from some state.
    telling: BTreeSet<usize>,
    /// The inputs that hold one value throughout, in every state.
    uniform: BTreeSet<usize>,
}

/// One step of the baseline from the program's own state.
struct Plain {
    before: Contents,
    after: Contents,
    kept_after: Snapshots,
    /// The outputs that come out bit for bit the same each time.
    stable: BTreeSet<usize>,
}

impl States {
    /// Collective: finds the states by running the loaded schedule, which is the baseline.
    pub fn find(rig: &mut Rig) -> Result<Self, Error> {
        let mut states = Self::default();
        let variable = variation::variable_ops(rig.step);
        let outputs = accesses::outputs(rig.step, &rig.step.schedule.choices);
        let changing = Vec::from_iter(rig.saved.keys().copied());

        rig.start(AS_GIVEN)?;
        let (before, kept_before) = (rig.read(changing.iter().copied())?, rig.snapshot(changing.iter().copied())?);
        if rig.advance()?.is_some() {
            return Ok(states);
        }
        states.note_changes(rig, &kept_before)?;
        drop(kept_before);
        let (after, kept_after) = (rig.read(changing.iter().copied())?, rig.snapshot(changing)?);
        rig.run(AS_GIVEN)?;
        let stable = &rig.unchanged(Some(&kept_after))? & &outputs;
        let plain = Plain { before, after, kept_after, stable };

        let spoilt = spoil_outputs(rig, &plain, &variable)?;
        let mut at_rest = accesses::written(rig.step, &variable);
        at_rest.retain(|buffer| plain.before[buffer] == plain.after[buffer]);
        let variety = variety::find(rig, &variable, &at_rest, &spoilt)?;
        if rig.anywhere(variety.bold != variety.careful)? && states.add(rig, BOLDLY_VARIED, variety.bold, 1)? {
            states.bold = states.all.pop();
        }
        for (description, changes) in [(SPOILT, spoilt), (VARIED, variety.careful)] {
            if rig.anywhere(!changes.is_empty())? {
                states.add(rig, description, changes, 1)?;
            }
        }
        if rig.step.hooks.longest_batch != Some(1) && states.add(rig, SECOND_STEP, Contents::new(), 2)? {
            let repeats_the_first = rig.unchanged(Some(&plain.kept_after))?.is_superset(&outputs);
            if !rig.anywhere(!repeats_the_first)? {
                states.all.pop();
            }
        }
        states.note_uniform_inputs(rig, &variable)?;
        Ok(states)
    }

    /// Adds a state, and returns true, unless the baseline fails on it.
    fn add(
        &mut self,
        rig: &mut Rig,
        description: &'static str,
        changes: Contents,
        steps: usize,
    ) -> Result<bool, Error> {
        let changes = rig.keep(changes)?;
        rig.start(&changes)?;
        let before = rig.snapshot(Vec::from_iter(rig.saved.keys().copied()))?;
        if advance(rig, steps)?.is_some() {
            return Ok(false);
        }
        self.note_changes(rig, &before)?;
        let outputs = Vec::from_iter(accesses::outputs(rig.step, &rig.step.schedule.choices));
        let mut expected = Expected::capture(rig.step, &outputs)?;
        for expected in &mut expected {
            // Another kernel may well write again what the baseline leaves as it is, such as a boundary.
            expected.ignore_unchanged(rig.step, &before[&expected.buffer])?;
            expected.allow_for_changed_data(steps);
        }
        self.all.push(State { description, changes, steps, expected });
        Ok(true)
    }

    fn note_changes(&mut self, rig: &mut Rig, before: &Snapshots) -> Result<(), Error> {
        let unchanged = rig.unchanged(Some(before))?;
        let news = before.keys().filter(|buffer| !unchanged.contains(buffer) && !self.telling.contains(buffer));
        for (buffer, bytes) in rig.read(Vec::from_iter(news.copied()))? {
            let element = &rig.step.buffers.types[buffer];
            let has_numbers = |field: &Field| {
                let mut places = element.places(field, bytes.len());
                !field.number.is_float() || places.any(|place| field.number.read(&bytes[place..]).is_finite())
            };
            if element.fields.iter().any(has_numbers) {
                self.telling.insert(buffer);
            }
        }
        Ok(())
    }

    fn note_uniform_inputs(&mut self, rig: &mut Rig, variable: &[usize]) -> Result<(), Error> {
        let is_varied =
            |buffer: &usize| self.all.iter().chain(&self.bold).any(|state| state.changes.contains_key(buffer));
        let mut inputs = accesses::touched(rig.step, variable);
        inputs.retain(|buffer| !is_varied(buffer) && !self.telling.contains(buffer));
        rig.reset()?;
        for buffer in &inputs - &accesses::written(rig.step, variable) {
            let (bytes, size) = (&rig.read([buffer])?[&buffer], rig.step.buffers.types[buffer].size);
            if bytes.len() > size && bytes[size..] == bytes[..bytes.len() - size] {
                self.uniform.insert(buffer);
            }
        }
        Ok(())
    }

    /// Why it proves little on this rank that `ops` pass in the place of the baseline's `replaced` ops.
    pub fn doubt(&self, step: &Step, ops: &[usize], replaced: &[usize]) -> Option<String> {
        let name = |buffer: &usize| &step.buffers.names[*buffer];
        let written = accesses::written(step, replaced);
        if written.is_empty() && step.hooks.verify.is_none() {
            return Some("the ops that it replaces declare no output, so nothing was compared".into());
        }
        // A single value that does not change may be only a flag for errors.
        let is_array = |buffer: &&usize| step.buffers.storage[**buffer].len() > step.buffers.types[**buffer].size;
        let is_all_blind = written.is_disjoint(&self.telling);
        let blind = written.difference(&self.telling).find(|buffer| is_array(buffer) || is_all_blind);
        if let Some(buffer) = blind {
            return Some(format!(
                "the baseline put no new numbers in buffer {:?}, so a kernel that does nothing would pass too",
                name(buffer)
            ));
        }
        let inputs = &accesses::touched(step, ops) | &accesses::touched(step, replaced);
        let uniform = inputs.intersection(&self.uniform).next()?;
        Some(format!("its input {:?} held one value throughout, and could not be varied", name(uniform)))
    }
}

/// Collective: the buffers that the `variable` ops write, with each value spoilt that the baseline does not read.
///
/// Those are found by nudging one field at a time: the step puts them back, and its other outputs stay the same.
fn spoil_outputs(rig: &mut Rig, plain: &Plain, variable: &[usize]) -> Result<Contents, Error> {
    let areas = Vec::from_iter(variable.iter().flat_map(|&op| accesses::changed_by(rig.step, op)));
    let mut probes: Vec<(usize, Field)> = Vec::new();
    for &buffer in accesses::written(rig.step, variable).difference(&rig.poisoned) {
        // Integers may be indices or counts, so they are touched only where the step proves nothing otherwise.
        let is_stale = plain.before[&buffer] == plain.after[&buffer];
        let can_change = |field: &&Field| match field.number {
            Number::Signed(_) | Number::Unsigned(_) => is_stale,
            number => number.is_float(),
        };
        let fields = rig.step.buffers.types[buffer].fields.iter().filter(can_change);
        probes.extend(fields.map(|field| (buffer, field.clone())));
    }

    let mut spoilt = Contents::new();
    for turn in 0..rig.step.ranks.max(probes.len() as f64)? as usize {
        let Some((buffer, field)) = probes.get(turn) else {
            // This rank has no more fields, but takes part in the others' steps.
            rig.run(AS_GIVEN)?;
            continue;
        };
        let (buffer, element) = (*buffer, rig.step.buffers.types[*buffer].clone());
        let (before, after) = (&plain.before[&buffer], &plain.after[&buffer]);
        let is_written = |place: usize| accesses::hold(&areas, buffer, place / element.size);
        let mut nudged = before.clone();
        if field.number.is_float() {
            let mut floats = Floats::new(rig.step, buffer, field, &mut nudged, None);
            floats.retain(is_written);
            floats.nudge();
        } else {
            let places = Vec::from_iter(element.places(field, before.len()).filter(|&place| is_written(place)));
            disturb::rotate(&mut nudged, &places, field.number.size());
        }
        let changes = rig.keep(Contents::from([(buffer, nudged.clone())]))?;
        let failed = rig.run(&changes)?.is_some();
        let unchanged = rig.unchanged(Some(&plain.kept_after))?;
        if failed || plain.stable.iter().any(|output| *output != buffer && !unchanged.contains(output)) {
            continue;
        }

        let now = &rig.read([buffer])?[&buffer];
        let at = |place: usize| place..place + field.number.significant_bytes();
        let is_put_back = |place: usize| nudged[at(place)] != before[at(place)] && now[at(place)] == after[at(place)];
        if !element.places(field, before.len()).any(is_put_back) {
            continue;
        }
        let bytes = spoilt.entry(buffer).or_insert_with(|| before.clone());
        if field.number.is_float() {
            let mut floats = Floats::new(rig.step, buffer, field, bytes, None);
            floats.retain(is_put_back);
            floats.spoil();
        } else {
            for place in element.places(field, before.len()).filter(|&place| is_put_back(place)) {
                bytes[at(place)].copy_from_slice(&nudged[at(place)]);
            }
        }
    }
    Ok(spoilt)
}
