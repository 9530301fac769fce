//! Messages between two ranks.

use crate::span::{INTERNAL, Span};
use crate::transport::{Side, Ticket};
use crate::{Comm, MAX_TAG, Plain, Result, require, zeroed};

/// A transfer in flight on memory that it does not own. Dropping it unfinished withdraws it; MPI
/// cannot withdraw a send, so there that aborts the job.
#[derive(Debug)]
#[must_use]
pub struct Transfer {
    comm: Comm,
    state: Result<Result<usize>, Ticket>,
}

impl Transfer {
    #[inline]
    fn advance(&mut self, block: bool) -> Result<Option<usize>> {
        if let Err(ticket) = &mut self.state {
            let Some(result) = self.comm.transport.finish(ticket, block).transpose() else { return Ok(None) };
            self.state = Ok(result);
        }
        self.state.as_ref().ok().cloned().transpose()
    }

    /// Moves the transfer along, and returns whether it is done.
    #[inline]
    pub fn test(&mut self) -> Result<bool> {
        Ok(self.advance(false)?.is_some())
    }

    /// Waits until it is done. For a receive, returns the bytes that came.
    #[inline]
    pub fn wait(mut self) -> Result<usize> {
        Ok(self.advance(true)?.unwrap_or(0))
    }
}

impl Drop for Transfer {
    #[inline]
    fn drop(&mut self) {
        if let Err(ticket) = std::mem::replace(&mut self.state, Ok(Ok(0))) {
            self.comm.transport.cancel(ticket);
        }
    }
}

/// A transfer in flight that owns its data. Dropping it waits for a send, and withdraws a receive.
#[derive(Debug)]
#[must_use]
pub struct Request<T> {
    transfer: Transfer,
    side: Side,
    data: Vec<T>,
}

impl<T> Request<T> {
    /// Moves the transfer along, and returns whether it is done.
    pub fn test(&mut self) -> Result<bool> {
        self.transfer.test()
    }

    /// Waits until it is done, and returns what was sent or received.
    pub fn wait(mut self) -> Result<Vec<T>> {
        let bytes = self.transfer.advance(true)?.unwrap_or(0);
        if self.side == Side::Receive {
            self.data.truncate(elements::<T>(bytes)?);
        }
        Ok(std::mem::take(&mut self.data))
    }
}

impl<T> Drop for Request<T> {
    fn drop(&mut self) {
        if self.side == Side::Send && !std::thread::panicking() {
            drop(self.transfer.advance(true));
        }
    }
}

fn elements<T>(bytes: usize) -> Result<usize> {
    require!(
        bytes.is_multiple_of(size_of::<T>()),
        "a message of {bytes} bytes does not hold whole elements of {}",
        size_of::<T>()
    );
    Ok(bytes.checked_div(size_of::<T>()).unwrap_or(0))
}

#[inline]
fn check_tag(tag: u32) -> Result<u32> {
    require!(tag <= MAX_TAG, "tag {tag} is past the limit of {MAX_TAG}");
    Ok(tag)
}

/// Messages with the same two ranks and tag arrive in order. Each is received as the type that it was sent as.
impl Comm {
    /// # Safety
    /// The memory must stay valid, and be left alone, for as long as the transfer is in flight.
    #[inline]
    pub(crate) unsafe fn start(&self, side: Side, span: Span, peer: usize, tag: u32) -> Result<Transfer> {
        self.check_rank(peer)?;
        // SAFETY: the caller's promise, and a transfer ends its ticket when dropped.
        let ticket = unsafe { self.transport.start(side, Span { label: self.label, ..span }, peer, tag) }?;
        Ok(Transfer { comm: self.clone(), state: Err(ticket) })
    }

    /// Starts a send without taking the data, and without allocating.
    ///
    /// # Safety
    /// `data` must stay valid and unchanged until the transfer is done or dropped.
    #[inline]
    pub unsafe fn start_send_raw<T: Plain>(&self, data: *const [T], to: usize, tag: u32) -> Result<Transfer> {
        // SAFETY: the caller's promise.
        unsafe { self.start(Side::Send, Span::of(data), to, check_tag(tag)?) }
    }

    /// Starts a receive of at most `data`'s length, without allocating.
    ///
    /// # Safety
    /// `data` must stay valid, and be neither read nor written, until the transfer is done or dropped.
    #[inline]
    pub unsafe fn start_receive_raw<T: Plain>(&self, data: *mut [T], from: usize, tag: u32) -> Result<Transfer> {
        // SAFETY: the caller's promise.
        unsafe { self.start(Side::Receive, Span::of_mut(data), from, check_tag(tag)?) }
    }

    /// Starts a send.
    pub fn start_send<T: Plain>(&self, data: Vec<T>, to: usize, tag: u32) -> Result<Request<T>> {
        // SAFETY: the request owns the data, and drops the transfer first.
        Ok(Request { transfer: unsafe { self.start_send_raw(&raw const data[..], to, tag) }?, side: Side::Send, data })
    }

    /// Starts a receive of at most `length` elements.
    pub fn start_receive<T: Plain>(&self, length: usize, from: usize, tag: u32) -> Result<Request<T>> {
        let mut data = zeroed(length);
        // SAFETY: the request owns the data, and drops the transfer first.
        let transfer = unsafe { self.start_receive_raw(&raw mut data[..], from, tag) }?;
        Ok(Request { transfer, side: Side::Receive, data })
    }

    /// Sends, and may block until the receive is posted.
    #[inline]
    pub fn send<T: Plain>(&self, data: &[T], to: usize, tag: u32) -> Result<()> {
        self.send_tagged(data, to, check_tag(tag)?)
    }

    /// Receives a message of any length.
    pub fn receive<T: Plain>(&self, from: usize, tag: u32) -> Result<Vec<T>> {
        self.receive_tagged(from, check_tag(tag)?)
    }

    /// Receives into the start of `data`, and returns how many elements came.
    #[inline]
    pub fn receive_into<T: Plain>(&self, data: &mut [T], from: usize, tag: u32) -> Result<usize> {
        // SAFETY: the transfer ends within the borrow.
        elements::<T>(unsafe { self.start_receive_raw(data, from, tag) }?.wait()?)
    }

    /// Collective: sends to rank + `by`, and returns what came from rank − `by`, if there is one.
    pub fn shift<T: Plain>(&self, data: &[T], by: isize) -> Result<Option<Vec<T>>> {
        let peer = |rank: Option<usize>| rank.filter(|&rank| rank < self.size());
        self.swap(data, peer(self.rank().checked_add_signed(by)), peer(self.rank().checked_sub_signed(by)))
    }

    /// Collective: as [`Comm::shift`], around a ring.
    pub fn rotate<T: Plain>(&self, data: &[T], by: isize) -> Result<Vec<T>> {
        let (rank, size, by) = (self.rank(), self.size(), by.rem_euclid(self.size() as isize) as usize);
        Ok(self.swap(data, Some((rank + by) % size), Some((rank + size - by) % size))?.unwrap_or_default())
    }

    #[inline]
    pub(crate) fn send_tagged<T: Plain>(&self, data: &[T], to: usize, tag: u32) -> Result<()> {
        // SAFETY: the transfer ends within the borrow.
        unsafe { self.start(Side::Send, Span::of(data), to, tag) }?.wait().map(drop)
    }

    pub(crate) fn receive_tagged<T: Plain>(&self, from: usize, tag: u32) -> Result<Vec<T>> {
        self.check_rank(from)?;
        let wanted = Span { label: self.label, ..Span::of::<T>(&[]) };
        let mut data = zeroed(elements::<T>(self.transport.probe(wanted, from, tag)?)?);
        // SAFETY: the transfer ends before the data is used.
        unsafe { self.start(Side::Receive, Span::of_mut(&mut data[..]), from, tag) }?.wait()?;
        Ok(data)
    }

    /// Inside a collective: sends to one rank while receiving from another.
    pub(crate) fn swap<T: Plain>(&self, data: &[T], to: Option<usize>, from: Option<usize>) -> Result<Option<Vec<T>>> {
        // SAFETY: the transfer ends within the borrow.
        let send = to.map(|to| unsafe { self.start(Side::Send, Span::of(data), to, INTERNAL) }).transpose()?;
        let received = from.map(|from| self.receive_tagged(from, INTERNAL)).transpose()?;
        send.map(Transfer::wait).transpose()?;
        Ok(received)
    }
}
