//! The queue of a program that `khumbu translate` has written. The C library exports it.
//!
//! A *nest* is a loop nest whose outer loop can be run in pieces. Each iteration of that loop is a *row*. Rows of one
//! nest keep their order unless their addresses show that it does not matter, so sums and sweeps keep their bits. All
//! reasoning is about addresses, so it holds under whatever names and shapes the program gives to its memory.
//!
//! | job | where |
//! | --- | --- |
//! | the functions that translated code calls | `calls` |
//! | when to defer a nest, and when to run the queue | `process` |
//! | whether nests may stay queued over a message | `stalls` |
//! | whether OpenMP has threads | `openmp` |
//! | a nest's arguments, and the call of its body | `frame` |
//! | which bytes a row touches, and which rows conflict | `band` |
//! | the order in which pieces run | `schedule` |
//! | the size of a tile, saved winners and the verdict | `tuning` |
//!
//! It all runs in the program's floating-point mode, where any operation may trap, so it computes only with integers.

mod band;
mod calls;
mod frame;
mod openmp;
mod process;
mod schedule;
mod stalls;
mod tuning;

/// Tells the user something, on one rank of a job.
fn say(text: std::fmt::Arguments) {
    use std::io::Write;
    let rank = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"].into_iter().find_map(std::env::var_os);
    if rank.is_none_or(|rank| rank == "0") {
        drop(std::io::stderr().write_all(format!("khumbu: {text}\n").as_bytes()));
    }
}
