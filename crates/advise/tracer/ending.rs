//! Holds a process that is ending until the advice is written, since a launcher would cut the analysis short.

use std::ffi::c_int;
use std::fs::{self, File};
use std::io;
use std::mem::ManuallyDrop;
use std::net::Shutdown;
use std::os::fd::FromRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, process, thread};

use crate::format::{ABORTED, FOLDER_VARIABLE, REPORT, WATCHER_VARIABLE};
use crate::recorder;
use crate::system::{self, Action, raise, sigaction};

const SIGTERM: c_int = 15;

/// Rank 0's socket to the watcher, which analyses the traces.
struct Watcher {
    /// The process that the command became.
    program: u32,
    descriptor: c_int,
    inode: u64,
}

impl Watcher {
    fn get() -> Option<&'static Self> {
        static WATCHER: OnceLock<Option<Watcher>> = OnceLock::new();
        let parse = || {
            let words = env::var(WATCHER_VARIABLE).ok()?;
            let mut words = words.split(' ');
            let (program, descriptor) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
            Some(Self { program, descriptor, inode: words.next()?.parse().ok()? })
        };
        WATCHER.get_or_init(parse).as_ref()
    }

    /// Tells it to begin, and waits until it has ended. A signal handler may call this.
    fn wait(&self) {
        // SAFETY: the descriptor is never closed here, and is used only if it is still the socket that the command left.
        let file = ManuallyDrop::new(unsafe { File::from_raw_fd(self.descriptor) });
        if file.metadata().is_ok_and(|file| file.ino() == self.inode) {
            // SAFETY: as above.
            let socket = ManuallyDrop::new(unsafe { UnixStream::from_raw_fd(self.descriptor) });
            drop(socket.shutdown(Shutdown::Write).and_then(|()| io::copy(&mut &*socket, &mut io::sink())));
        }
    }
}

pub extern "C" fn at_exit() {
    recorder::close();
    if let Some(watcher) = Watcher::get().filter(|watcher| recorder::is_traced() || watcher.program == process::id()) {
        system::flush_stdout();
        watcher.wait();
    }
}

/// Any rank may abort the job, so it tells the watcher through the folder. The wait is short, as none may be left.
pub fn at_abort() {
    const PAUSE: Duration = Duration::from_millis(50);
    const PAUSES: usize = 100;
    at_exit();
    let Some(folder) = env::var_os(FOLDER_VARIABLE).filter(|_| recorder::is_traced()) else { return };
    let folder = Path::new(&folder);
    drop(fs::write(folder.join(ABORTED), ""));
    (0..PAUSES).take_while(|_| !folder.with_file_name(REPORT).exists()).for_each(|_| thread::sleep(PAUSE));
    // The screen is printed just after the report is written.
    thread::sleep(PAUSE);
}

fn handler_of_sigterm() -> usize {
    let mut present = Action::default();
    // SAFETY: this only reads the action.
    unsafe { sigaction(SIGTERM, None, Some(&mut present)) };
    present.handler
}

extern "C" fn at_sigterm(_: c_int) {
    // The program may have put in a handler of its own since, which calls the one that it found.
    if handler_of_sigterm() == at_sigterm as *const () as usize {
        Watcher::get().filter(|_| recorder::is_traced()).into_iter().for_each(Watcher::wait);
        // SAFETY: this is the default action.
        unsafe { sigaction(SIGTERM, Some(&Action::default()), None) };
        raise(SIGTERM);
    }
}

/// A launcher ends a job with SIGTERM, as at its time limit. If that would kill rank 0, it now does so a little later.
pub fn delay_sigterm() {
    if Watcher::get().is_some() && handler_of_sigterm() == 0 {
        // SAFETY: the handler neither allocates nor locks, as the watcher has been looked up.
        unsafe { sigaction(SIGTERM, Some(&Action::new(at_sigterm as *const () as usize, 0)), None) };
    }
}
