//! Buffers as their own language indexes them.

use khumbu::graph::loops::Extent;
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

impl Array {
    pub(crate) fn layout(&self) -> Layout {
        let (number, count) = self.element.numbers();
        let lower = self.in_memory(self.lower.iter().map(|&lower| lower as i64).collect());
        let (shape, strides) = (self.in_memory(self.shape.clone()), self.in_memory(self.strides.clone()));
        Layout { number, count, shape, strides, indexing: Indexing { lower, order: self.order() } }
    }

    pub(crate) fn extent(&self) -> Extent {
        Extent { shape: Some(self.shape.clone()), lower: self.lower.iter().map(|&lower| lower as i64).collect() }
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
}
