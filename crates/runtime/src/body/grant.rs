//! What an op has declared that it reaches.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub(crate) use khumbu_core::Mode;

use crate::lock;
use crate::memory::buffer::Area;
use crate::memory::storage::Storage;
use crate::memory::strides::Strides;

/// One declared access.
#[derive(Clone, Debug)]
pub(crate) struct Grant {
    pub area: Area,
    pub mode: Mode,
    /// Those of its buffer, if that has gaps.
    pub strides: Option<Arc<Strides>>,
    pub on_gpu: bool,
    /// Where messages go in its place.
    pub twin: Option<Twin>,
}

impl Grant {
    /// `storage` is that of all buffers.
    pub fn new(area: Area, mode: Mode, storage: &[Storage]) -> Self {
        let Storage { strides, gpu, .. } = &storage[area.buffer as usize];
        Self { area, mode, strides: strides.clone(), on_gpu: gpu.is_some(), twin: None }
    }

    /// Whether the two cannot be lent at the same time. One that writes is its own rival.
    #[inline]
    pub fn is_rival_of(&self, other: &Self) -> bool {
        self.mode.conflicts_with(other.mode) && self.area.may_overlap(&other.area)
    }

    /// The bytes from its first element to its last, counted from the start of its buffer's memory.
    pub fn bytes(&self) -> Range<usize> {
        let hull = self.area.hull();
        let packed = hull.start * self.area.element..hull.end * self.area.element;
        self.strides.as_ref().map_or(packed.clone(), |strides| strides.hull(packed))
    }

    /// What the op itself may reach through it: its area, or the twin in its place, or both if the schedule chooses.
    pub fn reached(&self) -> impl Iterator<Item = Area> {
        let may_be_direct = self.twin.as_ref().is_none_or(|twin| twin.is_chosen.is_some());
        may_be_direct.then_some(self.area).into_iter().chain(self.twin.as_ref().map(|twin| twin.area))
    }
}

/// Some of an op's grants, by their indices. Only an op with more than 64 allocates for it.
#[derive(Default)]
pub(crate) struct GrantSet {
    /// A bit for each of the first grants.
    first: Cell<u64>,
    later: RefCell<Vec<usize>>,
}

impl GrantSet {
    #[inline]
    pub fn insert(&self, index: usize) {
        if index < u64::BITS as usize {
            self.first.set(self.first.get() | 1 << index);
        } else if !self.later.borrow().contains(&index) {
            self.later.borrow_mut().push(index);
        }
    }

    #[inline]
    pub fn any(&self, holds: impl Fn(usize) -> bool) -> bool {
        let without_lowest = |bits: &u64| Some(bits & bits.wrapping_sub(1));
        let bits = std::iter::successors(Some(self.first.get()), without_lowest).take_while(|&bits| bits != 0);
        bits.map(|bits| bits.trailing_zeros() as usize).any(&holds) || self.later.borrow().iter().copied().any(holds)
    }
}

/// The pinned twin of a region on the GPU, through which its messages are staged.
#[derive(Clone, Debug)]
pub(crate) struct Twin {
    pub area: Area,
    /// The bytes that this step receives.
    pub received: Arc<Mutex<Vec<Range<usize>>>>,
    /// If staging is a choice: whether the loaded schedule has made it.
    pub is_chosen: Option<Arc<AtomicBool>>,
}

impl Twin {
    #[inline]
    pub fn is_in_use(&self) -> bool {
        self.is_chosen.as_ref().is_none_or(|is_chosen| is_chosen.load(Relaxed))
    }

    pub fn receive(&self, bytes: Range<usize>) {
        let mut received = lock(&self.received);
        match received.last_mut() {
            Some(last) if last.end == bytes.start => last.end = bytes.end,
            _ => received.push(bytes),
        }
    }
}
