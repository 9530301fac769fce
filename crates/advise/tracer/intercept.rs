//! What happens around each call of MPI.

use std::cell::{Cell, RefCell};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::format::{Part, Record, Role};
use crate::functions::{Function, Kind};
use crate::messages::Operation;
use crate::mpi::{Entry, Mpi, Status, out};
use crate::polls::Polls;
use crate::python;
use crate::recorder::{self, Recorder};
use crate::system::now;

/// Set once tracing has begun.
static MPI: OnceLock<Mpi> = OnceLock::new();

struct Thread {
    number: Cell<u32>,
    /// Whether it is in a call. What that call calls in turn, through MPI or another tool, is not recorded.
    is_inside: Cell<bool>,
    polls: RefCell<Polls>,
}

thread_local! {
    static THREAD: Thread = const {
        Thread { number: Cell::new(0), is_inside: Cell::new(false), polls: RefCell::new(Polls::NONE) }
    };
}

/// Leaves the call, even if an error handler throws an exception through it.
struct Inside<'a>(&'a Thread);

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.0.is_inside.set(false);
    }
}

fn next(function: &Function) -> (Entry, bool) {
    let stand_in = || Some((Entry::next(function.symbol.strip_suffix("_c")?)?, true));
    Entry::next(function.symbol).map(|entry| (entry, false)).or_else(stand_in).unwrap_or_else(|| {
        eprintln!("khumbu advise: the program calls {}, which none of its libraries has", function.symbol);
        std::process::abort()
    })
}

/// Makes the program's call, and records it.
///
/// # Safety
/// `words` must be valid arguments of `function`.
#[inline(never)]
pub unsafe fn intercept(function: &'static Function, words: &mut [usize]) -> i32 {
    const MPI_ERR_COUNT: i32 = 2;
    let (next, stands_in) = *function.next.get_or_init(|| next(function));
    let counts = [function.signature.count, function.signature.room, function.signature.other];
    if stands_in && counts.into_iter().flatten().any(|at| i32::try_from(words[at] as i64).is_err()) {
        return MPI_ERR_COUNT;
    }
    // SAFETY: the caller's promise. Only an ignored status is ever replaced, by room for one.
    let call = |words: &[usize]| unsafe { next.call(words) };
    THREAD.with(|thread| {
        if thread.is_inside.replace(true) {
            return call(words);
        }
        let _inside = Inside(thread);
        match (function.kind, MPI.get()) {
            (Kind::Init, None) => return recorder::begin(&MPI, || call(words)),
            (Kind::Finalize, _) => recorder::finish(),
            (Kind::Abort, _) => crate::ending::at_abort(),
            // SAFETY: the caller's promise.
            (_, Some(mpi)) => return unsafe { trace(mpi, thread, function, words, call) },
            (_, None) => {}
        }
        call(words)
    })
}

/// # Safety
/// As for `intercept`.
unsafe fn trace(
    mpi: &Mpi,
    thread: &Thread,
    function: &'static Function,
    words: &mut [usize],
    call: impl Fn(&[usize]) -> i32,
) -> i32 {
    let signature = &function.signature;
    let length = signature.length.map_or(1, |at| (words[at] as i32).max(0) as usize);
    // The call overwrites the handles that it frees.
    let freed = signature.requests.or((function.kind == Kind::FreeComm).then_some(0));
    let handles: Vec<usize> = match freed.map(|at| words[at]) {
        None | Some(0) => Vec::new(),
        // SAFETY: the caller's promise.
        Some(array) => (0..length).map(|index| unsafe { mpi.abi.handle_at(array, index) }).collect(),
    };
    // Only a status tells where a wildcard's message came from.
    let mut statuses: Vec<Status> = Vec::new();
    if let Some(at) = signature.status.or(signature.statuses).filter(|&at| words[at] == mpi.abi.status_ignore) {
        statuses.resize(signature.statuses.map_or(1, |_| length.max(1)), Status::default());
        words[at] = out(&mut statuses[..]);
    }

    let entered = now();
    let error = call(words);
    let end = now();
    if error != 0 {
        return error;
    }
    let start = thread.polls.borrow_mut().start(entered, signature.flag.or(signature.completed).is_some());
    let done = Done { mpi, function, words, handles, entered };
    if done.int(signature.flag) == Some(0) || done.int(signature.completed) == Some(0) {
        thread.polls.borrow_mut().fail(start, end);
        return 0;
    }
    if thread.number.get() == 0 {
        static THREADS: AtomicU32 = AtomicU32::new(1);
        thread.number.set(THREADS.fetch_add(1, Relaxed));
    }
    let record = |recorder: &mut Recorder, site| {
        done.record_parts(recorder, site);
        recorder.ring.push(Record::Call { site, thread: thread.number.get(), start, end });
        recorder.after_call(end)
    };
    let in_mpi4py = recorder::with(|recorder| {
        let site = recorder.sites.of_caller(function, &raw const end as usize, &mut recorder.notes);
        if recorder.sites.is_in_mpi4py(site) { Ok(Some(site)) } else { record(recorder, site).map(|()| None) }
    });
    if let Some(site) = in_mpi4py.flatten() {
        let site = python_site(function, site).unwrap_or(site);
        recorder::with(|recorder| record(recorder, site));
    }
    0
}

/// The site of the line of Python that has led to a `site` in mpi4py.
fn python_site(function: &Function, site: u16) -> Option<u16> {
    let line = python::line()?;
    recorder::with(|recorder| Ok(recorder.sites.of_line(site, line)))?.or_else(|| {
        // SAFETY: that line is waiting for this call.
        let text = unsafe { python::describe(line) }?;
        recorder::with(|recorder| Ok(recorder.sites.add_line(function, site, line, &text, &mut recorder.notes)))?
    })
}

/// A call that has succeeded. So its arguments are valid and its results are written, which makes the reads below sound.
struct Done<'a> {
    mpi: &'a Mpi,
    function: &'a Function,
    words: &'a [usize],
    /// Its `requests`, or the communicator that it freed, as they were before.
    handles: Vec<usize>,
    entered: i64,
}

impl Done<'_> {
    fn int(&self, argument: Option<usize>) -> Option<i32> {
        self.int_at(argument, 0)
    }

    fn int_at(&self, argument: Option<usize>, index: usize) -> Option<i32> {
        // SAFETY: see `Done`.
        argument.map(|at| unsafe { *(self.words[at] as *const i32).add(index) })
    }

    fn new_handle(&self, argument: Option<usize>) -> Option<usize> {
        // SAFETY: see `Done`.
        argument.map(|at| unsafe { self.mpi.abi.handle_at(self.words[at], 0) })
    }

    fn source_and_tag(&self, index: usize) -> Option<[i32; 2]> {
        let at = self.function.signature.status.or(self.function.signature.statuses)?;
        // SAFETY: see `Done`.
        Some(unsafe { self.mpi.abi.source_and_tag(self.words[at], index) })
    }

    fn size(&self, count: Option<usize>) -> (u64, bool) {
        let Some(at) = count else { return (0, false) };
        let count = if self.function.has_large_counts { self.words[at] as i64 } else { (self.words[at] as i32).into() };
        // SAFETY: see `Done`.
        unsafe { self.mpi.size(count, self.words[at + 1]) }
    }

    fn record_parts(&self, recorder: &mut Recorder, site: u16) {
        let Recorder { messages, ring, .. } = recorder;
        let signature = &self.function.signature;
        let mut record = |part: Part| ring.push(Record::Part(part));
        let handles = self.handles.iter().copied();
        match self.function.kind {
            Kind::Start => handles.for_each(|handle| messages.start(handle, self.entered, &mut record)),
            Kind::Complete => {
                let count = self.int(signature.completed).or(signature.indices.map(|_| 1));
                for at in 0..count.map_or(self.handles.len(), |count| count.max(0) as usize) {
                    // `MPI_UNDEFINED` is negative, and so names no request.
                    let index = self.int_at(signature.indices, at).map_or(at, |index| index as usize);
                    let Some(&handle) = self.handles.get(index) else { continue };
                    messages.complete(handle, self.source_and_tag(at), &mut record);
                }
            }
            Kind::Cancel => handles.for_each(|handle| messages.cancel(handle)),
            Kind::FreeRequest => handles.for_each(|handle| messages.free_request(handle)),
            Kind::FreeComm => handles.for_each(|handle| messages.free_comm(handle)),
            _ => {
                let Some(comm) = signature.comm.map(|at| self.mpi.abi.handle(self.words[at])) else { return };
                // SAFETY: see `Done`.
                let group = messages.group(comm, || unsafe { self.mpi.group(comm) });
                let operation = |role, [peer, tag]: [i32; 2], count| {
                    let (bytes, strided) = self.size(count);
                    let (posted, ends) = (self.entered, false);
                    let part = Part { role, begins: true, ends, strided, site, peer: 0, id: 0, bytes, posted };
                    Operation { part, group: group.clone(), peer, tag, is_probe: self.function.kind == Kind::Probe }
                };
                // What is left out is `MPI_PROC_NULL`.
                let envelope = |at: Option<usize>| {
                    let envelope = at.map(|at| [self.words[at] as i32, self.words[at + 1] as i32]);
                    envelope.filter(|&[peer, _]| peer >= 0 || peer == self.mpi.abi.any_source)
                };
                let is_collective = self.function.kind == Kind::Collective;
                let operations = [
                    envelope(signature.to).map(|to| operation(Role::Sends, to, signature.count)),
                    envelope(signature.from).map(|from| operation(Role::Receives, from, signature.room)),
                    is_collective.then(|| operation(Role::Joins, [0, 0], signature.count.filter(|_| !group.is_inter))),
                ];
                let operations = operations.into_iter().flatten();
                match (self.new_handle(signature.persistent), self.new_handle(signature.request)) {
                    (Some(handle), _) => operations.for_each(|operation| messages.keep(handle, operation)),
                    (_, Some(handle)) => operations.for_each(|operation| messages.post(handle, operation, &mut record)),
                    _ => {
                        operations.for_each(|operation| messages.whole(operation, self.source_and_tag(0), &mut record))
                    }
                }
            }
        }
    }
}
