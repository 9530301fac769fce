//! How many threads the body of an op may start, in a language whose threads Khumbu does not own.
//!
//! OpenMP gives every thread that enters a parallel region a whole team of its own. Two streams
//! would so put two teams on the same cores, unless each body asks for its share.

use std::cell::Cell;
use std::ffi::c_int;

thread_local! {
    /// The answer for whatever this thread is running, once a program has given one.
    static ALLOWED: Cell<Option<usize>> = const { Cell::new(None) };
}

/// How many threads the calling code may use. Device ops on streams that run side by side share the
/// rank's threads, and any other caller gets them all.
pub fn threads() -> usize {
    ALLOWED.get().unwrap_or_else(|| of_rank(khumbu_bell::cpus::cores()))
}

/// The threads of a rank with that many cores. A program that links OpenMP has decided this itself.
pub(crate) fn of_rank(cores: usize) -> usize {
    // SAFETY: the name is a C string, and the default handle is always valid.
    let found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"omp_get_max_threads".as_ptr()) };
    // SAFETY: the OpenMP standard fixes the function's signature, and a null pointer is `None`.
    let most_threads: Option<extern "C" fn() -> c_int> = unsafe { std::mem::transmute(found) };
    most_threads.map_or(cores, |most_threads| most_threads().max(1) as usize)
}

/// Sets what [`threads`] returns on this thread, and returns the earlier setting.
#[inline]
pub(crate) fn allow(threads: Option<usize>) -> Option<usize> {
    ALLOWED.replace(threads)
}
