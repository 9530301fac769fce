//! Communication in flight. It has one form in every language: a post hands what it started to the
//! executor, polls test that, and the post's wait completes it.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::rc::Rc;

use khumbu_comm::{Comm, Transfer};
use khumbu_core::Graph;

use crate::Error;

/// Communication that a post started by other means than [`send`](crate::HostContext::send) and
/// [`receive`](crate::HostContext::receive), such as a nonblocking collective.
pub trait Request {
    /// Moves it along without blocking, and returns whether it is done. It may be called again after that.
    ///
    /// # Errors
    /// If communication fails, which aborts all ranks.
    fn test(&self) -> Result<bool, Error>;

    /// Blocks until it is done. It is called once.
    ///
    /// # Errors
    /// As [`Request::test`].
    fn wait(&self) -> Result<(), Error>;
}

/// A [`Request`] in C. It sets `*done`, blocks if `block` is not 0, and returns 0 on success.
pub type Completion = unsafe extern "C" fn(user: *mut c_void, block: c_int, done: *mut c_int) -> c_int;

/// Something that a post has started.
pub(crate) enum Pending {
    Send(Transfer),
    /// With the bytes that it must bring.
    Receive(Transfer, usize),
    Request(Rc<dyn Request>),
    /// Whoever makes this promises that the function may be called with the pointer until it has blocked.
    Foreign(Completion, *mut c_void),
}

impl Pending {
    #[inline]
    pub fn test(&mut self) -> Result<bool, Error> {
        match self {
            Self::Send(transfer) | Self::Receive(transfer, _) => Ok(transfer.test()?),
            Self::Request(request) => request.test(),
            // SAFETY: the variant's promise.
            Self::Foreign(complete, user) => unsafe { advance(*complete, *user, false) },
        }
    }

    #[inline]
    pub fn wait(self) -> Result<(), Error> {
        match self {
            Self::Send(transfer) => Ok(transfer.wait().map(drop)?),
            Self::Receive(transfer, wanted) => match transfer.wait()? {
                came if came == wanted => Ok(()),
                came => Err(Error::Failed(format!("a message of {came} bytes came for a receive of {wanted}"))),
            },
            Self::Request(request) => request.wait(),
            // SAFETY: the variant's promise.
            Self::Foreign(complete, user) => unsafe { advance(complete, user, true) }.map(drop),
        }
    }
}

/// # Safety
/// `complete` must be good to call with `user`.
unsafe fn advance(complete: Completion, user: *mut c_void, block: bool) -> Result<bool, Error> {
    let mut done = 0;
    // SAFETY: the caller's promise.
    match unsafe { complete(user, block.into(), &mut done) } {
        0 => Ok(done != 0),
        code => Err(Error::Failed(format!("completing a request returned {code}"))),
    }
}

/// The ranks that a channel has sent to and received from in this step, each in ascending order.
#[derive(Clone, Default)]
pub(crate) struct Peers {
    pub to: Vec<usize>,
    pub from: Vec<usize>,
}

/// What is known of the messages in one step.
pub(crate) struct Traffic {
    /// For the channels, and for tuning.
    pub own: Comm,
    /// For the ops' own collectives.
    pub users: Comm,
    /// For each wait op, what it completes.
    pub pending: RefCell<Vec<Vec<Pending>>>,
    /// For each channel.
    pub peers: RefCell<Vec<Peers>>,
    /// The addresses that the running post receives into, in ascending order.
    pub filling: RefCell<Vec<Range<usize>>>,
}

impl Traffic {
    pub fn new(graph: &Graph, own: Comm, users: Comm) -> Self {
        Self {
            own,
            users,
            pending: RefCell::new(graph.ops().iter().map(|_| Vec::new()).collect()),
            peers: RefCell::new(vec![Peers::default(); graph.channels().len()]),
            filling: RefCell::default(),
        }
    }

    #[inline]
    pub fn begin_step(&mut self) {
        for peers in self.peers.get_mut() {
            peers.to.clear();
            peers.from.clear();
        }
    }

    /// Lets all that is in flight make progress.
    pub fn poll(&mut self) -> Result<(), Error> {
        self.pending.get_mut().iter_mut().flatten().try_for_each(|pending| pending.test().map(drop))
    }

    /// Gives up on all that is in flight. Afterwards no transfer touches a buffer.
    pub fn cancel(&mut self) {
        self.pending.get_mut().iter_mut().for_each(Vec::clear);
    }
}
