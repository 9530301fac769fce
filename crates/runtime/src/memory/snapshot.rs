//! A copy of a buffer's contents, to restore it from or to compare it with.
//!
//! That of a buffer on the GPU stays there, since the bus to the host is some fifty times slower than the GPU's memory.
//! It is on the host if the buffer is small, the GPU has no room to spare, or the [sieve](Sieve) cannot be loaded.

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;

use crate::Error;
use crate::cuda::{Memory, Sieve, Test};
use crate::memory::storage::Storage;

/// A smaller buffer comes to the host in less time than the calls that would compare it in place.
const SMALLEST_ON_GPU: usize = 16 << 10;

/// Bytes in GPU memory.
struct OnGpu {
    memory: Memory,
    bytes: usize,
    sieve: Rc<Sieve>,
}

impl OnGpu {
    /// Room for `bytes`, if what goes with `storage` should be kept on the GPU.
    fn beside(storage: &Storage, bytes: usize) -> Result<Option<Self>, Error> {
        let is_worth_it = storage.len() >= SMALLEST_ON_GPU && storage.is_in_gpu_memory() != Some(false);
        let Some(gpu) = storage.gpu.as_ref().filter(|_| is_worth_it) else { return Ok(None) };
        let Some(sieve) = Sieve::of(gpu)? else { return Ok(None) };
        Ok(Memory::if_spare(gpu, bytes)?.map(|memory| Self { memory, bytes, sieve }))
    }

    fn fill_from(&mut self, storage: &Storage) -> Result<(), Error> {
        assert_eq!(storage.len(), self.bytes, "a buffer cannot change its length");
        // SAFETY: both have that length.
        unsafe { self.sieve.gpu.copy(self.memory.start, storage.start, self.bytes) }
    }
}

enum Kept {
    Host(Vec<u8>),
    Gpu(OnGpu),
}

pub(crate) struct Snapshot(Kept);

impl Snapshot {
    /// What `storage` holds now.
    pub fn of(storage: &Storage) -> Result<Self, Error> {
        let room = OnGpu::beside(storage, storage.len())?;
        let mut snapshot = Self(room.map_or(Kept::Host(Vec::new()), Kept::Gpu));
        snapshot.retake(storage).map(|()| snapshot)
    }

    /// Keeps `bytes` where a snapshot of `storage` would be.
    pub fn beside(storage: &Storage, bytes: Vec<u8>) -> Result<Self, Error> {
        let Some(room) = OnGpu::beside(storage, bytes.len())? else { return Ok(Self(Kept::Host(bytes))) };
        // SAFETY: both have that length.
        unsafe { room.sieve.gpu.copy(room.memory.start, bytes.as_ptr(), bytes.len()) }.map(|()| Self(Kept::Gpu(room)))
    }

    /// Takes what `storage` holds now. It allocates nothing on the GPU, which might wait for other work there.
    pub fn retake(&mut self, storage: &Storage) -> Result<(), Error> {
        match &mut self.0 {
            Kept::Host(bytes) => storage.read().map(|now| *bytes = now.into_owned()),
            Kept::Gpu(kept) => kept.fill_from(storage),
        }
    }

    pub fn restore(&self, storage: &mut Storage) -> Result<(), Error> {
        match &self.0 {
            Kept::Host(bytes) => storage.write(bytes),
            Kept::Gpu(kept) => {
                assert_eq!(storage.len(), kept.bytes, "a buffer cannot change its length");
                // SAFETY: both have that length, and the storage is borrowed exclusively.
                unsafe { kept.sieve.gpu.copy(storage.start, kept.memory.start, kept.bytes) }
            }
        }
    }

    fn len(&self) -> usize {
        match &self.0 {
            Kept::Host(bytes) => bytes.len(),
            Kept::Gpu(kept) => kept.bytes,
        }
    }

    /// All of it, on the host.
    pub fn read(&self) -> Result<Cow<'_, [u8]>, Error> {
        self.read_part(0..self.len())
    }

    pub fn read_part(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>, Error> {
        match &self.0 {
            Kept::Host(bytes) => Ok(bytes[range].into()),
            Kept::Gpu(kept) => {
                assert!(range.end <= kept.bytes);
                // SAFETY: the range lies within it.
                unsafe { kept.sieve.gpu.fetch(kept.memory.start, range) }.map(Cow::from)
            }
        }
    }

    /// As [`Sieve::suspects`]. It is `None` if this cannot be done on the GPU.
    fn sift(&self, now: &Storage, test: &Test, ignored: Option<&Self>) -> Result<Option<Vec<Range<usize>>>, Error> {
        let Kept::Gpu(kept) = &self.0 else { return Ok(None) };
        assert_eq!(now.len(), kept.bytes, "a buffer cannot change its length");
        // A kernel would fault on the host's memory. So unless the driver says where the buffer is, it gets a copy.
        let mut copy = None;
        if now.is_in_gpu_memory() != Some(true) {
            let Some(room) = OnGpu::beside(now, kept.bytes)? else { return Ok(None) };
            copy.insert(room).fill_from(now)?;
        }
        let now = copy.as_ref().map_or(now.start, |copy| copy.memory.start);
        let ignored = match ignored {
            Some(Self(Kept::Gpu(marks))) if marks.bytes * test.stride == kept.bytes => marks.memory.start,
            _ => std::ptr::null_mut(),
        };
        // SAFETY: all three are on the GPU, and their lengths have been checked.
        unsafe { kept.sieve.suspects([now, kept.memory.start, ignored], kept.bytes, test) }.map(Some)
    }

    /// The ranges of bytes, ascending and of whole elements, outside which `now` surely passes the test. `ignored` has
    /// a byte for each element, which is not 0 if the element may hold anything.
    pub fn suspects(&self, now: &Storage, test: &Test, ignored: Option<&Self>) -> Result<Vec<Range<usize>>, Error> {
        Ok(self.sift(now, test, ignored)?.unwrap_or_else(|| Vec::from([0..self.len(); 1])))
    }

    /// Whether `now` holds the same bytes.
    pub fn matches(&self, now: &Storage) -> Result<bool, Error> {
        let word = if self.len().is_multiple_of(size_of::<u64>()) { size_of::<u64>() } else { 1 };
        match self.sift(now, &Test::exact(word), None)? {
            Some(different) => Ok(different.is_empty()),
            None => Ok(now.read()? == self.read()?),
        }
    }

    /// The first of the elements that `count` which is not the same in `now`. Each has `size` bytes.
    pub fn first_change(
        &self,
        now: &Storage,
        size: usize,
        counts: impl Fn(usize) -> bool,
    ) -> Result<Option<usize>, Error> {
        let size = size.max(1);
        for range in self.suspects(now, &Test::exact(size), None)? {
            let elements = range.start / size..range.end / size;
            if matches!(self.0, Kept::Gpu(_)) && !elements.clone().any(&counts) {
                continue;
            }
            let (now, before) = (now.read_part(range.clone())?, self.read_part(range)?);
            if now == before {
                continue;
            }
            let mut pairs = elements.zip(now.chunks(size).zip(before.chunks(size)));
            if let Some((element, _)) = pairs.find(|&(element, (now, before))| now != before && counts(element)) {
                return Ok(Some(element));
            }
        }
        Ok(None)
    }
}
