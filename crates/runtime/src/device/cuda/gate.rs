//! Makes a step come after the caller's own work on the GPU.
//!
//! Khumbu's streams are non-blocking, so nothing else would order them after the default stream. As a step begins, the
//! driver is asked whether that stream is busy. If it is idle, that one call is the whole cost. If not, an event is
//! recorded on it, and each stream waits for that before its first op. The host waits only before a host op, so a time
//! loop with kernels of its own between steps can keep the GPU fed.
//!
//! That event also comes after the work on blocking streams. NVIDIA does not promise that the query tells of such work,
//! so each process [tries that out](crate::gpu::default_stream) once. If it does not, every step records the event.

use crate::Error;
use crate::gpu::Gpu;
use crate::gpu::driver::{CUstream, DEFAULT_STREAM};
use crate::gpu::resources::Event;

pub(super) struct Gate {
    gpu: Gpu,
    /// A pool, of which the first `recorded` stand for work that the host has not waited for.
    events: Vec<Event>,
    recorded: usize,
    /// How many of those belong to the step that began last. The others are for the next.
    of_this_step: usize,
    /// A bit for each of the schedule's streams that has yet to wait for them.
    streams: u64,
}

impl Gate {
    pub fn new(gpu: &Gpu) -> Self {
        Self { gpu: gpu.clone(), events: Vec::new(), recorded: 0, of_this_step: 0, streams: 0 }
    }

    /// Makes the next step come after the work that is now on `stream`.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn add(&mut self, stream: CUstream) -> Result<(), Error> {
        if self.recorded == self.events.len() {
            self.events.push(Event::new(&self.gpu, false)?);
        }
        // SAFETY: the caller's promise.
        unsafe { self.events[self.recorded].record(stream) }?;
        self.recorded += 1;
        Ok(())
    }

    /// Begins a step, which comes after the default stream, the followed ones, and all that has been added.
    #[inline]
    pub fn begin_step(&mut self) -> Result<(), Error> {
        // Whatever the last step had that could meet its work has been made to wait, so its events are free again.
        self.events[..self.recorded].rotate_left(self.of_this_step);
        self.recorded -= std::mem::take(&mut self.of_this_step);

        let gpu = self.gpu.clone();
        for &stream in [DEFAULT_STREAM].iter().chain(&*gpu.0.followed.borrow()) {
            let can_ask = stream != DEFAULT_STREAM || gpu.0.default_query_is_enough;
            // SAFETY: the default stream always exists, and the caller of `follow_streams` answers for the others.
            if !can_ask || unsafe { gpu.0.is_busy(stream) }? != Some(false) {
                // SAFETY: as above.
                unsafe { self.add(stream) }?;
            }
        }
        self.of_this_step = self.recorded;
        self.streams = if self.recorded == 0 { 0 } else { u64::MAX };
        Ok(())
    }

    /// Comes before any work is put on the schedule's stream `index`, which is `stream`.
    ///
    /// # Safety
    /// The stream must be alive.
    #[inline]
    pub unsafe fn admit(&mut self, index: usize, stream: CUstream) -> Result<(), Error> {
        if self.streams >> index & 1 == 0 {
            return Ok(());
        }
        self.streams ^= 1 << index;
        // SAFETY: the caller's promise.
        self.events[..self.of_this_step].iter().try_for_each(|event| unsafe { event.hold(stream) })
    }

    /// Comes before the host runs an op. Once the host has waited, no stream needs to.
    #[inline]
    pub fn admit_host(&mut self) -> Result<(), Error> {
        (self.of_this_step, self.streams) = (0, 0);
        self.events[..std::mem::take(&mut self.recorded)].iter().try_for_each(Event::wait)
    }
}
