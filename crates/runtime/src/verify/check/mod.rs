//! Finds what a program's declarations leave out, and says what they should have been.
//!
//! The step is first run again and again as it is, to see that it can be repeated. Then each alternative and each value is put to the
//! tests of the other files here. For those the floats are disturbed a little: in a grid of zeros, stale data would look
//! like fresh. A program that fails on such data is checked with less of it disturbed.

mod child;
mod describe;
mod fit;
mod observe;
mod wild;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use khumbu_core::{Process, Space};

use crate::execute::serial;
use crate::verify::accesses::{self, Set};
use crate::verify::case::Case;
use crate::verify::change::{self, Change, Noise, Survey};
use crate::verify::finding::Finding;
use crate::verify::late::{self, Patience};
use crate::verify::mask::{self, Trial};
use crate::verify::parts::MANY_PARTS;
use crate::verify::rig::{AS_GIVEN, Rig};
use crate::verify::{live, order, original, rows, streams};
use crate::{Error, Step};

/// A check that takes longer than this says what it is doing. The pauses between its lines then double, up to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// State outside the buffers may take some steps to show. So a short step is repeated this often, or for this long.
const MOST_REPEATS: usize = 12;
const TIME_FOR_REPEATS: Duration = Duration::from_millis(50);

/// Collective: the mistakes in a step's declarations. Its buffers end as they were. So does its schedule, unless a mistake
/// makes that unsafe. Without a `tolerance`, each kind of float has its default.
pub fn check(step: &mut Step, tolerance: Option<f64>) -> Result<Vec<Finding>, Error> {
    let (loaded, progress) = (step.schedule.clone(), Progress::new(step));
    let rig = Rig::new(step, tolerance)?;
    let tests = rig.step.tests.take();
    let mut checker = Checker { rig, progress, findings: Vec::new(), tested: Set::new(), late_ops: Set::new() };
    let examined = checker.examine_all();
    let Checker { mut rig, mut findings, .. } = checker;
    examined.and(rig.reset_all()).and(rig.step.load(&loaded))?;

    step.tests = tests;
    step.trust.mistake = findings.iter().find(|finding| finding.is_harmful()).map(Finding::to_string);
    if step.trust.mistake.is_some() {
        step.load(&live::safe_schedule(step))?;
    }
    findings.extend(step.uneven_names()?.into_iter().map(|sentence| Finding::Note { sentence }));
    Ok(findings)
}

struct Progress {
    /// When the check began, on the rank that speaks.
    start: Option<Instant>,
    due: Duration,
}

impl Progress {
    fn new(step: &Step) -> Self {
        Self { start: (step.rank() == 0).then(Instant::now), due: FIRST_PAUSE }
    }

    fn show(&mut self, what: &str) {
        if let Some(elapsed) = self.start.map(|start| start.elapsed()).filter(|&elapsed| elapsed > self.due) {
            eprintln!("khumbu: checking {what}, after {:.1} s", elapsed.as_secs_f64());
            self.due = elapsed + elapsed.min(LONGEST_PAUSE);
        }
    }
}

struct Checker<'a> {
    rig: Rig<'a>,
    progress: Progress,
    findings: Vec<Finding>,
    /// The ops that have been tested with some values, and those whose work outlives them.
    tested: Set,
    late_ops: Set,
}

impl Checker<'_> {
    fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        // Other values show the same mistake with other numbers.
        let subject = |finding: &Finding| match finding {
            Finding::Reach { op, .. } | Finding::Stray { op, .. } | Finding::Dependent { op, .. } => op.clone(),
            Finding::Unordered { early, late, .. } => format!("{early}, {late}"),
            Finding::Unrepeatable { .. } | Finding::IgnoresSwaps { .. } => {
                format!("{:?}", std::mem::discriminant(finding))
            }
            other => other.to_string(),
        };
        for finding in findings {
            if self.findings.iter().all(|known| subject(known) != subject(&finding)) {
                self.findings.push(finding);
            }
        }
    }

    fn examine_all(&mut self) -> Result<(), Error> {
        let (graph, rig) = (self.rig.step.graph().clone(), &mut self.rig);
        let first = serial::plain(&graph, &graph.default_schedule().choices);
        let states = disturbances(rig, &first)?;

        // State that is not declared may matter only in the very first step.
        streams::examine(rig.step, &rig.order(&first));
        let mut given = Case::of_declared_order(rig, &first, AS_GIVEN)?.map_err(Error::Failed)?;
        self.progress.show("that the step can be repeated");
        let (start, mut unrepeatable) = (Instant::now(), None);
        for _ in 0..MOST_REPEATS {
            unrepeatable = given.unrepeatable(rig)?;
            if unrepeatable.is_some() || rig.anywhere(start.elapsed() > TIME_FOR_REPEATS)? {
                break;
            }
        }
        let is_like_original = unrepeatable.is_none() && rig.step.has_original() && original::gives(rig, &mut given)?;
        given.recycle(rig);
        // If work has outlived an op, it must not land in the steps that follow.
        rig.settle()?;

        // The ops run one at a time here, so it makes no difference which are late, or whether they are replayed.
        let fixed = [graph.late_choice(), graph.replay_choice()];
        let space = Space::new(&graph, 1)?.restricted(|choice, _| !fixed.contains(&Some(choice)));
        let all = variants(&space);
        for (number, choices) in all.iter().enumerate() {
            let of_all =
                if all.len() > 1 { format!(" (alternative {} of {})", number + 1, all.len()) } else { String::new() };
            let mut ops = self.rig.order(choices);
            ops.retain(|&op| {
                self.tested.insert(op) || self.late_ops.contains(&op) || !graph.ops()[op].parameters.is_empty()
            });
            self.progress.show(&format!("for work that outlives its op{of_all}"));
            let mut case = self.first_state_that_works(choices, &ops, &states)?;
            if self.rig.order(choices).iter().any(|op| self.late_ops.contains(op)) {
                continue;
            }
            // Late work makes results differ too, and is the better explanation.
            if let Some(difference) = unrepeatable {
                self.add([Finding::Unrepeatable { difference }]);
                return Ok(());
            }
            let examined = self.examine(&mut case, &ops, &of_all, (*choices == first).then_some(is_like_original));
            examined.map_err(|error| blame_disturbance(error, &case.changes))?;
            case.recycle(&mut self.rig);
        }
        Ok(())
    }

    /// The declared order's result from the first of `states` on which it does not fail. On the way, some `ops` are watched
    /// for late work.
    fn first_state_that_works(
        &mut self,
        choices: &[Option<usize>],
        ops: &[usize],
        states: &[Vec<Change>],
    ) -> Result<Case, Error> {
        let has_new_ops = ops.iter().any(|&op| self.rig.step.graph().ops()[op].parameters.is_empty())
            || self.tested.len() == ops.len();
        let (patience, mut failure) = (if has_new_ops { Patience::THOROUGH } else { Patience::BRIEF }, None::<String>);
        for changes in states {
            let mut found = None;
            let case = Case::capture(&mut self.rig, choices, changes, |rig| {
                late::search(rig, choices, ops, patience).map(|(late, failure)| {
                    found = late;
                    failure
                })
            });
            if let Some(late) = found.filter(|late| self.late_ops.insert(late.op)) {
                self.add([Finding::LateWork { sentence: late.sentence }]);
            }
            match (case.map_err(|error| blame_disturbance(error, changes))?, &failure) {
                (Err(cause), _) => failure = Some(cause),
                (Ok(case), Some(failure)) if self.rig.step.rank() == 0 => {
                    eprintln!(
                        "note: the check disturbs the data less, and may miss mistakes, because its disturbance made the \
                         step fail: {}",
                        failure.lines().next().unwrap_or_default()
                    );
                    return Ok(case);
                }
                (Ok(case), _) => return Ok(case),
            }
        }
        Err(Error::Failed(failure.unwrap_or_default()))
    }

    /// Tests some `ops` of a case. For the first alternatives, it is known whether they give the original's result as it is.
    fn examine(
        &mut self,
        case: &mut Case,
        ops: &[usize],
        of_all: &str,
        is_like_original: Option<bool>,
    ) -> Result<(), Error> {
        let (known, Self { rig, progress, .. }) = (self.findings.len(), &mut *self);
        let (graph, mut found) = (rig.step.graph().clone(), Vec::new());
        let (mut loops, mut strays, mut masked) = (Vec::new(), Vec::new(), Vec::new());
        for &op in ops {
            let looped = accesses::looped(rig.step, op);
            loops.extend(rig.anywhere(looped.is_some())?.then_some(op));
            let cause = rig.agree(looped.as_ref().and_then(|looped| looped.dependence()))?;
            found.extend(cause.map(|cause| Finding::NeverCut { op: graph.label(op), cause }));
            // A loop that declares nothing needs no mask to be suspected.
            match rig.anywhere(looped.is_some_and(|looped| looped.reaches.is_empty()))? {
                true => strays.push((op, None)),
                false => masked.push(op),
            }
        }
        progress.show(&format!("what {} ops reach{of_all}", ops.len()));
        let hidden = change::whole(
            &rig.step.buffers,
            rig.watched().into_iter().filter(|_| !rig.step.trust.are_reaches_enforced),
        );
        let trials = vec![Trial { hidden, parts: Some(MANY_PARTS) }; graph.ops().len()];
        match mask::test(rig, case, &masked, &trials, usize::MAX)? {
            Ok(own) => strays.extend(own.into_iter().map(|(op, difference)| (op, Some(difference)))),
            Err(difference) => {
                self.add([Finding::Unrepeatable { difference }]);
                return Ok(());
            }
        }
        found.extend(describe::findings(rig, case, &strays, &loops, &mut |what| progress.show(what))?);
        rig.mend(&rig.changing.clone())?;

        // Every dependency of a loop follows from its reach, so that must be right first.
        if !strays.iter().any(|stray| loops.contains(&stray.0)) {
            progress.show(&format!("for missing dependencies{of_all}"));
            found.extend(order::find(rig, case)?);
        }
        if let Some(is_like_original) = is_like_original.filter(|_| rig.step.has_original()) {
            progress.show("the ops against the original step");
            found.extend(original::findings(rig, case, is_like_original)?);
        }
        // Any other mistake may make two runs differ as well.
        if known == 0 && found.is_empty() {
            found.extend(rows::declared_order_after_swaps(rig, case)?);
        }
        self.add(found);
        Ok(())
    }
}

/// The states to check from, the most disturbed first. What ops write is jittered. So is an input that holds one value
/// throughout. Any other may be a mask, a table or a symmetric matrix, and hides nothing.
fn disturbances(rig: &mut Rig, choices: &[Option<usize>]) -> Result<Vec<Vec<Change>>, Error> {
    let (ops, noise) = (accesses::all_ops(rig.step), (rig.tolerance, Noise::Visible));
    let mut written = accesses::changed_in_time(rig.step, &ops);
    written.retain(|buffer, _| rig.saved.contains_key(buffer));
    let mut constants = &accesses::touched(rig.step, &rig.order(choices)) - &rig.changing;
    constants.retain(|&buffer| rig.step.buffers.storage[buffer].is_writable());
    let (jitter, rough) = rig.step.fatally(|step| {
        let if_uniform = |survey: &Survey| survey.roughen_if_at_rest().filter(|_| survey.filled == 1.0);
        let rough = change::for_floats(&step.buffers, &change::whole(&step.buffers, constants), noise, if_uniform)?;
        Ok((change::for_floats(&step.buffers, &written, noise, Survey::jitter)?, rough))
    })?;
    let most = rig.anywhere(!rough.is_empty())?.then(|| [&jitter[..], &rough].concat());
    Ok(most.into_iter().chain([jitter, Vec::new()]).collect())
}

/// One set of choices for each alternative and each value that it reads, with first values for all else as far as the
/// constraints allow.
fn variants(space: &Space) -> BTreeSet<Vec<Option<usize>>> {
    let graph = space.graph();
    let variant = |alternative: Option<(usize, usize)>, value: Option<(usize, usize)>| {
        let outer = |&(choice, _): &(usize, usize)| graph.choices()[choice].within();
        let path: Vec<_> = std::iter::successors(alternative, outer).chain(value).collect();
        let choices = graph.choose(|choice| path.iter().find(|made| made.0 == choice).map_or(0, |made| made.1));
        space.repair(&choices, value.map(|(parameter, _)| parameter).as_slice())
    };
    let mut variants = BTreeSet::new();
    // The pieces of a loop are right if the loop is.
    for (_, op) in graph.ops().iter().enumerate().filter(|&(index, _)| graph.piece(index).is_none()) {
        variants.extend(variant(op.alternative, None));
        for &parameter in &op.parameters {
            for value in 1..graph.choices()[parameter].values.len() {
                variants.extend(variant(op.alternative, Some((parameter, value))));
            }
        }
    }
    variants
}

fn blame_disturbance(error: Error, changes: &[Change]) -> Error {
    if changes.is_empty() {
        return error;
    }
    Error::Failed(format!("the check had disturbed the data slightly, which may be why this failed: {error}"))
}
