//! What is known of whether an op keeps to its stream. [`stray`](super::stray) finds that out.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// Only the control thread uses it.
#[derive(Default)]
pub(crate) struct Conduct {
    /// How many of its next runs are looks, and how many it has had.
    pub(super) due: AtomicUsize,
    pub(super) looks: AtomicUsize,
    pub(super) is_stray: AtomicBool,
    /// Set if nobody will ask for the outcome.
    pub warns: AtomicBool,
}

impl Conduct {
    /// Makes the op's next `runs` looks.
    pub fn examine(&self, runs: usize) {
        self.due.store(runs, Relaxed);
    }

    #[inline]
    pub fn is_stray(&self) -> bool {
        self.is_stray.load(Relaxed)
    }

    /// Whether its next run must go through [`run_fenced`](super::stray::run_fenced).
    #[inline]
    pub fn needs_fence(&self) -> bool {
        self.is_stray() || self.due.load(Relaxed) > 0
    }
}
