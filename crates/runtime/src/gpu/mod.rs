//! A GPU by itself: its driver, memory, streams and kernels. The driver and NVRTC are loaded when they are first needed.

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

pub(crate) mod capture;
pub(crate) mod compile;
pub(crate) mod default_stream;
pub(crate) mod driver;
pub(crate) mod handle;
mod nvrtc;
pub(crate) mod place;
pub(crate) mod resources;
pub(crate) mod shared;
pub(crate) mod sieve;
mod streams;

pub(crate) use handle::Gpu;
