//! Tests a schedule on a running job, before the job's data depend on it. Host ops and messages are never repeated.
//!
//! The tests take the place of one step. That step runs for real in the declared order, and what each host op and message
//! writes is recorded. Then *dry runs* repeat the device ops from the step's starting state, with the recording in place
//! of the others: one under a mask, and one with the schedule's cuts. Last, the real step's result is put back.
//!
//! Steps that run together are then tested in the same way, once a few more have been launched in a row with that one.
//!
//! Nothing is repeated in a program that has no loops to cut.

use khumbu_core::{Candidate, Kind};

use crate::execute::serial;
use crate::execute::step::Tests;
use crate::execute::trust::{Passed, Trust};
use crate::verify::accesses;
use crate::verify::case::{Case, DECLARED_ORDER};
use crate::verify::change::{Change, Noise};
use crate::verify::finding::Finding;
use crate::verify::launches::{Progress, Row};
use crate::verify::mask;
use crate::verify::recording::Recording;
use crate::verify::rig::{AS_GIVEN, Rig};
use crate::verify::variation::{has_cuts, uncut};
use crate::verify::{order, original, rows};
use crate::{Error, Fault, Step};

/// Forgets which schedules have passed, as the program may have changed since. A program without loops has its original
/// step compared only if it `is_tuning`. It is not collective.
///
/// # Errors
/// If a mistake in the declarations is known.
pub fn begin(step: &mut Step, tolerance: Option<f64>, is_tuning: bool) -> Result<(), Error> {
    let is_original_compared = !step.has_original() || !is_tuning && step.graph().spec().cuts.is_empty();
    step.trust.passed = Passed { tolerance, is_tuning, is_original_compared, ..Passed::default() };
    step.trust.require_no_mistake()
}

/// The mistake in the declarations that keeps the step from being tuned, if one has been found. It is not collective.
pub fn mistake(step: &Step) -> Option<&str> {
    step.trust.mistake.as_deref()
}

/// Whether a schedule may run. It is `None` if that takes steps to find out. It is not collective.
pub fn verdict(step: &Step, schedule: &Candidate) -> Option<Result<(), Fault>> {
    tests_due(step, schedule).map(|tests| tests.is_none().then_some(())).transpose()
}

/// The next tests that a schedule must pass, or why it has failed.
fn tests_due(step: &Step, schedule: &Candidate) -> Result<Option<Tests>, Fault> {
    let (graph, Trust { mistake, wrong_cuts, passed, .. }) = (step.graph(), &step.trust);
    let choices = serial::plain(graph, &schedule.choices);
    let cut = graph.one_at_a_time(&choices);
    let is_declared_order = || *schedule == graph.default_schedule().canonical();
    if schedule.is_original() && step.has_original() || !step.has_original() && is_declared_order() {
        return Ok(None);
    } else if let Some(fault) = mistake.as_ref().or(wrong_cuts.get(&cut)).or(wrong_cuts.get(&choices)) {
        return Err(fault.clone());
    }
    let are_ops_tested = || graph.dag(&uncut(graph, &cut)).ops().iter().all(|op| passed.ops.contains(op));
    let is_cut_tested = || !has_cuts(graph, &cut) || passed.cuts.contains(&cut);
    let has_passed = graph.spec().cuts.is_empty() || are_ops_tested() && is_cut_tested();
    Ok(if !(passed.is_original_compared && has_passed) {
        Some(Tests::OfOneStep(step_and_test))
    } else {
        let is_due = choices != cut && !passed.cuts.contains(&choices);
        is_due.then_some(Tests::OfSteps(step_in_a_row))
    })
}

/// What runs if the declarations cannot be trusted: the original step, or else the declared ops one at a time.
pub(crate) fn safe_schedule(step: &Step) -> Candidate {
    let (graph, declared) = (step.graph(), step.graph().default_schedule());
    match step.has_original() {
        true => Candidate::Original(declared),
        false => serial::schedule(graph, &declared.choices, graph.dag(&declared.choices).ops()).into(),
    }
}

/// Collective: loads a schedule, which the next steps test if that is still to be done. One that fails its tests never
/// runs: the program then goes on untuned, with a warning.
pub fn load(step: &mut Step, schedule: &Candidate) -> Result<(), Error> {
    let tests = tests_due(step, schedule);
    if let Err(fault) = &tests {
        // A tuning goes on to other cuts.
        if step.rank() == 0 && (!step.trust.passed.is_tuning || step.trust.mistake.is_some()) {
            eprintln!("warning: the step runs untuned, because no other schedule is known to be safe: {fault}");
        }
        return step.load(&safe_schedule(step));
    }
    step.load(schedule)?;
    step.tests = tests.unwrap_or_default();
    Ok(())
}

/// Takes the program one step on, and tests the loaded schedule.
fn step_and_test(step: &mut Step) -> Result<(), Error> {
    let (wanted, tolerance) = (step.schedule.clone(), step.trust.passed.tolerance);
    step.tests = None;
    // A step that ends early tests too little, and the one after it will likely do the same. But they may alternate, so two
    // steps in a row are tried all the same, ever more rarely.
    step.trust.passed.attempts += 1;
    let is_due = (step.trust.passed.attempts / 2).is_power_of_two();
    let rig = (is_due || !step.ended_early()).then(|| Rig::new(step, tolerance)).transpose();
    let mut progress = Progress::Lost;
    let failure = match rig {
        Ok(Some(mut rig)) => {
            let choices = uncut(rig.step.graph(), &wanted.choices);
            let rough = Case::roughening(&mut rig, &choices, Noise::Faint)?;
            let failure = test(&mut rig, &wanted, rough.as_deref())?;
            if let (Some(recording), Ok(Some(Tests::OfSteps(_)))) = (rig.recording.take(), tests_due(rig.step, &wanted))
            {
                progress = Row::new(rough).add(rig, recording, &wanted)?;
            }
            failure
        }
        untested => {
            let no_room = untested.err();
            step.check_unbroken()?;
            step.trust.mistake = no_room.map(|cause| cause.to_string());
            step.load(&safe_schedule(step)).and_then(|()| step.execute(|| ()))?;
            step.take_failure()
        }
    };
    go_on(step, &wanted, progress, failure)
}

/// Collective, after a tuning: has its winner tested in the time loop too, if it runs steps together. Only there can it show
/// that a loop reads a variable which the caller changes between launches.
pub(crate) fn test_winner_in_a_row(step: &mut Step, tolerance: Option<f64>) {
    let graph = step.graph();
    let cut = graph.one_at_a_time(&serial::plain(graph, &step.schedule.choices));
    let ops = graph.dag(&uncut(graph, &cut)).ops().iter().copied().collect();
    step.trust.passed = Passed { tolerance, is_original_compared: true, ops, cuts: [cut].into(), ..Passed::default() };
    step.tests = Some(Tests::OfSteps(step_in_a_row));
}

/// Takes the program one launched step on. Once enough have come in a row, it tests the loaded schedule's way to run them together.
fn step_in_a_row(step: &mut Step) -> Result<(), Error> {
    let (wanted, passed) = (step.schedule.clone(), &mut step.trust.passed);
    let (tolerance, row) = (passed.tolerance, step.stretch.gathered.take().and_then(|row| row.downcast::<Row>().ok()));
    if row.is_none() && passed.pause > 0 {
        passed.pause -= 1;
        return step.execute(|| ());
    } else if row.is_none() {
        // A row begins with a copy of the buffers, and a `finish` ends it. A loop that finishes too often must not pay each time.
        // But a pause may end just before a `finish`, so the row after it is followed by another at once.
        passed.rows += 1;
        passed.pause = if passed.rows % 2 == 0 { 2u64.saturating_pow(passed.rows) - 1 } else { 0 };
    }
    let (failure, progress) = Row::extend(row.map(|row| *row), step, &wanted, tolerance)?;
    go_on(step, &wanted, progress, failure)
}

/// Ends a step that has made tests of `wanted`, with this `progress` of its row.
fn go_on(step: &mut Step, wanted: &Candidate, progress: Progress, failure: Option<Fault>) -> Result<(), Error> {
    if let Progress::Judged(fault) = &progress {
        // A tuning goes on to other schedules, but the user should know why it gains less than it could.
        let is_news = step.rank() == 0 && step.trust.passed.is_tuning && step.trust.wrong_cuts.is_empty();
        fault.iter().filter(|_| is_news).for_each(|fault| eprintln!("warning: steps do not run together: {fault}"));
        let (cut, trust) = (serial::plain(step.graph(), &wanted.choices), &mut step.trust);
        (trust.passed.rows, trust.passed.pause) = (0, 0);
        match fault {
            Some(fault) => drop(trust.wrong_cuts.insert(cut, fault.clone())),
            None => drop(trust.passed.cuts.insert(cut)),
        }
    }
    load(step, wanted)?;
    if let Progress::Gathered(row) = progress {
        step.stretch.gathered = Some(Box::new(row));
    }
    failure.into_iter().for_each(|failure| step.kernels.fail(failure));
    Ok(())
}

/// Takes the step, and makes the tests that are due. Returns why the step failed. If the declared ops took it, and it was
/// repeated, the rig keeps its recording.
fn test(rig: &mut Rig, wanted: &Candidate, rough: Option<&[Change]>) -> Result<Option<Fault>, Error> {
    let (choices, is_original) =
        (uncut(rig.step.graph(), &wanted.choices), !rig.step.trust.passed.is_original_compared);
    let (failure, recording) = match is_original {
        true => (rig.run(&original::schedule(rig), 1)?, Ok(Recording::new())),
        false => rig.record(&choices, None)?,
    };
    if failure.is_some() || rig.step.ended_early() {
        return Ok(failure);
    }
    rig.step.trust.passed.attempts = 0;
    rig.note_changes()?;
    let mut found = Ok(None);
    if is_original {
        found = Ok(original::undeclared_write(rig)?);
        rig.step.trust.passed.is_original_compared = true;
    }
    // Unless it has only device ops, the declared step cannot run beside the original, and is left for the next step.
    let lacks_recording =
        is_original && rig.anywhere(rig.order(&choices).iter().any(|&op| !accesses::is_repeatable(rig.step, op)))?;
    if matches!(found, Ok(None)) && !lacks_recording && !rig.step.graph().spec().cuts.is_empty() {
        let compared = if is_original { original::results(rig)? } else { accesses::outputs(rig.step, &rig.changing) };
        found = recording.and_then(|recording| {
            refuse_host_copies(rig)?;
            rig.aside(1, |rig, real| {
                let mut given = Case::new(&choices, AS_GIVEN, 1, real);
                given.retain(&compared);
                rig.recording = Some(recording);
                let found = dry_runs(rig, given, is_original, rough, wanted);
                rig.recording.take_if(|_| is_original);
                found
            })
        });
    }
    rig.step.check_unbroken()?;
    // What cannot be tested, for want of room, is not trusted either.
    rig.step.trust.mistake =
        found.as_ref().map_or_else(|cause| Some(cause.to_string()), |found| found.as_ref().map(Finding::to_string));
    // These two spoil the job's result even if it goes on untuned.
    let harm = match found {
        Ok(Some(Finding::IgnoresSwaps { sentence })) => sentence,
        Ok(Some(Finding::Unrepeatable { difference })) => format!(
            "a device op keeps state outside the buffers, which the test of a cut has changed by running it again: \
             {difference}. In a program with loops, declare that state as a buffer, give it an `on_reset`, or make the op \
             a host op"
        ),
        _ => return Ok(None),
    };
    Ok(Some(rig.step.trust.mistake.insert(harm).clone()))
}

/// After the real step. A dry run would change a GPU's own copy of an array, which nothing could put back.
fn refuse_host_copies(rig: &mut Rig) -> Result<(), Error> {
    let suspects = rig.step.ranks.agree(rig.step.possible_host_copies())?;
    let name = (&suspects - &rig.changed(&suspects)?).pop_first().map(|buffer| &rig.step.buffers.names[buffer]);
    let refusal =
        name.map(|name| format!("buffer {name:?} may be only the host's copy of an array (see docs/offload.md)"));
    rig.agree(refusal)?.map_or(Ok(()), |refusal| Err(Error::Input(refusal)))
}

/// Why the dry runs differ from the real step in this way: their own ops are unsteady, or the recording lacks something.
fn explain(rig: &mut Rig, choices: &[Option<usize>], difference: String, is_original: bool) -> Result<Finding, Error> {
    let again = match Case::of_declared_order(rig, choices, AS_GIVEN)? {
        Ok(mut case) => case.unrepeatable(rig)?,
        Err(_) => None,
    };
    Ok(match again {
        Some(difference) => Finding::Unrepeatable { difference },
        None if is_original => Finding::UnlikeOriginal { difference, is_only_disturbed: false },
        None => Finding::Unrecorded { difference },
    })
}

/// Tests the ops and the cuts of `wanted`, and returns the mistake that this shows. `given` has the real step's result.
fn dry_runs(
    rig: &mut Rig,
    mut given: Case,
    is_original: bool,
    rough: Option<&[Change]>,
    wanted: &Candidate,
) -> Result<Option<Finding>, Error> {
    let (graph, choices) = (rig.step.graph().clone(), given.choices.clone());
    let mut ops = rig.order(&choices);
    ops.retain(|op| !rig.step.trust.passed.ops.contains(op));
    // From the real step's own state, the other tests show this too.
    if !ops.is_empty() && (is_original || rough.is_some()) {
        let origin = if is_original { original::ORIGIN } else { "the real step" };
        if let Some(difference) = given.difference(rig, origin, |rig| rig.run_serially(&choices))? {
            return explain(rig, &choices, difference, is_original).map(Some);
        }
    }
    let own = rough.map(|changes| Case::of_declared_order(rig, &choices, changes)).transpose()?.and_then(Result::ok);
    let mut case = match own {
        None if is_original => Case::of_declared_order(rig, &choices, AS_GIVEN)?.map_err(Error::Failed)?,
        own => own.unwrap_or(given),
    };
    // In the memory that the buffers have after the swaps, the same run also shows an op that does not follow those.
    case.is_swapped = true;
    let mistake = mask::first_mistake(rig, &mut case, &ops)?;
    case.is_swapped = false;
    if mistake.is_some()
        && let Some(cause @ Finding::IgnoresSwaps { .. }) = rows::declared_order_after_swaps(rig, &mut case)?
    {
        return Ok(Some(cause));
    }
    match mistake {
        None => rig.step.trust.passed.ops.extend(ops),
        Some(Finding::Unrepeatable { difference }) => return explain(rig, &choices, difference, false).map(Some),
        stray => return Ok(stray),
    }
    let cut = graph.one_at_a_time(&serial::plain(&graph, &wanted.choices));
    if has_cuts(&graph, &cut) {
        // Each piece runs as early as it may, and each message arrives as late.
        let lateness = |op: usize| (graph.ops()[op].kind == Kind::Wait, graph.ops()[op].kind != Kind::Device);
        let order = order::cheapest_first(&graph.dag(&cut), &[], lateness);
        let wrong = case.difference(rig, DECLARED_ORDER, |rig| rig.walk(&cut, &order, Rig::run_op))?;
        let wrong = match wrong {
            Some(difference) => {
                Some(format!("the result of its cuts is wrong: {difference}. `check` says what to declare"))
            }
            None => case.other_bits(rig, &case.buffers())?,
        };
        match wrong {
            Some(fault) => drop(rig.step.trust.wrong_cuts.insert(cut, fault)),
            None => drop(rig.step.trust.passed.cuts.insert(cut)),
        }
    }
    Ok(None)
}
