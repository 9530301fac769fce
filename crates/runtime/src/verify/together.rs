//! Compares steps that run together with the same steps one at a time.
//!
//! Each step of a batch is cut as the one before, a little further in. So its first few steps show all that it does, once the
//! swapped memory has come round, and only those are compared.

use khumbu_core::{Candidate, Graph};

use crate::verify::accesses;
use crate::verify::case::Case;
use crate::verify::change::{Change, Noise};
use crate::verify::compare::Closeness;
use crate::verify::rig::{AS_GIVEN, Rig};
use crate::verify::variation::uncut;
use crate::{Error, Fault};

const ORIGIN: &str = "one step at a time";
/// Enough for a step with others on both sides.
const FEWEST_STEPS: usize = 3;

/// How many steps of a batch are compared.
pub(super) fn steps_to_test(graph: &Graph, choices: &[Option<usize>]) -> usize {
    graph.steps_together(choices).min(FEWEST_STEPS.max(graph.swap_period() + 1))
}

/// The case of `steps` from the state with `changes`, which `run` runs one at a time, or why that fails.
pub(super) fn case(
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
pub(super) fn fault(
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
