//! Tests of the solvers, and of the statistics above an evaluator.

mod solvers;
mod staged;
mod statistics;
