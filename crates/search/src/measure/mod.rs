//! From noisy samples to conclusions. Nothing here runs anything: each part says what it needs next,
//! and is given the time that this took.

pub(crate) mod bound;
pub(crate) mod drift;
pub(crate) mod race;
pub(crate) mod sampling;
pub(crate) mod verdict;
