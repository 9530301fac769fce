//! Moving bytes with MPI.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};

use ::mpi::ffi::{self, MPI_Comm, MPI_Datatype, MPI_Request, MPI_Status};

use super::Direct;
use super::agreement::{Tags, comparing_is_wanted, stray, users_tag};
use super::calls::{byte, output};
use crate::span::Span;
use crate::transport::{Side, Ticket, Transport, wrong_call, wrong_type};
use crate::{Comm, Result};

/// Messages too long for an `int` count are sent as pieces of this size, and a remainder.
const PIECE: usize = 1 << 30;

/// How often an unmatched receive looks for a stray: seldom enough to cost nothing, and still within
/// a millisecond or so.
const TESTS_PER_LOOK: u32 = 1024;

/// What a receive waits for. It lives in a ticket, after the request.
#[derive(Clone, Copy)]
struct Awaited {
    peer: c_int,
    mpi_tag: c_int,
    labelled: bool,
}

impl Awaited {
    fn to_words(self) -> [usize; 2] {
        [self.peer as usize, (self.mpi_tag as usize) << 1 | usize::from(self.labelled)]
    }

    fn in_ticket(ticket: &Ticket) -> Self {
        let [_, peer, rest] = ticket.words;
        Self { peer: peer as c_int, mpi_tag: (rest >> 1) as c_int, labelled: rest & 1 == 1 }
    }
}

struct Mpi {
    raw: MPI_Comm,
    rank: usize,
    size: usize,
    cores: usize,
    tags: Tags,
    compares_calls: bool,
    /// Counts the tests that found a receive unmatched.
    idle_tests: Cell<u32>,
}

/// # Safety
/// `raw` must be a valid communicator.
pub(super) unsafe fn duplicate(raw: MPI_Comm) -> Result<Comm> {
    // SAFETY: the caller's promise.
    let mut mpi = Mpi::own(output(|new| unsafe { call!(MPI_Comm_dup(raw, new)) })?, 0)?;
    // SAFETY: the communicator was just made.
    mpi.compares_calls = unsafe { comparing_is_wanted(mpi.raw) }?;
    mpi.cores = khumbu_bell::cpus::cores_among(mpi.local()?.size);
    Ok(Comm::new(mpi.rank, mpi.size, Box::new(mpi)))
}

impl Mpi {
    /// Takes over a communicator that MPI has just made.
    fn own(raw: MPI_Comm, cores: usize) -> Result<Self> {
        // SAFETY: the communicator is valid, and ours to configure.
        unsafe { call!(MPI_Comm_set_errhandler(raw, ffi::RSMPI_ERRORS_RETURN)) }?;
        // SAFETY: the communicator is valid.
        let (rank, size) = unsafe {
            (output(|rank| call!(MPI_Comm_rank(raw, rank)))?, output(|size| call!(MPI_Comm_size(raw, size)))?)
        };
        Ok(Self {
            raw,
            rank: rank as usize,
            size: size as usize,
            cores,
            tags: Tags::of_library()?,
            compares_calls: false,
            idle_tests: Cell::new(0),
        })
    }

    fn local(&self) -> Result<Self> {
        // SAFETY: the communicator is valid.
        let split = |new| unsafe {
            call!(MPI_Comm_split_type(self.raw, ffi::RSMPI_COMM_TYPE_SHARED, 0, ffi::RSMPI_INFO_NULL, new))
        };
        Self::own(output(split)?, self.cores)
    }

    /// Call this each time that `awaited` has not come. Now and then it looks for a stray, and returns its MPI tag.
    #[inline]
    fn look_for_stray(&self, awaited: Awaited) -> Result<Option<c_int>> {
        self.idle_tests.set(self.idle_tests.get().wrapping_add(1));
        if !self.idle_tests.get().is_multiple_of(TESTS_PER_LOOK) {
            return Ok(None);
        }
        // SAFETY: the communicator is valid.
        unsafe { stray(self.raw, awaited.peer, awaited.mpi_tag) }
    }

    /// Ends the receive in `ticket`, for which a stray has come, and returns its bytes.
    #[cold]
    fn end_by_stray(&self, ticket: &mut Ticket, stray_tag: c_int) -> Result<usize> {
        // Its own message may be on the way, and the stray be meant for a later receive. Then MPI cannot cancel it.
        // SAFETY: the ticket holds a live request.
        unsafe { call!(MPI_Cancel(request(ticket))) }?;
        // SAFETY: likewise.
        let status = output(|status| unsafe { call!(MPI_Wait(request(ticket), status)) })?;
        // SAFETY: the status is that request's.
        if output(|cancelled| unsafe { call!(MPI_Test_cancelled(&status, cancelled)) })? == 0 {
            return received(&status);
        }
        // The stray is taken and thrown away, so that its sender does not wait for ever.
        let awaited = Awaited::in_ticket(ticket);
        // SAFETY: the communicator is valid.
        let bytes =
            received(&output(|status| unsafe { call!(MPI_Probe(awaited.peer, stray_tag, self.raw, status)) })?)?;
        let mut waste = vec![0u8; bytes];
        // SAFETY: the transfer ends on the next line.
        let mut taking = unsafe { self.post(Side::Receive, Span::of_mut(&mut waste[..]), awaited.peer, stray_tag) }?;
        // SAFETY: the ticket holds a live request.
        unsafe { call!(MPI_Wait(request(&mut taking), ffi::RSMPI_STATUS_IGNORE)) }?;
        match bytes {
            _ if awaited.labelled => Err(wrong_call(awaited.peer as usize)),
            // As on thread ranks, an empty message has no type.
            0 => Ok(0),
            _ => Err(wrong_type(awaited.peer as usize, users_tag(stray_tag))),
        }
    }

    /// Starts a transfer with an MPI tag.
    ///
    /// # Safety
    /// As [`Transport::start`].
    #[inline]
    unsafe fn post(&self, side: Side, span: Span, peer: c_int, tag: c_int) -> Result<Ticket> {
        let short = c_int::try_from(span.bytes);
        let (count, mut kind) =
            short.map_or_else(|_| long_type(span.bytes).map(|kind| (1, kind)), |count| Ok((count, byte())))?;
        let [second, third] = Awaited { peer, mpi_tag: tag, labelled: span.label != 0 }.to_words();
        let (mut ticket, data) = (Ticket { side, words: [0, second, third] }, span.start.cast::<c_void>());
        let started = match side {
            // SAFETY: the caller keeps the memory until the ticket ends.
            Side::Send => unsafe { call!(MPI_Isend(data, count, kind, peer, tag, self.raw, request(&mut ticket))) },
            // SAFETY: likewise.
            Side::Receive => unsafe { call!(MPI_Irecv(data, count, kind, peer, tag, self.raw, request(&mut ticket))) },
        };
        if short.is_err() {
            // SAFETY: the type is ours, and MPI keeps it for as long as the request needs it.
            unsafe { ffi::MPI_Type_free(&mut kind) };
        }
        started.map(|()| ticket)
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        if !::mpi::environment::is_finalized() && !std::thread::panicking() {
            // SAFETY: the communicator is ours, and transfers on it keep it alive.
            unsafe { ffi::MPI_Comm_free(&mut self.raw) };
        }
    }
}

/// A committed type of `bytes` bytes.
fn long_type(bytes: usize) -> Result<MPI_Datatype> {
    // SAFETY: the old type is predefined.
    let mut piece = output(|new| unsafe { call!(MPI_Type_contiguous(PIECE as c_int, byte(), new)) })?;
    let (lengths, starts) =
        ([(bytes / PIECE) as c_int, (bytes % PIECE) as c_int], [0, (bytes - bytes % PIECE) as ffi::MPI_Aint]);
    // SAFETY: each array has two valid entries.
    let mut whole = output(|new| unsafe {
        call!(MPI_Type_create_struct(2, lengths.as_ptr(), starts.as_ptr(), [piece, byte()].as_ptr(), new))
    })?;
    // SAFETY: both types were just made.
    unsafe { call!(MPI_Type_commit(&mut whole)).and(call!(MPI_Type_free(&mut piece))) }?;
    Ok(whole)
}

fn received(status: &MPI_Status) -> Result<usize> {
    // SAFETY: the status is of a receive or a probe of bytes.
    Ok(output(|count| unsafe { call!(MPI_Get_elements_x(status, byte(), count)) })? as usize)
}

/// A request is a pointer or an `int`, and lives in the ticket's first word.
fn request(ticket: &mut Ticket) -> *mut MPI_Request {
    const { assert!(size_of::<MPI_Request>() <= size_of::<usize>()) };
    ticket.words.as_mut_ptr().cast()
}

/// Cray's MPICH takes CUDA's memory if it is told to, and its transport layer for NVIDIA's GPUs has been loaded.
fn cray_takes_gpu_memory() -> bool {
    let is_enabled = std::env::var("MPICH_GPU_SUPPORT_ENABLED").is_ok_and(|value| value == "1");
    // The variable alone proves nothing: sites set it for every job, whichever MPI that uses.
    is_enabled && std::fs::read_to_string("/proc/self/maps").is_ok_and(|maps| maps.contains("/libmpi_gtl_cuda.so"))
}

impl Transport for Mpi {
    #[inline]
    unsafe fn start(&self, side: Side, span: Span, peer: usize, tag: u32) -> Result<Ticket> {
        // SAFETY: the caller's promise.
        unsafe { self.post(side, span, peer as c_int, self.tags.for_message(span, tag)) }
    }

    #[inline]
    fn finish(&self, ticket: &mut Ticket, block: bool) -> Result<Option<usize>> {
        loop {
            let mut done = 0;
            // SAFETY: the ticket holds a live request.
            let status = output(|status| unsafe { call!(MPI_Test(request(ticket), &mut done, status)) })?;
            if done != 0 {
                return if ticket.side == Side::Send { Ok(Some(0)) } else { received(&status).map(Some) };
            }
            if ticket.side == Side::Receive
                && let Some(stray_tag) = self.look_for_stray(Awaited::in_ticket(ticket))?
            {
                return self.end_by_stray(ticket, stray_tag).map(Some);
            }
            if !block {
                return Ok(None);
            }
        }
    }

    fn cancel(&self, mut ticket: Ticket) {
        if matches!(self.finish(&mut ticket, false), Ok(None)) {
            if ticket.side == Side::Send {
                self.abort("a send was abandoned before it was done");
            }
            // SAFETY: the ticket holds a live request.
            unsafe { ffi::MPI_Cancel(request(&mut ticket)) };
            drop(self.finish(&mut ticket, true));
        }
    }

    fn probe(&self, wanted: Span, from: usize, tag: u32) -> Result<usize> {
        let mpi_tag = self.tags.for_message(wanted, tag);
        let awaited = Awaited { peer: from as c_int, mpi_tag, labelled: wanted.label != 0 };
        loop {
            let mut found = 0;
            // SAFETY: the communicator is valid.
            let status =
                output(|status| unsafe { call!(MPI_Iprobe(awaited.peer, mpi_tag, self.raw, &mut found, status)) })?;
            if found != 0 {
                return received(&status);
            }
            if self.look_for_stray(awaited)?.is_some() {
                // The receive that follows meets the stray, and says what is wrong with it.
                return Ok(0);
            }
        }
    }

    fn subset(&self, members: &[usize], _: &dyn Fn(usize) -> Result<usize>) -> Result<Box<dyn Transport>> {
        let key = members.iter().position(|&rank| rank == self.rank).unwrap_or(0);
        // SAFETY: the communicator is valid.
        let raw = output(|new| unsafe { call!(MPI_Comm_split(self.raw, members[0] as c_int, key as c_int, new)) })?;
        let mut subset = Self::own(raw, self.cores)?;
        subset.compares_calls = self.compares_calls;
        Ok(Box::new(subset))
    }

    fn node(&self) -> Result<usize> {
        let (local, mut lowest) = (self.local()?, [self.rank]);
        Comm::new(local.rank, local.size, Box::new(local)).broadcast(&mut lowest, 0)?;
        Ok(lowest[0])
    }

    fn cores(&self) -> usize {
        self.cores
    }

    fn library(&self) -> String {
        let version = ::mpi::environment::library_version().unwrap_or_default();
        version.split([',', '\n', '\0']).next().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    fn control(&self, name: &str, new: Option<i32>) -> Option<i32> {
        super::control::control(name, new)
    }

    fn duplicate_with_hint(&self, key: &CStr, value: &CStr) -> Result<Option<Box<dyn Transport>>> {
        // SAFETY: the call has no preconditions.
        let mut hints = output(|hints| unsafe { call!(MPI_Info_create(hints)) })?;
        // SAFETY: the hints were just made, and both texts are C strings.
        let raw = unsafe { call!(MPI_Info_set(hints, key.as_ptr(), value.as_ptr())) }.and_then(|()| {
            // SAFETY: the communicator and the hints are valid.
            output(|new| unsafe { call!(MPI_Comm_dup_with_info(self.raw, hints, new)) })
        });
        // SAFETY: the hints are ours, and the duplicate has its own copy.
        unsafe { ffi::MPI_Info_free(&mut hints) };
        let mut duplicate = Self::own(raw?, self.cores)?;
        duplicate.compares_calls = self.compares_calls;
        Ok(Some(Box::new(duplicate)))
    }

    fn abort(&self, cause: &str) {
        eprintln!("error: rank {}: {cause}", self.rank);
        // SAFETY: the communicator is valid.
        unsafe { ffi::MPI_Abort(self.raw, 1) };
        std::process::exit(1);
    }

    fn is_cuda_aware(&self) -> bool {
        match std::env::var("KHUMBU_CUDA_AWARE").as_deref() {
            Ok("0") => return false,
            Ok("1") => return true,
            _ => {}
        }
        // SAFETY: the name is a C string, and the extension, where a library has it, is of this type.
        let query: Option<extern "C" fn() -> c_int> =
            unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"MPIX_Query_cuda_support".as_ptr())) };
        query.is_some_and(|query| query() == 1) || cray_takes_gpu_memory()
    }

    fn direct(&self) -> Option<Direct> {
        Some(Direct { raw: self.raw, rank: self.rank, size: self.size, compares_calls: self.compares_calls })
    }
}
