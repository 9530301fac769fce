//! A crate that breaks one promise of each kind with `--cfg new`, and makes some harmless changes too.
//! The lines that begin with `//:` are what rust_api.py must say, and all that it may.

//: gone: function planted::removed
#[cfg(not(new))]
pub fn removed() {}

//: changed: function planted::narrowed
pub fn narrowed(#[cfg(not(new))] _: u64, #[cfg(new)] _: u32) {}

//: changed: the full list of variants of planted::Closed
pub enum Closed {
    First,
    #[cfg(new)]
    Second,
}

//: changed: the full list of fields of planted::Literal
pub struct Literal {
    pub first: u8,
    #[cfg(new)]
    pub second: u8,
}

//: changed: what an implementation must define for planted::Implemented
pub trait Implemented {
    #[cfg(new)]
    fn required(&self);
}

//: gone: impl Sync for Shared (at planted::Shared)
pub struct Shared(#[cfg(not(new))] std::sync::Mutex<u8>, #[cfg(new)] std::sync::Mutex<u8>, #[cfg(new)] NotSync);
struct NotSync(std::sync::mpsc::Receiver<u8>);

#[non_exhaustive]
pub enum Open {
    First,
    #[cfg(new)]
    Second,
}

#[cfg(not(new))]
pub struct Moved;
#[cfg(new)]
pub use elsewhere::Moved;
mod elsewhere {
    pub struct Moved;
}

pub fn renamed_argument(#[cfg(not(new))] before: Moved, #[cfg(new)] after: elsewhere::Moved) {}
