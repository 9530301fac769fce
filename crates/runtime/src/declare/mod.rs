//! Declaring a program: its buffers, its ops, and what each op touches.

pub mod foreign;
pub(crate) mod op;
pub(crate) mod program;
pub(crate) mod staging;
