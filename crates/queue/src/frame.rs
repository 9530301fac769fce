//! What a nest needs in order to run later: its body, its arrays' addresses and bounds, and copies of its scalars.

use crate::band::{Band, Span};

/// A reach along a dimension that could not be read from the source starts here or below, and takes the array's bounds.
const UNKNOWN: i64 = -(1 << 60);
/// No real reach is as long as this, in bytes or in elements. An undefined scalar in an unused branch may make it so.
const ABSURD: i128 = 1 << 56;
/// A reach such as `q(:, j, 1:5)` is a band for each value of the last index, if it has no more values than this.
const MOST_BANDS: usize = 32;

/// Room for the largest scalar, a complex number of quadruple precision.
#[derive(Clone, Copy, Default)]
#[repr(C, align(16))]
pub(crate) struct Value(pub [u8; 32]);

struct Array {
    address: i64,
    element: i64,
    /// Where its bounds are in `numbers`.
    bounds: std::ops::Range<usize>,
}

/// A body is a Fortran subroutine. It takes `numbers`, each array and each value, all by reference.
#[derive(Default)]
pub(crate) struct Frame {
    body: usize,
    /// The first and last iteration of the piece to run, and then the lower and upper bound of each dimension.
    numbers: Vec<i64>,
    arrays: Vec<Array>,
    pub values: Vec<Value>,
    pub iterations: (i64, i64),
}

impl Frame {
    /// Empties it for another nest, and keeps its memory.
    pub fn reset(&mut self, body: usize, first: i64, last: i64) {
        (self.body, self.iterations) = (body, (first, last));
        self.numbers.clear();
        self.numbers.extend([first, last]);
        self.arrays.clear();
        self.values.clear();
    }

    pub fn rows(&self) -> i64 {
        Span(self.iterations.0, self.iterations.1).len()
    }

    pub fn add_array(&mut self, address: i64, element: i64, bounds: &[i64]) {
        let start = self.numbers.len();
        self.numbers.extend_from_slice(bounds);
        self.arrays.push(Array { address, element, bounds: start..self.numbers.len() });
    }

    /// Adds the bands of an access to the latest array. For each dimension, `reach` has a slope, a least and a greatest
    /// offset: iteration `k` uses subscripts from `slope * k + least` to `slope * k + greatest`.
    ///
    /// Subscripts become addresses as they do in compiled code, so one that runs past its bound is still covered.
    pub fn add_bands(&self, reach: &[i64], writes: bool, bands: &mut Vec<Band>) -> Option<()> {
        let array = self.arrays.last()?;
        let sane = |number: i128| (number.abs() < ABSURD).then_some(number as i64);
        let (mut start, mut length, mut stride) = (i128::from(array.address), i128::from(array.element), 0);
        let (mut step, mut copies) = (length, Vec::new());
        for (along, bounds) in reach.chunks(3).zip(self.numbers[array.bounds.clone()].chunks(2)) {
            let along = if along[1] <= UNKNOWN { [0, bounds[0], bounds[1]] } else { [along[0], along[1], along[2]] };
            let [slope, least, greatest] = along.map(i128::from);
            if least > greatest {
                return Some(());
            }
            start += i128::from(sane(slope * i128::from(self.iterations.0) + least - i128::from(bounds[0]))?) * step;
            let count = i128::from(sane(greatest - least + 1)?);
            if stride != 0 && slope == 0 && count > 1 && count * copies.len().max(1) as i128 <= MOST_BANDS as i128 {
                let earlier = if copies.is_empty() { vec![0] } else { copies };
                copies = (0..count).flat_map(|index| earlier.iter().map(move |copy| copy + index * step)).collect();
            } else {
                length += (count - 1) * step;
            }
            stride += slope * step;
            step *= i128::from(bounds[1] - bounds[0] + 1).max(0);
        }
        sane(stride * i128::from(self.rows()))?;
        for copy in if copies.is_empty() { &[0][..] } else { &copies } {
            let bytes = Span(sane(start + copy)?, sane(start + copy + length - 1)?);
            bands.push(Band::new(bytes, stride as i64, writes, self.rows()));
        }
        Some(())
    }

    /// Runs some rows.
    pub fn run(&mut self, rows: Span) {
        self.numbers[..2].copy_from_slice(&[self.iterations.0 + rows.0, self.iterations.0 + rows.1]);
        let is_short = self.arrays.len() + self.values.len() < 12;
        let arrays = self.arrays.iter().map(|array| array.address as usize);
        let values = self.values.iter_mut().map(|value| std::ptr::from_mut(value).expose_provenance());
        let given = [self.numbers.as_ptr().expose_provenance()].into_iter().chain(arrays).chain(values);
        macro_rules! call {
            (@word $index:literal) => { usize };
            ($($index:literal)*) => {{
                let mut words = [$($index),*];
                words.iter_mut().zip(given).for_each(|(word, address)| *word = address);
                // SAFETY: translated code gave the address of a subroutine that takes the first of these arguments. In
                // the C calling conventions the caller removes arguments, so the others do no harm.
                let body: extern "C" fn($(call!(@word $index)),*) = unsafe { std::mem::transmute(self.body) };
                body($(words[$index]),*)
            }};
        }
        if is_short {
            return call!(0 1 2 3 4 5 6 7 8 9 10 11);
        }
        // The translator leaves a nest that needs more arguments than these.
        call!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37
              38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63);
    }
}
