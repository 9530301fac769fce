//! A loop's clauses: `over j in 1:-1; reads u[j-1:j+2]; writes v[j, 1:-1]`.

use std::sync::Arc;

use khumbu::graph::loops::{Along, Ends, Loop, Map, Mode, Written};
use khumbu::graph::{Kind, OpSpec};

use crate::clauses::{find_array, items};
use crate::{Array, Clauses};

/// What a call of a loop's body sees of one dimension of a buffer, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    /// One element, which was written as a number.
    Single(usize),
    /// The same elements in each call: a start, an end and a step. Through a map, that is all of them.
    Fixed(usize, usize, usize),
    /// An index, and what to add to the start and to the end of its range, and what lies beyond the dimension's ends.
    Moving(usize, i64, i64, Ends),
}

/// One of a loop's accesses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoopReach {
    /// The buffer's name.
    pub buffer: String,
    /// A window for each dimension, in the user's order.
    pub windows: Vec<Window>,
    /// Whether the loop only reads it.
    pub read_only: bool,
}

/// A loop's declaration.
#[derive(Clone, Debug)]
pub struct LoopClauses {
    /// The op, without its accesses.
    pub spec: OpSpec,
    /// Its indices and accesses.
    pub declared: Loop,
    /// Its accesses, in the order that they were written.
    pub reaches: Vec<LoopReach>,
    /// Whether it declares no region to count its ends from, so that they had to be guessed. It can then only be checked.
    pub(crate) is_draft: bool,
}

impl LoopClauses {
    /// Reads the clauses of a loop that may reach `arrays`. In Fortran, the bounds of `over` are `inclusive`.
    ///
    /// # Errors
    /// With what is wrong, in words that follow the loop's name.
    pub fn parse(name: &str, text: &str, inclusive: bool, arrays: &[Array], maps: &[Arc<Map>]) -> Result<Self, String> {
        let (mut over, mut written, mut others, mut order) = (Vec::new(), Vec::new(), Vec::new(), None);
        for clause in text.split(';').map(str::trim) {
            let (keyword, rest) = clause.split_once(char::is_whitespace).unwrap_or((clause, ""));
            match Mode::ALL.into_iter().find(|mode| mode.keyword() == keyword) {
                Some(mode) if items(rest).next().is_some() => {
                    for item in items(rest) {
                        let (array, region) = find_array(keyword, item, arrays)?;
                        written.push(Written { mode, buffer: &array.name, region, extent: array.extent() });
                    }
                }
                None if keyword == "over" => over.extend(items(rest)),
                None if keyword == "in_order" => order = Some(rest.trim()),
                _ => others.push(clause),
            }
        }
        let spec = Clauses::parse(name, Kind::Device, &others.join(";"), arrays)?.spec;
        if spec.channel.is_some() {
            return Err("cannot have a `channel`, as its body may be called any number of times".into());
        } else if over.is_empty() {
            return Err("needs its indices, as in `over j in 1:513, i in 1:511`".into());
        }
        let (mut declared, is_draft) = match Loop::parse(&over.join(", "), inclusive, &written, maps) {
            Err(cause) if written.is_empty() => (draft(&over, inclusive, arrays).ok_or(cause)?, true),
            parsed => (parsed?, false),
        };
        let mut reaches = Vec::new();
        for (written, reach) in written.iter().zip(&mut declared.reaches) {
            reaches.push(LoopReach::new(written, &reach.along));
            reach.along = find_array("", written.buffer, arrays)?.0.in_memory(std::mem::take(&mut reach.along));
        }
        let declared = order.into_iter().try_fold(declared, Loop::in_order_of)?;
        Ok(Self { spec, reaches, declared, is_draft })
    }
}

/// A slowest dimension this short holds the components of a field, and no index runs along it.
const COMPONENTS: usize = 8;

/// A loop without regions, whose ends count from those of the first of the largest arrays. Its indices are taken to follow
/// the slowest dimensions there, in the order in which both are written.
fn draft(over: &[&str], inclusive: bool, arrays: &[Array]) -> Option<Loop> {
    let array = arrays.iter().rev().max_by_key(|array| array.shape.iter().product::<usize>())?;
    let mut indices = Vec::from_iter(over.iter().filter_map(|index| index.split([' ', '\t', '=']).next()));
    let spare = array.shape.len().checked_sub(indices.len())?;
    let components =
        array.in_memory(array.shape.clone()).into_iter().take(spare).take_while(|&size| size <= COMPONENTS);
    let components = components.count();
    indices.splice(..0, vec![":"; if inclusive { spare - components } else { components }]);
    let region = if inclusive { format!("({})", indices.join(", ")) } else { format!("[{}]", indices.join(", ")) };
    let written = Written { mode: Mode::Writes, buffer: &array.name, region: &region, extent: array.extent() };
    let parsed = Loop::parse(&over.join(", "), inclusive, &[written], &[]).ok()?;
    Some(Loop { reaches: Vec::new(), ..parsed })
}

impl LoopReach {
    fn new(written: &Written, along: &[Along]) -> Self {
        let sizes = written.extent.shape.iter().flatten();
        let window = |((along, is_number), &size): ((&Along, bool), &usize)| match along {
            Along::Fixed(span) if is_number => Window::Single(span.start),
            Along::Fixed(span) => Window::Fixed(span.start, span.end, span.step),
            Along::Near { index, offsets, ends } => Window::Moving(*index, offsets.start, offsets.end - 1, *ends),
            Along::Mapped { .. } => Window::Fixed(0, size, 1),
        };
        let windows = along.iter().zip(written.single_numbers()).zip(sizes).map(window).collect();
        Self { buffer: written.buffer.into(), windows, read_only: written.mode == Mode::Reads }
    }
}
