//! Messages from and to GPU memory that the communicator cannot reach.
//!
//! The op `NAME` gets a pinned twin of each such region. A device op `stage_NAME` fills the twins
//! of what it sends, and `unstage_NAME` copies what it received, and only that, to the GPU.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use khumbu_core::OpSpec;

use crate::execute::context::Mode;
use crate::memory::buffer::Area;
use crate::{Program, Region, lock};

/// The pinned twin of a region.
#[derive(Clone, Debug)]
pub(crate) struct Twin {
    pub area: Area,
    /// The bytes that this step receives.
    pub received: Arc<Mutex<Vec<Range<usize>>>>,
}

impl Twin {
    pub fn receive(&self, bytes: Range<usize>) {
        let mut received = lock(&self.received);
        match received.last_mut() {
            Some(last) if last.end == bytes.start => last.end = bytes.end,
            _ => received.push(bytes),
        }
    }
}

impl Program {
    /// A twin for each of an op's accesses that needs one.
    pub(crate) fn twins(&mut self, op: &OpSpec, accesses: &[(Area, Mode)]) -> Vec<Option<Twin>> {
        let staged = op.kind != khumbu_core::Kind::Device && op.channel.is_some() && self.stages;
        let twin = |(area, _): &(Area, Mode)| {
            let buffer = area.buffer as usize;
            self.buffers.storage[buffer].gpu.as_ref().filter(|_| staged)?;
            let (name, flat) = (self.buffers.names[buffer].clone(), area.flat());
            self.require(flat.is_some(), || {
                format!("op {:?} has a region of {name:?} with gaps, on the GPU; pack it first", op.name)
            });
            self.require(!self.in_choice, || {
                format!("op {:?} needs staging copies, so it cannot be an alternative; put it in a compound", op.name)
            });
            let name = format!("{name}, staged {}", self.buffers.names.len());
            let twin = self.host_buffer(&name, vec![0u8; flat?.len() * area.element]);
            Some(Twin { area: Region::from(twin).area, received: Arc::default() })
        };
        accesses.iter().map(twin).collect()
    }

    /// Adds the op that copies for the accesses of one mode, if any has a twin.
    pub(crate) fn stage(&mut self, op: &str, accesses: &[(Area, Mode)], twins: &[Option<Twin>], mode: Mode) {
        let pairs = accesses.iter().zip(twins).filter(|(access, _)| access.1 == mode);
        let pairs: Vec<(Area, Twin)> = pairs.filter_map(|(access, twin)| Some((access.0, twin.clone()?))).collect();
        if pairs.is_empty() {
            return;
        }
        let sending = mode == Mode::Reads;
        self.hooks.staging.push(self.ops.len());
        let copier = pairs.iter().fold(
            self.device(&format!("{}stage_{op}", if sending { "" } else { "un" })),
            |copier, (area, twin)| {
                let (from, to) = if sending { (*area, twin.area) } else { (twin.area, *area) };
                copier.access(from, Mode::Reads).access(to, Mode::Writes)
            },
        );
        copier.launch(move |op| {
            pairs.iter().try_for_each(|(area, twin)| match sending {
                true => op.copy(area, &twin.area, 0..twin.area.shape[0]),
                false => lock(&twin.received).iter().try_for_each(|bytes| op.copy(&twin.area, area, bytes.clone())),
            })
        });
    }
}
