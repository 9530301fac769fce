//! The reasons for an edge.

use std::fmt;
use std::sync::Arc;

/// Why one op must be done before another starts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// It was declared with `after`.
    After,
    /// Both use this buffer.
    Buffer(Arc<str>),
    /// Both use this channel.
    Channel(Arc<str>),
    /// One is a device op that communicates, which overlaps no other communication.
    Communication,
    /// The first may end the step, and the second was declared after it.
    EarlyEnd,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::After => f.write_str("declared with `after`"),
            Self::Buffer(name) => write!(f, "buffer {name:?}"),
            Self::Channel(name) => write!(f, "channel {name:?}"),
            Self::Communication => f.write_str("a device op's communication overlaps no other"),
            Self::EarlyEnd => f.write_str("an op that may end the step comes before those declared after it"),
        }
    }
}
