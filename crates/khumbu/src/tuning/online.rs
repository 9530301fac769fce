//! Tuning inside an application's own time loop: each measurement that the machine asks for is made
//! of the application's next steps.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use khumbu_core::{Run, Schedule};
use khumbu_runtime::{Coordinator, Error, Fault, Step, guard, stopwatch};

use super::lead::{Decision, Lead, Start};
use super::orders::{Order, Reply};
use super::setup::Setup;
use super::watchdog::{self, Watchdog};

/// In place of its time, a rank reports these if it was asked to stop, or if a step failed. Both outdo
/// any real time, so that the ranks learn all they need from one maximum.
const STOPPED: f64 = f64::MAX;
const FAILED: f64 = f64::INFINITY;

/// A sample of several steps, between which the ranks do not meet.
#[derive(Default)]
struct Series {
    /// This rank's seconds for each step so far.
    seconds: Vec<f64>,
    failure: Option<Fault>,
}

/// What came of an order, once all its steps have run.
struct Outcome {
    reply: Result<Reply, Fault>,
    /// Whether any rank has been asked to stop.
    is_stopped: bool,
}

/// How a step ended for the application, and the outcome of its order unless that needs more steps.
type Stepped = (Result<(), Error>, Option<Outcome>);

/// A tuning that takes its samples from an application's own steps. See [`Tuner::online`](crate::Tuner::online).
///
/// If it is dropped before it has settled, the trials so far are saved for the next job.
pub struct Online {
    ranks: Rc<dyn Coordinator>,
    lead: Option<Box<Lead>>,
    /// What the next step is for.
    next: Order,
    series: Series,
    /// The schedule that the application had before, and gets back if the tuning has no result.
    before: Schedule,
    stop: Arc<AtomicBool>,
    /// The watchdog, and what it says of the loaded schedule.
    watchdog: Option<(Watchdog, Arc<str>)>,
    record: Option<Run>,
}

impl Online {
    pub(crate) fn start(step: &mut Step, setup: Setup, budget: usize) -> Result<Self, Error> {
        let entered = Instant::now();
        let (ranks, setup) = (khumbu_runtime::ranks(step), setup.for_step(step)?);
        super::crash::catch_crashes();
        guard::begin(step, setup.options.tolerance, true)?;
        let watchdog = setup.options.timeout.map(|timeout| (Watchdog::start(step, timeout), "".into()));
        let (before, stop) = (step.schedule().clone(), Arc::clone(&setup.stop));
        let start = (ranks.rank() == 0).then(|| Lead::start(step, setup, budget, entered)).transpose();
        Order::share(Some(&start.as_ref().map_or_else(Order::failed, |_| Order::Done)), &*ranks)?;
        let start = start?;

        step.watch_streams();
        let mut online = Self {
            ranks,
            lead: None,
            next: Order::Done,
            series: Series::default(),
            before,
            stop,
            watchdog,
            record: None,
        };
        let decision = start.map(|start| match start {
            Start::Search(lead) => online.lead.insert(lead).decide(Some(step)),
            Start::Stored(run) => Ok(Decision::Settle(Some(run))),
        });
        online.follow(step, decision).map(|()| online)
    }

    /// Collective: makes rank 0's decision everyone's, and loads its schedule.
    fn follow(&mut self, step: &mut Step, decision: Option<Result<Decision, Error>>) -> Result<(), Error> {
        let mut orders = decision.map(|decision| self.orders_for(step, decision)).unwrap_or_default().into_iter();
        self.next = Order::Done;
        loop {
            let order = Order::share(orders.next().as_ref(), &*self.ranks);
            if matches!(order, Ok(Order::Done) | Err(_)) {
                self.lead = None;
                self.watchdog = None;
            }
            match order? {
                Order::Load(named) => {
                    if let Some((_, loaded)) = &mut self.watchdog {
                        *loaded = watchdog::under(&named);
                    }
                    guard::load(step, &step.graph().resolve(&named)?)?;
                }
                order => {
                    self.next = order;
                    break;
                }
            }
        }
        if let Some(lead) = &mut self.lead {
            lead.clock();
        }
        Ok(())
    }

    fn orders_for(&mut self, step: &Step, decision: Result<Decision, Error>) -> Vec<Order> {
        let (schedule, order) = match decision {
            Ok(Decision::Step(schedule, order)) => (schedule, order),
            Ok(Decision::Settle(run)) => {
                self.record = run.map(|run| *run);
                (Some(self.record.as_ref().map_or(&self.before, super::winner).clone()), Order::Done)
            }
            Err(error) => (Some(self.before.clone()), Order::failed(&error)),
        };
        let changed = schedule.filter(|schedule| schedule.fingerprint() != step.schedule().fingerprint());
        changed.map(|schedule| Order::Load(step.graph().name(&schedule))).into_iter().chain([order]).collect()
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
        if self.is_settled() { step.run() } else { self.sample(step, false) }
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
        if self.is_settled() { step.launch() } else { step.check_can_launch().and_then(|()| self.sample(step, true)) }
    }

    fn sample(&mut self, step: &mut Step, runs_ahead: bool) -> Result<(), Error> {
        let _floats = khumbu_runtime::DefaultFloats::enter();
        assert!(Rc::ptr_eq(&self.ranks, &khumbu_runtime::ranks(step)), "this tuning is of another step");
        if let Some(lead) = &mut self.lead {
            lead.entered = Instant::now();
        }
        let watchdog = self.watchdog.take();
        let mut run = || match self.next {
            Order::Time(steps @ 2..) => self.step_of_series(step, steps, runs_ahead),
            _ => self.single_step(step),
        };
        let ran = match &watchdog {
            Some((watchdog, loaded)) => watchdog.watch(loaded, run),
            None => run(),
        };
        self.watchdog = watchdog;

        let (stepped, outcome) = ran?;
        // A step that ends early does less than the others, so its time says nothing.
        self.lead.iter_mut().for_each(|lead| lead.is_untimed |= step.ended_early());
        let Some(Outcome { reply, is_stopped }) = outcome else {
            self.lead.iter_mut().for_each(|lead| lead.clock());
            return stepped;
        };
        let decision = self.lead.as_mut().map(|lead| {
            lead.is_abandoned |= is_stopped;
            lead.observe(reply).and_then(|()| lead.decide(Some(step)))
        });
        stepped.and(self.follow(step, decision))
    }

    /// Times or profiles one step, from a barrier.
    fn single_step(&mut self, step: &mut Step) -> Result<Stepped, Error> {
        let start = Instant::now();
        let reply = match self.next {
            Order::Profile => stopwatch::profile(step).map(Reply::profiled),
            _ => stopwatch::time(step, 1).map(Reply::timed),
        }?;
        if let Some(lead) = &mut self.lead {
            let seconds = reply.as_ref().map_or(0.0, |reply| reply.seconds);
            lead.meter.count(seconds, Some(start.elapsed().as_secs_f64() - seconds));
        }
        let is_stopped = self.ranks.max(u8::from(self.stop.load(Relaxed)).into())? > 0.0;
        let stepped = reply.as_ref().map(drop).map_err(|cause| Error::Failed(cause.clone()));
        Ok((stepped, Some(Outcome { reply, is_stopped })))
    }

    /// Runs one of `steps` that make up a sample. The first does not count, because the ranks enter it at
    /// different times after having met. Steps that run ahead all count, as the time of one may fall into any later call.
    fn step_of_series(&mut self, step: &mut Step, steps: usize, runs_ahead: bool) -> Result<Stepped, Error> {
        let start = Instant::now();
        let mut stepped = if runs_ahead { step.launch() } else { step.run() };
        if self.series.seconds.len() + 1 == steps {
            stepped = stepped.and(step.finish());
        }
        let seconds = start.elapsed().as_secs_f64();
        self.series.seconds.push(seconds);
        self.series.failure = self.series.failure.take().or(stepped.as_ref().err().map(Error::to_string));
        if let Some(lead) = &mut self.lead {
            lead.meter.count(seconds, None);
        }
        if self.series.seconds.len() < steps {
            return Ok((stepped, None));
        }

        let Series { seconds, failure } = std::mem::take(&mut self.series);
        let own = match failure {
            Some(_) => FAILED,
            None if self.stop.load(Relaxed) => STOPPED,
            None if runs_ahead => seconds.iter().sum::<f64>() / steps as f64,
            None => seconds[1..].iter().sum::<f64>() / (steps - 1) as f64,
        };
        let slowest = self.ranks.max(own)?;
        let fault = if slowest == FAILED { self.ranks.first_complaint(failure)? } else { None };
        let reply = Reply::timed(fault.map_or(Ok(slowest), Err));
        Ok((stepped, Some(Outcome { reply, is_stopped: slowest == STOPPED })))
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
        let Some(lead) = &mut self.lead else { return };
        let _floats = khumbu_runtime::DefaultFloats::enter();
        lead.is_abandoned = true;
        lead.entered = Instant::now();
        if let Err(error) = lead.decide(None) {
            crate::say(format_args!("warning: the tuning's result could not be saved: {error}"));
        }
    }
}
