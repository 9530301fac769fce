//! Scratch memory, and arrays that a team shares.
//!
//! Each member holds its own handle to a shared array, and reads through it. Writing takes every
//! member's handle by `&mut` between two meetings, the first of which checks that all mean the same
//! array. So nobody reads while anybody writes, and the borrow checker needs no help from the user.

use std::marker::PhantomData;
use std::ops::{Deref, Range};

use bytemuck::Pod;

use crate::{Atomic, Divided, Error, Level, Member, Scalar};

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
