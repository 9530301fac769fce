//! Measures how much of an exchange the transport can carry while the ranks compute.
//!
//! It runs inside `MPI_Init`, between pairs of ranks. Neither has posted a receive of the program's yet, and messages
//! do not overtake each other, so the program never sees the probe's.

use crate::mpi::{Mpi, out};
use crate::recorder::Notes;
use crate::system::now;

const SIZES: [usize; 7] = [64, 1 << 10, 8 << 10, 32 << 10, 128 << 10, 512 << 10, 2 << 20];
/// No larger size is tried once an exchange takes so many nanoseconds, which keeps the probe short.
const LONG: i64 = 200_000;
const REPEATS: usize = 5;
/// How often the requests are tested during the computing, as a program that overlaps would do.
const POLLS: i64 = 4;
const TAG: usize = 0;

/// The ranks to probe with: a neighbour, which likely shares the node, and a far one, which likely does not.
pub fn partners(rank: usize, ranks: usize) -> Vec<usize> {
    let half = ranks / 2;
    let far = if rank < half { rank + half } else { rank - half };
    let mut partners = vec![rank ^ 1];
    partners.extend((rank < 2 * half && far != rank ^ 1).then_some(far));
    partners.retain(|&partner| partner < ranks);
    partners
}

struct Pair<'a> {
    mpi: &'a Mpi,
    partner: usize,
    sent: Vec<i64>,
    received: Vec<i64>,
}

impl Pair<'_> {
    /// Exchanges `bytes` that hold `value`, and computes for `pause` meanwhile. Returns the time that MPI took.
    fn exchange(&mut self, bytes: usize, value: i64, pause: i64) -> i64 {
        let Self { mpi, partner, .. } = *self;
        let abi = &mpi.abi;
        self.sent.clear();
        self.sent.resize(bytes / size_of::<i64>(), value);
        self.received.resize(self.received.len().max(self.sent.len()), 0);
        let (mut handles, mut flag, mut paused) = ([0usize; 2], 0, 0);
        let requests = out(&mut handles);
        let start = now();
        // SAFETY: MPI is running. Both buffers have `bytes`, and are not touched until both requests are complete.
        unsafe {
            mpi.irecv.call(&[out(&mut self.received[..]), bytes, abi.byte, partner, TAG, abi.world, requests]);
            let second = requests + abi.handle_bytes;
            mpi.isend.call(&[out(&mut self.sent[..]), bytes, abi.byte, partner, TAG, abi.world, second]);
            for _ in 0..if pause > 0 { POLLS } else { 0 } {
                let from = now();
                while now() < from + pause / POLLS {}
                paused += now() - from;
                mpi.testall.call(&[2, requests, out(&mut flag), abi.status_ignore]);
            }
            mpi.waitall.call(&[2, requests, abi.status_ignore]);
        }
        now() - start - paused
    }

    /// The mean of the two ranks' medians, which both get.
    fn time(&mut self, bytes: usize, pause: i64) -> i64 {
        let mut times = [0; REPEATS].map(|_| self.exchange(bytes, 0, pause));
        times.sort_unstable();
        self.exchange(size_of::<i64>(), times[REPEATS / 2], 0);
        times[REPEATS / 2].midpoint(self.received[0])
    }
}

/// The partner must do the same.
pub fn run(mpi: &Mpi, partner: usize, notes: &mut Notes) {
    let mut pair = Pair { mpi, partner, sent: Vec::new(), received: Vec::new() };
    for bytes in SIZES {
        let plain = pair.time(bytes, 0);
        let busy = pair.time(bytes, 2 * plain);
        notes.add(format_args!("probe {partner} {bytes} {plain} {busy}"));
        if plain > LONG {
            break;
        }
    }
}
