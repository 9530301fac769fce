//! Timing a step, checking its declarations, and comparing its results.

pub(crate) mod bench;
pub(crate) mod check;
pub(crate) mod compare;
mod scale;
pub mod stopwatch;
