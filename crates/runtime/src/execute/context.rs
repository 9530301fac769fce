//! What an op's body can reach: only what it declared.
//!
//! This is why safe code cannot race. The graph has an edge between any two ops whose declared
//! accesses conflict, and only legal schedules run. Within one op, the context refuses to lend
//! memory for writing that it has lent already.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::ops::{Deref, Range};
use std::sync::atomic::Ordering::Relaxed;

use khumbu_comm::{Comm, Transfer};
use khumbu_teams::{Atomic, Pool, Scalar};

use crate::declare::staging::Twin;
use crate::execute::kernels::Kernels;
use crate::memory::buffer::Area;
use crate::{Element, Parameter, Region, View, ViewMut};

/// What a body returns: nothing, or a `Result` whose error fails the step.
pub trait Outcome {
    /// The error's message, if there is one.
    fn failure(self) -> Option<String>;
}

impl Outcome for () {
    #[inline]
    fn failure(self) -> Option<String> {
        None
    }
}

impl<E: Display> Outcome for Result<(), E> {
    #[inline]
    fn failure(self) -> Option<String> {
        self.err().map(|error| error.to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Reads,
    Writes,
    Accumulates,
}

/// One declared access.
#[derive(Debug)]
pub(crate) struct Grant {
    pub area: Area,
    pub mode: Mode,
    /// A bit for each of the op's grants that cannot be lent at the same time, itself included.
    pub rivals: u64,
    pub on_gpu: bool,
    /// Where messages go in its place.
    pub twin: Option<Twin>,
}

/// What a body gets. Each method panics, and so fails the step, if the op did not declare the
/// access, or if it would alias a write. A region may be any part of a declared one.
pub struct Context<'a> {
    pub(crate) kernels: &'a Kernels,
    pub(crate) op: usize,
    pub(crate) pool: &'a Pool,
    pub(crate) lent: Cell<u64>,
}

impl Context<'_> {
    /// Lends a grant that has the area, and returns its index. One in `shared` may be lent again.
    #[inline]
    pub(crate) fn lend(&self, area: &Area, mode: Mode, shared: u64) -> usize {
        let grants = &self.kernels.ops[self.op].grants;
        let free = |(index, grant): (usize, &Grant)| {
            grant.mode == mode
                && grant.area.contains(area)
                && grant.rivals & self.lent.get() & !(shared & 1 << index) == 0
        };
        let Some(index) = grants.iter().enumerate().position(free) else { self.refuse(area, mode) };
        self.lent.set(self.lent.get() | 1 << index);
        index
    }

    #[inline]
    pub(crate) fn base(&self, buffer: usize) -> *mut u8 {
        self.kernels.addresses[buffer].load(Relaxed)
    }

    /// The start of the area's buffer, which is in host memory.
    #[inline]
    fn borrow<T>(&self, area: &Area, mode: Mode) -> *mut T {
        let (on_gpu, name) = (
            self.kernels.ops[self.op].grants[self.lend(area, mode, 0)].on_gpu,
            &self.kernels.names[area.buffer as usize],
        );
        assert!(!on_gpu, "it reaches buffer {name:?}, which is on the GPU; add a `copy` to a `host_buffer`");
        self.base(area.buffer as usize).cast()
    }

    #[cold]
    fn refuse(&self, area: &Area, mode: Mode) -> ! {
        assert_eq!(area.program, self.kernels.program, "the buffer belongs to another program");
        let (name, verb) = (&self.kernels.names[area.buffer as usize], format!("{mode:?}").to_lowercase());
        let declared =
            self.kernels.ops[self.op].grants.iter().any(|grant| grant.mode == mode && grant.area.contains(area));
        assert!(declared, "it {verb} a part of buffer {name:?} that it did not declare; add .{verb}(...)");
        panic!("it takes a part of buffer {name:?} twice, and writes it; take it once, or declare disjoint regions");
    }

    #[inline]
    fn slice<T>(&self, area: &Area, mode: Mode) -> *mut [T] {
        let base = self.borrow::<T>(area, mode);
        let flat = area.flat().expect("a region with gaps is not a slice; use a view");
        std::ptr::slice_from_raw_parts_mut(base.wrapping_add(flat.start), flat.len())
    }

    /// A buffer, or a region without gaps, that the op reads.
    #[inline]
    pub fn read<T: Element>(&self, region: impl Into<Region<T>>) -> &[T] {
        // SAFETY: nothing writes it while this op runs, as argued above.
        unsafe { &*self.slice(&region.into().area, Mode::Reads) }
    }

    /// A buffer, or a region without gaps, that the op writes.
    #[inline]
    #[expect(clippy::mut_from_ref, reason = "each grant is lent only once")]
    pub fn write<T: Element>(&self, region: impl Into<Region<T>>) -> &mut [T] {
        // SAFETY: nothing else reaches it while this op runs, as argued above.
        unsafe { &mut *self.slice(&region.into().area, Mode::Writes) }
    }

    /// A buffer, or a region without gaps, that the op accumulates into.
    #[inline]
    pub fn accumulate<T: Scalar>(&self, region: impl Into<Region<T>>) -> &[Atomic<T>] {
        // SAFETY: only other accumulations reach it while this op runs, as argued above.
        unsafe { Atomic::from_raw(self.slice(&region.into().area, Mode::Accumulates)) }
    }

    /// Any region that the op reads.
    pub fn view<T: Element>(&self, region: impl Into<Region<T>>) -> View<'_, T> {
        let area = region.into().area;
        // SAFETY: as in `read`.
        unsafe { View::new(self.borrow(&area, Mode::Reads), area) }
    }

    /// Any region that the op writes.
    pub fn view_mut<T: Element>(&self, region: impl Into<Region<T>>) -> ViewMut<'_, T> {
        let area = region.into().area;
        // SAFETY: as in `write`.
        unsafe { ViewMut::new(View::new(self.borrow(&area, Mode::Writes), area)) }
    }

    /// The schedule's value for a parameter that the op uses.
    #[inline]
    pub fn value<T: 'static>(&self, parameter: Parameter<T>) -> &T {
        let declared = parameter.program == self.kernels.program
            && self.kernels.graph.ops()[self.op].parameters.contains(&parameter.index);
        assert!(declared, "it reads a parameter that it did not declare; add .uses(...)");
        let (values, chosen) = &self.kernels.parameters[parameter.index];
        &values.downcast_ref::<Vec<T>>().expect("a handle has its parameter's type")[chosen.load(Relaxed)]
    }

    /// For a device op, threads for its stream's share of the rank's cores. For others, one thread.
    #[inline]
    pub fn pool(&self) -> &Pool {
        self.pool
    }
}

/// A transfer that a post started, and the bytes that it must bring if it is a receive.
pub(crate) type Pending = (Transfer, Option<usize>);

/// What is known of the messages in one step.
pub(crate) struct Traffic {
    /// For the channels, and for tuning.
    pub own: Comm,
    /// For the ops' own collectives.
    pub users: Comm,
    /// For each wait op, what it completes.
    pub pending: RefCell<Vec<Vec<Pending>>>,
    /// For each channel, the peers that it has sent to and received from in this step.
    pub peers: RefCell<Vec<[Vec<usize>; 2]>>,
    /// The ranges that the running post receives into.
    pub filling: RefCell<Vec<Range<usize>>>,
}

/// What the body of a host op or a post gets: a [`Context`] that can also communicate.
pub struct HostContext<'a> {
    pub(crate) context: Context<'a>,
    pub(crate) traffic: &'a Traffic,
    /// The grants that are lent only to receives.
    pub(crate) receiving: Cell<u64>,
}

impl<'a> Deref for HostContext<'a> {
    type Target = Context<'a>;

    #[inline]
    fn deref(&self) -> &Context<'a> {
        &self.context
    }
}

impl HostContext<'_> {
    /// The memory of a message, which on the GPU is only for the communicator to touch, and its grant's bit.
    #[inline]
    fn message<T>(&self, area: &Area, mode: Mode, shared: u64) -> (*mut [T], u64) {
        let index = self.lend(area, mode, shared);
        let (grant, flat) =
            (&self.kernels.ops[self.op].grants[index], area.flat().expect("a message cannot have gaps; pack it first"));
        let start = match &grant.twin {
            None => self.base(area.buffer as usize).wrapping_add(flat.start * area.element),
            Some(twin) => {
                let offset = flat.start.saturating_sub(grant.area.flat().map_or(0, |whole| whole.start)) * area.element;
                if mode == Mode::Writes {
                    twin.receive(offset..offset + flat.len() * area.element);
                }
                self.base(twin.area.buffer as usize).wrapping_add(offset)
            }
        };
        (std::ptr::slice_from_raw_parts_mut(start.cast(), flat.len()), 1 << index)
    }

    /// Notes a message, and returns its tag.
    fn tag(&self, side: usize, peer: usize) -> Result<u32, crate::Error> {
        let graph = &self.kernels.graph;
        let channel =
            graph.ops()[self.op].channel.expect("only a post, or a host op with a channel, can send or receive");
        let peers = &mut self.traffic.peers.borrow_mut()[channel][side];
        let Err(place) = peers.binary_search(&peer) else {
            let (name, way) = (&graph.channels()[channel], ["to", "from"][side]);
            return Err(crate::Error::Failed(format!(
                "channel {name:?} carries two messages {way} rank {peer} in one step; give each its own channel"
            )));
        };
        peers.insert(place, peer);
        Ok(channel as u32)
    }

    fn hand_over(&self, pending: Pending) -> Result<(), crate::Error> {
        match self.kernels.graph.ops()[self.op].wait {
            Some(wait) => self.traffic.pending.borrow_mut()[wait].push(pending),
            None => drop(pending.0.wait()?),
        }
        Ok(())
    }

    /// Sends a region without gaps that the op reads, on the op's channel. A post only starts the
    /// send; a host op blocks until it is done.
    ///
    /// # Errors
    /// If there is no such rank, or the channel has already sent to it in this step.
    pub fn send<T: Element>(&self, region: impl Into<Region<T>>, to: usize) -> Result<(), crate::Error> {
        let (data, _) = self.message::<T>(&region.into().area, Mode::Reads, 0);
        // SAFETY: a post holds its buffers until its wait, and a step ends every transfer.
        self.hand_over((unsafe { self.traffic.own.start_send_raw(data, to, self.tag(0, to)?) }?, None))
    }

    /// Starts a receive that fills a region without gaps that the post writes, on its channel.
    ///
    /// # Errors
    /// As [`HostContext::send`].
    pub fn receive<T: Element>(&self, region: impl Into<Region<T>>, from: usize) -> Result<(), crate::Error> {
        assert!(self.kernels.graph.ops()[self.op].wait.is_some(), "only a post can receive");
        let (data, bit) = self.message::<T>(&region.into().area, Mode::Writes, self.receiving.get());
        self.receiving.set(self.receiving.get() | bit);
        let (bytes, mut filling) = (data.len() * size_of::<T>(), self.traffic.filling.borrow_mut());
        if bytes > 0 {
            let place = filling.partition_point(|other| other.end <= data.addr());
            assert!(
                filling.get(place).is_none_or(|next| data.addr() + bytes <= next.start),
                "it receives two messages into the same elements"
            );
            filling.insert(place, data.addr()..data.addr() + bytes);
        }
        // SAFETY: as in `send`, and no other receive has these elements.
        self.hand_over((unsafe { self.traffic.own.start_receive_raw(data, from, self.tag(1, from)?) }?, Some(bytes)))
    }

    /// The program's ranks, for a host op that is declared [`collective`](crate::OpBuilder::collective).
    pub fn comm(&self) -> &Comm {
        assert!(self.kernels.ops[self.op].collective, "it calls collectives without declaring so; add .collective()");
        &self.traffic.users
    }
}
