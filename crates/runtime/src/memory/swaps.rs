//! The swaps between steps.

use crate::Buffers;

/// What follows each step: its swaps, and the count of steps.
#[derive(Default)]
pub(crate) struct Swaps {
    /// By the buffers' indices.
    pub pairs: Vec<[usize; 2]>,
    /// For each buffer, the one that had its memory at the latest [`Swaps::mark`].
    origins: Vec<usize>,
    /// How many steps the program has taken, and how many it had at that mark.
    pub steps: u64,
    marked_steps: u64,
    /// Whether its steps are a tuning's own, which are not counted.
    pub is_on_trial: bool,
}

impl Swaps {
    #[inline]
    pub fn end_step(&mut self, buffers: &mut Buffers) {
        self.steps += u64::from(!self.is_on_trial);
        self.apply(buffers);
    }

    #[inline]
    pub fn apply(&mut self, buffers: &mut Buffers) {
        for &[a, b] in &self.pairs {
            buffers.storage.swap(a, b);
            self.origins.swap(a, b);
        }
    }

    /// Makes the buffers' present memory the one that [`Swaps::undo`] gives back.
    pub fn mark(&mut self, buffers: &Buffers) {
        self.origins = Vec::from_iter(0..buffers.storage.len());
        self.marked_steps = self.steps;
    }

    pub fn undo(&mut self, buffers: &mut Buffers) {
        self.steps = self.marked_steps;
        for buffer in 0..self.origins.len() {
            while self.origins[buffer] != buffer {
                let origin = self.origins[buffer];
                buffers.storage.swap(buffer, origin);
                self.origins.swap(buffer, origin);
            }
        }
    }
}
