//! Capturing work on streams as a CUDA graph, and launching that.

use std::ffi::{c_int, c_ulonglong};
use std::ptr::null_mut;

use super::Gpu;
use super::driver::{CUgraphExec, CUstream, Driver};
use crate::Error;

/// In this mode, a capture forbids allocating and waiting only on its own thread, and so not to other thread ranks.
const CAPTURE_MODE_THREAD_LOCAL: c_int = 1;
const CAPTURE_MODE_RELAXED: c_int = 2;
const CAPTURE_STATUS_ACTIVE: c_int = 1;
/// Without this flag, a graph's kernels lose the priorities of their streams. It needs CUDA 11.7.
const INSTANTIATE_WITH_NODE_PRIORITIES: c_ulonglong = 8;

/// As `call!`, for the functions that older drivers lack.
macro_rules! call_for_graph {
    ($gpu:expr, $($call:tt)*) => {
        call_if_present!($gpu.0, $($call)*)
            .unwrap_or_else(|| Err(Error::Failed("graphs need a driver for CUDA 11.4 or later".into())))
    };
}

/// A graph that can be launched. If it is dropped while it runs, the driver frees it afterwards.
pub(crate) struct Executable(Gpu, CUgraphExec);

impl Executable {
    /// Captures what `enqueue` puts on `origin`, and on the streams that it forks from that. Nothing of it runs.
    /// After a failure the streams are as they were.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn capture(
        gpu: &Gpu,
        origin: CUstream,
        has_priorities: bool,
        enqueue: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let (mut graph, mut executable, turn) = (null_mut(), null_mut(), gpu.take_turn());
        // SAFETY: the caller's promise.
        unsafe { call_for_graph!(gpu, cuStreamBeginCapture_v2(origin, CAPTURE_MODE_THREAD_LOCAL)) }?;
        let enqueued = enqueue();
        // SAFETY: likewise, and it writes a handle to a local.
        let ended = unsafe { call_for_graph!(gpu, cuStreamEndCapture(origin, &mut graph)) };
        drop(turn);

        let flags = if has_priorities { INSTANTIATE_WITH_NODE_PRIORITIES } else { 0 };
        // SAFETY: the capture has ended well, so the graph exists.
        let instantiate =
            |()| unsafe { call_for_graph!(gpu, cuGraphInstantiateWithFlags(&mut executable, graph, flags)) };
        let made = enqueued.and(ended).and_then(instantiate);
        if !graph.is_null() {
            // SAFETY: the graph is ours, and an executable does not need it.
            gpu.0.release(|| unsafe { call_for_graph!(gpu, cuGraphDestroy(graph)) });
        }
        made.map(|()| Self(gpu.clone(), executable))
    }

    /// # Safety
    /// The stream must be alive, and so must all memory that the graph reaches.
    #[inline]
    pub unsafe fn launch(&self, stream: CUstream) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { call_for_graph!(self.0, cuGraphLaunch(self.1, stream)) }
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        // SAFETY: the executable is ours.
        self.0.0.release(|| unsafe { call_for_graph!(self.0, cuGraphExecDestroy(self.1)) });
    }
}

/// Whether a stream's capture goes on, and no call has spoilt it.
///
/// # Safety
/// The stream must be alive.
pub(crate) unsafe fn is_capturing(gpu: &Gpu, stream: CUstream) -> Result<bool, Error> {
    let mut status = 0;
    // SAFETY: the caller's promise, and it writes an integer to a local.
    unsafe { call_for_graph!(gpu, cuStreamIsCapturing(stream, &mut status)) }?;
    Ok(status == CAPTURE_STATUS_ACTIVE)
}

/// Calls `allocate`, which a capture on this thread then does not forbid. The memory must outlive the graph.
pub fn allocating_in_capture<T>(allocate: impl FnOnce() -> T) -> Result<T, Error> {
    let (exchange, mut mode) = (Driver::get()?.cuThreadExchangeStreamCaptureMode, CAPTURE_MODE_RELAXED);
    // SAFETY: it exchanges a local with the thread's mode. Should that fail, so does the allocation.
    let mut exchange = || exchange.map(|exchange| unsafe { exchange(&mut mode) });
    exchange();
    let allocated = allocate();
    exchange();
    Ok(allocated)
}
