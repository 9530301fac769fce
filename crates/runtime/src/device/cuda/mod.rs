//! The CUDA device. The driver and NVRTC are loaded when they are first needed.
//!
//! docs/cuda.md shows how a program uses it.

/// Calls the driver for a [`Gpu`], and turns its code into a `Result`.
macro_rules! call {
    ($gpu:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $gpu.check(stringify!($function), ($gpu.driver.$function)($($argument),*))
    };
}

mod compile;
mod context;
mod device;
mod driver;
mod gpu;
mod resources;

pub use compile::{Kernel, Module, compile};
pub use context::CudaContext;
pub(crate) use device::CudaDevice;
pub use gpu::Gpu;
pub use resources::Array;
pub(crate) use resources::Memory;
