//! What a device keeps of the schedules that it [replays](super::replay).

use std::sync::atomic::Ordering::Relaxed;

use khumbu_core::Schedule;
use khumbu_core::replay::Segment;

use crate::device::kernels::Kernels;
use crate::gpu::capture::Executable;
use crate::gpu::resources::Event;

/// A segment's graph for one set of addresses.
pub(super) struct Captured {
    pub addresses: Vec<*mut u8>,
    pub executable: Executable,
    /// Whether a callback had asked for an address by then. None gets to ask while the graph is replayed.
    pub was_asked: bool,
}

/// A segment on this rank.
pub(super) struct Track {
    pub segment: Segment,
    /// The ops of it that this rank has.
    pub ops: Vec<usize>,
    pub is_shared: bool,
    /// The buffers whose addresses choose its graph.
    pub buffers: Vec<usize>,
    pub has_run: bool,
    /// The oldest is first.
    pub graphs: Vec<Captured>,
}

impl Track {
    /// Where its buffers are in the step that is being issued.
    #[inline]
    pub fn addresses<'a>(&'a self, kernels: &'a Kernels) -> impl Iterator<Item = *mut u8> + 'a {
        let slot = &kernels.bindings.slots[kernels.slot_of(self.ops[0])].addresses;
        self.buffers.iter().map(move |&buffer| slot[buffer].load(Relaxed))
    }
}

/// What a device keeps for replay.
#[derive(Default)]
pub(super) struct Replays {
    /// The latest schedules that replay, each with its segments. If the loaded one does, it is last.
    pub schedules: Vec<(Schedule, Vec<Track>)>,
    /// The events inside graphs. One that was recorded in a capture cannot be waited for outside it.
    pub events: Vec<Event>,
}
