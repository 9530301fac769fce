//! Running a program under a schedule.

pub(crate) mod baseline;
mod build;
mod executor;
mod plan;
pub(crate) mod step;
