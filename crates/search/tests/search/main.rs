//! Tests of the solvers, and of the statistics above an evaluator.

mod earlier;
mod parameters;
mod replay;
mod solvers;
mod staged;
