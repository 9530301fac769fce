//! Searching for a fast schedule, and deciding what the measurements say.
//!
//! A [`Solver`] proposes schedules and is told their times; the caller owns the loop. A [`Tuning`]
//! is that loop's state, with the sampling, drift correction and final race that an [`Evaluator`]
//! of a noisy machine needs.
//!
//! ```
//! use khumbu_core::Space;
//! use khumbu_search::{Guided, Solver};
//! # let graph = khumbu_testkit::spmv();
//! # let machine = khumbu_testkit::Machine::new(&graph, 0);
//!
//! let mut solver = Guided::new(Space::new(&graph, 2)?, 1);
//! let mut best = f64::INFINITY;
//! for _ in 0..20 {
//!     let Some(schedule) = solver.propose() else { break };
//!     let seconds = machine.seconds(&schedule);
//!     solver.observe(&schedule, Some(seconds));
//!     best = best.min(seconds);
//! }
//! assert!(best < machine.seconds(&graph.default_schedule()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod changes;
mod evaluator;
mod measure;
mod model;
mod solvers;
mod tuning;
mod words;

pub use evaluator::{Answer, Effort, Evaluator, Failure, Request};
pub use measure::bound::{Bound, Limit, lower_bound};
pub use model::Model;
pub use solvers::{
    Coverage, DepthFirst, Earlier, Goal, Guided, Mcts, MinTime, Random, RandomValue, Search, Solver, SolverKind, Stats,
    Strategy, StrategyKind,
};
pub use tuning::Tuning;
pub use words::{choice_as_advice, dot_string};
