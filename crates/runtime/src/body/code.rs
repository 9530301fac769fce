//! The user's code, behind one interface whatever its type, and with its panics caught.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// What a body returns: nothing, or a `Result` whose error fails the step.
pub trait Outcome {
    /// The error's message, if there is one.
    fn failure(self) -> Option<String>;
}

impl Outcome for () {
    #[inline]
    fn failure(self) -> Option<String> {
        None
    }
}

impl<E: Display> Outcome for Result<(), E> {
    #[inline]
    fn failure(self) -> Option<String> {
        self.err().map(|error| error.to_string())
    }
}

/// The code of an op that gets a context of type `C`.
pub(crate) trait Code<C: ?Sized> {
    /// Is called, untimed, whenever a schedule that uses the op is loaded.
    fn prepare(&mut self) {}

    /// Runs it, and returns the cause if it fails.
    fn run(&mut self, context: &C) -> Option<String>;
}

/// A closure, with state that is built the first time that a schedule needs it.
pub(crate) struct Closure<P, S, F> {
    prepare: Option<P>,
    state: Option<S>,
    body: F,
}

impl<P, S, F> Closure<P, S, F> {
    pub fn with_state(prepare: P, body: F) -> Self {
        Self { prepare: Some(prepare), state: None, body }
    }
}

impl<F> Closure<fn(), (), F> {
    pub fn plain(body: F) -> Self {
        Self { prepare: None, state: Some(()), body }
    }
}

impl<C, S, R: Outcome, P: FnOnce() -> S, F: FnMut(&mut S, &C) -> R> Code<C> for Closure<P, S, F> {
    fn prepare(&mut self) {
        if let Some(prepare) = self.prepare.take() {
            self.state = Some(prepare());
        }
    }

    fn run(&mut self, context: &C) -> Option<String> {
        match &mut self.state {
            Some(state) => (self.body)(state, context).failure(),
            None => Some("its preparation failed".into()),
        }
    }
}

/// Runs user code, and turns a panic into a failure. It never unwinds.
#[inline]
pub(crate) fn guarded(code: impl FnOnce() -> Option<String>) -> Option<String> {
    catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let cause = format!("panicked: {}", text.unwrap_or("no message"));
        // The payload is the user's too, and dropping it may panic again.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(panic))));
        Some(cause)
    })
}
