//! Timing a step, checking its declarations, and comparing its results.
//!
//! `bench` judges the schedules of a tuning, and `check` a program's declarations. Both run the step on a `rig`.

mod accesses;
mod ahead;
pub(crate) mod bench;
pub(crate) mod check;
mod compare;
mod disturb;
mod late;
mod reference;
mod replay;
pub(crate) mod rig;
mod scale;
mod shapes;
mod states;
pub mod stopwatch;
mod streams;
mod swaps;
mod tally;
mod variation;
mod variety;
