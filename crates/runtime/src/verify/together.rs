//! Compares steps that run together with the same steps one at a time.
//!
//! Each step of a batch is cut as the one before, a little further in. So its first few steps show all that it does, once the
//! swapped memory has come round, and only those are compared.

use std::rc::Rc;

use khumbu_core::{Candidate, Graph};

use crate::execute::serial;
use crate::verify::accesses::{self, Set};
use crate::verify::case::Case;
use crate::verify::change::{Change, Noise};
use crate::verify::compare::Closeness;
use crate::verify::rig::{AS_GIVEN, Recording, Rig, Snapshots, Written};
use crate::verify::variation::uncut;
use crate::{Error, Fault, Step};

const ORIGIN: &str = "one step at a time";
/// Enough for a step with others on both sides.
const FEWEST_STEPS: usize = 3;

/// How many steps of a batch are compared.
fn steps_to_test(graph: &Graph, choices: &[Option<usize>]) -> usize {
    graph.steps_together(choices).min(FEWEST_STEPS.max(graph.swap_period() + 1))
}

/// The case of `steps` from the state with `changes`, which `run` runs one at a time, or why that fails.
fn case(
    rig: &mut Rig,
    (choices, changes, steps): (&[Option<usize>], &[Change], usize),
    run: impl FnOnce(&mut Rig) -> Result<Option<Fault>, Error>,
) -> Result<Result<Case, Fault>, Error> {
    rig.start(changes)?;
    if let Some(failure) = run(rig)? {
        return Ok(Err(failure));
    }
    let results = rig.snapshot(&accesses::outputs(rig.step, &rig.changing) | &accesses::swapped(rig.step))?;
    Ok(Ok(Case::new(choices, changes, steps, results)))
}

/// How `run`, which runs the steps of `case` together, fails to give its bits. Only what follows from a sum may differ.
fn fault(
    rig: &mut Rig,
    case: &mut Case,
    run: impl FnMut(&mut Rig) -> Result<Option<Fault>, Error>,
) -> Result<Option<Fault>, Error> {
    let mut difference = case.difference(rig, ORIGIN, run)?;
    if difference.is_none() && rig.tolerance.is_none() {
        let mut exact = case.buffers();
        let inexact = accesses::after_sums(rig.step, &rig.order(&case.choices).repeat(case.steps));
        // A swap takes a sum's effect to buffers of other names.
        let is_spread = !inexact.is_disjoint(&accesses::swapped(rig.step));
        exact.retain(|buffer| !is_spread && !inexact.contains(buffer));
        difference = case.compare(rig, &exact, Closeness::SameBits, ORIGIN)?.map(|wrong| wrong.cause());
    }
    let steps = case.steps;
    Ok(difference.map(|difference| {
        format!(
            "the result is wrong after {steps} steps that run together: {difference}. A loop reaches further than it \
             declares, or reads a variable that changes between steps and is no buffer"
        )
    }))
}

/// For a tuning, which may repeat whole steps: how a schedule goes wrong because its steps run together.
pub(crate) fn test(rig: &mut Rig, schedule: &Candidate) -> Result<Option<Fault>, Error> {
    let graph = rig.step.graph().clone();
    let (choices, steps) = (uncut(&graph, &schedule.choices), steps_to_test(&graph, &schedule.choices));
    rig.start(AS_GIVEN)?;
    let rough = Case::roughening(rig, &choices, Noise::Faint)?;
    for changes in [AS_GIVEN].into_iter().chain(rough.as_deref()) {
        let in_turn =
            |rig: &mut Rig| rig.load(schedule).and_then(|()| rig.step.run_in_turn(steps)).and_then(|()| rig.failure());
        // A step that fails when it is repeated is left for the timing to report.
        let Ok(mut case) = case(rig, (&choices, changes, steps), in_turn)? else { continue };
        let together =
            |rig: &mut Rig| rig.load(schedule).and_then(|()| rig.step.run_together(steps)).and_then(|()| rig.failure());
        let fault = fault(rig, &mut case, together)?;
        case.recycle(rig);
        if fault.is_some() {
            return Ok(fault);
        }
    }
    Ok(None)
}

/// In a running job: the real steps that have been launched in a row, and the state before them.
pub(crate) struct Row {
    saved: Snapshots,
    spare: Snapshots,
    changing: Set,
    rough: Option<Vec<Change>>,
    recordings: Vec<Recording>,
}

pub(crate) enum Progress {
    /// The row needs more steps.
    Gathered(Row),
    /// A step has failed, so the row shows nothing.
    Lost,
    /// It has been compared, with this fault. What cannot be tested, for want of room, is not trusted either.
    Judged(Option<Fault>),
}

impl Row {
    /// The row of the steps that a `rig` has recorded from its state, which is `rough` with those changes.
    pub fn new(
        Rig { saved, spare, changing, .. }: Rig,
        rough: Option<Vec<Change>>,
        recordings: Vec<Recording>,
    ) -> Self {
        Self { saved, spare, changing, rough, recordings }
    }

    /// Takes one real step in the declared order, without its swaps, as the next of a `row` or as the first. Also returns why
    /// that failed.
    pub fn extend(
        row: Option<Self>,
        step: &mut Step,
        wanted: &Candidate,
        tolerance: Option<f64>,
    ) -> Result<(Option<Fault>, Progress), Error> {
        let graph = step.graph().clone();
        let choices = uncut(&graph, &wanted.choices);
        let (mut rig, rough, mut recordings) = match row {
            Some(row) => {
                (Rig::resume(step, tolerance, [row.saved, row.spare], row.changing), row.rough, row.recordings)
            }
            None => match Rig::new(step, tolerance) {
                Ok(mut rig) => {
                    let rough = Case::roughening(&mut rig, &choices, Noise::Faint)?;
                    (rig, rough, Vec::new())
                }
                Err(no_room) => {
                    step.check_unbroken().and_then(|()| step.execute(|| ()))?;
                    return Ok((step.take_failure(), Progress::Judged(Some(no_room.to_string()))));
                }
            },
        };
        let (failure, recording) = rig.record(&choices)?;
        if failure.is_some() {
            return Ok((failure, Progress::Lost));
        }
        let found = match recording.map(|recording| recordings.push(recording)) {
            Ok(()) if recordings.len() < steps_to_test(&graph, &wanted.choices) => {
                return Ok((None, Progress::Gathered(Self::new(rig, rough, recordings))));
            }
            recorded => recorded.and_then(|()| compare_dry_runs(&mut rig, wanted, rough.as_deref(), &recordings)),
        };
        rig.step.check_unbroken()?;
        Ok((None, Progress::Judged(found.unwrap_or_else(|no_room| Some(no_room.to_string())))))
    }
}

/// Dry runs cannot show that a host op reads a variable which changes between launches, as they only replay it. But one that
/// has nothing else to go by, and still writes other values than last time in the same memory, may well do so.
fn varying_host_op(rig: &Rig, recordings: &[Recording]) -> Result<Option<Fault>, Error> {
    let later = recordings.get(rig.step.graph().swap_period());
    let varies = |(op, own): &(&usize, &Rc<Written>)| {
        own.unprompted
            .zip(later.and_then(|later| later.get(op)?.unprompted))
            .is_some_and(|(first, later)| first != later)
    };
    rig.agree(recordings[0].iter().find(varies).map(|(&op, _)| {
        format!(
            "op {:?} reads no buffer, but writes other values in each step. It would run late, and miss a variable that changes \
             between steps. Compute its values from `step_number`, or declare what it `reads`",
            rig.step.graph().label(op)
        )
    }))
}

/// After the recorded steps, of which the last lacks its swaps: how they go wrong if they run together as `wanted`.
fn compare_dry_runs(
    rig: &mut Rig,
    wanted: &Candidate,
    rough: Option<&[Change]>,
    recordings: &[Recording],
) -> Result<Option<Fault>, Error> {
    if let Some(fault) = varying_host_op(rig, recordings)? {
        return Ok(Some(fault));
    }
    let (graph, steps) = (rig.step.graph().clone(), recordings.len());
    let (choices, cut) = (uncut(&graph, &wanted.choices), serial::plain(&graph, &wanted.choices));
    rig.note_changes()?;
    let real = rig.snapshot(rig.changing.clone())?;
    let mut given = Case::new(&choices, AS_GIVEN, steps, real.clone());
    given.retain(&(&accesses::outputs(rig.step, &rig.changing) | &accesses::swapped(rig.step)));
    rig.recording = recordings.first().cloned();
    let mut found = fault(rig, &mut given, |rig| dry_steps(rig, &cut, recordings));
    if let (Ok(None), Some(changes)) = (&found, rough) {
        let case = case(rig, (&choices, changes, steps), |rig| dry_steps(rig, &choices, recordings));
        found = case.and_then(|case| match case {
            Ok(mut case) => fault(rig, &mut case, |rig| dry_steps(rig, &cut, recordings)),
            Err(_) => Ok(None),
        });
    }
    rig.set_disturbed(false);
    let Step { hooks, buffers, .. } = &mut *rig.step;
    hooks.swaps.undo(buffers);
    (1..steps).for_each(|_| hooks.swaps.end_step(buffers));
    rig.put_back(real).and(found)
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
