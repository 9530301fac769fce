//! Declaring a program: its buffers, its ops, and what each op touches.

pub(crate) mod builder;
pub(crate) mod loops;
pub(crate) mod program;
pub(crate) mod ranks;
mod replay;
pub(crate) mod staging;
