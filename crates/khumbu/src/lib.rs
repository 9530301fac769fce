//! An autotuner for the steps of MPI and GPU programs.
//!
//! Declare one step as a [`Program`]. A [`Tuner`] searches the legal ways to run it, measures them,
//! and leaves the fastest correct one loaded.
//!
//! ```
//! use khumbu::{Program, Tuner};
//!
//! khumbu::launch(2, |comm| {
//!     let mut step = Program::new("diamond", &comm);
//!     let [a, b, c] = ["a", "b", "c"].map(|name| step.buffer(name, vec![0.0; 1000]));
//!     let total = step.buffer("total", vec![0.0]);
//!     step.device("fill").writes(a).run(move |op| op.write(a).fill(1.0));
//!     step.device("left").reads(a).writes(b).run(move |op| op.write(b).copy_from_slice(op.read(a)));
//!     step.device("right").reads(a).writes(c).run(move |op| op.write(c).fill(2.0 * op.read(a)[0]));
//!     step.host("sum").reads(b).reads(c).writes(total).run(move |op| {
//!         op.write(total)[0] = op.read(b).iter().chain(op.read(c)).sum();
//!     });
//!
//!     let mut tuned = Tuner::new(step).streams(2).trials(10).tune()?;
//!     tuned.run()?;
//!     assert_eq!(tuned.buffers().get(total), [3000.0]);
//!     Ok(())
//! })?;
//! # Ok::<(), khumbu::Error>(())
//! ```

mod collective;
mod messages;
mod options;
mod provenance;
mod saved;
mod tuner;
mod tuning;

pub use collective::CollectiveOp;
pub use khumbu_collectives as collectives;
pub use khumbu_comm as comm;
pub use khumbu_comm::Comm;
/// Graphs, schedules and the decision process.
pub use khumbu_core as graph;
pub use khumbu_explain as explain;
pub use khumbu_runtime::cuda;
pub use khumbu_runtime::{
    Buffer, Buffers, Context, Declared, DeviceOp, Element, Error, Finding, HostContext, HostOp, LoopBuilder, Number,
    OpBuilder, Outcome, Parameter, Program, Region, Request, Step, View, ViewMut, end_original_step,
};
pub use khumbu_search as search;
pub use khumbu_store as store;
pub use khumbu_teams as teams;
pub use messages::say;
pub use options::Options;
pub use provenance::warn_of_other_hardware;
pub use saved::load_schedule;
pub use tuner::{External, Tuned, Tuner};
pub use tuning::setup::Progress;
pub use tuning::time_loop::Online;
#[doc(hidden)]
pub use tuning::watchdog::Watchdog;

/// Runs `program` once on each of `ranks` threads, and returns each one's result.
///
/// # Errors
/// With the error or panic of the first rank to fail.
pub fn launch<R: Send>(ranks: usize, program: impl Fn(Comm) -> Result<R, Error> + Sync) -> Result<Vec<R>, Error> {
    khumbu_comm::launch(ranks, program)
}
