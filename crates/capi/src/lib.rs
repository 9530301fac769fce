//! The C interface. `include/khumbu.h` is generated from it, with its comments.
//!
//! Every function trusts its pointers to be null or what the header says, for as long as it says.
#![expect(non_camel_case_types, reason = "the names are C's")]
#![expect(clippy::missing_safety_doc, reason = "all functions have the one contract above")]

mod ahead;
mod boundary;
mod buffers;
mod declare;
mod loops;
mod ranks;
mod requests;
mod run;

// Translated Fortran calls its functions, which are not for C.
use khumbu_queue as _;

pub use ahead::*;
pub use boundary::*;
pub use buffers::*;
pub use declare::*;
pub use loops::*;
pub use ranks::*;
pub use requests::*;
pub use run::*;
