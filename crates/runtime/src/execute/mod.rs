//! Running a program under a schedule.

pub(crate) mod agreement;
pub(crate) mod ahead;
mod allocator;
pub(crate) mod baseline;
mod batch;
mod build;
mod caches;
pub(crate) mod cuts;
mod executor;
mod host_copies;
mod plan;
pub(crate) mod serial;
mod shapes;
pub(crate) mod step;
pub mod stopwatch;
mod stretch;
mod together;
mod transfers;
pub(crate) mod trust;

#[cfg(all(test, not(loom), target_arch = "x86_64"))]
mod floats_test;
