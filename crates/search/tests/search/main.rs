//! Tests of the solvers, and of the statistics above an evaluator.

mod parameters;
mod solvers;
mod staged;
mod statistics;
