//! The code of an op, and what that code can reach while it runs.

pub(crate) mod addresses;
pub(crate) mod bindings;
pub(crate) mod code;
pub(crate) mod context;
pub(crate) mod cuda;
pub(crate) mod grant;
pub(crate) mod host;
pub(crate) mod looped;
pub(crate) mod messages;
pub(crate) mod op;
pub(crate) mod running;
pub(crate) mod stream;
