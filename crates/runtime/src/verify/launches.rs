//! Tests steps that run [together](super::together) in a running job, on a *row* of launches with no `finish` between them.
//!
//! Those run for real, one at a time, and are recorded. Dry runs then repeat their device ops together.

use std::mem::take;

use khumbu_core::Candidate;

use crate::execute::serial;
use crate::memory::patch::digest;
use crate::verify::accesses::{self, Set};
use crate::verify::case::Case;
use crate::verify::change::{self, Change, Noise};
use crate::verify::recording::Recording;
use crate::verify::rig::{AS_GIVEN, Rig, Snapshots};
use crate::verify::together::{case, fault, steps_to_test};
use crate::verify::variation::uncut;
use crate::{Error, Fault, Step};

/// The real steps that have been launched in a row, and the state before them.
#[derive(Default)]
pub(crate) struct Row {
    saved: Snapshots,
    spare: Snapshots,
    changing: Set,
    rough: Option<Vec<Change>>,
    recordings: Vec<Recording>,
    /// The [`rough_digest`] at the last launch but one.
    digest: Option<u64>,
}

pub(crate) enum Progress {
    /// The row needs more steps.
    Gathered(Row),
    /// There is no row, as after a step that has failed.
    Lost,
    /// It has been compared, with this fault. What cannot be tested, for want of room, is not trusted either.
    Judged(Option<Fault>),
}

impl Row {
    /// A row without steps, from a state that is `rough` with those changes.
    pub fn new(rough: Option<Vec<Change>>) -> Self {
        Self { rough, ..Self::default() }
    }

    /// Takes one real step in the declared order, without its swaps, as the next of a `row` or as the first. Also returns why
    /// that failed.
    pub fn extend(
        row: Option<Self>,
        step: &mut Step,
        wanted: &Candidate,
        tolerance: Option<f64>,
    ) -> Result<(Option<Fault>, Progress), Error> {
        let choices = uncut(step.graph(), &wanted.choices);
        let (mut rig, row) = match row {
            Some(mut row) => (
                Rig::resume(step, tolerance, [take(&mut row.saved), take(&mut row.spare)], take(&mut row.changing)),
                row,
            ),
            None => match Rig::new(step, tolerance) {
                Ok(mut rig) => {
                    let rough = Case::roughening(&mut rig, &choices, Noise::Faint)?;
                    (rig, Self::new(rough))
                }
                Err(no_room) => {
                    step.check_unbroken().and_then(|()| step.execute(|| ()))?;
                    return Ok((step.take_failure(), Progress::Judged(Some(no_room.to_string()))));
                }
            },
        };
        Ok(match rig.record(&choices, row.recordings.last())? {
            (None, Ok(recording)) => (None, row.add(rig, recording, wanted)?),
            (None, Err(no_room)) => (None, Progress::Judged(Some(no_room.to_string()))),
            (failure, _) => (failure, Progress::Lost),
        })
    }

    /// Adds the real step that a `rig` has just taken, and compares the row if that is its last.
    pub fn add(mut self, mut rig: Rig, recording: Recording, wanted: &Candidate) -> Result<Progress, Error> {
        self.recordings.push(recording);
        let (steps, choices) = (self.recordings.len(), uncut(rig.step.graph(), &wanted.choices));
        let lacking = steps_to_test(rig.step.graph(), &wanted.choices) - steps;
        rig.note_changes()?;
        rig.recording = self.recordings.first().cloned();
        let found = match &self.rough {
            _ if lacking == 0 => rig.aside(steps, |rig, real| self.compare(rig, wanted, real)),
            Some(rough) if lacking == 1 => rig.aside(steps, |rig, _| {
                self.digest = rough_digest(rig, &choices, rough, &self.recordings)?;
                Ok(None)
            }),
            _ => Ok(None),
        };
        rig.step.check_unbroken()?;
        Ok(match found.unwrap_or_else(|no_room| Some(no_room.to_string())) {
            None if lacking > 0 => {
                Progress::Gathered(Self { saved: rig.saved, spare: rig.spare, changing: rig.changing, ..self })
            }
            fault => Progress::Judged(fault),
        })
    }

    /// How the steps, which have given the `real` result, go wrong if they run together as `wanted`.
    fn compare(&self, rig: &mut Rig, wanted: &Candidate, real: Snapshots) -> Result<Option<Fault>, Error> {
        let (graph, recordings) = (rig.step.graph().clone(), &self.recordings[..]);
        let (choices, cut) = (uncut(&graph, &wanted.choices), serial::plain(&graph, &wanted.choices));
        // Dry runs cannot show that a host op reads a variable which changes between launches, as they only replay it.
        let varying = recordings.iter().flatten().find(|(_, written)| written.varies).map(|(&op, _)| {
            format!(
                "op {:?} reads no buffer, but writes other values in each step. It would run late, and miss a variable that \
                 changes between steps. Compute its values from `step_number`, or declare what it `reads`",
                graph.label(op)
            )
        });
        if let Some(fault) = rig.agree(varying)? {
            return Ok(Some(fault));
        }
        let mut given = Case::new(&choices, AS_GIVEN, recordings.len(), real);
        given.retain(&(&accesses::outputs(rig.step, &rig.changing) | &accesses::swapped(rig.step)));
        let found = fault(rig, &mut given, |rig| dry_steps(rig, &cut, recordings))?;
        let (None, Some(rough)) = (&found, &self.rough) else { return Ok(found) };

        let has_changed = rough_digest(rig, &choices, rough, recordings)? != self.digest;
        if rig.anywhere(has_changed)? {
            return Ok(Some(
                "a device op reads a variable that changes between steps and is no buffer: from the same buffers, it gives \
                 another result than at the launch before. Compute that value from `step_number`"
                    .into(),
            ));
        }
        match case(rig, (&choices, rough, recordings.len()), |rig| dry_steps(rig, &choices, recordings))? {
            Ok(mut case) => fault(rig, &mut case, |rig| dry_steps(rig, &cut, recordings)),
            Err(_) => Ok(None),
        }
    }
}

/// A digest of what the first recorded step gives from the `rough` state, where that should keep its bits. Data at rest hide
/// a changing variable from the real steps, but this then differs from launch to launch.
fn rough_digest(
    rig: &mut Rig,
    choices: &[Option<usize>],
    rough: &[Change],
    recordings: &[Recording],
) -> Result<Option<u64>, Error> {
    rig.start(rough)?;
    if rig.tolerance.is_some() || dry_steps(rig, choices, &recordings[..1])?.is_some() {
        return Ok(None);
    }
    let ops = rig.order(choices);
    let exact =
        &accesses::outputs(rig.step, &accesses::written(rig.step, &ops)) - &accesses::after_sums(rig.step, &ops);
    rig.step.fatally(|step| digest(&step.buffers, &change::whole(&step.buffers, exact))).map(Some)
}

/// Repeats the device ops of some recorded steps, together if the `choices` say so, and without the last one's swaps.
/// Returns why one failed.
fn dry_steps(rig: &mut Rig, choices: &[Option<usize>], recordings: &[Recording]) -> Result<Option<Fault>, Error> {
    let (order, mut failure) = (rig.order(choices), None);
    rig.load(&serial::schedule(rig.step.graph(), choices, &order))?;
    rig.step.run_cores(recordings.len());
    for (number, recording) in recordings.iter().enumerate() {
        if number > 0 {
            rig.step.hooks.swaps.end_step(&mut rig.step.buffers);
        }
        rig.recording = Some(recording.clone());
        let walked = rig.walk(choices, &order, |rig, serial, op| {
            if op == order[0] {
                rig.step.select_rims(Some(number));
            }
            rig.run_op(serial, op)
        });
        rig.step.select_rims(None);
        failure = failure.or(walked?);
    }
    Ok(failure)
}
