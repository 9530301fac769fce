//! Tells a crash from an outside kill, by adding a line to the in-flight note as the process dies.

use std::ffi::c_int;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

const CRASHES: [(c_int, &str); 5] = [
    (libc::SIGSEGV, "the process crashed with SIGSEGV\n"),
    (libc::SIGBUS, "the process crashed with SIGBUS\n"),
    (libc::SIGILL, "the process crashed with SIGILL\n"),
    (libc::SIGFPE, "the process crashed with SIGFPE\n"),
    (libc::SIGABRT, "the process crashed with SIGABRT\n"),
];

const DISTURBED: &str =
    "error: the program crashed on data that Khumbu had disturbed to test it, which may be the cause\n";

/// The note's descriptor, or -1.
static NOTE: AtomicI32 = AtomicI32::new(-1);
static EARLIER: OnceLock<[libc::sigaction; 5]> = OnceLock::new();

extern "C" fn on_crash(signal: c_int) {
    let Some(index) = CRASHES.iter().position(|crash| crash.0 == signal) else { return };
    // SAFETY: `write` may be called in a handler, and fails harmlessly on -1.
    unsafe { libc::write(NOTE.load(SeqCst), CRASHES[index].1.as_ptr().cast(), CRASHES[index].1.len()) };
    if khumbu_runtime::Bench::is_data_disturbed() {
        // SAFETY: `write` may be called in a handler.
        unsafe { libc::write(libc::STDERR_FILENO, DISTURBED.as_ptr().cast(), DISTURBED.len()) };
    }
    // SAFETY: both calls are allowed in a handler, and the action is one that the process had.
    unsafe {
        match EARLIER.get() {
            Some(earlier) => libc::sigaction(signal, &earlier[index], std::ptr::null_mut()),
            None => libc::signal(signal, libc::SIG_DFL) as c_int,
        };
        // The earlier handler may be one that returns for the fault to recur, and a signal that was
        // sent does not. So it is raised for that handler, and a fault that recurs meets the default.
        libc::raise(signal);
    }
}

/// Installs the handler, once for the process. It passes each signal on.
pub(crate) fn catch_crashes() {
    EARLIER.get_or_init(|| {
        CRASHES.map(|(signal, _)| {
            // SAFETY: all zeros is an empty action.
            let (mut action, mut earlier): (libc::sigaction, libc::sigaction) = unsafe { std::mem::zeroed() };
            (action.sa_sigaction, action.sa_flags) = (on_crash as *const () as usize, libc::SA_ONSTACK);
            // SAFETY: the handler only makes calls that are allowed there, and then steps aside.
            unsafe { libc::sigaction(signal, &action, &mut earlier) };
            earlier
        })
    });
}

/// While it lives, the process's last words go to a note. Only the first of several has effect.
pub(crate) struct LastWords(Option<File>);

impl LastWords {
    pub fn to(note: &File) -> Self {
        let file =
            note.try_clone().ok().filter(|file| NOTE.compare_exchange(-1, file.as_raw_fd(), SeqCst, SeqCst).is_ok());
        catch_crashes();
        Self(file)
    }

    /// Adds the cause to the note, if there is one, and ends the process at once.
    pub fn exit(cause: &str) -> ! {
        let note = NOTE.load(SeqCst);
        // SAFETY: a descriptor stays open while it is published, and the tuning that owns it is stuck.
        let file = (note >= 0).then(|| unsafe { BorrowedFd::borrow_raw(note) }.try_clone_to_owned().ok()).flatten();
        drop(file.map(|file| writeln!(File::from(file), "{cause}")));
        // SAFETY: exit handlers are skipped because they could block on the stuck threads.
        unsafe { libc::_exit(1) }
    }
}

impl Drop for LastWords {
    fn drop(&mut self) {
        if self.0.is_some() {
            NOTE.store(-1, SeqCst);
        }
    }
}
