//! Changing a buffer's numbers so that they still make sense to the program that owns them.

use std::io::Write;
use std::os::fd::AsRawFd;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::memory::element::Field;
use crate::{Number, Step};

/// A slight change is by up to this share of a value, unless the tolerance would hide that.
const SLIGHT: f64 = 1e-2;
/// A change is by up to this many times the tolerance, or more, so that most values leave it.
const TOLERANCES: f64 = 25.0;
/// Values that are all alike are spread over this share of their size, so that their differences keep enough digits.
const SPREAD: f64 = 0.25;
/// No value moves by more than this share of itself, so it keeps its sign.
const FURTHEST: f64 = 0.5;
/// A field is mostly blank if one value fills this share of it.
pub(crate) const MOSTLY: f64 = 0.75;

/// Whether a buffer can be written. A constant of a C program cannot, nor a file that is mapped for reading.
pub(crate) fn is_writable(step: &Step, buffer: usize) -> bool {
    let storage = &step.buffers.storage[buffer];
    if storage.gpu.is_some() || storage.len() == 0 {
        return true;
    }
    // The system is asked to store the first byte again, as it reports an error where a store of ours would crash.
    let (Ok((reader, mut writer)), Ok(bytes)) = (std::io::pipe(), storage.read()) else { return false };
    if writer.write_all(&bytes[..1]).is_err() {
        return false;
    }
    // SAFETY: the buffer has a first byte, which gets the value that it has, and no step is running.
    unsafe { libc::read(reader.as_raw_fd(), storage.start.cast(), 1) == 1 }
}

/// The floats of one field of a buffer, to look at and to change.
pub(crate) struct Floats<'a> {
    number: Number,
    bytes: &'a mut [u8],
    /// Where each one begins.
    places: Vec<usize>,
    /// The share of a value by which a slight change moves it at most.
    reach: f64,
    rng: SmallRng,
}

impl<'a> Floats<'a> {
    /// `bytes` is a copy of the buffer. Each buffer and each rank is changed differently, and the same way each time.
    pub fn new(step: &Step, buffer: usize, field: &Field, bytes: &'a mut [u8], tolerance: Option<f64>) -> Self {
        let tolerance = tolerance.unwrap_or(field.number.default_tolerance());
        let seed = (step.ranks.rank() as u64) << 40 ^ (buffer as u64) << 20 ^ field.offset as u64;
        Self {
            number: field.number,
            places: step.buffers.types[buffer].places(field, bytes.len()).collect(),
            bytes,
            reach: (TOLERANCES * tolerance).clamp(SLIGHT, FURTHEST),
            rng: SmallRng::seed_from_u64(seed),
        }
    }

    pub fn values(&self) -> impl Iterator<Item = f64> {
        self.places.iter().map(|&place| self.number.read(&self.bytes[place..]))
    }

    /// Leaves out all but the numbers at the places that are `wanted`.
    pub fn retain(&mut self, wanted: impl Fn(usize) -> bool) {
        self.places.retain(|&place| wanted(place));
    }

    /// Infinities and NaNs mark something, and stay.
    fn change(&mut self, mut new: impl FnMut(f64, &mut SmallRng) -> f64) {
        for &place in &self.places {
            let value = self.number.read(&self.bytes[place..]);
            if value.is_finite() {
                self.number.write(new(value, &mut self.rng), &mut self.bytes[place..]);
            }
        }
    }

    /// Changes each value slightly, at random, within the range that the field has. So a position stays in its
    /// domain, and a density stays positive.
    pub fn jitter(&mut self) {
        let finite = self.values().filter(|value| value.is_finite());
        let (least, most) =
            finite.fold((f64::MAX, f64::MIN), |(least, most), value| (least.min(value), most.max(value)));
        let reach = self.reach;
        self.change(|value, rng| {
            let step = reach * rng.random::<f64>() * if value == 0.0 { 1.0 } else { -value };
            match [value + step, value - step].into_iter().find(|moved| (least..=most).contains(moved)) {
                Some(moved) => moved,
                None if least == most => value + step,
                // The range is narrower than the step.
                None => least + (most - least) * rng.random::<f64>(),
            }
        });
    }

    /// Changes each value in the second half of its digits, which is too little to upset a program that reads it.
    pub fn nudge(&mut self) {
        let step = self.number.epsilon().max(f64::EPSILON).sqrt();
        self.change(|value, _| if value == 0.0 { step } else { value - step * value });
    }

    /// Moves each value far beyond any tolerance. It stays finite, as a kernel may clear it by multiplying with 0.
    pub fn spoil(&mut self) {
        self.change(|value, _| if value.abs() > 1.0 { -value } else { value + 2.0 });
    }

    /// The one value, if the values are too plain to tell kernels apart: all alike, or a lone 0 or 1.
    pub fn plain_value(&self) -> Option<f64> {
        let first = self.values().next()?;
        let is_telling = self.places.len() > 1 || first == 0.0 || first == 1.0;
        (is_telling && self.values().all(|value| value == first)).then_some(first)
    }

    /// Moves about half of the values by one: zeros to 1, and others towards 0. A lone value may be a factor of the
    /// whole result, so it moves only if it is 0.
    pub fn vary_by_one(&mut self) {
        let is_lone = self.places.len() == 1;
        self.change(|value, rng| {
            let moves = if is_lone { value == 0.0 } else { rng.random() };
            let moved = if value == 0.0 { 1.0 } else { value - value.signum() };
            if moves { moved } else { value }
        });
    }

    /// Gives values that are all alike some variety. They shrink, or if they are 0, become small and positive.
    pub fn vary(&mut self) {
        let (reach, spread) = (self.reach, self.reach.max(SPREAD));
        self.change(|value, rng| {
            let share = rng.random_range(0.1..1.0);
            if value == 0.0 { reach * share } else { value - spread * share * value }
        });
    }

    /// If one value fills most of the field, as around a point source, scatters the others over half of its cells.
    /// No new value appears, so a mask stays a mask. Returns whether it did.
    pub fn scatter(&mut self) -> bool {
        // A value that fills most of a sorted list lies in its middle.
        let mut others = Vec::from_iter(self.values().filter(|value| value.is_finite()));
        let middle = others.len() / 2;
        if others.is_empty() {
            return false;
        }
        let is_sorted = others.is_sorted() || others.iter().rev().is_sorted();
        let blank = *others.select_nth_unstable_by(middle, f64::total_cmp).1;
        others.retain(|&value| value != blank);
        if others.is_empty() || others.len() as f64 > (1.0 - MOSTLY) * self.places.len() as f64 {
            return false;
        }
        // A single step from one value to another is sorted only by chance.
        if is_sorted && others.iter().any(|&other| other != others[0]) || self.has_full_diagonal(blank) {
            return false;
        }
        self.change(|value, rng| match others.choose(rng) {
            Some(&other) if value == blank && rng.random() => other,
            _ => value,
        });
        true
    }

    /// Whether the values make a square with no `blank` on its diagonal. That is a matrix, whose pattern matters.
    fn has_full_diagonal(&self, blank: f64) -> bool {
        let side = self.places.len().isqrt();
        side * side == self.places.len() && self.values().step_by(side + 1).all(|value| value != blank)
    }
}

/// Gives each integer at `places` the next value after it that is different, going round at the end. No new value
/// appears, so an index stays in its range, and a permutation stays one.
pub(crate) fn rotate(bytes: &mut [u8], places: &[usize], size: usize) {
    let before = bytes.to_vec();
    let values = Vec::from_iter(places.iter().map(|&place| &before[place..][..size]));
    let Some(&last) = values.last() else { return };
    let Some(mut next) = values.iter().copied().find(|&value| value != last) else { return };
    for (index, &place) in places.iter().enumerate().rev() {
        if let Some(&following) = values.get(index + 1).filter(|&&following| following != values[index]) {
            next = following;
        }
        bytes[place..][..size].copy_from_slice(next);
    }
}
