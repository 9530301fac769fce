//! Finds what a program's declarations leave out, by running it.
//!
//! The step is first run twice as it is, to see that it can be repeated. Then, for each alternative and each value,
//! its ops run one at a time, so that a result depends only on their order. They are watched for work that outlives
//! them and for [writes that they did not declare](writes), and [delayed](order) to find missing dependencies.
//!
//! For that, floats are disturbed: in a grid of zeros, stale data would look like fresh. A program that fails on such
//! data is checked with less of it disturbed, and a mistake that shows only on such data is reported as that.

mod loops;
mod order;
mod original;
mod writes;

use std::collections::BTreeSet;

use khumbu_core::{Process, Space};

use crate::measure::compare::Expected;
use crate::measure::disturb::{self, Floats};
use crate::measure::late::{self, Patience};
use crate::measure::rig::{AS_GIVEN, Contents, Rig, Snapshots};
use crate::measure::{accesses, streams, swaps};
use crate::{Error, Step};

const ONLY_DISTURBED: &str = " (this shows only on data that the check has disturbed, which may be the cause)";

/// Collective: the mistakes in a step's declarations, in sentences. Its buffers and schedule end as they were.
/// Without a `tolerance`, each kind of float has its default.
pub fn check(step: &mut Step, tolerance: Option<f64>) -> Result<Vec<String>, Error> {
    let loaded = step.schedule.clone();
    let writable = (0..step.buffers.storage.len()).filter(|&buffer| disturb::is_writable(step, buffer)).collect();
    let mut checker = Checker {
        rig: Rig::new(step, tolerance, writable)?,
        mistakes: Mistakes::default(),
        watched: BTreeSet::new(),
        late_ops: BTreeSet::new(),
        probed: BTreeSet::new(),
    };
    let examined = checker.examine_all();
    let Checker { mut rig, mistakes, .. } = checker;
    examined.and(rig.reset()).and(rig.step.load(&loaded))?;
    Ok(mistakes.0.into_iter().map(|(_, sentence)| sentence).chain(rig.step.uneven_names()?).collect())
}

/// Each sentence with the ops that it is about, by which it is reported only once.
#[derive(Default)]
struct Mistakes(Vec<(Vec<usize>, String)>);

impl Mistakes {
    fn add(&mut self, ops: &[usize], sentence: String) {
        if self.0.iter().all(|(known, _)| known != ops) {
            self.0.push((ops.to_vec(), sentence));
        }
    }
}

/// One set of choices, and the state that it is examined from.
#[derive(Clone, Copy)]
struct Case<'a> {
    choices: &'a [Option<usize>],
    changes: &'a Snapshots,
}

impl Case<'_> {
    fn undisturbed(self) -> Self {
        Self { changes: AS_GIVEN, ..self }
    }

    /// Runs the ops one at a time, and returns why that failed.
    fn run(self, rig: &mut Rig, order: &[usize]) -> Result<Option<String>, Error> {
        rig.start(self.changes)?;
        rig.advance_serially(self.choices, order, |_, _| Ok(()))
    }

    /// A failure that comes from the state or from the order comes again. Any other, such as a driver's, is
    /// returned as an error, so that it is neither lost nor blamed on those.
    fn require_again(self, rig: &mut Rig, order: &[usize], failure: &str) -> Result<(), Error> {
        match self.run(rig, order)? {
            Some(_) => Ok(()),
            None => Err(Error::Failed(format!("{failure} (this did not happen again from the same state)"))),
        }
    }

    fn declared_order(self, rig: &Rig) -> Vec<usize> {
        rig.step.graph().dag(self.choices).ops().to_vec()
    }
}

struct Checker<'a> {
    rig: Rig<'a>,
    mistakes: Mistakes,
    /// The ops that have been watched for late work, and those that have shown some.
    watched: BTreeSet<usize>,
    late_ops: BTreeSet<usize>,
    /// The ops that have been examined as [loops].
    probed: BTreeSet<usize>,
}

impl Checker<'_> {
    fn examine_all(&mut self) -> Result<(), Error> {
        let first = self.rig.step.graph().default_schedule().choices;
        let disturbed = self.disturbed()?;
        let written = accesses::written(self.rig.step, &accesses::all_ops(self.rig.step));
        let mut less_disturbed = disturbed.clone();
        less_disturbed.retain(|buffer, _| written.contains(buffer));
        let states = [&disturbed, &less_disturbed, AS_GIVEN];

        if let Some(difference) = self.repeat(&first)? {
            // Late work makes results differ too, and is the better explanation.
            self.rig.settle()?;
            self.first_state_that_works(&first, states)?;
            if self.late_ops.is_empty() {
                self.mistakes.add(&[], not_repeatable(&difference));
                return Ok(());
            }
        }
        // The ops run one at a time here, so it makes no difference which are late, or whether they are replayed.
        let fixed = [self.rig.step.graph().late_choice(), self.rig.step.graph().replay_choice()];
        let space = Space::new(self.rig.step.graph(), 1)?.restricted(|choice, _| !fixed.contains(&Some(choice)));
        for choices in variants(&space) {
            let changes = self.first_state_that_works(&choices, states)?;
            let case = Case { choices: &choices, changes };
            if case.declared_order(&self.rig).iter().any(|op| self.late_ops.contains(op)) {
                continue;
            }
            let examined = self.examine(case, choices == first);
            examined.map_err(|error| blame_disturbance(error, changes))?;
        }
        Ok(())
    }

    fn examine(&mut self, case: Case, is_first: bool) -> Result<(), Error> {
        loops::find(&mut self.rig, case, &mut self.probed, &mut self.mistakes)?;
        writes::find(&mut self.rig, case, &mut self.mistakes)?;
        order::find(&mut self.rig, case, &mut self.mistakes)?;
        if is_first && self.rig.step.has_original() {
            original::compare(&mut self.rig, case, &mut self.mistakes)?;
        }
        self.follow_swaps(case, is_first)
    }

    /// Finds callbacks that keep to the memory which a swapped buffer had at first.
    fn follow_swaps(&mut self, case: Case, is_first: bool) -> Result<(), Error> {
        // Any other mistake may make two runs differ as well.
        if !self.mistakes.0.is_empty() || !swaps::are_declared(&self.rig)? {
            return Ok(());
        }
        // This loads the schedule that runs the ops one at a time.
        let order = case.declared_order(&self.rig);
        case.run(&mut self.rig, &order)?;
        let mut fault = swaps::fault(&mut self.rig, case.changes)?;
        if fault.is_none() && is_first && self.rig.step.has_original() {
            original::load(&mut self.rig)?;
            fault = swaps::fault(&mut self.rig, case.changes)?;
        }
        self.mistakes.0.extend(fault.map(|fault| (order, fault)));
        Ok(())
    }

    /// All buffers that have floats, with each changed slightly.
    fn disturbed(&mut self) -> Result<Snapshots, Error> {
        let (mut disturbed, tolerance) = (Snapshots::new(), self.rig.tolerance);
        for (buffer, saved) in self.rig.saved.clone() {
            let mut fields = self.rig.step.buffers.types[buffer].fields.clone();
            fields.retain(|field| field.number.is_float());
            if fields.is_empty() {
                continue;
            }
            let mut bytes = self.rig.step.fatally(|_| saved.read())?.into_owned();
            for field in &fields {
                Floats::new(self.rig.step, buffer, field, &mut bytes, tolerance).jitter();
            }
            disturbed.extend(self.rig.keep(Contents::from([(buffer, bytes)]))?);
        }
        Ok(disturbed)
    }

    /// Runs the very first step twice, as state that is not declared may matter only there. Returns how they differ.
    fn repeat(&mut self, choices: &[Option<usize>]) -> Result<Option<String>, Error> {
        let (rig, case) = (&mut self.rig, Case { choices, changes: AS_GIVEN });
        let order = case.declared_order(rig);
        streams::examine(rig.step, &order);
        if let Some(failure) = case.run(rig, &order)? {
            return Err(Error::Failed(failure));
        }
        let marked = accesses::marked(rig.step);
        let results = if marked.is_empty() { rig.saved.keys().copied().collect() } else { Vec::from_iter(marked) };
        let expected = Expected::capture(rig.step, &results)?;
        let difference = match case.run(rig, &order)? {
            Some(failure) => Some(failure),
            None => rig.difference(&expected, |_| true, "the first run")?,
        };
        // If work has outlived an op, it must not land in the steps that follow.
        rig.settle()?;
        Ok(difference)
    }

    /// The first of `states` on which the ops do not fail. On the way they are watched for late work.
    fn first_state_that_works<'s>(
        &mut self,
        choices: &[Option<usize>],
        states: [&'s Snapshots; 3],
    ) -> Result<&'s Snapshots, Error> {
        let graph = self.rig.step.graph().clone();
        let mut suspects = graph.dag(choices).ops().to_vec();
        let has_new_ops = suspects.iter().any(|op| !self.watched.contains(op) || self.late_ops.contains(op));
        let patience = if has_new_ops { Patience::THOROUGH } else { Patience::BRIEF };
        suspects.retain(|&op| {
            self.watched.insert(op) || self.late_ops.contains(&op) || !graph.ops()[op].parameters.is_empty()
        });
        let mut failure = None;
        for changes in states {
            let search = late::search(&mut self.rig, changes, choices, &suspects, patience);
            let search = search.map_err(|error| blame_disturbance(error, changes))?;
            if let Some(late) = search.late {
                self.late_ops.insert(late.op);
                self.mistakes.add(&[late.op], late.sentence);
            }
            if let Some(cause) = &search.failure {
                let case = Case { choices, changes };
                let order = case.declared_order(&self.rig);
                case.require_again(&mut self.rig, &order, cause)?;
                failure = search.failure;
                continue;
            }
            if let Some(failure) = failure.filter(|_| self.rig.step.ranks.rank() == 0) {
                eprintln!(
                    "note: the check disturbs the data less, and may miss mistakes, because its disturbance made the \
                     step fail: {}",
                    failure.lines().next().unwrap_or_default()
                );
            }
            return Ok(changes);
        }
        Err(Error::Failed(failure.unwrap_or_default()))
    }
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

fn not_repeatable(difference: &str) -> String {
    format!(
        "the step gives another result when it is repeated ({difference}); declare all of its state as buffers, or \
         reset the rest in `on_reset`. The check's own steps have changed that state"
    )
}

fn blame_disturbance(error: Error, changes: &Snapshots) -> Error {
    if changes.is_empty() {
        return error;
    }
    Error::Failed(format!("the check had disturbed the data slightly, which may be why this failed: {error}"))
}
