//! Reading a loop from text: `over j in 1:513, i in 1:-1` and `u[j-1:j+2, i]` or `p[columns(i)]`.

use std::ops::Range;
use std::sync::Arc;

use super::map::is_name;
use super::{Along, Index, Loop, MAX_INDICES, Map, Mode, Reach};
use crate::{Span, did_you_mean};

/// No bound or offset may be larger, which keeps all sums of them far from overflowing.
const LARGEST: i64 = 1 << 40;

/// What a loop's text needs to know of a buffer. Dimensions are in the order that the user writes them.
#[derive(Clone, Debug, Default)]
pub struct Extent {
    /// Each dimension's size. A graph file does not know them, and gives `None`.
    pub shape: Option<Vec<usize>>,
    /// Each dimension's first index in Fortran's notation; 1 where there is none.
    pub lower: Vec<i64>,
}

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

/// A sum of whole numbers and at most one name, such as `j-1` or `end-2`.
struct Sum<'a> {
    name: Option<&'a str>,
    number: i64,
}

impl<'a> Sum<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let mut sum = Self { name: None, number: 0 };
        let mut rest = text.trim();
        loop {
            let negative = rest.starts_with('-');
            rest = rest.strip_prefix(['+', '-']).unwrap_or(rest).trim_start();
            let (term, after) = rest.split_at(rest.find(['+', '-']).unwrap_or(rest.len()));
            let term = term.trim_end();
            if let Ok(number) = term.parse::<i64>() {
                sum.number = sum.number.checked_add(if negative { -number } else { number })?;
            } else if (is_name(term) || term == "end") && !negative && sum.name.is_none() {
                sum.name = Some(term);
            } else {
                return None;
            }
            rest = after;
            if rest.is_empty() {
                return (-LARGEST..=LARGEST).contains(&sum.number).then_some(sum);
            }
        }
    }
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

/// One dimension of a region, with what reading it needs.
struct Dimension<'a> {
    text: &'a str,
    size: Option<usize>,
    /// In Fortran's notation, the dimension's first index.
    lower: Option<i64>,
}

impl Dimension<'_> {
    fn parse(&self, indices: &[&str], maps: &[Arc<Map>]) -> Result<Along, String> {
        let text = self.text;
        let find_index = |name: &str| {
            indices.iter().position(|&index| index == name).ok_or_else(|| {
                format!("{name:?} is not one of the loop's indices ({}), and offsets are numbers", indices.join(", "))
            })
        };
        let shift = -self.lower.unwrap_or(0);
        if let Some((name, index)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) {
            let name = name.trim();
            let Some(map) = maps.iter().find(|map| map.name() == name) else {
                let hint = did_you_mean(name, maps.iter().map(|map| map.name()));
                return Err(format!("{name:?} is not a map that was declared before it{hint}"));
            };
            return Ok(Along::Mapped { index: find_index(index.trim())?, map: Arc::clone(map), shift });
        }
        let parts: Vec<&str> = text.split(':').collect();
        let sums: Vec<Option<Sum>> = parts.iter().map(|part| Sum::parse(part)).collect();
        let Some(name) = sums.iter().flatten().filter_map(|sum| sum.name).find(|&name| name != "end") else {
            return self.fixed(&parts).map(Along::Fixed);
        };
        let index = find_index(name)?;
        let offsets = match &sums[..] {
            [Some(only)] => only.number..only.number + 1,
            [Some(start), Some(end)] if start.name == end.name => {
                start.number..end.number + i64::from(self.lower.is_some())
            }
            _ => return Err(format!("in {text:?}, both ends must be {name} plus or minus a number, with no step")),
        };
        if offsets.is_empty() {
            return Err(format!("{text:?} has no elements"));
        }
        Ok(Along::Near { index, offsets: offsets.start + shift..offsets.end + shift })
    }

    /// Reads the parts of `start:end:step`, or a single index.
    fn fixed(&self, parts: &[&str]) -> Result<Span, String> {
        let text = self.text;
        let unreadable =
            || format!("{text:?} is not a number, a range, an index plus or minus a number, or MAP(index)");
        let size = || self.size.map(|size| size as i64).ok_or(format!("{text:?} counts from an end that is not known"));
        let place = |part: &str| match (Sum::parse(part).ok_or_else(unreadable)?, self.lower) {
            (Sum { name: None, number }, Some(lower)) => Ok(number - lower),
            (Sum { name: Some(_), number }, Some(_)) => Ok(size()? - 1 + number),
            (Sum { name: None, number }, None) if number < 0 => Ok(size()? + number),
            (Sum { name: None, number }, None) => Ok(number),
            (Sum { name: Some(_), .. }, None) => Err(unreadable()),
        };
        let given = |part: usize| parts.get(part).copied().filter(|part| !part.trim().is_empty());
        let start = given(0).map_or(Ok(0), place)?;
        let end = match given(1) {
            _ if parts.len() == 1 => Some(start + 1),
            Some(end) => Some(place(end)? + i64::from(self.lower.is_some())),
            None => size().ok(),
        };
        let step = given(2).map_or(Some(1), |step| step.trim().parse().ok()).filter(|&step: &usize| step > 0);
        let Some(step) = step.filter(|_| parts.len() <= 3 && !text.is_empty()) else { return Err(unreadable()) };
        let inside = 0..=size().unwrap_or(LARGEST);
        if !inside.contains(&start) || end.is_some_and(|end| !inside.contains(&end)) {
            let (first, count) = (self.lower.unwrap_or(0), inside.end());
            return Err(format!("{text} is outside that dimension, which runs from {first} to {}", first + count - 1));
        }
        let end = end.map_or(usize::MAX, |end| end.max(start) as usize);
        Ok(Span { start: start as usize, end, step: step.min(*inside.end() as usize + 1) })
    }
}

impl Written<'_> {
    /// Its dimensions, in the user's order.
    fn dimensions(&self) -> Result<Vec<Dimension<'_>>, String> {
        let within = |open, close| self.region.strip_prefix(open)?.strip_suffix(close);
        let parts: Vec<&str> = match within('[', ']').or(within('(', ')')) {
            Some(parts) => parts.split(',').collect(),
            None if self.region.is_empty() => Vec::new(),
            None => return Err("its brackets do not match".into()),
        };
        let shape = self.extent.shape.as_deref();
        if let Some(shape) = shape.filter(|shape| parts.len() > shape.len()) {
            return Err(format!("it has {} indices, but the buffer's shape is {shape:?}", parts.len()));
        }
        let dimension = |place: usize| Dimension {
            text: parts.get(place).map_or(":", |part| part.trim()),
            size: shape.map(|shape| shape[place]),
            lower: self.region.starts_with('(').then(|| self.extent.lower.get(place).copied().unwrap_or(1)),
        };
        Ok((0..shape.map_or(parts.len(), <[usize]>::len)).map(dimension).collect())
    }

    /// For each dimension in the user's order, whether it is written as one number, and not as a range.
    pub fn single_numbers(&self) -> Vec<bool> {
        let is_number = |dimension: &Dimension| {
            Sum::parse(dimension.text).is_some_and(|sum| sum.name.is_none_or(|name| name == "end"))
        };
        self.dimensions().unwrap_or_default().iter().map(is_number).collect()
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
            let dimensions = access.dimensions().map_err(|cause| access.blame(&cause))?;
            let along = dimensions.iter().map(|dimension| dimension.parse(&names, maps)).collect::<Result<_, _>>();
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
        Ok(Self { indices, reaches, borrows_gaps: false, has_slow_calls: false })
    }
}
