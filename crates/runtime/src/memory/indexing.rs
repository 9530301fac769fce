//! Elements and regions of a buffer, written as the program's own language writes them.

use khumbu_core::Span;
use khumbu_core::loops::{Along, Ends, Loop};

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
    pub(super) fn first(&self, dimension: usize) -> i64 {
        self.lower.get(dimension).copied().unwrap_or(0)
    }

    /// Something of some dimensions, which come slowest first, in the order that the user writes them.
    pub(super) fn as_written(&self, each: impl Iterator<Item = (usize, String)>) -> Vec<String> {
        let mut each = Vec::from_iter(each);
        each.sort_by_key(|(dimension, _)| self.order.get(*dimension));
        each.into_iter().map(|(_, text)| text).collect()
    }

    pub(super) fn in_brackets(&self, each: &[String]) -> String {
        if self.lower.is_empty() { format!("[{}]", each.join(", ")) } else { format!("({})", each.join(", ")) }
    }

    /// One dimension of a region. In Fortran a range includes its end.
    pub(super) fn along(&self, dimension: usize, size: usize, along: &Along, looped: Option<&Loop>) -> String {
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
