//! Whether the declared ops do what the program's original step does.

use khumbu_core::Candidate;

use crate::verify::accesses::{self, Set};
use crate::verify::case::Case;
use crate::verify::change::Change;
use crate::verify::finding::Finding;
use crate::verify::rig::{self, AS_GIVEN, Rig};
use crate::verify::rows;
use crate::{Error, Fault};

pub(crate) const ORIGIN: &str = "the original";

pub(crate) fn schedule(rig: &Rig) -> Candidate {
    Candidate::Original(rig.step.graph().default_schedule())
}

/// After the original step has run from the program's own state: its results. If none are marked, they are the buffers
/// that it changed, as the ops may have scratch of their own.
pub(crate) fn results(rig: &mut Rig) -> Result<Set, Error> {
    rig.note_changes()?;
    let changed = rig.changed(&rig.changing.clone())?;
    Ok(accesses::outputs(rig.step, &changed))
}

/// After the original step has run from the program's own state: an element that it has changed, though no op declares
/// that. This needs no other step, and no tolerance can hide it.
pub(crate) fn undeclared_write(rig: &mut Rig) -> Result<Option<Finding>, Error> {
    let (declared, outputs) =
        (accesses::changed_by(rig.step, &accesses::all_ops(rig.step)), accesses::outputs(rig.step, &rig.changing));
    let mut before = rig.saved.clone();
    // Ops that are ordered by `after` alone say nothing of what they write.
    before.retain(|buffer, _| outputs.contains(buffer) && !declared.is_empty());
    let changed = rig.step.fatally(|step| rig::changes(step, &before, &declared))?.pop_first();
    let element = changed.map(|(buffer, changed)| rig.step.buffers.element_in_words(buffer, changed.runs()[0].start));
    let difference =
        rig.agree(element.map(|element| format!("the original changes {element}, which no op declares")))?;
    Ok(difference.map(|difference| Finding::UnlikeOriginal { difference, is_only_disturbed: false }))
}

/// Whether the original gives the result of `case` in all that is compared there, and changes nothing else.
pub(crate) fn gives(rig: &mut Rig, case: &mut Case) -> Result<bool, Error> {
    let original = schedule(rig);
    let difference = case.difference(rig, "", |rig| rig.run(&original, 1))?;
    Ok(!rig.note_changes()? && difference.is_none())
}

/// What `check` has to say of the original, given whether that [gives] the declared order's result from the program's own
/// state. `disturbed` has the declared order's result from another.
pub(crate) fn findings(rig: &mut Rig, disturbed: &mut Case, gives_result: bool) -> Result<Option<Finding>, Error> {
    // Usually all is well, and one more step shows that.
    disturbed.is_swapped = true;
    let gives_both = gives_result && gives(rig, disturbed)?;
    disturbed.is_swapped = false;
    if gives_both {
        return Ok(None);
    }
    let original = schedule(rig);
    rig.start(AS_GIVEN)?;
    rig.run(&original, 1)?.map_or(Ok(()), |failure| Err(Error::Failed(failure)))?;
    let results = results(rig)?;
    if let Some(finding) = undeclared_write(rig)? {
        return Ok(Some(finding));
    }
    let mut own = Case::new(&disturbed.choices, AS_GIVEN, 1, rig.snapshot(results.iter().copied())?);
    if let Some(difference) = own.difference(rig, "the original's first run", |rig| rig.run(&original, 1))? {
        return Ok(Some(Finding::Unrepeatable { difference }));
    } else if let Some(difference) = own.difference(rig, ORIGIN, |rig| rig.run_serially(&disturbed.choices))? {
        return Ok(Some(Finding::UnlikeOriginal { difference, is_only_disturbed: false }));
    } else if let Some(sentence) = rows::after_swaps(rig, &mut own, &results, &original)? {
        return Ok(Some(Finding::IgnoresSwaps { sentence }));
    }
    drop(own);
    let difference = difference_from(rig, &disturbed.choices, &disturbed.changes)?;
    Ok(difference.map(|difference| Finding::UnlikeOriginal { difference, is_only_disturbed: true }))
}

/// How the declared order differs from the original from the state with `changes`, which plain or stale data can hide.
/// Nothing is found if the original fails there.
pub(crate) fn difference_from(
    rig: &mut Rig,
    choices: &[Option<usize>],
    changes: &[Change],
) -> Result<Option<Fault>, Error> {
    let (original, mut changes) = (schedule(rig), changes.to_vec());
    let written = accesses::written(rig.step, &rig.order(choices));
    loop {
        rig.start(&changes)?;
        let before = rig.snapshot(&rig.changing | &changes.iter().map(|change| change.buffer).collect())?;
        if rig.run(&original, 1)?.is_some() {
            return Ok(None);
        }
        let changed = rig.changed_since(&before)?;
        // What only the ops write is their scratch, and they may rely on what it holds.
        let count = changes.len();
        changes.retain(|change| changed.contains(&change.buffer) || !written.contains(&change.buffer));
        if rig.note_changes()? | rig.anywhere(changes.len() < count)? {
            continue;
        }
        let mut case = Case::new(choices, &changes, 1, rig.snapshot(accesses::outputs(rig.step, &changed))?);
        case.ignore_unchanged(before);
        return case.difference(rig, ORIGIN, |rig| rig.run_serially(choices));
    }
}
