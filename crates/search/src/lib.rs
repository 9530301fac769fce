//! Searching for a fast schedule.
//!
//! A [`Solver`] proposes schedules and is told their times; the caller owns the loop. In a tuning, the
//! times come from an [`Evaluator`].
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

mod bound;
mod evaluator;
mod model;
mod solvers;
mod words;

pub use bound::{Bound, Limit, lower_bound};
pub use evaluator::{Effort, Evaluator, Failure};
pub use model::Model;
pub use solvers::{
    Coverage, DepthFirst, Earlier, Goal, Guided, GuidedConfig, Mcts, MinTime, Random, RandomValue, Search, Solver,
    SolverKind, Stats, Strategy, StrategyKind,
};
pub use words::{choice_as_advice, dot_string};
