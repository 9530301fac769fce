//! What a back end supplies: moving bytes, and optionally collectives of its own.

use std::ffi::CStr;

use crate::span::Span;
use crate::{Error, Result};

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

    /// Collective: a transport for `members`, which include this rank. `first` gives every member the number that the first passes.
    fn subset(&self, members: &[usize], first: &dyn Fn(usize) -> Result<usize>) -> Result<Box<dyn Transport>>;

    /// Collective: the lowest rank on this rank's node.
    fn node(&self) -> Result<usize>;

    /// The cores that this rank has to itself; 0 if ranks outnumber them.
    fn cores(&self) -> usize;

    fn abort(&self, cause: &str);

    fn library(&self) -> String;

    /// As [`crate::Comm::control`].
    fn control(&self, _name: &str, _new: Option<i32>) -> Option<i32> {
        None
    }

    /// Collective: a transport for all ranks, or `None` if the back end has no hints.
    fn duplicate_with_hint(&self, _key: &CStr, _value: &CStr) -> Result<Option<Box<dyn Transport>>> {
        Ok(None)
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
            pub unsafe fn run(self, _: crate::span::Native, _: Span, _: Span) -> Result<bool> {
                match self {}
            }
        }
    }
}
