//! Graphs, schedules and the decisions that lead from one to the other.
//!
//! A [`Spec`] describes one step of a program. [`Graph::new`] checks and expands it. A [`Space`]
//! is the decision process that generates its schedules, and [`Graph::check`] verifies any
//! schedule independently.
//!
//! ```
//! use khumbu_core::{Graph, Kind, OpSpec, Process, Space, Spec};
//!
//! let mut spec = Spec::new("pair");
//! spec.ops.push(OpSpec::new("left", Kind::Device));
//! spec.ops.push(OpSpec::new("right", Kind::Device));
//! let graph = Graph::new(spec)?;
//! let space = Space::new(&graph, 2)?;
//! assert_eq!(space.orders().count, "4");
//!
//! // A solver of one's own: always take the last decision.
//! let mut state = space.initial();
//! while let Some(&decision) = space.decisions(&state).last() {
//!     state = space.apply(&state, decision);
//! }
//! graph.check(&space.schedule(&state))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod access;
mod constraints;
mod count;
mod dag;
mod dot;
mod error;
mod expand;
mod graph;
mod legality;
mod named;
mod order;
mod partial;
mod process;
mod recording;
mod run;
mod schedule;
mod space;
mod spec;
mod trial;
mod walk;

pub use access::{Access, Span};
pub use count::Orders;
pub use dag::{Cause, Dag, Edge};
#[doc(hidden)]
pub use dot::dot_string;
pub use error::{GraphError, Illegal};
#[doc(hidden)]
pub use error::{Key, did_you_mean};
pub use graph::{Choice, Graph, Op};
pub use named::NamedSchedule;
pub use order::Issue;
#[doc(hidden)]
pub use order::Placer;
pub use process::Process;
pub use recording::Recording;
pub use run::{Interval, Profile, Provenance, Run, Source, StopReason, Summary, Verdict};
pub use schedule::{Action, Schedule};
pub use space::{Decision, Space, State};
pub use spec::{Kind, OpSpec, Parameter, Spec, Value};
#[doc(hidden)]
pub use trial::format_seconds;
pub use trial::{Measurement, Trial};
pub use walk::Walk;

/// The most ops that a graph may expand to, counting every alternative.
pub const MAX_OPS: usize = 4096;
/// The most streams that a schedule may use.
pub const MAX_STREAMS: usize = 64;
/// How deep choices and compounds may nest.
pub const MAX_NESTING: usize = 32;
