//! A simulated machine. Its clock moves only when it is told to, so tests run the real tuner and never wait.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use khumbu::graph::{Graph, Schedule};
use khumbu::search::{Effort, Evaluator, Failure};
use khumbu::{External, Tuner};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

#[derive(Clone, Default)]
pub struct Clock(Arc<AtomicU64>);

impl Clock {
    pub fn pass(&self, seconds: f64) {
        self.0.fetch_add((seconds * 1e9) as u64, SeqCst);
    }

    pub fn seconds(&self) -> f64 {
        self.0.load(SeqCst) as f64 / 1e9
    }

    /// Has `tuner` read this clock.
    pub fn drive<S>(&self, tuner: Tuner<S>) -> Tuner<S> {
        let clock = self.clone();
        tuner.clock(move || Duration::from_secs_f64(clock.seconds()))
    }
}

/// A factor near 1, whose logarithm is about normal with that standard deviation.
pub fn noise(rng: &mut SmallRng, deviation: f64) -> f64 {
    (deviation * (0..12).map(|_| rng.random_range(-0.5..0.5)).sum::<f64>()).exp()
}

/// What a simulated machine has been asked.
#[derive(Default)]
pub struct Log {
    pub admitted: Vec<Schedule>,
    pub samples: usize,
}

/// Gives a schedule's true seconds: `None` if its result is wrong, and NaN if it fails to run.
type Truth = Rc<dyn Fn(&Schedule, &Log) -> Option<f64>>;

#[derive(Clone)]
pub struct Simulated {
    effort: Effort,
    truth: Truth,
    deviation: f64,
    rng: SmallRng,
    clock: Clock,
    pub log: Rc<RefCell<Log>>,
}

impl Simulated {
    /// A sample takes this long, like a batch of short steps.
    const SAMPLE: f64 = 1e-3;

    pub fn new(
        effort: Effort,
        seed: u64,
        deviation: f64,
        truth: impl Fn(&Schedule, &Log) -> Option<f64> + 'static,
    ) -> Self {
        let rng = SmallRng::seed_from_u64(seed);
        Self { effort, truth: Rc::new(truth), deviation, rng, clock: Clock::default(), log: Rc::default() }
    }

    pub fn tuner(&self, graph: &Graph) -> Tuner<External<Self>> {
        self.clock.drive(Tuner::external(graph, self.clone()))
    }
}

impl Evaluator for Simulated {
    fn effort(&self) -> Effort {
        self.effort
    }

    fn admit(&mut self, schedule: &Schedule) -> Result<(), Failure> {
        self.log.borrow_mut().admitted.push(schedule.clone());
        (self.truth)(schedule, &self.log.borrow()).map(drop).ok_or(Failure::Trial("the result is wrong".into()))
    }

    fn sample(&mut self, schedule: &Schedule) -> Result<f64, Failure> {
        self.log.borrow_mut().samples += 1;
        self.clock.pass(Self::SAMPLE);
        let log = self.log.borrow();
        assert!(log.admitted.contains(schedule), "only what was admitted is timed");
        let seconds = (self.truth)(schedule, &log).expect("a wrong schedule is never timed");
        if seconds.is_nan() {
            Err(Failure::Trial("planted".into()))
        } else {
            Ok(seconds * noise(&mut self.rng, self.deviation))
        }
    }
}
