//! The tracer's state, from `MPI_Init` to the end of the process.

use std::fmt::{Arguments, Write as _};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::UNIX_EPOCH;
use std::{env, process};

use crate::format::{FOLDER_VARIABLE, JOB, RANK_VARIABLE, Record, Ring, rank_file};
use crate::memory::{self, WorkingSet};
use crate::messages::Messages;
use crate::mpi::Mpi;
use crate::probe;
use crate::sampler::Sampler;
use crate::sites::Sites;
use crate::system::{self, now};

/// A killed rank loses the calls of at most so many nanoseconds, or of an eighth of its run if that is less.
const FLUSH_INTERVAL: i64 = 50_000_000;

static RECORDER: Mutex<Option<Recorder>> = Mutex::new(None);
/// The process that started MPI. One that it forks has a copy of the state, and must leave the files alone.
static TRACED: AtomicU32 = AtomicU32::new(0);

/// The lines of a rank's notes that are not written yet.
#[derive(Default)]
pub struct Notes(String);

impl Notes {
    pub fn add(&mut self, line: Arguments) {
        _ = writeln!(self.0, "{line}");
    }
}

pub struct Recorder {
    pub ring: Ring,
    pub notes: Notes,
    pub messages: Messages,
    pub sites: Sites,
    notes_file: File,
    sampler: Option<Sampler>,
    /// Linux's account of the thread that started MPI.
    scheduling: Option<File>,
    working_set: WorkingSet,
    began: i64,
    flush_due: i64,
}

impl Recorder {
    fn new(folder: &Path, rank: usize, ranks: usize, mut notes: Notes) -> io::Result<Self> {
        let host = fs::read_to_string("/proc/sys/kernel/hostname")?;
        let epoch = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64 - now();
        notes.add(format_args!("job {ranks} {epoch} {}", host.trim()));
        memory::note_cache(&mut notes);
        let sampler = Sampler::start();
        if sampler.is_none() {
            notes.add(format_args!("unsampled"));
        }
        let mut recorder = Self {
            ring: Ring::new(File::create_new(rank_file(folder, rank, "calls"))?, ranks, system::largest_file()),
            notes,
            messages: Messages::new(rank),
            sites: Sites::default(),
            notes_file: File::create_new(rank_file(folder, rank, "notes"))?,
            sampler,
            scheduling: File::open("/proc/thread-self/schedstat").ok(),
            working_set: WorkingSet::new(now()),
            began: now(),
            flush_due: 0,
        };
        recorder.sites.update_modules(&mut recorder.notes);
        recorder.flush().map(|()| recorder)
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.notes.0.is_empty() {
            if self.notes_file.metadata()?.len() as usize + self.notes.0.len() > system::largest_file() {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            self.notes_file.write_all(std::mem::take(&mut self.notes.0).as_bytes())?;
        }
        if let Some(sampler) = &mut self.sampler {
            sampler.drain(|sample| self.ring.push(sample));
        }
        self.ring.flush()
    }

    /// Does what has become due by `time`.
    pub fn after_call(&mut self, time: i64) -> io::Result<()> {
        if time >= self.working_set.due {
            self.working_set.advance(&mut self.notes);
            self.sites.update_modules(&mut self.notes);
        }
        if time >= self.flush_due {
            self.flush_due = time + FLUSH_INTERVAL.min((time - self.began) / 8);
            self.preempted().into_iter().for_each(|total| self.ring.push(Record::Preempted { time, total }));
        } else if !self.ring.is_due() {
            return Ok(());
        }
        self.flush()
    }

    fn preempted(&self) -> Option<i64> {
        let mut line = [0; 64];
        let length = self.scheduling.as_ref()?.read_at(&mut line, 0).ok()?;
        str::from_utf8(&line[..length]).ok()?.split(' ').nth(1)?.parse().ok()
    }
}

fn complain(cause: impl std::fmt::Display) {
    _ = writeln!(io::stderr(), "khumbu advise: this rank goes on untraced: {cause}");
}

/// Runs `record`, unless tracing has ended. An error ends it.
pub fn with<T>(record: impl FnOnce(&mut Recorder) -> io::Result<T>) -> Option<T> {
    let mut recorder = RECORDER.lock().ok()?;
    let result = record(recorder.as_mut()?);
    if let Err(cause) = &result {
        complain(format_args!("cannot write its trace: {cause}"));
        *recorder = None;
    }
    result.ok()
}

/// Starts MPI with `init`, and then the tracing.
pub fn begin(found: &OnceLock<Mpi>, init: impl FnOnce() -> i32) -> i32 {
    let Some(folder) = env::var_os(FOLDER_VARIABLE).map(PathBuf::from) else { return init() };
    // A probe would hang if its partner were not traced. So each rank leaves a mark before MPI starts, which waits
    // for all ranks, and a pair probes only if both marks are there.
    let mark = |rank| rank_file(&folder, rank, "starting");
    let own_mark = env::var(RANK_VARIABLE).ok().and_then(|rank| rank.parse().ok()).map(mark);
    own_mark.iter().for_each(|path| drop(File::create(path)));
    let error = init();
    match Mpi::find().filter(|_| error == 0) {
        Some(mpi) => {
            // SAFETY: MPI has just started.
            let [rank, ranks] = unsafe { mpi.rank_and_ranks() };
            let mut partners = probe::partners(rank, ranks);
            partners.retain(|&partner| mark(rank).exists() && mark(partner).exists());
            let mut notes = Notes::default();
            notes.add(format_args!("id {}", fs::read_to_string(folder.join(JOB)).unwrap_or_default()));
            partners.into_iter().for_each(|partner| probe::run(&mpi, partner, &mut notes));
            match (Recorder::new(&folder, rank, ranks, notes), RECORDER.lock()) {
                (Ok(recorder), Ok(mut slot)) => {
                    *slot = Some(recorder);
                    TRACED.store(process::id(), Relaxed);
                    _ = found.set(mpi);
                    crate::ending::delay_sigterm();
                    if rank == 0 {
                        // A launcher that is ending a job drops its output, so this cannot wait for the screen.
                        let folder = folder.parent().unwrap_or(&folder);
                        let line = format!("khumbu advise: however this job ends, its advice will be in {folder:?}\n");
                        drop(io::stderr().write_all(line.as_bytes()));
                    }
                }
                (Err(cause), _) => complain(format_args!("cannot write in {}: {cause}", folder.display())),
                (_, Err(cause)) => complain(cause),
            }
        }
        None => complain("its MPI did not start, or is of neither Open MPI's family nor MPICH's"),
    }
    own_mark.iter().for_each(|path| drop(fs::remove_file(path)));
    error
}

/// Closes the files before `MPI_Finalize`, which waits for all ranks. So rank 0 later finds them whole.
pub fn finish() {
    with(|recorder| {
        recorder.sites.update_modules(&mut recorder.notes);
        recorder.notes.add(format_args!("finished"));
        recorder.flush()
    });
    drop(RECORDER.lock().map(|mut recorder| recorder.take()));
}

pub fn is_traced() -> bool {
    TRACED.load(Relaxed) == process::id()
}

/// Writes what is left, in a process that ends without `MPI_Finalize`.
pub fn close() {
    // A signal handler may exit while the lock is held.
    if is_traced()
        && let Ok(mut recorder) = RECORDER.try_lock()
    {
        recorder.take().iter_mut().for_each(|recorder| drop(recorder.flush()));
    }
}
