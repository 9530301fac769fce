//! Measuring a program on all its ranks. Rank 0 decides, and broadcasts each order; all obey it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use khumbu_comm::Comm;
use khumbu_core::{NamedSchedule, Profile, Schedule};
use khumbu_runtime::{Bench, Error, Fault};
use khumbu_search::{Effort, Evaluator, Failure};
use serde::{Deserialize, Serialize};

use crate::watchdog::Watchdog;

/// Short steps are run in batches of about this many seconds, so that the clock and the barrier vanish.
const BATCH: f64 = 5e-4;
/// A step longer than this many seconds warms itself up.
const LONG_STEP: f64 = 0.02;
const PROFILED_STEPS: usize = 5;

#[derive(Serialize, Deserialize)]
enum Order {
    Load(NamedSchedule),
    Check,
    Time(usize),
    Profile,
    /// The loaded schedule has won.
    Done,
    /// The tuning failed; the flag says whether on bad input.
    Failed(bool, String),
}

#[derive(Default)]
struct Reply {
    seconds: f64,
    profiles: Vec<Profile>,
}

pub(crate) struct Live<'a> {
    bench: Bench<'a>,
    comm: Comm,
    watchdog: Watchdog,
    /// The loaded schedule, as JSON.
    loaded: Arc<str>,
    /// Each schedule's rough seconds a step, by fingerprint.
    paces: HashMap<u64, f64>,
    current: Option<u64>,
    has_baseline: bool,
}

fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data")
}

fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(bytes).map_err(|cause| Error::Failed(format!("the ranks are out of step: {cause}")))
}

impl<'a> Live<'a> {
    pub fn new(mut bench: Bench<'a>, timeout: Duration) -> Result<Self, Error> {
        let comm = bench.step().comm().duplicate()?;
        let watchdog = Watchdog::start(comm.rank(), timeout, bench.running());
        Ok(Self { bench, comm, watchdog, loaded: "".into(), paces: HashMap::new(), current: None, has_baseline: false })
    }

    fn obey(&mut self, order: &Order) -> Result<Result<Reply, Fault>, Error> {
        let Self { bench, comm, watchdog, loaded, .. } = self;
        if let Order::Load(named) = order {
            *loaded = encode(named).into();
        }
        watchdog.watch(loaded, || match order {
            Order::Load(named) => {
                let schedule = bench.step().graph().resolve(named)?;
                bench.step().load(&schedule).map(|()| Ok(Reply::default()))
            }
            Order::Check => Ok(bench.check()?.map(|()| Reply::default())),
            Order::Time(steps) => Ok(bench.time(*steps)?.map(|seconds| Reply { seconds, ..Reply::default() })),
            Order::Profile => {
                let (seconds, profile) = match bench.profile()? {
                    Ok(profiled) => profiled,
                    Err(fault) => return Ok(Err(fault)),
                };
                let (all, lengths) = comm.gatherv(encode(&profile).as_bytes(), 0)?;
                let mut rest = &all[..];
                let profiles = lengths
                    .iter()
                    .map(|&length| decode(rest.split_off(..length).unwrap_or_default()))
                    .collect::<Result<_, _>>()?;
                Ok(Ok(Reply { seconds, profiles }))
            }
            Order::Done => Ok(Ok(Reply::default())),
            Order::Failed(true, cause) => Err(Error::Input(cause.clone())),
            Order::Failed(false, cause) => Err(Error::Failed(cause.clone())),
        })
    }

    /// What every rank but 0 does.
    pub fn follow(&mut self) -> Result<(), Error> {
        loop {
            let order = decode(&self.comm.broadcastv(&[], 0)?)?;
            drop(self.obey(&order)?);
            if matches!(order, Order::Done) {
                return Ok(());
            }
        }
    }

    fn command(&mut self, order: &Order) -> Result<Reply, Failure> {
        let sent = self.watchdog.watch(&self.loaded, || self.comm.broadcastv(encode(order).as_bytes(), 0));
        let reply = sent.map_err(Error::from).and_then(|_| self.obey(order));
        reply.map_err(|error| Failure::Fatal(error.to_string()))?.map_err(Failure::Trial)
    }

    /// Releases the other ranks, with the winner loaded or with the error.
    pub fn dismiss(&mut self, outcome: Result<&Schedule, &Error>) -> Result<(), Error> {
        let last = match outcome {
            Ok(best) => self.load(best).and_then(|_| self.command(&Order::Done)),
            Err(error) => self.command(&Order::Failed(matches!(error, Error::Input(_)), error.to_string())),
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
