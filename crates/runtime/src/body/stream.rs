//! Which stream a device op is on, for a body that keeps something for each: scratch, a library's handle, a Kokkos instance.

use std::cell::Cell;

thread_local! {
    static INDEX: Cell<usize> = const { Cell::new(0) };
}

/// The index of the calling device op's stream, from 0. Any other caller gets 0.
pub fn index() -> usize {
    INDEX.get()
}

/// While it lives, this thread runs the ops of a stream. It holds the earlier index, as an op may run a step of another program.
pub(crate) struct OnStream(usize);

impl OnStream {
    #[inline]
    pub fn enter(index: usize) -> Self {
        Self(INDEX.replace(index))
    }
}

impl Drop for OnStream {
    #[inline]
    fn drop(&mut self) {
        INDEX.set(self.0);
    }
}
