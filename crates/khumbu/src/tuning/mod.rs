//! Tuning: one state machine, and its two callers.
//!
//! A `setup` says what is tuned and how. The `machine` made from it is asked what to measure next,
//! and told the answer. It keeps the budget and, through `files`, the run folder. `now` answers it at once from an
//! evaluator, which for a program is `live`. `online` answers it with the steps of an application's
//! own time loop, by way of `lead`. Either way only rank 0 has a machine, and gives the other ranks their `orders`.

pub(crate) mod crash;
mod files;
mod lead;
mod live;
mod machine;
mod meter;
pub(crate) mod now;
pub(crate) mod online;
pub(crate) mod orders;
pub(crate) mod setup;
mod verified;
pub(crate) mod watchdog;

use khumbu_core::{Run, Schedule};

/// The schedule that won a run which has ended.
fn winner(run: &Run) -> &Schedule {
    &run.trials[run.best().expect("a run that ends has a winner")].schedule
}
