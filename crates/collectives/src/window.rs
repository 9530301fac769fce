//! Collectives through memory that the ranks of one node share.
//!
//! Data moves in rounds. In each, every rank fills a slot of its own, stores the round's number in
//! it with release ordering, and acquires that number from all the others before it reads theirs.
//! A rank has two slots and alternates them. It refills one two rounds later, so only after all have
//! entered the round between, which each did after it had finished reading.
//!
//! That holds only while ranks finish their calls. One that leaves a call half done, on an error or a
//! panic, never enters another round.
//!
//! Beside the round's number, each rank states the call that it is in. All read all of these, so ranks
//! that disagree fail in the same round, and the window stays usable.

use std::cell::Cell;
use std::fs::OpenOptions;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use khumbu_comm::{Comm, Error, Operator};
use memmap2::MmapRaw;

use crate::{Collective, Element, Result};

/// Both of a rank's slots, and those that it reads, stay in its cache.
const SLOT: usize = 64 << 10;
const HEADER: usize = size_of::<Header>();
const SPINS: usize = 300;

/// The start of a slot. It shares a cache line with the first data, so a short message is one transfer.
#[repr(C, align(16))]
struct Header {
    /// It wraps, which is safe as ranks are never more than one round apart.
    round: AtomicU32,
    element_and_root: AtomicU32,
    block_bytes: AtomicU64,
}

/// What all ranks in a round must agree on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Call {
    /// 16 bits each: an element fits a slot, and no node has more ranks than that.
    element_and_root: u32,
    block_bytes: u64,
}

impl Call {
    #[inline]
    pub fn new<T>(collective: Collective, count: usize, root: usize) -> Self {
        Self {
            element_and_root: (size_of::<T>() << 16 | collective.root_if_any(root)) as u32,
            block_bytes: (count * size_of::<T>()) as u64,
        }
    }

    #[cold]
    fn disagreement(self, rank: usize, theirs: Self) -> Error {
        Error::Usage(if self.block_bytes == theirs.block_bytes {
            format!("rank {rank} called this collective with another type or root than this rank did")
        } else {
            let (own, other) = (self.block_bytes, theirs.block_bytes);
            format!("rank {rank} gave this collective a length of {other} bytes, and this rank gave {own}")
        })
    }
}

pub(crate) struct Window {
    comm: Comm,
    memory: MmapRaw,
    round: u32,
    /// Set during a call. If it is still set at the start of the next, that call was left half done.
    in_call: Cell<bool>,
}

/// Every rank's slot, in a round that all have entered.
pub(crate) struct Slots<'a, T>(&'a Window, PhantomData<T>);

impl<T: Element> Slots<'_, T> {
    #[inline]
    pub fn of(&self, rank: usize) -> &[T] {
        // SAFETY: nobody refills a slot until we enter the next round, which ends the borrow.
        unsafe { &*self.0.data(rank) }
    }
}

impl Window {
    /// Collective. `None` unless all ranks can map the same memory.
    pub fn new(comm: &Comm) -> Result<Option<Self>> {
        // The zeros are written, so that a full file system shows here and not as a crash later.
        let create = || {
            let mut file = tempfile::Builder::new().prefix("khumbu-").tempfile_in("/dev/shm")?;
            std::io::Write::write_all(&mut file, &vec![0; 2 * SLOT * comm.size()]).map(|()| file)
        };
        let file = (comm.rank() == 0).then(create).and_then(Result::ok);
        let path =
            comm.broadcastv(file.as_ref().and_then(|file| file.path().to_str()).unwrap_or_default().as_bytes(), 0)?;
        let memory = OpenOptions::new()
            .read(true)
            .write(true)
            .open(&*String::from_utf8_lossy(&path))
            .and_then(|file| MmapRaw::map_raw(&file))
            .ok();
        let everywhere = comm.all(memory.is_some())?;
        Ok(memory.filter(|_| everywhere).map(|memory| Self {
            comm: comm.clone(),
            memory,
            round: 0,
            in_call: Cell::new(false),
        }))
    }

    #[inline]
    fn slot(&self, rank: usize) -> *mut u8 {
        assert!(rank < self.comm.size());
        self.memory.as_mut_ptr().wrapping_add((2 * rank + self.round as usize % 2) * SLOT)
    }

    #[inline]
    fn header(&self, rank: usize) -> &Header {
        // SAFETY: a slot begins with an aligned header, which is only ever used atomically.
        unsafe { &*self.slot(rank).cast() }
    }

    #[inline]
    fn data<T: Element>(&self, rank: usize) -> *mut [T] {
        const { assert!(align_of::<T>() <= HEADER) };
        std::ptr::slice_from_raw_parts_mut(self.slot(rank).wrapping_add(HEADER).cast(), room::<T>())
    }

    /// Starts a call of one or more rounds.
    #[inline]
    pub fn begin(&mut self) -> Result<()> {
        if self.in_call.replace(true) {
            let cause = "the shared window cannot be used again, as an earlier call on it failed half-way";
            self.comm.abort(cause);
            return Err(Error::Peer(cause.into()));
        }
        Ok(())
    }

    /// Ends a call that has been through all its rounds.
    #[inline]
    pub fn end(&mut self) {
        self.in_call.set(false);
    }

    /// Runs a round of a call that has begun.
    #[inline]
    pub fn exchange<T: Element>(&mut self, call: Call, fill: impl FnOnce(&mut [T])) -> Result<Slots<'_, T>> {
        self.round = self.round.wrapping_add(1);
        let this = &*self;
        // SAFETY: nobody reads this slot until its number is stored, as argued above.
        fill(unsafe { &mut *this.data(this.comm.rank()) });
        let own = this.header(this.comm.rank());
        own.element_and_root.store(call.element_and_root, Relaxed);
        own.block_bytes.store(call.block_bytes, Relaxed);
        own.round.store(this.round, Release);

        let mut dissenter = None;
        for rank in 0..this.comm.size() {
            let header = this.header(rank);
            let arrived = || header.round.load(Acquire) == this.round;
            if !(0..SPINS).any(|_| arrived() || (std::hint::spin_loop(), false).1) {
                this.linger(rank, arrived).inspect_err(|error| this.give_up(error))?;
            }
            let theirs = Call {
                element_and_root: header.element_and_root.load(Relaxed),
                block_bytes: header.block_bytes.load(Relaxed),
            };
            if theirs != call {
                dissenter = Some((rank, theirs));
            }
        }
        if let Some((rank, theirs)) = dissenter {
            this.in_call.set(false);
            return Err(call.disagreement(rank, theirs));
        }
        Ok(Slots(this, PhantomData))
    }

    /// Leaves a round that will never be complete. This rank's number is taken back first, so that
    /// nobody who comes later believes that the buffers which it offered are still there.
    #[cold]
    fn give_up(&self, cause: &Error) {
        self.header(self.comm.rank()).round.store(self.round.wrapping_sub(1), Relaxed);
        fence(SeqCst);
        self.comm.abort(&cause.to_string());
    }

    /// Testing a receive that never comes lets MPI move other messages, and shows if the peer has died.
    #[cold]
    fn linger(&self, rank: usize, arrived: impl Fn() -> bool) -> Result<()> {
        let mut watch = self.comm.start_receive::<u8>(0, rank, 1)?;
        while !arrived() {
            std::thread::yield_now();
            watch.test().or_else(|error| if arrived() { Ok(true) } else { Err(error) })?;
        }
        Ok(())
    }

    /// The buffers must have the lengths that `collective` needs for blocks of `count`.
    #[inline]
    pub fn run<T: Element>(
        &mut self,
        collective: Collective,
        count: usize,
        input: &[T],
        output: &mut [T],
        operator: &impl Operator<T>,
        root: usize,
    ) -> Result<()> {
        let (own, size) = (self.comm.rank(), self.comm.size());
        let piece = if collective == Collective::Alltoall { room::<T>() / size } else { room::<T>() };
        if piece == 0 {
            return Err(Error::Usage("the elements are too large for the shared window".into()));
        }
        self.begin()?;
        if count == 0 {
            // A barrier, or a call with nothing to move, which the other ranks may not agree with.
            self.exchange(Call::new::<u8>(collective, 0, root), |_: &mut [T]| ())?;
        }
        let call = Call::new::<T>(collective, count, root);
        let mut start = 0;
        while start < count {
            let length = piece.min(count - start);
            let of = |block: usize| block * count + start..block * count + start + length;
            let slots = self.exchange(call, |slot: &mut [T]| match collective {
                Collective::Alltoall => (0..size)
                    .filter(|&to| to != own)
                    .for_each(|to| slot[to * length..][..length].copy_from_slice(&input[of(to)])),
                Collective::Bcast if own == root => slot[..length].copy_from_slice(&output[of(0)]),
                Collective::Bcast => {}
                Collective::Reduce if own == root => {}
                _ => slot[..length].copy_from_slice(&input[of(0)]),
            })?;
            let block = if collective == Collective::Alltoall { own } else { 0 };
            let from =
                |rank: usize| if rank == own { &input[of(block)] } else { &slots.of(rank)[block * length..][..length] };
            match collective {
                Collective::Allgather | Collective::Alltoall => {
                    (0..size).for_each(|rank| output[of(rank)].copy_from_slice(from(rank)))
                }
                Collective::Bcast if own != root => output[of(0)].copy_from_slice(from(root)),
                Collective::Allreduce | Collective::Reduce if !output.is_empty() => {
                    let output = &mut output[of(0)];
                    output.copy_from_slice(from(0));
                    (1..size).for_each(|rank| {
                        output
                            .iter_mut()
                            .zip(from(rank))
                            .for_each(|(total, &next)| *total = operator.apply(*total, next))
                    });
                }
                _ => {}
            }
            start += length;
        }
        self.end();
        Ok(())
    }
}

const fn room<T>() -> usize {
    (SLOT - HEADER) / if size_of::<T>() == 0 { 1 } else { size_of::<T>() }
}
