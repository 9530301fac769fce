//! Whether a step's results are the expected ones.
//!
//! A float may differ from the expected one by the tolerance times the sum of two magnitudes: its own, and the
//! [scale](super::scale) of its field. The second allows for sums that cancel. It may always differ by what rounding
//! leaves of its inputs.

use std::ops::Range;

use crate::cuda::Test;
use crate::measure::scale::{self, Scale};
use crate::memory::element::Field;
use crate::memory::snapshot::Snapshot;
use crate::{Error, Number, Step};

/// Added where bytes of unknown meaning differ, if they are enough to hold more than one integer.
const OPAQUE_ADVICE: &str = "; if its elements hold floats or padding, describe them with `field`";

/// What a buffer should hold.
pub(crate) struct Expected {
    pub buffer: usize,
    snapshot: Snapshot,
    /// For each field, its scale over all ranks.
    scales: Vec<Scale>,
    /// For each element, a byte that is 1 if it may hold anything.
    ignored: Option<Snapshot>,
    /// The steps that led to it, each of which may add the tolerance.
    steps: f64,
    /// Whether it comes from data that the program did not give.
    is_from_changed_data: bool,
}

impl Expected {
    /// Collective: what each of `buffers` holds now. Ranks may list different buffers.
    pub fn capture(step: &mut Step, buffers: &[usize]) -> Result<Vec<Self>, Error> {
        let take =
            |step: &mut Step| buffers.iter().map(|&buffer| Snapshot::of(&step.buffers.storage[buffer])).collect();
        let snapshots: Vec<Snapshot> = step.fatally(take)?;
        let scales = scale::of_fields(step, buffers)?;
        let expect = |((&buffer, snapshot), scales)| Self {
            buffer,
            snapshot,
            scales,
            ignored: None,
            steps: 1.0,
            is_from_changed_data: false,
        };
        Ok(buffers.iter().zip(snapshots).zip(scales).map(expect).collect())
    }

    /// Leaves out of comparisons the elements that held the same `before` the step.
    pub fn ignore_unchanged(&mut self, step: &mut Step, before: &Snapshot) -> Result<(), Error> {
        let size = step.buffers.types[self.buffer].size.max(1);
        self.ignored = Some(step.fatally(|step| {
            let (now, before) = (self.snapshot.read()?, before.read()?);
            let marks = now.chunks(size).zip(before.chunks(size)).map(|(now, before)| u8::from(now == before));
            Snapshot::beside(&step.buffers.storage[self.buffer], marks.collect())
        })?);
        Ok(())
    }

    /// Widens the tolerance for the result of some steps from changed data. That may leave a field with nothing but
    /// rounding noise, or divide by zero, which no kernel has to do as the baseline does.
    pub fn allow_for_changed_data(&mut self, steps: usize) {
        self.is_from_changed_data = true;
        self.steps = steps as f64;
    }

    /// How the buffer differs from what `origin` gave. Without a `tolerance`, each kind of float has its default.
    pub fn difference(&self, step: &Step, tolerance: Option<f64>, origin: &str) -> Result<Option<String>, Error> {
        let (storage, element) = (&step.buffers.storage[self.buffer], &step.buffers.types[self.buffer]);
        if self.snapshot.matches(storage)? {
            return Ok(None);
        }
        for (field, scale) in element.fields.iter().zip(&self.scales) {
            let tolerance = self.steps * tolerance.unwrap_or(field.number.default_tolerance());
            // Noise is never more than the tolerance of the mean, or a field of small values would not be compared.
            let noise = if self.is_from_changed_data { scale.noise } else { scale.noise.min(tolerance * scale.mean) };
            let test = Test {
                stride: element.size,
                offset: field.offset,
                count: field.count,
                number: field.number,
                tolerance,
                margin: noise.max(tolerance * scale.ordinary),
                ignores_undefined: self.is_from_changed_data,
            };
            for range in self.snapshot.suspects(storage, &test, self.ignored.as_ref())? {
                if let Some(difference) = self.difference_within(step, field, &test, range, origin)? {
                    return Ok(Some(difference));
                }
            }
        }
        Ok(None)
    }

    /// The same for one field, in a range of bytes that holds whole elements.
    fn difference_within(
        &self,
        step: &Step,
        field: &Field,
        test: &Test,
        range: Range<usize>,
        origin: &str,
    ) -> Result<Option<String>, Error> {
        let (name, element) = (&step.buffers.names[self.buffer], &step.buffers.types[self.buffer]);
        let own = step.buffers.storage[self.buffer].read_part(range.clone())?;
        let wanted = self.snapshot.read_part(range.clone())?;
        let elements = range.start / element.size..range.end / element.size;
        let ignored = self.ignored.as_ref().map(|marks| marks.read_part(elements)).transpose()?.unwrap_or_default();

        let (number, length) = (field.number, field.number.significant_bytes());
        let pair = |place: usize| [&own[place..][..length], &wanted[place..][..length]];
        let counts = |place: usize| {
            let is_undefined = test.ignores_undefined && number.is_float() && !number.read(pair(place)[1]).is_finite();
            !is_undefined && ignored.get(place / element.size) != Some(&1)
        };
        let differs = |&place: &usize| !is_close(number, pair(place), test.tolerance, test.margin) && counts(place);
        let Some(place) = element.places(field, range.len()).find(differs) else { return Ok(None) };

        let ([own, wanted], place) = (pair(place), range.start + place);
        let what = format!("{} of buffer {name:?}", name_of(place, field, element.size));
        Ok(Some(match number {
            Number::Bytes(size) => {
                let advice = if size > size_of::<u64>() { OPAQUE_ADVICE } else { "" };
                let byte = place + own.iter().zip(wanted).take_while(|(own, wanted)| own == wanted).count();
                format!("buffer {name:?} differs from {origin}'s at byte {byte}{advice}")
            }
            _ => format!("{what} is {}, where {origin} gives {}", show(number, own), show(number, wanted)),
        }))
    }
}

#[inline]
fn is_close(number: Number, [own, wanted]: [&[u8]; 2], tolerance: f64, margin: f64) -> bool {
    let (own, wanted, margin, low_difference) = match number {
        Number::F16 | Number::BF16 | Number::F32 | Number::F64 => (number.read(own), number.read(wanted), margin, 0.0),
        _ if own == wanted => return true,
        Number::F80 | Number::F128 => {
            // These pass the range and the precision of an f64, so all is taken relative to the larger exponent.
            let (own, wanted) = (number.read_wide(own), number.read_wide(wanted));
            let exponent = own.exponent.max(wanted.exponent);
            let [own_unit, wanted_unit] = [own, wanted].map(|wide| 2f64.powi(wide.exponent - exponent));
            let margin = if margin == 0.0 { 0.0 } else { margin * 2f64.powi(-exponent) };
            (own.high * own_unit, wanted.high * wanted_unit, margin, own.low * own_unit - wanted.low * wanted_unit)
        }
        _ => return false,
    };
    if !own.is_finite() || !wanted.is_finite() {
        return own == wanted || own.is_nan() && wanted.is_nan();
    }
    (own - wanted + low_difference).abs() <= tolerance * wanted.abs() + margin
}

/// The number that begins at byte `place`, as in `element 3` or `velocity[1] of element 3`.
fn name_of(place: usize, field: &Field, element_size: usize) -> String {
    let (element, part) = (place / element_size, (place % element_size - field.offset) / field.number.size());
    match (field.name.as_str(), field.count) {
        ("", 1) => format!("element {element}"),
        ("", _) => format!("part {part} of element {element}"),
        (name, 1) => format!("{name} of element {element}"),
        (name, _) => format!("{name}[{part}] of element {element}"),
    }
}

fn show(number: Number, bytes: &[u8]) -> String {
    if number.is_float() {
        return format!("{:e}", number.read(bytes));
    }
    let is_negative = matches!(number, Number::Signed(_)) && bytes.last().is_some_and(|&top| top >= 0x80);
    let mut widened = [if is_negative { 0xff } else { 0 }; 16];
    widened.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    i128::from_le_bytes(widened).to_string()
}
