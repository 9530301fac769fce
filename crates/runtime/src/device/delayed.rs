//! The host device with a GPU's latencies, simulated by spinning. It is for benchmarks on machines that have no GPU.
//!
//! An op starts no sooner than the launch latency after it was issued. A host that has to wait for an event goes on
//! only the wake-up latency after it. As on a GPU, the host never runs an op itself, so each rank needs two cores.

use std::time::{Duration, Instant};

use khumbu_core::Schedule;

use crate::Error;
use crate::device::Device;
use crate::device::host::{HostDevice, spin_until};

#[derive(Clone, Copy)]
pub(crate) struct Latencies {
    pub launch: Duration,
    pub wake_up: Duration,
}

pub(crate) struct Delayed {
    pub host: HostDevice,
    pub latencies: Latencies,
}

impl Device for Delayed {
    fn reserve(&mut self, schedule: &Schedule) -> Result<(), Error> {
        self.host.reserve(schedule)
    }

    fn issue(&mut self, op: usize, stream: usize) -> Result<(), Error> {
        self.host.issue_for(op, stream, Instant::now() + self.latencies.launch);
        Ok(())
    }

    fn record(&mut self, event: usize, stream: usize) -> Result<(), Error> {
        self.host.record(event, stream)
    }

    fn stream_wait(&mut self, event: usize, stream: usize) -> Result<(), Error> {
        self.host.stream_wait(event, stream)
    }

    fn host_wait(&mut self, event: usize) -> Result<(), Error> {
        if !self.host.has_happened(event) {
            self.host.wake_unattended();
            while !self.host.has_happened(event) {
                std::hint::spin_loop();
            }
            spin_until(Instant::now() + self.latencies.wake_up);
        }
        Ok(())
    }

    fn end_pass(&mut self) -> Result<(), Error> {
        self.host.end_pass()
    }

    fn drain(&mut self, failed: bool) {
        self.host.drain(failed);
    }
}
