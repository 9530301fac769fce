//! The driver that tunes inside an application's own time loop: each measurement is made of the application's next steps.
//! All ranks take them here, on the orders of rank 0's `dispatcher`.

use std::ops::ControlFlow::{Break, Continue};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use khumbu_bell::process::Maker;
use khumbu_core::{Candidate, Profile, Run};
use khumbu_runtime::{Coordinator, DefaultFloats, Error, Fault, Step, guard, stopwatch};

use super::budget::Clock;
use super::crash::catch_crashes;
use super::dispatcher::{Decision, Dispatcher};
use super::orders::Order;
use super::requests::{Answer, Halt, Reply};
use super::setup::{Setup, winner};
use super::watchdog::{self, Watchdog};
use crate::messages::say;

/// In place of its time, a rank reports these if it was asked to stop, or if a step failed. Both outdo
/// any real time, so that the ranks learn all they need from one maximum.
const STOPPED: f64 = f64::MAX;
const FAILED: f64 = f64::INFINITY;

/// The steps so far of the order in hand. The ranks meet only before the first and after the last.
#[derive(Default)]
struct Series {
    taken: usize,
    /// This rank's seconds for each whole step. One that ends early does less than the others, so its time says nothing.
    seconds: Vec<f64>,
    profiles: Vec<Profile>,
    failure: Option<Fault>,
    /// The seconds that the ranks have taken to meet.
    meeting: f64,
    /// [`Step::seconds_finishing`] after the latest step.
    finishing: f64,
}

/// A tuning that takes its samples from an application's own steps. See [`Tuner::online`](crate::Tuner::online).
///
/// If it is dropped before it has settled, the trials so far are saved for the next job.
pub struct Online {
    ranks: Rc<dyn Coordinator>,
    dispatcher: Option<Box<Dispatcher>>,
    /// What the next step is for.
    next: Order,
    series: Series,
    /// The schedule that the application had before, and gets back if the tuning has no result.
    before: Candidate,
    stop: Arc<AtomicBool>,
    clock: Clock,
    /// The watchdog, and what it says of the loaded schedule.
    watchdog: Option<(Watchdog, Arc<str>)>,
    record: Option<Run>,
    maker: Maker,
}

impl Online {
    pub(crate) fn start(step: &mut Step, setup: Setup, budget: usize) -> Result<Self, Error> {
        let entered = setup.clock.seconds();
        let setup = setup.for_step(step)?;
        catch_crashes();
        guard::begin(step, setup.options.tolerance, true)?;
        let mut online = Self {
            ranks: khumbu_runtime::ranks(step),
            dispatcher: None,
            next: Order::Done,
            series: Series::default(),
            before: step.schedule().clone(),
            stop: Arc::clone(&setup.stop),
            clock: setup.clock.clone(),
            watchdog: setup.options.timeout.map(|timeout| (Watchdog::start(step, timeout), "".into())),
            record: None,
            maker: Maker::here(),
        };
        let decision = (step.rank() == 0).then(|| match Dispatcher::start(step, setup, budget, entered)? {
            Continue(dispatcher) => online.dispatcher.insert(Box::new(dispatcher)).decide(Some(step), None),
            Break(stored) => Ok(Decision::Settle(Some(Box::new(stored)))),
        });
        step.watch_streams();
        online.follow(step, decision).map(|()| online)
    }

    /// Collective: makes rank 0's decision everyone's, and loads its schedule.
    fn follow(&mut self, step: &mut Step, decision: Option<Result<Decision, Error>>) -> Result<(), Error> {
        let mut orders = decision.map(|decision| self.orders_for(step, decision)).unwrap_or_default().into_iter();
        self.next = Order::Done;
        loop {
            match Order::share(orders.next().as_ref(), &*self.ranks)? {
                Order::Load(named) => {
                    self.watchdog.iter_mut().for_each(|(_, loaded)| *loaded = watchdog::under(&named));
                    guard::load(step, &step.graph().resolve(&named)?)?;
                }
                order => break self.next = order,
            }
        }
        self.watchdog.take_if(|_| matches!(self.next, Order::Done));
        self.dispatcher.iter().for_each(|dispatcher| dispatcher.budget.hold(false));
        Ok(())
    }

    fn orders_for(&mut self, step: &Step, decision: Result<Decision, Error>) -> Vec<Order> {
        let (schedule, order) = match decision {
            Ok(Decision::Step(schedule, order)) => (schedule, order),
            ended => {
                let order = ended.as_ref().map_or_else(Order::failed, |_| Order::Done);
                if let Ok(Decision::Settle(Some(run))) = ended {
                    self.record = Some(*run);
                }
                self.dispatcher = None;
                let last = self.record.as_ref().map_or(&self.before, winner);
                (Some(last.clone()).filter(|last| last != step.schedule()), order)
            }
        };
        schedule.map(|schedule| Order::Load(step.graph().name(&schedule))).into_iter().chain([order]).collect()
    }

    /// Collective: runs exactly one step. Until the tuning has settled, the ranks also meet between
    /// steps. From then on this is [`Step::run`], with the winner loaded.
    ///
    /// # Errors
    /// As [`Step::run`], or if the run folder cannot be written.
    ///
    /// # Panics
    /// If `step` is not the one that the tuning began with.
    #[inline]
    pub fn step(&mut self, step: &mut Step) -> Result<(), Error> {
        if self.is_settled() { step.run() } else { self.obey(step, false) }
    }

    /// Collective: as [`Online::step`], for a program that [runs ahead](crate::Program::run_ahead). Until the tuning has
    /// settled, it finishes the steps whenever it has a sample. From then on this is [`Step::launch`].
    ///
    /// # Errors
    /// As [`Step::launch`], or if the run folder cannot be written.
    ///
    /// # Panics
    /// As [`Online::step`].
    #[inline]
    pub fn launch(&mut self, step: &mut Step) -> Result<(), Error> {
        if self.is_settled() { step.launch() } else { step.check_can_launch().and_then(|()| self.obey(step, true)) }
    }

    /// Takes one step for the order in hand, and if that is its last, gets the next order.
    fn obey(&mut self, step: &mut Step, launches: bool) -> Result<(), Error> {
        let _floats = DefaultFloats::enter();
        assert!(Rc::ptr_eq(&self.ranks, &khumbu_runtime::ranks(step)), "this tuning is of another step");
        if let Some(dispatcher) = &mut self.dispatcher {
            dispatcher.budget.hold(true);
            dispatcher.holds_back &= launches;
        }
        let (watchdog, length) = (self.watchdog.take(), if let Order::Time(steps) = self.next { steps } else { 1 });
        let mut work = || {
            let stepped = self.take_step(step, launches, length)?;
            Ok::<_, Error>((stepped, (self.series.taken == length).then(|| self.conclude(launches)).transpose()?))
        };
        let worked = match &watchdog {
            Some((watchdog, loaded)) => watchdog.watch(loaded, work),
            None => work(),
        };
        self.watchdog = watchdog;

        let (stepped, concluded) = worked?;
        let Some((fault, answer)) = concluded else {
            self.dispatcher.iter().for_each(|dispatcher| dispatcher.budget.hold(false));
            return stepped;
        };
        let decision = self.dispatcher.as_mut().map(|dispatcher| dispatcher.decide(Some(step), answer));
        fault.map_or(stepped, |fault| Err(Error::Failed(fault))).and(self.follow(step, decision))
    }

    /// Takes one of an order's `length` steps. The inner result is how the step ended for the application.
    fn take_step(&mut self, step: &mut Step, launches: bool, length: usize) -> Result<Result<(), Error>, Error> {
        let (series, is_timed, mut start) =
            (&mut self.series, matches!(self.next, Order::Time(_)), self.clock.seconds());
        if is_timed && series.taken == 0 {
            stopwatch::meet(step)?;
            series.meeting = self.clock.seconds() - start;
            start += series.meeting;
        } else if let Some(seconds) = series.seconds.last_mut() {
            // The application may have finished the steps so far, and with that run those that were held back.
            *seconds += step.seconds_finishing() - series.finishing;
        }
        series.taken += 1;
        let mut stepped = match self.next {
            Order::Profile => {
                stopwatch::profile(step)?.map(|profiled| series.profiles = profiled.1).map_err(Error::Failed)
            }
            _ if launches => step.launch(),
            _ => step.run(),
        };
        if is_timed && series.taken == length {
            stepped = stepped.and(step.finish());
        }
        let (seconds, is_whole) = ((self.clock.seconds() - start).max(f64::MIN_POSITIVE), !step.ended_early());
        series.seconds.extend(is_whole.then_some(seconds));
        series.finishing = step.seconds_finishing();
        series.failure = series.failure.take().or(stepped.as_ref().err().map(Error::to_string));
        if let Some(dispatcher) = &mut self.dispatcher {
            dispatcher.tests += usize::from(dispatcher.is_testing && is_whole);
            dispatcher.steps().count(if dispatcher.is_testing { 0.0 } else { seconds });
        }
        Ok(stepped)
    }

    /// Collective: ends the order in hand. Returns why its steps failed on any rank, and the answer to the protocol's request
    /// unless that needs more steps.
    fn conclude(&mut self, launches: bool) -> Result<(Option<Fault>, Option<Answer>), Error> {
        let Series { seconds, profiles, failure, meeting, .. } = std::mem::take(&mut self.series);
        // The ranks enter the first step at different times. But the time of a launched step may fall into any later call.
        let counted = &seconds[usize::from(seconds.len() > 1 && !launches)..];
        let own = match failure {
            Some(_) => FAILED,
            None if self.stop.load(Relaxed) => STOPPED,
            None => counted.iter().sum::<f64>() / counted.len().max(1) as f64,
        };
        let start = self.clock.seconds();
        let slowest = self.ranks.max(own)?;
        if let (Some(dispatcher), Order::Time(_)) = (&mut self.dispatcher, &self.next) {
            dispatcher.note_meeting((meeting + self.clock.seconds() - start) / slowest);
        }
        let fault = if slowest == FAILED { self.ranks.first_complaint(failure)? } else { None };
        let answer = match (&self.next, &fault) {
            _ if slowest == STOPPED => Some(Err(Halt::Interrupted)),
            (Order::Check, _) => None,
            (_, Some(fault)) => Some(Ok(Err(fault.clone()))),
            _ => (slowest > 0.0).then(|| Ok(Ok(Reply::profiled((slowest, profiles))))),
        };
        Ok((fault.filter(|_| !matches!(self.next, Order::Profile)), answer))
    }

    /// Whether the tuning is over.
    #[inline]
    pub fn is_settled(&self) -> bool {
        matches!(self.next, Order::Done)
    }

    /// The trials and the verdict, once it has settled. Only rank 0 has them.
    pub fn record(&self) -> Option<&Run> {
        self.record.as_ref()
    }
}

impl Drop for Online {
    fn drop(&mut self) {
        let Some(mut dispatcher) = self.dispatcher.take() else { return };
        if self.maker.is_elsewhere() {
            // The run folder and its lock are the parent process's.
            return std::mem::forget(dispatcher);
        }
        let _floats = DefaultFloats::enter();
        if let Err(error) = dispatcher.decide(None, None) {
            say(format_args!("warning: the tuning's result could not be saved: {error}"));
        }
    }
}
