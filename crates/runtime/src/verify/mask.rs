//! Finds the ops that reach more than they declare.
//!
//! One step is run with the buffers *masked*: each number is [flipped](crate::Number::flip), and only what an op declared
//! is flipped back while it runs. A loop runs in parts, the last first, and each part sees only its own reach. A right
//! program cannot notice any of that. But a stray read gets a wrong value, and a stray write is spoilt when the mask comes
//! off, so either changes the result. That takes a few steps' time, however many ops there are. Bisection then finds the op.

use std::time::{Duration, Instant};

use khumbu_core::loops::{Loop, Tile};

use crate::memory::elements::Regions;
use crate::memory::patch::digest;
use crate::verify::accesses::{self, Declared, Set};
use crate::verify::case::{Case, DECLARED_ORDER};
use crate::verify::change;
use crate::verify::compare::Closeness;
use crate::verify::finding::Finding;
use crate::verify::parts::{FEW_PARTS, parts};
use crate::verify::rig::Rig;
use crate::{Error, Fault, Step};

/// A call may cost much, whatever its box. So thin parts are given up if the first hundredth of them takes this long.
const PATIENCE: Duration = Duration::from_millis(100);
/// Runs with and without the mask alternate this often before last bits are blamed on it. A sum by two threads has two
/// outcomes, and keeps to that pattern by chance once in 30,000 times.
const ALTERNATIONS: usize = 8;

/// The elements that are flipped now. Nothing here is collective.
#[derive(Default)]
pub(crate) struct Mask {
    flipped: Regions,
    /// The posts whose messages are in flight.
    posts: Vec<usize>,
}

impl Mask {
    /// Makes it `hidden` without what is `shown`, in some `buffers`.
    fn set(
        &mut self,
        step: &mut Step,
        buffers: impl IntoIterator<Item = usize>,
        hidden: &Regions,
        shown: &Regions,
    ) -> Result<(), Error> {
        for buffer in buffers {
            let wanted = hidden.get(&buffer).map(|hidden| hidden.without(shown.get(&buffer))).unwrap_or_default();
            let flipped = self.flipped.entry(buffer).or_default();
            let others = flipped.combine(&wanted, |now, wanted| now != wanted);
            *flipped = wanted;
            change::flip(&mut step.buffers, buffer, &others, self.posts.is_empty())?;
        }
        Ok(())
    }

    /// The same in all buffers.
    pub fn show(&mut self, step: &mut Step, hidden: &Regions, shown: &Regions) -> Result<(), Error> {
        let buffers = Set::from_iter(self.flipped.keys().chain(hidden.keys()).copied());
        self.set(step, buffers, hidden, shown)
    }

    pub fn lift(&mut self, step: &mut Step) -> Result<(), Error> {
        self.show(step, &Regions::new(), &Regions::new())
    }

    /// Runs some `parts` of a loop, the last first, with all that is `hidden` masked but what `looped` gives each. Stops
    /// between two slabs once it `is_late` after so many parts, and returns how many are left.
    pub fn run_parts(
        &mut self,
        step: &mut Step,
        (op, looped): (usize, &Loop),
        parts: &[Tile],
        hidden: &Regions,
        mut is_late: impl FnMut(usize) -> bool,
    ) -> Result<usize, Error> {
        let axis = looped.slowest_first()[0];
        for (done, part) in parts.iter().rev().enumerate() {
            let (left, declared) = (parts.len() - done, Declared::by_tile(step, looped, part));
            match done {
                0 => self.show(step, hidden, &declared.all)?,
                _ if parts[left].from[axis] == part.to[axis] && is_late(done) => return Ok(left),
                _ => self.set(step, declared.all.keys().copied(), hidden, &declared.all)?,
            }
            let inputs = Inputs::note(step, declared, hidden)?;
            step.run_tile(op, *part).and_then(|()| inputs.compare(step, op))?;
        }
        Ok(0)
    }
}

/// What an op has declared as read-only, with its digest. No mask can show a write there.
struct Inputs(Regions, u64);

impl Inputs {
    fn note(step: &Step, Declared { all, changed }: Declared, hidden: &Regions) -> Result<Self, Error> {
        let tested = all.into_iter().filter(|(buffer, _)| hidden.contains_key(buffer));
        let inputs = tested.map(|(buffer, all)| (buffer, all.without(changed.get(&buffer)))).collect();
        digest(&step.buffers, &inputs).map(|before| Self(inputs, before))
    }

    /// Fails the step if they have changed.
    fn compare(self, step: &Step, op: usize) -> Result<(), Error> {
        if digest(&step.buffers, &self.0)? != self.1 {
            step.kernels.fail(format!("op {:?} writes what it declared as read-only", step.graph().label(op)));
        }
        Ok(())
    }
}

/// Runs a loop in about `most` parts.
fn run_loop(rig: &mut Rig, mask: &mut Mask, own: (usize, &Loop), most: usize, hidden: &Regions) -> Result<(), Error> {
    let ((op, looped), mut start) = (own, None);
    let all = parts(looped, looped.whole(), rig.most_parts(op, most));
    let is_late = |done: usize| done <= all.len() / 100 && start.get_or_insert_with(Instant::now).elapsed() > PATIENCE;
    if let left @ 1.. = mask.run_parts(rig.step, own, &all, hidden, is_late)? {
        rig.slow_loops.insert(op);
        let (mut rest, axis) = (looped.whole(), looped.slowest_first()[0]);
        rest.to[axis] = all[left].from[axis];
        mask.run_parts(rig.step, own, &parts(looped, rest, FEW_PARTS), hidden, |_| false)?;
    }
    Ok(())
}

impl Rig<'_> {
    /// Into how many of the `wanted` parts a loop can be divided. On a GPU each part takes copies to the host and back.
    pub fn most_parts(&self, op: usize, wanted: usize) -> usize {
        if self.slow_loops.contains(&op) || self.step.gpu.is_some() { FEW_PARTS } else { wanted }
    }
}

/// What is done to an op that is tested.
#[derive(Clone, Default)]
pub(crate) struct Trial {
    /// These are masked, apart from what it declares.
    pub hidden: Regions,
    /// Into how many parts it is divided, if it is a loop.
    pub parts: Option<usize>,
}

/// Runs one step, with each op that has a trial under that. Returns why it failed.
fn run(
    rig: &mut Rig,
    choices: &[Option<usize>],
    trial: &dyn Fn(usize) -> Option<Trial>,
) -> Result<Option<Fault>, Error> {
    let (graph, mut mask) = (rig.step.graph().clone(), Mask::default());
    rig.set_disturbed(true);
    let failure = rig.walk(choices, &rig.order(choices), |rig, serial, op| {
        // A post is at work until its wait.
        let own = [op].into_iter().chain(graph.ops()[op].posts.iter().copied()).find_map(trial);
        let is_replayed = rig.recording.as_ref().is_some_and(|recording| recording.contains_key(&op));
        let Trial { mut hidden, parts } = match own {
            _ if is_replayed || !serial.is_due(rig.step, op) => Trial { hidden: mask.flipped.clone(), parts: None },
            own => own.unwrap_or_default(),
        };
        for (buffer, in_flight) in Declared::by_ops(rig.step, &mask.posts).all {
            hidden.entry(buffer).and_modify(|hidden| *hidden = hidden.without(Some(&in_flight)));
        }
        let looped = accesses::looped(rig.step, op).filter(|looped| parts.is_some() && looped.dependence().is_none());
        if let Some((looped, most)) = looped.zip(parts) {
            run_loop(rig, &mut mask, (op, &looped), most, &hidden)?;
        } else {
            let declared = Declared::by_ops(rig.step, &[op]);
            mask.show(rig.step, &hidden, &declared.all)?;
            let inputs = Inputs::note(rig.step, declared, &hidden)?;
            rig.run_op(serial, op).and_then(|()| inputs.compare(rig.step, op))?;
        }
        mask.posts.retain(|&post| graph.ops()[post].wait != Some(op));
        mask.posts.extend(graph.ops()[op].wait.map(|_| op));
        Ok(())
    })?;
    rig.step.fatally(|step| mask.lift(step)).map(|()| failure)
}

/// How the result of `case` changes when each op that has a trial is put to it.
///
/// A small update hides a stray read within any tolerance. But loops in parts may round differently anyway. So other bits
/// count if the same parts without a mask give others again, and both runs always give their own.
pub(crate) fn difference(
    rig: &mut Rig,
    case: &mut Case,
    trial: &dyn Fn(usize) -> Option<Trial>,
) -> Result<Option<String>, Error> {
    let (choices, buffers) = (case.choices.clone(), case.buffers());
    if let Some(difference) = case.difference(rig, DECLARED_ORDER, |rig| run(rig, &choices, trial))? {
        return Ok(Some(difference));
    }
    let Some(other_bits) = case.compare(rig, &buffers, Closeness::SameBits, DECLARED_ORDER)? else { return Ok(None) };
    let digests = |rig: &mut Rig| {
        let own = |step: &Step, buffer: usize| digest(&step.buffers, &change::whole(&step.buffers, [buffer]));
        rig.step.fatally(|step| buffers.iter().map(|&buffer| own(step, buffer)).collect::<Result<Vec<_>, _>>())
    };
    let unmasked = |op: usize| trial(op).map(|own| Trial { hidden: Regions::new(), ..own });
    let (mut runs, mut suspects) = (vec![digests(rig)?], Vec::from_iter(0..buffers.len()));
    while runs.len() < 2 * ALTERNATIONS {
        rig.start_in(&case.changes, case.is_swapped)?;
        run(rig, &choices, if runs.len() % 2 == 0 { trial } else { &unmasked })?;
        let (now, first_alike) = (digests(rig)?, runs.get(runs.len() % 2));
        suspects.retain(|&own| first_alike.map_or(now[own] != runs[0][own], |first| now[own] == first[own]));
        if !rig.anywhere(!suspects.is_empty())? {
            return Ok(None);
        }
        runs.push(now);
    }
    Ok(Some(other_bits.cause()))
}

/// The trials that keep a tuning safe. Each op has masked only the buffers in which a stray access would race, so one that
/// is held in its place by `after` passes. A loop is run in parts if it may be cut.
pub(crate) fn where_at_risk(rig: &Rig, choices: &[Option<usize>]) -> Vec<Trial> {
    let (graph, is_enforced) = (rig.step.graph(), rig.step.trust.are_reaches_enforced);
    let trial = |(op, at_risk): (usize, Set)| Trial {
        hidden: change::whole(&rig.step.buffers, (&at_risk & &rig.changing).into_iter().filter(|_| !is_enforced)),
        parts: graph.spec().cuts.iter().any(|cut| cut.loops.contains(&op)).then_some(FEW_PARTS),
    };
    accesses::at_risk(rig.step, choices).into_iter().enumerate().map(trial).collect()
}

/// The ops that change the result under their trials, each with how. It is an error, with how, if the result differs from
/// run to run anyway.
pub(crate) type Strays = Result<Vec<(usize, String)>, String>;

/// The first of some `ops` that fails the trials [`where_at_risk`], if one does.
pub(crate) fn first_mistake(rig: &mut Rig, case: &mut Case, ops: &[usize]) -> Result<Option<Finding>, Error> {
    case.retain(&accesses::outputs(rig.step, &rig.changing));
    Ok(match test(rig, case, ops, &where_at_risk(rig, &case.choices.clone()), 1)? {
        Ok(mut strays) => {
            strays.pop().map(|(op, difference)| Finding::Stray { op: rig.step.graph().label(op), difference })
        }
        Err(difference) => Some(Finding::Unrepeatable { difference }),
    })
}

/// Whether the `trials` of some `ops` change anything, on any rank.
pub(crate) fn is_needed(rig: &Rig, ops: &[usize], trials: &[Trial]) -> Result<bool, Error> {
    rig.anywhere(ops.iter().any(|&op| trials[op].parts.is_some() || !trials[op].hidden.is_empty()))
}

/// Puts `ops` to their `trials`, and finds the first `most` that fail.
pub(crate) fn test(
    rig: &mut Rig,
    case: &mut Case,
    ops: &[usize],
    trials: &[Trial],
    most: usize,
) -> Result<Strays, Error> {
    if !is_needed(rig, ops, trials)? {
        return Ok(Ok(Vec::new()));
    }
    // A wait that declares nothing is tested along with its posts.
    let mut tested = Vec::new();
    for &op in ops {
        let is_no_wait = rig.step.graph().ops()[op].posts.is_empty();
        tested.extend((is_no_wait || rig.anywhere(accesses::of(rig.step, op).next().is_some())?).then_some(op));
    }
    let ops = &tested[..];
    let difference = |rig: &mut Rig, case: &mut Case, group: &[usize]| {
        difference(rig, case, &|op| group.contains(&op).then(|| trials[op].clone()))
    };
    let Some(first) = difference(rig, case, ops)? else { return Ok(Ok(Vec::new())) };
    let compared = case.buffers();
    if let Some(difference) = case.unrepeatable(rig)? {
        return Ok(Err(difference));
    }
    // If scratch was to blame, it is no longer compared.
    let first = if rig.anywhere(case.buffers() != compared)? { difference(rig, case, ops)? } else { Some(first) };
    let Some(first) = first else { return Ok(Ok(Vec::new())) };

    let (mut groups, mut strays) = (vec![(ops, Some(first.clone()))], Vec::new());
    while let Some((group, known)) = groups.pop().filter(|_| strays.len() < most) {
        match (if known.is_some() { known } else { difference(rig, case, group)? }, group) {
            (None, _) => {}
            (Some(difference), &[op]) => strays.push((op, difference.lines().next().unwrap_or_default().into())),
            (Some(_), _) => {
                groups.extend([&group[group.len() / 2..], &group[..group.len() / 2]].map(|half| (half, None)))
            }
        }
    }
    // State outside the buffers may take many steps to show, and then no op is to blame.
    Ok(match case.unrepeatable(rig)? {
        None if !strays.is_empty() => Ok(strays),
        difference => Err(difference.unwrap_or(first)),
    })
}
