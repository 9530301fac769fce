//! Khumbu's own streams, which are never destroyed.
//!
//! Libraries remember a stream that they were given. PyTorch records an event on it when it frees a pinned tensor, which
//! may be long after the program has ended. So a stream that is no longer needed waits here for the next program. That
//! one can then also use the memory that CuPy and PyTorch have cached for the stream.

use std::ptr::null_mut;
use std::sync::Mutex;

use super::driver::{CUstream, STREAM_NON_BLOCKING};
use super::shared::Shared;
use crate::{Error, lock};

/// Streams that are alike: the id of their context, and whether they have high priority.
type Kind = (u64, bool);

/// The streams that no program has, by their addresses. The next to be taken is last.
static SPARE: Mutex<Vec<(Kind, usize)>> = Mutex::new(Vec::new());

impl Shared {
    /// A non-blocking stream that nothing else in Khumbu uses.
    pub fn take_stream(&self, high: bool) -> Result<CUstream, Error> {
        let mut spare = lock(&SPARE);
        if let Some(place) = spare.iter().rposition(|&(kind, _)| Some(kind) == self.kind(high)) {
            return Ok(std::ptr::with_exposed_provenance_mut(spare.remove(place).1));
        }
        let (mut stream, priority) = (null_mut(), self.priorities[usize::from(high)]);
        // SAFETY: it writes a handle to a local.
        unsafe { call!(self, cuStreamCreateWithPriority(&mut stream, STREAM_NON_BLOCKING, priority)) }?;
        Ok(stream)
    }

    /// Keeps a stream from [`Self::take_stream`] for later.
    pub fn return_stream(&self, stream: CUstream, high: bool) {
        lock(&SPARE).extend(self.kind(high).map(|kind| (kind, stream.expose_provenance())));
    }

    /// `cudaDeviceReset` destroys a context's streams, and only its id shows that. Without one, no stream is used again.
    fn kind(&self, high: bool) -> Option<Kind> {
        Some((self.context_id?, high))
    }
}
