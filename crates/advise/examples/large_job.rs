//! Writes the SIMULATED traces of 256 ranks that make a million calls each, for `scripts/bench advise`.

#[path = "../tests/job/mod.rs"]
mod job;

fn main() {
    const CALLS_PER_STEP: usize = 5;
    let folder = std::env::args_os().nth(1).expect("the argument is a folder");
    let job = job::Job { ranks: 256, steps: 1_000_000 / CALLS_PER_STEP, sum_every: 10, ..Default::default() };
    job::Job { skew: (1_000_000, 1e-7), ..job }.write(folder.as_ref());
}
