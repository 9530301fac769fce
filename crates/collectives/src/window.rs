//! Collectives through memory that the ranks of one node share.
//!
//! Data moves in rounds. In each, every rank fills a slot of its own, stores the round's number in
//! it with release ordering, and acquires that number from all the others before it reads theirs.
//! A rank has two slots and alternates them. It refills one two rounds later, so only after all have
//! entered the round between, which each did after it had finished reading.

use std::fs::OpenOptions;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use khumbu_comm::{Comm, Error, Operator};
use memmap2::MmapRaw;

use crate::{Collective, Element, Result};

/// Both of a rank's slots, and those that it reads, stay in its cache.
const SLOT: usize = 64 << 10;
/// The number and the first data share a cache line, so a short message is one transfer.
const HEADER: usize = 16;
const SPINS: usize = 300;

pub(crate) struct Window {
    comm: Comm,
    memory: MmapRaw,
    round: u64,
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
        Ok(memory.filter(|_| everywhere).map(|memory| Self { comm: comm.clone(), memory, round: 0 }))
    }

    #[inline]
    fn slot(&self, rank: usize) -> *mut u8 {
        assert!(rank < self.comm.size());
        self.memory.as_mut_ptr().wrapping_add((2 * rank + self.round as usize % 2) * SLOT)
    }

    #[inline]
    fn number(&self, rank: usize) -> &AtomicU64 {
        // SAFETY: a slot begins with an aligned word that is only ever used atomically.
        unsafe { AtomicU64::from_ptr(self.slot(rank).cast()) }
    }

    #[inline]
    fn data<T: Element>(&self, rank: usize) -> *mut [T] {
        const { assert!(align_of::<T>() <= HEADER) };
        std::ptr::slice_from_raw_parts_mut(self.slot(rank).wrapping_add(HEADER).cast(), room::<T>())
    }

    /// Runs a round.
    #[inline]
    pub fn exchange<'a, T: Element, F: FnOnce(&mut [T])>(&'a mut self, fill: F) -> Result<Slots<'a, T>> {
        self.round += 1;
        let this = &*self;
        // SAFETY: nobody reads this slot until its number is stored, as argued above.
        fill(unsafe { &mut *this.data(this.comm.rank()) });
        this.number(this.comm.rank()).store(this.round, Release);
        for rank in 0..this.comm.size() {
            let arrived = || this.number(rank).load(Acquire) == this.round;
            if !(0..SPINS).any(|_| arrived() || (std::hint::spin_loop(), false).1) {
                this.linger(rank, arrived).inspect_err(|error| this.comm.abort(&error.to_string()))?;
            }
        }
        Ok(Slots(this, PhantomData))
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
        if collective == Collective::Barrier {
            return self.exchange(|_: &mut [T]| ()).map(drop);
        }
        let mut start = 0;
        while start < count {
            let length = piece.min(count - start);
            let of = |block: usize| block * count + start..block * count + start + length;
            let slots = self.exchange(|slot: &mut [T]| match collective {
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
        Ok(())
    }
}

const fn room<T>() -> usize {
    (SLOT - HEADER) / if size_of::<T>() == 0 { 1 } else { size_of::<T>() }
}
