//! Starts the program under the tracer.
//!
//! This process becomes the program, so the launcher's signals and the program's streams and exit status need no
//! passing on. Each rank first leaves a `keeper` behind.

use std::convert::Infallible;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::UNIX_EPOCH;

use object::read::elf::{ElfFile64, ProgramHeader};

use crate::format::{ABORTED, FOLDER_VARIABLE, JOB, KEEPER_VARIABLE, RANK_VARIABLE, REPORT, rank_file};
use crate::keeper::{Keeper, checked};
use crate::{Advice, Error, JSON, RANKS, TIMELINE, analyse, store, writing};

const TRACER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libkhumbu_tracer.so"));

/// The signals that Rust or Python ignore for their own sake, and whether they were ignored before that.
static IGNORED: [(i32, AtomicBool); 2] =
    [(libc::SIGPIPE, AtomicBool::new(false)), (libc::SIGXFSZ, AtomicBool::new(false))];

/// Notes which signals the command was started with ignored, for [`launch`] to pass on. It must run before `main`.
pub extern "C" fn note_ignored_signals() {
    for (signal, is_ignored) in &IGNORED {
        // SAFETY: zeros are a valid action, and the call only reads the present one into it.
        let handler = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(*signal, std::ptr::null(), &mut action);
            action.sa_sigaction
        };
        is_ignored.store(handler == libc::SIG_IGN, Relaxed);
    }
}

fn restore_signals() -> io::Result<()> {
    for (signal, is_ignored) in &IGNORED {
        // SAFETY: neither action is a handler.
        unsafe { libc::signal(*signal, if is_ignored.load(Relaxed) { libc::SIG_IGN } else { libc::SIG_DFL }) };
    }
    Ok(())
}

/// The tracer as a file in memory, which needs no folder that allows code to run.
fn tracer() -> io::Result<File> {
    // SAFETY: the name is a C string, and the descriptor is new.
    let mut file =
        unsafe { File::from_raw_fd(checked(libc::memfd_create(c"khumbu-tracer".as_ptr(), libc::MFD_CLOEXEC))?) };
    file.write_all(TRACER).map(|()| file)
}

/// Puts `first` at the head of the list in a variable.
fn prepend(command: &mut Command, variable: &str, first: &str) {
    let mut list = OsString::from(format!("{first}:"));
    list.extend(env::var_os(variable));
    command.env(variable, list);
}

/// Whether the program is one into which nothing can be preloaded.
fn is_static(program: &OsStr) -> Option<bool> {
    let path = env::var_os("PATH").filter(|_| !program.as_encoded_bytes().contains(&b'/')).unwrap_or_default();
    let file = env::split_paths(&path).find_map(|folder| File::open(folder.join(program)).ok())?;
    let data = object::ReadCache::new(file);
    let elf = ElfFile64::<object::Endianness, _>::parse(&data).ok()?;
    Some(elf.elf_program_headers().iter().all(|header| header.p_type(elf.endian()) != object::elf::PT_INTERP))
}

/// Makes the folder, and checks that this rank can write there.
///
/// Rank 0 also clears it of earlier jobs, and names the present one. No rank's trace begins before that, since
/// `MPI_Init` waits for all ranks.
fn prepare(folder: &Path, rank: usize, job: &str) -> Result<(), Error> {
    let ranks = folder.join(RANKS);
    writing(folder, |_| fs::create_dir_all(&ranks))?;
    let clear = |path: &Path| writing(path, |path| File::create(path).and_then(|_| fs::remove_file(path)));
    clear(&rank_file(&ranks, rank, "starting"))?;
    if rank != 0 {
        return Ok(());
    }
    writing(&ranks.join(JOB), |path| fs::write(path, job))?;
    for entry in writing(&ranks, |path| fs::read_dir(path))?.flatten() {
        let name = entry.file_name();
        let parts = name.to_str().and_then(|name| name.split_once('.'));
        if matches!(parts, Some((rank, "calls" | "notes")) if rank.parse::<usize>().is_ok()) {
            writing(&entry.path(), |path| fs::remove_file(path))?;
        }
    }
    [folder.join(JSON), folder.join(REPORT), folder.join(TIMELINE), ranks.join(ABORTED)]
        .iter()
        .try_for_each(|path| clear(path))
}

/// Analyses the traces, unless they have become another job's.
fn analyse_own(folder: &Path, job: &str) -> Result<Advice, Error> {
    match fs::read_to_string(folder.join(RANKS).join(JOB)) {
        Ok(present) if present != job => Err(Error::Taken { path: folder.into() }),
        _ => analyse(folder),
    }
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
    let job = format!("{}-{}", UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos(), process::id());
    prepare(folder, rank, &job)?;
    let start = || -> io::Result<Infallible> {
        let folder = &std::path::absolute(folder)?;
        let advise = if rank == 0 && is_static(program) == Some(true) {
            let cause = "is a static binary, whose calls cannot be traced; link it with MPI's shared library";
            report(store(folder, Advice::none(&format!("{} {cause}", program.display()))));
            None
        } else {
            (rank == 0).then_some(|| report(analyse_own(folder, &job)))
        };
        let (tracer, advises) = (tracer()?, advise.is_some());
        let keeper = Keeper::start(&tracer, &folder.join(RANKS).join(ABORTED), advise)?;
        let mut command = Command::new(program);
        if advises {
            command.env(KEEPER_VARIABLE, keeper.address()?);
        }
        // The tracer comes before other tools, and so sees the time that they add as the program does.
        prepend(&mut command, "LD_PRELOAD", &keeper.path(&tracer));
        // AddressSanitizer would stop a program in which another library is loaded before it.
        prepend(&mut command, "ASAN_OPTIONS", "verify_asan_link_order=0");
        command.env(FOLDER_VARIABLE, folder.join(RANKS)).env(RANK_VARIABLE, rank.to_string()).args(arguments);
        // SAFETY: the closure neither allocates nor locks.
        let cause = unsafe { command.pre_exec(restore_signals) }.exec();
        keeper.dismiss();
        Err(cause)
    };
    let Err(cause) = start();
    Err(Error::Start { program: program.into(), cause })
}
