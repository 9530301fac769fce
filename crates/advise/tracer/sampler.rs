//! Samples where the thread that started MPI is, so that the work between two calls has a name.
//!
//! The timer counts that thread's own CPU time, so it never wakes it from a sleep.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use crate::format::Record;
use crate::system::{Action, gettid, now, sigaction};

/// In nanoseconds: a tick of a usual kernel, and no multiple of a round length of step.
const PERIOD: i64 = 3_970_000;
/// A real-time signal that neither programs nor MPI libraries are known to use.
const SIGNAL: c_int = 59;
/// How many of the latest samples are kept from one call to the next.
const KEPT: usize = 256;
/// Which word of a `ucontext_t` is the program counter.
const COUNTER_WORD: Option<usize> = match () {
    () if cfg!(target_arch = "x86_64") => Some(21),
    () if cfg!(target_arch = "aarch64") => Some(55),
    () => None,
};

static SAMPLES: [[AtomicU64; 2]; KEPT] = [const { [const { AtomicU64::new(0) }; 2] }; KEPT];
static TAKEN: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
#[repr(C)]
struct Event {
    value: usize,
    signal: c_int,
    notify: c_int,
    thread: c_int,
    padding: [c_int; 11],
}

// The C library had these in librt until 2.34.
#[link(name = "rt")]
unsafe extern "C" {

    fn timer_create(clock: c_int, event: &Event, timer: &mut usize) -> c_int;
    fn timer_settime(timer: usize, flags: c_int, times: &[i64; 4], old: usize) -> c_int;
    fn timer_delete(timer: usize) -> c_int;
}

extern "C" fn take(_: c_int, _: usize, context: *const u64) {
    let Some(word) = COUNTER_WORD else { return };
    let taken = TAKEN.load(Ordering::Relaxed);
    let [time, address] = &SAMPLES[taken % KEPT];
    time.store(now() as u64, Ordering::Relaxed);
    // SAFETY: the kernel passes the interrupted thread's `ucontext_t`.
    address.store(unsafe { *context.add(word) }, Ordering::Relaxed);
    TAKEN.store(taken + 1, Ordering::Release);
}

pub struct Sampler {
    timer: usize,
    read: usize,
}

impl Sampler {
    /// Samples the calling thread, unless the program has its own use for the signal.
    pub fn start() -> Option<Self> {
        const SIGINFO_ONSTACK_RESTART: c_int = 0x4 | 0x0800_0000 | 0x1000_0000;
        const SIGEV_THREAD_ID: c_int = 4;
        const CLOCK_THREAD_CPUTIME_ID: c_int = 3;
        let action = Action::new(take as *const () as usize, SIGINFO_ONSTACK_RESTART);
        let event = Event { signal: SIGNAL, notify: SIGEV_THREAD_ID, thread: gettid(), ..Event::default() };
        let (mut present, mut timer) = (Action::default(), 0);
        // SAFETY: the structures are laid out as the C library's, and the handler uses only atomics and the clock.
        let started = unsafe {
            sigaction(SIGNAL, None, Some(&mut present)) == 0
                && present.handler == 0
                && sigaction(SIGNAL, Some(&action), None) == 0
                && timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &mut timer) == 0
                && timer_settime(timer, 0, &[0, PERIOD, 0, PERIOD], 0) == 0
        };
        started.then(|| Self { timer, read: 0 })
    }

    /// The samples since the last time.
    pub fn drain(&mut self) -> impl Iterator<Item = Record> {
        let taken = TAKEN.load(Ordering::Acquire);
        (std::mem::replace(&mut self.read, taken).max(taken.saturating_sub(KEPT))..taken).map(|at| {
            let [time, address] = SAMPLES[at % KEPT].each_ref().map(|word| word.load(Ordering::Relaxed));
            Record::Sample { time: time as i64, address }
        })
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        // SAFETY: the timer is this sampler's.
        unsafe { timer_delete(self.timer) };
    }
}
