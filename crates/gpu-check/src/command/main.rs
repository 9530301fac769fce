//! The parts of the GPU bundle that are written in Rust: `gpu-check PART [--small]`.

mod bench;
mod by_hand;
mod priorities;
mod removed_sync;

use khumbu::cuda::Gpu;
use khumbu::{Comm, Error};
use khumbu_gpu_check::{conformance, replay, results, table};
use khumbu_workloads::spmv::Matrix;

fn workloads(small: bool) -> Result<(), Error> {
    for &ranks in if small { &[1, 2][..] } else { &[1, 2, 3, 4, 8] } {
        results::halo(true, ranks)?;
        results::spmv(true, ranks, &Matrix::band(if small { 1001 } else { 20_011 }, 2))?;
        println!("both workloads give the plain results on {ranks} ranks");
    }
    Ok(())
}

fn graphs(comm: &Comm, programs: u64) -> Result<(), Error> {
    let replayed = replay::run(comm, programs)?;
    assert!(replayed > 0, "no schedule replayed");
    println!("{replayed} schedules that replay give the declared order's bits");
    Ok(())
}

fn run(comm: &Comm, part: &str, small: bool) -> Result<(), Error> {
    let gpu = Gpu::open(comm)?;
    let programs = if small { 12 } else { 60 };
    match part {
        "gpu" => {
            gpu.module(conformance::SOURCE)?;
            println!("GPU: {}", gpu.name());
            gpu.versions().for_each(|(name, version)| println!("{name}: {version}"));
            Ok(())
        }
        "conformance" => conformance::run(true, programs),
        "ahead" => conformance::run_ahead(true, programs),
        "graphs" => graphs(comm, programs),
        "workloads" => workloads(small),
        "removed-sync" => removed_sync::check(comm, &gpu),
        "priorities" => priorities::check(comm, &gpu, small),
        "bandwidth" => bench::bandwidth(comm, &gpu, small),
        "cusparse" => bench::cusparse(comm, &gpu, small),
        "executor" => bench::executor(comm, &gpu, small),
        "table" => table::print(&gpu),
        _ => Err(Error::Input(format!("there is no part {part:?}; the bundle's `run` calls this program"))),
    }
}

fn main() -> std::process::ExitCode {
    let (part, small) = (std::env::args().nth(1).unwrap_or_default(), std::env::args().any(|word| word == "--small"));
    let outcome = khumbu::launch(1, |comm| run(&comm, &part, small));
    u8::from(outcome.inspect_err(|error| eprintln!("error: {error}")).is_err()).into()
}
