//! The result that every schedule must give from the program's own state. All of it is collective.

use std::collections::BTreeSet;

use khumbu_core::Schedule;

use crate::measure::accesses;
use crate::measure::compare::Expected;
use crate::measure::rig::{POISON, Rig};
use crate::{Error, Fault};

/// The baseline, and its outputs.
pub(crate) struct Reference {
    pub schedule: Schedule,
    expected: Vec<Expected>,
    /// The buffers that ops write but the original step left alone. They may be the ops' own scratch, so what they
    /// should hold is learnt from the first schedule that passes. It is empty if there is no original.
    scratch: BTreeSet<usize>,
    knows_scratch: bool,
}

impl Reference {
    /// Takes the outputs of the step that has just run.
    pub fn capture(rig: &mut Rig) -> Result<Self, Error> {
        let schedule = rig.step.schedule.clone();
        let may_have_scratch = schedule.original && rig.step.hooks.outputs.is_empty();
        let scratch = if may_have_scratch { rig.unchanged(None)? } else { BTreeSet::new() };
        let outputs = Vec::from_iter(&accesses::outputs(rig.step, &schedule.choices) - &scratch);
        let expected = Expected::capture(rig.step, &outputs)?;
        Ok(Self { knows_scratch: !schedule.original, schedule, expected, scratch })
    }

    /// How the outputs of the step that has just run differ from the baseline's, which are called `origin`'s.
    pub fn difference(&self, rig: &mut Rig, origin: &str) -> Result<Option<String>, Error> {
        let mut outputs = accesses::outputs(rig.step, &rig.step.schedule.choices);
        if rig.step.schedule.original {
            outputs = &outputs - &self.scratch;
        }
        rig.difference(&self.expected, |buffer| outputs.contains(&buffer), origin)
    }

    /// Takes the outputs that are still unknown from a step that has just passed.
    pub fn learn(&mut self, rig: &mut Rig) -> Result<(), Error> {
        if !self.knows_scratch && !rig.step.schedule.original {
            let unknown = &accesses::outputs(rig.step, &rig.step.schedule.choices) & &self.scratch;
            self.expected.extend(Expected::capture(rig.step, &Vec::from_iter(unknown))?);
            self.knows_scratch = true;
        }
        Ok(())
    }
}

/// What the program's own check says of the step that has just run. It may communicate, so it runs on all ranks.
pub(crate) fn verify(rig: &mut Rig) -> Result<Option<Fault>, Error> {
    let cause = rig.step.call_hook(|hooks, buffers| hooks.verify.as_mut()?(buffers));
    rig.agree(cause.map(|cause| format!("the result is wrong: {cause}")))
}

/// Poison that the baseline leaves in its outputs would hide the same fault in every schedule.
pub(crate) fn unwritten(rig: &mut Rig) -> Result<Option<Fault>, Error> {
    let mut complaint = None;
    for (buffer, bytes) in rig.read(rig.poisoned.clone())? {
        let (name, element) = (&rig.step.buffers.names[buffer], &rig.step.buffers.types[buffer]);
        for field in element.fields.iter().filter(|field| field.number.is_float()) {
            let is_poison = |&place: &usize| bytes[place..][..field.number.size()].iter().all(|&byte| byte == POISON);
            if let Some(place) = element.places(field, bytes.len()).find(is_poison) {
                let index = place / element.size;
                complaint.get_or_insert(format!("output {name:?} is marked as rewritten, but element {index} is not"));
            }
        }
    }
    rig.agree(complaint)
}
