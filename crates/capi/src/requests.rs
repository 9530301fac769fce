//! Communication that the executor can see, and ending a step early.

use std::ffi::{c_char, c_int, c_void};

use khumbu::graph::Kind;

use crate::boundary::{closure, declaring, null, status, text, with};
use crate::{khumbu_callback, khumbu_program};

/// Moves a request along, as `MPI_Test` does, and sets `*done`. If `block` is not 0 it waits instead, as
/// `MPI_Wait` does. It returns 0 on success, and may be called again once the request is done.
pub type khumbu_completion = Option<unsafe extern "C" fn(user: *mut c_void, block: c_int, done: *mut c_int) -> c_int>;

/// In the callback of a post: leaves a request to Khumbu, which tests it in polls and completes it in the
/// post's wait, running queued ops only until it is done. khumbu_mpi.h has this for an `MPI_Request`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_hand_over(complete: khumbu_completion, user: *mut c_void) -> c_int {
    // SAFETY: the crate's contract.
    status(|| unsafe { khumbu_front::hand_over_raw(complete.ok_or_else(|| null("the completion"))?, user) })
}

/// Adds a host op that lets transfers make progress, for the search to place, as many MPI libraries move
/// no data between calls. It tests the requests that were handed over, and then calls the callback, unless
/// that is null. The callback may test your other requests, and must not block.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn khumbu_poll(
    program: Option<&khumbu_program>,
    name: *const c_char,
    clauses: *const c_char,
    callback: khumbu_callback,
    user: *mut c_void,
) -> c_int {
    declaring(program, |session| {
        // SAFETY: the crate's contract.
        let (name, callback) = unsafe { (text(name, "an op's name")?, closure(callback, user)) };
        // SAFETY: the crate's contract.
        let clauses = if clauses.is_null() { "" } else { unsafe { text(clauses, "a clause") }? };
        session.op(name, Kind::Host, &format!("poll; {clauses}"), callback).map(drop)
    })
}

/// In the callback of a host op with the clause "may_end": ends the step on all ranks once the callback
/// returns. Ops that were declared later do not run, except to finish messages that have been started.
/// The original step calls it too, wherever it returns early.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_end_step() -> c_int {
    status(khumbu_front::end_step)
}

/// Returns 1 if any rank called `khumbu_end_step` in the latest step, and else 0.
#[unsafe(no_mangle)]
pub extern "C" fn khumbu_ended_early(program: Option<&khumbu_program>) -> c_int {
    let mut ended = false;
    with(program, |session| {
        ended = session.ended_early();
        Ok(())
    });
    ended.into()
}
