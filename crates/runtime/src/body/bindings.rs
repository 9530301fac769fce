//! What the handles of buffers and parameters stand for while ops run.

use std::any::Any;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

/// One of this rank's parameters.
pub(crate) struct Setting {
    /// A `Vec` of its values.
    pub values: Box<dyn Any + Send + Sync>,
    /// The index of the loaded schedule's value.
    pub chosen: AtomicUsize,
}

thread_local! {
    /// Whether an op on this thread has asked for its step's number, since the guard last cleared this.
    pub(crate) static NUMBER_WAS_ASKED: Cell<bool> = const { Cell::new(false) };
}

/// What an op's own step has: its number, and each buffer's address.
pub(crate) struct Frame {
    pub number: AtomicU64,
    pub addresses: Vec<AtomicPtr<u8>>,
}

impl Frame {
    pub fn new(buffers: usize) -> Self {
        Self { number: 0.into(), addresses: (0..buffers).map(|_| AtomicPtr::default()).collect() }
    }

    #[inline]
    pub fn step_number(&self) -> u64 {
        NUMBER_WAS_ASKED.set(true);
        self.number.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, number: u64, addresses: impl Iterator<Item = *mut u8>) {
        self.number.store(number, Relaxed);
        self.addresses.iter().zip(addresses).for_each(|(own, address)| own.store(address, Relaxed));
    }
}

/// What the handles of buffers and parameters stand for during a step.
///
/// What an op reads of it does not change until the op is done. Relaxed ordering is enough, as issuing an op orders that before the op.
pub(crate) struct Bindings {
    /// The number that the program's handles carry.
    pub program: u32,
    /// Each buffer's name.
    pub names: Vec<String>,
    /// Steps that run ahead take turns with several slots.
    pub slots: Vec<Frame>,
    /// Whether a callback has asked for an [address](crate::body::addresses) since the schedule was loaded.
    pub was_asked: AtomicBool,
    pub parameters: Vec<Setting>,
}
