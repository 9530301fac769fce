//! Ranks as MPI processes.
//!
//! Khumbu works on duplicates of the communicator that it is given, so its messages never meet the
//! application's.

/// Calls an MPI function, and turns its code into a `Result`.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::mpi::calls::check(stringify!($function), ::mpi::ffi::$function($($argument),*))
    };
}

mod agreement;
mod calls;
mod control;
mod direct;
mod flatten;
mod transport;

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The `mpi` crate, whose communicators and datatypes this module takes.
pub use ::mpi as rsmpi;
use ::mpi::raw::AsRaw;
use ::mpi::topology::SimpleCommunicator;
use ::mpi::traits::Communicator;
pub(crate) use direct::Direct;
pub use flatten::flatten;

use crate::{Comm, Error, Result, panic_text};

/// Collective: the ranks of any communicator of a program that has initialised MPI itself.
/// Use the result only on a thread that may call MPI.
pub fn adopt(communicator: &impl Communicator) -> Result<Comm> {
    // SAFETY: a live communicator's handle is valid.
    unsafe { transport::duplicate(communicator.as_raw()) }
}

/// Runs `program` on this process's rank of the whole job. MPI is initialised and finalised around
/// it, unless it was initialised already.
///
/// If `program` fails or panics, its message is printed and all ranks end with status 1.
///
/// # Errors
/// If MPI has been finalised, or cannot start.
pub fn launch<R, E: Display>(program: impl FnOnce(Comm) -> Result<R, E>) -> Result<R> {
    if ::mpi::environment::is_finalized() {
        return Err(Error::Usage("MPI has been finalised, and cannot be started again".into()));
    }
    let _universe = ::mpi::initialize_with_threading(::mpi::Threading::Funneled);
    // SAFETY: MPI is initialised, so the world's handle is valid.
    let comm = unsafe { transport::duplicate(SimpleCommunicator::world().as_raw()) }?;
    let cause = match catch_unwind(AssertUnwindSafe(|| program(comm.clone()))) {
        Ok(Ok(result)) => return Ok(result),
        Ok(Err(error)) => error.to_string(),
        Err(panic) => format!("panicked: {}", panic_text(&*panic)),
    };
    comm.abort(&cause);
    Err(Error::Peer(cause))
}
