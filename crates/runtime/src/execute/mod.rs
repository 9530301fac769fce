//! Running a program under a schedule.

pub(crate) mod agreement;
pub(crate) mod ahead;
mod allocator;
pub(crate) mod baseline;
mod build;
pub(crate) mod cuts;
mod executor;
mod plan;
pub(crate) mod serial;
mod shapes;
pub(crate) mod step;
pub mod stopwatch;
pub(crate) mod trust;
