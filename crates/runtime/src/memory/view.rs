//! Reaching a region that has gaps.

use std::marker::PhantomData;
use std::ops::{Deref, Index, IndexMut};

use khumbu_teams::{Member, Pool, Schedule};

use crate::memory::buffer::{Area, DIMENSIONS};

/// A region to read. Indices are those of the whole buffer, and one outside the region panics.
pub struct View<'a, T> {
    base: *mut T,
    area: Area,
    lifetime: PhantomData<&'a [T]>,
}

// SAFETY: a shared view only reads, as a shared slice does.
unsafe impl<T: Sync> Sync for View<'_, T> {}

#[cold]
#[inline(never)]
fn outside<const N: usize>(index: [usize; N]) -> ! {
    panic!("index {index:?} is outside the op's region")
}

impl<T> View<'_, T> {
    /// # Safety
    /// `base` must point at a buffer of the area's shape, in which nothing else writes the area
    /// while the view lives.
    pub(crate) unsafe fn new(base: *mut T, area: Area) -> Self {
        Self { base, area, lifetime: PhantomData }
    }

    // Kernels ask for many rows in a short loop. Inlined, their checks and offsets are mostly shared.
    #[inline(always)]
    fn element<const N: usize>(&self, index: [usize; N], dimensions: usize) -> *mut T {
        let mut inside = dimensions == usize::from(self.area.dimensions);
        for (&index, span) in index.iter().zip(&self.area.spans) {
            inside &= span.contains(index);
        }
        if !inside {
            outside(index);
        }
        let places = (0..dimensions).map(|d| index.get(d).copied().unwrap_or(self.area.spans[d].start));
        self.base.wrapping_add(self.area.offset(places))
    }

    #[inline(always)]
    fn line<const N: usize>(&self, outer: [usize; N]) -> *mut [T] {
        let start = self.element(outer, N + 1);
        assert!(self.area.spans[N].step == 1, "a strided row is not a slice");
        std::ptr::slice_from_raw_parts_mut(start, self.area.count(N))
    }

    /// The region's part of the last dimension, at these indices of the others.
    #[inline(always)]
    pub fn row<const N: usize>(&self, outer: [usize; N]) -> &[T] {
        // SAFETY: the row lies in the region.
        unsafe { &*self.line(outer) }
    }
}

impl<T, const N: usize> Index<[usize; N]> for View<'_, T> {
    type Output = T;

    #[inline]
    fn index(&self, index: [usize; N]) -> &T {
        // SAFETY: the element lies in the region.
        unsafe { &*self.element(index, N) }
    }
}

/// A region to read and write. Indices are as in a [`View`].
pub struct ViewMut<'a, T>(View<'a, T>, PhantomData<&'a mut [T]>);

impl<'a, T> ViewMut<'a, T> {
    /// # Safety
    /// Nothing else may read the view's region either.
    pub(crate) unsafe fn new(view: View<'a, T>) -> Self {
        Self(view, PhantomData)
    }

    /// As [`View::row`].
    #[inline]
    pub fn row_mut<const N: usize>(&mut self, outer: [usize; N]) -> &mut [T] {
        // SAFETY: the row lies in the region, which is borrowed exclusively.
        unsafe { &mut *self.0.line(outer) }
    }

    /// Calls `body` with each row, and the indices that [`View::row`] takes for it. Teams of up to
    /// `team_size` from `pool` take a few neighbouring rows at a time.
    pub fn for_each_row<const N: usize>(
        &mut self,
        pool: &Pool,
        schedule: Schedule,
        team_size: usize,
        body: impl Fn([usize; N], &mut [T]) + Sync,
    ) where
        T: Send + Sync,
    {
        const { assert!(N < DIMENSIONS) };
        let view = &self.0;
        let counts: [usize; N] = std::array::from_fn(|dimension| view.area.count(dimension));
        const ITEM: usize = 32;
        let rows: usize = counts.iter().product();
        let visit = |mut row: usize| {
            let mut outer = [0; N];
            for dimension in (0..N).rev() {
                let span = view.area.spans[dimension];
                (outer[dimension], row) = (span.start + row % counts[dimension] * span.step, row / counts[dimension]);
            }
            // SAFETY: each row is visited once, and the region is borrowed exclusively.
            body(outer, unsafe { &mut *view.line(outer) });
        };
        let league = pool.league(rows.div_ceil(ITEM)).team_size(team_size.clamp(1, pool.threads())).schedule(schedule);
        let item = |member: &Member| {
            member.thread_for(member.league_rank() * ITEM..rows.min((member.league_rank() + 1) * ITEM), &visit)
        };
        league.for_each(item).expect("the team fits the pool");
    }
}

impl<'a, T> Deref for ViewMut<'a, T> {
    type Target = View<'a, T>;

    fn deref(&self) -> &View<'a, T> {
        &self.0
    }
}

impl<T, const N: usize> Index<[usize; N]> for ViewMut<'_, T> {
    type Output = T;

    #[inline]
    fn index(&self, index: [usize; N]) -> &T {
        &self.0[index]
    }
}

impl<T, const N: usize> IndexMut<[usize; N]> for ViewMut<'_, T> {
    #[inline]
    fn index_mut(&mut self, index: [usize; N]) -> &mut T {
        // SAFETY: the element lies in the region, which is borrowed exclusively.
        unsafe { &mut *self.0.element(index, N) }
    }
}
