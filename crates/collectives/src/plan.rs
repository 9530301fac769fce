//! What one rank does in a collective.

use std::ops::Range;

/// One of a rank's arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Area {
    /// The caller's input, which is only read.
    Input,
    /// The caller's output.
    Output,
    /// The executor's own, as long as the plan needs.
    Scratch,
}

impl Area {
    /// Some of its elements.
    pub fn at(self, range: Range<usize>) -> Place {
        Place { area: self, start: range.start, length: range.len() }
    }

    /// Some of its blocks of `count` elements.
    pub fn blocks(self, blocks: Range<usize>, count: usize) -> Place {
        self.at(blocks.start * count..blocks.end * count)
    }

    /// One of its blocks of `count` elements.
    pub fn block(self, block: usize, count: usize) -> Place {
        self.blocks(block..block + 1, count)
    }
}

/// Consecutive elements of an area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The area.
    pub area: Area,
    /// The first element.
    pub start: usize,
    /// How many there are.
    pub length: usize,
}

impl Place {
    pub(crate) fn range(self) -> Range<usize> {
        self.start..self.start + self.length
    }

    /// Elements of it, counted from its start.
    pub(crate) fn part(self, part: Range<usize>) -> Self {
        self.area.at(self.start + part.start..self.start + part.end)
    }

    /// Some of its `parts` nearly equal pieces.
    pub(crate) fn pieces(self, pieces: Range<usize>, parts: usize) -> Self {
        self.part(self.length * pieces.start / parts..self.length * pieces.end / parts)
    }
}

/// One step of a plan. Each is done before the next begins.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Step {
    /// Transfers, each with its peer, that are all in flight together. Between two ranks they match in order.
    Round { sends: Vec<(usize, Place)>, receives: Vec<(usize, Place)> },
    /// Copies within the rank.
    Copy { from: Place, to: Place },
    /// Combines `from` into `into`; as the left operand if `lower`.
    Reduce { from: Place, into: Place, lower: bool },
}

/// What one rank does in one call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// The steps, in order.
    pub steps: Vec<Step>,
}

/// What all ranks agree on about a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shape {
    /// How many ranks there are.
    pub ranks: usize,
    /// The elements in a block.
    pub count: usize,
    /// The root, for the collectives that have one.
    pub root: usize,
    /// The ranks on each node, if nodes hold equal runs of consecutive ranks.
    pub per_node: Option<usize>,
    /// The elements in a message of a pipeline.
    pub segment: usize,
}

impl Shape {
    /// With root 0, all ranks on one node, and segments of 8,192 elements.
    pub fn new(ranks: usize, count: usize) -> Self {
        Self { ranks, count, root: 0, per_node: Some(ranks), segment: 8192 }
    }
}

impl Plan {
    /// Adds a round. Transfers of nothing are left out.
    pub fn round(
        &mut self,
        sends: impl IntoIterator<Item = (usize, Place)>,
        receives: impl IntoIterator<Item = (usize, Place)>,
    ) {
        let some = |transfer: &(usize, Place)| transfer.1.length > 0;
        self.push(sends.into_iter().filter(some).collect(), receives.into_iter().filter(some).collect());
    }

    /// Adds a round of empty messages.
    pub fn signals(&mut self, to: impl IntoIterator<Item = usize>, from: impl IntoIterator<Item = usize>) {
        let empty = |peer| (peer, Area::Scratch.at(0..0));
        self.push(to.into_iter().map(empty).collect(), from.into_iter().map(empty).collect());
    }

    fn push(&mut self, sends: Vec<(usize, Place)>, receives: Vec<(usize, Place)>) {
        self.steps.extend((sends.len() + receives.len() > 0).then_some(Step::Round { sends, receives }));
    }

    /// Adds a copy.
    pub fn copy(&mut self, from: Place, to: Place) {
        self.steps.extend((from.length > 0).then_some(Step::Copy { from, to }));
    }

    /// Adds a reduction.
    pub fn reduce(&mut self, from: Place, into: Place, lower: bool) {
        self.steps.extend((from.length > 0).then_some(Step::Reduce { from, into, lower }));
    }

    /// Checks that it stays within an input and an output of `lengths`, and that no step writes
    /// what it also reads or writes. Returns the scratch that it needs.
    pub(crate) fn validate(&self, lengths: [usize; 2]) -> Result<usize, String> {
        let (mut scratch, mut uses) = (0, Vec::new());
        for (index, step) in self.steps.iter().enumerate() {
            uses.clear();
            match *step {
                Step::Round { ref sends, ref receives } => uses.extend(
                    sends.iter().map(|send| (send.1, false)).chain(receives.iter().map(|receive| (receive.1, true))),
                ),
                Step::Copy { from, to } | Step::Reduce { from, into: to, .. } if from.length == to.length => {
                    uses.extend([(from, false), (to, true)])
                }
                _ => return Err(format!("step {index} joins places of different lengths")),
            }
            uses.sort_by_key(|(place, _)| (place.area as usize, place.start));
            // For each area, how far the reads and the writes so far reach.
            let mut reach = [[0; 2]; 3];
            for &(place, writes) in uses.iter().filter(|used| used.0.length > 0) {
                let (end, [read, written]) =
                    (place.start.saturating_add(place.length), &mut reach[place.area as usize]);
                let fault = match () {
                    () if writes && place.area == Area::Input => "writes the input",
                    () if lengths.get(place.area as usize).is_some_and(|&length| end > length) => {
                        "goes past the end of a buffer"
                    }
                    () if place.start < *written || writes && place.start < *read => {
                        "writes elements that it also uses"
                    }
                    () => "",
                };
                if !fault.is_empty() {
                    return Err(format!("step {index} {fault}"));
                }
                let reach = if writes { written } else { read };
                *reach = end.max(*reach);
            }
            scratch = reach[Area::Scratch as usize].into_iter().fold(scratch, usize::max);
        }
        Ok(scratch)
    }
}
