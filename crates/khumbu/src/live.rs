//! Measuring a program on all its ranks, from a state that is reset.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use khumbu_core::{Profile, Schedule};
use khumbu_runtime::{Bench, Coordinator, Error, Fault, Step};
use khumbu_search::{Effort, Evaluator, Failure};

use crate::orders::{Order, Reply};
use crate::watchdog::{self, Watchdog};

/// Short steps are run in batches of about this many seconds, so that the clock and the barrier vanish.
const BATCH: f64 = 5e-4;
/// A step longer than this many seconds warms itself up.
const LONG_STEP: f64 = 0.02;
const PROFILED_STEPS: usize = 5;

pub(crate) struct Live<'a> {
    bench: Bench<'a>,
    ranks: Rc<dyn Coordinator>,
    watchdog: Watchdog,
    /// What the watchdog says of the loaded schedule.
    loaded: Arc<str>,
    /// Each schedule's rough seconds a step, by fingerprint.
    paces: HashMap<u64, f64>,
    current: Option<u64>,
    has_baseline: bool,
    stop: Arc<AtomicBool>,
}

impl<'a> Live<'a> {
    pub fn new(
        step: &'a mut Step,
        tolerance: Option<f64>,
        timeout: Duration,
        stop: Arc<AtomicBool>,
    ) -> Result<Self, Error> {
        let (ranks, watchdog) = (khumbu_runtime::ranks(step), Watchdog::start(step, timeout));
        let bench = Bench::new(step, tolerance)?;
        Ok(Self {
            bench,
            ranks,
            watchdog,
            loaded: "before the first schedule".into(),
            paces: HashMap::new(),
            current: None,
            has_baseline: false,
            stop,
        })
    }

    fn obey(&mut self, order: &Order) -> Result<Result<Reply, Fault>, Error> {
        let Self { bench, watchdog, loaded, .. } = self;
        if let Order::Load(named) = order {
            *loaded = watchdog::under(named);
        }
        watchdog.watch(loaded, || match order {
            Order::Load(named) => {
                let schedule = bench.step().graph().resolve(named)?;
                bench.step().load(&schedule).map(|()| Ok(Reply::default()))
            }
            Order::Check => Ok(bench.check()?.map(|()| Reply::default())),
            Order::Time(steps) => bench.time(*steps).map(Reply::timed),
            Order::Profile => bench.profile().map(Reply::profiled),
            Order::Done | Order::Failed(..) => Ok(Ok(Reply::default())),
        })
    }

    /// What every rank but 0 does.
    pub fn follow(&mut self) -> Result<(), Error> {
        loop {
            match Order::share(None, &*self.ranks)? {
                Order::Done => return Ok(()),
                order => drop(self.obey(&order)?),
            }
        }
    }

    /// Returns the program to the state that it came in.
    pub fn reset(mut self) -> Result<(), Error> {
        self.bench.reset()
    }

    fn command(&mut self, order: &Order) -> Result<Reply, Failure> {
        if matches!(order, Order::Check | Order::Time(_) | Order::Profile) && self.stop.load(Relaxed) {
            return Err(Failure::Interrupted);
        }
        let sent = self.watchdog.watch(&self.loaded, || Order::share(Some(order), &*self.ranks));
        sent.and_then(|order| self.obey(&order))
            .map_err(|error| Failure::Fatal(error.to_string()))?
            .map_err(Failure::Trial)
    }

    /// Releases the other ranks, with the winner loaded or with the error.
    pub fn dismiss(&mut self, outcome: Result<&Schedule, &Error>) -> Result<(), Error> {
        let last = match outcome {
            Ok(best) => self.load(best).and_then(|_| self.command(&Order::Done)),
            Err(error) => self.command(&Order::failed(error)),
        };
        outcome.map_err(Error::clone).and(last.map(drop).map_err(|failure| Error::Failed(failure.to_string())))
    }

    /// Returns whether another schedule was loaded before.
    fn load(&mut self, schedule: &Schedule) -> Result<bool, Failure> {
        let changed = self.current.replace(schedule.fingerprint()) != self.current;
        if changed {
            let named = self.bench.step().graph().name(schedule);
            self.command(&Order::Load(named))?;
        }
        Ok(changed)
    }

    /// Loads and warms up a schedule, and returns the steps in a batch of it.
    fn ready(&mut self, schedule: &Schedule) -> Result<usize, Failure> {
        let steps = |seconds: f64, pace: f64| (seconds / pace).ceil() as usize;
        let (changed, print) = (self.load(schedule)?, schedule.fingerprint());
        if let Some(&pace) = self.paces.get(&print) {
            if changed && pace < LONG_STEP {
                self.command(&Order::Time(steps(BATCH / 2.0, pace).max(2)))?;
            }
            return Ok(steps(BATCH, pace));
        }
        let mut pace = self.command(&Order::Time(1))?.seconds;
        for _ in 0..if pace < LONG_STEP { 2 } else { 0 } {
            pace = self.command(&Order::Time(steps(BATCH / 2.0, pace)))?.seconds;
        }
        self.paces.insert(print, pace);
        Ok(steps(BATCH, pace))
    }
}

impl Evaluator for Live<'_> {
    fn effort(&self) -> Effort {
        Effort::CHEAP
    }

    fn admit(&mut self, schedule: &Schedule) -> Result<(), Failure> {
        self.load(schedule)?;
        match (self.command(&Order::Check), std::mem::replace(&mut self.has_baseline, true)) {
            (Err(Failure::Trial(cause)), false) => {
                Err(Failure::Fatal(format!("the baseline failed, so no result can be checked: {cause}")))
            }
            (checked, _) => checked.map(drop),
        }
    }

    fn sample(&mut self, schedule: &Schedule) -> Result<f64, Failure> {
        let steps = self.ready(schedule)?;
        Ok(self.command(&Order::Time(steps))?.seconds)
    }

    /// The step of median length among a few.
    fn profile(&mut self, schedule: &Schedule) -> Result<Vec<Profile>, Failure> {
        self.ready(schedule)?;
        let count = if self.paces[&schedule.fingerprint()] < LONG_STEP { PROFILED_STEPS } else { 1 };
        let mut replies = (0..count).map(|_| self.command(&Order::Profile)).collect::<Result<Vec<_>, _>>()?;
        replies.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        Ok(replies.swap_remove(count / 2).profiles)
    }
}
