//! The programs that the `khumbu` command tunes. They use only the public API of [`khumbu`].

pub mod collective;
pub mod halo;
pub mod spmv;
mod threading;
