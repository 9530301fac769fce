//! Buffers: their handles, their regions, the memory behind them, and views into it.

pub(crate) mod buffer;
pub(crate) mod element;
pub(crate) mod elements;
pub(crate) mod free;
pub(crate) mod indexing;
pub(crate) mod number;
pub(crate) mod patch;
pub(crate) mod shelf;
pub(crate) mod snapshot;
pub(crate) mod storage;
pub(crate) mod strides;
pub(crate) mod swaps;
pub(crate) mod view;
mod words;
