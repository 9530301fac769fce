//! What the C and Python interfaces share: a program that is declared by calls and text, and then
//! tuned and run through one handle.

mod array;
mod clauses;
mod loops;
mod session;

pub use array::{Array, Element};
pub use clauses::{Clauses, Reach};
pub use khumbu::Options as Settings;
pub use khumbu_runtime::foreign::LoopCallback;
pub use khumbu_runtime::foreign::{
    Callback, address, end_step, hand_over, hand_over_raw, step_number, stream_index, threads,
};
pub use khumbu_runtime::{Coordinator, DefaultFloats, Number, are_traps_masked};
pub use loops::{LoopClauses, LoopReach, Window};
pub use session::Session;
