//! Whether a buffer holds what it should. Nothing here is collective.
//!
//! A float may differ from the expected one by the tolerance times the sum of two magnitudes: its own, and the [scale] of
//! its field. It may always differ by the field's [rounding noise](super::rounding).

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use crate::gpu::sieve::Test;
use crate::memory::element::Field;
use crate::memory::snapshot::Snapshot;
use crate::verify::change::SAMPLE;
use crate::{Buffers, Error, Number};

/// Added where bytes of unknown meaning differ, if they are enough to hold more than one integer.
const OPAQUE_ADVICE: &str = "; if its elements hold floats or padding, describe them with `field`";

/// The magnitude of an ordinary value in a sample, which outliers cannot move.
///
/// It is the median of the distinct magnitudes other than zero, so a marker for missing data, such as 1e20, counts once
/// however many cells hold it. A field that is nearly constant has too few distinct values to outvote its outliers, so
/// the plain median is an upper limit. And a lone magnitude among zeros counts as at most 1.
pub(crate) fn scale(sample: &[f64]) -> f64 {
    let mut all = Vec::from_iter(sample.iter().map(|value| value.abs()).filter(|value| value.is_normal()));
    all.sort_by(f64::total_cmp);
    let mut distinct = all.clone();
    distinct.dedup();
    let median = |sorted: &[f64]| sorted.get(sorted.len().saturating_sub(1) / 2).copied().unwrap_or(0.0);
    median(&distinct).min(median(&all)).min(if distinct.len() == 1 { 1.0 } else { f64::MAX })
}

/// How close two results must be.
#[derive(Clone, Copy)]
pub(crate) enum Closeness {
    SameBits,
    /// Within this tolerance, or else the default of each kind of float, for each of so many steps.
    Within(Option<f64>, usize),
}

/// What a buffer should hold.
pub(crate) struct Expected {
    pub buffer: usize,
    pub snapshot: Rc<Snapshot>,
    /// What it held before the step, if the elements that the step left alone may hold anything.
    pub before: Option<Rc<Snapshot>>,
    /// Whether anything will do where a float is not finite, as changed data may make a kernel divide by zero.
    pub ignores_undefined: bool,
    /// For each field, its rounding noise, once that has been measured.
    pub noise: Vec<f64>,
    scales: OnceCell<Vec<f64>>,
}

impl Expected {
    pub fn new(buffer: usize, snapshot: Rc<Snapshot>, ignores_undefined: bool) -> Self {
        Self { buffer, snapshot, before: None, ignores_undefined, noise: Vec::new(), scales: OnceCell::new() }
    }

    fn scales(&self, buffers: &Buffers) -> Result<&[f64], Error> {
        if self.scales.get().is_none() {
            let (element, mut bytes) = (&buffers.types[self.buffer], Vec::new());
            for run in buffers.all(self.buffer).sample(SAMPLE).runs() {
                bytes.extend_from_slice(&self.snapshot.read_part(run.start * element.size..run.end * element.size)?);
            }
            let of_field = |field: &Field| {
                let places = element.places(field, if field.number.is_float() { bytes.len() } else { 0 });
                scale(&Vec::from_iter(places.map(|place| field.number.read(&bytes[place..]))))
            };
            self.scales.get_or_init(|| element.fields.iter().map(of_field).collect());
        }
        Ok(self.scales.get().expect("it was just set"))
    }

    /// How the buffer differs from what `origin` gave.
    pub fn difference(&self, buffers: &Buffers, closeness: Closeness, origin: &str) -> Result<Option<String>, Error> {
        let (storage, element) = (&buffers.storage[self.buffer], &buffers.types[self.buffer]);
        for (index, (field, scale)) in element.fields.iter().zip(self.scales(buffers)?).enumerate() {
            let (tolerance, noise) = match closeness {
                Closeness::SameBits => (0.0, 0.0),
                Closeness::Within(given, steps) => {
                    let noise = self.noise.get(index).copied().unwrap_or(0.0);
                    (steps as f64 * given.unwrap_or(field.number.default_tolerance()), noise)
                }
            };
            let Field { offset, count, number, .. } = *field;
            let (margin, ignores_undefined) = (noise.max(tolerance * scale), self.ignores_undefined);
            let test = Test { stride: element.size, offset, count, number, tolerance, margin, ignores_undefined };
            for range in self.snapshot.suspects(storage, &test)? {
                if let Some(difference) = self.difference_within(buffers, field, &test, range, origin)? {
                    return Ok(Some(difference));
                }
            }
        }
        Ok(None)
    }

    /// The same for one field, in a range of bytes that holds whole elements.
    fn difference_within(
        &self,
        buffers: &Buffers,
        field: &Field,
        test: &Test,
        range: Range<usize>,
        origin: &str,
    ) -> Result<Option<String>, Error> {
        let (element, number, length) = (&buffers.types[self.buffer], field.number, field.number.significant_bytes());
        let own = buffers.storage[self.buffer].read_part(range.clone())?;
        let wanted = self.snapshot.read_part(range.clone())?;
        let before = self.before.as_ref().map(|before| before.read_part(range.clone())).transpose()?;

        let pair = |place: usize| [&own[place..][..length], &wanted[place..][..length]];
        let counts = |place: usize| {
            let is_undefined = test.ignores_undefined && number.is_float() && !number.read(pair(place)[1]).is_finite();
            !is_undefined && before.as_ref().is_none_or(|before| before[place..][..length] != *pair(place)[1])
        };
        let differs = |&place: &usize| !is_close(number, pair(place), test.tolerance, test.margin) && counts(place);
        let Some(place) = element.places(field, range.len()).find(differs) else { return Ok(None) };

        let ([own, wanted], place) = (pair(place), range.start + place);
        let what = buffers.element_in_words(self.buffer, place / element.size);
        let part = (place % element.size - field.offset) / number.size();
        let what = match (field.name.as_str(), field.count) {
            ("", 1) => what,
            ("", _) => format!("part {part} of {what}"),
            (name, 1) => format!("{name} of {what}"),
            (name, _) => format!("{name}[{part}] of {what}"),
        };
        Ok(Some(match number {
            Number::Bytes(size) => {
                let advice = if size > size_of::<u64>() { OPAQUE_ADVICE } else { "" };
                let byte = place + own.iter().zip(wanted).take_while(|(own, wanted)| own == wanted).count();
                format!("buffer {:?} differs from {origin}'s at byte {byte}{advice}", buffers.names[self.buffer])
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

fn show(number: Number, bytes: &[u8]) -> String {
    if number.is_float() {
        return format!("{:e}", number.read(bytes));
    }
    let is_negative = matches!(number, Number::Signed(_)) && bytes.last().is_some_and(|&top| top >= 0x80);
    let mut widened = [if is_negative { 0xff } else { 0 }; 16];
    widened.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    i128::from_le_bytes(widened).to_string()
}
