//! The programs that the `khumbu` command tunes. They use only the public API of [`khumbu`].
//!
//! This crate is a part of the command, and is not meant to be used on its own.

pub mod collective;
pub mod halo;
pub mod spmv;
mod threading;

fn program(name: &str, comm: &khumbu::Comm, gpu: Option<&khumbu::cuda::Gpu>) -> khumbu::Program {
    gpu.map_or_else(|| khumbu::Program::new(name, comm), |gpu| khumbu::Program::on_gpu(name, comm, gpu))
}

/// Collective: compiles kernels, and fails on all ranks if it does on any.
fn compile(comm: &khumbu::Comm, gpu: &khumbu::cuda::Gpu, source: &str) -> Result<khumbu::cuda::Module, khumbu::Error> {
    let module = gpu.module(source);
    let (_, first) = comm.max_with_rank(u8::from(module.is_err()))?;
    match comm.broadcastv(module.as_ref().err().map(ToString::to_string).unwrap_or_default().as_bytes(), first)? {
        cause if cause.is_empty() => module,
        cause => Err(khumbu::Error::Input(format!("on rank {first}, {}", String::from_utf8_lossy(&cause)))),
    }
}
