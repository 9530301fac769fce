//! The host device: streams as queues that threads run.
//!
//! Each stream has a thread, but anyone who needs a stream's work done may claim the stream and do
//! it. That matters because threads usually outnumber cores. A stream's thread is woken only when
//! it can gain time: for an op that blocks, or for a long one if the rank has a core to spare. Other
//! ops stay queued, and the host runs them itself before it does anything that may take long. So an
//! order overlaps at least as much as the same calls would in a plain loop.
//!
//! Only the host adds to a queue, and publishes each entry by a release store of `issued`. The
//! claim is a lock. `done` is stored with release ordering after each entry, and waiters acquire
//! it. Waits only point at entries that were queued earlier, so claims cannot form a cycle.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;

use khumbu_bell::{Bell, Padded};
use khumbu_core::{Kind, MAX_STREAMS, Schedule};
use khumbu_teams::Pool;

use crate::declare::op::HostBody;
use crate::device::{Device, threads};
use crate::execute::kernels::{Habit, Kernels};
use crate::{Error, lock};

/// An entry's low byte is this for an op, whose index is above it. Otherwise it is a stream, and
/// above it is the count of that stream's entries to wait for.
const OP: u64 = 0xff;
const STOP: u64 = u64::MAX;

struct Stream {
    ring: Box<[AtomicU64]>,
    issued: AtomicU64,
    done: AtomicU64,
    claimed: AtomicBool,
    /// The pools that it has had; the first is the current one.
    pools: Mutex<Vec<Pool>>,
    /// How far the stream's own thread is asked to go.
    alarm: Padded<AtomicU64>,
    bell: Bell,
}

struct Shared {
    kernels: Arc<Kernels>,
    streams: [OnceLock<Box<Stream>>; MAX_STREAMS],
    progress: Bell,
    spare_cores: bool,
    /// The threads that a body in another language may use under the loaded schedule.
    share: AtomicUsize,
}

impl Shared {
    #[inline]
    fn stream(&self, stream: usize) -> &Stream {
        self.streams[stream].get().expect("the stream was reserved")
    }

    /// Returns once `count` of the stream's entries are done, running them if nobody else is.
    fn drive(&self, stream: usize, count: u64) {
        let stream = self.stream(stream);
        while stream.done.load(Acquire) < count {
            if !self.try_run(stream, count) {
                self.progress.wait(true, || stream.done.load(Acquire) >= count || !stream.claimed.load(Relaxed));
            }
        }
    }

    fn try_run(&self, stream: &Stream, count: u64) -> bool {
        if stream.claimed.swap(true, Acquire) {
            return false;
        }
        let pools = lock(&stream.pools);
        let outer = threads::allow(Some(self.share.load(Relaxed)));
        for index in stream.done.load(Relaxed)..count.min(stream.issued.load(Acquire)) {
            match stream.entry(index).load(Relaxed) {
                entry if entry & OP == OP => self.kernels.run_on_device((entry >> 8) as usize, &pools[0]),
                entry => self.drive((entry & OP) as usize, entry >> 8),
            }
            stream.done.store(index + 1, Release);
            if index + 1 < count {
                self.progress.ring();
            }
        }
        threads::allow(outer);
        drop(pools);
        stream.claimed.store(false, Release);
        self.progress.ring();
        true
    }

    fn serve(&self, index: usize) {
        let (stream, mut target) = (self.stream(index), 0);
        loop {
            let asked = || stream.alarm.load(Acquire) > target;
            if self.spare_cores {
                stream.bell.wait(true, asked)
            } else {
                stream.bell.sleep(asked)
            }
            target = stream.alarm.load(Acquire);
            if target == STOP {
                return;
            }
            self.drive(index, target);
        }
    }
}

impl Stream {
    #[inline]
    fn entry(&self, index: u64) -> &AtomicU64 {
        &self.ring[index as usize & (self.ring.len() - 1)]
    }

    fn wake(&self, target: u64) {
        self.alarm.store(target, Release);
        self.bell.ring();
    }
}

pub(crate) struct HostDevice {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    cores: usize,
    /// How many of them the streams' pools share.
    pooled: usize,
    /// How many threads bodies in other languages share.
    team: usize,
    /// The bytes of each thread's stack.
    stack: usize,
    /// How many streams the schedule uses.
    used: usize,
    /// Each event as the entry that waits for it.
    events: Vec<u64>,
}

impl HostDevice {
    pub fn new(kernels: Arc<Kernels>, cores: usize, pooled: usize, stack: usize) -> Self {
        let shared = Shared {
            kernels,
            streams: [const { OnceLock::new() }; MAX_STREAMS],
            progress: Bell::default(),
            spare_cores: cores > 1,
            share: AtomicUsize::new(1),
        };
        let team = threads::of_rank(cores);
        threads::allow(Some(team));
        Self { shared: Arc::new(shared), threads: Vec::new(), cores, pooled, team, stack, used: 0, events: Vec::new() }
    }

    #[inline]
    fn push(&self, index: usize, entry: u64) -> u64 {
        let stream = self.shared.stream(index);
        let issued = stream.issued.load(Relaxed);
        if issued - stream.done.load(Acquire) == stream.ring.len() as u64 {
            self.shared.drive(index, issued);
        }
        stream.entry(issued).store(entry, Relaxed);
        stream.issued.store(issued + 1, Release);
        issued + 1
    }

    /// The streams with entries that are not done, and that their own threads have not been asked for.
    fn unattended(&self) -> impl Iterator<Item = &Stream> {
        let waiting =
            |stream: &&Stream| stream.issued.load(Relaxed) > stream.done.load(Relaxed).max(stream.alarm.load(Relaxed));
        (0..self.used).map(|index| self.shared.stream(index)).filter(waiting)
    }
}

impl Device for HostDevice {
    fn reserve(&mut self, schedule: &Schedule) -> Result<(), Error> {
        let (streams, events) = (schedule.streams(), schedule.actions.len());
        let refused =
            |cause: &dyn std::fmt::Display| Error::Failed(format!("cannot start a stream's threads: {cause}"));
        for index in self.threads.len()..streams {
            let ring =
                (0..(4 * self.shared.kernels.ops.len()).next_power_of_two()).map(|_| AtomicU64::new(0)).collect();
            let (issued, done, claimed, pools, alarm, bell) = Default::default();
            self.shared.streams[index]
                .get_or_init(|| Box::new(Stream { ring, issued, done, claimed, pools, alarm, bell }));
            let shared = Arc::clone(&self.shared);
            let thread = std::thread::Builder::new()
                .name(format!("stream-{index}"))
                .stack_size(self.stack)
                .spawn(move || shared.serve(index));
            self.threads.push(thread.map_err(|cause| refused(&cause))?);
        }
        for index in 0..streams {
            let threads = ((self.pooled + streams - 1 - index) / streams).max(1);
            let mut pools = lock(&self.shared.stream(index).pools);
            let place = pools.iter().position(|pool| pool.threads() == threads).unwrap_or(pools.len());
            if place == pools.len() {
                pools.push(Pool::new(threads).map_err(|cause| refused(&cause))?);
            }
            pools.swap(0, place);
        }
        let side_by_side = streams.clamp(1, self.cores);
        self.shared.share.store((self.team / side_by_side).max(1), Relaxed);
        self.used = streams;
        self.events.resize(events, 0);
        Ok(())
    }

    #[inline]
    fn issue(&mut self, op: usize, stream: usize, _: &mut HostBody) -> Result<(), Error> {
        let issued = self.push(stream, (op as u64) << 8 | OP);
        let gains = match self.shared.kernels.ops[op].habit() {
            Habit::Blocks => true,
            // A lone stream's first step stays on this thread, where the caller's OpenMP team already is.
            Habit::Unknown => self.used > 1,
            Habit::Computes => self.used > 1 && self.cores > 1,
            Habit::Brief => false,
        };
        if gains {
            self.shared.stream(stream).wake(issued);
        }
        Ok(())
    }

    #[inline]
    fn record(&mut self, event: usize, stream: usize) -> Result<(), Error> {
        self.events[event] = self.shared.stream(stream).issued.load(Relaxed) << 8 | stream as u64;
        Ok(())
    }

    #[inline]
    fn stream_wait(&mut self, event: usize, stream: usize) -> Result<(), Error> {
        self.push(stream, self.events[event]);
        Ok(())
    }

    #[inline]
    fn host_wait(&mut self, event: usize) -> Result<(), Error> {
        self.shared.drive((self.events[event] & OP) as usize, self.events[event] >> 8);
        Ok(())
    }

    #[inline]
    fn host_busy(&mut self, op: usize) {
        let kernels = &self.shared.kernels;
        let leaves_a_core = match kernels.ops[op].habit() {
            Habit::Blocks | Habit::Unknown => true,
            Habit::Computes => self.cores > 1,
            Habit::Brief => false,
        };
        // A wait in another language spins inside MPI, so nothing would run while its message travels.
        if leaves_a_core && kernels.graph.ops()[op].kind != Kind::Wait {
            self.unattended().for_each(|stream| stream.wake(stream.issued.load(Relaxed)));
        } else {
            while self.host_idle() {}
        }
    }

    fn cores(&self) -> Option<usize> {
        Some(self.cores)
    }

    fn host_idle(&mut self) -> bool {
        // An entry that waits for another stream could hold the host long after its message came.
        let ready = |stream: &Stream| {
            let next = stream.done.load(Acquire);
            let entry = stream.entry(next).load(Relaxed);
            let runnable =
                entry & OP == OP || self.shared.stream((entry & OP) as usize).done.load(Relaxed) >= entry >> 8;
            next >= stream.alarm.load(Relaxed) && runnable && self.shared.try_run(stream, next + 1)
        };
        let helped = self.unattended().any(ready);
        if !helped {
            self.unattended().for_each(|stream| stream.wake(stream.issued.load(Relaxed)));
        }
        helped
    }

    #[inline]
    fn drain(&mut self, _failed: bool) {
        (0..self.used).for_each(|index| self.shared.drive(index, self.shared.stream(index).issued.load(Relaxed)));
    }
}

impl Drop for HostDevice {
    fn drop(&mut self) {
        (0..self.threads.len()).for_each(|index| self.shared.stream(index).wake(STOP));
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
