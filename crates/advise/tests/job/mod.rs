//! Writes the traces of a SIMULATED job: a ring of ranks, each on its own host, that exchange with both neighbours.

use std::fs::{self, File};
use std::path::Path;

use khumbu_advise::format::{Part, Record, Ring, Role, rank_file};

const FUNCTIONS: [&str; 4] = ["Irecv", "Isend", "Waitall", "Allreduce"];
const LATENCY: i64 = 100_000;

/// Times are in nanoseconds.
pub struct Job {
    pub ranks: usize,
    pub steps: usize,
    /// The work after each exchange of a step.
    pub stages: Vec<i64>,
    /// What rank 0 works more in each stage.
    pub imbalance: i64,
    pub sum_every: usize,
    /// The probe's time for an exchange, and how much of that needs the core.
    pub probe: [i64; 2],
    /// How far each host's clock is ahead of the one before, and how much faster it runs.
    pub skew: (i64, f64),
    /// The share of the time in which a rank waits for a core.
    pub preempted: f64,
    pub file_limit: usize,
}

impl Default for Job {
    fn default() -> Self {
        let (probe, skew, file_limit) = ([LATENCY, 0], (0, 0.0), usize::MAX);
        Self {
            ranks: 4,
            steps: 200,
            stages: vec![400_000],
            imbalance: 0,
            sum_every: usize::MAX,
            probe,
            skew,
            preempted: 0.0,
            file_limit,
        }
    }
}

impl Job {
    fn ring(&self, folder: &Path, rank: usize) -> Ring {
        let ([plain, busy], next) = (self.probe, (rank + 1) % self.ranks);
        let sites = FUNCTIONS.map(|function| format!("site {function} 1\n")).concat();
        let notes = format!(
            "id one\njob {} 0 host{rank}\nprobe {next} 8 {} {}\n{sites}finished\n",
            self.ranks,
            plain / 2,
            busy / 2
        );
        fs::write(rank_file(folder, rank, "notes"), notes).unwrap();
        Ring::new(File::create(rank_file(folder, rank, "calls")).unwrap(), self.ranks, self.file_limit)
    }

    pub fn write(&self, folder: &Path) {
        let (folder, ranks) = (folder.join("ranks"), self.ranks);
        fs::create_dir_all(&folder).unwrap();
        let mut rings: Vec<Ring> = (0..ranks).map(|rank| self.ring(&folder, rank)).collect();
        let clock = |rank: usize, time: i64| time + rank as i64 * (self.skew.0 + (time as f64 * self.skew.1) as i64);
        let mut times = vec![1_000_000; ranks];
        for (exchange, work) in self.stages.iter().cycle().take(self.steps * self.stages.len()).enumerate() {
            let id = |from: usize, way: usize| ((exchange * ranks + from) * 3 + way) as u64;
            let posts = times.clone();
            let part = |rank, role, site, id, peer: usize, posted| {
                let (peer, posted) = (peer as u32, clock(rank, posted));
                Part { role, begins: false, ends: true, strided: false, site, peer, id, bytes: 8, posted }
            };
            let call = |rank, site, start, end| Record::Call {
                site,
                thread: 1,
                start: clock(rank, start),
                end: clock(rank, end),
            };
            for (rank, ring) in rings.iter_mut().enumerate() {
                let (post, peers) = (posts[rank], [(rank + 1) % ranks, (rank + ranks - 1) % ranks]);
                let end = peers.iter().map(|&peer| posts[peer] + LATENCY).fold(post + 1, i64::max);
                for (way, peer) in peers.into_iter().enumerate() {
                    ring.push(call(rank, 0, post, post));
                    ring.push(Record::Part(Part {
                        begins: true,
                        ends: false,
                        ..part(rank, Role::Sends, 1, id(rank, way), peer, post)
                    }));
                    ring.push(call(rank, 1, post, post));
                }
                for (way, peer) in peers.into_iter().enumerate() {
                    ring.push(Record::Part(part(rank, Role::Receives, 0, id(peer, 1 - way), peer, post)));
                }
                ring.push(call(rank, 2, post, end));
                ring.push(Record::Preempted { time: clock(rank, end), total: (self.preempted * end as f64) as i64 });
                times[rank] = end + work + if rank == 0 { self.imbalance } else { 0 };
                if ring.is_due() {
                    ring.flush().unwrap();
                }
            }
            if (exchange + 1) % self.sum_every == 0 {
                let end = times.iter().max().unwrap() + LATENCY;
                for (rank, ring) in rings.iter_mut().enumerate() {
                    ring.push(Record::Part(part(rank, Role::Joins, 3, id(0, 2), ranks, times[rank])));
                    ring.push(call(rank, 3, times[rank], end));
                }
                times.fill(end);
            }
        }
        rings.iter_mut().for_each(|ring| ring.flush().unwrap());
    }
}
