//! What an op has declared that it reaches.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

pub(crate) use khumbu_core::Mode;

use crate::lock;
use crate::memory::buffer::Area;

/// The most accesses that one op may declare, as each has a bit in a word.
pub(crate) const MAX_GRANTS: usize = u64::BITS as usize;

/// One declared access.
#[derive(Clone, Debug)]
pub(crate) struct Grant {
    pub area: Area,
    pub mode: Mode,
    /// A bit for each of the op's grants that cannot be lent at the same time, itself included.
    pub rivals: u64,
    pub on_gpu: bool,
    /// Where messages go in its place.
    pub twin: Option<Twin>,
}

impl Grant {
    /// The grants of an op with at most [`MAX_GRANTS`] accesses. `on_gpu` says where a buffer is.
    pub fn all(accesses: &[(Area, Mode)], on_gpu: impl Fn(usize) -> bool) -> Vec<Self> {
        let grant = |&(area, mode): &(Area, Mode)| {
            let is_rival = |(other, how): &(Area, Mode)| mode.conflicts_with(*how) && area.may_overlap(other);
            let rivals = accesses.iter().enumerate().map(|(index, other)| u64::from(is_rival(other)) << index).sum();
            Self { area, mode, rivals, on_gpu: on_gpu(area.buffer as usize), twin: None }
        };
        accesses.iter().map(grant).collect()
    }

    /// What the op itself may reach through it: its area, or the twin in its place, or both if the schedule chooses.
    pub fn reached(&self) -> impl Iterator<Item = Area> {
        let may_be_direct = self.twin.as_ref().is_none_or(|twin| twin.is_chosen.is_some());
        may_be_direct.then_some(self.area).into_iter().chain(self.twin.as_ref().map(|twin| twin.area))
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
