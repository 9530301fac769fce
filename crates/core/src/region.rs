//! The one grammar of regions, for ops, loops and graph files.
//!
//! A region is a list of dimensions, in `[…]` as in NumPy or in `(…)` as in Fortran. Dimensions left out are whole.
//!
//! | a dimension | who may write it |
//! | --- | --- |
//! | `3`, `1:-1`, `::2`, `2:end-1` | all; counting from an end needs the buffer's shape, which a graph file lacks |
//! | `j+1`, `j-1:j+2`, `clamp(j-1:j+2)`, `wrap(j-1:j+2)`, `MAP(j)` | a loop with the index `j` |
//! | `edges(2)`, which stands for all dimensions that are not written | any other op |

use std::str::FromStr;
use std::sync::Arc;

use crate::loops::{Along, Ends, Map, is_name};
use crate::{Access, Span, did_you_mean};

/// No bound or offset may be larger, which keeps all sums of them far from overflowing.
const LARGEST: i64 = 1 << 40;

/// What a region's text needs to know of its buffer. Dimensions are in the order that the user writes them.
#[derive(Clone, Debug, Default)]
pub struct Extent {
    /// Each dimension's size. A graph file does not know them, and gives `None`.
    pub shape: Option<Vec<usize>>,
    /// Each dimension's first index in Fortran's notation; 1 where there is none.
    pub lower: Vec<i64>,
}

/// What a region takes of one dimension, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    /// The indices.
    pub span: Span,
    /// Whether it was written as one index, and not as a range.
    pub single: bool,
}

/// A region that names no index of a loop. Dimensions are in the user's order.
#[derive(Clone, Debug)]
pub struct FixedRegion {
    /// The smallest box that holds it.
    pub hull: Vec<Slice>,
    /// The disjoint boxes that it consists of.
    pub boxes: Vec<Vec<Span>>,
}

/// A sum of whole numbers and at most one name, such as `j-1` or `end-2`.
pub(crate) struct Sum<'a> {
    pub name: Option<&'a str>,
    pub number: i64,
}

impl<'a> Sum<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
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

/// The two parts of `name(argument)`.
fn call(text: &str) -> Option<(&str, &str)> {
    let (name, argument) = text.strip_suffix(')')?.split_once('(')?;
    Some((name.trim(), argument.trim()))
}

/// The text of each dimension that is written.
fn listed(region: &str) -> Result<Vec<&str>, String> {
    let within = |open, close| region.strip_prefix(open)?.strip_suffix(close);
    match within('[', ']').or(within('(', ')')) {
        Some(parts) => Ok(parts.split(',').map(str::trim).collect()),
        None if region.is_empty() => Ok(Vec::new()),
        None => Err("its brackets do not match".into()),
    }
}

/// One dimension of a region, with what reading it needs.
pub(crate) struct Dimension<'a> {
    text: &'a str,
    pub size: Option<usize>,
    /// In Fortran's notation, the dimension's first index.
    pub lower: Option<i64>,
}

impl Dimension<'_> {
    /// Whether it is written as one number, and not as a range.
    pub fn is_number(&self) -> bool {
        Sum::parse(self.text).is_some_and(|sum| sum.name.is_none_or(|name| name == "end"))
    }

    /// Reads it for a loop with these `indices`.
    pub fn along(&self, indices: &[&str], maps: &[Arc<Map>]) -> Result<Along, String> {
        let find_index = |name: &str| {
            indices.iter().position(|&index| index == name).ok_or_else(|| {
                format!("{name:?} is not one of the loop's indices ({}), and offsets are numbers", indices.join(", "))
            })
        };
        let shift = -self.lower.unwrap_or(0);
        let (text, ends) = match call(self.text) {
            None => (self.text, Ends::Inside),
            Some((name, argument)) => match maps.iter().find(|map| map.name() == name) {
                Some(map) => return Ok(Along::Mapped { index: find_index(argument)?, map: Arc::clone(map), shift }),
                None => (argument, self.ends(name, maps)?),
            },
        };
        let sums: Vec<Option<Sum>> = text.split(':').map(Sum::parse).collect();
        let Some(name) = sums.iter().flatten().filter_map(|sum| sum.name).find(|&name| name != "end") else {
            let unreadable = || {
                format!(
                    "{:?} is not a number, a range, an index plus or minus a number, clamp() or wrap() of that, or \
                     MAP(index)",
                    self.text
                )
            };
            return self.span(unreadable).map(Along::Fixed);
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
        Ok(Along::Near { index, offsets: offsets.start + shift..offsets.end + shift, ends })
    }

    /// What a `name` that is no map's says of this dimension's ends.
    fn ends(&self, name: &str, maps: &[Arc<Map>]) -> Result<Ends, String> {
        match name {
            "clamp" => self.known_size().map(Ends::Clamped),
            "wrap" => self.known_size().map(Ends::Periodic),
            "edges" => Err("`edges` is for ops that are no loops".into()),
            _ => {
                let hint = did_you_mean(name, maps.iter().map(|map| map.name()).chain(["clamp", "wrap"]));
                Err(format!("{name:?} is not a map that was declared before it{hint}"))
            }
        }
    }

    fn known_size(&self) -> Result<i64, String> {
        self.size.map(|size| size as i64).ok_or_else(|| format!("{:?} counts from an end that is not known", self.text))
    }

    /// Reads it for an op that is no loop.
    fn slice(&self) -> Result<Slice, String> {
        let text = self.text;
        let unreadable = || match self.lower {
            Some(_) => format!("{text:?} is not an index or first:last:step; use numbers, `end` or `end-1`"),
            None => format!("{text:?} is not an index or start:end:step; use numbers, and -1 for the last"),
        };
        Ok(Slice { span: self.span(unreadable)?, single: self.is_number() })
    }

    /// Reads `start:end:step`, or a single index.
    fn span(&self, unreadable: impl Fn() -> String) -> Result<Span, String> {
        let (text, parts) = (self.text, Vec::from_iter(self.text.split(':')));
        let place = |part: &str| match (Sum::parse(part).ok_or_else(&unreadable)?, self.lower) {
            (Sum { name: None, number }, Some(lower)) => Ok(number - lower),
            (Sum { name: Some("end"), number }, Some(_)) => Ok(self.known_size()? - 1 + number),
            (Sum { name: None, number }, None) if number < 0 => Ok(self.known_size()? + number),
            (Sum { name: None, number }, None) => Ok(number),
            (Sum { name: Some(_), .. }, _) => Err(unreadable()),
        };
        let given = |part: usize| parts.get(part).copied().filter(|part| !part.trim().is_empty());
        let start = given(0).map_or(Ok(0), place)?;
        let end = match given(1) {
            _ if parts.len() == 1 => Some(start + 1),
            Some(end) => Some(place(end)? + i64::from(self.lower.is_some())),
            None => self.known_size().ok(),
        };
        let step = given(2).map_or(Some(1), |step| step.trim().parse().ok()).filter(|&step: &usize| step > 0);
        let Some(step) = step.filter(|_| parts.len() <= 3 && !text.is_empty()) else { return Err(unreadable()) };
        let size = self.known_size().unwrap_or(LARGEST);
        // One text must serve a rank with no rows too.
        if size == 0 && parts.len() > 1 {
            return Ok(Span { start: 0, end: 0, step: 1 });
        } else if !(0..=size).contains(&start) || end.is_some_and(|end| !(0..=size).contains(&end)) {
            let first = self.lower.unwrap_or(0);
            return Err(format!("{text} is outside that dimension, which runs from {first} to {}", first + size - 1));
        } else if self.size.is_none() && end.is_some_and(|end| end < start) {
            return Err(format!("{text} ends before it starts"));
        }
        let end = end.map_or(usize::MAX, |end| end.max(start) as usize);
        Ok(Span { start: start as usize, end, step: step.min(size as usize) })
    }
}

impl Extent {
    /// The dimensions of a region, in the user's order.
    pub(crate) fn dimensions<'a>(&self, region: &'a str) -> Result<Vec<Dimension<'a>>, String> {
        self.with_texts(&listed(region)?, region.starts_with('('))
    }

    fn with_texts<'a>(&self, texts: &[&'a str], is_fortran: bool) -> Result<Vec<Dimension<'a>>, String> {
        let shape = self.shape.as_deref();
        if let Some(shape) = shape.filter(|shape| texts.len() > shape.len()) {
            return Err(format!("it has {} indices, but the buffer's shape is {shape:?}", texts.len()));
        }
        let dimension = |place: usize| Dimension {
            text: texts.get(place).unwrap_or(&":"),
            size: shape.map(|shape| shape[place]),
            lower: is_fortran.then(|| self.lower.get(place).copied().unwrap_or(1)),
        };
        Ok((0..shape.map_or(texts.len(), <[usize]>::len)).map(dimension).collect())
    }

    /// Reads a region, with its brackets, for an op that is no loop.
    ///
    /// # Errors
    /// With what is wrong.
    pub fn region(&self, region: &str) -> Result<FixedRegion, String> {
        let mut texts = listed(region)?;
        let mut edges = None;
        let depth_in = |text| call(text).filter(|call| call.0 == "edges").map(|call| call.1);
        if let Some((place, depth)) = texts.iter().enumerate().find_map(|(place, text)| Some((place, depth_in(text)?)))
        {
            let depth =
                depth.parse::<usize>().map_err(|_| format!("the depth of `edges` is {depth:?}, not a count"))?;
            let dimensions = self.shape.as_ref().ok_or("`edges` needs the buffer's shape")?.len();
            let count = (dimensions + 1).saturating_sub(texts.len()).max(1);
            texts.splice(place..=place, vec![":"; count]);
            edges = Some((place..place + count, depth));
        }
        let dimensions = self.with_texts(&texts, region.starts_with('('))?;
        let hull: Vec<Slice> = dimensions.iter().map(Dimension::slice).collect::<Result<_, _>>()?;
        let all = Vec::from_iter(hull.iter().map(|slice| slice.span));
        let boxes = match edges {
            Some((dimensions, depth)) if region.starts_with('(') => strips(all, dimensions.rev(), depth),
            Some((dimensions, depth)) => strips(all, dimensions, depth),
            None => vec![all],
        };
        Ok(FixedRegion { hull, boxes })
    }
}

/// What lies within `depth` of an end of some `dimensions`, which `rest` has whole. The slowest come first, so that whole
/// rows stay together.
fn strips(mut rest: Vec<Span>, dimensions: impl Iterator<Item = usize>, depth: usize) -> Vec<Vec<Span>> {
    let mut strips = Vec::new();
    for dimension in dimensions {
        let size = rest[dimension].end;
        if size <= depth.saturating_mul(2) {
            strips.push(rest);
            break;
        }
        for (start, end) in [(0, depth), (size - depth, size)] {
            rest[dimension] = Span { start, end, step: 1 };
            strips.push(rest.clone());
        }
        rest[dimension] = Span { start: depth, end: size - depth, step: 1 };
    }
    strips
}

impl FromStr for Access {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (buffer, region) = text.split_at(text.find('[').unwrap_or(text.len()));
        match (buffer.trim(), Extent::default().region(region.trim_end())) {
            (buffer, Ok(FixedRegion { boxes, .. })) if !buffer.is_empty() => {
                Ok(Self { buffer: buffer.into(), region: boxes.concat() })
            }
            _ => Err(format!(
                "{text:?} is not a buffer or a region: write `name`, or `name[start:end:step, ...]` \
                 with 0 <= start <= end and step >= 1"
            )),
        }
    }
}

/// This is how files are read. A region that names a loop's indices, as `u[j-1:j+2]` does, cannot be read without
/// its loop. It is kept whole as the buffer's name, and read or refused when the graph is made.
impl TryFrom<String> for Access {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let names_indices = text.split_once('[').is_some_and(|(_, region)| region.contains(char::is_alphabetic));
        if names_indices { Ok(Self { buffer: text, region: Vec::new() }) } else { text.parse() }
    }
}
