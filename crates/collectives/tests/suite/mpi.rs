//! The suite under Open MPI, with its own algorithms among the methods.

#[path = "mod.rs"]
mod suite;

use khumbu_collectives::{Collective, NoOperator, Runner};
use khumbu_comm::{Error, mpi};

fn main() -> Result<(), Error> {
    mpi::launch(|comm| {
        let names = suite::all(&comm)?;
        assert_eq!(names.iter().any(|name| name == "openmpi-bruck"), comm.size() > 1);
        if comm.size() == 2 {
            // Each message has the expected length, so only its label shows that the ranks disagree.
            let mut data = vec![0u8; [64 << 10, 128 << 10][comm.rank()]];
            let result = Runner::new(&comm, Collective::Bcast, "chain")?.run(&[], &mut data, &NoOperator, 0);
            assert_eq!(result.is_err_and(|error| error.to_string().contains("another length")), comm.rank() == 1);
        }
        if comm.size() > 2 {
            // Its algorithm for two processes fails on more, which proves that forcing one has effect.
            let forced = comm.duplicate_with("coll_tuned_allgather_algorithm", 6)?.unwrap();
            assert!(forced.allgather_into(&[0u8], &mut vec![0; comm.size()]).is_err());
            Runner::new(&comm, Collective::Allgather, "library")?.run(
                &[0u8],
                &mut vec![0; comm.size()],
                &NoOperator,
                0,
            )?;
        }
        Ok::<_, Error>(())
    })
}
