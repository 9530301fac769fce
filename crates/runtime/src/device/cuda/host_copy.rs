//! Finds buffers that are only the host's copy of an array.
//!
//! Under OpenACC or OpenMP offload, an array's name stands for its copy on the host, while kernels work on one that the
//! compiler keeps on the GPU. A tuning would compare and restore the first, and run thousands of steps on the second.
//!
//! Host memory is also a rightful buffer, as the target of a copy, or on a GPU that can reach it. So a buffer in host
//! memory that a device op declares to write is only a *suspect*. It is cleared as soon as such an op changes it. If one
//! does not, it may have written what was there already. So the next gets its region with one bit flipped, and has to
//! write over that.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use khumbu_core::Kind;

use super::place::Place;
use super::{CudaContext, Gpu};
use crate::body::grant::{Grant, Mode};
use crate::{Error, Step};

const REMEDY: &str = "Under OpenACC or OpenMP offload, an array's name stands for its copy on the host. Declare its copy \
                      on the GPU instead, inside `host_data use_device` or `target data use_device_addr` (see \
                      docs/offload.md)";

/// The suspects by their indices, each with whether an op has left it alone already.
#[derive(Default)]
pub(crate) struct Suspects(BTreeMap<usize, bool>);

impl Suspects {
    /// Whether an op with these grants should change a suspect.
    #[inline]
    pub(super) fn concern(&self, grants: &[Grant]) -> bool {
        !self.0.is_empty() && grants.iter().any(|grant| self.includes(grant))
    }

    fn includes(&self, grant: &Grant) -> bool {
        is_output(grant) && self.0.contains_key(&(grant.area.buffer as usize))
    }

    /// Runs an op's `body` until all its work is done, and sees what it does to the suspects.
    #[cold]
    pub(super) fn watch(
        &mut self,
        op: &CudaContext,
        label: &str,
        body: impl FnOnce() -> Result<Option<String>, Error>,
    ) -> Result<Option<String>, Error> {
        op.gpu.synchronize()?;
        let mut watched = BTreeMap::new();
        for grant in op.context.grants.iter().filter(|grant| self.includes(grant)) {
            let (buffer, hull) = (grant.area.buffer as usize, grant.bytes());
            let region =
                std::ptr::slice_from_raw_parts_mut(op.context.base(buffer).wrapping_add(hull.start), hull.len());
            watched.entry(buffer).or_insert_with(|| {
                // SAFETY: it is host memory that is bound for this step, and the GPU is idle.
                let bytes = unsafe { &mut *region };
                bytes[0] ^= u8::from(self.0[&buffer]);
                (region, bytes[0], digest(bytes))
            });
        }
        let failure = body()?;
        op.gpu.synchronize()?;

        let mut copy = None;
        for (buffer, (region, first_byte, before)) in watched {
            // SAFETY: as above.
            let (bytes, was_flipped) = (unsafe { &mut *region }, self.0[&buffer]);
            if digest(bytes) != before {
                self.0.remove(&buffer);
            } else if was_flipped {
                copy.get_or_insert(&op.context.bindings.names[buffer]);
            } else {
                self.0.insert(buffer, true);
            }
            bytes[0] ^= u8::from(was_flipped && bytes[0] == first_byte);
        }
        match copy.filter(|_| failure.is_none()) {
            None => Ok(failure),
            Some(name) => Err(Error::Failed(format!(
                "op {label:?} declares that it writes buffer {name:?}, which is in host memory, but leaves it as it \
                 was. {REMEDY}. Any such copy has been changed by the steps so far, so start the job again"
            ))),
        }
    }
}

fn digest(bytes: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(bytes)
}

fn is_output(grant: &Grant) -> bool {
    grant.mode != Mode::Reads && !grant.area.hull().is_empty()
}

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
