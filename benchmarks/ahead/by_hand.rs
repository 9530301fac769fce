//! The pipeline as an expert would write it, with no Khumbu in it: the host issues a step, and then looks at the change
//! of the step before, which has a slot of its own. A spinning thread plays the device, with the same latencies.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use crate::{LAUNCH, WAKE_UP, kernels};

/// A counter on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicU64);

/// What the host and the device share. Arrays have a slot for even steps and one for odd.
#[derive(Default)]
struct Stream {
    issued: Counter,
    done: Counter,
    /// In nanoseconds from the start.
    issue_times: [AtomicU64; 2],
    changes: [AtomicU64; 2],
}

fn spin_until(holds: impl Fn() -> bool) {
    while !holds() {
        std::hint::spin_loop();
    }
}

pub struct Pipeline {
    pub old: Vec<f64>,
    new: Vec<f64>,
    pub total: f64,
}

impl Pipeline {
    pub fn new() -> Self {
        Self { old: kernels::first_grid(), new: kernels::first_grid(), total: 0.0 }
    }

    pub fn run(&mut self, steps: u64) {
        let (stream, start, Self { old, new, total }) = (Stream::default(), Instant::now(), self);
        let slot = |step: u64| step as usize % 2;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for step in 0..steps {
                    spin_until(|| stream.issued.0.load(Acquire) > step);
                    let launched = Duration::from_nanos(stream.issue_times[slot(step)].load(Relaxed)) + LAUNCH;
                    spin_until(|| start.elapsed() >= launched);
                    kernels::relax(old, new);
                    kernels::wrap(new);
                    stream.changes[slot(step)].store(kernels::change(old, new).to_bits(), Relaxed);
                    stream.done.0.store(step + 1, Release);
                    std::mem::swap(old, new);
                }
            });
            for step in 0..=steps {
                if step < steps {
                    stream.issue_times[slot(step)].store(start.elapsed().as_nanos() as u64, Relaxed);
                    stream.issued.0.store(step + 1, Release);
                }
                let Some(before) = step.checked_sub(1) else { continue };
                if stream.done.0.load(Acquire) <= before {
                    spin_until(|| stream.done.0.load(Acquire) > before);
                    let woken = Instant::now() + WAKE_UP;
                    spin_until(|| Instant::now() >= woken);
                }
                kernels::watch(total, f64::from_bits(stream.changes[slot(before)].load(Relaxed)));
            }
        });
    }
}
