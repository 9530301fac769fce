//! What all of Khumbu's threads need: a way to wait for each other, and the state that they take over from the caller.
//!
//! This crate is a part of Khumbu's other crates, and is not meant to be used on its own.

pub mod cpus;
pub mod float;
pub mod process;

#[cfg(loom)]
use loom::sync;
#[cfg(not(loom))]
use std::sync;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

pub use crossbeam_utils::CachePadded as Padded;
use sync::atomic::{AtomicUsize, Ordering, fence};

/// Spins before the first yield: a few microseconds, about the cost of losing the core.
const SPINS: usize = 200;
/// Yielding goes on this long, because waking a sleeper takes tens of microseconds.
const YIELDING: Duration = Duration::from_millis(1);

/// Lets threads wait for a condition on atomics: they spin, then yield, then sleep. Whoever makes it true then rings.
///
/// No wake-up is lost. A sleeper counts itself, fences, and tests the condition; a ringer has made
/// the condition true, fences, and reads the count. The two fences are ordered, so one of them sees
/// the other. The sleeper holds the lock from its test until it sleeps, and the ringer takes it.
#[derive(Debug, Default)]
pub struct Bell {
    sleepers: AtomicUsize,
    lock: sync::Mutex<()>,
    wake: sync::Condvar,
}

impl Bell {
    /// Returns once `done` does. Set `crowded` if threads outnumber cores: then it never spins.
    #[inline]
    pub fn wait(&self, crowded: bool, mut done: impl FnMut() -> bool) {
        for _ in 0..if crowded || cfg!(loom) { 1 } else { SPINS } {
            if done() {
                return;
            }
            std::hint::spin_loop();
        }
        self.linger(&mut done);
    }

    #[cold]
    fn linger(&self, done: &mut dyn FnMut() -> bool) {
        let start = Instant::now();
        while !cfg!(loom) && start.elapsed() < YIELDING {
            std::thread::yield_now();
            if done() {
                return;
            }
        }
        self.sleep(done);
    }

    /// Returns once `done` does, using no CPU meanwhile.
    pub fn sleep(&self, mut done: impl FnMut() -> bool) {
        let mut guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        self.sleepers.fetch_add(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        while !done() {
            guard = self.wake.wait(guard).unwrap_or_else(PoisonError::into_inner);
        }
        self.sleepers.fetch_sub(1, Ordering::Relaxed);
    }

    /// Wakes the sleepers, if there are any, to test their conditions again.
    #[inline]
    pub fn ring(&self) {
        fence(Ordering::SeqCst);
        if self.sleepers.load(Ordering::Relaxed) > 0 {
            drop(self.lock.lock());
            self.wake.notify_all();
        }
    }
}
