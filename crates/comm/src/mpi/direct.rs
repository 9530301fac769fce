//! MPI's own collectives. These are inlined into their callers, where all but the one call folds away.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};

use ::mpi::ffi::{self, MPI_Comm, MPI_Datatype, MPI_Op};

use super::agreement::{compare_calls, may_be_padded};
use super::calls::byte;
use crate::operator::{Builtin, Operation};
use crate::span::{Native, Span};
use crate::{Primitive, Result};

/// A communicator that its transport keeps alive.
#[derive(Clone, Copy)]
pub(crate) struct Direct {
    pub(super) raw: MPI_Comm,
    pub(super) rank: usize,
    pub(super) size: usize,
    /// Whether ranks compare their calls before every collective.
    pub(super) compares_calls: bool,
}

/// MPI's operator and type.
#[inline(always)]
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

impl Direct {
    /// Runs a collective, or on all ranks returns false.
    ///
    /// Comparing the ranks' calls first doubles the time of a small collective. So it is done only on
    /// request, or if a mistake could show a struct's padding.
    ///
    /// # Safety
    /// The spans must be valid, of the sizes that the collective needs, and `receive` exclusive.
    #[inline(always)]
    pub unsafe fn run(self, call: Native, send: Span, receive: Span) -> Result<bool> {
        // The block is a size that every rank knows, so that all take the same path.
        let block = match call {
            Native::Broadcast { .. } | Native::Scatter { .. } => receive.bytes,
            Native::Alltoall => send.bytes / self.size,
            _ => send.bytes,
        };
        if self.compares_calls || may_be_padded(send) {
            // SAFETY: the transport keeps the communicator alive.
            unsafe { compare_calls(self.raw, call, send, block) }?;
        }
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
                    if root == self.rank { to } else { null_mut() },
                    count,
                    byte,
                    root as c_int,
                    comm
                )),
                Native::Scatter { root } => call!(MPI_Scatter(
                    if root == self.rank { from } else { null() },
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
                        if root == self.rank { to } else { null_mut() },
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
