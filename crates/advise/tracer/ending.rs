//! Holds a process that is ending until the advice is written, since a launcher would cut the analysis short.

use std::ffi::c_int;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, process, thread};

use crate::format::{ABORTED, FOLDER_VARIABLE, KEEPER_VARIABLE, REPORT};
use crate::recorder;
use crate::system::{self, Action, raise, sigaction};

const SIGTERM: c_int = 15;

/// Rank 0's keeper, which analyses the traces.
struct Keeper {
    /// The process that the command became.
    program: u32,
    requests: String,
    answer: String,
    inode: u64,
}

impl Keeper {
    fn get() -> Option<&'static Self> {
        static KEEPER: OnceLock<Option<Keeper>> = OnceLock::new();
        let parse = || {
            let words = env::var(KEEPER_VARIABLE).ok()?;
            let [program, requests, answer, inode] = words.split(' ').collect::<Vec<_>>().try_into().ok()?;
            let (program, inode) = (program.parse().ok()?, inode.parse().ok()?);
            Some(Self { program, requests: requests.into(), answer: answer.into(), inode })
        };
        KEEPER.get_or_init(parse).as_ref()
    }

    /// Asks for the advice, and waits until it is given. A signal handler may call this.
    fn wait(&self) {
        let ask = || {
            // A pipe that is open for reading too cannot raise SIGPIPE.
            File::options().read(true).write(true).open(&self.requests)?.write_all(b"?")?;
            io::copy(&mut File::open(&self.answer)?, &mut io::sink())
        };
        // If the keeper was killed, another process may have its number.
        if fs::metadata(&self.answer).is_ok_and(|pipe| pipe.ino() == self.inode) {
            drop(ask());
        }
    }
}

pub extern "C" fn at_exit() {
    recorder::close();
    if let Some(keeper) = Keeper::get().filter(|keeper| recorder::is_traced() || keeper.program == process::id()) {
        system::flush_stdout();
        keeper.wait();
    }
}

/// Any rank may abort the job, so it tells the keeper through the folder. The wait is short, as none may be left.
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
        Keeper::get().filter(|_| recorder::is_traced()).into_iter().for_each(Keeper::wait);
        // SAFETY: this is the default action.
        unsafe { sigaction(SIGTERM, Some(&Action::default()), None) };
        raise(SIGTERM);
    }
}

/// A launcher ends a job with SIGTERM, as at its time limit. If that would kill rank 0, it now does so a little later.
pub fn delay_sigterm() {
    if Keeper::get().is_some() && handler_of_sigterm() == 0 {
        // SAFETY: the handler neither allocates nor locks, as the keeper has been looked up.
        unsafe { sigaction(SIGTERM, Some(&Action::new(at_sigterm as *const () as usize)), None) };
    }
}
