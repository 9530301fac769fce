//! What all back ends are handed: memory, and the names of collectives.

use std::any::TypeId;

use crate::operator::Builtin;
use crate::{MAX_TAG, Plain};

/// The tag of the messages inside collectives.
pub(crate) const INTERNAL: u32 = MAX_TAG + 1;

/// Memory that a message comes from or goes to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub start: *mut u8,
    pub bytes: usize,
    /// The type of its elements. Thread ranks compare this.
    pub kind: TypeId,
    /// The same type in a form that processes can compare.
    #[cfg_attr(not(feature = "mpi"), expect(dead_code, reason = "only MPI has processes"))]
    pub type_name: &'static str,
    /// The collective call that it belongs to, as set by [`crate::Comm::label_messages`]; otherwise 0.
    pub label: u64,
}

// SAFETY: it points at `Plain` data, which may go to another thread.
unsafe impl Send for Span {}

impl Span {
    #[inline]
    pub fn of<T: Plain>(data: *const [T]) -> Self {
        Self {
            start: data.cast_mut().cast(),
            bytes: data.len() * size_of::<T>(),
            kind: TypeId::of::<T>(),
            type_name: std::any::type_name::<T>(),
            label: 0,
        }
    }

    #[inline]
    pub fn of_mut<T: Plain>(data: *mut [T]) -> Self {
        Self::of(data)
    }

    /// # Panics
    /// If the part goes past the end.
    #[inline]
    pub fn part(self, offset: usize, bytes: usize) -> Self {
        assert!(offset <= self.bytes && bytes <= self.bytes - offset);
        Self { start: self.start.wrapping_add(offset), bytes, ..self }
    }
}

/// A collective that a back end may have a faster form of. Sizes come from its two spans.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) enum Native {
    Barrier,
    Broadcast { root: usize },
    Gather { root: usize },
    Scatter { root: usize },
    Allgather,
    Alltoall,
    Reduce { builtin: Builtin, root: usize },
    Allreduce(Builtin),
    Scan(Builtin),
    Exscan(Builtin),
}
