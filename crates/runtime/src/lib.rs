//! Programs, and running them: buffers, the host and CUDA devices, and the executor.
//!
//! Users reach this through the `khumbu` crate. What that does not export is for Khumbu's own crates.

mod bench;
mod buffer;
mod build;
mod check;
mod compare;
mod context;
mod coordinator;
pub mod cuda;
mod device;
#[doc(hidden)]
pub mod foreign;
mod kernels;
mod memory;
mod op;
mod program;
mod staging;
mod step;
#[doc(hidden)]
pub mod stopwatch;
mod streams;
mod view;

#[doc(hidden)]
pub use bench::{Bench, Fault, running};
pub use buffer::{Buffer, Element, Region};
#[doc(hidden)]
pub use build::{baseline, equivalent};
#[doc(hidden)]
pub use check::check;
pub use context::{Context, HostContext, Outcome};
#[doc(hidden)]
pub use coordinator::Coordinator;
pub use memory::Buffers;
pub use op::{Declared, DeviceOp, HostOp, OpBuilder};
pub use program::{Parameter, Program};
pub use step::Step;
#[doc(hidden)]
pub use step::ranks;
pub use view::{View, ViewMut};

/// Why a program could not be built, run or tuned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A graph, a file or an option is wrong.
    #[error("{0}")]
    Input(String),
    /// Something failed while running.
    #[error("{0}")]
    Failed(String),
}

impl From<khumbu_comm::Error> for Error {
    fn from(error: khumbu_comm::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<khumbu_core::GraphError> for Error {
    fn from(error: khumbu_core::GraphError) -> Self {
        Self::Input(error.to_string())
    }
}

impl From<khumbu_core::Illegal> for Error {
    fn from(error: khumbu_core::Illegal) -> Self {
        Self::Input(format!("the schedule is not legal: {error}"))
    }
}

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
