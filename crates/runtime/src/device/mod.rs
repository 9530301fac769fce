//! What the executor needs of a device: streams and events.

pub(crate) mod cuda;
pub(crate) mod delayed;
pub(crate) mod floats;
pub(crate) mod host;
pub(crate) mod kernels;
mod queues;
pub(crate) mod threads;

use std::ffi::c_void;

use khumbu_core::Schedule;
use khumbu_core::replay::Replay;

use crate::Error;

/// The host device lets this many passes be unfinished while the host issues the next. One would do to hide the
/// latencies; the second absorbs jitter.
pub(crate) const PASSES_IN_FLIGHT: usize = 2;
/// Each step keeps its buffers' addresses in a *slot* of its own until its ops have run. Besides the passes in flight,
/// there is the one being issued, and the late ops of the oldest belong to the step before it.
pub(crate) const SLOTS: usize = PASSES_IN_FLIGHT + 2;

/// Streams are FIFO queues that run alongside the host. Streams and events count from 0.
pub(crate) trait Device {
    /// Makes sure of a canonical schedule's streams and events, and prepares its device ops. Nothing is
    /// queued when it is called.
    fn reserve(&mut self, schedule: &Schedule) -> Result<(), Error>;

    /// Queues one of this rank's device ops.
    fn issue(&mut self, op: usize, stream: usize) -> Result<(), Error>;

    fn record(&mut self, event: usize, stream: usize) -> Result<(), Error>;

    fn stream_wait(&mut self, event: usize, stream: usize) -> Result<(), Error>;

    fn host_wait(&mut self, event: usize) -> Result<(), Error>;

    /// Follows [`Device::reserve`] for a schedule that replays, which only one on a GPU does.
    fn reserve_replay(&mut self, _schedule: &Schedule, _replay: &Replay) -> Result<(), Error> {
        Ok(())
    }

    /// Queues one of its segments, or only the syncs around that if its ops are not due.
    fn replay(&mut self, _segment: usize, _is_due: bool) -> Result<(), Error> {
        unreachable!("only a GPU is given segments")
    }

    /// Says that a buffer has been bound to other memory.
    fn rebound(&mut self, _buffer: usize) {}

    /// Has a GPU watch what its ops do to these buffers, in place of any others.
    fn suspect(&mut self, _suspects: cuda::host_copy::Suspects) {}

    /// Holds the next step until the work that is now on a stream of the caller's is done.
    ///
    /// # Safety
    /// The stream must be alive.
    unsafe fn start_after(&mut self, _stream: *mut c_void) -> Result<(), Error> {
        Ok(())
    }

    /// Comes before a step's first action, and orders the step after the caller's own work on the device.
    fn begin_step(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Returns once the host may start on the step.
    fn admit_host(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// The CPU cores that this rank's streams share with the host, unless they are on a GPU.
    fn cores(&self) -> Option<usize> {
        None
    }

    /// The pools of the first stream, the current one first, for work that the host does in that stream's place.
    fn pools(&self) -> Option<std::sync::MutexGuard<'_, Vec<khumbu_teams::Pool>>> {
        None
    }

    /// The host is about to run the body of this op.
    fn host_busy(&mut self, _op: usize) {}

    /// Whether there is queued work that only the host would start.
    fn needs_host(&self) -> bool {
        false
    }

    /// The host has nothing to do. Returns whether it was given some of the device's work.
    fn host_idle(&mut self) -> bool {
        false
    }

    /// A device with a clock of its own gets these three around a profiled step. The last sets when its ops ran.
    fn prepare_clock(&mut self, _schedule: &Schedule) -> Result<(), Error> {
        Ok(())
    }

    fn start_clock(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn read_clock(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Comes before each pass through a schedule that runs ahead. One that is not whole leaves out some of the ops.
    fn begin_pass(&mut self, _is_whole: bool) {}

    /// Comes after each such pass. A device that runs bodies later than they are issued must then have finished all but
    /// the last [`PASSES_IN_FLIGHT`](crate::execute::ahead::PASSES_IN_FLIGHT).
    fn end_pass(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// After steps that ran ahead, waits for whatever [`Device::drain`] would take to be done already.
    fn finish(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Ends a step, or all that ran ahead, whether it `failed` part of the way or not. Then nothing is queued or running.
    fn drain(&mut self, failed: bool);
}
