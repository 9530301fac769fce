//! What every device must pass. Each function runs on the host device, or with `cuda` on a GPU, and
//! panics or returns an error if it fails.

pub mod conformance;
pub mod replay;
pub mod results;
pub mod table;

use khumbu::cuda::Gpu;
use khumbu::graph::{Process, Schedule, Space};
use khumbu::{Comm, Error, Step};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

fn open(comm: &Comm, cuda: bool) -> Result<Option<Gpu>, Error> {
    cuda.then(|| Gpu::open(comm)).transpose()
}

/// Random schedules of a step, on one to three streams of any priorities.
pub fn schedules(step: &Step, seed: u64, count: usize) -> Vec<Schedule> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let space = |streams| Space::new(step.graph(), streams).expect("few streams").with_priorities(true);
    (0..count).map(|turn| space(3 - turn % 3).sample(&mut |count| rng.random_range(0..count))).collect()
}
