//! A program on the test bench: its state is reset, and its results are checked. All of it is collective, and all
//! ranks come to the same conclusions.

mod reference;
mod states;
mod tally;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use khumbu_core::{Candidate, Profile};

use self::reference::{Judgement, Reference};
use self::states::States;
use self::tally::Tally;
use crate::execute::step::Tests;
use crate::verify::accesses::{self, Set};
use crate::verify::change::Change;
use crate::verify::finding::Finding;
use crate::verify::late::{self, Patience};
use crate::verify::rig::{AS_GIVEN, IS_DISTURBED, Rig};
use crate::verify::variation::{self, Variant};
use crate::verify::{rows, together};
use crate::{Error, Fault, Step, stopwatch};

/// At most this many wrong results are searched for late work, as each search may take half a second.
const MOST_SEARCHES: usize = 6;
/// Steps that run ahead are timed in rows of at least this many, so that the first step's start and the last one's end,
/// which nothing overlaps, count for little.
const SHORTEST_STRETCH: usize = 8;

/// Says what is wrong with a schedule.
type Test<'a> = fn(&mut Bench<'a>, &mut Reference, &Candidate) -> Result<Option<Fault>, Error>;

/// Holds a step while it is tuned. The first schedule that is checked is the baseline.
pub struct Bench<'a> {
    rig: Rig<'a>,
    /// The schedule that was loaded before, if it had still to pass its tests.
    untested: Option<(Candidate, Tests)>,
    reference: Option<Reference>,
    /// They are found when the first alternative or value comes up.
    states: Option<States>,
    /// The variants that have passed, each with the reason why that proves little, if there is one.
    passed: BTreeMap<Variant, Option<String>>,
    /// The variants that have failed from a further state, which no other order can mend.
    failed: BTreeMap<Variant, Fault>,
    /// What goes wrong once the buffers are swapped, for each variant that has been tried so. The original has no variant.
    after_swaps: BTreeMap<Option<Variant>, Option<Fault>>,
    /// The ops that have been watched for late work: briefly, or after a wrong result thoroughly.
    watched: Set,
    searched: Set,
    searches: usize,
    late_ops: Set,
    /// Set if no result can be trusted, as when work outlives an op of the baseline. Then the baseline is kept.
    incomparable: Option<String>,
    tally: Tally,
    stop: Option<String>,
    since_reset: usize,
    /// How many steps are taken from the reset state before one ends early, once that has been seen.
    whole_steps: Option<usize>,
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
        step.trust.require_no_mistake()?;
        let mut rig = Rig::new(step, tolerance)?;
        rig.poisoned = accesses::rewritten(rig.step);
        rig.step.hooks.swaps.is_on_trial = true;
        Ok(Self {
            untested: rig.step.tests.take().map(|tests| (rig.step.schedule.clone(), tests)),
            rig,
            reference: None,
            states: None,
            passed: BTreeMap::new(),
            failed: BTreeMap::new(),
            after_swaps: BTreeMap::new(),
            watched: Set::new(),
            searched: Set::new(),
            searches: 0,
            late_ops: Set::new(),
            incomparable: None,
            tally: Tally::default(),
            stop: None,
            since_reset: 0,
            whole_steps: None,
        })
    }

    /// The step.
    pub fn step(&mut self) -> &mut Step {
        self.rig.step
    }

    fn reset(&mut self) -> Result<(), Error> {
        self.since_reset = 0;
        self.rig.reset()
    }

    /// Returns the program to the state that it came in, with the schedule `before` unless the tuning has a `winner`, which
    /// is loaded. It is an error if a buffer has changed that no test has compared.
    pub fn close(mut self, before: &Candidate, has_winner: bool) -> Result<(), Error> {
        let Self { rig, .. } = &mut self;
        rig.step.hooks.swaps.is_on_trial = false;
        let mended = rig.reset_all()?;
        let is_result = |buffer: &usize| mended.contains(buffer) && has_winner && !rig.step.schedule.is_original();
        let changed = accesses::outputs(rig.step, &mended).into_iter().find(is_result);
        let unseen = rig.agree(changed.map(|buffer| tally::changed_unseen(&rig.step.buffers.names[buffer])))?;
        if !has_winner || unseen.is_some() {
            let is_safe = rig.step.trust.mistake.is_none();
            rig.step.load(&if is_safe { before.clone() } else { crate::verify::live::safe_schedule(rig.step) })?;
        }
        let untested = self.untested.filter(|(schedule, _)| *schedule == self.rig.step.schedule);
        self.rig.step.tests = untested.map(|own| own.1);
        if self.rig.step.tests.is_none() && self.rig.step.cuts.batch.is_some() {
            crate::verify::live::test_winner_in_a_row(self.rig.step, self.rig.tolerance);
        }
        unseen.map_or(Ok(()), |cause| Err(Error::Failed(cause)))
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
    pub fn warnings(&self, winner: &Candidate) -> Vec<String> {
        let late = self.incomparable.iter().map(|cause| format!("the baseline is kept untuned, because {cause}"));
        let doubt = self.passed.get(&variation::variant(self.rig.step, &winner.choices)).into_iter().flatten();
        let doubt = doubt.map(|doubt| {
            format!("the winner's choices and values may be wrong: {doubt}. Tune from a state that shows their work")
        });
        let mostly_wrong = self.tally.mostly_wrong().filter(|_| self.cause_to_fail().is_none());
        let early = (self.whole_steps == Some(0)).then(|| tally::ONLY_EARLY_ENDS.into());
        late.chain(doubt).chain(mostly_wrong).chain(early).collect()
    }

    /// Runs the loaded schedule from the reset state, and compares its outputs with the baseline's. Choices and values
    /// that are new are compared from further states too.
    pub fn check(&mut self) -> Result<Result<(), Fault>, Error> {
        let schedule = self.rig.step.schedule.clone();
        let fault = self.fault(&schedule)?;
        self.rig.load(&schedule)?;
        // The latest step may be one from a changed state.
        self.since_reset = 1;
        if fault.is_some() || self.rig.starts != 1 {
            self.reset()?;
        }
        Ok(fault.map_or(Ok(()), Err))
    }

    /// Puts a schedule to each test in turn, until one fails.
    fn fault(&mut self, schedule: &Candidate) -> Result<Option<Fault>, Error> {
        // Replay is judged apart, so that a capture which fails is not held against the schedule's choices and values.
        let called = rows::without_replay(&self.rig, schedule);
        self.rig.starts = 0;
        self.rig.load(&called)?;
        let (mut reference, is_first) = match self.reference.take() {
            Some(reference) => (reference, false),
            None => match self.take_reference(&called)? {
                Ok(reference) => (reference, true),
                Err(fault) => return Ok(Some(fault)),
            },
        };
        // Each has whether it is for the baseline too, whose own result has just been taken.
        let tests: [(Test<'a>, bool); _] = [
            (Self::is_comparable, false),
            (Self::keeps_to_its_streams, false),
            (Self::has_right_declarations, true),
            (Self::gives_the_result, false),
            (Self::follows_swaps, true),
        ];
        let due = tests.into_iter().filter(|&(_, is_for_baseline)| is_for_baseline || !is_first);
        let fault = due.map(|(test, _)| test(self, &mut reference, &called)).find_map(Result::transpose).transpose();
        self.reference = Some(reference);
        match (fault?, &self.incomparable) {
            (Some(fault), _) => Ok(Some(fault)),
            (None, Some(cause)) => Ok((*schedule != called).then(|| not_comparable(cause))),
            (None, None) => {
                let fault = if *schedule != called && !schedule.is_original() {
                    rows::replaying(&mut self.rig, schedule)?
                } else {
                    None
                };
                if fault.is_some() || !self.runs_ahead(schedule) {
                    Ok(fault)
                } else if self.rig.step.graph().steps_together(&schedule.choices) > 1 {
                    together::test(&mut self.rig, schedule)
                } else {
                    rows::running_ahead(&mut self.rig, schedule)
                }
            }
        }
    }

    fn runs_ahead(&self, schedule: &Candidate) -> bool {
        self.rig.step.graph().spec().run_ahead && !schedule.is_original()
    }

    /// Runs the baseline twice, and keeps its result.
    fn take_reference(&mut self, baseline: &Candidate) -> Result<Result<Reference, Fault>, Error> {
        let ops = self.rig.order(&baseline.choices);
        let (mut reference, late_change) = match Reference::take(&mut self.rig, baseline)? {
            Ok(taken) => taken,
            Err(fault) => return Ok(Err(fault)),
        };
        self.rig.examine_loaded();
        let difference = if late_change.is_none() { reference.unrepeatable(&mut self.rig)? } else { None };
        if late_change.is_some() || difference.is_some() {
            self.incomparable = self.search_late(AS_GIVEN, baseline, &ops)?.or(late_change);
        }
        if let Some(difference) = difference.filter(|_| self.incomparable.is_none()) {
            return Ok(Err(self.stop.insert(tally::not_repeatable(&difference)).clone()));
        }
        self.rig.load(baseline)?;
        self.incomparable = self.rig.stray()?.or(self.incomparable.take());
        if !baseline.is_original() {
            self.passed.insert(variation::variant(self.rig.step, &baseline.choices), None);
        }
        Ok(Ok(reference))
    }

    fn is_comparable(&mut self, reference: &mut Reference, schedule: &Candidate) -> Result<Option<Fault>, Error> {
        let known = self.failed.get(&variation::variant(self.rig.step, &schedule.choices));
        let known = known.or(self.rig.step.trust.wrong_cuts.get(&schedule.choices)).cloned();
        Ok(self.incomparable.as_deref().map(not_comparable).or(known).filter(|_| *schedule != reference.baseline))
    }

    fn keeps_to_its_streams(
        &mut self,
        reference: &mut Reference,
        schedule: &Candidate,
    ) -> Result<Option<Fault>, Error> {
        match self.rig.examine_new_ops()? {
            Some(failure) => self.blame(reference, failure),
            None => Ok(self.rig.stray()?.filter(|_| *schedule != reference.baseline)),
        }
    }

    /// Before the baseline's ops are first trusted: they must do what the original does, and keep to their declarations.
    fn has_right_declarations(
        &mut self,
        reference: &mut Reference,
        schedule: &Candidate,
    ) -> Result<Option<Fault>, Error> {
        if schedule.is_original() || self.incomparable.is_some() {
            return Ok(None);
        }
        let Some(mistake) = reference.trust_declared_ops(&mut self.rig)? else { return Ok(None) };
        // Late work makes results differ too, and is the better explanation.
        let declared = reference.declared(&self.rig);
        let late = self.search_late(AS_GIVEN, &declared, &self.rig.order(&declared.choices))?;
        match (mistake, late) {
            (_, Some(late)) => self.incomparable = Some(late),
            (Finding::UnlikeOriginal { is_only_disturbed: true, difference }, _) => {
                self.incomparable = Some(tally::unlike_original_later(&difference));
            }
            (Finding::Unrepeatable { difference }, _) => self.stop = Some(tally::not_repeatable(&difference)),
            (mistake, _) => {
                self.stop = Some(self.rig.step.trust.mistake.insert(tally::wrongly_declared(&mistake)).clone())
            }
        }
        Ok(self.stop.clone().or(self.is_comparable(reference, schedule)?))
    }

    fn gives_the_result(&mut self, reference: &mut Reference, schedule: &Candidate) -> Result<Option<Fault>, Error> {
        // The original has been compared with itself, and with the declared ops.
        if schedule.is_original() || self.incomparable.is_some() {
            return Ok(None);
        }
        let (step, baseline) = (&*self.rig.step, &reference.case.choices);
        let variant = variation::variant(step, &schedule.choices);
        let has_baseline_values = variant == variation::variant(step, baseline);
        let is_known = has_baseline_values || self.passed.contains_key(&variant);
        let own_ops = if has_baseline_values {
            self.rig.order(&schedule.choices)
        } else {
            variation::own_ops(step, &schedule.choices, baseline)
        };

        match reference.judge(&mut self.rig, schedule)? {
            Judgement::Right => self.tally.add_right(is_known),
            Judgement::Failed(failure) => return self.blame(reference, failure),
            Judgement::OtherBits(fault) => return Ok(Some(fault)),
            Judgement::Wrong(wrong) => {
                let fault = self.search_late(AS_GIVEN, schedule, &own_ops)?.unwrap_or(wrong);
                let stop = self.tally.add_wrong(is_known, &fault);
                let fault = self.blame(reference, fault)?;
                self.stop = self.stop.take().or(stop);
                return Ok(fault);
            }
        }
        if !is_known {
            match self.check_new_variant(reference, schedule, &own_ops)? {
                Ok(doubt) => drop(self.passed.insert(variant.clone(), doubt)),
                Err(fault) => return Ok(Some(self.failed.entry(variant).or_insert(fault).clone())),
            }
        }
        self.passed.entry(variant).or_default();
        let mistake = reference.mistake_of_new_ops(&mut self.rig, &schedule.choices)?;
        Ok(mistake.map(|mistake| {
            self.failed
                .entry(variation::variant(self.rig.step, &schedule.choices))
                .or_insert(mistake.to_string())
                .clone()
        }))
    }

    /// Their order makes no difference to whether callbacks follow the swaps, so each variant is tried once.
    fn follows_swaps(&mut self, reference: &mut Reference, schedule: &Candidate) -> Result<Option<Fault>, Error> {
        let variant = (!schedule.is_original()).then(|| variation::variant(self.rig.step, &schedule.choices));
        if self.incomparable.is_none() && !self.after_swaps.contains_key(&variant) {
            let outputs = reference.outputs(&self.rig, &schedule.choices);
            self.after_swaps
                .insert(variant.clone(), rows::after_swaps(&mut self.rig, &mut reference.case, &outputs, schedule)?);
        }
        Ok(self.after_swaps.get(&variant).cloned().flatten())
    }

    /// Returns a schedule's `fault`, and stops the tuning if the baseline no longer gives its result either.
    fn blame(&mut self, reference: &mut Reference, fault: Fault) -> Result<Option<Fault>, Error> {
        self.stop = reference.unrepeatable(&mut self.rig)?.as_deref().map(tally::not_repeatable);
        Ok(Some(fault))
    }

    /// Compares new choices and values from the further states. If they pass, returns why that proves little.
    fn check_new_variant(
        &mut self,
        reference: &Reference,
        schedule: &Candidate,
        own_ops: &[usize],
    ) -> Result<Result<Option<String>, Fault>, Error> {
        let states = match &mut self.states {
            Some(states) => states,
            none => none.insert(States::find(&mut self.rig, &reference.case).map_err(on_changed_data)?),
        };
        let outputs = reference.outputs(&self.rig, &schedule.choices);
        let doubt = match states.compare(&mut self.rig, schedule, &outputs).map_err(on_changed_data)? {
            Ok(doubt) => doubt,
            Err((fault, changes)) => return Ok(Err(self.search_late(&changes, schedule, own_ops)?.unwrap_or(fault))),
        };
        // Late work passes if it happens to finish in time.
        let mut suspects = own_ops.to_vec();
        suspects.retain(|&op| self.watched.insert(op) || self.late_ops.contains(&op));
        if self.rig.anywhere(!accesses::written(self.rig.step, &suspects).is_empty())? {
            self.rig.start(states.first_changes())?;
            if let (Some(late), _) = late::search(&mut self.rig, &schedule.choices, &suspects, Patience::BRIEF)? {
                self.late_ops.insert(late.op);
                return Ok(Err(late.sentence));
            }
        }
        let replaced = variation::own_ops(self.rig.step, &reference.case.choices, &schedule.choices);
        let blind = states.doubt(self.rig.step, own_ops, &replaced);
        // One rank on which the comparison tells is enough.
        let is_proven = self.rig.anywhere(blind.is_none())?;
        Ok(Ok(doubt.or(blind.filter(|_| !is_proven))))
    }

    /// After a wrong result from the state with `changes`: the one of `ops` whose work outlives it, if any.
    fn search_late(&mut self, changes: &[Change], schedule: &Candidate, ops: &[usize]) -> Result<Option<Fault>, Error> {
        let is_known_late = ops.iter().any(|op| self.late_ops.contains(op));
        let is_new = ops.iter().any(|op| !self.searched.contains(op)) && self.searches < MOST_SEARCHES;
        if !is_known_late && !is_new {
            return Ok(None);
        }
        self.searched.extend(ops);
        self.searches += 1;
        self.rig.settle()?;
        if schedule.is_original() {
            return Ok(None);
        }
        self.rig.start(changes)?;
        let (late, _) = late::search(&mut self.rig, &schedule.choices, ops, Patience::THOROUGH)?;
        self.late_ops.extend(late.as_ref().map(|late| late.op));
        Ok(late.map(|late| late.sentence))
    }

    /// Resets the program if it could not take `steps` more, and returns how many it may.
    fn make_room(&mut self, steps: usize) -> Result<usize, Error> {
        // Late work would pile up over a batch.
        let limits = [self.incomparable.as_ref().map(|_| 1), self.rig.step.hooks.longest_batch, self.whole_steps];
        let longest = limits.into_iter().flatten().min().unwrap_or(usize::MAX).max(1);
        let steps = steps.clamp(1, longest);
        if self.since_reset.saturating_add(steps) > longest {
            self.reset()?;
        }
        self.since_reset += steps;
        Ok(steps)
    }

    /// Tidies up after timed steps. If the baseline fails in them, though its first step passed, so will any schedule.
    fn after_timing<T>(&mut self, outcome: Result<T, Fault>) -> Result<Result<T, Fault>, Error> {
        if self.incomparable.is_some() && !self.rig.step.schedule.is_original() {
            self.rig.settle()?;
        }
        if let Err(failure) = &outcome {
            if self.reference.as_ref().is_some_and(|reference| reference.baseline == self.rig.step.schedule) {
                self.stop = Some(tally::fails_on_repetition(self.since_reset, failure));
            }
            self.reset()?;
        }
        Ok(outcome)
    }

    /// After timed steps, of which `unused` were not taken: whether the last one ended early, though a step from the reset state
    /// does not. Such a step does less than the program's own, as when a solver has converged, so it must be timed again.
    fn has_run_out(&mut self, unused: usize) -> bool {
        let earlier = self.since_reset.saturating_sub(unused + 1);
        let is_new = self.rig.step.ended_early() && self.whole_steps.is_none_or(|whole| earlier < whole);
        self.whole_steps = if is_new { Some(earlier) } else { self.whole_steps };
        is_new && earlier > 0
    }

    /// As [`stopwatch::time`], for about `steps`.
    pub fn time(&mut self, steps: usize) -> Result<Result<f64, Fault>, Error> {
        let fewest = if self.rig.step.graph().spec().run_ahead { SHORTEST_STRETCH } else { 1 };
        let together = self.rig.step.cuts.batch.as_ref().map_or(1, |batch| batch.steps);
        let steps = self.make_room(steps.max(fewest).next_multiple_of(together))?;
        let (outcome, taken) = stopwatch::time_counted(self.rig.step, steps)?;
        if outcome.is_ok() && self.has_run_out(steps - taken) { self.time(steps) } else { self.after_timing(outcome) }
    }

    /// As [`stopwatch::profile`].
    pub fn profile(&mut self) -> Result<Result<(f64, Vec<Profile>), Fault>, Error> {
        if self.rig.step.cuts.batch.is_some() {
            return Ok(self.time(1)?.map(|seconds| (seconds, Vec::new())));
        }
        // A pass has its late ops only if a step came before it.
        if self.make_room(1 + usize::from(self.runs_ahead(&self.rig.step.schedule)))? > 1 {
            self.rig.step.advance(|| ())?;
        }
        let outcome = stopwatch::profile(self.rig.step)?;
        if outcome.is_ok() && self.has_run_out(0) { self.profile() } else { self.after_timing(outcome) }
    }
}

fn not_comparable(cause: &str) -> Fault {
    format!("no result can be compared, because {cause}")
}

fn on_changed_data(error: Error) -> Error {
    Error::Failed(format!(
        "{error}\nThe tuner had disturbed the data to compare alternatives and values, which may be the cause. \
         It leaves the data alone for those that are declared `equivalent`"
    ))
}
