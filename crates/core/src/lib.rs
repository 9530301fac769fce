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
mod ahead;
mod candidate;
mod cause;
mod choice;
mod clocks;
mod constraints;
mod construct;
mod count;
mod dag;
mod describe;
mod edges;
mod error;
mod expand;
mod graph;
mod keys;
mod legality;
pub mod loops;
mod named;
mod order;
mod partial;
mod process;
mod recording;
mod region;
pub mod replay;
mod run;
mod schedule;
mod space;
mod spec;
mod tables;
mod trial;
mod turns;
mod union;
mod value;
mod walk;

pub use access::{Access, Mode, Span};
pub use candidate::Candidate;
pub use cause::Cause;
pub use choice::{Choice, ChoiceKind};
pub use clocks::Clocks;
pub use count::Orders;
pub use dag::{Dag, Edge};
pub use error::{GraphError, Illegal, Key, Notation, did_you_mean};
pub use graph::Graph;
pub use loops::{Cut, Guess, MapSpec, Part, Piece, TimeTiling, Way};
pub use named::NamedSchedule;
pub use order::Placer;
pub use process::Process;
pub use recording::Recording;
pub use run::{Attribution, Change, Entry, Interval, Profile, Provenance, Run, Source, StopReason, Summary, Verdict};
pub use schedule::{Action, Issue, Schedule};
pub use space::{Decision, Space, State};
pub use spec::{Conflict, Kind, OpSpec, Parameter, Spec};
pub use tables::Op;
pub use trial::{Measurement, Trial, format_seconds};
pub use value::Value;
pub use walk::Walk;

/// The most ops that a graph may expand to, counting every alternative.
pub const MAX_OPS: usize = 4096;
/// The most streams that a schedule may use.
pub const MAX_STREAMS: usize = 64;
/// How deep choices and compounds may nest.
pub const MAX_NESTING: usize = 32;
