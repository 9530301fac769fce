//! The part of a program that its streams share with the control thread, and how one op is run.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use khumbu_core::Graph;
use khumbu_teams::Pool;

use crate::body::bindings::{Bindings, Frame};
use crate::body::code::guarded;
use crate::body::context::Context;
use crate::body::grant::Grant;
use crate::device::floats::UsersFloats;
use crate::lock;

/// An op's first runs are timed to learn its [`Habit`].
const OBSERVED_RUNS: u64 = 3;
/// About what it costs to hand work to a sleeping thread.
const HAND_OVER: Duration = Duration::from_micros(20);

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

/// An op of the graph on this rank. One that the rank lacks has the default state.
#[derive(Default)]
pub(crate) struct OpState {
    pub grants: Vec<Grant>,
    /// The parameters that it uses, as indices into this rank's.
    parameters: Vec<usize>,
    runs: AtomicU64,
    /// How many of the observed runs were long, and how many were spent mostly off the CPU.
    long: AtomicU64,
    idle: AtomicU64,
    /// When it last started and ended, if profiling.
    pub ran: Mutex<Option<(Instant, Instant)>>,
    pub running: AtomicBool,
    /// Whether the loaded schedule issues it along with the next step.
    pub is_late: AtomicBool,
    /// On a GPU, whether it keeps to its stream.
    pub conduct: crate::device::cuda::conduct::Conduct,
}

impl OpState {
    pub fn new(grants: Vec<Grant>, parameters: Vec<usize>) -> Self {
        Self { grants, parameters, ..Self::default() }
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
    pub bindings: Bindings,
    pub ops: Vec<OpState>,
    /// Whether ops may run on other threads than the caller's. If not, their habits do not matter, and stay unknown.
    uses_threads: bool,
    pub profiling: AtomicBool,
    /// Whether the user's floating-point traps are in force.
    pub traps: AtomicBool,
    /// The slots of the addresses for the pass that is being issued: for its late ops, and for the others.
    pub late_slot: AtomicUsize,
    pub early_slot: AtomicUsize,
    failed: AtomicBool,
    failure: Mutex<Option<String>>,
}

fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl Kernels {
    pub fn new(graph: Graph, bindings: Bindings, ops: Vec<OpState>, uses_threads: bool) -> Self {
        Self {
            graph,
            bindings,
            ops,
            uses_threads,
            profiling: false.into(),
            traps: true.into(),
            late_slot: 0.into(),
            early_slot: 0.into(),
            failed: false.into(),
            failure: Mutex::new(None),
        }
    }

    /// The slot of an op's addresses in the pass that is being issued.
    #[inline]
    pub fn slot_of(&self, op: usize) -> usize {
        if self.ops[op].is_late.load(Relaxed) { &self.late_slot } else { &self.early_slot }.load(Relaxed)
    }

    /// An op's context in the pass that is being issued.
    #[inline]
    pub fn context<'a>(&'a self, op: usize, pool: &'a Pool) -> Context<'a> {
        self.context_with(op, &self.bindings.slots[self.slot_of(op)], pool)
    }

    #[inline]
    pub fn context_with<'a>(&'a self, op: usize, frame: &'a Frame, pool: &'a Pool) -> Context<'a> {
        let OpState { grants, parameters, .. } = &self.ops[op];
        let channel = self.graph.ops()[op].channel;
        Context { bindings: &self.bindings, frame, grants, parameters, channel, pool, lent: Default::default() }
    }

    /// Runs the user's code in the user's floating-point environment.
    #[inline(always)]
    pub fn as_user<T>(&self, code: impl FnOnce() -> T) -> T {
        let _floats = UsersFloats::enter(self.traps.load(Relaxed));
        code()
    }

    /// Runs an op's body, and returns why it failed.
    #[inline(always)]
    pub fn observe(&self, op: usize, body: impl FnOnce() -> Option<String>) -> Option<String> {
        let state = &self.ops[op];
        let learning = self.uses_threads && state.runs.load(Relaxed) < OBSERVED_RUNS;
        let cpu = learning.then(cpu_time);
        let start = (learning || self.profiling.load(Relaxed)).then(Instant::now);
        state.running.store(true, Relaxed);
        let failure = self.as_user(|| guarded(body));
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
    pub fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }

    /// Returns the failure, if there is one, and forgets it.
    #[inline]
    pub fn take_failure(&self) -> Option<String> {
        if !self.has_failed() {
            return None;
        }
        self.failed.store(false, Relaxed);
        lock(&self.failure).take()
    }

    /// Runs an op's preparation. If that fails, so does the next step.
    pub fn prepare(&self, op: usize, prepare: impl FnOnce()) {
        let failure = guarded(|| {
            self.as_user(prepare);
            None
        });
        if let Some(cause) = failure {
            self.fail(format!("preparing op {:?} {cause}", self.graph.label(op)));
        }
    }
}
