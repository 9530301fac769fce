//! Which bytes the rows of a nest touch, and which rows of two nests conflict.

/// Rows or addresses, with both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span(pub i64, pub i64);

impl Span {
    /// Wider than any address, and narrow enough to add to one.
    pub const ALL: Self = Self(-(1 << 61), 1 << 61);

    pub fn is_empty(self) -> bool {
        self.0 > self.1
    }

    pub fn len(self) -> i64 {
        (self.1 - self.0 + 1).max(0)
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0.max(other.0), self.1.min(other.1))
    }

    pub fn meets(self, other: Self) -> bool {
        !self.and(other).is_empty()
    }

    pub fn hull(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }

    /// The values of `x` for which `x * stride` lies in this span.
    fn divided(self, stride: i64) -> Self {
        match stride {
            0 if self.meets(Self(0, 0)) => Self::ALL,
            0 => Self(1, 0),
            ..0 => Self(-self.1, -self.0).divided(-stride),
            _ => Self(-(-self.0).div_euclid(stride), self.1.div_euclid(stride)),
        }
    }
}

/// Row `r` touches at most `bytes`, moved by `r * stride`. Rows count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Band {
    pub bytes: Span,
    pub stride: i64,
    pub writes: bool,
    /// What all the rows touch.
    pub whole: Span,
}

impl Band {
    pub fn new(bytes: Span, stride: i64, writes: bool, rows: i64) -> Self {
        let moved = stride * (rows - 1);
        Self { bytes, stride, writes, whole: bytes.hull(Span(bytes.0 + moved, bytes.1 + moved)) }
    }

    /// The rows that touch any of `bytes`.
    pub fn rows_at(&self, bytes: Span) -> Span {
        Span(bytes.0 - self.bytes.1, bytes.1 - self.bytes.0).divided(self.stride)
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.writes || other.writes) && self.whole.meets(other.whole)
    }

    /// Which of its rows conflict with which rows of `later`.
    pub fn conflict(&self, later: &Self) -> Conflict {
        if self.stride == later.stride {
            Conflict { earlier: Span::ALL, later: Span::ALL, lead: self.rows_at(later.bytes) }
        } else {
            Conflict { earlier: self.rows_at(later.whole), later: later.rows_at(self.whole), lead: Span::ALL }
        }
    }
}

/// A row in `earlier` conflicts with a row in `later` if the first less the second is in `lead`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Conflict {
    pub earlier: Span,
    pub later: Span,
    pub lead: Span,
}

impl Conflict {
    /// The later nest's rows that must wait for `rows` of the earlier one.
    pub fn waiting_for(&self, rows: Span) -> Span {
        let rows = rows.and(self.earlier);
        if rows.is_empty() { rows } else { Span(rows.0 - self.lead.1, rows.1 - self.lead.0).and(self.later) }
    }

    /// The earlier nest's rows that must run before `rows` of the later one.
    pub fn needed_by(&self, rows: Span) -> Span {
        let rows = rows.and(self.later);
        if rows.is_empty() { rows } else { Span(rows.0 + self.lead.0, rows.1 + self.lead.1).and(self.earlier) }
    }
}

/// Whether the rows of a nest with these bands may run in any order.
pub(crate) fn independent(bands: &[Band]) -> bool {
    let same_row = |lead: Span| lead.is_empty() || lead == Span(0, 0);
    bands.iter().all(|a| bands.iter().all(|b| !a.conflicts_with(b) || same_row(a.conflict(b).lead)))
}
