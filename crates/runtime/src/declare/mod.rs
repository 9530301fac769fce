//! Declaring a program: its buffers, its ops, and what each op touches.

pub(crate) mod builder;
pub mod foreign;
pub(crate) mod loops;
pub(crate) mod op;
pub(crate) mod program;
pub(crate) mod ranks;
mod replay;
pub(crate) mod staging;
