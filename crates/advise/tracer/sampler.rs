//! Samples where the thread that started MPI is, so that the work between two calls has a name.
//!
//! Linux writes the samples into a ring in memory, as it does for `perf`. A timer's signal would not do: the program
//! may reset, catch or wait for any signal, and any handler can cut a system call short.

use std::ffi::{c_int, c_long};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::process;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::format::Record;
use crate::system::{CLOCK_MONOTONIC, mmap, munmap};

/// In nanoseconds of the thread's CPU time. It is no multiple of a round length of step.
const PERIOD: u64 = 3_970_000;
/// The ring's size, unless a page is larger. It holds the latest second of samples.
const RING_BYTES: usize = 8 << 10;
/// The number of the system call.
const PERF_EVENT_OPEN: Option<c_long> = match () {
    () if cfg!(target_arch = "x86_64") => Some(298),
    () if cfg!(target_arch = "aarch64") => Some(241),
    () => None,
};

/// `perf_event_attr`, as of Linux 4.1.
#[derive(Default)]
#[repr(C)]
struct Attributes {
    kind: u32,
    size: u32,
    event: u64,
    period: u64,
    fields: u64,
    read_format: u64,
    flags: u64,
    unused: [u32; 11],
    clock: c_int,
}

/// A record of the ring. The only other kind, which tells of throttling, has the same size.
#[repr(C)]
struct Sample {
    kind: u32,
    flags_and_size: u32,
    address: u64,
    thread: u64,
    time: i64,
}

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
    safe fn getpagesize() -> c_int;
}

pub struct Sampler {
    /// A page of the kernel's counters, which the ring follows.
    mapping: isize,
    page_bytes: usize,
    ring_bytes: usize,
    read: usize,
    /// A process that this one forks does not get the mapping.
    process: u32,
}

impl Sampler {
    /// Samples the calling thread, if the system allows it.
    pub fn start() -> Option<Self> {
        const SOFTWARE: u32 = 1;
        const TASK_CLOCK: u64 = 1;
        const ADDRESS_THREAD_TIME: u64 = 0x1 | 0x2 | 0x4;
        const NO_KERNEL_NO_HYPERVISOR_OWN_CLOCK: u64 = 1 << 5 | 1 << 6 | 1 << 25;
        const THIS_THREAD_ANY_CORE_NO_GROUP_CLOEXEC: [c_long; 4] = [0, -1, -1, 8];
        // In a ring that cannot be written, the kernel puts new records over the oldest.
        const READ: c_int = 0x1;
        const SHARED: c_int = 0x1;
        let attributes = Attributes {
            kind: SOFTWARE,
            size: size_of::<Attributes>() as u32,
            event: TASK_CLOCK,
            period: PERIOD,
            fields: ADDRESS_THREAD_TIME,
            flags: NO_KERNEL_NO_HYPERVISOR_OWN_CLOCK,
            clock: CLOCK_MONOTONIC,
            ..Attributes::default()
        };
        let [thread, core, group, flags] = THIS_THREAD_ANY_CORE_NO_GROUP_CLOEXEC;
        // SAFETY: the attributes are laid out as the kernel's, and the descriptor is new.
        let event = unsafe {
            let descriptor = syscall(PERF_EVENT_OPEN?, &raw const attributes, thread, core, group, flags);
            (descriptor >= 0).then(|| OwnedFd::from_raw_fd(descriptor as c_int))?
        };
        let page_bytes = getpagesize() as usize;
        let ring_bytes = RING_BYTES.max(page_bytes);
        // SAFETY: the mapping is new. It keeps the event alive once the descriptor is closed.
        let mapping = unsafe { mmap(0, page_bytes + ring_bytes, READ, SHARED, event.as_raw_fd(), 0) };
        (mapping != -1).then(|| Self { mapping, page_bytes, ring_bytes, read: 0, process: process::id() })
    }

    fn is_mapped(&self) -> bool {
        self.process == process::id()
    }

    /// Passes on the samples since the last time.
    pub fn drain(&mut self, mut record: impl FnMut(Record)) {
        /// Where the first page counts the bytes that were ever written.
        const DATA_HEAD: usize = 1024;
        const SAMPLE: u32 = 9;
        if !self.is_mapped() {
            return;
        }
        let mapping = self.mapping as usize;
        // SAFETY: the word is in the mapping, and a relaxed load may read memory that cannot be written.
        let written = unsafe { &*((mapping + DATA_HEAD) as *const AtomicUsize) }.load(Ordering::Relaxed);
        std::sync::atomic::fence(Ordering::Acquire);
        let first = std::mem::replace(&mut self.read, written).max(written.saturating_sub(self.ring_bytes));
        for at in (first..written).step_by(size_of::<Sample>()) {
            let at = mapping + self.page_bytes + (at % self.ring_bytes) / size_of::<Sample>() * size_of::<Sample>();
            // SAFETY: a whole record lies there, and any bits are valid in it.
            let Sample { kind, address, time, .. } = unsafe { (at as *const Sample).read_volatile() };
            if kind == SAMPLE {
                record(Record::Sample { time, address });
            }
        }
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        if self.is_mapped() {
            // SAFETY: the mapping is this sampler's.
            unsafe { munmap(self.mapping, self.page_bytes + self.ring_bytes) };
        }
    }
}
