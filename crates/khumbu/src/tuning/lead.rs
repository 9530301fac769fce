//! Rank 0's side of tuning in a time loop: it puts the machine's questions in terms of steps.

use std::time::Instant;

use khumbu_core::{Run, Schedule, StopReason};
use khumbu_runtime::{Error, Fault, Step, guard};
use khumbu_search::{Answer, Failure, Request};

use super::machine::{Machine, Method, Question};
use super::meter::Meter;
use super::orders::{Order, Reply};
use super::setup::Setup;
use super::verified::Verified;
use crate::provenance;

/// With fewer steps, not even the baseline and one other schedule could be compared.
const LEAST_BUDGET: usize = 10;
/// A profile is that of the quickest of this many steps, if there are plenty. One that the system
/// interrupted would show work where there is none.
const PROFILED_STEPS: usize = 3;
const PLENTY: usize = 40;
/// The note under which a run records its budget.
const BUDGET: &str = "steps";

/// What rank 0 has decided.
pub(super) enum Decision {
    /// The next step is for this order, under this schedule if it is not to stay as it is.
    Step(Option<Schedule>, Order),
    /// The tuning is over, with this run unless it was stopped before its first trial.
    Settle(Option<Box<Run>>),
}

pub(super) struct Lead {
    /// `None` once it is closed.
    machine: Option<Machine>,
    pub meter: Meter,
    verified: Verified,
    /// What the machine is waiting for, and the steps that have been profiled for it so far.
    request: Option<Request>,
    profiled: Vec<Reply>,
    /// Whether the steps in hand are no sample: they warm up, test their schedule, or have ended early.
    pub is_untimed: bool,
    /// Whether the application has ended, or asked the tuning to stop.
    pub is_abandoned: bool,
    /// When the application last handed over control.
    pub entered: Instant,
}

/// How a tuning in a time loop begins.
pub(super) enum Start {
    Search(Box<Lead>),
    /// The run folder holds a tuning that has spent as many steps.
    Stored(Box<Run>),
}

/// The budget of steps with which a stored run was made.
fn budget_of(run: &Run) -> Option<usize> {
    run.provenance.options.get(BUDGET)?.parse().ok()
}

/// How much of `budget` the jobs that made a stored run have spent.
fn steps_taken(run: &Run, budget: usize) -> usize {
    let race = run.summary.iter().flat_map(|summary| summary.unfinished_race.first());
    if race.into_iter().any(|baseline| !baseline.1.is_empty()) && budget_of(run) == Some(budget) {
        return budget;
    }
    run.trials.iter().flat_map(|trial| &trial.outcome).filter(|time| time.unchecked).map(|time| time.samples).sum()
}

impl Lead {
    pub fn start(step: &Step, mut setup: Setup, budget: usize, entered: Instant) -> Result<Start, Error> {
        if !(LEAST_BUDGET..=u32::MAX as usize).contains(&budget) {
            return Err(Error::Input(format!(
                "a budget of {budget} steps cannot be used; give {LEAST_BUDGET} or more, and best 100 or more"
            )));
        }
        let (graph, (space, baseline)) = (step.graph(), setup.space_of(step)?);
        // A folder that does not fit is refused, with the cause, when the machine opens it.
        let fits = |run: &Run| {
            let has_original = run.trials.first().is_some_and(|first| first.schedule.original);
            khumbu_store::difference(&run.graph, graph).is_none()
                && run.provenance.subject == setup.options.about
                && has_original == step.has_original()
        };
        let stored = setup.options.out.as_deref().and_then(|folder| khumbu_store::load_run(folder).ok()).filter(fits);
        // A capture that failed would cost the application a step, so replay must have passed a tuning first.
        let is_free = |choice: usize| step.is_equivalent(choice) && Some(choice) != graph.replay_choice();
        let equivalent = (0..graph.choices().len()).map(is_free).collect();
        let verified = Verified::new(graph, equivalent, &baseline.schedule, stored.as_ref());
        // Only a barrier's timing waits for the work that an original step leaves on a GPU.
        let must_meet = step.gpu().is_some() && step.has_original();
        let mut meter = Meter::new(budget, must_meet, graph.spec().run_ahead);
        if let Some(run) = stored {
            provenance::warn(&run, &setup.hardware);
            let has_ended = run.summary.as_ref().is_some_and(|summary| summary.stop != StopReason::Interrupted);
            let has_moved = provenance::moved(&run, &setup.hardware).is_some();
            if has_ended && !has_moved && budget_of(&run) >= Some(budget) && verified.allows(super::winner(&run)) {
                provenance::warn_of_other_buffers(&run.provenance, &setup.buffers);
                return Ok(Start::Stored(Box::new(run)));
            }
            meter.resume(steps_taken(&run, budget), run.trials.len());
        }

        setup.options.notes.insert(BUDGET.into(), budget.to_string());
        setup.options.resume = true;
        let problem = setup.problem(verified.restrict(space), baseline)?;
        let machine = Some(Machine::start(setup, problem, Method { effort: meter.effort(), checks_results: false })?);
        let lead = Self {
            machine,
            meter,
            verified,
            request: None,
            profiled: Vec::new(),
            is_untimed: false,
            is_abandoned: false,
            entered,
        };
        Ok(Start::Search(Box::new(lead)))
    }

    /// Adds the time since the application handed over control, or since the last call, to the tuning's cost.
    pub fn clock(&mut self) {
        self.meter.held += std::mem::replace(&mut self.entered, Instant::now()).elapsed().as_secs_f64();
    }

    /// Answers all questions that need no step, up to one that does. There is no `step` once the tuning is abandoned.
    pub fn decide(&mut self, step: Option<&Step>) -> Result<Decision, Error> {
        // The trials so far are kept for the job that has mended the mistake.
        let mistake = step.and_then(guard::mistake);
        self.is_abandoned |= mistake.is_some();
        loop {
            self.clock();
            let Self { machine: Some(machine), meter, verified, is_abandoned, .. } = self else {
                return Ok(Decision::Settle(None));
            };
            machine.limit_samples(meter.samples_left());
            let question = match self.request.take() {
                Some(request) => Question::Measure(request),
                None => machine.ask()?,
            };
            match question {
                Question::GoOn if *is_abandoned => machine.end_search(StopReason::Interrupted)?,
                Question::GoOn => match meter.reason_to_stop(machine.tuning(), verified.freedom()) {
                    Some(reason) => machine.end_search(reason)?,
                    None => machine.next_trial(meter.searched(), |_| None)?,
                },
                Question::Measure(Request::Admit(schedule)) => machine.tell(verified.admit(&schedule))?,
                Question::Measure(_) if *is_abandoned => machine.tell(Err(Failure::Interrupted))?,
                Question::Measure(Request::Sample(_)) if meter.is_spent() => machine.run_out(StopReason::Steps)?,
                Question::Measure(_) if meter.has_simplified_enough(machine.tuning()) => {
                    machine.run_out(StopReason::Cost)?;
                }
                Question::Measure(_) if meter.left() == 0 => machine.tell(Ok(Answer::Profiles(Vec::new())))?,
                Question::Measure(request) => {
                    let (Request::Sample(schedule) | Request::Profile(schedule) | Request::Admit(schedule)) = &request;
                    match step.and_then(|step| guard::verdict(step, schedule)) {
                        Some(Err(fault)) => machine.tell(Err(Failure::Trial(fault)))?,
                        verdict => return Ok(self.step_for(request, verdict.is_none())),
                    }
                }
                Question::Ended => {
                    let machine = self.machine.take().expect("it was just asked");
                    let run = machine.close(|summary| {
                        self.meter.note_break_even(summary);
                        summary.warnings.extend(mistake.map(|mistake| format!("the job went on untuned: {mistake}")));
                    })?;
                    if run.is_none() && !self.is_abandoned {
                        crate::say(
                            "warning: the step stays untuned, because too few whole steps ran within the budget",
                        );
                    }
                    return Ok(Decision::Settle(run.map(Box::new)));
                }
            }
        }
    }

    fn step_for(&mut self, request: Request, is_untested: bool) -> Decision {
        self.is_untimed = self.meter.is_warming_up() || is_untested;
        if let Some(machine) = &mut self.machine {
            machine.method.effort = self.meter.effort();
        }
        let steps = self.meter.steps_in_a_sample();
        let decision = match &request {
            _ if self.meter.is_warming_up() => Decision::Step(None, Order::Time(1)),
            Request::Sample(schedule) | Request::Profile(schedule) if is_untested => {
                Decision::Step(Some(schedule.clone()), Order::Time(1))
            }
            Request::Profile(schedule) => Decision::Step(Some(schedule.clone()), Order::Profile),
            Request::Sample(schedule) | Request::Admit(schedule) => {
                Decision::Step(Some(schedule.clone()), Order::Time(steps))
            }
        };
        self.request = Some(request);
        decision
    }

    /// Takes the outcome of a step. The request stays if it needs more steps.
    pub fn observe(&mut self, reply: Result<Reply, Fault>) -> Result<(), Error> {
        let answer = match (reply, &self.request) {
            _ if self.is_untimed || self.is_abandoned => return Ok(()),
            (Err(cause), _) => Err(Failure::Trial(cause)),
            (Ok(reply), Some(Request::Profile(_))) => {
                self.profiled.push(reply);
                if self.profiled.len() < PROFILED_STEPS && self.meter.left() > PLENTY {
                    return Ok(());
                }
                let quickest = self.profiled.drain(..).min_by(|a, b| a.seconds.total_cmp(&b.seconds));
                Ok(Answer::Profiles(quickest.unwrap_or_default().profiles))
            }
            (Ok(reply), _) => Ok(Answer::Seconds(reply.seconds)),
        };
        self.request = None;
        self.profiled.clear();
        self.machine.as_mut().map_or(Ok(()), |machine| machine.tell(answer))
    }
}
