//! Where the elements of a buffer with gaps lie.
//!
//! All else in the runtime sees a buffer *packed*: as its elements side by side, in row-major order. Only
//! [`Storage`](super::storage::Storage) translates, so no copy, comparison or mask ever meets the padding.

use std::ops::Range;

/// A buffer as equal *runs* of bytes without gaps.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Strides {
    /// The bytes in a run.
    run: usize,
    /// The size and the stride in bytes of each dimension that steps from run to run, the fastest first.
    outer: Vec<(usize, usize)>,
}

impl Strides {
    /// The layout of elements of `size` bytes, or `None` if they are packed. Dimensions come slowest first.
    pub fn of(size: usize, shape: &[usize], strides: &[usize]) -> Result<Option<Self>, &'static str> {
        let (mut own, mut extent) = (Self { run: size, outer: Vec::new() }, size);
        for (&count, &stride) in shape.iter().zip(strides).rev().filter(|pair| *pair.0 > 1 && !shape.contains(&0)) {
            if stride < extent {
                return Err(
                    "has strides by which its elements overlap or interleave; declare the array that it was made from",
                );
            }
            let further = stride.checked_mul(count - 1).and_then(|last| last.checked_add(extent));
            extent = further.filter(|&bytes| isize::try_from(bytes).is_ok()).ok_or("has strides that are too long")?;
            if stride == own.run && own.outer.is_empty() {
                own.run = extent;
            } else {
                own.outer.push((count, stride));
            }
        }
        Ok((!own.outer.is_empty()).then_some(own))
    }

    /// Where a byte of the packed buffer is.
    fn place(&self, byte: usize) -> usize {
        let step = |(run, place): (usize, usize), &(count, stride): &(usize, usize)| {
            (run / count, place + run % count * stride)
        };
        self.outer.iter().fold((byte / self.run, byte % self.run), step).1
    }

    /// The memory from the first of some packed bytes to the last.
    pub fn hull(&self, packed: Range<usize>) -> Range<usize> {
        if packed.is_empty() { 0..0 } else { self.place(packed.start)..self.place(packed.end - 1) + 1 }
    }

    /// The memory that holds some packed bytes, in their order.
    pub fn runs(&self, packed: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let starts = (packed.start / self.run * self.run..packed.end).step_by(self.run);
        starts
            .map(move |start| self.hull(start.max(packed.start)..packed.end.min(start + self.run)))
            .filter(|run| !run.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_hold_the_bytes_of_the_elements_and_no_others() {
        for (shape, strides) in [([2, 3, 2], [40, 8, 2]), ([3, 1, 4], [30, 0, 6]), ([2, 2, 2], [11, 4, 2])] {
            let own = Strides::of(2, &shape, &strides).unwrap().unwrap();
            let mut all = vec![0, 1];
            for (count, stride) in shape.into_iter().zip(strides).rev() {
                all = (0..count).flat_map(|index| all.iter().map(move |byte| byte + index * stride)).collect();
            }
            for (start, end) in (0..=all.len()).flat_map(|end| (0..=end).map(move |start| (start, end))) {
                assert_eq!(Vec::from_iter(own.runs(start..end).flatten()), all[start..end], "{shape:?} {strides:?}");
            }
        }
        assert_eq!(Strides::of(8, &[3, 1, 4], &[32, 1000, 8]), Ok(None));
        assert_eq!(Strides::of(8, &[0, 4], &[0, 0]), Ok(None));
        assert!(Strides::of(8, &[3, 4], &[24, 8]).is_err());
    }
}
