//! What a body on the control thread can do besides reaching its buffers: communicate, and end the step.

use std::cell::Cell;
use std::ops::Deref;
use std::rc::Rc;

use khumbu_comm::Comm;
use khumbu_core::{Graph, Kind, Op};

use crate::body::context::Context;
use crate::body::grant::{GrantSet, Mode};
use crate::body::messages::{Pending, Request, Traffic};
use crate::memory::buffer::Area;
use crate::{Element, Error, Region};

/// What the body of a host op, a post or a wait gets: a [`Context`] that can also communicate.
pub struct HostContext<'a> {
    context: Context<'a>,
    graph: &'a Graph,
    pub(crate) op: &'a Op,
    traffic: &'a Traffic,
    /// The grants that are lent only to receives.
    receiving: GrantSet,
    /// Whether the body has asked to end the step.
    pub(crate) ends: Cell<bool>,
}

impl<'a> Deref for HostContext<'a> {
    type Target = Context<'a>;

    #[inline]
    fn deref(&self) -> &Context<'a> {
        &self.context
    }
}

impl<'a> HostContext<'a> {
    #[inline]
    pub(crate) fn new(context: Context<'a>, graph: &'a Graph, op: usize, traffic: &'a Traffic) -> Self {
        Self { context, graph, op: &graph.ops()[op], traffic, receiving: GrantSet::default(), ends: Cell::new(false) }
    }

    /// The memory of a message, which on the GPU is only for the communicator to touch.
    #[inline]
    fn message<T>(&self, area: &Area, mode: Mode) -> *mut [T] {
        assert!(!self.op.buffered, "a buffered post does not hold its buffers, so it cannot send or receive them");
        let index = self.lend(area, mode, |index| self.receiving.any(|other| other == index));
        if mode == Mode::Writes {
            self.receiving.insert(index);
        }
        let (grant, flat) = (&self.grants[index], area.flat().expect("a message cannot have gaps; pack it first"));
        let start = match grant.twin.as_ref().filter(|twin| twin.is_in_use()) {
            None => self.base(area.buffer as usize).wrapping_add(flat.start * area.element),
            Some(twin) => {
                let offset = flat.start.saturating_sub(grant.area.flat().map_or(0, |whole| whole.start)) * area.element;
                if mode == Mode::Writes {
                    twin.receive(offset..offset + flat.len() * area.element);
                }
                self.base(twin.area.buffer as usize).wrapping_add(offset)
            }
        };
        std::ptr::slice_from_raw_parts_mut(start.cast(), flat.len())
    }

    /// Notes a message that reads or writes a buffer, and returns its tag.
    fn tag(&self, mode: Mode, peer: usize) -> Result<u32, Error> {
        let channel = self.op.channel.filter(|_| self.op.kind != Kind::Wait);
        let channel = channel.expect("only a post, or a host op with a channel, can send or receive");
        let peers = &mut self.traffic.peers.borrow_mut()[channel];
        let (peers, way) = if mode == Mode::Reads { (&mut peers.to, "to") } else { (&mut peers.from, "from") };
        let Err(place) = peers.binary_search(&peer) else {
            let name = &self.graph.channels()[channel];
            return Err(Error::Failed(format!(
                "channel {name:?} carries two messages {way} rank {peer} in one step; give each its own channel"
            )));
        };
        peers.insert(place, peer);
        Ok(channel as u32)
    }

    /// Leaves it to the post's wait, or in a host op completes it now.
    #[inline]
    pub(crate) fn complete(&self, pending: Pending) -> Result<(), Error> {
        let Some(wait) = self.op.wait else { return pending.wait() };
        self.traffic.pending.borrow_mut()[wait].push(pending);
        Ok(())
    }

    /// Sends a region without gaps that the op reads, on the op's channel. A post only starts the
    /// send; a host op blocks until it is done.
    ///
    /// # Errors
    /// If there is no such rank, or the channel has already sent to it in this step.
    pub fn send<T: Element>(&self, region: impl Into<Region<T>>, to: usize) -> Result<(), Error> {
        let data = self.message::<T>(&region.into().area, Mode::Reads);
        let tag = self.tag(Mode::Reads, to)?;
        // SAFETY: a post holds its buffers until its wait, and a step ends every transfer.
        self.complete(Pending::Send(unsafe { self.traffic.own.start_send_raw(data, to, tag) }?))
    }

    /// Starts a receive that fills a region without gaps that the post writes, on its channel.
    ///
    /// # Errors
    /// As [`HostContext::send`].
    pub fn receive<T: Element>(&self, region: impl Into<Region<T>>, from: usize) -> Result<(), Error> {
        assert!(self.op.wait.is_some(), "only a post can receive");
        let data = self.message::<T>(&region.into().area, Mode::Writes);
        let (bytes, mut filling) = (data.len() * size_of::<T>(), self.traffic.filling.borrow_mut());
        if bytes > 0 {
            let place = filling.partition_point(|other| other.end <= data.addr());
            assert!(
                filling.get(place).is_none_or(|next| data.addr() + bytes <= next.start),
                "it receives two messages into the same elements"
            );
            filling.insert(place, data.addr()..data.addr() + bytes);
        }
        let tag = self.tag(Mode::Writes, from)?;
        // SAFETY: as in `send`, and no other receive has these elements.
        self.complete(Pending::Receive(unsafe { self.traffic.own.start_receive_raw(data, from, tag) }?, bytes))
    }

    /// Gives the executor a request that this post has started. Polls test it, and the post's wait completes it.
    pub fn hand_over(&self, request: Rc<dyn Request>) {
        let wait = self.op.wait.expect("only a post can hand over a request");
        self.traffic.pending.borrow_mut()[wait].push(Pending::Request(request));
    }

    /// The program's ranks, for an op that is declared [`collective`](crate::OpBuilder::collective).
    pub fn comm(&self) -> &Comm {
        assert!(self.op.collective, "it calls collectives without declaring so; add .collective()");
        &self.traffic.users
    }

    /// Ends the step on all ranks once this body returns, for an op that [`may_end`](crate::OpBuilder::may_end) it.
    pub fn end_step(&self) {
        assert!(self.op.may_end, "it ends the step without declaring so; add .may_end()");
        self.ends.set(true);
    }
}
