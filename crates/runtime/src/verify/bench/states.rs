//! Further states from which alternatives and parameter values are compared with the baseline.
//!
//! The state at tuning time may prove nothing: outputs may already hold the right values, and inputs may be all zero. But
//! a right kernel may rely on what its inputs are like: sorted, symmetric, or equal to a copy that it made. So inputs
//! with variety in them are never changed, and each state below is dropped if the baseline fails on it.
//!
//! | state | shows a kernel that |
//! | --- | --- |
//! | the buffers that the baseline overwrites without reading them are spoilt | writes only some of its output |
//! | plain data, which are all alike or a point source, get variety | is right only for zeros or ones |
//! | the state after one step | is right only the first time |

use khumbu_core::Candidate;

use crate::memory::element::Field;
use crate::memory::elements::Elements;
use crate::verify::accesses::{self, Set};
use crate::verify::case::Case;
use crate::verify::change::{self, Change, Rule, Survey};
use crate::verify::compare::Closeness;
use crate::verify::rig::{AS_GIVEN, MOST_RUNS, Rig};
use crate::verify::variation;
use crate::{Buffers, Error, Fault, Number, Step};

const SPOILT: &str = "with other values left in its outputs";
const VARIED: &str = "with plain data, such as all zeros, replaced by varied data";
const BOLDLY_VARIED: &str = "if an input that is uniform gets other values";
const SECOND_STEP: &str = "in a second step";
/// A field is mostly blank if one value fills this share of it.
const MOSTLY: f64 = 0.75;

/// How a result is wrong, and the changes from which it is.
type WrongFrom = (Fault, Vec<Change>);

/// The states, and what they still leave unproven.
#[derive(Default)]
pub(crate) struct States {
    /// Each with how it differs from the program's own, for messages.
    all: Vec<(&'static str, Case)>,
    /// The buffers that the baseline changed, from some state.
    telling: Set,
    /// The inputs that hold one value throughout, in every state.
    uniform: Set,
}

/// A field of floats in which nearly all have the same value.
struct Plain {
    survey: Survey,
    /// How many do not, and their value if they all have the same.
    others: usize,
    other: Option<f64>,
}

impl Plain {
    fn of(buffers: &Buffers, own: (usize, &Field, &Elements), tolerance: Option<f64>) -> Result<Option<Self>, Error> {
        let ((buffer, field, elements), survey) = (own, Survey::of(buffers, own, tolerance)?);
        let (mut others, mut other) = (0, None);
        buffers.visit(buffer, &elements.sample(if survey.filled < MOSTLY { 0 } else { usize::MAX }), |_, bytes| {
            let values =
                buffers.types[buffer].places(field, bytes.len()).map(|place| field.number.read(&bytes[place..]));
            for value in values.filter(|&value| value != survey.usual) {
                (other, others) = ((others == 0 || other == Some(value)).then_some(value), others + 1);
            }
            Ok(())
        })?;
        Ok((survey.filled >= MOSTLY).then_some(Self { survey, others, other }))
    }

    /// The change that every right kernel must bear. A buffer `is_state` if ops write it, or it is their only input. Any
    /// other may be a mask or a coefficient that is plain by its nature, and surely is beside inputs that `have_variety`.
    fn careful_rule(&self, length: usize, is_state: bool, have_variety: bool) -> Option<Rule> {
        let (usual, mix) = (self.survey.usual, |other: f64| Some(Rule::Mix { usual: self.survey.usual, other }));
        match self.other {
            // A matrix has at least a diagonal, and its pattern matters.
            Some(other) if self.others.pow(2) < length && (is_state || !have_variety) => mix(other),
            _ if self.others > 0 => None,
            _ if is_state => self.survey.roughen_if_at_rest(),
            _ if usual == 0.0 => mix(1.0),
            _ if usual.fract() == 0.0 && !have_variety => mix(usual - usual.signum()),
            _ => None,
        }
    }
}

/// The fields that `ops` write and the baseline does not read, each with a change that spoils it. Such a field is found by
/// changing it slightly: the step then puts back all that it writes there, and its other outputs stay the same.
fn overwritten(rig: &mut Rig, baseline: &Case, ops: &[usize], at_rest: &Set) -> Result<Vec<Change>, Error> {
    let mut probes = Vec::new();
    for (buffer, elements) in accesses::changed_by(rig.step, ops) {
        let is_compared = baseline.buffers().contains(&buffer) && !rig.poisoned.contains(&buffer);
        for field in rig.step.buffers.types[buffer].fields.clone().into_iter().filter(|_| is_compared) {
            let rule = match field.number {
                // Integers may be indices or counts, so they are touched only where the step proves nothing otherwise.
                Number::Signed(_) | Number::Unsigned(_) => at_rest.contains(&buffer).then_some(Rule::Spoil),
                Number::Bytes(_) => None,
                _ => rig.step.fatally(|step| Survey::of(&step.buffers, (buffer, &field, &elements), None))?.jitter(),
            };
            probes.extend(rule.map(|rule| Change { buffer, field, elements: elements.clone(), rule }));
        }
    }
    let mut overwritten = Vec::new();
    // A rank that has no more fields takes part in the others' steps.
    for turn in 0..rig.step.ranks.max(probes.len() as f64)? as usize {
        let (probe, own) =
            (probes.get(turn..=turn).unwrap_or_default(), Set::from_iter(probes.get(turn).map(|own| own.buffer)));
        rig.start(probe)?;
        let before = rig.snapshot(own.iter().copied())?;
        let closeness = Closeness::Within(rig.tolerance, 1);
        if rig.run_serially(&baseline.choices)?.is_some()
            || baseline.compare(rig, &(&baseline.buffers() - &own), closeness, "")?.is_some()
        {
            continue;
        }
        for right in baseline.expected.iter().filter(|expected| own.contains(&expected.buffer)) {
            let (storage, size) = (&rig.step.buffers.storage[right.buffer], rig.step.buffers.types[right.buffer].size);
            let [wrong, written] =
                [&right.snapshot, &before[&right.buffer]].map(|copy| copy.changes(storage, size, None, MOST_RUNS));
            let is_read = !wrong?.combine(&written?, |wrong, written| wrong && written).is_empty();
            overwritten.extend((!is_read).then(|| Change { rule: Rule::Spoil, ..probe[0].clone() }));
        }
    }
    Ok(overwritten)
}

/// Changes that give plain data variety: those that every right kernel must bear, and bolder ones.
fn variety(rig: &mut Rig, variable: &[usize], at_rest: &Set, spoilt: &[Change]) -> Result<[Vec<Change>; 2], Error> {
    let (all_ops, tolerance) = (accesses::all_ops(rig.step), rig.tolerance);
    let (written, private) = (accesses::written(rig.step, &all_ops), variation::private_buffers(rig.step));
    let mut candidates = &accesses::touched(rig.step, &all_ops) - &rig.poisoned;
    let is_spoilt = |buffer: usize, field: &Field| spoilt.iter().any(|own| (own.buffer, &own.field) == (buffer, field));
    // What the kernels update in place is an input too.
    let mut inputs = &accesses::touched(rig.step, variable) & &candidates;
    inputs.retain(|&buffer| spoilt.iter().all(|own| own.buffer != buffer));
    inputs.extend(accesses::read(rig.step, variable));
    candidates.retain(|&buffer| rig.step.buffers.storage[buffer].is_writable() && !private.contains(&buffer));

    rig.start(AS_GIVEN)?;
    let (whole, mut fields) = (change::whole(&rig.step.buffers, &candidates | &inputs), Vec::new());
    for (buffer, field, elements) in change::float_fields(&rig.step.buffers, &whole) {
        let own = (buffer, &field, elements);
        let (plain, survey) = rig.step.fatally(|step| {
            Ok((Plain::of(&step.buffers, own, tolerance)?, Survey::of(&step.buffers, own, tolerance)?))
        })?;
        fields.push((buffer, field, elements, plain, survey));
    }
    let is_plain =
        |buffer: &usize| fields.iter().any(|own| own.0 == *buffer && own.3.is_some()) || whole[buffer].count() <= 1;
    let have_variety = rig.anywhere(!inputs.iter().all(is_plain))?;

    let (mut careful, mut bold) = (Vec::new(), Vec::new());
    for (buffer, field, elements, plain, survey) in
        fields.iter().filter(|own| candidates.contains(&own.0) && !is_spoilt(own.0, &own.1))
    {
        let is_state = written.contains(buffer) || inputs.iter().all(|input| input == buffer);
        let rule = plain.as_ref().and_then(|plain| plain.careful_rule(elements.count(), is_state, have_variety));
        let rule = rule.or(survey.jitter().filter(|_| at_rest.contains(buffer)));
        let bolder = survey.roughen_if_at_rest().filter(|_| plain.as_ref().is_some_and(|plain| plain.others == 0));
        let change = |rule| Change { buffer: *buffer, field: field.clone(), elements: (*elements).clone(), rule };
        careful.extend(rule.map(change));
        bold.extend(bolder.or(rule).map(change));
    }
    Ok([careful, bold])
}

impl States {
    /// Finds the states by running the declared order with the choices of `baseline`, whose result that is.
    pub fn find(rig: &mut Rig, baseline: &Case) -> Result<Self, Error> {
        let (mut states, variable) = (Self::default(), variation::variable_ops(rig.step));
        let written = accesses::written(rig.step, &variable);
        rig.start(AS_GIVEN)?;
        if !rig.anywhere(!written.is_empty())? || rig.run_serially(&baseline.choices)?.is_some() {
            return Ok(states);
        }
        states.telling = rig.changed(&written)?;
        let at_rest = &written - &states.telling;
        let spoilt = overwritten(rig, baseline, &variable, &at_rest)?;
        let [careful, bold] = variety(rig, &variable, &at_rest, &spoilt)?;
        let bold = if rig.anywhere(bold != careful)? { bold } else { Vec::new() };
        for (description, changes) in [(SPOILT, spoilt), (VARIED, careful)] {
            if rig.anywhere(!changes.is_empty())? {
                states.add(rig, baseline, description, &changes, 1)?;
            }
        }
        if rig.step.hooks.longest_batch != Some(1)
            && states.add(rig, baseline, SECOND_STEP, AS_GIVEN, 2)?
            && baseline.compare(rig, &baseline.buffers(), Closeness::SameBits, "")?.is_none()
        {
            states.all.pop();
        }
        if rig.anywhere(!bold.is_empty())? {
            states.add(rig, baseline, BOLDLY_VARIED, &bold, 1)?;
        }

        rig.start(AS_GIVEN)?;
        let varied = Set::from_iter(states.all.iter().flat_map(|(_, case)| &case.changes).map(|change| change.buffer));
        for buffer in &(&accesses::touched(rig.step, &variable) - &varied) - &rig.changing {
            let (all, size) = (rig.step.buffers.all(buffer), rig.step.buffers.types[buffer].size);
            let (mut first, mut is_uniform) = (None, all.count() > 1);
            rig.step.fatally(|step| {
                step.buffers.visit(buffer, &all, |_, bytes| {
                    let first = first.get_or_insert_with(|| bytes[..size].to_vec());
                    is_uniform = is_uniform && bytes.chunks(size).all(|element| element == first);
                    Ok(())
                })
            })?;
            states.uniform.extend(is_uniform.then_some(buffer));
        }
        Ok(states)
    }

    /// Adds a state, and returns true, unless the baseline fails on it.
    fn add(
        &mut self,
        rig: &mut Rig,
        baseline: &Case,
        description: &'static str,
        changes: &[Change],
        steps: usize,
    ) -> Result<bool, Error> {
        rig.start(changes)?;
        let before = rig.snapshot(baseline.buffers())?;
        if (0..steps).find_map(|_| rig.run_serially(&baseline.choices).transpose()).transpose()?.is_some() {
            return Ok(false);
        }
        let mut case = Case::new(&baseline.choices, changes, steps, rig.snapshot(baseline.buffers())?);
        self.telling.extend(rig.changed_since(&before)?);
        case.ignore_unchanged(before);
        self.all.push((description, case));
        Ok(true)
    }

    /// The changes of the state that shows the most.
    pub fn first_changes(&self) -> &[Change] {
        self.all.first().map_or(AS_GIVEN, |(_, case)| &case.changes)
    }

    /// Compares some `buffers` under a schedule from each state. If they differ
    /// only from a state that the program may never be in, that is returned as a doubt.
    pub fn compare(
        &mut self,
        rig: &mut Rig,
        schedule: &Candidate,
        buffers: &Set,
    ) -> Result<Result<Option<String>, WrongFrom>, Error> {
        for (description, case) in &mut self.all {
            let steps = case.steps;
            let Some(wrong) = case.judge(rig, buffers, "the baseline", |rig| rig.run(schedule, steps))? else {
                continue;
            };
            if *description == BOLDLY_VARIED {
                return Ok(Ok(Some(format!("the result differs {description}: {}", wrong.cause()))));
            }
            let advice = "If that cannot happen in your program, declare the choice or parameter `equivalent`";
            return Ok(Err((
                format!("the result is wrong {description}: {}. {advice}", wrong.cause()),
                case.changes.clone(),
            )));
        }
        Ok(Ok(None))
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
