//! Tests of running and tuning programs, through the public API.

mod check;
mod execution;
mod online;
mod original;
mod survival;
mod tuning;
