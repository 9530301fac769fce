//! Rank 0's part of the time loop's driver: it turns the protocol's requests into orders for the next steps.

use std::ops::ControlFlow::{self, Break, Continue};
use std::rc::Rc;
use std::time::Duration;

use khumbu_core::{Candidate, Graph, Run, StopReason};
use khumbu_runtime::{Error, Step, guard};
use khumbu_search::Effort;

use super::budget::{Budget, Steps};
use super::orders::Order;
use super::protocol::{self, Tuning};
use super::requests::{Answer, Halt, Paused, Reply, Request};
use super::setup::{Setup, winner};
use super::verified::Verified;
use crate::provenance;

/// With fewer steps, not even the baseline and one other schedule could be compared.
const LEAST_BUDGET: usize = 10;
/// A smaller budget needs every step for its first race, which allows for one slow step.
const BUDGET_FOR_A_WARM_UP: usize = 13;
/// The note under which a run records its budget.
const BUDGET: &str = "steps";
/// A final race that is decided after this many rounds ends there, since each round runs the slower entrants too.
const FIRST_ROUNDS: usize = 8;
/// The guard tests any schedule within this many whole steps, unless it needs launches in a row that never come. A small
/// budget waits for those only until half of it is spent.
const MOST_TESTS: usize = 9;

/// If the ranks take more than this share of a step to meet, that would both cost too much and skew the step's time. A sample
/// is then a series of steps, which grows by one for each so many steps of budget. The first meetings are slow anyway.
const SLOW_MEETING: f64 = 0.05;
const BUDGET_FOR_A_LONGER_SERIES: usize = 100;
const LONGEST_SERIES: usize = 3;
const FIRST_MEETINGS: usize = 3;
/// Steps that run ahead overlap only in a series, and the longer it is, the less its ends count. Small budgets afford none.
const SERIES_AHEAD: (usize, usize) = (2, 8);
const BUDGET_FOR_A_SERIES_AHEAD: usize = 40;

/// What rank 0 has decided.
pub(super) enum Decision {
    /// The next step is for this order. The schedule is loaded first.
    Step(Option<Candidate>, Order),
    /// The tuning is over, with this run unless it was stopped before its first trial.
    Settle(Option<Box<Run>>),
}

pub(super) struct Dispatcher {
    tuning: Paused<Tuning>,
    /// What the protocol is waiting for.
    request: Option<(Request, Candidate)>,
    pub budget: Rc<Budget>,
    verified: Verified,
    /// The whole steps in which the guard has tested the requested schedule.
    pub tests: usize,
    /// Whether the next step is such a test.
    pub is_testing: bool,
    /// Whether the application lets steps be held back. That takes launches in a row.
    pub holds_back: bool,
    /// The steps in a sample if the ranks are slow to meet, and the least share of a step that they have taken for that.
    slow_series: usize,
    meeting: f64,
}

impl Dispatcher {
    /// Begins a tuning, or finds one in the run folder that has spent as many steps.
    pub fn start(step: &Step, mut setup: Setup, limit: usize, entered: f64) -> Result<ControlFlow<Run, Self>, Error> {
        if !(LEAST_BUDGET..=u32::MAX as usize).contains(&limit) {
            return Err(Error::Input(format!("a budget of {limit} steps cannot be used; give {LEAST_BUDGET} or more")));
        }
        let (graph, (space, baseline)) = (step.graph(), setup.space_of(step)?);
        // A folder that does not fit is refused, with the cause, when it is opened.
        let fits = |run: &Run| {
            let has_original = run.trials.first().is_some_and(|first| first.schedule.is_original());
            khumbu_store::difference(&run.graph, graph).is_none()
                && run.provenance.subject == setup.options.about
                && has_original == step.has_original()
        };
        let stored = setup.options.out.as_deref().and_then(|folder| khumbu_store::load_run(folder).ok()).filter(fits);
        // A capture that failed would cost the application a step, so replay must have passed a tuning first.
        let is_free = |choice: usize| step.is_equivalent(choice) && Some(choice) != graph.replay_choice();
        let equivalent = (0..graph.choices().len()).map(is_free).collect();
        let verified = Verified::new(graph, equivalent, &baseline.schedule, stored.as_ref());
        if let Some(run) = stored {
            provenance::warn(&run, &setup.hardware);
            let has_ended = run.summary.as_ref().is_some_and(|summary| summary.stop != StopReason::Interrupted);
            let has_moved = provenance::moved(&run, &setup.hardware).is_some();
            let spent = run.provenance.options.get(BUDGET).and_then(|steps| steps.parse().ok());
            if has_ended && !has_moved && spent >= Some(limit) && verified.allows(winner(&run)) {
                provenance::warn_of_other_buffers(&run.provenance, &setup.buffers);
                return Ok(Break(run));
            }
        }

        setup.options.notes.insert(BUDGET.into(), limit.to_string());
        setup.options.resume = true;
        let mut problem = setup.problem(verified.restrict(space), baseline)?;
        problem.freedom = verified.freedom();
        if setup.searches_for_speed() && setup.options.from.is_none() {
            problem.guesses = problem.baseline.iter().flat_map(|baseline| first_guesses(graph, baseline)).collect();
        }

        let longer = limit / BUDGET_FOR_A_LONGER_SERIES;
        // Steps that can run together gain far more by that, and are timed in batches anyway.
        let runs_ahead =
            graph.spec().run_ahead && graph.spec().time_tiling.is_none() && limit >= BUDGET_FOR_A_SERIES_AHEAD;
        let series = if runs_ahead { (SERIES_AHEAD.0 + longer).min(SERIES_AHEAD.1) } else { 1 };
        // The work that an original step leaves on a GPU is awaited only at the end of a sample.
        let is_fixed = runs_ahead || step.gpu().is_some() && step.has_original();
        let mut budget = setup.budget(&problem.run, entered);
        budget.steps = Some(Steps::new(limit, series, &problem.run));
        let budget = Rc::new(budget);
        Ok(Continue(Self {
            tuning: protocol::start(setup, problem, Rc::clone(&budget), (effort(limit / series), false)),
            request: None,
            budget,
            verified,
            tests: 0,
            is_testing: false,
            holds_back: true,
            slow_series: if is_fixed { series } else { (1 + longer).min(LONGEST_SERIES) },
            meeting: f64::INFINITY,
        }))
    }

    pub fn steps(&self) -> &Steps {
        self.budget.steps.as_ref().expect("a time loop has a budget of steps")
    }

    /// Notes the share of a step that the ranks have taken to meet around a sample.
    pub fn note_meeting(&mut self, share: f64) {
        self.meeting = self.meeting.min(share);
        if self.meeting > SLOW_MEETING && self.steps().taken() > FIRST_MEETINGS {
            self.steps().series.set(self.slow_series);
        }
    }

    /// Hands the protocol its `answer`, if the steps so far have given one, and goes on up to a request that needs a step.
    /// There is no `step` once the application has ended.
    pub fn decide(&mut self, step: Option<&Step>, mut answer: Option<Answer>) -> Result<Decision, Error> {
        loop {
            let (request, schedule) = match self.request.take().filter(|_| answer.is_none()) {
                Some(waiting) => waiting,
                None => match self.tuning.resume(answer.take()) {
                    Continue(request) => {
                        self.tests = 0;
                        request
                    }
                    Break(ended) => {
                        let untuned =
                            step.and_then(guard::mistake).map(|cause| format!("the job went on untuned: {cause}"));
                        return Ok(Decision::Settle(ended.close(|_| Vec::from_iter(untuned))?.map(Box::new)));
                    }
                },
            };
            match step.map_or(Break(Err(Halt::Interrupted)), |step| self.order_for(step, request, &schedule)) {
                Break(known) => answer = Some(known),
                Continue(order) => {
                    // Loading is also what makes the next step test a schedule.
                    let is_loaded = step.is_some_and(|step| *step.schedule() == schedule);
                    let must_load = !is_loaded || self.is_testing && self.tests == 0;
                    let load = must_load.then(|| schedule.clone());
                    self.request = Some((request, schedule));
                    return Ok(Decision::Step(load, order));
                }
            }
        }
    }

    /// What the next step must do for a request, or the answer if that needs no step.
    fn order_for(&mut self, step: &Step, request: Request, schedule: &Candidate) -> ControlFlow<Answer, Order> {
        let (verdict, together) = (guard::verdict(step, schedule), step.graph().steps_together(&schedule.choices));
        self.is_testing = verdict.is_none();
        self.holds_back &= !self.is_testing || self.tests < MOST_TESTS.min(self.steps().left());
        let refuse = |fault: &str| Break(Ok(Err(fault.into())));
        let (order, length) = match (verdict, request) {
            // The trials so far are kept for the job that has mended the mistake.
            (Some(Err(_)), _) if guard::mistake(step).is_some() => return Break(Err(Halt::Interrupted)),
            (Some(Err(fault)), _) => return refuse(&fault),
            _ if !self.verified.allows(schedule) => {
                return refuse("its choices were neither verified nor declared equivalent");
            }
            _ if together > 1 && !self.holds_back => {
                return refuse("the time loop does not launch enough steps in a row");
            }
            (None, _) => (Order::Check, 1),
            (_, Request::Admit) => return Break(Ok(Ok(Reply::default()))),
            (_, Request::Profile) if together > 1 => return Break(Ok(Ok(Reply::default()))),
            // A job's first step fills caches and connects ranks.
            _ if self.steps().taken() == 0 && self.steps().left() >= BUDGET_FOR_A_WARM_UP => (Order::Check, 1),
            (_, Request::Profile) => (Order::Profile, 1),
            (_, Request::Sample) => {
                (Order::Time(self.steps().in_a_sample(together)), self.steps().in_a_sample(together))
            }
        };
        if length <= self.steps().left() { Continue(order) } else { Break(Err(Halt::OutOfSteps)) }
    }
}

/// The graph's first guess, and the same without holding steps back, for a loop that does not let them be.
fn first_guesses(graph: &Graph, baseline: &Candidate) -> Vec<Candidate> {
    let Some(guess) = graph.first_guess(&baseline.choices) else { return Vec::new() };
    let mut one_at_a_time = guess.clone();
    one_at_a_time.choices = graph.one_at_a_time(&guess.choices);
    vec![guess.into(), one_at_a_time.into()]
}

/// How much sampling a budget of that many `samples` affords. Steps are counted, so time sets no limit.
fn effort(samples: usize) -> Effort {
    let mut effort = Effort::COSTLY;
    effort.samples = match samples {
        ..200 => (1, 2),
        200..1000 => (2, 3),
        _ => (2, 6),
    };
    (effort.trial_time, effort.race_time) = (Duration::MAX, Duration::MAX);
    effort.rounds = (FIRST_ROUNDS, FIRST_ROUNDS);
    effort
}
