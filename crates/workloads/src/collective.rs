//! One collective on doubles, as a program whose only decision is the method.

use khumbu::collectives::Collective;
use khumbu::comm::Sum;
use khumbu::{CollectiveOp, Comm, Error, Program};

/// Whole numbers, so that sums are exact in any order.
fn value(rank: usize, index: usize) -> f64 {
    (rank * 1009 + index % 100_003) as f64
}

/// Collective: a step that is one call on blocks of `count`, with root 0. The choice has the
/// collective's name. Every result is verified against a formula.
///
/// # Errors
/// If there is too little memory, or communication fails.
pub fn program(comm: &Comm, collective: Collective, count: usize) -> Result<Program, Error> {
    let (name, rank, ranks) = (collective.to_string(), comm.rank(), comm.size());
    let mut step = Program::new(&name, comm);
    let lengths = collective.lengths(ranks, count, rank == 0);
    // Tuning keeps two more copies of the output, and an algorithm may need one.
    if !comm.all(Vec::<f64>::new().try_reserve_exact(lengths[0] + 4 * lengths[1]).is_ok())? {
        return Err(Error::Input(format!("there is too little memory for {name} on blocks of {} bytes", 8 * count)));
    }
    let [input, output] = lengths.map(|length| (0..length).map(|index| value(rank, index)).collect());
    let (input, output) = (step.host_buffer("input", input), step.host_buffer("output", output));
    if collective != Collective::Bcast {
        step.rewritten_output(output);
    }
    let expected = move |index: usize| match collective {
        Collective::Allgather => value(index / count, index % count),
        Collective::Alltoall => value(index / count, rank * count + index % count),
        Collective::Bcast => value(0, index),
        _ => (0..ranks).map(|rank| value(rank, index)).sum(),
    };
    step.verify(move |buffers| {
        let wrong = buffers.get(output).iter().enumerate().find(|&(index, &value)| value != expected(index));
        wrong.map_or(Ok(()), |(index, value)| {
            Err(format!("element {index} is {value}, and should be {}", expected(index)))
        })
    });
    CollectiveOp::new(collective, input, output, Sum).blocking().add_to(&mut step, &name)?;
    Ok(step)
}
