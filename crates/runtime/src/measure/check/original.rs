//! Finds where the declared ops do not do what the program's original step does.

use super::{Case, Mistakes, ONLY_DISTURBED, not_repeatable};
use crate::Error;
use crate::measure::compare::Expected;
use crate::measure::rig::{Rig, Snapshots};
use crate::measure::{accesses, variety};

pub(super) fn compare(rig: &mut Rig, case: Case, mistakes: &mut Mistakes) -> Result<(), Error> {
    load(rig)?;
    if let Some(failure) = rig.run(case.undisturbed().changes)? {
        return Err(Error::Failed(failure));
    }
    let expected = results(rig, None)?;
    let repeated = match rig.run(case.undisturbed().changes)? {
        Some(failure) => Some(failure),
        None => rig.difference(&expected, |_| true, "the original's first run")?,
    };
    if let Some(difference) = repeated {
        mistakes.add(&[], not_repeatable(&difference));
        return Ok(());
    }

    let mut difference = declared_difference(rig, case.undisturbed(), &expected)?;
    if difference.is_none() {
        difference = disturbed_difference(rig, case)?.map(|difference| difference + ONLY_DISTURBED);
    }
    if let Some(difference) = difference {
        let all_ops = case.declared_order(rig);
        mistakes.0.push((all_ops, format!("the declared ops do not give the original step's result: {difference}")));
    }
    Ok(())
}

pub(super) fn load(rig: &mut Rig) -> Result<(), Error> {
    let mut schedule = rig.step.graph().default_schedule();
    schedule.original = true;
    rig.step.load(&schedule)
}

/// The outputs of the original step, which has just run from `before`, or from the program's own state. If none are
/// marked, they are the buffers that it changed: the ops may have scratch of their own.
fn results(rig: &mut Rig, before: Option<&Snapshots>) -> Result<Vec<Expected>, Error> {
    let mut outputs = Vec::from_iter(accesses::marked(rig.step));
    if outputs.is_empty() {
        let unchanged = rig.unchanged(before)?;
        outputs.extend(rig.saved.keys().filter(|buffer| !unchanged.contains(buffer)));
    }
    Expected::capture(rig.step, &outputs)
}

fn declared_difference(rig: &mut Rig, case: Case, expected: &[Expected]) -> Result<Option<String>, Error> {
    let order = case.declared_order(rig);
    match case.run(rig, &order)? {
        Some(failure) => Ok(Some(failure)),
        None => rig.difference(expected, |_| true, "the original"),
    }
}

/// Plain or stale data can hide a difference. Nothing is found if the original fails on disturbed data.
fn disturbed_difference(rig: &mut Rig, case: Case) -> Result<Option<String>, Error> {
    // An input with variety hides nothing, and either side may rely on its being a mask, indices or symmetric.
    let written = accesses::written(rig.step, &case.declared_order(rig));
    let mut changes = case.changes.clone();
    for buffer in case.changes.keys().filter(|buffer| !written.contains(buffer)) {
        let bytes = rig.step.fatally(|_| rig.saved[buffer].read())?;
        if !variety::is_mostly_one_element(&bytes, rig.step.buffers.types[*buffer].size) {
            changes.remove(buffer);
        }
    }

    load(rig)?;
    let buffers = Vec::from_iter(rig.saved.keys().copied());
    rig.start(&changes)?;
    let before = rig.snapshot(buffers.iter().copied())?;
    if rig.advance()?.is_some() {
        return Ok(None);
    }
    // What only the ops write is their scratch, and they may rely on what it holds.
    let scratch = &rig.unchanged(Some(&before))? & &written;
    changes.retain(|buffer, _| !scratch.contains(buffer));

    rig.start(&changes)?;
    let before = rig.snapshot(buffers)?;
    if rig.advance()?.is_some() {
        return Ok(None);
    }
    let mut expected = results(rig, Some(&before))?;
    for expected in &mut expected {
        if let Some(before) = before.get(&expected.buffer) {
            expected.ignore_unchanged(rig.step, before)?;
        }
    }
    declared_difference(rig, Case { changes: &changes, ..case }, &expected)
}
