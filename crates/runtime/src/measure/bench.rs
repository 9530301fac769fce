//! A program on the test bench: its state is reset, and its results are checked. All of it is collective, and all
//! ranks come to the same conclusions.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use khumbu_core::{Profile, Schedule};

use crate::measure::late::{self, Patience};
use crate::measure::reference::{self, Reference};
use crate::measure::rig::{AS_GIVEN, IS_DISTURBED, Rig, Snapshots};
use crate::measure::states::States;
use crate::measure::tally::{self, Tally};
use crate::measure::variation::{self, Variant};
use crate::measure::{accesses, ahead, replay, swaps};
use crate::{Error, Fault, Step, stopwatch};

/// How long the baseline's outputs are watched after its first step, for work that has outlived an op.
const BRIEF_WATCH: Duration = Duration::from_millis(1);
/// How long they are watched if some op seems to have done nothing yet.
const LONG_WATCH: Duration = Duration::from_millis(50);
/// At most this many wrong results are searched for late work, as each search may take half a second.
const MOST_SEARCHES: usize = 6;
/// Steps that run ahead are timed in rows of at least this many, so that the first step's start and the last one's end,
/// which nothing overlaps, count for little.
const SHORTEST_STRETCH: usize = 8;

/// Holds a step while it is tuned. The first schedule that is checked is the baseline.
pub struct Bench<'a> {
    rig: Rig<'a>,
    reference: Option<Reference>,
    /// They are found when the first alternative or value comes up.
    states: Option<Rc<States>>,
    /// The variants that have passed, each with the reason why that proves little, if there is one.
    passed: BTreeMap<Variant, Option<String>>,
    /// The variants that have failed from a further state, which no other order can mend.
    failed: BTreeMap<Variant, Fault>,
    /// What goes wrong once the buffers are swapped, for each variant that has been tried so. The original has no variant.
    after_swaps: BTreeMap<Option<Variant>, Option<Fault>>,
    /// The ops that have been watched for late work: briefly, or after a wrong result thoroughly.
    glanced_at: BTreeSet<usize>,
    searched: BTreeSet<usize>,
    searches: usize,
    late_ops: BTreeSet<usize>,
    /// Set if work outlives an op of the baseline. Then no result can be trusted, and the baseline is kept.
    late_baseline: Option<String>,
    tally: Tally,
    stop: Option<String>,
    since_reset: usize,
}

/// A function, for any thread, that names the ops that `step` is running.
pub fn running(step: &Step) -> impl Fn() -> Vec<String> + Send + use<> {
    let kernels = Arc::clone(&step.kernels);
    move || {
        (0..kernels.ops.len())
            .filter(|&op| kernels.ops[op].running.load(Relaxed))
            .map(|op| kernels.graph.label(op))
            .collect()
    }
}

impl<'a> Bench<'a> {
    /// Saves the buffers. Without a `tolerance`, each kind of float has its default.
    pub fn new(step: &'a mut Step, tolerance: Option<f64>) -> Result<Self, Error> {
        let mut changing = &accesses::written(step, &accesses::all_ops(step)) | &accesses::marked(step);
        changing.extend(accesses::swapped(step));
        let mut rig = Rig::new(step, tolerance, changing)?;
        rig.poisoned = accesses::rewritten(rig.step);
        Ok(Self {
            rig,
            reference: None,
            states: None,
            passed: BTreeMap::new(),
            failed: BTreeMap::new(),
            after_swaps: BTreeMap::new(),
            glanced_at: BTreeSet::new(),
            searched: BTreeSet::new(),
            searches: 0,
            late_ops: BTreeSet::new(),
            late_baseline: None,
            tally: Tally::default(),
            stop: None,
            since_reset: 0,
        })
    }

    /// The step.
    pub fn step(&mut self) -> &mut Step {
        self.rig.step
    }

    /// Returns the program to the state that it came in.
    pub fn reset(&mut self) -> Result<(), Error> {
        self.since_reset = 0;
        self.rig.reset()
    }

    /// Whether a tuning or a check in this process is running ops on data that it has changed. A signal handler may ask.
    pub fn is_data_disturbed() -> bool {
        IS_DISTURBED.load(Relaxed)
    }

    /// After a fault: why the tuning cannot go on, if the fault is the program's and not the schedule's.
    pub fn cause_to_stop(&self) -> Option<&str> {
        self.stop.as_deref()
    }

    /// After a search: why it has failed, if most trials were wrong and no other choices or values were right.
    pub fn cause_to_fail(&self) -> Option<String> {
        self.tally.mostly_wrong().filter(|_| self.passed.len() <= 1)
    }

    /// What the user should know before trusting `winner`. It is not collective.
    pub fn warnings(&self, winner: &Schedule) -> Vec<String> {
        let late = self.late_baseline.iter().map(|cause| format!("the baseline is kept untuned, because {cause}"));
        let doubt = self.passed.get(&variation::variant(self.rig.step, &winner.choices)).into_iter().flatten();
        let doubt = doubt.map(|doubt| {
            format!("the winner's choices and values may be wrong: {doubt}. Tune from a state that shows their work")
        });
        let mostly_wrong = self.tally.mostly_wrong().filter(|_| self.cause_to_fail().is_none());
        late.chain(doubt).chain(mostly_wrong).collect()
    }

    /// Runs the loaded schedule from the reset state, and compares its outputs with the baseline's. Choices and values
    /// that are new are compared from further states too.
    pub fn check(&mut self) -> Result<Result<(), Fault>, Error> {
        let schedule = self.rig.step.schedule.clone();
        // Replay is judged apart, so that a capture which fails is not held against the schedule's choices and values.
        let called = replay::turned_off(self.rig.step.graph(), &schedule);
        self.ensure_loaded(&called)?;
        self.since_reset = 1;
        let fault = match self.reference.take() {
            None => self.check_baseline(&called)?,
            Some(mut reference) => {
                let fault = self.check_against(&mut reference, &called);
                self.reference = Some(reference);
                fault?
            }
        };
        self.ensure_loaded(&called)?;
        let fault = if fault.is_none() && self.late_baseline.is_none() { self.fault_after_swaps()? } else { fault };
        self.ensure_loaded(&schedule)?;
        let checks_replay = fault.is_none() && schedule != called;
        let fault = if checks_replay { self.fault_of_replay()? } else { fault };
        let checks_ahead = fault.is_none() && self.late_baseline.is_none() && self.runs_ahead();
        let fault = if checks_ahead { ahead::fault(&mut self.rig)? } else { fault };
        if fault.is_some() || checks_replay || checks_ahead {
            self.reset()?;
        }
        Ok(fault.map_or(Ok(()), Err))
    }

    fn ensure_loaded(&mut self, schedule: &Schedule) -> Result<(), Error> {
        if self.rig.step.schedule == *schedule { Ok(()) } else { self.rig.step.load(schedule) }
    }

    /// How the loaded schedule's callbacks fail to follow the swaps. Their order makes no difference to that.
    fn fault_after_swaps(&mut self) -> Result<Option<Fault>, Error> {
        let schedule = &self.rig.step.schedule;
        let variant = (!schedule.original).then(|| variation::variant(self.rig.step, &schedule.choices));
        if let Some(known) = self.after_swaps.get(&variant) {
            return Ok(known.clone());
        }
        let fault = swaps::fault(&mut self.rig, AS_GIVEN)?;
        Ok(self.after_swaps.entry(variant).or_insert(fault).clone())
    }

    fn fault_of_replay(&mut self) -> Result<Option<Fault>, Error> {
        match &self.late_baseline {
            Some(cause) => Ok(Some(not_comparable(cause))),
            None => replay::fault(&mut self.rig),
        }
    }

    /// Whether the loaded schedule is one of ops that run ahead.
    fn runs_ahead(&self) -> bool {
        self.rig.step.graph().spec().run_ahead && !self.rig.step.schedule.original
    }

    /// Runs the baseline twice, and keeps its result.
    fn check_baseline(&mut self, baseline: &Schedule) -> Result<Option<Fault>, Error> {
        self.rig.examine_loaded();
        if let Some(failure) = self.rig.run(AS_GIVEN)? {
            return Ok(Some(failure));
        }
        let ops = self.rig.step.graph().dag(&baseline.choices).ops().to_vec();
        self.rig.examine_loaded();
        if let Some(change) = self.change_after_step(&ops)? {
            let reference = Reference::capture(&mut self.rig)?;
            self.late_baseline = Some(self.search_late(AS_GIVEN, baseline, &ops)?.unwrap_or(change));
            self.reference = Some(reference);
            return Ok(None);
        }
        if let Some(fault) = reference::verify(&mut self.rig)?.or(reference::unwritten(&mut self.rig)?) {
            return Ok(Some(fault));
        }
        let reference = Reference::capture(&mut self.rig)?;
        if let Some(difference) = self.repeat(&reference)? {
            self.late_baseline = self.search_late(AS_GIVEN, baseline, &ops)?;
            if self.late_baseline.is_none() {
                self.stop = Some(tally::not_repeatable(&difference));
                return Ok(self.stop.clone());
            }
        }
        self.late_baseline = self.rig.stray()?.or(self.late_baseline.take());
        if !baseline.original {
            self.passed.insert(variation::variant(self.rig.step, &baseline.choices), None);
        }
        self.reference = Some(reference);
        Ok(None)
    }

    /// Whether the buffers still change after the step of `ops` has returned.
    fn change_after_step(&mut self, ops: &[usize]) -> Result<Option<String>, Error> {
        let unchanged = self.rig.unchanged(None)?;
        let seems_idle = |&op: &usize| {
            let written = accesses::written(self.rig.step, &[op]);
            !written.is_empty() && written.is_subset(&unchanged)
        };
        let (time, areas) = (if ops.iter().any(seems_idle) { LONG_WATCH } else { BRIEF_WATCH }, self.rig.changing());
        let change = self.rig.step.fatally(|step| late::watch(&step.buffers, &areas, time))?;
        let names = &self.rig.step.buffers.names;
        self.rig
            .agree(change.map(|(buffer, _)| format!("buffer {:?} changed after the step had returned", names[buffer])))
    }

    /// Runs the baseline again, and returns how it fails or differs from its first run.
    fn repeat(&mut self, reference: &Reference) -> Result<Option<String>, Error> {
        self.rig.step.load(&reference.schedule)?;
        match self.rig.run(AS_GIVEN)? {
            Some(failure) => Ok(Some(failure)),
            None => reference.difference(&mut self.rig, "the first run"),
        }
    }

    fn check_against(&mut self, reference: &mut Reference, schedule: &Schedule) -> Result<Option<Fault>, Error> {
        let is_baseline = *schedule == reference.schedule;
        if let Some(cause) = &self.late_baseline {
            return Ok((!is_baseline).then(|| not_comparable(cause)));
        }
        let variant = variation::variant(self.rig.step, &schedule.choices);
        if let Some(fault) = self.failed.get(&variant).filter(|_| !is_baseline) {
            return Ok(Some(fault.clone()));
        }
        if let Some(failure) = self.rig.examine_new_ops()? {
            return self.blame(reference, failure);
        }
        if let Some(fault) = self.rig.stray()?.filter(|_| !is_baseline) {
            return Ok(Some(fault));
        }
        if let Some(failure) = self.rig.run(AS_GIVEN)? {
            return self.blame(reference, failure);
        }
        let verified = reference::verify(&mut self.rig)?;
        let difference = reference.difference(&mut self.rig, "the baseline")?.map(|cause| as_wrong_result(&cause));
        let has_baseline_values = variant == variation::variant(self.rig.step, &reference.schedule.choices);
        // Declared ops that have never matched the original count as one more order of the baseline.
        let is_known = self.passed.contains_key(&variant) || has_baseline_values && self.passed.is_empty();
        let own_ops = match has_baseline_values {
            true => self.rig.step.graph().dag(&schedule.choices).ops().to_vec(),
            false => variation::own_ops(self.rig.step, &schedule.choices, &reference.schedule.choices),
        };

        if let Some(wrong) = verified.or(difference) {
            let fault = self.search_late(AS_GIVEN, schedule, &own_ops)?.unwrap_or(wrong);
            let fault = self.blame(reference, fault)?;
            if self.stop.is_none() {
                self.stop = self.tally.add_wrong(is_known, fault.as_deref().unwrap_or_default());
            }
            return Ok(fault);
        }
        self.tally.add_right(is_known);
        reference.learn(&mut self.rig)?;
        if schedule.original || self.passed.contains_key(&variant) {
            return Ok(None);
        }
        if has_baseline_values {
            self.passed.insert(variant, None);
            return Ok(None);
        }
        let outcome = self.check_new_variant(reference, schedule, &own_ops)?;
        self.reset()?;
        match outcome {
            Ok(doubt) => drop(self.passed.insert(variant, doubt)),
            Err(fault) => return Ok(Some(self.failed.entry(variant).or_insert(fault).clone())),
        }
        Ok(None)
    }

    /// Returns a schedule's `fault`, and stops the tuning if the baseline no longer gives its result either.
    fn blame(&mut self, reference: &Reference, fault: Fault) -> Result<Option<Fault>, Error> {
        if let Some(difference) = self.repeat(reference)? {
            self.stop = Some(tally::not_repeatable(&difference));
        }
        Ok(Some(fault))
    }

    /// Compares new choices and values from the further states. If they pass, returns why that proves little.
    fn check_new_variant(
        &mut self,
        reference: &Reference,
        schedule: &Schedule,
        own_ops: &[usize],
    ) -> Result<Result<Option<String>, Fault>, Error> {
        let states = match &self.states {
            Some(states) => Rc::clone(states),
            None => Rc::new(self.find_states(reference)?),
        };
        self.states = Some(Rc::clone(&states));
        if let Some(fault) = self.check_from(&states, schedule, own_ops)? {
            return Ok(Err(fault));
        }
        if let Some(bold) = &states.bold {
            self.rig.step.load(schedule)?;
            if let Some(doubt) = bold.doubt(&mut self.rig).map_err(on_changed_data)? {
                return Ok(Ok(Some(doubt)));
            }
        }
        let replaced = variation::own_ops(self.rig.step, &reference.schedule.choices, &schedule.choices);
        let doubt = states.doubt(self.rig.step, own_ops, &replaced);
        // One rank on which the comparison tells is enough.
        let is_proven = self.rig.anywhere(doubt.is_none())?;
        Ok(Ok(doubt.filter(|_| !is_proven)))
    }

    fn find_states(&mut self, reference: &Reference) -> Result<States, Error> {
        let written = accesses::written(self.rig.step, &variation::variable_ops(self.rig.step));
        if !self.rig.anywhere(!written.is_empty())? {
            return Ok(States::default());
        }
        // An original step may have its own copy of a constant. So the declared ops stand in for it, if they are right.
        let mut declared = reference.schedule.clone();
        declared.original = false;
        self.rig.step.load(&declared)?;
        if reference.schedule.original
            && (self.rig.run(AS_GIVEN)?.is_some() || reference.difference(&mut self.rig, "it")?.is_some())
        {
            self.rig.step.load(&reference.schedule)?;
        }
        States::find(&mut self.rig).map_err(on_changed_data)
    }

    fn check_from(&mut self, states: &States, schedule: &Schedule, own_ops: &[usize]) -> Result<Option<Fault>, Error> {
        self.rig.step.load(schedule)?;
        for state in &states.all {
            if let Some(fault) = state.fault(&mut self.rig).map_err(on_changed_data)? {
                return Ok(Some(self.search_late(&state.changes, schedule, own_ops)?.unwrap_or(fault)));
            }
        }
        // Late work passes if it happens to finish in time.
        let is_suspect = |op: &usize| !self.glanced_at.contains(op) || self.late_ops.contains(op);
        let suspects = Vec::from_iter(own_ops.iter().copied().filter(is_suspect));
        self.glanced_at.extend(own_ops);
        if !self.rig.anywhere(!accesses::written(self.rig.step, &suspects).is_empty())? {
            return Ok(None);
        }
        let changes = states.all.first().map_or(AS_GIVEN, |state| &state.changes);
        let late = late::search(&mut self.rig, changes, &schedule.choices, &suspects, Patience::BRIEF)?.late;
        self.late_ops.extend(late.as_ref().map(|late| late.op));
        Ok(late.map(|late| late.sentence))
    }

    /// After a wrong result from the state with `changes`: the one of `ops` whose work outlives it, if any.
    fn search_late(&mut self, changes: &Snapshots, schedule: &Schedule, ops: &[usize]) -> Result<Option<Fault>, Error> {
        let is_known_late = ops.iter().any(|op| self.late_ops.contains(op));
        let is_new = ops.iter().any(|op| !self.searched.contains(op)) && self.searches < MOST_SEARCHES;
        if !is_known_late && !is_new {
            return Ok(None);
        }
        self.searched.extend(ops);
        self.searches += 1;
        self.rig.settle()?;
        if schedule.original {
            return Ok(None);
        }
        let late = late::search(&mut self.rig, changes, &schedule.choices, ops, Patience::THOROUGH)?.late;
        self.late_ops.extend(late.as_ref().map(|late| late.op));
        Ok(late.map(|late| late.sentence))
    }

    /// Resets the program if it could not take `steps` more, and returns how many it may.
    fn make_room(&mut self, steps: usize) -> Result<usize, Error> {
        // Late work would pile up over a batch.
        let longest = if self.late_baseline.is_some() { Some(1) } else { self.rig.step.hooks.longest_batch };
        let longest = longest.unwrap_or(usize::MAX);
        let steps = steps.clamp(1, longest);
        if self.since_reset.saturating_add(steps) > longest {
            self.reset()?;
        }
        self.since_reset += steps;
        Ok(steps)
    }

    /// Tidies up after timed steps. If the baseline fails in them, though its first step passed, so will any schedule.
    fn after_timing<T>(&mut self, outcome: Result<T, Fault>) -> Result<Result<T, Fault>, Error> {
        if self.late_baseline.is_some() {
            self.rig.settle()?;
        }
        if let Err(failure) = &outcome {
            if self.reference.as_ref().is_some_and(|reference| reference.schedule == self.rig.step.schedule) {
                self.stop = Some(tally::fails_on_repetition(self.since_reset, failure));
            }
            self.reset()?;
        }
        Ok(outcome)
    }

    /// As [`stopwatch::time`], for about `steps`.
    pub fn time(&mut self, steps: usize) -> Result<Result<f64, Fault>, Error> {
        let fewest = if self.rig.step.graph().spec().run_ahead { SHORTEST_STRETCH } else { 1 };
        let steps = self.make_room(steps.max(fewest))?;
        let outcome = stopwatch::time(self.rig.step, steps)?;
        self.after_timing(outcome)
    }

    /// As [`stopwatch::profile`].
    pub fn profile(&mut self) -> Result<Result<(f64, Vec<Profile>), Fault>, Error> {
        // A pass has its late ops only if a step came before it.
        if self.make_room(1 + usize::from(self.runs_ahead()))? > 1 {
            self.rig.step.advance(|_| ())?;
        }
        let outcome = stopwatch::profile(self.rig.step)?;
        self.after_timing(outcome)
    }
}

fn not_comparable(cause: &str) -> Fault {
    format!("no result can be compared, because {cause}")
}

/// Turns "on rank 1, element 0 …" into "on rank 1, the result is wrong: element 0 …".
fn as_wrong_result(difference: &str) -> Fault {
    difference.replacen(", ", ", the result is wrong: ", 1)
}

fn on_changed_data(error: Error) -> Error {
    Error::Failed(format!(
        "{error}\nThe tuner had disturbed the data to compare alternatives and values, which may be the cause. \
         It leaves the data alone for those that are declared `equivalent`"
    ))
}
