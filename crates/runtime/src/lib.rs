//! Programs, and running them: buffers, the host and CUDA devices, and the executor.
//!
//! Users reach this through the `khumbu` crate. What that does not export is for Khumbu's own crates.

// From the bottom up: each imports only those before it.
mod coordinator;

#[macro_use]
mod gpu;

mod memory;

mod body;

mod device;

mod declare;

mod execute;

pub mod foreign;

mod verify;

/// The CUDA device. The driver and NVRTC are loaded when they are first needed.
///
/// docs/cuda.md shows how a program uses it.
pub mod cuda {
    pub use crate::body::cuda::CudaContext;
    pub use crate::gpu::capture::allocating_in_capture;
    pub use crate::gpu::compile::{Kernel, Module, compile};
    pub use crate::gpu::handle::Gpu;
    pub use crate::gpu::resources::Array;
}

pub use body::code::Outcome;
pub use body::context::{Context, Parameter};
pub use body::host::HostContext;
pub use body::messages::Request;
pub use body::running::end_original_step;
pub use coordinator::Coordinator;
pub use declare::builder::{Declared, DeviceOp, HostOp, OpBuilder};
pub use declare::loops::LoopBuilder;
pub use declare::program::Program;
pub use declare::program::simulate_latencies;
pub use device::floats::{DefaultFloats, are_traps_masked};
pub use execute::step::Step;
pub use execute::step::ranks;
pub use execute::{stopwatch, trust::Fault};
pub use memory::buffer::{Buffer, Element, Region};
pub use memory::number::Number;
pub use memory::storage::Buffers;
pub use memory::view::{View, ViewMut};
pub use verify::{bench::Bench, bench::running, check::check, finding::Finding, live as guard};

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

fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
