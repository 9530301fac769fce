//! Tests of the solvers, and of the statistics above an evaluator.

mod bound;
mod earlier;
mod parameters;
mod replay;
mod solvers;
mod staged;
mod statistics;
