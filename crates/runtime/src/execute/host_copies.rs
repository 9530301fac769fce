//! Picks the buffers that may be only [host copies](crate::device::cuda::host_copy), for the device to watch.

use std::collections::BTreeMap;

use khumbu_core::Kind;

use crate::device::cuda::host_copy::{REMEDY, Suspects, is_output};
use crate::gpu::Gpu;
use crate::gpu::place::Place;
use crate::{Error, Step};

impl Step {
    /// Collective: does `work`, which repeats steps and restores the buffers, unless one of those is only a host copy.
    pub fn refusing_host_copies<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        let Some(gpu) = self.gpu.clone() else { return work(self) };
        let suspects = self.ranks.agree(self.suspects(&gpu))?;
        self.complete()?;
        self.device.suspect(suspects);
        let outcome = work(self);
        self.device.suspect(Suspects::default());
        outcome
    }

    /// The buffers that may be only host copies. It is not collective.
    pub(crate) fn possible_host_copies(&self) -> Result<std::collections::BTreeSet<usize>, Error> {
        Ok(self.gpu.as_ref().map(|gpu| self.suspects(gpu)).transpose()?.unwrap_or_default().0.into_keys().collect())
    }

    fn suspects(&self, gpu: &Gpu) -> Result<Suspects, Error> {
        let ops = self.graph().ops().iter().zip(&self.kernels.ops);
        let grants = ops.filter(|(op, _)| op.kind == Kind::Device).flat_map(|(_, state)| &state.grants);
        // For each buffer of a device op: where it is, and whether one writes it.
        let mut buffers = BTreeMap::new();
        for grant in grants {
            let buffer = grant.area.buffer as usize;
            let place = gpu.place(self.buffers.storage[buffer].start)?;
            buffers.entry(buffer).or_insert((place, false)).1 |= is_output(grant);
        }
        let has = |wanted: Place| buffers.values().any(|&(place, _)| place == wanted);
        // Kernels often have a pinned flag that they seldom set. But NVIDIA's compilers can also pin every array.
        let is_suspect = |place| place == Place::Pageable || place == Place::Pinned && !has(Place::Gpu);
        let suspects = buffers.iter().filter(|&(_, &(place, is_written))| is_written && is_suspect(place));
        let suspects = BTreeMap::from_iter(suspects.map(|(&buffer, _)| (buffer, false)));

        // Here the answer is known without a step, so nothing is lost.
        let reaches_none = !has(Place::Gpu) && !has(Place::Pinned) && !gpu.0.reaches_pageable_memory;
        match suspects.keys().next().filter(|_| reaches_none) {
            None => Ok(Suspects(suspects)),
            Some(&buffer) => Err(Error::Input(format!(
                "a device op writes buffer {:?}, but that is in host memory which the GPU's kernels cannot reach, as \
                 are all the buffers of the device ops. {REMEDY}",
                self.buffers.names[buffer]
            ))),
        }
    }
}
