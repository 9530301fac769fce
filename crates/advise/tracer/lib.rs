//! The library that `khumbu advise` preloads into a program, to record its MPI calls.
//!
//! It uses no `mpi.h` and no other crate. Arguments pass through it as machine words, so one build serves Open MPI
//! and MPICH. Whatever goes wrong in here ends the tracing, and leaves the program running.

mod ending;
#[allow(dead_code, reason = "the analysis uses the rest")]
#[path = "../src/format.rs"]
mod format;
mod functions;
mod intercept;
mod memory;
mod messages;
mod mpi;
mod polls;
mod probe;
mod python;
mod recorder;
mod sampler;
mod sites;
mod system;

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = ending::at_exit;
