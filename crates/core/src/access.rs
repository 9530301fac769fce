//! Buffers and regions of them, and when two regions can share an element.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How an op uses a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It only reads it.
    Reads,
    /// It writes it, and may read it too.
    Writes,
    /// It adds to it, in any order.
    Accumulates,
}

impl Mode {
    /// In the order of an op's lists of accesses.
    pub const ALL: [Self; 3] = [Self::Reads, Self::Writes, Self::Accumulates];

    /// Whether two uses of one element must keep their order.
    pub fn conflicts_with(self, other: Self) -> bool {
        self != other || self == Self::Writes
    }

    /// The keyword that declares it.
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Reads => "reads",
            Self::Writes => "writes",
            Self::Accumulates => "accumulates",
        }
    }
}

/// The indices `start, start + step, …` below `end`, along one dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// The first index.
    pub start: usize,
    /// One past the last index; `usize::MAX` runs to the end.
    pub end: usize,
    /// The distance between indices, at least 1.
    pub step: usize,
}

impl Span {
    /// Every index.
    pub const ALL: Self = Self { start: 0, end: usize::MAX, step: 1 };

    /// Whether `index` is one of the span's.
    #[inline]
    pub fn contains(&self, index: usize) -> bool {
        (self.start..self.end).contains(&index) && (self.step == 1 || (index - self.start).is_multiple_of(self.step))
    }

    /// False only when the spans surely share no index. Exact unless both have different steps
    /// above 1.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let (low, high) = (self.start.max(other.start), self.end.min(other.end));
        let enters = |span: &Self| {
            let skipped = (low - span.start).checked_next_multiple_of(span.step.max(1));
            skipped.is_some_and(|skipped| skipped < high - span.start)
        };
        let (mut a, mut b) = (self.step.max(1), other.step.max(1));
        while b != 0 {
            (a, b) = (b, a % b);
        }
        low < high && enters(self) && enters(other) && self.start.abs_diff(other.start).is_multiple_of(a)
    }
}

/// A buffer, or a region of one. It is written `grid`, `grid[0:3]` or `grid[1:9, 0:8:2]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Access {
    /// The buffer's name.
    pub buffer: String,
    /// A span for each leading dimension. Dimensions left out are taken whole.
    pub region: Vec<Span>,
}

impl Access {
    /// False only when the two surely share no element.
    pub fn may_overlap(&self, other: &Self) -> bool {
        self.buffer == other.buffer && self.region.iter().zip(&other.region).all(|(a, b)| a.may_overlap(b))
    }
}

impl From<Access> for String {
    fn from(access: Access) -> Self {
        access.to_string()
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.buffer)?;
        for (dimension, span) in self.region.iter().enumerate() {
            write!(f, "{}{}:", if dimension == 0 { "[" } else { ", " }, span.start)?;
            if span.end != usize::MAX {
                write!(f, "{}", span.end)?;
            }
            if span.step != 1 {
                write!(f, ":{}", span.step)?;
            }
        }
        f.write_str(if self.region.is_empty() { "" } else { "]" })
    }
}
