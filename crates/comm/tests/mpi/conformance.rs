//! The conformance suite under a real MPI, and what only MPI has. The argument picks a test.

mod datatypes;
mod disagreement;
#[path = "../suite/mod.rs"]
mod suite;

use khumbu_comm::mpi::rsmpi::topology::Color;
use khumbu_comm::mpi::rsmpi::traits::{Communicator, Destination, Source};
use khumbu_comm::mpi::{self, rsmpi};
use khumbu_comm::{Comm, Error};

/// Khumbu inside a program that has its own communicator, and a wildcard receive waiting on it.
fn adopted() -> Result<(), Error> {
    let universe = rsmpi::initialize().unwrap();
    let half = universe.world().split_by_color(Color::with_value(universe.world().rank() % 2)).unwrap();
    let mut message = 0;
    let comm = mpi::adopt(&half)?;
    rsmpi::request::scope(|scope| {
        let waiting = half.any_process().immediate_receive_into(scope, &mut message);
        let result = suite::all(&comm);
        half.process_at_rank((half.rank() + 1) % half.size()).send(&42);
        waiting.wait();
        result
    })?;
    assert_eq!((message, comm.size()), (42, half.size() as usize));
    mpi::launch(|comm| comm.barrier())?;
    assert!(!rsmpi::environment::is_finalized());
    drop((half, universe));
    Ok(())
}

fn main() -> Result<(), Error> {
    let on_last =
        |comm: Comm, fault: fn() -> Error| if comm.rank() + 1 == comm.size() { Err(fault()) } else { comm.barrier() };
    match std::env::args().nth(1).as_deref() {
        Some("suite") => mpi::launch(|comm| suite::all(&comm)),
        Some("long") => mpi::launch(|comm| suite::long_messages(&comm)),
        Some("datatypes") => mpi::launch(|comm| datatypes::agree_with_pack(&comm.library())),
        Some("disagreement") => {
            mpi::launch(|comm| disagreement::in_messages(&comm).and_then(|()| disagreement::in_collectives(&comm)))
        }
        Some("adopted") => adopted(),
        Some("error") => mpi::launch(|comm| on_last(comm, || Error::Usage("planted".into()))),
        Some("panic") => mpi::launch(|comm| on_last(comm, || panic!("planted"))),
        other => panic!("there is no test {other:?}"),
    }
}
