//! Running a program under a schedule.

pub(crate) mod build;
pub(crate) mod context;
pub(crate) mod kernels;
pub(crate) mod step;
