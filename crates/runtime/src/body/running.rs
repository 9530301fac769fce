//! What code can ask of the executor though it gets no context: a callback in another language, or an original step.

use std::cell::Cell;
use std::ffi::c_void;
use std::rc::Rc;

use khumbu_core::Kind;

use crate::body::messages::{Completion, Pending};
use crate::{Error, HostContext, Request};

/// The user's code that a thread is in.
#[derive(Clone, Copy)]
enum Running {
    Nothing,
    /// The callback of a host op, a post or a wait, with its [`HostContext`].
    Op(*const ()),
    Original {
        may_end: bool,
        ends: bool,
    },
}

thread_local! {
    static RUNNING: Cell<Running> = const { Cell::new(Running::Nothing) };
}

/// Holds what was running before, to put it back. An op of one program may run a step of another.
struct Outer(Running);

impl Drop for Outer {
    #[inline]
    fn drop(&mut self) {
        RUNNING.set(self.0);
    }
}

/// Runs the callback of `op`.
#[inline]
pub(crate) fn as_op<T>(op: &HostContext, callback: impl FnOnce() -> T) -> T {
    let _outer = Outer(RUNNING.replace(Running::Op(std::ptr::from_ref(op).cast())));
    op.call(callback)
}

/// Runs an original step, and also returns whether it asked to end the step.
pub(crate) fn as_original<T>(may_end: bool, original: impl FnOnce() -> T) -> (T, bool) {
    let _outer = Outer(RUNNING.replace(Running::Original { may_end, ends: false }));
    (original(), matches!(RUNNING.get(), Running::Original { ends: true, .. }))
}

/// Runs `work` on the context of the op in hand, if `allows` says that it is the right kind. Else the error is `refusal`.
#[inline]
fn with_op(
    allows: impl FnOnce(&HostContext) -> bool,
    refusal: &str,
    work: impl FnOnce(&HostContext) -> Result<(), Error>,
) -> Result<(), Error> {
    let op = match RUNNING.get() {
        // SAFETY: the pointer is set only for as long as `as_op` borrows the context, on this thread.
        Running::Op(op) => Some(unsafe { &*op.cast::<HostContext>() }),
        _ => None,
    };
    match op {
        Some(op) if allows(op) => work(op),
        _ => Err(Error::Input(refusal.into())),
    }
}

fn leave_to_wait(pending: Pending) -> Result<(), Error> {
    with_op(|op| op.op.kind == Kind::Post, "only a post can hand over a request", |op| op.complete(pending))
}

/// As [`HostContext::hand_over`], from the callback of a post.
pub fn hand_over(request: Rc<dyn Request>) -> Result<(), Error> {
    leave_to_wait(Pending::Request(request))
}

/// As [`hand_over`], for a request in C.
///
/// # Safety
/// `complete` must be good to call with `user` until the step ends.
pub unsafe fn hand_over_raw(complete: Completion, user: *mut c_void) -> Result<(), Error> {
    leave_to_wait(Pending::Foreign(complete, user))
}

/// As [`HostContext::end_step`], from the callback of a host op, or from an original step.
pub fn end_step() -> Result<(), Error> {
    if let Running::Original { .. } = RUNNING.get() {
        return end_original_step();
    }
    with_op(
        |op| op.op.may_end,
        "only a host op that is declared `may_end`, or the original step, can end the step",
        |op| {
            op.end_step();
            Ok(())
        },
    )
}

/// In an [original step](crate::Program::original) that is about to return early: says that the step has
/// [ended early](crate::Step::ended_early), as [`HostContext::end_step`] does in an op.
///
/// # Errors
/// Outside an original step, or if no op [may end](crate::OpBuilder::may_end) the step.
pub fn end_original_step() -> Result<(), Error> {
    let refusal = match RUNNING.get() {
        Running::Original { may_end: true, .. } => {
            RUNNING.set(Running::Original { may_end: true, ends: true });
            return Ok(());
        }
        Running::Original { .. } => "the original can end the step only if an op can too; declare that op `may_end`",
        _ => "no original step is running",
    };
    Err(Error::Input(refusal.into()))
}
