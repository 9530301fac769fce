//! The functions that translated code calls. Their interfaces are in `support.f90`, in the translator's crate.
//!
//! The first thread to reach a nest owns the queue, and on any other they do nothing. No thread can meet its pending
//! nests: threads hand data over only in code that was not translated, and the queue runs before all such code.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::band::Span;
use crate::frame::Value;
use crate::process::{Process, Switches};
use crate::schedule::Order;

static IS_OWNED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// It has no destructor, so it is still there when the program exits.
    static PROCESS: Cell<Option<&'static mut Process>> = const { Cell::new(None) };
}

fn with<T: Default>(work: impl FnOnce(&mut Process) -> T) -> T {
    PROCESS.with(|cell| {
        let Some(process) = cell.take() else { return T::default() };
        let result = work(process);
        cell.set(Some(process));
        result
    })
}

extern "C" fn print_verdict() {
    if let Some(verdict) = with(|process| process.verdict()) {
        crate::say(format_args!("{verdict}"));
    }
}

/// Whether to describe a nest of `count` iterations. If not, it may run now.
#[unsafe(no_mangle)]
extern "C" fn khumbu_queue_open(switches: &'static Switches, count: i64, has_results: i64) -> bool {
    unsafe extern "C" {
        safe fn atexit(function: extern "C" fn()) -> c_int;
    }
    if !IS_OWNED.load(Relaxed) && !IS_OWNED.swap(true, Relaxed) {
        PROCESS.set(Some(Box::leak(Box::new(Process::new(switches)))));
        atexit(print_verdict);
    }
    with(|process| process.open(count, has_results != 0))
}

/// Gives the nest's body and the range of its outer loop.
#[unsafe(no_mangle)]
extern "C" fn khumbu_queue_body(body: usize, first: i64, last: i64) {
    with(|process| process.draft.frame.reset(body, first, last));
}

/// Gives the next array, with the lower and the upper bound of each dimension.
#[unsafe(no_mangle)]
unsafe extern "C" fn khumbu_queue_array(address: usize, bytes: i64, rank: i64, bounds: *const i64) {
    // SAFETY: it has two numbers for each dimension.
    let bounds = unsafe { std::slice::from_raw_parts(bounds, 2 * rank as usize) };
    with(|process| {
        process.draft.earlier = process.draft.bands.len();
        process.draft.frame.add_array(address as i64, bytes, bounds);
    });
}

/// Gives an access to the latest array.
#[unsafe(no_mangle)]
unsafe extern "C" fn khumbu_queue_reach(writes: i64, rank: i64, reach: *const i64) {
    // SAFETY: it has three numbers for each dimension.
    let reach = unsafe { std::slice::from_raw_parts(reach, 3 * rank as usize) };
    with(|process| process.draft.add_reach(reach, writes != 0));
}

/// Copies the next scalar.
#[unsafe(no_mangle)]
unsafe extern "C" fn khumbu_queue_value(scalar: *const u8, bytes: i64) {
    let mut value = Value::default();
    // SAFETY: the scalar has so many bytes.
    value.0[..bytes as usize].copy_from_slice(unsafe { std::slice::from_raw_parts(scalar, bytes as usize) });
    with(|process| process.draft.frame.values.push(value));
}

/// Whether the nest was queued. One that carries scalars has then run too.
#[unsafe(no_mangle)]
extern "C" fn khumbu_queue_add(site: i64, order: i64) -> bool {
    with(|process| process.add(site, [Order::Loop, Order::Carried, Order::Statement][order as usize]))
}

/// What the nest that has just run left in a scalar.
#[unsafe(no_mangle)]
extern "C" fn khumbu_queue_result(index: i64, result: &mut [u8; size_of::<Value>()]) {
    *result = with(|process| process.draft.frame.values[index as usize]).0;
}

/// Comes before a nest that was opened runs in its place.
#[unsafe(no_mangle)]
extern "C" fn khumbu_queue_close() {
    with(Process::close);
}

/// Comes before an access to memory that a queued nest may use.
#[unsafe(no_mangle)]
extern "C" fn khumbu_queue_guard(address: usize, bytes: i64, writes: i64) {
    with(|process| process.touch(Span(address as i64, address as i64 + bytes - 1), writes != 0));
}

/// Fortran itself gives no address as a number.
#[unsafe(no_mangle)]
extern "C" fn khumbu_queue_address(address: usize) -> i64 {
    address as i64
}

/// Comes before code that may touch anything.
#[unsafe(no_mangle)]
extern "C" fn khumbu_queue_drain() {
    with(Process::drain);
}

/// Comes right before one of MPI's common calls.
#[unsafe(no_mangle)]
extern "C" fn khumbu_queue_message() {
    with(Process::message);
}

/// Comes right before a call of the procedure `callee`, if it may leave nests queued. Otherwise `callee` is 0.
#[unsafe(no_mangle)]
extern "C" fn khumbu_queue_call(callee: i64) {
    with(|process| process.call(callee));
}

/// Comes first in a procedure, and returns the mark to leave it with.
#[unsafe(no_mangle)]
extern "C" fn khumbu_queue_enter(procedure: i64) -> i64 {
    with(|process| if std::mem::take(&mut process.callee) == procedure { -1 } else { process.deferred as i64 })
}

/// Comes last in a procedure. Unless its caller allowed otherwise, the nests that it queued run now.
#[unsafe(no_mangle)]
extern "C" fn khumbu_queue_leave(mark: &mut i64) {
    // Under a blanket SAVE, recursive calls share the mark. The outer ones then find 0, which is always safe.
    let mark = std::mem::take(mark);
    with(|process| {
        if mark >= 0 && process.deferred != mark as u64 {
            process.drain();
        }
    });
}
