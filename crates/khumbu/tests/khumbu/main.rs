//! Tests of running and tuning programs, through the public API.

mod ahead;
mod check;
mod execution;
mod irregular;
mod loops;
mod online;
mod original;
mod resuming;
mod simplifying;
mod simulated;
mod soundness;
mod statistics;
mod survival;
mod tuning;
