//! Every method against a plain reference, on thread ranks and under MPI. The library's own call
//! is one of the methods, so they all agree with it too.

use khumbu_collectives::{Collective, Persistent, Runner};
use khumbu_comm::{Comm, Error, Operator, Sum};

fn input(rank: usize, length: usize) -> Vec<u64> {
    (0..length).map(|index| (rank * 1_000_003 + index * 7 + 1) as u64).collect()
}

fn expected(comm: &Comm, collective: Collective, count: usize, root: usize, operator: &impl Operator<u64>) -> Vec<u64> {
    let (ranks, rank) = (0..comm.size(), comm.rank());
    let combine = |a: Vec<u64>, b: Vec<u64>| a.into_iter().zip(b).map(|(a, b)| operator.apply(a, b)).collect();
    match collective {
        Collective::Allgather => ranks.flat_map(|from| input(from, count)).collect(),
        Collective::Alltoall => {
            ranks.flat_map(|from| input(from, (rank + 1) * count).split_off(rank * count)).collect()
        }
        Collective::Bcast => input(root, count),
        Collective::Allreduce | Collective::Reduce if collective == Collective::Allreduce || rank == root => {
            ranks.map(|from| input(from, count)).reduce(combine).unwrap()
        }
        _ => Vec::new(),
    }
}

fn compare(
    comm: &Comm,
    collective: Collective,
    runner: &mut Runner,
    count: usize,
    root: usize,
    operator: impl Operator<u64> + Clone,
) -> Result<(), Error> {
    let [own, mut output] =
        collective.lengths(comm.size(), count, comm.rank() == root).map(|length| input(comm.rank(), length));
    runner.run(&own, &mut output, &operator, root)?;
    assert!(
        output == expected(comm, collective, count, root, &operator),
        "{collective} by {} of {count} to root {root} on {comm:?}",
        runner.name()
    );
    Ok(())
}

/// Returns the names of the methods.
pub fn all(comm: &Comm) -> Result<Vec<String>, Error> {
    // Associative, and not commutative.
    let last_odd = |a: u64, b: u64| if b.is_multiple_of(2) { a } else { b };
    let mut names = Vec::new();
    for &collective in Collective::ALL {
        let rooted = matches!(collective, Collective::Bcast | Collective::Reduce);
        for mut runner in Runner::all(comm, collective)? {
            for (count, root) in [0, 1, 7, 20_001]
                .into_iter()
                .flat_map(|count| (0..if rooted { comm.size() } else { 1 }).map(move |root| (count, root)))
            {
                compare(comm, collective, &mut runner, count, root, Sum)?;
                let ordered = compare(comm, collective, &mut runner, count, root, last_odd);
                assert_eq!(ordered.is_ok(), runner.keeps_order());
            }
            names.push(runner.name().to_owned());
            if runner.is_plan() {
                let mut posted = Persistent::new(runner, 7, Sum, 0)?;
                for polls in [0, 3] {
                    posted.post(|own, output| {
                        [own, output]
                            .into_iter()
                            .for_each(|buffer| buffer.copy_from_slice(&input(comm.rank(), buffer.len())))
                    })?;
                    comm.barrier()?;
                    (0..polls).try_for_each(|_| posted.progress().map(drop))?;
                    assert_eq!(posted.wait()?, expected(comm, collective, 7, 0, &Sum));
                }
            }
        }
    }
    Ok(names)
}
