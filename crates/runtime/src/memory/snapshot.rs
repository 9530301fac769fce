//! A copy of a buffer's contents, to restore it from or to compare it with.
//!
//! That of a buffer on the GPU stays there, since the bus to the host is some fifty times slower than the GPU's memory.
//! It is on the host's [shelf](Shelf) if the buffer is small, the GPU has no room to spare, or the [sieve](Sieve) cannot be loaded.

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;

use crate::Error;
use crate::gpu::resources::Memory;
use crate::gpu::sieve::{Sieve, Test};
use crate::memory::elements::{BLOCK, Elements};
use crate::memory::patch::differing;
use crate::memory::shelf::Shelf;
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
    /// Room for a copy of `storage`, if that should be kept on the GPU.
    fn beside(storage: &Storage) -> Result<Option<Self>, Error> {
        let bytes = storage.len();
        let is_worth_it = storage.len() >= SMALLEST_ON_GPU && storage.is_in_gpu_memory()?;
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
    Host(Shelf),
    Gpu(OnGpu),
}

pub(crate) struct Snapshot(Kept);

/// Ranges of about a block that make up `bytes`, each of whole elements of `size` bytes.
fn blocks(bytes: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    let length = BLOCK.next_multiple_of(size.max(1));
    (0..bytes).step_by(length).map(move |start| start..bytes.min(start + length))
}

impl Snapshot {
    /// What `storage` holds now.
    pub fn of(storage: &Storage) -> Result<Self, Error> {
        let mut snapshot = Self(match OnGpu::beside(storage)? {
            Some(room) => Kept::Gpu(room),
            None => Kept::Host(Shelf::new(storage.len())?),
        });
        snapshot.retake(storage).map(|()| snapshot)
    }

    /// Takes what `storage` holds now. It allocates nothing on the GPU, which might wait for other work there.
    pub fn retake(&mut self, storage: &Storage) -> Result<(), Error> {
        match &mut self.0 {
            Kept::Host(shelf) => {
                shelf.clear();
                blocks(storage.len(), 1).try_for_each(|block| shelf.push(&storage.read_part(block)?))
            }
            Kept::Gpu(kept) => kept.fill_from(storage),
        }
    }

    pub fn restore(&self, storage: &mut Storage) -> Result<(), Error> {
        assert_eq!(storage.len(), self.len(), "a buffer cannot change its length");
        match &self.0 {
            Kept::Host(_) => blocks(self.len(), 1).try_for_each(|block| self.restore_part(storage, block)),
            // SAFETY: both have that length, and the storage is borrowed exclusively.
            Kept::Gpu(kept) => unsafe { kept.sieve.gpu.copy(storage.start, kept.memory.start, kept.bytes) },
        }
    }

    fn restore_part(&self, storage: &mut Storage, range: Range<usize>) -> Result<(), Error> {
        storage.write_part(range.start, &self.read_part(range)?)
    }

    /// As [`Self::restore`], but writes only where it must. Returns whether it had to.
    pub fn mend(&self, storage: &mut Storage) -> Result<bool, Error> {
        let different = self.suspects(storage, &Test::exact(self.word()))?;
        different.iter().try_for_each(|range| self.restore_part(storage, range.clone()))?;
        Ok(!different.is_empty())
    }

    pub fn len(&self) -> usize {
        match &self.0 {
            Kept::Host(shelf) => shelf.len(),
            Kept::Gpu(kept) => kept.bytes,
        }
    }

    /// The size in which the GPU best compares its bytes.
    fn word(&self) -> usize {
        if self.len().is_multiple_of(size_of::<u64>()) { size_of::<u64>() } else { 1 }
    }

    pub fn read_part(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>, Error> {
        match &self.0 {
            Kept::Host(shelf) => shelf.read(range),
            Kept::Gpu(kept) => {
                assert!(range.end <= kept.bytes);
                // SAFETY: the range lies within it.
                unsafe { kept.sieve.gpu.fetch(kept.memory.start, range) }.map(Cow::from)
            }
        }
    }

    /// The ranges of bytes, ascending and of whole elements, outside which `now` surely passes the test. Some byte
    /// differs in each.
    pub fn suspects(&self, now: &Storage, test: &Test) -> Result<Vec<Range<usize>>, Error> {
        assert_eq!(now.len(), self.len(), "a buffer cannot change its length");
        // The buffer may have been bound to the host's memory since, where a kernel would fault.
        if let Kept::Gpu(kept) = &self.0
            && now.is_in_gpu_memory()?
        {
            // SAFETY: both are on the GPU, and have that length.
            return unsafe { kept.sieve.suspects([now.start, kept.memory.start], kept.bytes, test) };
        }
        let mut suspects = Vec::new();
        for block in blocks(self.len(), test.stride) {
            if now.read_part(block.clone())? != self.read_part(block.clone())? {
                suspects.push(block);
            }
        }
        Ok(suspects)
    }

    /// Whether `now` holds the same bytes.
    pub fn matches(&self, now: &Storage) -> Result<bool, Error> {
        Ok(self.suspects(now, &Test::exact(self.word()))?.is_empty())
    }

    /// The first `most` runs of elements that are not the same in `now`, leaving out those that are `expected` to differ.
    /// Each element has `size` bytes.
    pub fn changes(
        &self,
        now: &Storage,
        size: usize,
        expected: Option<&Elements>,
        most: usize,
    ) -> Result<Elements, Error> {
        let (size, mut changes) = (size.max(1), Vec::new());
        for range in self.suspects(now, &Test::exact(size))? {
            let mut runs = Vec::new();
            differing(range.start / size, size, &now.read_part(range.clone())?, &self.read_part(range)?, &mut runs);
            changes.extend_from_slice(Elements::from_iter(runs).without(expected).runs());
            if changes.len() >= most {
                break;
            }
        }
        Ok(changes.into_iter().take(most).collect())
    }
}
