//! The pool's threads, and how a job reaches them.
//!
//! The launcher writes the job, then stores the launch's number with release ordering. A worker
//! loads it with acquire ordering, runs the job, and stores the number in a line of its own, which
//! the launcher awaits in the same way. Workers touch the job only between those two points, and
//! the launcher does not return, or start another, before all have passed the second.

use std::any::Any;
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
#[cfg(not(loom))]
use std::{cell::UnsafeCell, sync::atomic::AtomicU64, thread};

use khumbu_bell::cpus::{Cpus, cores};
use khumbu_bell::float::Environment;
use khumbu_bell::process::Maker;
use khumbu_bell::{Bell, Padded};
#[cfg(loom)]
use loom::{cell::UnsafeCell, sync::atomic::AtomicU64, thread};

use crate::Error;
use crate::arena::Arena;
use crate::deque::Deque;
use crate::meeting::{Abandoned, Seat};

const STOP: u64 = u64::MAX;
/// Closures up to this many words travel with the signal, which saves fetching the launcher's stack.
const INLINE: usize = 14;

type Payload = [MaybeUninit<usize>; INLINE];
type Call = unsafe fn(*const Payload, usize);

#[repr(C)]
struct Signal {
    launch: AtomicU64,
    job: UnsafeCell<Job>,
}

#[repr(C)]
struct Job(Call, Payload);

// SAFETY: the protocol above keeps the job's writer and its readers apart, and jobs are `Sync`.
unsafe impl Sync for Signal {}

/// Under loom, these check that the job's writer and its readers never meet.
impl Signal {
    #[inline]
    fn reading<R>(&self, read: impl FnOnce(*const Job) -> R) -> R {
        cfg_select! { loom => self.job.with(read), _ => read(self.job.get()) }
    }

    #[inline]
    fn writing(&self, write: impl FnOnce(*mut Job)) {
        cfg_select! { loom => self.job.with_mut(write), _ => write(self.job.get()) }
    }
}

#[derive(Default)]
struct Receipt {
    launch: AtomicU64,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

struct Shared {
    signal: Padded<Signal>,
    receipts: Vec<Padded<Receipt>>,
    started: Padded<Bell>,
    finished: Padded<Bell>,
    crowded: bool,
    /// The launcher's floating-point mode, which is published with the job. It is written only when it changes.
    float_mode: Padded<std::sync::atomic::AtomicU64>,
}

/// Marks the receipt of a job that panicked.
const PANICKED: u64 = 1 << 63;

thread_local! {
    static IN_KERNEL: Cell<bool> = const { Cell::new(false) };
}

/// What only the launcher of the moment may touch.
#[derive(Default)]
pub(crate) struct Launcher {
    launches: u64,
    pub arenas: [Arena; 2],
}

/// Threads that wait for launches. The thread that launches is one of them, as number 0.
///
/// Launches from several threads take turns. A launch from inside a kernel, when the pool is busy,
/// runs on temporary threads instead: one team's worth. An idle pool uses no CPU.
/// All threads run a launch in the launcher's floating-point mode.
pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<thread::JoinHandle<()>>,
    pub(crate) seats: Vec<Seat>,
    pub(crate) deques: Vec<Padded<Deque>>,
    launcher: Padded<Mutex<Launcher>>,
    maker: Maker,
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pool").field("threads", &self.threads()).finish()
    }
}

impl Pool {
    /// A pool of `threads`, which starts one fewer.
    ///
    /// # Errors
    /// If `threads` is 0, or the system refuses a thread.
    pub fn new(threads: usize) -> Result<Self, Error> {
        if threads == 0 {
            return Err(Error::NoThreads);
        }
        let shared = Arc::new(Shared {
            signal: Padded::new(Signal {
                launch: AtomicU64::new(0),
                job: UnsafeCell::new(Job(|_, _| {}, [MaybeUninit::uninit(); INLINE])),
            }),
            receipts: (1..threads).map(|_| Padded::default()).collect(),
            started: Padded::default(),
            finished: Padded::default(),
            float_mode: Padded::default(),
            crowded: threads > 1 && threads > cores(),
        });
        let (seats, deques) = (0..threads).map(|_| Default::default()).collect();
        let mut pool =
            Self { shared, workers: Vec::new(), seats, deques, launcher: Padded::default(), maker: Maker::here() };
        for thread in 1..threads {
            let (shared, cpus) = (Arc::clone(&pool.shared), Cpus::of_process());
            let serve = move || {
                cpus.adopt();
                shared.serve(thread);
            };
            pool.workers.push(thread::Builder::new().name(format!("team-{thread}")).spawn(serve)?);
        }
        Ok(pool)
    }

    /// A pool whose thread `i` stays on the `i`-th CPU that the caller may use, wrapping around.
    /// The launching thread is the caller's own, and is left as it is.
    ///
    /// # Errors
    /// As [`Pool::new`], or if the system refuses.
    #[cfg(all(target_os = "linux", not(loom)))]
    pub fn pinned(threads: usize) -> Result<Self, Error> {
        use std::os::unix::thread::JoinHandleExt;
        let check = |code: i32| if code == 0 { Ok(()) } else { Err(std::io::Error::from_raw_os_error(code)) };
        // SAFETY: a CPU set is plain bits.
        let empty: libc::cpu_set_t = unsafe { std::mem::zeroed() };
        let (pool, mut allowed) = (Self::new(threads)?, empty);
        // SAFETY: the thread is this one, and the set has the size given.
        check(unsafe { libc::pthread_getaffinity_np(libc::pthread_self(), size_of_val(&allowed), &mut allowed) })?;
        // SAFETY: each CPU is within the set.
        let cpus = (0..libc::CPU_SETSIZE as usize).filter(|&cpu| unsafe { libc::CPU_ISSET(cpu, &allowed) });
        for (worker, cpu) in pool.workers.iter().zip(cpus.cycle().skip(1)) {
            let mut only = empty;
            // SAFETY: the CPU is within the set.
            unsafe { libc::CPU_SET(cpu, &mut only) };
            // SAFETY: the worker has not been joined, and the set has the size given.
            check(unsafe { libc::pthread_setaffinity_np(worker.as_pthread_t(), size_of_val(&only), &only) })?;
        }
        Ok(pool)
    }

    /// How many threads it has. This is also the largest team.
    #[inline]
    pub fn threads(&self) -> usize {
        self.seats.len()
    }

    /// The team size that a launch gets unless it names one: the smallest that lets a league of
    /// `items` keep the whole pool busy.
    pub fn recommended_team_size(&self, items: usize) -> usize {
        (self.threads() / items.max(1)).max(1)
    }

    pub(crate) fn crowded(&self) -> bool {
        self.shared.crowded
    }

    /// Takes the pool's turn, or returns `None` if waiting for it could deadlock.
    #[inline]
    pub(crate) fn turn(&self) -> Option<Turn<'_>> {
        let launcher = match self.launcher.try_lock() {
            Ok(launcher) => launcher,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) if IN_KERNEL.get() => return None,
            Err(TryLockError::WouldBlock) => self.launcher.lock().unwrap_or_else(PoisonError::into_inner),
        };
        Some(Turn { shared: &self.shared, launcher })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.maker.is_elsewhere() {
            return std::mem::forget(std::mem::take(&mut self.workers));
        }
        self.shared.signal.launch.store(STOP, Release);
        self.shared.started.ring();
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

impl Shared {
    fn serve(&self, thread: usize) {
        IN_KERNEL.set(true);
        let receipt = &self.receipts[thread - 1];
        let mut own_mode = None;
        for expected in 1.. {
            let mut launch = 0;
            self.started.wait(self.crowded, || {
                launch = self.signal.launch.load(Acquire);
                launch >= expected
            });
            if launch == STOP {
                return;
            }
            let mode = Environment(self.float_mode.load(Relaxed));
            if own_mode.replace(mode) != Some(mode) {
                mode.install();
            }
            let outcome = self.signal.reading(|job| {
                // SAFETY: the job was published with this launch, and stays until our receipt.
                let Job(call, payload) = unsafe { &*job };
                // SAFETY: `call` was made for this payload.
                catch_unwind(AssertUnwindSafe(|| unsafe { call(payload, thread) }))
            });
            if let Err(panic) = outcome {
                *receipt.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
                launch |= PANICKED;
            }
            receipt.launch.store(launch, Release);
            self.finished.ring();
        }
    }
}

/// The right to launch on a pool.
pub(crate) struct Turn<'a> {
    shared: &'a Shared,
    pub launcher: MutexGuard<'a, Launcher>,
}

impl Turn<'_> {
    /// The number that the next launch will have.
    #[inline]
    pub fn next_launch(&self) -> u64 {
        self.launcher.launches + 1
    }

    /// Calls `job` with each thread's number, on that thread. A panic is passed on once all are done.
    #[inline]
    pub fn run<F: Fn(usize) + Copy + Sync>(&mut self, job: F) {
        if size_of::<F>() <= size_of::<Payload>() && align_of::<F>() <= align_of::<Payload>() {
            self.publish(job);
        } else {
            let borrowed = &job;
            self.publish(borrowed);
        }
        let nested = IN_KERNEL.replace(true);
        let own = catch_unwind(AssertUnwindSafe(|| job(0))).err();
        IN_KERNEL.set(nested);
        self.collect(own);
    }

    /// `F` must fit a payload.
    #[inline]
    fn publish<F: Fn(usize) + Copy + Sync>(&mut self, job: F) {
        self.launcher.launches += 1;
        if self.shared.receipts.is_empty() {
            return;
        }
        let Environment(mode) = Environment::current().mode();
        if self.shared.float_mode.load(Relaxed) != mode {
            self.shared.float_mode.store(mode, Relaxed);
        }
        self.shared.signal.writing(|place| {
            // SAFETY: the last launch has ended, so no worker is reading the job.
            let Job(call, payload) = unsafe { &mut *place };
            // SAFETY: the payload will hold an `F`, whose borrows outlive the launch.
            *call = |payload, thread| unsafe { (*payload.cast::<F>())(thread) };
            // SAFETY: `run` checked the size and the alignment.
            unsafe { payload.as_mut_ptr().cast::<F>().write(job) };
        });
        self.shared.signal.launch.store(self.launcher.launches, Release);
        self.shared.started.ring();
    }

    #[inline]
    fn collect(&self, mut panic: Option<Box<dyn Any + Send>>) {
        for receipt in &self.shared.receipts {
            let mut launch = 0;
            self.shared.finished.wait(self.shared.crowded, || {
                launch = receipt.launch.load(Acquire);
                launch & !PANICKED == self.launcher.launches
            });
            // Dropping a panic's payload can panic, so payloads are only moved until all are done.
            if launch & PANICKED != 0 && panic.as_ref().is_none_or(|panic| panic.is::<Abandoned>()) {
                panic = receipt.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
            }
        }
        if let Some(panic) = panic {
            assert!(
                !panic.is::<Abandoned>(),
                "a member of a team finished while the others waited for it in a team operation"
            );
            resume_unwind(panic);
        }
    }
}

/// A place for each thread's result, on the stack in a small pool.
pub(crate) struct Results<V>(smallvec::SmallVec<[Mutex<Option<V>>; 16]>);

impl<V> Results<V> {
    pub fn new(count: usize) -> Self {
        Self((0..count).map(|_| Mutex::new(None)).collect())
    }

    pub fn put(&self, index: usize, value: V) {
        *self.0[index].lock().unwrap_or_else(PoisonError::into_inner) = Some(value);
    }

    pub fn take(&self, index: usize) -> Option<V> {
        self.0[index].lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    pub fn join(self, reducer: &impl crate::Reducer<V>) -> V {
        (0..self.0.len())
            .filter_map(|index| self.take(index))
            .fold(reducer.init(), |total, value| reducer.join(total, value))
    }
}

#[cfg(all(test, loom))]
mod tests {
    use super::*;

    /// A count for each thread, in plain memory.
    struct Counts(Vec<UnsafeCell<usize>>);
    // SAFETY: loom checks every access.
    unsafe impl Sync for Counts {}

    impl Counts {
        fn add(&self, thread: usize, more: usize) -> usize {
            // SAFETY: loom checks every access.
            self.0[thread].with_mut(|count| unsafe {
                *count += more;
                *count
            })
        }
    }

    fn with_pool(threads: usize, preemptions: usize, test: fn(&Pool, &Counts)) {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(preemptions);
        model.check(move || {
            test(&Pool::new(threads).unwrap(), &Counts((0..threads).map(|_| UnsafeCell::new(0)).collect()))
        });
    }

    #[test]
    fn loom_each_launch_runs_once_on_each_thread_and_publishes_writes_both_ways() {
        let test = |pool: &Pool, counts: &Counts| {
            for (more, expected) in [(1, 2), (10, 22)] {
                pool.turn().unwrap().run(move |thread| _ = counts.add(thread, more));
                (0..pool.threads()).for_each(|thread| assert_eq!(counts.add(thread, more), expected));
            }
        };
        with_pool(2, 3, test);
        with_pool(3, 1, test);
    }

    #[test]
    fn loom_a_workers_panic_reaches_the_launcher_and_the_pool_goes_on() {
        with_pool(2, 2, |pool, counts| {
            let failing = |thread| {
                if thread == 1 {
                    resume_unwind(Box::new("planted"));
                }
            };
            // The turn outlives the panic, since loom cannot switch threads during one.
            let mut turn = pool.turn().unwrap();
            assert!(catch_unwind(AssertUnwindSafe(|| turn.run(failing))).unwrap_err().is::<&str>());
            turn.run(|thread| _ = counts.add(thread, 1));
            assert_eq!([0, 1].map(|thread| counts.add(thread, 0)), [1, 1]);
        });
    }
}
