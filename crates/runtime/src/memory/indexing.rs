//! Elements and regions of a buffer, written as the program's own language writes them.

use khumbu_core::Span;
use khumbu_core::loops::{Along, Ends, Loop};

use crate::Buffers;
use crate::memory::buffer::Area;

/// A bound this close to the end of its dimension is counted from there, so that the text serves any size.
const NEAR_THE_END: usize = 8;

/// How the program indexes a buffer. The default is as in C.
#[derive(Clone, Debug, Default)]
pub struct Indexing {
    /// In Fortran, each dimension's first index, with the slowest dimension first. Elsewhere it is empty.
    pub lower: Vec<i64>,
    /// Where each dimension is written, with the slowest first. If it is empty, they are written in that order.
    pub order: Vec<usize>,
}

impl Indexing {
    fn first(&self, dimension: usize) -> i64 {
        self.lower.get(dimension).copied().unwrap_or(0)
    }

    /// Something of some dimensions, which come slowest first, in the order that the user writes them.
    fn as_written(&self, each: impl Iterator<Item = (usize, String)>) -> Vec<String> {
        let mut each = Vec::from_iter(each);
        each.sort_by_key(|(dimension, _)| self.order.get(*dimension));
        each.into_iter().map(|(_, text)| text).collect()
    }

    fn in_brackets(&self, each: &[String]) -> String {
        if self.lower.is_empty() { format!("[{}]", each.join(", ")) } else { format!("({})", each.join(", ")) }
    }

    /// One dimension of a region. In Fortran a range includes its end.
    fn along(&self, dimension: usize, size: usize, along: &Along, looped: Option<&Loop>) -> String {
        let (first, is_fortran) = (self.first(dimension), !self.lower.is_empty());
        let name = |index: usize| looped.map_or("", |looped| &looped.indices[index].name);
        let range = |length: i64, bound: &dyn Fn(i64) -> String| match length {
            1 => bound(0),
            _ => format!("{}:{}", bound(0), bound(length - i64::from(is_fortran))),
        };
        match along {
            Along::Mapped { index, map, .. } => format!("{}({})", map.name(), name(*index)),
            Along::Near { index, offsets, ends } => {
                let text = range(offsets.end - offsets.start, &|past| {
                    let offset = offsets.start + first + past;
                    if offset == 0 { name(*index).into() } else { format!("{}{offset:+}", name(*index)) }
                });
                match ends {
                    Ends::Inside => text,
                    Ends::Clamped(_) => format!("clamp({text})"),
                    Ends::Periodic(_) => format!("wrap({text})"),
                }
            }
            &Along::Fixed(Span { start: 0, end, step: 1 }) if end == size => ":".into(),
            Along::Fixed(span) => {
                let text = range((span.end - span.start) as i64, &|past| {
                    let place = span.start + past as usize;
                    match size - place {
                        back if back > NEAR_THE_END || back >= place => (place as i64 + first).to_string(),
                        0 => String::new(),
                        1 if is_fortran => "end".into(),
                        back if is_fortran => format!("end-{}", back - 1),
                        back => format!("-{back}"),
                    }
                });
                if span.step > 1 && span.end - span.start > 1 { format!("{text}:{}", span.step) } else { text }
            }
        }
    }
}

impl Area {
    /// An element's place in each dimension.
    pub fn places(&self, mut offset: usize) -> Vec<usize> {
        let mut places = Vec::new();
        for &size in self.shape[..self.dimensions.into()].iter().rev() {
            places.insert(0, offset % size);
            offset /= size;
        }
        places
    }
}

impl Buffers {
    fn indices(&self, buffer: usize, offset: usize) -> Vec<String> {
        let (indexing, places) = (&self.indexings[buffer], self.areas[buffer].places(offset).into_iter());
        indexing.as_written(places.enumerate().map(|(at, place)| (at, (place as i64 + indexing.first(at)).to_string())))
    }

    /// `element 7`, or `element [4, 7]`.
    pub(crate) fn place_in_words(&self, buffer: usize, offset: usize) -> String {
        match &self.indices(buffer, offset)[..] {
            [only] => format!("element {only}"),
            several => format!("element {}", self.indexings[buffer].in_brackets(several)),
        }
    }

    /// `element [4, 7] of buffer "u"`.
    pub(crate) fn element_in_words(&self, buffer: usize, offset: usize) -> String {
        format!("{} of buffer {:?}", self.place_in_words(buffer, offset), self.names[buffer])
    }

    /// `u[4, 7], at an offset of -1 from j and +0 from i`, as seen from an `iteration` of a loop that has this `reach`.
    pub(crate) fn neighbour_in_words(
        &self,
        buffer: usize,
        offset: usize,
        (looped, reach, iteration): (&Loop, &[Along], &[i64]),
    ) -> String {
        let (indexing, places) = (&self.indexings[buffer], self.areas[buffer].places(offset));
        let distance = |(dimension, along): (usize, &Along)| {
            let &Along::Near { index, .. } = along else { return None };
            let distance = places[dimension] as i64 + indexing.first(dimension) - iteration[index];
            Some((dimension, format!("{distance:+} from {}", looped.indices[index].name)))
        };
        let distances = indexing.as_written(reach.iter().enumerate().filter_map(distance)).join(" and ");
        let element = format!("{}{}", self.names[buffer], indexing.in_brackets(&self.indices(buffer, offset)));
        if distances.is_empty() { element } else { format!("{element}, at an offset of {distances}") }
    }

    /// A region as it is declared: `u[j-1:j+2, 1:-1]`, or `u(2:end-1, j-1:j+1)`.
    pub(crate) fn region_in_words(&self, buffer: usize, region: &[Along], looped: Option<&Loop>) -> String {
        let (indexing, area) = (&self.indexings[buffer], &self.areas[buffer]);
        let dimension = |(at, along)| (at, indexing.along(at, area.shape[at], along, looped));
        let mut each = indexing.as_written(region.iter().take(area.dimensions.into()).enumerate().map(dimension));
        let named = each.iter().rposition(|text| text != ":").map_or(0, |last| last + 1);
        if named == 0 || indexing.lower.is_empty() {
            each.truncate(named);
        }
        format!("{}{}", self.names[buffer], if each.is_empty() { String::new() } else { indexing.in_brackets(&each) })
    }
}
