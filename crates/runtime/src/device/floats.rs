//! Keeps the user's floating-point environment apart from Khumbu's own.
//!
//! Tuning and checking compute with infinities and NaNs, so they run in the default mode, where nothing traps. The user's
//! code that they call gets the user's environment back. A plain step computes nothing itself, and changes nothing.

use std::cell::Cell;
use std::marker::PhantomData;

use khumbu_bell::float::Environment;

thread_local! {
    /// The user's environment, for as long as this thread is in Khumbu's.
    static SET_ASIDE: Cell<Option<Environment>> = const { Cell::new(None) };
    static ARE_TRAPS_MASKED: Cell<bool> = const { Cell::new(false) };
}

/// While it lives, this thread is in the default floating-point mode, except in the user's code. Afterwards the thread
/// has the user's mode again, and only the exception flags that the user's code has raised.
#[must_use = "the mode lasts only until this is dropped"]
pub struct DefaultFloats {
    is_outermost: bool,
    on_this_thread: PhantomData<*const ()>,
}

impl DefaultFloats {
    /// Sets the user's environment aside.
    #[inline]
    pub fn enter() -> Self {
        let is_outermost = SET_ASIDE.get().is_none();
        if is_outermost {
            set_aside();
        }
        Self { is_outermost, on_this_thread: PhantomData }
    }
}

impl Drop for DefaultFloats {
    #[inline]
    fn drop(&mut self) {
        if self.is_outermost {
            SET_ASIDE.take().map(Environment::install);
        }
    }
}

#[inline]
fn set_aside() {
    let users = Environment::current();
    SET_ASIDE.set(Some(users));
    if users != users.in_default_mode() {
        users.in_default_mode().install();
    }
}

/// The environment that the user's code gets on this thread.
pub(crate) fn users() -> Environment {
    SET_ASIDE.get().unwrap_or_else(Environment::current)
}

/// Adds exception flags that the user's code has raised on another thread.
pub(crate) fn raise(flags: u64) {
    let _users = UsersFloats::enter(true);
    Environment::current().raising(flags).install();
}

/// Whether the calling op runs [without traps](crate::Step::set_traps). A language with traps of its own masks those too.
#[inline]
pub fn are_traps_masked() -> bool {
    ARE_TRAPS_MASKED.get()
}

/// While it lives, this thread is in the user's environment.
pub(crate) struct UsersFloats {
    was_set_aside: bool,
    /// If traps are masked: the environment to go back to, and whether they were masked before.
    unmasked: Option<(Environment, bool)>,
}

impl UsersFloats {
    /// Without `traps`, no exception traps, and the flags that are raised meanwhile are forgotten.
    #[inline]
    pub fn enter(traps: bool) -> Self {
        let was_set_aside = SET_ASIDE.take().map(Environment::install).is_some();
        let mask = || (Environment::current().without_traps().install(), ARE_TRAPS_MASKED.replace(true));
        Self { was_set_aside, unmasked: (!traps).then(mask) }
    }
}

impl Drop for UsersFloats {
    #[inline]
    fn drop(&mut self) {
        if let Some((environment, were_masked)) = self.unmasked {
            environment.install();
            ARE_TRAPS_MASKED.set(were_masked);
        }
        if self.was_set_aside {
            set_aside();
        }
    }
}
