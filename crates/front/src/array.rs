//! Buffers as their own language indexes them, and regions written that way.

use khumbu::graph::Span;
use khumbu_runtime::Number;
use khumbu_runtime::foreign::{Indexing, Layout};

/// What a buffer holds.
#[derive(Clone, Copy, Debug)]
pub enum Element {
    /// IEEE floats of 2, 4, 8 or 16 bytes.
    Real(usize),
    /// This many numbers of any kind: 2 for a complex number.
    Of(Number, usize),
}

impl Element {
    /// The kind of number, and how many of them are in an element.
    pub fn numbers(self) -> (Number, usize) {
        match self {
            Self::Real(2) => (Number::F16, 1),
            Self::Real(4) => (Number::F32, 1),
            Self::Real(8) => (Number::F64, 1),
            Self::Real(16) => (Number::F128, 1),
            Self::Real(bytes) => (Number::Bytes(bytes), 1),
            Self::Of(number, count) => (number, count),
        }
    }
}

/// A buffer, with its dimensions in the order that the user writes them.
#[derive(Clone, Debug)]
pub struct Array {
    /// Its name.
    pub name: String,
    /// What it holds.
    pub element: Element,
    /// Each dimension's size.
    pub shape: Vec<usize>,
    /// Each dimension's first index in Fortran's notation; 1 where there is none.
    pub lower: Vec<isize>,
    /// Whether the first index varies fastest, unless the strides say otherwise.
    pub column_major: bool,
    /// The bytes from an element to the next in each dimension. If it is empty, the elements are packed.
    pub strides: Vec<usize>,
}

/// What a region takes of one dimension, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Index {
    /// The indices.
    pub span: Span,
    /// Whether it was written as one index, and not as a range.
    pub single: bool,
}

impl Array {
    pub(crate) fn layout(&self) -> Layout {
        let (number, count) = self.element.numbers();
        let lower = self.in_memory(self.lower.iter().map(|&lower| lower as i64).collect());
        let (shape, strides) = (self.in_memory(self.shape.clone()), self.in_memory(self.strides.clone()));
        Layout { number, count, shape, strides, indexing: Indexing { lower, order: self.order() } }
    }

    /// The dimensions, the slowest in memory first.
    fn order(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.shape.len());
        if self.column_major {
            order.reverse();
        }
        order.sort_by_key(|&dimension| std::cmp::Reverse(self.strides.get(dimension)));
        order
    }

    /// Puts something of each dimension, or of none, in row-major order.
    pub(crate) fn in_memory<T: Clone>(&self, each: Vec<T>) -> Vec<T> {
        self.order().into_iter().filter_map(|dimension| each.get(dimension).cloned()).collect()
    }

    /// Reads `[…]` as NumPy would, or `(…)` as Fortran would. Dimensions left out are whole.
    pub(crate) fn region(&self, text: &str) -> Result<Vec<Index>, String> {
        let within = |open, close| text.strip_prefix(open)?.strip_suffix(close);
        let fortran = text.starts_with('(');
        let parts: Vec<&str> = match within('[', ']').or(within('(', ')')) {
            Some(parts) => parts.split(',').collect(),
            None => return Err("its brackets do not match".into()),
        };
        if parts.len() > self.shape.len() {
            return Err(format!("it has {} indices, but the buffer's shape is {:?}", parts.len(), self.shape));
        }
        let index = |(dimension, &size): (usize, &usize)| {
            let lower = fortran.then(|| self.lower.get(dimension).map_or(1, |&lower| lower as i128));
            index(parts.get(dimension).map_or(":", |part| part.trim()), size as i128, lower)
        };
        self.shape.iter().enumerate().map(index).collect()
    }
}

/// `lower` is the first index in Fortran's notation, where a range includes its last index.
fn index(text: &str, size: i128, lower: Option<i128>) -> Result<Index, String> {
    let unreadable = || match lower {
        Some(_) => format!("{text:?} is not an index or first:last:step; use numbers, `end` or `end-1`"),
        None => format!("{text:?} is not an index or start:end:step; use numbers, and -1 for the last"),
    };
    let number = |part: &str| part.parse::<i64>().map(i128::from).map_err(|_| unreadable());
    let place = |part: &str| match (lower, part.strip_prefix("end")) {
        (Some(_), Some("")) => Ok(size - 1),
        (Some(_), Some(back)) if back.starts_with('-') => Ok(size - 1 + number(back)?),
        (Some(lower), _) => Ok(number(part)? - lower),
        (None, _) => number(part).map(|place| if place < 0 { place + size } else { place }),
    };
    let bare: String = text.split_whitespace().collect();
    let parts: Vec<&str> = bare.split(':').collect();
    let (single, given) = (parts.len() == 1, |part: usize| parts.get(part).copied().filter(|part| !part.is_empty()));
    let start = given(0).map_or(Ok(0), place)?;
    let end = if single {
        start + 1
    } else {
        given(1).map_or(Ok(size), |end| Ok::<_, String>(place(end)? + i128::from(lower.is_some())))?
    };
    let step = given(2).map_or(Ok(1), number)?;
    if bare.is_empty() || parts.len() > 3 || step < 1 {
        return Err(unreadable());
    } else if !(0..=size).contains(&start) || !(0..=size).contains(&end) {
        let first = lower.unwrap_or(0);
        return Err(format!("{text} is outside that dimension, which runs from {first} to {}", first + size - 1));
    }
    Ok(Index {
        span: Span { start: start as usize, end: end.max(start) as usize, step: step.min(size.max(1)) as usize },
        single,
    })
}
