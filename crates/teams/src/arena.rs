//! The memory behind scratch, and how it is divided among teams and threads.

use std::cell::Cell;

use bytemuck::{Pod, Zeroable};

use crate::Error;

/// Blocks start at multiples of this, so that threads share no cache line.
const BLOCK: usize = 128;

#[derive(Clone, Copy)]
#[repr(C, align(128))]
pub(crate) struct Line([u8; BLOCK]);

pub(crate) type Arena = Vec<Line>;

/// The two kinds of scratch. They are separate allocations, so that small arrays stay close together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// Level 0: for arrays that should stay in cache.
    Fast,
    /// Level 1: for large arrays.
    Large,
}

/// How many bytes of scratch each work item needs. Each array starts at a multiple of its element's
/// alignment, so leave room for that when carving different types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scratch([(usize, usize); 2]);

impl Scratch {
    /// Sets the bytes that a team shares at `level`.
    #[must_use]
    pub fn per_team(mut self, level: Level, bytes: usize) -> Self {
        self.0[level as usize].0 = bytes;
        self
    }

    /// Sets the bytes that each thread has to itself at `level`.
    #[must_use]
    pub fn per_thread(mut self, level: Level, bytes: usize) -> Self {
        self.0[level as usize].1 = bytes;
        self
    }

    #[inline]
    pub(crate) fn reserve(self, arenas: &mut [Arena; 2], teams: usize, size: usize) -> Result<Option<Blocks>, Error> {
        if self == Self::default() {
            return Ok(None);
        }
        let mut starts = [(std::ptr::null_mut(), 0); 2];
        for (((team, thread), arena), start) in self.0.into_iter().zip(arenas).zip(&mut starts) {
            let each =
                thread.div_ceil(BLOCK).checked_mul(size).and_then(|lines| lines.checked_add(team.div_ceil(BLOCK)));
            let lines = each.and_then(|each| each.checked_mul(teams)).ok_or(Error::TooLarge)?;
            arena.try_reserve_exact(lines.saturating_sub(arena.len())).map_err(|_| Error::TooLarge)?;
            arena.resize(lines.max(arena.len()), Line(Zeroable::zeroed()));
            *start = (arena.as_mut_ptr(), lines / teams);
        }
        Ok(Some(Blocks { sizes: self, starts }))
    }
}

/// A launch's scratch: for each level, its first line and the lines of each team.
pub(crate) struct Blocks {
    sizes: Scratch,
    starts: [(*mut Line, usize); 2],
}

// SAFETY: sharing this only shares addresses.
unsafe impl Sync for Blocks {}

impl Blocks {
    pub fn of(&self, team: usize, rank: usize) -> Space {
        Space(std::array::from_fn(|level| {
            let ((shared, own), (first, each)) = (self.sizes.0[level], self.starts[level]);
            let block =
                |line: usize, bytes: usize| Free(Cell::new((first.wrapping_add(team * each + line).cast(), bytes)));
            [block(0, shared), block(shared.div_ceil(BLOCK) + rank * own.div_ceil(BLOCK), own)]
        }))
    }
}

/// What is left of one block.
#[derive(Default)]
pub(crate) struct Free(pub Cell<(*mut u8, usize)>);

impl Free {
    pub fn carve<T: Pod>(&self, length: usize) -> Result<*mut [T], Error> {
        let (start, left) = self.0.get();
        let padding = start.addr().wrapping_neg() % align_of::<T>();
        let wanted =
            length.checked_mul(size_of::<T>()).and_then(|bytes| bytes.checked_add(padding)).ok_or(Error::TooLarge)?;
        if wanted == padding {
            return Ok(std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), length));
        }
        self.0.set((start.wrapping_add(wanted), left.checked_sub(wanted).ok_or(Error::OutOfScratch { wanted, left })?));
        Ok(std::ptr::slice_from_raw_parts_mut(start.wrapping_add(padding).cast(), length))
    }
}

/// One member's scratch for one item: at each level, the team's block and its own.
#[derive(Default)]
pub(crate) struct Space(pub [[Free; 2]; 2]);
