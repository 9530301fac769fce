//! How a callback in another language learns where a buffer is. Swaps move buffers, and while steps run ahead, the ops of
//! several steps may run at once, so the answer is kept for each thread.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;

use crate::Error;
use crate::body::bindings::{Bindings, Frame};
use crate::memory::storage::find;

type Source = Option<(*const Bindings, *const Frame)>;

thread_local! {
    /// The addresses for the callback that this thread is in.
    static SOURCE: Cell<Source> = const { Cell::new(None) };
}

/// Holds the outer callback's source, to put it back. An op of one program may run a step of another.
struct Outer(Source);

impl Drop for Outer {
    #[inline]
    fn drop(&mut self) {
        SOURCE.set(self.0);
    }
}

/// Runs a callback, to which [`address`] and [`step_number`] give what `frame` has.
#[inline]
pub(crate) fn during<T>(bindings: &Bindings, frame: &Frame, callback: impl FnOnce() -> T) -> T {
    let _outer = Outer(SOURCE.replace(Some((bindings, frame))));
    callback()
}

/// Where a buffer is in the step of the callback that this thread is in, or `None` if it is in none.
pub fn address(name: &str) -> Option<Result<*mut c_void, Error>> {
    let (bindings, frame) = SOURCE.get()?;
    // SAFETY: the pointers are set only for as long as `during` borrows what they point to, on this thread.
    let (bindings, frame) = unsafe { (&*bindings, &*frame) };
    bindings.was_asked.store(true, Relaxed);
    Some(find(&bindings.names, name).map(|buffer| frame.addresses[buffer].load(Relaxed).cast()))
}

/// The [number](crate::Context::step_number) of the step of the callback that this thread is in, or `None` if it is in none.
pub fn step_number() -> Option<u64> {
    // SAFETY: as in `address`.
    SOURCE.get().map(|(_, frame)| unsafe { &*frame }.step_number())
}
