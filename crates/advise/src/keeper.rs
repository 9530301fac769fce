//! The **keeper**: a process beside each rank, which holds open what the tracer needs for as long as the program runs.
//!
//! The program inherits no descriptor, since it or a wrapper may close or reuse any. It opens the keeper's by their paths
//! in `/proc`. The keeper has a session of its own, and so survives a killed job. Rank 0's also gives the advice.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

/// How many milliseconds pass between two looks at whether the program has died or aborted.
const INTERVAL: i32 = 100;
/// The request that no advice be given. Any other byte asks for it.
const DISMISSED: u8 = b'-';

pub fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Whether the process of this `/proc/PID/stat` has a thread left.
fn is_alive(stat: &File) -> bool {
    /// Of the fields that follow the name, this one counts the threads.
    const THREADS: usize = 17;
    let mut line = [0; 1024];
    let length = stat.read_at(&mut line, 0).unwrap_or(0);
    let line = String::from_utf8_lossy(&line[..length]);
    line.rsplit_once(") ")
        .is_some_and(|(_, fields)| !fields.starts_with('Z') || fields.split(' ').nth(THREADS) != Some("1"))
}

/// The next request, if one comes within so many milliseconds.
fn next_request(mut requests: &PipeReader, milliseconds: i32) -> Option<u8> {
    let (mut ready, mut byte) = (libc::pollfd { fd: requests.as_raw_fd(), events: libc::POLLIN, revents: 0 }, [0]);
    // SAFETY: the list has one entry.
    let has_come = unsafe { libc::poll(&mut ready, 1, milliseconds) } > 0;
    (has_come && requests.read_exact(&mut byte).is_ok()).then_some(byte[0])
}

/// Runs `live` in a process that is no child of this one, since the program does not expect a child.
fn detach(live: impl FnOnce()) -> io::Result<()> {
    // SAFETY: the command has no other thread that could hold a lock.
    let fork = || checked(unsafe { libc::fork() });
    let child = fork()?;
    if child == 0 {
        // SAFETY: these calls take no pointers.
        unsafe {
            libc::setsid();
            // Slurm warns every process of a job before it kills them.
            for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGUSR1, libc::SIGUSR2] {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
        if fork().is_ok_and(|child| child == 0) {
            live();
        }
        // SAFETY: this ends the copy without running the command's destructors a second time.
        unsafe { libc::_exit(0) };
    }
    // SAFETY: a null status is allowed.
    unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) };
    Ok(())
}

/// A launcher takes a rank for alive while its descriptors are open.
///
/// # Safety
/// The owners of the other descriptors must never be used or dropped.
unsafe fn close_all_but(kept: &[RawFd]) {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: the caller's promise.
    open.into_iter().filter(|open| !kept.contains(open)).for_each(|open| _ = unsafe { libc::close(open) });
}

pub struct Keeper {
    /// Its number in `/proc`.
    process: String,
    /// A pipe that it reads.
    requests: PipeWriter,
    /// A pipe that it closes once the advice is given.
    answer: PipeReader,
}

impl Keeper {
    /// Starts one that holds `tracer`. It runs `advise` when asked, when the file `aborted` appears, or when this
    /// process has died.
    pub fn start(tracer: &File, aborted: &Path, advise: Option<impl FnOnce()>) -> io::Result<Self> {
        let program = File::open("/proc/self/stat")?;
        let ((asked, requests), (answer, answering), (mut name, naming)) = (io::pipe()?, io::pipe()?, io::pipe()?);
        detach(|| {
            drop(fs::read_link("/proc/self").and_then(|own| (&naming).write_all(own.as_os_str().as_encoded_bytes())));
            let kept = [tracer as &dyn AsRawFd, &program, &asked, &requests, &answer].map(AsRawFd::as_raw_fd);
            if let Some(advise) = advise {
                let output = [libc::STDOUT_FILENO, libc::STDERR_FILENO, answering.as_raw_fd()];
                // SAFETY: the keeper uses only these, and drops nothing of the command's.
                unsafe { close_all_but(&[&kept[..], &output].concat()) };
                let mut request = None;
                let mut has_ended = false;
                // The last look for a request comes after the end, so that no dismissal is missed.
                while request.is_none() && !has_ended {
                    has_ended = !is_alive(&program) || aborted.exists();
                    request = next_request(&asked, if has_ended { 0 } else { INTERVAL });
                }
                if request != Some(DISMISSED) {
                    advise();
                }
            }
            // SAFETY: as above.
            unsafe { close_all_but(&kept) };
            while is_alive(&program) {
                next_request(&asked, INTERVAL);
            }
        })?;
        drop(naming);
        let process = io::read_to_string(&mut name)?;
        if process.is_empty() {
            return Err(io::Error::other("no further process can be started"));
        }
        Ok(Self { process, requests, answer })
    }

    /// The path of its copy of a descriptor.
    pub fn path(&self, file: &impl AsRawFd) -> String {
        format!("/proc/{}/fd/{}", self.process, file.as_raw_fd())
    }

    /// The value of `KEEPER_VARIABLE`, for the present process.
    pub fn address(&self) -> io::Result<String> {
        let (requests, answer) = (self.path(&self.requests), self.path(&self.answer));
        Ok(format!("{} {requests} {answer} {}", std::process::id(), fs::metadata(&answer)?.ino()))
    }

    /// Tells it that the program never started.
    pub fn dismiss(&self) {
        drop((&self.requests).write_all(&[DISMISSED]));
    }
}
