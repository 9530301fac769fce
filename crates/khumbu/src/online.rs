//! Tuning inside an application's own time loop.
//!
//! On rank 0 the usual tuning loop runs on a thread of its own, and each sample that it asks for is
//! the application's next step. The two take turns, so the search never disturbs a timed step.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use khumbu_core::{Graph, Profile, Run, Schedule, Space, StopReason};
use khumbu_runtime::{Coordinator, Error, Fault, Step, stopwatch};
use khumbu_search::{Effort, Evaluator, Failure};

use crate::options::Options;
use crate::orders::{Order, Reply};
use crate::verified::Verified;
use crate::watchdog::{self, Watchdog};

/// The first steps of a job fill caches and connect ranks, and are not counted as samples.
const WARM_UP: usize = 3;
/// The race leaves these for profiles of the baseline and the winner.
const LAST_STEPS: usize = 2;

/// A step's outcome, and all the seconds that it held the application.
type Answer = (Result<Reply, Fault>, f64);

/// How much of a budget of steps is spent.
pub(crate) struct Meter {
    budget: usize,
    /// Steps that earlier jobs took.
    earlier: usize,
    taken: Cell<usize>,
    started: Instant,
    /// The seconds since then that were the application's own.
    outside: Cell<f64>,
    /// Whether the application has ended.
    abandoned: Cell<bool>,
}

impl Meter {
    /// The steps that are kept for the race.
    fn reserve(&self) -> usize {
        (self.budget * 7 / 20).clamp(20, 500).min(self.budget / 2)
    }

    /// The share of the search's steps that is spent.
    pub fn searched(&self) -> f64 {
        (self.earlier + self.taken.get()) as f64 / (self.budget - self.reserve()) as f64
    }

    fn left(&self) -> usize {
        (self.budget - self.earlier.min(self.budget - self.reserve())).saturating_sub(self.taken.get())
    }

    /// Whether no more samples may be taken.
    pub fn is_spent(&self) -> bool {
        self.left() <= LAST_STEPS
    }

    /// Notes from which step on this job is ahead of one that ran only the baseline. A job that
    /// ended during the race leaves the race to the next.
    pub fn conclude(&self, run: &mut Run) {
        let Some(summary) = &mut run.summary else { return };
        if self.abandoned.get() {
            summary.stop = StopReason::Interrupted;
        } else {
            summary.unfinished_race.clear();
        }
        let cost = self.started.elapsed().as_secs_f64() - self.outside.get();
        let excess = cost - self.taken.get() as f64 * summary.best_seconds;
        let won = summary.verdict.as_ref().filter(|verdict| verdict.significant);
        summary.break_even =
            won.map(|won| (excess / (won.baseline_seconds - summary.best_seconds)).ceil().max(1.0) as u64);
    }
}

/// The application's steps, as the tuning loop sees them.
struct Steps<'a> {
    graph: &'a Graph,
    meter: &'a Meter,
    verified: &'a Verified,
    orders: &'a Sender<Order>,
    answers: Receiver<Answer>,
    loaded: Option<u64>,
}

impl Steps<'_> {
    fn take(&mut self, schedule: &Schedule, order: Order) -> Result<Reply, Failure> {
        let changed = self.loaded.replace(schedule.fingerprint()) != self.loaded;
        let (load, asked) = (changed.then(|| Order::Load(self.graph.name(schedule))), Instant::now());
        load.into_iter().chain([order]).for_each(|order| drop(self.orders.send(order)));
        let Ok((reply, held)) = self.answers.recv() else {
            self.meter.abandoned.set(true);
            return Err(Failure::Interrupted);
        };
        self.meter.taken.update(|taken| taken + 1);
        self.meter.outside.update(|outside| outside + asked.elapsed().as_secs_f64() - held);
        reply.map_err(Failure::Trial)
    }
}

impl Evaluator for Steps<'_> {
    fn effort(&self) -> Effort {
        let mut effort = Effort::COSTLY;
        // A verdict takes up to eight rounds, so a short race has few finalists.
        effort.finalists = (self.meter.reserve().saturating_sub(WARM_UP + LAST_STEPS) / 10).clamp(2, 6) - 1;
        let rounds = (self.meter.reserve() / (1 + effort.finalists.min(3))).max(12);
        effort.samples = if self.meter.budget < 1000 { (1, 2) } else { (2, 6) };
        (effort.trial_time, effort.rounds) = (Duration::MAX, (rounds, rounds));
        effort
    }

    fn checks_results(&self) -> bool {
        false
    }

    fn admit(&mut self, schedule: &Schedule) -> Result<(), Failure> {
        if !self.verified.allows(schedule) {
            return Err(Failure::Trial("its choices were neither verified nor declared equivalent".into()));
        }
        while self.meter.taken.get() < WARM_UP.min(self.meter.budget / 8) && !self.meter.abandoned.get() {
            self.take(schedule, Order::Time(1))?;
        }
        Ok(())
    }

    fn sample(&mut self, schedule: &Schedule) -> Result<f64, Failure> {
        if self.meter.is_spent() {
            return Err(Failure::Interrupted);
        }
        Ok(self.take(schedule, Order::Time(1))?.seconds)
    }

    fn profile(&mut self, schedule: &Schedule) -> Result<Vec<Profile>, Failure> {
        match (self.meter.left() > 0).then(|| self.take(schedule, Order::Profile)) {
            None | Some(Err(Failure::Interrupted)) => Ok(Vec::new()),
            Some(reply) => Ok(reply?.profiles),
        }
    }
}

/// What the tuning loop needs to know of the program.
struct Search {
    options: Options,
    budget: usize,
    space: Space,
    baseline: (Schedule, String),
    /// For each choice, whether its values are declared equivalent.
    equivalent: Vec<bool>,
}

impl Search {
    fn run(self, orders: &Sender<Order>, answers: Receiver<Answer>) -> Result<Run, Error> {
        let Self { mut options, budget, space, baseline, equivalent } = self;
        let graph = khumbu_core::Process::graph(&space).clone();
        let stored = options.out.as_deref().and_then(|folder| khumbu_store::load_run(folder).ok());
        let stored =
            stored.filter(|run| run.graph.difference(&graph).is_none() && run.provenance.subject == options.subject);
        let then = stored.as_ref().and_then(|run| run.provenance.options.get("steps")?.parse::<usize>().ok());
        let verified = Verified::new(equivalent, &baseline.0, stored.as_ref());
        if let Some(run) = &stored {
            crate::provenance::warn(run, &options.hardware);
            let ended = run.summary.as_ref().is_some_and(|summary| summary.stop != StopReason::Interrupted);
            if ended && then.is_some_and(|then| then >= budget) && verified.allows(crate::tuner::winner(run)) {
                return Ok(run.clone());
            }
        }
        let times = stored.iter().flat_map(|run| &run.trials).filter_map(|trial| trial.outcome.as_ref().ok());
        let racing = stored.iter().flat_map(|run| &run.summary).flat_map(|summary| &summary.unfinished_race);
        let earlier = match racing.take(1).any(|baseline| !baseline.1.is_empty()) && then == Some(budget) {
            true => budget,
            false => times.filter(|time| time.unchecked).map(|time| time.samples).sum(),
        };
        let meter = Meter {
            budget,
            earlier,
            taken: Cell::new(0),
            started: Instant::now(),
            outside: Cell::new(0.0),
            abandoned: Cell::new(false),
        };
        options.notes.insert("steps".into(), budget.to_string());
        options.resume = true;
        options.search(
            verified.restrict(space),
            baseline,
            &mut Steps { graph: &graph, meter: &meter, verified: &verified, orders, answers, loaded: None },
            Some(&meter),
        )
    }
}

/// Rank 0's side of the tuning loop.
struct Lead {
    orders: Receiver<Order>,
    answers: Sender<Answer>,
    thread: JoinHandle<Option<Run>>,
}

impl Lead {
    fn start(step: &Step, options: Options, budget: usize) -> Result<Self, Error> {
        if !(10..=u32::MAX as usize).contains(&budget) {
            return Err(Error::Input(format!(
                "a budget of {budget} steps cannot be used; give 10 or more, and best 100 or more"
            )));
        }
        let (space, baseline) = options.space_of(step)?;
        let equivalent =
            (0..step.graph().choices().len()).map(|choice| khumbu_runtime::equivalent(step, choice)).collect();
        let ((send, orders), (answers, receive)) = (channel(), channel());
        let search = move || {
            let run = Search { options, budget, space, baseline, equivalent }.run(&send, receive);
            let last = match &run {
                Ok(run) => vec![Order::Load(run.graph.name(crate::tuner::winner(run))), Order::Done],
                Err(error) => vec![Order::failed(error)],
            };
            last.into_iter().for_each(|order| drop(send.send(order)));
            run.ok()
        };
        let thread = std::thread::Builder::new().name("khumbu-search".into()).stack_size(8 << 20).spawn(search);
        Ok(Self {
            orders,
            answers,
            thread: thread.map_err(|cause| Error::Failed(format!("cannot start the search: {cause}")))?,
        })
    }

    /// Ends the loop, which saves what it has.
    fn end(self) -> Option<Run> {
        drop((self.orders, self.answers));
        self.thread.join().ok()?
    }
}

/// A tuning that takes its samples from an application's own steps. See [`Tuner::online`](crate::Tuner::online).
///
/// If it is dropped before it has settled, the trials so far are saved for the next job.
pub struct Online {
    ranks: Rc<dyn Coordinator>,
    lead: Option<Lead>,
    /// What the next step is for.
    next: Order,
    watchdog: Option<(Watchdog, Arc<str>)>,
    record: Option<Run>,
}

impl Online {
    pub(crate) fn start(step: &mut Step, options: Options, budget: usize) -> Result<Self, Error> {
        let ranks = khumbu_runtime::ranks(step);
        let watchdog = options.timeout.map(|timeout| (Watchdog::start(step, timeout), "".into()));
        let lead = (ranks.rank() == 0).then(|| Lead::start(step, options, budget)).transpose();
        let mut online = Self { lead: ranks.agree(lead)?, ranks, next: Order::Done, watchdog, record: None };
        online.advance(step).map(|()| online)
    }

    /// Learns what the next step is for, and loads its schedule.
    fn advance(&mut self, step: &mut Step) -> Result<(), Error> {
        self.next = Order::Done;
        let lost = |_| Order::Failed(false, "the search panicked".into());
        loop {
            let own = self.lead.as_ref().map(|lead| lead.orders.recv().unwrap_or_else(lost));
            match Order::share(own.as_ref(), &*self.ranks)? {
                Order::Load(named) => {
                    self.watchdog.iter_mut().for_each(|watched| watched.1 = watchdog::under(&named));
                    step.load(&step.graph().resolve(&named)?)?;
                }
                Order::Done => {
                    (self.record, self.watchdog) = (self.lead.take().and_then(Lead::end), None);
                    return Ok(());
                }
                order => {
                    self.next = order;
                    return Ok(());
                }
            }
        }
    }

    /// Collective: runs exactly one step. Until the tuning has settled, the ranks also meet before
    /// and after it. From then on this is [`Step::run`], with the winner loaded.
    ///
    /// # Errors
    /// As [`Step::run`], or if the run folder cannot be written.
    ///
    /// # Panics
    /// If `step` is not the one that the tuning began with.
    #[inline]
    pub fn step(&mut self, step: &mut Step) -> Result<(), Error> {
        if self.is_settled() { step.run() } else { self.sample(step) }
    }

    fn sample(&mut self, step: &mut Step) -> Result<(), Error> {
        assert!(Rc::ptr_eq(&self.ranks, &khumbu_runtime::ranks(step)), "this tuning is of another step");
        let start = Instant::now();
        let mut run = || match self.next {
            Order::Profile => stopwatch::profile(step).map(Reply::profiled),
            _ => stopwatch::time(step, 1).map(Reply::timed),
        };
        let reply = match &self.watchdog {
            Some((watchdog, what)) => watchdog.watch(what, run),
            None => run(),
        }?;
        let outcome = reply.as_ref().map(drop).map_err(|cause| Error::Failed(cause.clone()));
        if let Some(lead) = &self.lead {
            drop(lead.answers.send((reply, start.elapsed().as_secs_f64())));
        }
        outcome.and(self.advance(step))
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
        self.lead.take().map(Lead::end);
    }
}
