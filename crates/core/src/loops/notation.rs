//! Reading a loop from text: `over j in 1:513, i in 1:-1` and `u[j-1:j+2, i]` or `p[columns(i)]`.

use std::ops::Range;
use std::sync::Arc;

use super::map::is_name;
use super::{Along, Index, Loop, MAX_INDICES, Map, Mode, Reach};
use crate::region::{Dimension, Extent, Sum};

/// One access of a loop, as written.
pub struct Written<'a> {
    /// How the buffer is used.
    pub mode: Mode,
    /// The buffer's name.
    pub buffer: &'a str,
    /// `[…]` as in NumPy, `(…)` as in Fortran, or nothing for the whole buffer.
    pub region: &'a str,
    /// The buffer's dimensions.
    pub extent: Extent,
}

/// An index's end is a number, or lies some way before the end of the dimension that it indexes.
enum End {
    At(i64),
    Back(i64),
}

/// Reads `j in 1:513`. `inclusive` says whether the second bound is the last value, as in Fortran.
/// The start is `None` if it is left out.
fn parse_index(text: &str, inclusive: bool) -> Result<(&str, Option<i64>, End), String> {
    let unreadable = || {
        let (form, back) = if inclusive { ("FIRST:LAST", "end-1") } else { ("START:END", "-1") };
        format!("has `over {text}`, but each index is written `NAME in {form}`, with numbers, or an end like {back}")
    };
    let (name, rest) = text.split_at(text.find([' ', '\t', '=']).ok_or_else(unreadable)?);
    let bounds = rest.trim_start().strip_prefix("in").or(rest.trim_start().strip_prefix('='));
    let (start, end) = bounds.and_then(|bounds| bounds.split_once(':')).ok_or_else(unreadable)?;
    let start = match Sum::parse(start) {
        Some(Sum { name: None, number }) => Some(number),
        None if start.trim().is_empty() => None,
        _ => return Err(unreadable()),
    };
    let end = match Sum::parse(end) {
        Some(Sum { name: None, number }) if inclusive => End::At(number + 1),
        Some(Sum { name: None, number }) if number >= 0 => End::At(number),
        Some(Sum { name: None | Some("end"), number }) => End::Back(-number),
        None if end.trim().is_empty() => End::Back(0),
        _ => return Err(unreadable()),
    };
    if is_name(name) { Ok((name, start, end)) } else { Err(unreadable()) }
}

impl Written<'_> {
    /// For each dimension in the user's order, whether it is written as one number, and not as a range.
    pub fn single_numbers(&self) -> Vec<bool> {
        self.extent.dimensions(self.region).unwrap_or_default().iter().map(Dimension::is_number).collect()
    }

    fn blame(&self, cause: &str) -> String {
        format!("{} {}{}: {cause}", self.mode.keyword(), self.buffer, self.region)
    }
}

/// The start and, if it is known, the end that an index would have if it ran over the whole of the first dimension that
/// it indexes. A dimension that the loop writes counts before one that it reads, and a map's rows count last.
fn full_range(index: usize, written: &[Written], parsed: &[(Vec<Dimension>, Reach)]) -> Option<(i64, Option<i64>)> {
    let mut candidates = Vec::new();
    for (access, (dimensions, reach)) in written.iter().zip(parsed) {
        for (dimension, along) in dimensions.iter().zip(&reach.along).filter(|pair| pair.1.index() == Some(index)) {
            let first = dimension.lower.unwrap_or(0);
            candidates.push(match along {
                Along::Mapped { map, .. } => (2, (map.rows().start, Some(map.rows().end))),
                _ => (i32::from(access.mode == Mode::Reads), (first, dimension.size.map(|size| first + size as i64))),
            });
        }
    }
    candidates.into_iter().min_by_key(|candidate| candidate.0).map(|candidate| candidate.1)
}

impl Loop {
    /// Reads and checks a loop. `over` is the text after that keyword, whose bounds are inclusive in Fortran.
    ///
    /// # Errors
    /// With what is wrong, in words that follow the loop's name.
    pub fn parse(over: &str, inclusive: bool, written: &[Written], maps: &[Arc<Map>]) -> Result<Self, String> {
        let bounds: Vec<_> =
            over.split(',').map(|text| parse_index(text.trim(), inclusive)).collect::<Result<_, _>>()?;
        let names: Vec<&str> = bounds.iter().map(|bounds| bounds.0).collect();
        if names.len() > MAX_INDICES {
            return Err(format!("has {} indices, but a loop has one to {MAX_INDICES}", names.len()));
        }
        if let Some(place) = (1..names.len()).find(|&place| names[..place].contains(&names[place])) {
            return Err(format!("has two indices named {}; rename one", names[place]));
        }

        let mut parsed = Vec::new();
        for access in written {
            let dimensions = access.extent.dimensions(access.region).map_err(|cause| access.blame(&cause))?;
            let along = dimensions.iter().map(|dimension| dimension.along(&names, maps)).collect::<Result<_, _>>();
            let along = along.map_err(|cause| access.blame(&cause))?;
            parsed.push((dimensions, Reach { buffer: access.buffer.into(), mode: access.mode, along, margin: 0 }));
        }

        let mut indices = Vec::new();
        for (index, (name, start, end)) in bounds.into_iter().enumerate() {
            let unknown =
                || format!("counts the end of {name} from that of a buffer, but none is known; give a number");
            let (first, full_end) = full_range(index, written, &parsed).unwrap_or((inclusive.into(), None));
            let start = start.unwrap_or(first);
            let end = match end {
                End::At(end) => end,
                End::Back(distance) => full_end.ok_or_else(unknown)? - distance,
            };
            let range: Range<i64> = start..end.max(start);
            indices.push(Index { name: name.into(), range });
        }

        let mut reaches = Vec::new();
        for (access, (dimensions, reach)) in written.iter().zip(parsed) {
            let first: Vec<i64> = dimensions.iter().map(|dimension| dimension.lower.unwrap_or(0)).collect();
            let shape = access.extent.shape.as_deref().unwrap_or_default();
            reach.check(&indices, shape, &first).map_err(|cause| access.blame(&cause))?;
            reaches.push(reach);
        }
        Ok(Self { indices, reaches, ..Self::empty() })
    }

    /// The same loop, whose iterations must run in the ascending order of the index `name`. What it accumulates counts as
    /// written, so that no other op adds to it in between.
    ///
    /// # Errors
    /// If it has no such index, in words that follow the loop's name.
    pub fn in_order_of(mut self, name: &str) -> Result<Self, String> {
        self.order = self.indices.iter().position(|index| index.name == name);
        if self.order.is_none() {
            let names = Vec::from_iter(self.indices.iter().map(|index| index.name.as_str())).join(", ");
            return Err(format!("has `in_order {name}`, which must name one of its indices ({names})"));
        }
        for reach in self.reaches.iter_mut().filter(|reach| reach.mode == Mode::Accumulates) {
            reach.mode = Mode::Writes;
        }
        Ok(self)
    }
}
