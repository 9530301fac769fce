//! Handles to buffers and to regions of them.

use std::marker::PhantomData;
use std::ops::Range;

use khumbu_core::Span;

/// The most dimensions that a buffer may have.
pub(crate) const DIMENSIONS: usize = 8;

/// What a buffer can hold. Outputs of `f64` and `f32` are compared within a tolerance, and others exactly.
pub trait Element: bytemuck::Pod + Send + Sync {}

impl<T: bytemuck::Pod + Send + Sync> Element for T {}

/// A handle to one of a program's buffers.
#[derive(Clone, Copy, Debug)]
pub struct Buffer<T> {
    pub(crate) program: u32,
    pub(crate) index: u32,
    pub(crate) dimensions: u8,
    /// Row-major. Unused dimensions are 1.
    pub(crate) shape: [usize; DIMENSIONS],
    pub(crate) element: PhantomData<fn() -> T>,
}

impl<T: Element> Buffer<T> {
    /// How many elements it has.
    pub fn len(self) -> usize {
        self.shape.iter().product()
    }

    /// Whether it has none.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// A range of its first dimension.
    ///
    /// # Panics
    /// If the range is outside the buffer.
    #[inline]
    pub fn part(self, range: Range<usize>) -> Region<T> {
        self.region([range])
    }

    /// A box: a range for each leading dimension.
    ///
    /// # Panics
    /// If the box is outside the buffer.
    #[inline]
    pub fn region<const N: usize>(self, ranges: [Range<usize>; N]) -> Region<T> {
        let shape = &self.shape[..self.dimensions.into()];
        let inside = N <= shape.len()
            && ranges.iter().zip(shape).all(|(range, &size)| range.start <= range.end && range.end <= size);
        assert!(inside, "the region {ranges:?} is outside a buffer of shape {shape:?}");
        let mut region = Region::from(self);
        region
            .area
            .spans
            .iter_mut()
            .zip(ranges)
            .for_each(|(span, range)| (span.start, span.end) = (range.start, range.end));
        region.area.whole = false;
        region
    }
}

/// A region without its element's type.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Area {
    pub program: u32,
    pub buffer: u32,
    pub dimensions: u8,
    /// Set for a whole buffer, which conflicts with every access to it even where it is empty.
    pub whole: bool,
    pub shape: [usize; DIMENSIONS],
    pub spans: [Span; DIMENSIONS],
    /// The bytes in an element.
    pub element: usize,
}

impl Area {
    #[inline]
    pub fn whole(program: u32, buffer: u32, dimensions: u8, shape: [usize; DIMENSIONS], element: usize) -> Self {
        Self {
            program,
            buffer,
            dimensions,
            whole: true,
            shape,
            spans: shape.map(|end| Span { end, ..Span::ALL }),
            element,
        }
    }

    /// The spans of the dimensions that the buffer has. Bodies ask for regions in every call, and most have few.
    #[inline]
    fn own_spans(&self) -> &[Span] {
        &self.spans[..self.dimensions.into()]
    }

    /// Whether it has the element at a flat offset.
    pub fn holds(&self, mut offset: usize) -> bool {
        self.spans.iter().zip(self.shape).rev().all(|(span, size)| {
            let rest = offset / size;
            span.contains(std::mem::replace(&mut offset, rest) % size)
        })
    }

    #[inline]
    pub fn contains(&self, other: &Self) -> bool {
        let within = |(outer, inner): (&Span, &Span)| {
            let aligned = outer.step == 1
                || outer.contains(inner.start)
                    && (inner.step.is_multiple_of(outer.step) || inner.end - inner.start == 1);
            outer.start <= inner.start && inner.end <= outer.end && aligned
        };
        (self.program, self.buffer) == (other.program, other.buffer)
            && (self.whole || self.own_spans().iter().zip(&other.spans).all(within))
    }

    pub fn may_overlap(&self, other: &Self) -> bool {
        self.buffer == other.buffer && self.own_spans().iter().zip(&other.spans).all(|(a, b)| a.may_overlap(b))
    }

    #[inline]
    pub fn count(&self, dimension: usize) -> usize {
        let span = self.spans[dimension];
        if span.step == 1 { span.end - span.start } else { (span.end - span.start).div_ceil(span.step) }
    }

    #[inline]
    pub fn elements(&self) -> usize {
        (0..self.dimensions.into()).map(|dimension| self.count(dimension)).product()
    }

    /// The flat offset of an index, which has a place in each dimension of the buffer.
    #[inline]
    pub fn offset(&self, index: impl IntoIterator<Item = usize>) -> usize {
        index.into_iter().zip(&self.shape).fold(0, |offset, (index, size)| offset * size + index)
    }

    /// The flat offset of its first element.
    #[inline]
    pub fn first(&self) -> usize {
        self.offset(self.own_spans().iter().map(|span| span.start))
    }

    /// The flat offset of one of its elements, which count from 0 in row-major order.
    pub fn offset_of_nth(&self, mut element: usize) -> usize {
        let mut index = [0; DIMENSIONS];
        for (dimension, span) in self.spans.iter().enumerate().rev() {
            index[dimension] = span.start + element % self.count(dimension) * span.step;
            element /= self.count(dimension);
        }
        self.offset(index)
    }

    /// The flat buffer's elements from its first to its last, with any gaps.
    #[inline]
    pub fn hull(&self) -> Range<usize> {
        if self.elements() == 0 {
            return 0..0;
        }
        let last = self.own_spans().iter().enumerate().map(|(d, span)| span.start + (self.count(d) - 1) * span.step);
        self.first()..self.offset(last) + 1
    }

    /// Its elements in the flat buffer, if they have no gaps.
    #[inline]
    pub fn flat(&self) -> Option<Range<usize>> {
        if self.whole {
            return Some(0..self.shape.iter().product());
        }
        Some(self.hull()).filter(|hull| hull.len() == self.elements())
    }
}

/// A buffer, or a box of one, perhaps strided. Ops whose regions are disjoint can overlap in time.
#[derive(Clone, Copy, Debug)]
pub struct Region<T> {
    pub(crate) area: Area,
    element: PhantomData<fn() -> T>,
}

impl<T> Region<T> {
    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.area.elements()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Only every `step`-th index along `dimension`.
    ///
    /// # Panics
    /// If there is no such dimension, or `step` is 0.
    #[must_use]
    pub fn every(mut self, dimension: usize, step: usize) -> Self {
        assert!(
            dimension < self.area.dimensions.into() && step > 0,
            "cannot take steps of {step} along dimension {dimension}"
        );
        self.area.spans[dimension].step = self.area.spans[dimension].step.saturating_mul(step);
        self.area.whole = false;
        self
    }
}

impl<T> From<Buffer<T>> for Region<T> {
    #[inline]
    fn from(Buffer { program, index, dimensions, shape, element }: Buffer<T>) -> Self {
        Self { area: Area::whole(program, index, dimensions, shape, size_of::<T>()), element }
    }
}
