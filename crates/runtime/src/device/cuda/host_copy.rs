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

use crate::Error;
use crate::body::grant::{Grant, Mode};
use crate::cuda::CudaContext;

pub(crate) const REMEDY: &str = "Under OpenACC or OpenMP offload, an array's name stands for its copy on the host. Declare its copy \
                      on the GPU instead, inside `host_data use_device` or `target data use_device_addr` (see \
                      docs/offload.md)";

/// The suspects by their indices, each with whether an op has left it alone already.
#[derive(Default)]
pub(crate) struct Suspects(pub BTreeMap<usize, bool>);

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

pub(crate) fn is_output(grant: &Grant) -> bool {
    grant.mode != Mode::Reads && !grant.area.hull().is_empty()
}
