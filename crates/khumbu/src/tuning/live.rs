//! Measuring a program on all its ranks, from a state that is reset.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use khumbu_core::Candidate;
use khumbu_runtime::{Bench, Coordinator, Error, Fault, Step};
use khumbu_search::Failure;

use super::orders::Order;
use super::requests::{Reply, Request};
use super::watchdog::{self, Watchdog};

/// Short steps are run in batches of about this many seconds, so that the clock and the barrier vanish.
const BATCH: f64 = 5e-4;
/// On a slow network the ranks leave a barrier at different times, which would count against schedules with
/// little slack. So a batch also lasts this many times as long as all the collectives around it.
const BATCH_TO_MEETING: f64 = 10.0;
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
    /// The least time that the collectives around a batch have taken.
    meeting: Option<f64>,
    /// The first schedule that was checked, whose results the others must match.
    baseline: Option<Candidate>,
    stop: Arc<AtomicBool>,
    /// Whether any rank has been asked to stop.
    is_stopped: bool,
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
            meeting: None,
            baseline: None,
            stop,
            is_stopped: false,
        })
    }

    fn obey(&mut self, order: &Order) -> Result<Result<Reply, Fault>, Error> {
        let Self { bench, watchdog, loaded, ranks, stop, is_stopped, .. } = self;
        if let Order::Load(named) = order {
            *loaded = watchdog::under(named);
        }
        let reply = watchdog.watch(loaded, || match order {
            Order::Load(named) => {
                let schedule = bench.step().graph().resolve(named)?;
                bench.step().load(&schedule).map(|()| Ok(Reply::default()))
            }
            Order::Check => Ok(bench.check()?.map(|()| Reply::default())),
            Order::Time(steps) => Ok(bench.time(*steps)?.map(Reply::timed)),
            Order::Profile => Ok(bench.profile()?.map(Reply::profiled)),
            Order::Done | Order::Failed(..) => Ok(Ok(Reply::default())),
        })?;
        // A batch system may signal any one of the ranks.
        if order.runs_steps() {
            *is_stopped = watchdog.watch(loaded, || ranks.max(u8::from(stop.load(Relaxed)).into()))? > 0.0;
        }
        Ok(reply)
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

    /// As [`Bench::close`].
    pub fn close(self, before: &Candidate, has_winner: bool) -> Result<(), Error> {
        self.bench.close(before, has_winner)
    }

    fn command(&mut self, order: &Order) -> Result<Reply, Failure> {
        if order.runs_steps() && (self.is_stopped || self.stop.load(Relaxed)) {
            return Err(Failure::Interrupted);
        }
        let sent = self.watchdog.watch(&self.loaded, || Order::share(Some(order), &*self.ranks));
        let reply = sent.and_then(|order| self.obey(&order)).map_err(|error| Failure::Fatal(error.to_string()))?;
        reply.map_err(|fault| match self.bench.cause_to_stop() {
            Some(cause) => Failure::Fatal(cause.into()),
            None => Failure::Trial(fault),
        })
    }

    /// Ends a search with an error if it has found little but wrong results.
    pub fn judge_search(&self) -> Result<(), Error> {
        self.bench.cause_to_fail().map_or(Ok(()), |cause| Err(Error::Failed(cause)))
    }

    /// What the user should know before trusting `winner`.
    pub fn warnings(&self, winner: &Candidate) -> Vec<String> {
        self.bench.warnings(winner)
    }

    /// Releases the other ranks, with the winner loaded or with the error.
    pub fn dismiss(&mut self, outcome: Result<&Candidate, &Error>) -> Result<(), Error> {
        let last = match outcome {
            Ok(best) => self.load(best).and_then(|_| self.command(&Order::Done)),
            Err(error) => self.command(&Order::failed(error)),
        };
        outcome.map_err(Error::clone).and(last.map(drop).map_err(|failure| Error::Failed(failure.to_string())))
    }

    /// Returns whether another schedule was loaded before.
    fn load(&mut self, schedule: &Candidate) -> Result<bool, Failure> {
        let changed = self.current.replace(schedule.fingerprint()) != self.current;
        if changed {
            let named = self.bench.step().graph().name(schedule);
            self.command(&Order::Load(named))?;
        }
        Ok(changed)
    }

    /// Times a batch of steps, and returns the seconds for each.
    fn time(&mut self, steps: usize) -> Result<f64, Failure> {
        let start = Instant::now();
        let seconds = self.command(&Order::Time(steps))?.seconds;
        let meeting = (start.elapsed().as_secs_f64() - steps as f64 * seconds).max(0.0);
        self.meeting = Some(self.meeting.map_or(meeting, |least| least.min(meeting)));
        Ok(seconds)
    }

    /// The steps in a batch, at `pace` seconds each.
    fn batch(&self, pace: f64) -> usize {
        let seconds = BATCH.max(BATCH_TO_MEETING * self.meeting.unwrap_or(0.0));
        (seconds.min(LONG_STEP) / pace).ceil() as usize
    }

    /// Loads and warms up a schedule, and returns the steps in a batch of it.
    fn ready(&mut self, schedule: &Candidate) -> Result<usize, Failure> {
        let steps = |seconds: f64, pace: f64| (seconds / pace).ceil() as usize;
        let (changed, print) = (self.load(schedule)?, schedule.fingerprint());
        if let Some(&pace) = self.paces.get(&print) {
            if changed && pace < LONG_STEP {
                self.time(steps(BATCH / 2.0, pace).max(2))?;
            }
            return Ok(self.batch(pace));
        }
        let mut pace = self.time(1)?;
        for _ in 0..if pace < LONG_STEP { 2 } else { 0 } {
            pace = self.time(steps(BATCH / 2.0, pace))?;
        }
        self.paces.insert(print, pace);
        Ok(self.batch(pace))
    }

    /// Does what the protocol asks.
    pub fn answer(&mut self, request: Request, schedule: &Candidate) -> Result<Reply, Failure> {
        match request {
            Request::Admit => self.admit(schedule).map(|()| Reply::default()),
            Request::Sample => self.ready(schedule).and_then(|steps| self.time(steps)).map(Reply::timed),
            Request::Profile => self.profile(schedule),
        }
    }

    fn admit(&mut self, schedule: &Candidate) -> Result<(), Failure> {
        self.load(schedule)?;
        let baseline = self.baseline.get_or_insert_with(|| schedule.clone()).clone();
        match self.command(&Order::Check) {
            Err(Failure::Trial(cause)) if *schedule == baseline => {
                Err(Failure::Fatal(format!("the baseline failed, so no result can be checked: {cause}")))
            }
            checked => checked.map(drop),
        }
    }

    /// The step of median length among a few.
    fn profile(&mut self, schedule: &Candidate) -> Result<Reply, Failure> {
        self.ready(schedule)?;
        let count = if self.paces[&schedule.fingerprint()] < LONG_STEP { PROFILED_STEPS } else { 1 };
        let mut replies = (0..count).map(|_| self.command(&Order::Profile)).collect::<Result<Vec<_>, _>>()?;
        replies.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        Ok(replies.swap_remove(count / 2))
    }
}
