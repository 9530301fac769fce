//! What the executor needs of a device: streams and events.

use crate::Error;

/// Streams are FIFO queues that run alongside the host. Streams and events count from 0.
pub(crate) trait Device {
    /// Makes sure of this many streams and events. Nothing is queued when it is called.
    fn reserve(&mut self, streams: usize, events: usize) -> Result<(), Error>;

    fn issue(&mut self, op: usize, stream: usize) -> Result<(), Error>;

    fn record(&mut self, event: usize, stream: usize) -> Result<(), Error>;

    fn stream_wait(&mut self, event: usize, stream: usize) -> Result<(), Error>;

    fn host_wait(&mut self, event: usize) -> Result<(), Error>;

    /// The host is about to run this op.
    fn host_busy(&mut self, _op: usize) {}

    /// The host has nothing to do. Returns whether it was given some of the device's work.
    fn host_idle(&mut self) -> bool {
        false
    }

    /// Returns once nothing is queued or running, even after an error.
    fn drain(&mut self);
}
