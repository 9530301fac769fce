//! Runs work in a copy of this process, where it can crash or hang without harm.
//!
//! Wild values make some right kernels fail, as one that indexes a table with them does. Nothing here is collective.

use std::ffi::c_int;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// How the copy ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum End {
    /// It has done its work, or has died of it.
    Exited,
    /// It fell silent, or could not be made. A library whose threads it lacks may wait for them for ever.
    Stuck,
}

/// Keeps the copy from reaching anything outside it: the job's files, its terminal, and its launcher.
fn isolate(keep: c_int) {
    extern "C" fn leave() {
        // SAFETY: it has no preconditions.
        unsafe { libc::_exit(1) }
    }
    let null = std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null")
        .map_or(-1, std::os::fd::IntoRawFd::into_raw_fd);
    let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open = Vec::from_iter(open.filter_map(|entry| entry.file_name().to_str()?.parse::<c_int>().ok()));
    // SAFETY: these calls change only the copy, which no longer needs what they replace. Exit handlers run last first, so
    // `leave` keeps a Fortran `stop` from running the job's.
    unsafe {
        open.into_iter().filter(|&own| own != keep).for_each(|own| _ = libc::dup2(null, own));
        (1..libc::SIGRTMIN()).for_each(|signal| _ = libc::signal(signal, libc::SIG_DFL));
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        libc::atexit(leave);
    }
    // OpenMP's threads are not copied, and a team of one needs none.
    // SAFETY: the name is a C string. The OpenMP standard fixes the signature, and a null pointer is `None`.
    let set_threads: Option<extern "C" fn(c_int)> =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"omp_set_num_threads".as_ptr())) };
    set_threads.inspect(|set_threads| set_threads(1));
}

/// The answers that `work` gives in the copy, each within `patience` of the one before.
pub(crate) fn answers<T: Serialize + DeserializeOwned>(
    patience: Duration,
    work: impl FnOnce(&mut dyn FnMut(T)),
) -> (Vec<T>, End) {
    let Ok((here, mut there)) = UnixStream::pair() else { return (Vec::new(), End::Stuck) };
    // SAFETY: the copy has only this thread. If it needs a lock that another one held, it hangs, and is killed.
    let copy = unsafe { libc::fork() };
    if copy == 0 {
        isolate(there.as_raw_fd());
        let mut answer = |answer: T| drop(writeln!(there, "{}", serde_json::to_string(&answer).expect("plain data")));
        drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&mut answer))));
        // SAFETY: the job's destructors and exit handlers are not the copy's to run.
        unsafe { libc::_exit(0) }
    }
    drop(there);
    if copy < 0 {
        return (Vec::new(), End::Stuck);
    }
    let (mut answers, mut end) = (Vec::new(), End::Exited);
    drop(here.set_read_timeout(Some(patience)));
    for line in BufReader::new(here).lines() {
        match line {
            Ok(line) => answers.extend(serde_json::from_str(&line)),
            Err(cause) => {
                end = if cause.kind() == ErrorKind::WouldBlock { End::Stuck } else { End::Exited };
                break;
            }
        }
    }
    // SAFETY: it is this process's own child, which has not been waited for.
    unsafe {
        libc::kill(copy, libc::SIGKILL);
        libc::waitpid(copy, std::ptr::null_mut(), 0);
    }
    (answers, end)
}
