//! Turns the ops that have failed under a mask into findings that say what to declare, and tries all loops on wild values.

use std::collections::BTreeMap;
use std::time::Duration;

use khumbu_core::loops::{Loop, MAX_INDICES};

use super::child::{self, End};
use super::observe::{self, Probe, Sighting, Use};
use super::{fit, wild};
use crate::memory::buffer::Area;
use crate::memory::elements::{Elements, Regions};
use crate::verify::accesses::{self, Declared, Set};
use crate::verify::case::Case;
use crate::verify::change::{self, Change, Noise, Survey};
use crate::verify::finding::Finding;
use crate::verify::mask::{self, FEW_PARTS, MANY_PARTS, Trial};
use crate::verify::rig::{self, AS_GIVEN, Rig};
use crate::{Error, Step};

/// Where along each index the iterations lie that are observed, as shares of its range. The middle comes first, as it is
/// the least likely to be special. The next two tell the indices apart, and bodies often treat the ends apart.
const PROBES: [[f64; MAX_INDICES]; 5] = [[0.5; 3], [0.31, 0.77, 0.19], [0.83, 0.23, 0.64], [0.0; 3], [1.0; 3]];
const WILD_PROBES: [[f64; MAX_INDICES]; 3] = [PROBES[1], PROBES[3], PROBES[4]];
/// A reach is tested and widened at most this many times. Each time finds one more kind of iteration that strays.
const MOST_ROUNDS: usize = 24;
/// It is given up once so many of those iterations in a row have shown nothing new.
const MOST_IN_VAIN: usize = 6;
/// A few hundred iterations take far less time than this.
const PATIENCE: Duration = Duration::from_secs(20);

/// For each op, what it was seen to use on this rank beyond its declaration.
type Seen = BTreeMap<usize, Vec<Sighting>>;

/// What some iterations of a loop use, and then others until the reach that fits them all passes under a mask.
fn observe_loop(probe: &mut Probe, declared: &Loop, most_parts: usize) -> Result<Vec<Sighting>, Error> {
    let (mut tiles, mut seen) = (Vec::from(PROBES.map(|shares| fit::iteration(declared, shares))), Vec::new());
    let (mut fitted, mut in_vain) = (declared.clone(), 0);
    for round in 0..MOST_ROUNDS {
        let known = seen.len();
        for tile in tiles.drain(..) {
            seen.extend(probe.observe(Some(tile), &Declared::by_tile(probe.step, &fitted, &tile))?.unwrap_or_default());
        }
        if round == 0 && declared.reaches.is_empty() && seen.iter().all(|one| one.how == Use::Reads) {
            // The loop works on a part of its range, such as the sea.
            tiles = probe.writing_iterations(declared)?;
            continue;
        }
        in_vain = if round > 0 && seen.len() == known { in_vain + 1 } else { 0 };
        if in_vain == MOST_IN_VAIN || known > 0 && declared.reaches.iter().any(fit::is_mapped) {
            break;
        }
        fitted = fit::fitted(probe.step, declared, &seen);
        // Few parts are quick, and another number of them has other iterations at its edges.
        let mut tries = [FEW_PARTS + round, most_parts].into_iter().map(|most| probe.straying_iteration(&fitted, most));
        let Some(tile) = tries.find_map(Result::transpose) else { break };
        tiles.push(tile?);
    }
    Ok(seen)
}

/// Observes each of `ops` at its turn in a step. Of one that communicates, that shows only what it writes.
fn observe_in_turn(
    rig: &mut Rig,
    choices: &[Option<usize>],
    ops: &[usize],
    progress: &mut dyn FnMut(&str),
) -> Result<Seen, Error> {
    // With all floats jittered, whatever an op writes changes.
    rig.start(AS_GIVEN)?;
    let (saved, tolerance) = (Set::from_iter(rig.saved.keys().copied()), rig.tolerance);
    let all = change::whole(&rig.step.buffers, saved.iter().copied());
    let mut jitter: Vec<Change> = Vec::new();
    for rule in [Survey::jitter, Survey::roughen_zeros] {
        jitter.extend(
            rig.step.fatally(|step| change::for_floats(&step.buffers, &all, (tolerance, Noise::Visible), rule))?,
        );
    }
    rig.start(&jitter)?;
    let changes = if rig.run_serially(choices)?.is_some() { AS_GIVEN } else { &jitter };
    rig.start(changes)?;
    rig.set_disturbed(true);

    let (graph, mut seen, mut under_way) = (rig.step.graph().clone(), Seen::new(), BTreeMap::new());
    rig.walk(choices, &rig.order(choices), |rig, serial, op| {
        if ops.contains(&op) {
            progress(&format!("what {:?} reaches", graph.label(op)));
            let (before, looped) = (rig.snapshot(saved.iter().copied())?, accesses::looped(rig.step, op));
            // A loop that declares nothing is to get all of its regions.
            let is_bare = looped.as_ref().is_some_and(|looped| looped.reaches.is_empty());
            let inputs = if is_bare { saved.clone() } else { rig.watched() };
            let most_parts = rig.most_parts(op, MANY_PARTS);
            let (is_due, declared) = (serial.is_due(rig.step, op), Declared::by_ops(rig.step, &[op]));
            if accesses::communicates(rig.step, op) {
                under_way.insert(graph.ops()[op].wait.unwrap_or(op), (op, before));
            } else if is_due {
                let mut probe = Probe { step: rig.step, serial, op, before: &before, inputs: &inputs };
                let own = match looped {
                    Some(looped) => observe_loop(&mut probe, &looped, most_parts)?,
                    None => probe.observe(None, &declared)?.unwrap_or_default(),
                };
                seen.insert(op, own);
            }
        }
        rig.run_op(serial, op)?;
        if let Some((first, before)) = under_way.remove(&op) {
            // So much may have changed by now: what the ops since then declare, and what any message brings.
            let mut meanwhile = rig.order(choices);
            meanwhile.retain(|&other| {
                (first..=op).contains(&other) || graph.ops()[other].wait.is_some_and(|wait| other < op && first <= wait)
            });
            let written = rig::changes(rig.step, &before, &accesses::changed_by(rig.step, &meanwhile))?;
            seen.insert(first, observe::sightings_of(rig.step, &written, Use::Writes, [0; MAX_INDICES])?);
        }
        Ok(())
    })?;
    Ok(seen)
}

/// What an op that communicates reads beyond its declaration. It cannot run alone, and its mistake may show only on another
/// rank. So each question takes a whole step, in which one rank masks a part of a buffer.
fn observe_message(rig: &mut Rig, case: &mut Case, op: usize) -> Result<Vec<Sighting>, Error> {
    let ranks = crate::ranks(rig.step);
    let (all, areas) = (change::whole(&rig.step.buffers, rig.watched()), rig.step.buffers.areas.clone());
    let mut differs = |hidden: Regions| {
        let trial = |own: usize| (own == op).then(|| Trial { hidden: hidden.clone(), parts: None });
        Ok::<_, Error>(mask::difference(rig, case, &trial)?.is_some())
    };
    let (mut asker, mut end) = (0, ranks.size());
    while end - asker > 1 {
        let middle = asker.midpoint(end);
        let is_among_them =
            differs(if (asker..middle).contains(&ranks.rank()) { all.clone() } else { Regions::new() })?;
        (asker, end) = if is_among_them { (asker, middle) } else { (middle, end) };
    }
    let mut seen = Vec::new();
    if ranks.rank() == asker {
        for &buffer in all.keys() {
            let mut matters =
                |area: &Area| ranks.max(1.0).and_then(|_| differs(Regions::from([(buffer, Elements::from(*area))])));
            seen.extend(observe::sightings(areas[buffer], Use::Reads, [0; MAX_INDICES], &mut matters)?);
        }
    }
    // The other ranks take part in steps for as long as that one asks.
    while ranks.max(0.0)? > 0.0 {
        differs(Regions::new())?;
    }
    Ok(seen)
}

/// Adds what some loops use on [wild] values. Returns those that could not be tried.
fn observe_wildly(rig: &mut Rig, loops: &[usize], seen: &mut Seen) -> Result<Vec<usize>, Error> {
    let writable = Set::from_iter(rig.saved.keys().copied());
    let observe = |step: &mut Step, op: usize, known: &Seen, is_tame: bool| {
        let Some(declared) = accesses::looped(step, op) else { return Ok(Vec::new()) };
        let (known, mut own) = (known.get(&op).cloned().unwrap_or_default(), Vec::new());
        let others = [&writable, &Set::new(), &Set::new()];
        for (shares, others) in WILD_PROBES.into_iter().zip(others) {
            let looped = fit::fitted(step, &declared, &[&known[..], &own].concat());
            own.extend(wild::observe(
                step,
                (op, &looped, fit::iteration(&looped, shares)),
                [&writable, others],
                is_tame,
            )?);
        }
        Ok::<_, Error>(own)
    };
    let (mut left, mut untried, mut is_tame) = (loops, Vec::new(), false);
    while let Some(&next) = left.first() {
        let (answers, end) = match rig.step.gpu {
            // A GPU cannot be used from a copy of the process.
            Some(_) => (vec![rig.step.fatally(|step| observe(step, next, seen, true))?], End::Exited),
            None => child::answers(PATIENCE, |answer| {
                let each = left.iter().map_while(|&op| observe(rig.step, op, seen, is_tame && op == next).ok());
                each.for_each(answer);
            }),
        };
        // The loop that has crashed the copy gets tame values next, and is then given up.
        let given_up =
            if end == End::Stuck { left.len() - answers.len() } else { usize::from(is_tame && answers.is_empty()) };
        (is_tame, untried) = (given_up == 0, [&untried, &left[answers.len()..][..given_up]].concat());
        let done = answers.len() + given_up;
        left.iter().zip(answers).for_each(|(&op, own)| seen.entry(op).or_default().extend(own));
        left = &left[done..];
    }
    Ok(untried)
}

/// The finding about what an op was `seen` to use on this rank, if that is a mistake.
fn finding(rig: &Rig, op: usize, seen: &[Sighting], at_risk: &Set) -> Option<Finding> {
    let (step, looped) = (&*rig.step, accesses::looped(rig.step, op));
    // A plain op may leave out a buffer that it reads if `after` keeps it in its place.
    let declared = accesses::touched(step, &[op]);
    let counts =
        |one: &&Sighting| one.how != Use::Reads || looped.is_some() || (at_risk | &declared).contains(&one.buffer);
    let first =
        seen.iter().filter(counts).min_by_key(|one| (one.how == Use::Reads, !rig.changing.contains(&one.buffer)))?;
    let (verb, name) = (if first.how == Use::Reads { "reads" } else { "writes" }, &step.buffers.names[first.buffer]);
    let (example, regions) = match &looped {
        None => {
            let is_input = accesses::of(step, op)
                .any(|(area, _)| area.buffer as usize == first.buffer && area.holds(first.example));
            let how = if is_input { "declared as read-only" } else { "did not declare" };
            let element = step.buffers.element_in_words(first.buffer, first.example);
            (Some(format!("{verb} {element}, which it {how}")), Some(fit::clauses_of_op(step, op, seen)))
        }
        Some(declared) => {
            let fitted = fit::fitted(step, declared, seen);
            let own = fitted.reaches.iter().filter(|reach| reach.buffer == *name);
            let reach = own
                .max_by_key(|reach| (fit::is_mapped(reach), reach.along.iter().any(|along| along.index().is_some())))?;
            let element = step.buffers.neighbour_in_words(
                first.buffer,
                first.example,
                (declared, &reach.along, &first.iteration),
            );
            let at = declared.iteration_in_words(&first.iteration);
            let hint = match (fit::is_mapped(reach), first.is_wild) {
                (true, _) => ", as its map does not list that element",
                (_, true) => ", when the data have other signs or sizes than now",
                _ => "",
            };
            let example = format!("at {at} {verb} {element}, outside its declared reach in buffer {name:?}{hint}");
            (
                (!declared.reaches.is_empty()).then_some(example),
                (!fit::is_mapped(reach)).then(|| fit::clauses_of_loop(step, &fitted)),
            )
        }
    };
    let place = if step.ranks.size() > 1 { format!(" (on rank {})", step.ranks.rank()) } else { String::new() };
    let is_harmful = seen.iter().any(|one| {
        at_risk.contains(&one.buffer) && rig.changing.contains(&one.buffer) || one.how != Use::Reads && one.is_wild
    });
    let (op, example) = (step.graph().label(op), example.map(|example| example + &place));
    Some(Finding::Reach { op, is_loop: looped.is_some(), example, regions, is_harmful })
}

/// The findings about some ops of `case`: the `strays`, each with how it failed under a mask if it was tried so, and
/// whatever some `loops` do on wild values. A buffer may be left changed.
pub(crate) fn findings(
    rig: &mut Rig,
    case: &mut Case,
    strays: &[(usize, Option<String>)],
    loops: &[usize],
    progress: &mut dyn FnMut(&str),
) -> Result<Vec<Finding>, Error> {
    let (choices, ops) = (case.choices.clone(), Vec::from_iter(strays.iter().map(|stray| stray.0)));
    let mut seen = if ops.is_empty() { Seen::new() } else { observe_in_turn(rig, &choices, &ops, progress)? };
    for &op in &ops {
        let has_written = rig.anywhere(seen.get(&op).is_some_and(|own| !own.is_empty()))?;
        if accesses::communicates(rig.step, op) && !has_written {
            progress(&format!("what {:?} sends", rig.step.graph().label(op)));
            seen.insert(op, observe_message(rig, case, op)?);
        }
    }
    let mut untried = Vec::new();
    if !loops.is_empty() && !rig.step.trust.are_reaches_enforced {
        progress("the loops on other data");
        // They start from what the latest step has left, under a schedule in which each can run alone.
        rig.set_disturbed(true);
        rig.walk(&choices, &rig.order(&choices), |rig, _, op| {
            untried.extend(if op == loops[0] { observe_wildly(rig, loops, &mut seen)? } else { Vec::new() });
            Ok(())
        })?;
    }

    let mut findings = BTreeMap::new();
    let at_risk =
        if seen.values().any(|own| !own.is_empty()) { accesses::at_risk(rig.step, &choices) } else { Vec::new() };
    for (&op, own) in seen.iter().filter(|(_, own)| !own.is_empty()) {
        findings.insert(op, finding(rig, op, own, &at_risk[op]));
    }
    let mut all = BTreeMap::new();
    for text in rig.step.ranks.collect(&serde_json::to_string(&findings).expect("plain data"))? {
        for (op, finding) in serde_json::from_str::<BTreeMap<usize, Option<Finding>>>(&text).unwrap_or_default() {
            let known: &mut Option<Finding> = all.entry(op).or_default();
            *known = known.take().or(finding);
        }
    }
    let (graph, mut all) = (rig.step.graph(), rig.step.ranks.share_value(&all, 0)?);
    for (op, difference) in strays.iter().filter_map(|(op, difference)| Some((*op, difference.clone()?))) {
        let label = graph.label(op);
        let unexplained = match loops.contains(&op) {
            true => Finding::Dependent { op: label, difference },
            false => Finding::Stray { op: label, difference },
        };
        all.entry(op).or_insert(Some(unexplained));
    }
    if let Some(&op) = untried.first() {
        eprintln!(
            "note: the check may miss a read behind a branch in loop {:?}, which crashed or hung in a copy of this process \
             on data of other signs",
            graph.label(op)
        );
    }
    Ok(all.into_values().flatten().collect())
}
