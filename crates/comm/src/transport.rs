//! What a back end supplies: moving bytes, and optionally collectives of its own.

use std::any::TypeId;
use std::ffi::CStr;

use crate::operator::Builtin;
use crate::{Comm, Error, Plain, Result};

/// Memory that a message comes from or goes to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub start: *mut u8,
    pub bytes: usize,
    /// The type of its elements. Thread ranks compare this.
    pub kind: TypeId,
    /// The same type in a form that processes can compare.
    #[cfg_attr(not(feature = "mpi"), expect(dead_code, reason = "only MPI has processes"))]
    pub type_name: &'static str,
    /// The collective call that it belongs to, as set by [`Comm::label_messages`]; otherwise 0.
    pub label: u64,
}

// SAFETY: it points at `Plain` data, which may go to another thread.
unsafe impl Send for Span {}

impl Span {
    #[inline]
    pub fn of<T: Plain>(data: *const [T]) -> Self {
        Self {
            start: data.cast_mut().cast(),
            bytes: data.len() * size_of::<T>(),
            kind: TypeId::of::<T>(),
            type_name: std::any::type_name::<T>(),
            label: 0,
        }
    }

    #[inline]
    pub fn of_mut<T: Plain>(data: *mut [T]) -> Self {
        Self::of(data)
    }

    /// # Panics
    /// If the part goes past the end.
    #[inline]
    pub fn part(self, offset: usize, bytes: usize) -> Self {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset);
        Self { start: self.start.wrapping_add(offset), bytes, ..self }
    }
}

/// The error for a message of another type than its receive.
pub(crate) fn wrong_type(sender: usize, tag: u32) -> Error {
    Error::Usage(format!("a message from rank {sender} with tag {tag} was received as another type than it was sent"))
}

/// The error for a message with another label than its receive.
pub(crate) fn wrong_call(sender: usize) -> Error {
    Error::Usage(format!("rank {sender} called this collective with another length, type or root than this rank did"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Send,
    Receive,
}

/// A back end's handle to a transfer in flight.
#[derive(Debug)]
pub(crate) struct Ticket {
    pub side: Side,
    pub words: [usize; 3],
}

/// A collective that a back end may have a faster form of. Sizes come from its two spans.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) enum Native {
    Barrier,
    Broadcast { root: usize },
    Gather { root: usize },
    Scatter { root: usize },
    Allgather,
    Alltoall,
    Reduce { builtin: Builtin, root: usize },
    Allreduce(Builtin),
    Scan(Builtin),
    Exscan(Builtin),
}

pub(crate) trait Transport {
    /// Starts a transfer. Those with the same peer and tag match in order.
    ///
    /// # Safety
    /// The memory must stay valid, and be left alone, until the ticket ends or is cancelled.
    unsafe fn start(&self, side: Side, span: Span, peer: usize, tag: u32) -> Result<Ticket>;

    /// The bytes moved, or `None` if the transfer is still going and `block` is not set.
    /// Any other result ends the ticket.
    fn finish(&self, ticket: &mut Ticket, block: bool) -> Result<Option<usize>>;

    /// Ends a ticket, whether or not the transfer happened.
    fn cancel(&self, ticket: Ticket);

    /// Waits for a message that no receive has matched, and returns its bytes. `wanted` is an empty
    /// span of the type that it will be received as.
    fn probe(&self, wanted: Span, from: usize, tag: u32) -> Result<usize>;

    /// Collective: a transport for `members`, which are ranks of `comm` and include this one.
    fn subset(&self, comm: &Comm, members: &[usize]) -> Result<Box<dyn Transport>>;

    /// Collective: the lowest rank on this rank's node.
    fn node(&self) -> Result<usize>;

    /// The cores that this rank has to itself; 0 if ranks outnumber them.
    fn cores(&self) -> usize;

    fn abort(&self, cause: &str);

    fn library(&self) -> String;

    /// As [`Comm::control`].
    fn control(&self, _name: &str, _new: Option<i32>) -> Option<i32> {
        None
    }

    /// Collective: a transport for all ranks of `comm`. A back end may ignore the hint.
    fn duplicate_with_hint(&self, comm: &Comm, _key: &CStr, _value: &CStr) -> Result<Box<dyn Transport>> {
        self.subset(comm, &Vec::from_iter(0..comm.size()))
    }

    /// Whether messages may lie in GPU memory.
    fn is_cuda_aware(&self) -> bool {
        false
    }

    /// Its own collectives, if it has any.
    fn direct(&self) -> Option<Direct> {
        None
    }
}

cfg_select! {
    feature = "mpi" => {
        pub(crate) use crate::mpi::Direct;
    }
    _ => {
        /// Only MPI has collectives of its own.
        #[derive(Clone, Copy)]
        pub(crate) enum Direct {}

        impl Direct {
            pub unsafe fn run(self, _: Native, _: Span, _: Span) -> Result<bool> {
                match self {}
            }
        }
    }
}
