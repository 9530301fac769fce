//! Buffers and regions of them, and when two regions can share an element.

use std::fmt;
use std::str::FromStr;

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

fn parse_span(text: &str) -> Option<Span> {
    let parts: Vec<&str> = text.split(':').map(str::trim).collect();
    let number = |index: usize, absent: usize| match parts.get(index) {
        None | Some(&"") => Some(absent),
        Some(part) => part.parse().ok(),
    };
    let span = if let [index] = parts[..] {
        let start: usize = index.parse().ok()?;
        Span { start, end: start.checked_add(1)?, step: 1 }
    } else {
        Span { start: number(0, 0)?, end: number(1, usize::MAX)?, step: number(2, 1)? }
    };
    (parts.len() <= 3 && span.step > 0 && span.start <= span.end).then_some(span)
}

impl FromStr for Access {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (buffer, region) = match text.split_once('[') {
            None => (text, Some(Vec::new())),
            Some((buffer, rest)) => {
                let spans = rest.trim_end().strip_suffix(']');
                (buffer, spans.and_then(|spans| spans.split(',').map(parse_span).collect()))
            }
        };
        match (buffer.trim(), region) {
            (buffer, Some(region)) if !buffer.is_empty() => Ok(Self { buffer: buffer.into(), region }),
            _ => Err(format!(
                "{text:?} is not a buffer or a region: write `name`, or `name[start:end:step, ...]` \
                 with 0 <= start <= end and step >= 1"
            )),
        }
    }
}

/// This is how files are read. A region that names a loop's indices, as `u[j-1:j+2]` does, cannot be read without
/// its loop. It is kept whole as the buffer's name, and read or refused when the graph is made.
impl TryFrom<String> for Access {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let names_indices = text.split_once('[').is_some_and(|(_, region)| region.contains(char::is_alphabetic));
        if names_indices { Ok(Self { buffer: text, region: Vec::new() }) } else { text.parse() }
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
