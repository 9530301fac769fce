//! Scratch memory, and arrays that a team shares.
//!
//! Each member holds its own handle to a shared array, and reads through it. Writing takes every
//! member's handle by `&mut` between two meetings, the first of which checks that all mean the same
//! array. So nobody reads while anybody writes, and the borrow checker needs no help from the user.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, Range};

use bytemuck::{Pod, Zeroable};

use crate::{Atomic, Divided, Error, Member, Scalar};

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
struct Free(Cell<(*mut u8, usize)>);

impl Free {
    fn carve<T: Pod>(&self, length: usize) -> Result<*mut [T], Error> {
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
pub(crate) struct Space([[Free; 2]; 2]);

/// An array that a team shares. Any member may read it as a slice; the team writes it through
/// [`Member::update`], [`Member::fill`] or [`Member::lead`].
pub struct Shared<'m, T> {
    elements: *mut [T],
    /// The address of the member that may use this handle.
    owner: usize,
    lifetime: PhantomData<&'m mut [T]>,
}

impl<'m, T> Shared<'m, T> {
    /// # Safety
    /// `elements` must be valid for `'m`, and reached only through one such handle for each member
    /// of this team.
    pub(crate) unsafe fn new(member: &'m Member, elements: *mut [T]) -> Self {
        Self { elements, owner: std::ptr::from_ref(member).addr(), lifetime: PhantomData }
    }
}

impl<T> Deref for Shared<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: nobody writes unless this handle is borrowed mutably too.
        unsafe { &*self.elements }
    }
}

/// What members must agree on before they carve or write. It is private, so no kernel can forge it.
#[derive(Clone, Copy, PartialEq)]
struct Claim {
    purpose: Purpose,
    item: usize,
    address: usize,
    length: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Update,
    Lead,
    Release,
}

impl Member<'_> {
    /// An array from this thread's own scratch, for this item. It holds whatever was left there.
    ///
    /// # Errors
    /// If the launch has too little scratch left, or the size overflows.
    #[expect(clippy::mut_from_ref, reason = "each call returns different memory")]
    pub fn thread_scratch<T: Pod>(&self, level: Level, length: usize) -> Result<&mut [T], Error> {
        let elements = self.space.0[level as usize][1].carve(length)?;
        // SAFETY: the bytes are initialised, aligned, this thread's alone, and carved only once.
        Ok(unsafe { &mut *elements })
    }

    /// Together: an array from the team's scratch, for this item. It holds whatever was left there.
    ///
    /// # Errors
    /// As [`Member::thread_scratch`].
    pub fn team_scratch<T: Pod + Send + Sync>(&self, level: Level, length: usize) -> Result<Shared<'_, T>, Error> {
        let elements = self.carve::<T, Shared<'static, T>>(level, length)?;
        // SAFETY: each member has carved these same bytes once, and has finished its earlier items.
        Ok(unsafe { Shared::new(self, elements) })
    }

    /// Together: as [`Member::team_scratch`], but any member may write any element at any time.
    ///
    /// # Errors
    /// As [`Member::thread_scratch`].
    pub fn team_atomics<T: Scalar>(&self, level: Level, length: usize) -> Result<&[Atomic<T>], Error> {
        let elements = self.carve::<T, Atomic<T>>(level, length)?;
        // SAFETY: each member has carved these same bytes as atomics, and has finished its earlier items.
        Ok(unsafe { Atomic::from_raw(elements) })
    }

    fn carve<T: Pod, Use: 'static>(&self, level: Level, length: usize) -> Result<*mut [T], Error> {
        #[derive(Clone, Copy, PartialEq)]
        struct Carving(std::any::TypeId, usize, usize, usize);
        let free = &self.space.0[level as usize][0];
        self.meeting.agree(Carving(std::any::TypeId::of::<Use>(), self.item, free.0.get().0.addr(), length));
        free.carve(length)
    }

    /// Together: each member gets the indices and elements of its share of the array, to write.
    pub fn update<T: Send>(&self, shared: &mut Shared<T>, write: impl FnOnce(Range<usize>, &mut [T])) {
        let own = self.thread_range(0..shared.len());
        self.write(shared, Purpose::Update, own.clone(), |part| write(own, part));
    }

    /// Together: sets each element to the value of its index.
    pub fn fill<T: Send>(&self, shared: &mut Shared<T>, mut value: impl FnMut(usize) -> T) {
        self.update(shared, |indices, part| indices.zip(part).for_each(|(index, element)| *element = value(index)));
    }

    /// Together: the leader gets the whole array to write, while the others are held.
    pub fn lead<T: Send>(&self, shared: &mut Shared<T>, write: impl FnOnce(&mut [T])) {
        let own = 0..self.single(|| shared.len()).unwrap_or(0);
        self.write(shared, Purpose::Lead, own, |whole| self.single(|| write(whole)).unwrap_or(()));
    }

    /// Members that agree on `purpose` pass parts that do not overlap.
    fn write<T: Send>(
        &self,
        shared: &mut Shared<T>,
        purpose: Purpose,
        part: Range<usize>,
        write: impl FnOnce(&mut [T]),
    ) {
        assert_eq!(
            shared.owner,
            std::ptr::from_ref(self).addr(),
            "a shared array was passed to a member of another launch"
        );
        // If this unwinds, others may still be writing, so the handle is left empty.
        let elements =
            std::mem::replace(&mut shared.elements, std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), 0));
        let claim = Claim { purpose, item: self.item, address: elements.addr(), length: elements.len() };
        self.meeting.agree(claim);
        // SAFETY: every member has given up its handle until the next meeting, and parts do not overlap.
        let part = unsafe { &mut *Divided(elements.cast::<T>(), elements.len(), PhantomData).part(part) };
        self.meeting.apart(|| write(part));
        self.meeting.agree(Claim { purpose: Purpose::Release, ..claim });
        shared.elements = elements;
    }
}
