//! A copy of some elements of some buffers.

use std::ops::Range;

use crate::memory::elements::{Elements, Regions};
use crate::memory::shelf::Shelf;
use crate::{Buffers, Error};

pub(crate) struct Patch(Vec<(usize, Elements, Shelf)>);

/// The runs of elements of `size` bytes in which `now` differs from `before`. Both begin at the element `first`.
pub(crate) fn differing(first: usize, size: usize, now: &[u8], before: &[u8], runs: &mut Vec<Range<usize>>) {
    let pairs = (first..).zip(now.chunks(size).zip(before.chunks(size)));
    for (element, _) in pairs.take(if now == before { 0 } else { usize::MAX }).filter(|(_, pair)| pair.0 != pair.1) {
        match runs.last_mut() {
            Some(last) if last.end == element => last.end += 1,
            _ => runs.push(element..element + 1),
        }
    }
}

impl Patch {
    /// What `regions` hold now.
    pub fn of(buffers: &Buffers, regions: Regions) -> Result<Self, Error> {
        let copy = |(buffer, elements): (usize, Elements)| {
            let mut shelf = Shelf::new(elements.count() * buffers.types[buffer].size)?;
            buffers.visit(buffer, &elements, |_, bytes| shelf.push(bytes))?;
            Ok((buffer, elements, shelf))
        };
        regions.into_iter().map(copy).collect::<Result<_, _>>().map(Self)
    }

    /// Puts it back. No message may be in flight.
    pub fn restore(&self, buffers: &mut Buffers) -> Result<(), Error> {
        for (buffer, elements, shelf) in &self.0 {
            let mut end = 0;
            buffers.edit(*buffer, elements, true, |_, bytes| {
                end += bytes.len();
                shelf.read(end - bytes.len()..end).map(|kept| bytes.copy_from_slice(&kept))
            })?;
        }
        Ok(())
    }

    /// Those of its elements that now hold something else. Buffers without any are left out.
    pub fn changes(&self, buffers: &Buffers) -> Result<Regions, Error> {
        let mut changes = Regions::new();
        for (buffer, elements, shelf) in &self.0 {
            let (size, mut end, mut runs) = (buffers.types[*buffer].size.max(1), 0, Vec::new());
            buffers.visit(*buffer, elements, |first, bytes| {
                end += bytes.len();
                shelf.read(end - bytes.len()..end).map(|kept| differing(first, size, bytes, &kept, &mut runs))
            })?;
            changes.extend((!runs.is_empty()).then(|| (*buffer, runs.into_iter().collect())));
        }
        Ok(changes)
    }
}

/// A hash of what `regions` hold. It tells whether they have changed, without a copy.
pub(crate) fn digest(buffers: &Buffers, regions: &Regions) -> Result<u64, Error> {
    let mut hasher = xxhash_rust::xxh3::Xxh3Default::new();
    for (&buffer, elements) in regions {
        buffers.visit(buffer, elements, |_, bytes| {
            hasher.update(bytes);
            Ok(())
        })?;
    }
    Ok(hasher.digest())
}
