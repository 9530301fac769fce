//! Gives variety to floats that are too plain to tell kernels apart: all alike, or mostly blank.
//!
//! Such a buffer may be a solution that starts at rest. But it may as well be a mask, a flag or a constant coefficient,
//! and a right kernel may rely on that. So there are two sets of changes: those that every right kernel must bear, and
//! bolder ones, on which a difference is only a reason for a warning.

use std::collections::BTreeSet;

use crate::measure::disturb::{self, Floats};
use crate::measure::rig::{Contents, Rig};
use crate::measure::{accesses, variation};
use crate::{Error, Step};

/// How far a buffer's plain floats may be changed.
#[derive(Clone, Copy, PartialEq)]
enum Licence {
    /// To any values nearby.
    Any,
    /// Whole numbers stay whole, so that a mask stays a mask, and an index an index. Constant fractions stay.
    WholeNumbers,
    /// Only a field of zeros is changed, to zeros and ones.
    Zeros,
}

/// Two sets of changes to the program's state.
#[derive(Default)]
pub(crate) struct Variety {
    pub careful: Contents,
    pub bold: Contents,
}

/// Collective: varies the plain data. The buffers `at_rest` are written by the `variable` ops but do not change, and
/// `spoilt` differs from the program's state in what the step only overwrites.
pub(crate) fn find(
    rig: &mut Rig,
    variable: &[usize],
    at_rest: &BTreeSet<usize>,
    spoilt: &Contents,
) -> Result<Variety, Error> {
    let all_ops = accesses::all_ops(rig.step);
    let written = accesses::written(rig.step, &all_ops);
    let mut candidates = &accesses::touched(rig.step, &all_ops) - &variation::private_buffers(rig.step);
    candidates.retain(|&buffer| {
        let has_floats = rig.step.buffers.types[buffer].fields.iter().any(|field| field.number.is_float());
        has_floats && !rig.poisoned.contains(&buffer) && disturb::is_writable(rig.step, buffer)
    });

    rig.reset()?;
    // What the kernels update in place is an input too.
    let mut inputs = accesses::touched(rig.step, variable);
    inputs.retain(|buffer| !spoilt.contains_key(buffer) && !rig.poisoned.contains(buffer));
    inputs = &inputs | &accesses::read(rig.step, variable);
    let is_only_input = |buffer: usize| inputs.iter().all(|&input| input == buffer);
    let mut has_variety = false;
    for &input in &inputs {
        if !has_variety {
            let bytes = rig.read([input])?.remove(&input).unwrap_or_default();
            has_variety = !is_mostly_one_element(&bytes, rig.step.buffers.types[input].size);
        }
    }
    // Beside data with variety, a plain buffer that no op writes is most likely plain by its nature.
    let for_constants = if rig.anywhere(has_variety)? { Licence::Zeros } else { Licence::WholeNumbers };

    let mut variety = Variety::default();
    for buffer in candidates {
        let bytes = rig.read([buffer])?.remove(&buffer).unwrap_or_default();
        let areas = &rig.step.buffers.areas;
        let source = Source {
            buffer,
            bytes: &bytes,
            spoilt: spoilt.get(&buffer).map(Vec::as_slice),
            has_output_shape: written.iter().any(|&output| areas[output].shape == areas[buffer].shape),
            is_at_rest: at_rest.contains(&buffer),
        };
        let licence = if written.contains(&buffer) || is_only_input(buffer) { Licence::Any } else { for_constants };
        for (changes, licence) in [(&mut variety.careful, licence), (&mut variety.bold, Licence::Any)] {
            changes.extend(source.varied(rig.step, rig.tolerance, licence).map(|bytes| (buffer, bytes)));
        }
    }
    Ok(variety)
}

/// Whether one element fills most of a buffer. A lone element does.
pub(crate) fn is_mostly_one_element(bytes: &[u8], size: usize) -> bool {
    let mut elements = Vec::from_iter(bytes.chunks(size.max(1)));
    if elements.is_empty() {
        return true;
    }
    // An element that fills most of a sorted list lies in its middle.
    let middle = elements.len() / 2;
    let commonest = *elements.select_nth_unstable(middle).1;
    let count = elements.iter().filter(|&&element| element == commonest).count();
    count as f64 >= disturb::MOSTLY * elements.len() as f64
}

/// A buffer that may be varied.
struct Source<'a> {
    buffer: usize,
    bytes: &'a [u8],
    spoilt: Option<&'a [u8]>,
    /// A table may be mostly zeros by its nature. A field of the solution has an output's shape.
    has_output_shape: bool,
    is_at_rest: bool,
}

impl Source<'_> {
    /// Its bytes with variety put into them, if any field needs that.
    fn varied(&self, step: &Step, tolerance: Option<f64>, licence: Licence) -> Option<Vec<u8>> {
        let (element, mut bytes) = (&step.buffers.types[self.buffer], self.bytes.to_vec());
        for field in element.fields.iter().filter(|field| field.number.is_float()) {
            // What the step only overwrites is no input. In a record, other fields may be.
            let is_overwritten = |place: usize| {
                let at = place..place + field.number.size();
                self.spoilt.is_some_and(|spoilt| spoilt[at.clone()] != self.bytes[at])
            };
            if element.places(field, bytes.len()).any(is_overwritten) {
                continue;
            }
            let mut floats = Floats::new(step, self.buffer, field, &mut bytes, tolerance);
            match (floats.plain_value(), licence) {
                (Some(_), Licence::Any) => floats.vary(),
                (Some(0.0), _) => floats.vary_by_one(),
                (Some(value), Licence::WholeNumbers) if value.fract() == 0.0 => floats.vary_by_one(),
                (Some(_), _) | (None, Licence::Zeros) => {}
                (None, _) => {
                    let is_scattered = self.has_output_shape && floats.scatter();
                    if self.is_at_rest && !is_scattered {
                        floats.jitter();
                    }
                }
            }
        }
        (bytes != self.bytes).then_some(bytes)
    }
}
