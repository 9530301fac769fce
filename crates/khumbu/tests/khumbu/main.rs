//! Tests of running and tuning programs, through the public API.

mod execution;
mod survival;
mod tuning;
