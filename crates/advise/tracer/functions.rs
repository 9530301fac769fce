//! The functions of MPI that are wrapped.
//!
//! Each is exported as `MPI_…` and as `PMPI_…`, which most Fortran bindings call. Those marked `large` also have
//! MPI 4's forms with 64-bit counts. The names of a function's arguments tell the tracer what they are; see `Signature`.
//!
//! mpi4py calls a function of MPI 4 if it finds the symbol, whichever library that is from. So only those are exported
//! that MPI 3's can stand in for. That leaves out the new functions, and the forms with arrays of 64-bit counts.

use std::sync::OnceLock;

use crate::intercept::intercept;
use crate::mpi::Entry;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Init,
    Finalize,
    Abort,
    /// Sends, receives or both. A matching probe counts as the receive.
    Message,
    /// Sees a message, and leaves it to be received.
    Probe,
    Collective,
    Start,
    /// Waits for requests, or tests them.
    Complete,
    Cancel,
    FreeRequest,
    FreeComm,
    /// Only its time is recorded.
    Other,
}

/// One exported symbol.
pub struct Function {
    /// Without its prefix and suffix, as in `Isend`.
    pub name: &'static str,
    pub symbol: &'static str,
    pub kind: Kind,
    pub has_large_counts: bool,
    pub signature: Signature,
    /// What the call goes on to, and whether that is the form with 32-bit counts standing in.
    pub next: OnceLock<(Entry, bool)>,
}

const fn position(arguments: &[&str], name: &str) -> Option<usize> {
    let mut at = 0;
    while at < arguments.len() {
        if arguments[at].eq_ignore_ascii_case(name) {
            return Some(at);
        }
        at += 1;
    }
    None
}

macro_rules! signature {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// The position of each argument that matters, in a function that has it.
        pub struct Signature {
            $($(#[$doc])* pub $name: Option<usize>,)*
        }

        const fn signature(arguments: &[&str]) -> Signature {
            Signature { $($name: position(arguments, stringify!($name)),)* }
        }
    };
}

signature! {
    /// The count of what is sent, or of a collective's block. Its datatype comes next.
    count,
    /// The count of what may be received. Its datatype comes next.
    room,
    /// Any further count.
    other,
    /// The destination. Its tag comes next.
    to,
    /// The source. Its tag comes next.
    from,
    comm,
    /// Where the function puts the request that it starts.
    request,
    /// Where it puts a persistent request.
    persistent,
    /// Requests that exist: `length` of them, or else one.
    requests,
    length,
    /// Whether a poll succeeded.
    flag,
    /// Which requests were completed: `completed` of them, or else one.
    indices,
    completed,
    status,
    /// Room for `length` statuses.
    statuses,
}

macro_rules! export {
    ($prefix:literal $name:ident $suffix:literal $kind:ident ($($argument:ident)*)) => {
        const _: () = {
            static FUNCTION: Function = Function {
                name: stringify!($name),
                symbol: concat!($prefix, stringify!($name), $suffix),
                kind: Kind::$kind,
                has_large_counts: !$suffix.is_empty(),
                signature: signature(&[$(stringify!($argument)),*]),
                next: OnceLock::new(),
            };

            #[unsafe(export_name = concat!($prefix, stringify!($name), $suffix))]
            unsafe extern "C-unwind" fn wrapper($($argument: usize),*) -> i32 {
                // SAFETY: these are the program's arguments to the function of this name.
                unsafe { intercept(&FUNCTION, &mut [$($argument),*]) }
            }
        };
    };
}

macro_rules! wrap {
    (large $kind:ident [$($name:ident)*] $arguments:tt) => {
        wrap!($kind [$($name)*] $arguments);
        $(export!("MPI_" $name "_c" $kind $arguments); export!("PMPI_" $name "_c" $kind $arguments);)*
    };
    ($kind:ident [$($name:ident)*] $arguments:tt) => {
        $(export!("MPI_" $name "" $kind $arguments); export!("PMPI_" $name "" $kind $arguments);)*
    };
}

wrap!(Init [Init] (argc argv));
wrap!(Init [Init_thread] (argc argv required provided));
wrap!(Finalize[Finalize]());
wrap!(Abort [Abort] (a code));

wrap!(large Message [Send Ssend Bsend Rsend] (a count datatype to tag comm));
wrap!(large Message [Isend Issend Ibsend Irsend] (a count datatype to tag comm request));
wrap!(large Message [Send_init Ssend_init Bsend_init Rsend_init] (a count datatype to tag comm persistent));
wrap!(large Message [Recv] (a room datatype from tag comm status));
wrap!(large Message [Irecv] (a room datatype from tag comm request));
wrap!(large Message [Recv_init] (a room datatype from tag comm persistent));
wrap!(large Message [Sendrecv] (a count b to c d room e from f comm status));
wrap!(large Message [Sendrecv_replace] (a count b to c from d comm status));
wrap!(Message [Mprobe] (from tag comm message status));
wrap!(Message [Improbe] (from tag comm flag message status));
wrap!(large Other [Mrecv Imrecv] (a other b c d));
wrap!(Probe [Probe] (from tag comm status));
wrap!(Probe [Iprobe] (from tag comm flag status));

wrap!(Start[Start](requests));
wrap!(Start [Startall] (length requests));
wrap!(Complete [Wait] (requests status));
wrap!(Complete [Test] (requests flag status));
wrap!(Complete [Waitall] (length requests statuses));
wrap!(Complete [Testall] (length requests flag statuses));
wrap!(Complete [Waitany] (length requests indices status));
wrap!(Complete [Testany] (length requests indices flag status));
wrap!(Complete [Waitsome Testsome] (length requests completed indices statuses));
wrap!(Cancel[Cancel](requests));
wrap!(FreeRequest[Request_free](requests));
wrap!(FreeComm [Comm_free Comm_disconnect] (freed));

// A collective has a `count` only where it is valid on every rank, even with `MPI_IN_PLACE`.
wrap!(Collective[Barrier](comm));
wrap!(Collective [Ibarrier] (comm request));
wrap!(large Collective [Bcast] (a count datatype root comm));
wrap!(large Collective [Ibcast] (a count datatype root comm request));
wrap!(large Collective [Allreduce Scan Exscan Reduce_scatter_block] (a b count datatype op comm));
wrap!(large Collective [Iallreduce Iscan Iexscan Ireduce_scatter_block] (a b count datatype op comm request));
wrap!(large Collective [Reduce] (a b count datatype op root comm));
wrap!(large Collective [Ireduce] (a b count datatype op root comm request));
wrap!(large Collective [Allgather Alltoall] (a other b c count datatype comm));
wrap!(large Collective [Iallgather Ialltoall] (a other b c count datatype comm request));
wrap!(large Collective [Neighbor_allgather Neighbor_alltoall] (a other b c room d comm));
wrap!(large Collective [Ineighbor_allgather Ineighbor_alltoall] (a other b c room d comm request));
wrap!(large Collective [Gather Scatter] (a other b c room d root comm));
wrap!(large Collective [Igather Iscatter] (a other b c room d root comm request));
wrap!(Collective [Reduce_scatter] (a b c d e comm));
wrap!(Collective [Ireduce_scatter] (a b c d e comm request));
wrap!(Collective [Allgatherv Neighbor_allgatherv] (a b c d e f g comm));
wrap!(Collective [Iallgatherv Ineighbor_allgatherv] (a b c d e f g comm request));
wrap!(Collective [Gatherv Scatterv Alltoallv Alltoallw Neighbor_alltoallv Neighbor_alltoallw] (a b c d e f g h comm));
wrap!(Collective [Igatherv Iscatterv Ialltoallv Ialltoallw] (a b c d e f g h comm request));
wrap!(Collective [Ineighbor_alltoallv Ineighbor_alltoallw] (a b c d e f g h comm request));
wrap!(Collective [Comm_dup] (comm a));
wrap!(Collective [Comm_create] (comm a b));
wrap!(Collective [Comm_split] (comm a b c));

wrap!(Other [Win_complete Win_wait Win_flush_all Win_unlock_all] (a));
wrap!(Other [Win_fence Win_flush Win_unlock] (a b));
