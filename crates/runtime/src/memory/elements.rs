//! Sets of a buffer's elements, and looking at or changing such a set wherever the buffer is.

use std::collections::BTreeMap;
use std::ops::Range;

use khumbu_core::Span;

use crate::memory::buffer::Area;
use crate::{Buffers, Error};

/// Memory is compared, and brought from a GPU or a file, in blocks of about this many bytes.
pub(crate) const BLOCK: usize = 1 << 20;
/// A box with more runs than this has its gaps closed, as the list would take more memory than the data.
const MOST_RUNS: usize = 1 << 20;

/// Flat offsets, as *runs*: ranges that ascend, are not empty, and do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Elements(Vec<Range<usize>>);

/// Some elements of some buffers, by the buffers' indices.
pub(crate) type Regions = BTreeMap<usize, Elements>;

impl FromIterator<Range<usize>> for Elements {
    fn from_iter<I: IntoIterator<Item = Range<usize>>>(ranges: I) -> Self {
        let mut runs = Vec::from_iter(ranges.into_iter().filter(|range| !range.is_empty()));
        runs.sort_by_key(|run| run.start);
        runs.dedup_by(|next, run| {
            let touches = next.start <= run.end;
            run.end = if touches { run.end.max(next.end) } else { run.end };
            touches
        });
        Self(runs)
    }
}

impl From<Area> for Elements {
    fn from(mut area: Area) -> Self {
        let (mut runs, dimensions) = (1, usize::from(area.dimensions));
        for dimension in 0..dimensions {
            let (span, size) = (area.spans[dimension], area.shape[dimension]);
            if runs > MOST_RUNS && span.start < span.end {
                area.spans[dimension] = Span { start: 0, end: size, step: 1 };
            } else if runs * area.count(dimension) > MOST_RUNS {
                area.spans[dimension].step = 1;
            }
            runs *= area.count(dimension);
        }
        Self::product(&area.shape, &Vec::from_iter(area.spans[..dimensions].iter().copied().map(Self::along)))
    }
}

impl Elements {
    /// The places of a span in its own dimension.
    pub fn along(span: Span) -> Self {
        let length = if span.step == 1 { span.end.saturating_sub(span.start).max(1) } else { 1 };
        (span.start..span.end).step_by(span.step.max(length)).map(|start| start..start + length).collect()
    }

    /// The elements whose place in each dimension of a row-major `shape` is one of that dimension's `places`.
    pub fn product(shape: &[usize], places: &[Self]) -> Self {
        let is_whole = |dimension: usize| places[dimension].count() == shape[dimension];
        let last = (0..places.len()).rfind(|&dimension| !is_whole(dimension)).unwrap_or(0);
        let mut rows = vec![0];
        for (size, places) in shape.iter().zip(&places[..last]) {
            rows = rows.iter().flat_map(|row| places.iter().map(move |place| row * size + place)).collect();
        }
        let inner: usize = shape[last + 1..].iter().product();
        let of_row = |row: usize| {
            let offset = move |place: usize| (row * shape[last] + place) * inner;
            places[last].0.iter().map(move |run| offset(run.start)..offset(run.end))
        };
        rows.into_iter().flat_map(of_row).collect()
    }

    pub fn runs(&self) -> &[Range<usize>] {
        &self.0
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().flat_map(Range::clone)
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(Range::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The elements for which `keeps` holds, given whether each set has them. It must not hold for those in neither.
    pub fn combine(&self, other: &Self, keeps: fn(bool, bool) -> bool) -> Self {
        // Each bound of a run enters or leaves its set.
        let mut bounds = [self, other].map(|set| set.0.iter().flat_map(|run| [run.start, run.end]).peekable());
        let (mut is_inside, mut start, mut runs) = ([false; 2], None, Vec::new());
        while let Some(place) = bounds.iter_mut().filter_map(|bounds| bounds.peek().copied()).min() {
            for (is_inside, bounds) in is_inside.iter_mut().zip(&mut bounds) {
                *is_inside ^= bounds.next_if_eq(&place).is_some();
            }
            if keeps(is_inside[0], is_inside[1]) {
                start.get_or_insert(place);
            } else {
                runs.extend(start.take().map(|start| start..place));
            }
        }
        Self(runs)
    }

    pub fn with(&self, other: &Self) -> Self {
        self.combine(other, |own, other| own || other)
    }

    pub fn without(&self, other: Option<&Self>) -> Self {
        other.map_or_else(|| self.clone(), |other| self.combine(other, |own, other| own && !other))
    }

    /// About `count` of them: short stretches from the first to the last, which are cheap to fetch from anywhere.
    pub fn sample(&self, count: usize) -> Self {
        const STRETCHES: usize = 64;
        let (all, length) = (self.count(), count.div_ceil(STRETCHES));
        if all <= count.max(STRETCHES) {
            return self.clone();
        }
        let mut starts = (0..STRETCHES).map(|stretch| stretch * (all - length) / (STRETCHES - 1)).peekable();
        let (mut passed, mut stretches) = (0, Vec::new());
        for run in &self.0 {
            while let Some(start) = starts.next_if(|&start| start < passed + run.len()) {
                let start = run.start + start - passed;
                stretches.push(start..run.end.min(start + length));
            }
            passed += run.len();
        }
        stretches.into_iter().collect()
    }

    /// Its runs in groups that each lie within one block, for elements of `size` bytes.
    fn by_block(&self, size: usize) -> Vec<Vec<Range<usize>>> {
        let (length, mut groups) = (BLOCK.div_ceil(size.max(1)), Vec::<Vec<Range<usize>>>::new());
        for run in &self.0 {
            for part in run.clone().step_by(length).map(|start| start..run.end.min(start + length)) {
                match groups.last_mut() {
                    Some(group) if part.end - group[0].start <= length => group.push(part),
                    _ => groups.push(vec![part]),
                }
            }
        }
        groups
    }
}

/// The union of some sets for each buffer.
pub(crate) fn regions(parts: impl IntoIterator<Item = (usize, Elements)>) -> Regions {
    let mut regions = Regions::new();
    for (buffer, elements) in parts {
        let known = regions.entry(buffer).or_default();
        *known = if known.is_empty() { elements } else { known.with(&elements) };
    }
    regions
}

impl Buffers {
    /// All elements of a buffer.
    pub(crate) fn all(&self, buffer: usize) -> Elements {
        self.areas[buffer].into()
    }

    /// Calls `look` with the offset and the bytes of each run of `elements`, or of each part of a long one.
    pub(crate) fn visit(
        &self,
        buffer: usize,
        elements: &Elements,
        mut look: impl FnMut(usize, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (storage, size) = (&self.storage[buffer], self.types[buffer].size);
        for group in elements.by_block(size) {
            let (first, end) = (group[0].start, group[group.len() - 1].end);
            let bytes = storage.read_part(first * size..end * size)?;
            group
                .iter()
                .try_for_each(|run| look(run.start, &bytes[(run.start - first) * size..][..run.len() * size]))?;
        }
        Ok(())
    }

    /// The same, to change them. Unless it `is_alone`, a message may be arriving between the runs. Then a GPU gets each
    /// run back by itself, and not its whole block.
    pub(crate) fn edit(
        &mut self,
        buffer: usize,
        elements: &Elements,
        is_alone: bool,
        mut change: impl FnMut(usize, &mut [u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (storage, size) = (&mut self.storage[buffer], self.types[buffer].size);
        let together = if is_alone && storage.gpu.is_some() { usize::MAX } else { 1 };
        for group in elements.by_block(size).iter().flat_map(|group| group.chunks(together)) {
            let (first, end) = (group[0].start, group[group.len() - 1].end);
            storage.edit(first * size..end * size, |bytes| {
                let mut runs = group.iter();
                runs.try_for_each(|run| change(run.start, &mut bytes[(run.start - first) * size..][..run.len() * size]))
            })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_box_has_the_elements_that_it_holds_and_sets_combine_like_their_elements() {
        let boxes = [[(0, 4, 1), (0, 6, 1)], [(1, 3, 1), (2, 6, 3)], [(0, 4, 2), (0, 6, 1)], [(2, 2, 1), (0, 6, 1)]];
        let sets = boxes.map(|spans| {
            let mut area = Area::whole(0, 0, 2, [4, 6, 1, 1, 1, 1, 1, 1], 8);
            area.spans[..2].copy_from_slice(&spans.map(|(start, end, step)| Span { start, end, step }));
            assert!(Elements::from(area).iter().eq((0..24).filter(|&offset| area.holds(offset))), "{spans:?}");
            Elements::from(area)
        });
        for (a, b) in sets.iter().flat_map(|a| sets.iter().map(move |b| (a, b))) {
            let has = |set: &Elements, offset: usize| set.iter().any(|own| own == offset);
            let odd = (0..24).filter(|&offset| has(a, offset) != has(b, offset));
            assert_eq!(a.combine(b, |a, b| a != b), odd.map(|offset| offset..offset + 1).collect());
        }
    }
}
