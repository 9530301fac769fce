//! The host device: streams as queues that threads run.
//!
//! Each stream has a thread, but anyone who needs a stream's work done may claim the stream and do
//! it. That matters because threads usually outnumber cores. A stream's thread is woken only when
//! it can gain time: for an op that blocks, or for a long one if the rank has a core to spare. Other
//! ops stay queued, and the host runs them itself before it does anything that may take long. So an
//! order overlaps at least as much as the same calls would in a plain loop.
//!
//! Code in other languages may depend on its thread, or be unfit to run twice at once. Unless such a program
//! allows threads, its streams have none, and the host runs every op in that way.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::JoinHandle;
use std::time::Instant;

use khumbu_bell::cpus::Cpus;
use khumbu_bell::float::Environment;
use khumbu_bell::process::Maker;
use khumbu_core::{MAX_STREAMS, Schedule};
use khumbu_teams::Pool;

use crate::body::op::StreamCode;
use crate::body::stream::OnStream;
use crate::device::kernels::{Habit, Kernels};
use crate::device::queues::{Entry, Mark, Queues, Work};
use crate::device::{Device, floats, threads};
use crate::device::{PASSES_IN_FLIGHT, SLOTS};
use crate::{Error, lock};

/// A queue's room for each op of the graph: enough for the op and its syncs in any usual schedule.
const ENTRIES_PER_OP: usize = 4;

pub(super) fn spin_until(time: Instant) {
    while Instant::now() < time {
        std::hint::spin_loop();
    }
}

thread_local! {
    static IS_STREAM_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// The ops, as the streams run them.
struct Ops {
    kernels: Arc<Kernels>,
    /// For each op of the graph, its body if it is a device op of this rank.
    bodies: Vec<Option<Mutex<StreamCode>>>,
    /// For each stream, the pools that it has had. The first is the current one.
    pools: [Mutex<Vec<Pool>>; MAX_STREAMS],
    /// The threads that a body in another language may use under the loaded schedule.
    share: AtomicUsize,
    /// The caller's floating-point mode when a stream's thread was last woken.
    float_mode: AtomicU64,
    /// The floating-point exceptions of ops on those threads, which the caller has not been given yet.
    float_flags: AtomicU64,
    /// If latencies are simulated: for each job, when it may start.
    not_before: OnceLock<Vec<Mutex<Instant>>>,
}

/// An op of one step, as a number for the queues: the op, and the slot of that step's addresses.
#[inline]
fn job(op: usize, slot: usize) -> usize {
    op * SLOTS + slot
}

/// Gives a thread back its own allowance of threads when it leaves a stream.
struct Allowance(Option<usize>);

impl Drop for Allowance {
    #[inline]
    fn drop(&mut self) {
        threads::allow(self.0);
    }
}

impl Work for Ops {
    #[inline]
    fn enter(&self, stream: usize) -> impl FnMut(usize) {
        let pools = lock(&self.pools[stream]);
        let outer = (Allowance(threads::allow(Some(self.share.load(Relaxed)))), OnStream::enter(stream));
        let is_stream_thread = IS_STREAM_THREAD.get();
        move |job| {
            if let Some(times) = self.not_before.get() {
                spin_until(*lock(&times[job]));
            }
            let (op, slot) = (job / SLOTS, job % SLOTS);
            let (kernels, _held_by_the_closure) = (&self.kernels, &outer);
            let Some(body) = self.bodies[op].as_ref().filter(|_| !kernels.has_failed()) else { return };
            let context = kernels.context_with(op, &kernels.bindings.slots[slot], &pools[0]);
            if is_stream_thread {
                Environment(self.float_mode.load(Relaxed)).install();
            }
            if let Some(cause) = kernels.observe(op, || lock(body).run(&context)) {
                kernels.fail(cause);
            }
            if is_stream_thread {
                self.float_flags.fetch_or(Environment::current().flags(), Relaxed);
            }
        }
    }
}

/// What a rank may use.
pub(crate) struct Resources {
    pub cores: usize,
    /// How many of the cores the streams' pools share.
    pub pooled: usize,
    /// The bytes of stack for each stream's thread, or `None` if streams have no threads.
    pub stack: Option<usize>,
}

pub(crate) struct HostDevice {
    queues: Arc<Queues<Ops>>,
    threads: Vec<JoinHandle<()>>,
    maker: Maker,
    resources: Resources,
    /// How many threads bodies in other languages share.
    team: usize,
    /// How many streams the schedule uses.
    used: usize,
    /// Whether each op runs as it is issued. An untuned step then does just what its plain loop does, whatever it declares.
    is_plain_loop: bool,
    events: Vec<Mark>,
    /// For each pass that may be unfinished, oldest first, where each stream ended.
    passes: VecDeque<Mark>,
}

impl HostDevice {
    pub fn new(kernels: Arc<Kernels>, bodies: Vec<Option<StreamCode>>, resources: Resources) -> Self {
        let ops = Ops {
            kernels,
            bodies: bodies.into_iter().map(|body| body.map(Mutex::new)).collect(),
            pools: [const { Mutex::new(Vec::new()) }; MAX_STREAMS],
            share: AtomicUsize::new(1),
            float_mode: AtomicU64::new(0),
            float_flags: AtomicU64::new(0),
            not_before: OnceLock::new(),
        };
        let team = threads::of_rank(resources.cores);
        threads::allow(Some(team));
        let queues = Arc::new(Queues::new(ops));
        Self {
            queues,
            threads: Vec::new(),
            maker: Maker::here(),
            resources,
            team,
            used: 0,
            is_plain_loop: false,
            events: Vec::new(),
            passes: VecDeque::new(),
        }
    }

    /// The job of an op that is being issued.
    #[inline]
    fn job(&self, op: usize) -> usize {
        job(op, self.queues.work.kernels.slot_of(op))
    }

    /// Queues an op for its stream's own thread, which starts it no sooner than `start`.
    pub(super) fn issue_for(&mut self, op: usize, stream: usize, start: Instant) {
        let ops = &self.queues.work;
        let times = ops.not_before.get_or_init(|| (0..ops.bodies.len() * SLOTS).map(|_| Mutex::new(start)).collect());
        *lock(&times[self.job(op)]) = start;
        self.queues.push(stream, Entry::Op(self.job(op)));
        self.wake(stream);
    }

    pub(super) fn has_happened(&self, event: usize) -> bool {
        self.queues.is_reached(self.events[event])
    }

    #[inline]
    fn habit(&self, op: usize) -> Habit {
        self.queues.work.kernels.ops[op].habit()
    }

    #[inline]
    fn unattended(&self) -> impl Iterator<Item = usize> {
        (0..self.used).filter(|&stream| self.queues.is_unattended(stream))
    }

    /// The cores that can run ops at the same time.
    #[inline]
    fn usable_cores(&self) -> usize {
        if self.resources.stack.is_some() { self.resources.cores } else { 1 }
    }

    /// Asks a stream's thread, if it has one, to run all that is queued.
    fn wake(&self, stream: usize) {
        if stream < self.threads.len() {
            self.queues.work.float_mode.store(floats::users().mode().0, Relaxed);
            self.queues.wake(stream);
        }
    }

    pub(super) fn wake_unattended(&self) {
        self.unattended().for_each(|stream| self.wake(stream));
    }
}

impl Device for HostDevice {
    fn reserve(&mut self, schedule: &Schedule) -> Result<(), Error> {
        let (streams, ops) = (schedule.streams(), &self.queues.work);
        let Resources { cores, pooled, stack } = self.resources;
        let refused =
            |cause: &dyn std::fmt::Display| Error::Failed(format!("cannot start a stream's threads: {cause}"));
        for stream in self.threads.len()..streams {
            self.queues.open(stream, ENTRIES_PER_OP * ops.bodies.len() * ops.kernels.bindings.slots.len());
            let Some(stack) = stack else { continue };
            let (queues, cpus) = (Arc::clone(&self.queues), Cpus::of_process());
            let thread =
                std::thread::Builder::new().name(format!("stream-{stream}")).stack_size(stack).spawn(move || {
                    cpus.adopt();
                    IS_STREAM_THREAD.set(true);
                    queues.serve(stream, cores > 1);
                });
            self.threads.push(thread.map_err(|cause| refused(&cause))?);
        }
        for stream in 0..streams {
            let threads = ((pooled + streams - 1 - stream) / streams).max(1);
            let mut pools = lock(&ops.pools[stream]);
            let place = pools.iter().position(|pool| pool.threads() == threads).unwrap_or(pools.len());
            if place == pools.len() {
                pools.push(Pool::new(threads).map_err(|cause| refused(&cause))?);
            }
            pools.swap(0, place);
        }
        let side_by_side = streams.clamp(1, self.usable_cores());
        ops.share.store((self.team / side_by_side).max(1), Relaxed);
        for op in schedule.actions.iter().filter_map(|action| action.op()) {
            if let Some(body) = &ops.bodies[op] {
                ops.kernels.prepare(op, || lock(body).prepare());
            }
        }
        self.used = streams;
        self.is_plain_loop = stack.is_none() && streams == 1 && schedule.order().is_sorted_by_key(|issue| issue.op);
        self.events.resize(schedule.actions.len(), Mark::default());
        Ok(())
    }

    #[inline]
    fn issue(&mut self, op: usize, stream: usize) -> Result<(), Error> {
        self.queues.push(stream, Entry::Op(self.job(op)));
        while self.is_plain_loop && self.host_idle() {}
        let gains = match self.habit(op) {
            Habit::Blocks => true,
            // A lone stream's first step stays on this thread, where the caller's OpenMP team already is.
            Habit::Unknown => self.used > 1,
            Habit::Computes => self.used > 1 && self.resources.cores > 1,
            Habit::Brief => false,
        };
        if gains {
            self.wake(stream);
        }
        Ok(())
    }

    #[inline]
    fn record(&mut self, event: usize, stream: usize) -> Result<(), Error> {
        self.events[event] = self.queues.record(stream);
        Ok(())
    }

    #[inline]
    fn stream_wait(&mut self, event: usize, stream: usize) -> Result<(), Error> {
        self.queues.push(stream, Entry::Await(self.events[event]));
        Ok(())
    }

    #[inline]
    fn host_wait(&mut self, event: usize) -> Result<(), Error> {
        self.queues.reach(self.events[event]);
        Ok(())
    }

    #[inline]
    fn host_busy(&mut self, op: usize) {
        if !self.needs_host() {
            return;
        }
        let leaves_a_core = match self.habit(op) {
            Habit::Blocks | Habit::Unknown => true,
            Habit::Computes => self.resources.cores > 1,
            Habit::Brief => false,
        };
        if leaves_a_core && !self.threads.is_empty() {
            self.wake_unattended();
        } else {
            while self.host_idle() {}
        }
    }

    fn pools(&self) -> Option<MutexGuard<'_, Vec<Pool>>> {
        Some(lock(&self.queues.work.pools[0]))
    }

    fn cores(&self) -> Option<usize> {
        Some(self.usable_cores())
    }

    #[inline]
    fn needs_host(&self) -> bool {
        self.unattended().next().is_some()
    }

    fn host_idle(&mut self) -> bool {
        let helped = self.unattended().any(|stream| self.queues.help(stream));
        if !helped {
            self.wake_unattended();
        }
        helped
    }

    fn end_pass(&mut self) -> Result<(), Error> {
        self.passes.extend((0..self.used).map(|stream| self.queues.record(stream)));
        let excess = self.passes.len().saturating_sub(PASSES_IN_FLIGHT * self.used);
        self.passes.drain(..excess).for_each(|end| self.queues.reach(end));
        Ok(())
    }

    #[inline]
    fn drain(&mut self, _failed: bool) {
        self.passes.clear();
        (0..self.used).for_each(|stream| self.queues.reach(self.queues.end(stream)));
        let flags = &self.queues.work.float_flags;
        if flags.load(Relaxed) != 0 {
            floats::raise(flags.swap(0, Relaxed));
        }
    }
}

impl Drop for HostDevice {
    fn drop(&mut self) {
        if self.maker.is_elsewhere() {
            return std::mem::forget(std::mem::take(&mut self.threads));
        }
        (0..self.threads.len()).for_each(|stream| self.queues.stop(stream));
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
