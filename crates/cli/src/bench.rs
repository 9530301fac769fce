//! `khumbu bench`: network benchmarks, as CSV.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use khumbu::comm::{Hybrid, Max, Min, Sum};
use khumbu::{Comm, Error};
use procfs_core::{FromRead, Meminfo};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::output::Output;
use crate::ranks;

const GIB: f64 = (1u64 << 30) as f64;
/// A size is repeated for about this many seconds, and between these counts of times.
const TIME: f64 = 0.02;
const REPEATS: (usize, usize) = (3, 1000);

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// All-to-all over each number of nodes, ranks a node and message size
    Alltoall,
    /// Ping-pong between rank 0 and its nearest and farthest peers
    P2p,
    /// The distributed sorts, on random 64-bit keys
    Sort,
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// What to measure
    kind: Kind,
    /// The CSV file to write [default: stdout]
    file: Option<PathBuf>,
    /// The memory to use on each node [default: an eighth of what is free, at most 1]
    #[arg(short, long, value_name = "GIB_PER_NODE", value_parser = gibibytes)]
    memory: Option<f64>,
    /// Run this many ranks, as threads [default: 2, or the launcher's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    ranks: Option<u16>,
    /// Treat each N consecutive ranks as a node
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    ranks_per_node: Option<u32>,
}

fn gibibytes(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|gib: &f64| gib.is_finite() && *gib > 0.0)
        .ok_or_else(|| "give a positive number of GiB, such as 0.5".into())
}

fn free_bytes() -> Option<f64> {
    Some(Meminfo::from_file("/proc/meminfo").ok()?.mem_available? as f64)
}

/// The least, the mean and the most, over the ranks, of each one's mean microseconds in `work`.
/// `before` is not timed. The first call warms up, and the second sets the number of repeats.
fn time<S>(
    comm: &Comm,
    state: &mut S,
    before: impl Fn(&mut S),
    work: impl Fn(&mut S) -> Result<(), khumbu::comm::Error>,
) -> Result<[f64; 3], Error> {
    let mut once = || {
        before(state);
        comm.barrier()?;
        let start = Instant::now();
        work(state).map(|()| start.elapsed().as_secs_f64())
    };
    once()?;
    let repeats = ((TIME / comm.allreduce(once()?, Max)?) as usize).clamp(REPEATS.0, REPEATS.1);
    let own = 1e6 * (0..repeats).map(|_| once()).sum::<Result<f64, _>>()? / repeats as f64;
    Ok([comm.allreduce(own, Min)?, comm.allreduce(own, Sum)? / comm.size() as f64, comm.allreduce(own, Max)?])
}

/// 1, 2, 4 and so on, up to `most`.
fn doubling(most: usize) -> impl Iterator<Item = usize> + Clone {
    (0..usize::BITS).map(|bit| 1 << bit).take_while(move |&size| size <= most)
}

struct Sweep<'a> {
    comm: &'a Comm,
    hybrid: Hybrid,
    per_node: usize,
    /// The bytes that a node may use.
    budget: usize,
    row: &'a mut dyn FnMut(String),
}

impl Sweep<'_> {
    fn alltoall(&mut self) -> Result<(), Error> {
        (self.row)("p,nnodes,q,m,n,min,avg,max".into());
        let counts = |all: usize| doubling(all).chain((!all.is_power_of_two()).then_some(all));
        let per_node = self.per_node;
        for (nodes, q) in counts(self.hybrid.node_count()).flat_map(|nodes| counts(per_node).map(move |q| (nodes, q))) {
            if let Some(comm) = self.hybrid.subset(nodes, q)? {
                let p = comm.size();
                for m in doubling(self.budget / (2 * p * q)) {
                    let mut buffers = [1u8, 2].map(|byte| vec![byte; m * p]);
                    let [min, avg, max] =
                        time(&comm, &mut buffers, |_| (), |[send, receive]| comm.alltoall_into(send, receive))?;
                    (self.row)(format!("{p},{nodes},{q},{m},{},{min:.3},{avg:.3},{max:.3}", m * p * p));
                }
            }
            self.comm.barrier()?;
        }
        Ok(())
    }

    fn p2p(&mut self) -> Result<(), Error> {
        const ROUND_TRIPS: usize = 4;
        (self.row)("peer,same_node,bytes,microseconds,gigabytes_per_second".into());
        for peer in std::collections::BTreeSet::from([1, self.comm.size() - 1]) {
            let inside = [0, peer].contains(&self.comm.rank());
            let pair = self.comm.split(inside.into(), 0)?;
            for bytes in doubling((self.budget / 2).min(1 << 26)).filter(|_| inside) {
                let turn = |data: &mut Vec<u8>, from: usize| {
                    if pair.rank() == from {
                        pair.send(data, 1 - from, 0)
                    } else {
                        pair.receive_into(data, from, 0).map(drop)
                    }
                };
                let [.., max] = time(
                    &pair,
                    &mut vec![1u8; bytes],
                    |_| (),
                    |data| (0..2 * ROUND_TRIPS).try_for_each(|leg| turn(data, leg % 2)),
                )?;
                let one_way = max / (2 * ROUND_TRIPS) as f64;
                (self.row)(format!(
                    "{peer},{},{bytes},{one_way:.3},{:.6}",
                    self.hybrid.nodes()[peer] == 0,
                    bytes as f64 / one_way / 1e3
                ));
            }
            self.comm.barrier()?;
        }
        Ok(())
    }

    fn sort(&mut self) -> Result<(), Error> {
        /// The copies of its part that a rank may hold at once.
        const COPIES: usize = 8;
        (self.row)("p,algorithm,keys_per_rank,min,avg,max".into());
        let (comm, mut rng) = (self.comm, SmallRng::seed_from_u64(self.comm.rank() as u64));
        for count in doubling((self.budget / (8 * COPIES * self.per_node)).min(1 << 22)).step_by(2) {
            let keys: Vec<u64> = (0..count).map(|_| rng.random()).collect();
            for algorithm in ["sample", "stable", "bitonic"] {
                let (mut data, sort) = (keys.clone(), |data: &mut Vec<u64>| match algorithm {
                    "sample" => comm.sort_by(data, Ord::cmp),
                    "stable" => comm.stable_sort_by(data, Ord::cmp),
                    _ => comm.bitonic_sort_by(data, Ord::cmp),
                });
                let [min, avg, max] = time(comm, &mut data, |data| data.copy_from_slice(&keys), sort)?;
                if !comm.is_sorted_by(&data, Ord::cmp)? {
                    return Err(Error::Failed(format!("the {algorithm} sort left {count} keys a rank unsorted")));
                }
                (self.row)(format!("{},{algorithm},{count},{min:.3},{avg:.3},{max:.3}", comm.size()));
            }
        }
        Ok(())
    }
}

fn sweep(comm: &Comm, arguments: &Arguments) -> Result<Output, Error> {
    let hybrid = arguments
        .ranks_per_node
        .map_or_else(|| Hybrid::new(comm), |size| Hybrid::with_nodes(comm, comm.rank() / size as usize))?;
    let per_node = hybrid
        .ranks_per_node()
        .map_err(|cause| Error::Input(format!("{cause}; the ranks lie like this:\n{hybrid}")))?;
    let free = comm.allreduce(free_bytes().unwrap_or(8.0 * GIB), Min)?;
    let budget = arguments.memory.map_or((free / 8.0).min(GIB), |gib| gib * GIB);
    let fault = match () {
        () if budget > free => {
            Some(format!("{:.1} GiB a node is asked for, but a node has only {:.1} free", budget / GIB, free / GIB))
        }
        () if budget < (64 * comm.size() * per_node) as f64 => {
            Some(format!("{budget:.0} bytes a node are too few for the smallest size; raise -m"))
        }
        () => (matches!(arguments.kind, Kind::P2p) && comm.size() < 2).then(|| "p2p needs at least two ranks".into()),
    };
    fault.map_or(Ok(()), |fault| Err(Error::Input(fault)))?;
    let create =
        |path: &PathBuf| File::create(path).map_err(|cause| format!("cannot write {}: {cause}", path.display()));
    let file = arguments.file.as_ref().filter(|_| comm.rank() == 0).map(create).transpose();
    if comm.any(file.is_err())? {
        return Err(Error::Failed(file.err().unwrap_or_default()));
    }
    let file = file.ok().flatten();

    // A file gets each row at once, so that a job that runs out of time keeps what it measured.
    let (mut text, mut written) = (String::new(), Ok(()));
    let mut row = |row: String| {
        if let (Some(mut file), Ok(())) = (file.as_ref(), &written) {
            written = writeln!(file, "{row}");
        }
        text += &(row + "\n");
    };
    let mut sweep = Sweep { comm, hybrid, per_node, budget: budget as usize, row: &mut row };
    match arguments.kind {
        Kind::Alltoall => sweep.alltoall(),
        Kind::P2p => sweep.p2p(),
        Kind::Sort => sweep.sort(),
    }?;
    written.map_err(|cause| Error::Failed(format!("cannot write the results: {cause}")))?;
    Ok(Output::new(if file.is_some() { String::new() } else { text.clone() }, serde_json::json!({"csv": text})))
}

pub(crate) fn main(arguments: &Arguments) -> Result<Output, Error> {
    ranks::on_ranks(arguments.ranks.map(usize::from), |_| Ok(()), |comm, ()| sweep(comm, arguments))
}
