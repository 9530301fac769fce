//! Numbers that many threads may read, write and add to.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

mod sealed {
    pub trait Bits: Copy {
        type Cell: Send + Sync + Default;
        fn load(cell: &Self::Cell) -> Self;
        fn store(self, cell: &Self::Cell);
        fn add_to(self, cell: &Self::Cell) -> Self;
    }
}

/// A number of 32 or 64 bits.
pub trait Scalar: sealed::Bits + bytemuck::Pod + Send + Sync {}

macro_rules! scalars {
    ($($number:ty: $cell:ty, $add:expr;)*) => {$(
        impl Scalar for $number {}

        impl sealed::Bits for $number {
            type Cell = $cell;

            #[inline]
            fn load(cell: &$cell) -> Self {
                bytemuck::cast(cell.load(Relaxed))
            }

            #[inline]
            fn store(self, cell: &$cell) {
                cell.store(bytemuck::cast(self), Relaxed);
            }

            #[inline]
            fn add_to(self, cell: &$cell) -> Self {
                bytemuck::cast(cell.update(Relaxed, Relaxed, |bits| bytemuck::cast::<Self, _>($add(bytemuck::cast::<_, Self>(bits), self))))
            }
        }
    )*};
}

scalars! {
    u32: AtomicU32, u32::wrapping_add;
    i32: AtomicU32, i32::wrapping_add;
    f32: AtomicU32, std::ops::Add::add;
    u64: AtomicU64, u64::wrapping_add;
    i64: AtomicU64, i64::wrapping_add;
    f64: AtomicU64, std::ops::Add::add;
    usize: std::sync::atomic::AtomicUsize, usize::wrapping_add;
}

/// A number for scattered writes and accumulation. Its operations order nothing else: others are
/// sure to see them after a barrier, or after the launch.
#[repr(transparent)]
pub struct Atomic<T: Scalar>(T::Cell, PhantomData<T>);

impl<T: Scalar> Atomic<T> {
    /// A new number.
    pub fn new(value: T) -> Self {
        let atomic = Self(T::Cell::default(), PhantomData);
        atomic.set(value);
        atomic
    }

    /// Lends an array to many threads.
    pub fn slice(values: &mut [T]) -> &[Self] {
        // SAFETY: the borrow is exclusive, and lasts as long as the result.
        unsafe { Self::from_raw(values) }
    }

    /// Views memory as atomic numbers.
    ///
    /// # Safety
    /// `values` must be valid for reads and writes for `'a`, and reached meanwhile only this way.
    pub unsafe fn from_raw<'a>(values: *mut [T]) -> &'a [Self] {
        const { assert!(size_of::<T>() == size_of::<Self>() && align_of::<T>() == align_of::<Self>()) };
        // SAFETY: the layouts are equal, all bit patterns are valid in both, and the caller promises the rest.
        unsafe { &*(values as *const [Self]) }
    }

    /// The value.
    #[inline]
    pub fn get(&self) -> T {
        T::load(&self.0)
    }

    /// Replaces the value.
    #[inline]
    pub fn set(&self, value: T) {
        value.store(&self.0);
    }

    /// Adds to the value, and returns what it was. Integers wrap.
    #[inline]
    pub fn add(&self, value: T) -> T {
        value.add_to(&self.0)
    }
}
