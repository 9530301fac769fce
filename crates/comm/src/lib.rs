//! Typed messages, collectives and distributed sorts, the same on thread ranks and on MPI.
//!
//! A program is a function of its [`Comm`]. [`launch`] runs it once on each of some threads; with
//! the feature `mpi`, `mpi::launch` runs it on the ranks of `mpirun`.
//!
//! ```
//! use khumbu_comm::{Error, Sum, launch};
//!
//! let results = launch(3, |comm| {
//!     let mut keys = vec![10 - comm.rank(), comm.rank()];
//!     comm.sort_by(&mut keys, Ord::cmp)?;
//!     Ok::<_, Error>((keys, comm.allreduce(1, Sum)?))
//! })?;
//! assert_eq!(results, [(vec![0, 1], 3), (vec![2, 8], 3), (vec![9, 10], 3)]);
//! # Ok::<(), Error>(())
//! ```
//!
//! Any [`Plain`] type can be sent, padded structs too: derive [`bytemuck::AnyBitPattern`].
//! Data must be received as the type that it was sent as.

mod collective;
mod comm;
mod datatype;
mod hybrid;
mod message;
#[cfg(feature = "mpi")]
pub mod mpi;
mod operator;
mod reduce;
mod sort;
mod span;
mod threads;
mod transport;

pub use comm::Comm;
pub use datatype::{Datatype, Distribution, Order, Run};
pub use hybrid::Hybrid;
pub use message::{Request, Transfer};
pub use operator::{BitAnd, BitOr, BitXor, Max, Min, Operator, Primitive, Product, Sum};
pub use threads::launch;

/// The highest tag of a message.
pub const MAX_TAG: u32 = 32_000;

/// Data that can be sent as it lies in memory.
pub trait Plain: bytemuck::AnyBitPattern + Send {}

impl<T: bytemuck::AnyBitPattern + Send> Plain for T {}

/// A failed communication.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The call's arguments are wrong, or do not fit those of another rank.
    #[error("{0}")]
    Usage(String),
    /// Another rank has failed or ended.
    #[error("{0}")]
    Peer(String),
    /// The system or the MPI library failed.
    #[error("{0}")]
    System(String),
}

type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns [`Error::Usage`] unless a condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Usage(format!($($message)*)));
        }
    };
}
use require;

/// Room to receive into. A large one asks for huge pages, since faulting in small ones costs more than the message.
fn zeroed<T: Plain>(length: usize) -> Vec<T> {
    const PAGE: usize = 2 << 20;
    let mut data: Vec<T> = bytemuck::zeroed_vec(length);
    let skipped = data.as_ptr().addr().wrapping_neg() % PAGE;
    let bytes = size_of_val(&data[..]).saturating_sub(skipped) / PAGE * PAGE;
    #[cfg(target_os = "linux")]
    if bytes > 0 {
        // SAFETY: the advice changes no contents, and covers only this allocation.
        unsafe { libc::madvise(data.as_mut_ptr().wrapping_byte_add(skipped).cast(), bytes, libc::MADV_HUGEPAGE) };
    }
    data
}

/// What a panic said.
fn panic_text(panic: &(dyn std::any::Any + Send)) -> &str {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
