//! Changes to a program's numbers that still make sense to the program. Nothing here is collective.
//!
//! A change is a rule, and not a copy: it takes no memory, and gives the same values each time that it is applied.

use crate::memory::element::{ElementType, Field};
use crate::memory::elements::{Elements, Regions};
use crate::{Buffers, Error, Number, Step};

/// So many elements of a buffer are looked at to learn what its values are like.
pub(crate) const SAMPLE: usize = 4096;
/// Noise moves a value by up to this share of itself, unless the tolerance would hide that.
const SLIGHT: f64 = 1e-2;
/// It moves it by up to this many times the tolerance, so that most values leave that, but never by more than half.
const TOLERANCES: f64 = 25.0;
/// [`Noise::Visible`] is at least this share of a value, so that it outlasts being multiplied by a time step.
const VISIBLE: f64 = 1e-5;
/// Noise on zeros is a share of at least this, so that products of a few such values do not underflow in single precision.
const SMALLEST_QUANTITY: f64 = 1e-9;
/// Multiplying by it scatters neighbouring places, so that differences change too. It is 2^32 over the golden ratio.
const SCATTER: u32 = 0x9e37_79b9;
/// A field is at rest if one value fills this share of it.
const AT_REST: f64 = 0.25;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rule {
    /// The values that equal `usual` move by up to `step`.
    Roughen { usual: f64, step: f64 },
    /// The same, and the others move a `share` towards `usual`. So a position stays in its domain, and a density positive.
    Jitter { usual: f64, step: f64, share: f64 },
    /// About half of the values that equal `usual` become `other`. So a mask stays a mask, and an index an index.
    Mix { usual: f64, other: f64 },
    /// Floats move far beyond any tolerance, but stay finite, as a kernel may clear one by multiplying with 0. Anything else
    /// takes the next value that is different, so that an index stays in its range.
    Spoil,
    /// Floats move by one unit in the last place. Whole numbers have not been rounded, and stay.
    LastPlace,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Change {
    pub buffer: usize,
    pub field: Field,
    pub elements: Elements,
    pub rule: Rule,
}

/// A number from 0 to 1 that looks random, and is the same for the same arguments. It is SplitMix64's last step.
#[inline]
pub(crate) fn random(seed: usize, place: usize) -> f64 {
    let bits = (place as u64 ^ (seed as u64) << 40).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 11) as f64 / (1u64 << 53) as f64
}

/// Calls `work` with the kind, the place and the bytes of each number of `field`, in elements from `first` on.
#[inline(always)]
fn each(
    element: &ElementType,
    field: &Field,
    first: usize,
    bytes: &mut [u8],
    mut work: impl FnMut(Number, usize, &mut [u8]),
) {
    let (number, first) = (field.number, first * element.size / field.number.size());
    // Arrays of plain floats get loops of their own, which the compiler can vectorise.
    match (number, field.range().len() == element.size) {
        (Number::F64, true) => each_of_size::<8>(first, bytes, |place, own| work(Number::F64, place, own)),
        (Number::F32, true) => each_of_size::<4>(first, bytes, |place, own| work(Number::F32, place, own)),
        _ => {
            for place in element.places(field, bytes.len()) {
                work(number, first + place / number.size(), &mut bytes[place..][..number.size()]);
            }
        }
    }
}

#[inline(always)]
fn each_of_size<const BYTES: usize>(first: usize, bytes: &mut [u8], mut work: impl FnMut(usize, &mut [u8])) {
    for (place, own) in bytes.as_chunks_mut::<BYTES>().0.iter_mut().enumerate() {
        work(first + place, own);
    }
}

/// Gives each finite float of a field the value that `new` makes of its place and its present value.
#[inline(always)]
pub(crate) fn set_floats(
    buffers: &mut Buffers,
    (buffer, field, elements): (usize, &Field, &Elements),
    new: impl Fn(usize, f64) -> f64,
) -> Result<(), Error> {
    let element = buffers.types[buffer].clone();
    buffers.edit(buffer, elements, true, |first, bytes| {
        each(&element, field, first, bytes, |number, place, bytes| {
            let old = number.read(bytes);
            let value = new(place, old);
            if old.is_finite() && value != old {
                number.write(value, bytes);
            }
        });
        Ok(())
    })
}

/// [Flips](Number::flip) every number of some elements. `is_alone` is as for [`Buffers::edit`].
pub(crate) fn flip(buffers: &mut Buffers, buffer: usize, elements: &Elements, is_alone: bool) -> Result<(), Error> {
    let element = buffers.types[buffer].clone();
    buffers.edit(buffer, elements, is_alone, |first, bytes| {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has AVX2.
            return unsafe { flip_with_avx2(&element, first, bytes) };
        }
        flip_run(&element, first, bytes)
    })
}

#[inline(always)]
fn flip_run(element: &ElementType, first: usize, bytes: &mut [u8]) -> Result<(), Error> {
    for field in &element.fields {
        each(
            element,
            field,
            first,
            bytes,
            #[inline(always)]
            |number, place, bytes| number.flip(bytes, (place as u32).wrapping_mul(SCATTER)),
        );
    }
    Ok(())
}

/// Flipping takes a third of a check's time without wide vectors.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn flip_with_avx2(element: &ElementType, first: usize, bytes: &mut [u8]) -> Result<(), Error> {
    flip_run(element, first, bytes)
}

impl Change {
    pub fn apply(&self, step: &mut Step) -> Result<(), Error> {
        let seed = step.ranks.rank() << 12 ^ self.buffer;
        let (buffers, own, number) = (&mut step.buffers, (self.buffer, &self.field, &self.elements), self.field.number);
        // Looking a number up is quicker than drawing it. Each pass through the table starts at another place.
        let table: [f64; 256] = std::array::from_fn(|place| 0.1 + 0.9 * random(seed, place));
        let noise = |place: usize, share: f64| {
            share * table[place.wrapping_add((place >> 8).wrapping_mul(SCATTER as usize) >> 24) % 256]
        };
        match self.rule {
            Rule::Roughen { usual, step } => {
                set_floats(buffers, own, |place, value| if value == usual { value + noise(place, step) } else { value })
            }
            Rule::Jitter { usual, step, share } => set_floats(buffers, own, |place, value| {
                let way =
                    if (usual - value).abs() < value.abs() { usual - value } else { value.copysign(usual - value) };
                value + noise(place, if value == usual { step } else { share * way })
            }),
            Rule::Mix { usual, other } => {
                let moves = |place| self.elements.count() == 1 || random(seed, place) < 0.5;
                set_floats(buffers, own, |place, value| if value == usual && moves(place) { other } else { value })
            }
            Rule::Spoil if number.is_float() => {
                set_floats(buffers, own, |_, value| if value.abs() > 1.0 { -value } else { value + 2.0 })
            }
            Rule::Spoil => {
                let element = buffers.types[self.buffer].clone();
                buffers.edit(self.buffer, &self.elements, true, |_, bytes| {
                    rotate(bytes, &Vec::from_iter(element.places(&self.field, bytes.len())), number.size());
                    Ok(())
                })
            }
            Rule::LastPlace => set_floats(buffers, own, |place, value| {
                let unit = (number.epsilon() * value).copysign(random(seed, place) - 0.5);
                if value.fract() == 0.0 { value } else { value + unit }
            }),
        }
    }
}

/// Gives each value at `places` the next one after it that is different, going round at the end.
fn rotate(bytes: &mut [u8], places: &[usize], size: usize) {
    let before = bytes.to_vec();
    let values = Vec::from_iter(places.iter().map(|&place| &before[place..][..size]));
    let Some(mut next) = values.iter().copied().find(|value| Some(value) != values.last()) else { return };
    for (index, &place) in places.iter().enumerate().rev() {
        next = values.get(index + 1).copied().filter(|&following| following != values[index]).unwrap_or(next);
        bytes[place..][..size].copy_from_slice(next);
    }
}

/// The floats of a field in some elements, in order.
pub(crate) fn values(buffers: &Buffers, buffer: usize, field: &Field, elements: &Elements) -> Result<Vec<f64>, Error> {
    let (element, mut values) = (&buffers.types[buffer], Vec::new());
    buffers.visit(buffer, elements, |_, bytes| {
        values.extend(element.places(field, bytes.len()).map(|place| field.number.read(&bytes[place..])));
        Ok(())
    })?;
    Ok(values)
}

/// Each field of floats in some regions.
pub(crate) fn float_fields<'a>(buffers: &Buffers, regions: &'a Regions) -> Vec<(usize, Field, &'a Elements)> {
    let fields = |(&buffer, elements): (&usize, &'a Elements)| {
        let floats = buffers.types[buffer].fields.iter().filter(|field: &&Field| field.number.is_float());
        floats.map(move |field| (buffer, field.clone(), elements))
    };
    regions.iter().filter(|(_, elements)| !elements.is_empty()).flat_map(fields).collect()
}

/// Some buffers, whole.
pub(crate) fn whole(buffers: &Buffers, some: impl IntoIterator<Item = usize>) -> Regions {
    some.into_iter().map(|buffer| (buffer, buffers.all(buffer))).collect()
}

/// What a sample of a field of floats is like.
pub(crate) struct Survey {
    /// The commonest value if that is common, and otherwise the median.
    pub usual: f64,
    /// The share of the sample that has this value.
    pub filled: f64,
    /// The share of itself by which noise should move a value.
    share: f64,
    /// How far it should move the usual value.
    step: f64,
}

impl Survey {
    pub fn of(
        buffers: &Buffers,
        (buffer, field, elements): (usize, &Field, &Elements),
        tolerance: Option<f64>,
    ) -> Result<Self, Error> {
        let mut sample = values(buffers, buffer, field, &elements.sample(SAMPLE))?;
        sample.retain(|value| value.is_finite());
        sample.sort_by(f64::total_cmp);
        let commonest = sample.chunk_by(|a, b| a == b).max_by_key(|alike| alike.len()).unwrap_or_default();
        // Among few values, each one is common. A lone value is at rest only if it is 0.
        let is_repeated = commonest.len() > 1 || sample == [0.0];
        let filled = if is_repeated { commonest.len() as f64 / sample.len() as f64 } else { 0.0 };
        let usual = if filled >= AT_REST { commonest.first() } else { sample.get(sample.len() / 2) };
        let share = (TOLERANCES * tolerance.unwrap_or(field.number.default_tolerance())).clamp(SLIGHT, 0.5);
        let usual = usual.copied().unwrap_or(0.0);
        Ok(Self { usual, filled, share, step: if usual == 0.0 { share } else { -share * usual } })
    }

    pub fn roughen_if_at_rest(&self) -> Option<Rule> {
        (self.filled >= AT_REST).then_some(Rule::Roughen { usual: self.usual, step: self.step })
    }

    /// Jitter leaves zeros as they are, unless they are the usual value.
    pub fn roughen_zeros(&self) -> Option<Rule> {
        Some(Rule::Roughen { usual: 0.0, step: self.step.abs() })
    }

    pub fn jitter(&self) -> Option<Rule> {
        Some(Rule::Jitter { usual: self.usual, step: self.step, share: self.share })
    }
}

/// How much a value at rest is moved. Less is safer: the program may abort on a negative pressure, or index a table.
#[derive(Clone, Copy)]
pub(crate) enum Noise {
    /// Only the last quarter of its digits change, which is enough where bits are compared.
    Faint,
    /// It leaves the tolerance.
    Visible,
}

/// The size of the smallest kind of quantity in some regions, if that is below 1. A zero has no size of its own.
fn smallest_quantity(buffers: &Buffers, regions: &Regions) -> Result<f64, Error> {
    let mut smallest = 1.0_f64;
    for (buffer, field, elements) in float_fields(buffers, regions) {
        let largest_of = |elements: &Elements| {
            let mut largest = 0.0_f64;
            buffers.visit(buffer, elements, |_, bytes| {
                let places = buffers.types[buffer].places(&field, bytes.len());
                largest = places.map(|place| field.number.read(&bytes[place..]).abs()).fold(largest, f64::max);
                Ok(())
            })?;
            Ok::<_, Error>(Some(largest).filter(|largest| largest.is_normal()))
        };
        // A sample misses a point source.
        let largest =
            largest_of(&elements.sample(SAMPLE))?.map_or_else(|| largest_of(elements), |own| Ok(Some(own)))?;
        smallest = smallest.min(largest.unwrap_or(1.0));
    }
    Ok(smallest)
}

/// A change for each field of floats in `regions` for which `pick` has a rule, going by what they hold now.
pub(crate) fn for_floats(
    buffers: &Buffers,
    regions: &Regions,
    (tolerance, noise): (Option<f64>, Noise),
    pick: impl Fn(&Survey) -> Option<Rule>,
) -> Result<Vec<Change>, Error> {
    let (mut changes, mut smallest) = (Vec::new(), None);
    for (buffer, field, elements) in float_fields(buffers, regions) {
        let mut survey = Survey::of(buffers, (buffer, &field, elements), tolerance)?;
        let share = match noise {
            Noise::Faint => field.number.epsilon().max(f64::EPSILON).powf(0.75),
            Noise::Visible => (TOLERANCES * tolerance.unwrap_or(field.number.default_tolerance())).max(VISIBLE),
        };
        if survey.usual == 0.0 && smallest.is_none() {
            smallest = Some(smallest_quantity(buffers, regions)?.max(SMALLEST_QUANTITY));
        }
        // Upwards, since a value at the start of a table must not fall off it, and one at its end is rounded down.
        let size = smallest.filter(|_| survey.usual == 0.0).unwrap_or(survey.usual.abs());
        survey.step = share.min(survey.share) * size;
        changes.extend(pick(&survey).map(|rule| Change { buffer, field, elements: elements.clone(), rule }));
    }
    Ok(changes)
}
