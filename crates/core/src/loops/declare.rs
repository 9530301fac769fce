//! A loop as it was declared: its indices, and what each iteration reaches.

use std::ops::Range;
use std::sync::Arc;

use super::Map;
use crate::{Mode, Span};

/// The most indices that a loop may have.
pub const MAX_INDICES: usize = 3;

/// One of a loop's indices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Index {
    /// The name by which regions refer to it.
    pub name: String,
    /// Its values.
    pub range: Range<i64>,
}

/// What a place beyond an end of a dimension stands for. Each kind that has such places holds the dimension's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ends {
    /// No place is beyond.
    Inside,
    /// The nearest element, as with `min(j + 1, n - 1)`.
    Clamped(i64),
    /// The element a whole period away, as with `(j + 1) % n`.
    Periodic(i64),
}

impl Ends {
    /// The elements that some `places` stand for, as two ascending ranges. The second is empty unless they wrap around.
    pub(super) fn fold(self, places: Range<i64>) -> [Range<i64>; 2] {
        match self {
            Self::Inside => [places, 0..0],
            Self::Clamped(size) => [places.start.clamp(0, size - 1)..places.end.clamp(1, size), 0..0],
            Self::Periodic(size) => {
                let start = places.start.rem_euclid(size);
                match start + (places.end - places.start).min(size) {
                    end if end <= size => [start..end, 0..0],
                    end => [0..end - size, start..size],
                }
            }
        }
    }
}

/// What one iteration reaches along one dimension of a buffer, whose elements count from 0.
#[derive(Clone, Debug)]
pub enum Along {
    /// The same elements in every iteration.
    Fixed(Span),
    /// The elements at these offsets from the value of an index.
    Near {
        /// Which of the loop's indices.
        index: usize,
        /// It is never empty.
        offsets: Range<i64>,
        /// What it means if they lead out of the dimension.
        ends: Ends,
    },
    /// The elements that a map lists for the value of an index.
    Mapped {
        /// Which of the loop's indices.
        index: usize,
        /// The map.
        map: Arc<Map>,
        /// What is added to each of the map's entries to give an element.
        shift: i64,
    },
}

impl Along {
    /// The index that it follows, unless it is fixed.
    pub fn index(&self) -> Option<usize> {
        match self {
            Self::Fixed(_) => None,
            Self::Near { index, .. } | Self::Mapped { index, .. } => Some(*index),
        }
    }

    /// The smallest span that holds all that the iterations of `tile` reach.
    pub fn hull(&self, tile: &Tile) -> Span {
        let elements = match self {
            Self::Fixed(span) => return *span,
            _ if tile.is_empty() => 0..0,
            Self::Near { index, offsets, ends } => {
                let [first, second] = ends.fold(tile.from[*index] + offsets.start..tile.to[*index] - 1 + offsets.end);
                first.start..first.end.max(second.end)
            }
            Self::Mapped { index, map, shift } => {
                map.hull(tile.range(*index)).map_or(0..0, |hull| hull.start + shift..hull.end + shift)
            }
        };
        Span { start: elements.start as usize, end: elements.end as usize, step: 1 }
    }
}

/// One access of a loop.
#[derive(Clone, Debug)]
pub struct Reach {
    /// The buffer's name.
    pub buffer: String,
    /// How it is used.
    pub mode: Mode,
    /// An entry for each leading dimension, slowest first. Dimensions left out are taken whole.
    pub along: Vec<Along>,
    /// Cuts are made as if each range of it were this many elements longer at both ends. See [`Loop::with_margin`].
    pub margin: i64,
}

/// A box of iterations, which one call of a loop's body does. An index that the loop lacks runs from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    /// The first value of each index.
    pub from: [i64; MAX_INDICES],
    /// One past the last value of each.
    pub to: [i64; MAX_INDICES],
}

impl Tile {
    /// The values of one index.
    pub fn range(&self, index: usize) -> Range<i64> {
        self.from[index]..self.to[index]
    }

    /// Whether it has no iteration.
    pub fn is_empty(&self) -> bool {
        (0..MAX_INDICES).any(|index| self.range(index).is_empty())
    }
}

/// A loop whose reaches lie inside their buffers.
#[derive(Clone, Debug)]
pub struct Loop {
    /// One to three indices, in the order that they were written.
    pub indices: Vec<Index>,
    /// Its accesses, in the order that they were written.
    pub reaches: Vec<Reach>,
    /// Whether the body is lent every element between the least and the greatest that a map lists,
    /// as a Rust body is. Other ops must then keep clear of the gaps too.
    pub borrows_gaps: bool,
    /// Whether a call of the body costs as much as many iterations, as in Python.
    pub has_slow_calls: bool,
    /// The index in whose ascending order its iterations must run, if any. It is then cut along no other.
    pub order: Option<usize>,
}

impl Reach {
    /// Its dimensions, with the margin. They may stick out of the buffer.
    pub(super) fn widened(&self) -> impl Iterator<Item = Along> {
        let (margin, elements) = (self.margin, self.margin as usize);
        self.along.iter().map(move |along| match along {
            &Along::Near { index, ref offsets, ends } => {
                Along::Near { index, offsets: offsets.start - margin..offsets.end + margin, ends }
            }
            &Along::Fixed(Span { start, end, step: 1 }) if end - start > 1 => {
                Along::Fixed(Span { start: start.saturating_sub(elements), end: end.saturating_add(elements), step: 1 })
            }
            other => other.clone(),
        })
    }

    /// Refuses a reach that leaves its buffer, or that uses an index twice. `shape` has the size
    /// of each dimension, and `first` what the user calls its first element.
    pub(super) fn check(&self, indices: &[Index], shape: &[usize], first: &[i64]) -> Result<(), String> {
        let runs = indices.iter().all(|index| !index.range.is_empty());
        for (dimension, along) in self.along.iter().enumerate() {
            let Some(index) = along.index() else { continue };
            let Index { name, range } = &indices[index];
            if self.along[..dimension].iter().any(|earlier| earlier.index() == Some(index)) {
                return Err(format!("the index {name} is in two dimensions, but may be in only one of a region"));
            }
            if matches!(along, Along::Near { ends, .. } if *ends != Ends::Inside) && self.mode != Mode::Reads {
                return Err("only what a loop reads may have `clamp` or `wrap`".into());
            } else if !runs {
                continue;
            }
            let size = shape.get(dimension).map_or(i64::MAX, |&size| size as i64);
            let first = first.get(dimension).copied().unwrap_or(0);
            let outside = |value: i64, element: i64| {
                let limits = match size {
                    i64::MAX => format!("starts at {first}"),
                    _ => format!("runs from {first} to {}", first + size - 1),
                };
                format!("at {name} = {value} it reaches {}, outside that dimension, which {limits}", element + first)
            };
            match along {
                Along::Fixed(_) => {}
                Along::Near { offsets, ends, .. } => {
                    // A place that is clamped or wrapped may lie up to a whole period outside.
                    let allowed = if *ends == Ends::Inside { 0..size } else { -size..2 * size };
                    for (value, offset) in [(range.start, offsets.start), (range.end - 1, offsets.end - 1)] {
                        if !allowed.contains(&(value + offset)) {
                            return Err(outside(value, value + offset));
                        }
                    }
                }
                Along::Mapped { map, shift, .. } => {
                    map.check_rows(name, range)?;
                    for value in range.clone() {
                        let Some(hull) = map.hull(value..value + 1) else { continue };
                        let mut ends = [hull.start + shift, hull.end - 1 + shift].into_iter();
                        if let Some(element) = ends.find(|element| !(0..size).contains(element)) {
                            return Err(format!("the map {:?} is wrong: {}", map.name(), outside(value, element)));
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

impl Loop {
    /// A loop with no iterations.
    pub fn empty() -> Self {
        Self {
            indices: vec![Index { name: "i".into(), range: 0..0 }],
            reaches: Vec::new(),
            borrows_gaps: false,
            has_slow_calls: false,
            order: None,
        }
    }

    /// The same loop, for a body that nothing keeps within its reach. It is cut so that the commonest slips do no
    /// harm: a range that ends one short, here or in a neighbouring op, and the side of an upwind stencil that was
    /// forgotten. Maps and single numbers have no ends, and get no margin.
    #[must_use]
    pub fn with_margin(mut self) -> Self {
        self.reaches.iter_mut().for_each(|reach| reach.margin = 1);
        self
    }

    /// All its iterations.
    pub fn whole(&self) -> Tile {
        let range = |index: usize| self.indices.get(index).map_or(0..1, |index| index.range.clone());
        Tile { from: [0, 1, 2].map(|index| range(index).start), to: [0, 1, 2].map(|index| range(index).end) }
    }
}

/// One call of a loop's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// The loop, as an op of the graph.
    pub op: usize,
    /// Its iterations, of which there is at least one.
    pub tile: Tile,
}
