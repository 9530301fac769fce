//! Typed collectives and sorting on MPI. Run it through `scripts/bench comm`.

use std::cell::RefCell;
use std::path::Path;
use std::time::Duration;

use khumbu::Comm;
use khumbu::collectives::{Dispatcher, Table};
use khumbu::comm::{Error, Max, Sum, mpi};
use khumbu_benchmarks::{conclude, geometric_mean, interleave, peer, ratio, row, time};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

type Call = fn(&Comm, &[f64], &mut [f64], usize) -> Result<(), Error>;

/// In the order of the cases in peer.cpp. Each gets buffers of a block for each rank, and the block's length.
const COLLECTIVES: [(&str, Call); 9] = [
    ("broadcast", |comm, _, to, n| comm.broadcast(&mut to[..n], 0)),
    ("gather", |comm, from, to, n| comm.gather_into(&from[..n], to, 0)),
    ("scatter", |comm, from, to, n| comm.scatter_into(from, &mut to[..n], 0)),
    ("allgather", |comm, from, to, n| comm.allgather_into(&from[..n], to)),
    ("alltoall", |comm, from, to, _| comm.alltoall_into(from, to)),
    ("reduce", |comm, from, to, n| comm.reduce_into(&from[..n], &mut to[..n], Sum, 0)),
    ("allreduce", |comm, from, to, n| comm.allreduce_into(&from[..n], &mut to[..n], Sum)),
    ("scan", |comm, from, to, n| comm.scan_into(&from[..n], &mut to[..n], Sum)),
    ("exscan", |comm, from, to, n| comm.exscan_into(&from[..n], &mut to[..n], Sum)),
];

/// The slowest rank's seconds for `work`, from a barrier.
fn slowest(comm: &Comm, work: impl FnMut()) -> f64 {
    comm.barrier().unwrap();
    comm.allreduce(time(1, work), Max).unwrap()
}

fn compare(comm: &Comm, case: &str, [ours, theirs]: [Vec<f64>; 2], peer: &str) -> f64 {
    if comm.rank() == 0 { row(case, &ours, &[(peer, &theirs)]) } else { ratio(&ours, &theirs) }
}

const PAGE: usize = 4096;

/// All but a page's worth of `padded`, starting on a page as a sweep's buffers do.
fn on_a_page(padded: &mut [f64]) -> &mut [f64] {
    let (skip, length) = (padded.as_ptr().align_offset(PAGE), padded.len() - PAGE / 8);
    &mut padded[skip..][..length]
}

/// Times `ours` against the collective of that name called from C, on blocks of `bytes`.
fn against_c(comm: &Comm, name: &str, bytes: usize, mut ours: impl FnMut(&[f64], &mut [f64], usize)) -> [Vec<f64>; 2] {
    // SAFETY: this is the type in peer.cpp.
    let direct: unsafe extern "C" fn(i32, *const f64, *mut f64, i32, usize) = unsafe { peer("collective") };
    let which = COLLECTIVES.iter().position(|collective| collective.0 == name).unwrap();
    let (count, repeats) = (bytes / 8, ((4 << 20) / bytes).clamp(4, 1000));
    let [mut send, mut receive] = [(); 2].map(|()| vec![1.0; count * comm.size() + PAGE / 8]);
    let (send, receive) = (&*on_a_page(&mut send), RefCell::new(on_a_page(&mut receive)));
    // SAFETY: both buffers have a block for each rank.
    let from_c =
        |to: &mut [f64]| unsafe { direct(which as i32, send.as_ptr(), to.as_mut_ptr(), count as i32, repeats) };
    let each = |work: &mut dyn FnMut(&mut [f64])| slowest(comm, || work(&mut receive.borrow_mut())) / repeats as f64;
    interleave(
        101,
        Duration::ZERO,
        [&mut || each(&mut |receive| (0..repeats).for_each(|_| ours(send, receive, count))), &mut || {
            each(&mut |receive| from_c(receive))
        }],
    )
}

fn wrapper(comm: &Comm) -> f64 {
    let case = |((name, call), bytes): ((&str, Call), usize)| {
        let times = against_c(comm, name, bytes, |from, to, count| call(comm, from, to, count).unwrap());
        compare(comm, &format!("{name}, {bytes} B"), times, "C")
    };
    COLLECTIVES
        .into_iter()
        .flat_map(|collective| [8, 8 << 10, 1 << 20].map(|bytes| (collective, bytes)))
        .map(case)
        .fold(f64::INFINITY, f64::min)
}

/// Dispatch by the tables in `sweeps`: the worst and the mean ratio over every power of two of bytes.
fn tuned(comm: &Comm, sweeps: &str) -> Result<[f64; 2], Error> {
    type Call = fn(&mut Dispatcher, &[f64], &mut [f64], usize) -> Result<(), Error>;
    let calls: [(&str, Call); 3] = [
        ("allgather", |tuned, from, to, n| tuned.allgather(&from[..n], to)),
        ("alltoall", |tuned, from, to, _| tuned.alltoall(from, to)),
        ("allreduce", |tuned, from, to, n| tuned.allreduce(&from[..n], &mut to[..n], Sum)),
    ];
    let mut ratios = Vec::new();
    for (name, call) in calls {
        let table = Table::read(&Path::new(sweeps).join(name))?;
        let mut tuned = Dispatcher::new(comm, std::slice::from_ref(&table))?;
        for bytes in (3..=22).map(|bit| 1 << bit) {
            let times = against_c(comm, name, bytes, |from, to, count| call(&mut tuned, from, to, count).unwrap());
            ratios.push(compare(
                comm,
                &format!("{name}, {bytes} B, {}", tuned.method(table.collective, bytes)),
                times,
                "C",
            ));
        }
    }
    Ok([ratios.iter().copied().fold(f64::INFINITY, f64::min), geometric_mean(&ratios)])
}

fn sort(comm: &Comm) -> f64 {
    // SAFETY: this is the type in peer.cpp.
    let std_sort: unsafe extern "C" fn(*mut u64, usize) = unsafe { peer("sort") };
    let mut rng = SmallRng::seed_from_u64(comm.rank() as u64);
    let keys: Vec<u64> = (0..10_000_000).map(|_| rng.random()).collect();
    let mut ours = || {
        let mut data = keys.clone();
        let seconds = slowest(comm, || comm.sort_by(&mut data, Ord::cmp).unwrap());
        assert!(comm.is_sorted_by(&data, Ord::cmp).unwrap());
        seconds
    };
    let mut alone = || {
        let mut data = if comm.rank() == 0 { keys.clone() } else { Vec::new() };
        // SAFETY: the length is the array's.
        slowest(comm, || unsafe { std_sort(data.as_mut_ptr(), data.len()) })
    };
    compare(comm, "sort, 10 million a rank", interleave(9, Duration::ZERO, [&mut ours, &mut alone]), "std::sort")
}

fn main() -> Result<(), Error> {
    mpi::launch(|comm| {
        let [worst, mean] = tuned(&comm, &std::env::args().nth(1).expect("run this through scripts/bench"))?;
        let ratios = [("tuned_worst", worst), ("tuned_mean", mean), ("wrapper", wrapper(&comm)), ("sort", sort(&comm))];
        if comm.rank() == 0 {
            conclude(ratios);
        }
        Ok::<_, Error>(())
    })
}
