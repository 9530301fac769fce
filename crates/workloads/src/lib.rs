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

/// Asks for huge pages for the room in a vector that is still empty, where Linux has them. That spares a sweep through
/// a large array most of its address translations.
fn ask_for_huge_pages<T>(room: &mut Vec<T>) {
    #[cfg(target_os = "linux")]
    {
        const PAGE: usize = 2 << 20;
        let skipped = room.as_ptr().addr().wrapping_neg() % PAGE;
        let bytes = (room.capacity() * size_of::<T>()).saturating_sub(skipped) / PAGE * PAGE;
        // SAFETY: the advice changes no contents, and covers only this allocation.
        unsafe { libc::madvise(room.as_mut_ptr().wrapping_byte_add(skipped).cast(), bytes, libc::MADV_HUGEPAGE) };
    }
}
