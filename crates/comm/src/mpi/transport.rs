//! Moving bytes with MPI.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use ::mpi::ffi::{self, MPI_Comm, MPI_Datatype, MPI_Op, MPI_Request, MPI_Status};

use crate::operator::{Builtin, Operation};
use crate::transport::{Native, Side, Span, Ticket, Transport};
use crate::{Comm, Primitive, Result};

/// Messages too long for an `int` count are sent as pieces of this size, and a remainder.
const PIECE: usize = 1 << 30;

struct Mpi {
    raw: MPI_Comm,
    rank: usize,
    size: usize,
    cores: usize,
}

/// The value that an MPI call writes through its last argument.
pub(super) fn output<T: Copy>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = MaybeUninit::zeroed();
    call(value.as_mut_ptr())?;
    // SAFETY: these are C integers, handles and statuses, for which zero is valid too.
    Ok(unsafe { value.assume_init() })
}

fn byte() -> MPI_Datatype {
    // SAFETY: MPI's constants never change.
    unsafe { ffi::RSMPI_UINT8_T }
}

/// # Safety
/// `raw` must be a valid communicator.
pub(super) unsafe fn duplicate(raw: MPI_Comm) -> Result<Comm> {
    // SAFETY: the caller's promise.
    let mut mpi = Mpi::own(output(|new| unsafe { call!(MPI_Comm_dup(raw, new)) })?, 0)?;
    // A launcher that binds ranks has already divided the cores; one that does not has left all to each.
    // SAFETY: the call has no preconditions.
    let online = usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }).unwrap_or(1);
    mpi.cores = std::thread::available_parallelism().map_or(1, usize::from).min(online / mpi.local()?.size);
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
        Ok(Self { raw, rank: rank as usize, size: size as usize, cores })
    }

    fn local(&self) -> Result<Self> {
        // SAFETY: the communicator is valid.
        let split = |new| unsafe {
            call!(MPI_Comm_split_type(self.raw, ffi::RSMPI_COMM_TYPE_SHARED, 0, ffi::RSMPI_INFO_NULL, new))
        };
        Self::own(output(split)?, self.cores)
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

/// MPI's operator and type.
#[inline]
fn handles(Builtin(operation, primitive): Builtin) -> (MPI_Op, MPI_Datatype) {
    use Primitive::{Float, Signed, Unsigned};
    let operation = match operation {
        Operation::Sum => &raw const ffi::RSMPI_SUM,
        Operation::Product => &raw const ffi::RSMPI_PROD,
        Operation::Min => &raw const ffi::RSMPI_MIN,
        Operation::Max => &raw const ffi::RSMPI_MAX,
        Operation::BitAnd => &raw const ffi::RSMPI_BAND,
        Operation::BitOr => &raw const ffi::RSMPI_BOR,
        Operation::BitXor => &raw const ffi::RSMPI_BXOR,
    };
    let primitive = match primitive {
        Signed(1) => &raw const ffi::RSMPI_INT8_T,
        Signed(2) => &raw const ffi::RSMPI_INT16_T,
        Signed(4) => &raw const ffi::RSMPI_INT32_T,
        Signed(_) => &raw const ffi::RSMPI_INT64_T,
        Unsigned(1) => &raw const ffi::RSMPI_UINT8_T,
        Unsigned(2) => &raw const ffi::RSMPI_UINT16_T,
        Unsigned(4) => &raw const ffi::RSMPI_UINT32_T,
        Unsigned(_) => &raw const ffi::RSMPI_UINT64_T,
        Float(4) => &raw const ffi::RSMPI_FLOAT,
        Float(_) => &raw const ffi::RSMPI_DOUBLE,
    };
    // SAFETY: MPI's constants never change.
    unsafe { (*operation, *primitive) }
}

impl Transport for Mpi {
    #[inline]
    unsafe fn start(&self, side: Side, span: Span, peer: usize, tag: u32) -> Result<Ticket> {
        let short = c_int::try_from(span.bytes);
        let (count, mut kind) =
            short.map_or_else(|_| long_type(span.bytes).map(|kind| (1, kind)), |count| Ok((count, byte())))?;
        let (mut ticket, data, peer, tag) =
            (Ticket { side, words: [0; 2] }, span.start.cast::<c_void>(), peer as c_int, tag as c_int);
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

    #[inline]
    fn finish(&self, ticket: &mut Ticket, block: bool) -> Result<Option<usize>> {
        let mut done = 1;
        // SAFETY: the ticket holds a live request.
        let status = output(|status| unsafe {
            if block {
                call!(MPI_Wait(request(ticket), status))
            } else {
                call!(MPI_Test(request(ticket), &mut done, status))
            }
        })?;
        (done != 0).then(|| if ticket.side == Side::Send { Ok(0) } else { received(&status) }).transpose()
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

    fn probe(&self, from: usize, tag: u32) -> Result<usize> {
        // SAFETY: the communicator is valid.
        received(&output(|status| unsafe { call!(MPI_Probe(from as c_int, tag as c_int, self.raw, status)) })?)
    }

    fn subset(&self, _: &Comm, members: &[usize]) -> Result<Box<dyn Transport>> {
        let key = members.iter().position(|&rank| rank == self.rank).unwrap_or(0);
        // SAFETY: the communicator is valid.
        let raw = output(|new| unsafe { call!(MPI_Comm_split(self.raw, members[0] as c_int, key as c_int, new)) })?;
        Ok(Box::new(Self::own(raw, self.cores)?))
    }

    fn node(&self) -> Result<usize> {
        let (local, mut lowest) = (self.local()?, [self.rank]);
        Comm::new(local.rank, local.size, Box::new(local)).broadcast(&mut lowest, 0)?;
        Ok(lowest[0])
    }

    fn cores(&self) -> usize {
        self.cores
    }

    fn abort(&self, cause: &str) {
        eprintln!("error: rank {}: {cause}", self.rank);
        // SAFETY: the communicator is valid.
        unsafe { ffi::MPI_Abort(self.raw, 1) };
        std::process::exit(1);
    }

    #[inline]
    unsafe fn native(&self, call: Native, send: Span, receive: Span) -> Result<bool> {
        // The block is a size that every rank knows, so that all take the same path.
        let block = match call {
            Native::Broadcast { .. } | Native::Scatter { .. } => receive.bytes,
            Native::Alltoall => send.bytes / self.size,
            _ => send.bytes,
        };
        let Ok(count) = c_int::try_from(block) else { return Ok(false) };
        if block == 0 && !matches!(call, Native::Barrier) {
            // Empty slices share an address, which MPI may refuse, or take for MPI_IN_PLACE.
            return Ok(true);
        }
        let (from, to, byte, comm) = (send.start.cast::<c_void>(), receive.start.cast::<c_void>(), byte(), self.raw);
        let reduction = |builtin: Builtin| (count >> builtin.1.size().trailing_zeros(), handles(builtin));
        // SAFETY: the caller promises spans of the sizes that each call needs.
        unsafe {
            match call {
                Native::Barrier => call!(MPI_Barrier(comm)),
                Native::Broadcast { root } => call!(MPI_Bcast(to, count, byte, root as c_int, comm)),
                Native::Gather { root } => call!(MPI_Gather(
                    from,
                    count,
                    byte,
                    if root == self.rank { to } else { std::ptr::null_mut() },
                    count,
                    byte,
                    root as c_int,
                    comm
                )),
                Native::Scatter { root } => call!(MPI_Scatter(
                    if root == self.rank { from } else { std::ptr::null() },
                    count,
                    byte,
                    to,
                    count,
                    byte,
                    root as c_int,
                    comm
                )),
                Native::Allgather => call!(MPI_Allgather(from, count, byte, to, count, byte, comm)),
                Native::Alltoall => call!(MPI_Alltoall(from, count, byte, to, count, byte, comm)),
                Native::Reduce { builtin, root } => {
                    let (count, (operation, kind)) = reduction(builtin);
                    call!(MPI_Reduce(
                        from,
                        if root == self.rank { to } else { std::ptr::null_mut() },
                        count,
                        kind,
                        operation,
                        root as c_int,
                        comm
                    ))
                }
                Native::Allreduce(builtin) => {
                    let (count, (operation, kind)) = reduction(builtin);
                    call!(MPI_Allreduce(from, to, count, kind, operation, comm))
                }
                Native::Scan(builtin) => {
                    let (count, (operation, kind)) = reduction(builtin);
                    call!(MPI_Scan(from, to, count, kind, operation, comm))
                }
                Native::Exscan(builtin) => {
                    let (count, (operation, kind)) = reduction(builtin);
                    call!(MPI_Exscan(from, to, count, kind, operation, comm))
                }
            }
        }
        .map(|()| true)
    }
}
