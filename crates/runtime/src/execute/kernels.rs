//! The part of a program that its streams share with the control thread, and how one op is run.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use khumbu_core::Graph;
use khumbu_teams::Pool;

use crate::execute::context::Grant;
use crate::{Context, lock};

/// An op's first runs are timed to learn its [`Habit`].
const OBSERVED_RUNS: u64 = 3;
/// About what it costs to hand work to a sleeping thread.
const HAND_OVER: Duration = Duration::from_micros(20);

/// An op's code. `prepare` runs once, untimed, before the first schedule that uses the op.
pub(crate) trait Body<C: ?Sized> {
    fn prepare(&mut self) {}
    fn run(&mut self, context: &C) -> Option<String>;
}

pub(crate) type DeviceBody = Box<dyn for<'a> Body<Context<'a>> + Send>;

/// How an op spends its time, which decides whether another thread is worth waking for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Habit {
    /// It has not run yet.
    Unknown,
    Brief,
    Computes,
    /// It sleeps, or waits off the CPU.
    Blocks,
}

#[derive(Default)]
pub(crate) struct OpState {
    pub grants: Vec<Grant>,
    pub collective: bool,
    pub device: Option<Mutex<DeviceBody>>,
    runs: AtomicU64,
    /// How many of the observed runs were long, and how many were spent mostly off the CPU.
    long: AtomicU64,
    idle: AtomicU64,
    /// When it last started and ended, if profiling.
    pub ran: Mutex<Option<(Instant, Instant)>>,
    pub running: AtomicBool,
}

impl OpState {
    pub fn new(grants: Vec<Grant>, collective: bool, device: Option<DeviceBody>) -> Self {
        Self { grants, collective, device: device.map(Mutex::new), ..Self::default() }
    }

    /// Other threads can only make a run longer or more idle, so every run must agree.
    #[inline]
    pub fn habit(&self) -> Habit {
        match self.runs.load(Relaxed) {
            0 => Habit::Unknown,
            runs if self.idle.load(Relaxed) == runs => Habit::Blocks,
            runs if self.long.load(Relaxed) == runs => Habit::Computes,
            _ => Habit::Brief,
        }
    }
}

/// Relaxed ordering is enough throughout: issuing an op and waiting for it order all of this.
pub(crate) struct Kernels {
    pub graph: Graph,
    pub program: u32,
    pub names: Vec<String>,
    /// Where each buffer is during this step.
    pub addresses: Vec<AtomicPtr<u8>>,
    /// Each parameter's values, and the index of the chosen one.
    pub parameters: Vec<(Box<dyn Any + Send + Sync>, AtomicUsize)>,
    pub ops: Vec<OpState>,
    pub profiling: AtomicBool,
    pub failed: AtomicBool,
    pub failure: Mutex<Option<String>>,
}

fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Runs user code, and turns a panic into a failure.
#[inline]
pub(crate) fn guarded(code: impl FnOnce() -> Option<String>) -> Option<String> {
    catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Some(format!("panicked: {}", text.unwrap_or("no message")))
    })
}

impl Kernels {
    #[inline]
    pub fn context<'a>(&'a self, op: usize, pool: &'a Pool) -> Context<'a> {
        Context { kernels: self, op, pool, lent: Cell::new(0) }
    }

    /// Runs an op's body, and returns why it failed.
    #[inline]
    pub fn observe(&self, op: usize, body: impl FnOnce() -> Option<String>) -> Option<String> {
        let state = &self.ops[op];
        let learning = state.runs.load(Relaxed) < OBSERVED_RUNS;
        let cpu = learning.then(cpu_time);
        let start = (learning || self.profiling.load(Relaxed)).then(Instant::now);
        state.running.store(true, Relaxed);
        let failure = guarded(body);
        state.running.store(false, Relaxed);
        if let Some(start) = start {
            let wall = start.elapsed();
            *lock(&state.ran) = Some((start, start + wall));
            if let Some(cpu) = cpu {
                state.runs.fetch_add(1, Relaxed);
                state.long.fetch_add((wall > HAND_OVER).into(), Relaxed);
                state.idle.fetch_add((wall > HAND_OVER + 2 * (cpu_time() - cpu)).into(), Relaxed);
            }
        }
        failure.map(|cause| format!("op {:?} failed: {cause}", self.graph.label(op)))
    }

    /// Keeps the first failure. Until it is taken, ops that do not communicate are skipped.
    #[cold]
    pub fn fail(&self, cause: String) {
        lock(&self.failure).get_or_insert(cause);
        self.failed.store(true, Relaxed);
    }

    #[inline]
    pub fn run_on_device(&self, op: usize, pool: &Pool) {
        let Some(body) = self.ops[op].device.as_ref().filter(|_| !self.failed.load(Relaxed)) else { return };
        if let Some(cause) = self.observe(op, || lock(body).run(&self.context(op, pool))) {
            self.fail(cause);
        }
    }
}
