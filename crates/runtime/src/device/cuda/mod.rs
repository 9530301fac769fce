//! The CUDA device. The driver and NVRTC are loaded when they are first needed.
//!
//! docs/cuda.md shows how a program uses it.

/// Calls the driver for a [`Gpu`], and turns its code into a `Result`.
macro_rules! call {
    ($gpu:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $gpu.check(stringify!($function), ($gpu.driver.$function)($($argument),*))
    };
}

/// As `call!`, for one of the table's optional functions. It gives `None` if the driver lacks that.
macro_rules! call_if_present {
    ($gpu:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $gpu.driver.$function.map(|function| $gpu.check(stringify!($function), function($($argument),*)))
    };
}

mod capture;
mod compile;
mod context;
mod device;
mod driver;
mod gate;
mod gpu;
pub(crate) mod host_copy;
mod nvrtc;
pub(crate) mod place;
mod replay;
mod resources;
mod sieve;
pub(crate) mod stray;
mod streams;

pub use capture::allocating_in_capture;
pub use compile::{Kernel, Module, compile};
pub use context::CudaContext;
pub(crate) use device::CudaDevice;
pub use gpu::Gpu;
pub use resources::Array;
pub(crate) use resources::Memory;
pub(crate) use sieve::{Sieve, Test};
