//! Calls a collective by named methods, so that Open MPI's monitoring can count their messages.
//!
//! The arguments are the collective, and then `METHOD:BYTES` for each call. Every method is set up and
//! printed whether or not it is called, so a run without calls shows the messages to subtract.

use khumbu_collectives::{Collective, Runner};
use khumbu_comm::{Error, Sum, mpi};

fn main() -> Result<(), Error> {
    let mut arguments = std::env::args().skip(1);
    let collective: Collective = arguments.next().unwrap().parse().unwrap();
    mpi::launch(|comm| {
        let mut runners = Runner::all(&comm, collective)?;
        if comm.rank() == 0 {
            println!("{}", runners.iter().map(Runner::name).collect::<Vec<_>>().join(" "));
        }
        for call in arguments {
            let (method, bytes) = call.split_once(':').unwrap();
            let count = bytes.parse::<usize>().unwrap() / size_of::<f64>();
            let [input, mut output] =
                collective.lengths(comm.size(), count, comm.rank() == 0).map(|length| vec![1.0f64; length]);
            let runner = runners.iter_mut().find(|runner| runner.name() == method).unwrap();
            runner.run(&input, &mut output, &Sum, 0)?;
        }
        Ok::<_, Error>(())
    })
}
