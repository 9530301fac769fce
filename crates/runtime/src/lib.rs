//! Programs, and running them: buffers, the host device and the executor.
//!
//! Users reach all of this through the `khumbu` crate.

mod bench;
mod buffer;
mod context;
mod device;
mod kernels;
mod memory;
mod program;
mod step;
mod streams;

mod view;

pub use bench::{Bench, Fault};
pub use buffer::{Buffer, Element, Region};
pub use context::{Context, HostContext, Outcome};
pub use memory::Buffers;
pub use program::{Declared, DeviceOp, HostOp, OpBuilder, Parameter, Program};
pub use step::Step;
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

/// Collective: the complaint of the lowest rank that has one.
fn first_complaint(comm: &khumbu_comm::Comm, complaint: Option<String>) -> Result<Option<String>, Error> {
    let rank = comm.allreduce(if complaint.is_some() { comm.rank() } else { comm.size() }, khumbu_comm::Min)?;
    if rank == comm.size() {
        return Ok(None);
    }
    let text = comm.broadcastv(complaint.unwrap_or_default().as_bytes(), rank)?;
    Ok(Some(format!("on rank {rank}, {}", String::from_utf8_lossy(&text))))
}

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
