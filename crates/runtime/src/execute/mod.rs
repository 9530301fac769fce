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
mod plan;
pub(crate) mod serial;
mod shapes;
pub(crate) mod step;
pub mod stopwatch;
mod together;
pub(crate) mod trust;
