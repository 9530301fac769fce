//! Starts the program under the tracer.
//!
//! This process becomes the program, so the launcher's signals and the program's streams and exit status need no
//! passing on. Rank 0 first leaves a **watcher** behind, in a session of its own, which survives a killed job. It holds
//! one end of a socket, and analyses the traces once the program has shut down the other end or died.

use std::convert::Infallible;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command};
use std::time::Duration;

use object::read::elf::{ElfFile64, ProgramHeader};

use crate::format::{ABORTED, FOLDER_VARIABLE, RANK_VARIABLE, REPORT, WATCHER_VARIABLE, rank_file};
use crate::{Advice, Error, JSON, RANKS, TIMELINE, analyse, store, writing};

const TRACER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libkhumbu_tracer.so"));
/// Descriptors for the program are at least this, since shell scripts take low ones for themselves.
const HIGH_DESCRIPTOR: RawFd = 200;

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// A copy of the descriptor that stays open in the program.
fn bequeath(file: &impl AsRawFd) -> io::Result<RawFd> {
    // SAFETY: this only makes a new descriptor.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_DUPFD, HIGH_DESCRIPTOR) })
}

/// The tracer as a file in memory, which needs no folder that allows code to run. Returns `LD_PRELOAD`.
fn preload() -> io::Result<OsString> {
    // SAFETY: the name is a C string, and the descriptor is new.
    let mut file =
        unsafe { File::from_raw_fd(checked(libc::memfd_create(c"khumbu-tracer".as_ptr(), libc::MFD_CLOEXEC))?) };
    file.write_all(TRACER)?;
    // The path names this process, so it also serves a child that has closed the descriptor. The tracer comes before
    // other tools, and so sees the time that they add as the program does.
    let mut libraries = OsString::from(format!("/proc/{}/fd/{}:", process::id(), bequeath(&file)?));
    libraries.extend(env::var_os("LD_PRELOAD"));
    Ok(libraries)
}

/// Whether the program is one into which nothing can be preloaded.
fn is_static(program: &OsStr) -> Option<bool> {
    let path = env::var_os("PATH").filter(|_| !program.as_encoded_bytes().contains(&b'/')).unwrap_or_default();
    let file = env::split_paths(&path).find_map(|folder| File::open(folder.join(program)).ok())?;
    let data = object::ReadCache::new(file);
    let elf = ElfFile64::<object::Endianness, _>::parse(&data).ok()?;
    Some(elf.elf_program_headers().iter().all(|header| header.p_type(elf.endian()) != object::elf::PT_INTERP))
}

/// Waits until the program has ended, or a rank has made the file `aborted`. Returns false if it never started.
fn wait_for_end(mut socket: &UnixStream, aborted: &Path) -> io::Result<bool> {
    socket.set_read_timeout(Some(Duration::from_millis(250)))?;
    while !aborted.exists() {
        match socket.read(&mut [0]) {
            Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            bytes => return Ok(bytes? == 0),
        }
    }
    Ok(true)
}

/// Starts the watcher, which runs `analyse` when the program ends. Returns the program's end of the socket.
/// A byte that is written to it dismisses the watcher.
fn watch(aborted: &Path, analyse: impl FnOnce()) -> io::Result<UnixStream> {
    let (watchers_end, programs_end) = UnixStream::pair()?;
    // SAFETY: the command has no other thread that could hold a lock.
    let fork = || checked(unsafe { libc::fork() });
    let child = fork()?;
    if child == 0 {
        // After a second fork, the program has no child that it does not expect.
        // SAFETY: these calls take no pointers. The descriptors' owners are never dropped, since this ends in `_exit`.
        unsafe {
            libc::setsid();
            if fork().is_ok_and(|child| child == 0) {
                // A launcher takes a rank for alive while its descriptors are open. It should wait only for the output.
                let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
                let open: Vec<RawFd> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
                let kept = [libc::STDOUT_FILENO, libc::STDERR_FILENO, watchers_end.as_raw_fd()];
                open.into_iter().filter(|open| !kept.contains(open)).for_each(|open| _ = libc::close(open));
                // Slurm warns every process of a job before it kills them.
                for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGUSR1, libc::SIGUSR2] {
                    libc::signal(signal, libc::SIG_IGN);
                }
                if wait_for_end(&watchers_end, aborted).is_ok_and(|has_run| has_run) {
                    analyse();
                }
            }
            libc::_exit(0);
        }
    }
    // SAFETY: a null status is allowed.
    unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) };
    Ok(programs_end)
}

/// Makes the folder, checks that this rank can write there, and removes what it left in an earlier job.
fn prepare(folder: &Path, rank: usize) -> Result<(), Error> {
    let ranks = folder.join(RANKS);
    writing(folder, |_| fs::create_dir_all(&ranks))?;
    let own = ["calls", "notes", "starting"].map(|extension| rank_file(&ranks, rank, extension));
    let results = [JSON, REPORT, TIMELINE]
        .map(|name| folder.join(name))
        .into_iter()
        .chain([ranks.join(ABORTED)])
        .filter(|_| rank == 0);
    own.into_iter()
        .chain(results)
        .try_for_each(|path| writing(&path, |path| File::create(path).and_then(|_| fs::remove_file(path))))
}

/// Replaces this process with `program` under the tracer, as the launcher's `rank`. On rank 0, `report` is given the
/// advice, in another process, when the program has ended.
pub fn launch(
    folder: &Path,
    rank: usize,
    program: &OsStr,
    arguments: &[OsString],
    report: impl FnOnce(Result<Advice, Error>),
) -> Result<Infallible, Error> {
    prepare(folder, rank)?;
    let mut command = Command::new(program);
    let mut watcher = None;
    let start = || -> io::Result<Infallible> {
        let folder = std::path::absolute(folder)?;
        if rank == 0 && is_static(program) == Some(true) {
            let cause = "is a static binary, whose calls cannot be traced; link it with MPI's shared library";
            report(store(&folder, Advice::none(&format!("{} {cause}", program.display()))));
        } else if rank == 0 {
            let descriptor =
                bequeath(watcher.insert(watch(&folder.join(RANKS).join(ABORTED), || report(analyse(&folder)))?))?;
            let inode = fs::metadata(format!("/proc/self/fd/{descriptor}"))?.ino();
            command.env(WATCHER_VARIABLE, format!("{} {descriptor} {inode}", process::id()));
        }
        // AddressSanitizer would stop a program in which another library is loaded before it.
        let mut sanitizer = OsString::from("verify_asan_link_order=0:");
        sanitizer.extend(env::var_os("ASAN_OPTIONS"));
        command.env("ASAN_OPTIONS", sanitizer).env("LD_PRELOAD", preload()?).env(FOLDER_VARIABLE, folder.join(RANKS));
        Err(command.env(RANK_VARIABLE, rank.to_string()).args(arguments).exec())
    };
    let Err(cause) = start();
    watcher.iter_mut().for_each(|socket| drop(socket.write_all(b".")));
    Err(Error::Start { program: program.into(), cause })
}
