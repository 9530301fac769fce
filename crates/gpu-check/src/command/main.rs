//! What the bundle runs on a GPU: `gpu-check check|bench [--small]`.

mod bench;
mod by_hand;

use khumbu::Error;
use khumbu::cuda::Gpu;
use khumbu_gpu_check::{conformance, results};
use khumbu_workloads::spmv::Matrix;

fn check(small: bool) -> Result<(), Error> {
    conformance::run(true, if small { 12 } else { 60 })?;
    println!("the device conforms");
    for &ranks in if small { &[1, 2][..] } else { &[1, 2, 3, 4, 8] } {
        results::halo(true, ranks)?;
        results::spmv(true, ranks, &Matrix::band(if small { 1001 } else { 20_011 }, 2))?;
        println!("both workloads give the plain results on {ranks} ranks");
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    let given = |word: &str| std::env::args().any(|other| other == word);
    // Holding the context spares each of the many short launches from making it again.
    let run = |comm| {
        println!("GPU: {}", Gpu::open(&comm).inspect(|gpu| std::mem::forget(gpu.clone()))?.name());
        if given("bench") { bench::run(&comm, given("--small")) } else { check(given("--small")) }
    };
    u8::from(khumbu::launch(1, run).inspect_err(|error| eprintln!("error: {error}")).is_err()).into()
}
