//! A graph and its loops, with the facts about each op that cutting asks for again and again.

use rustc_hash::FxHashMap;

use super::footprint::Footprint;
use super::{Loop, Mode};
use crate::tables::Node;
use crate::{Graph, Kind};

/// A loop that covers less of a buffer than this share of what other loops cover works on an edge, as a
/// pack or a periodic copy does.
const LEAST_BULK: f64 = 0.25;

pub(super) struct Program<'a> {
    /// It has no cuts yet.
    pub graph: &'a Graph,
    loops: &'a [Option<Loop>],
    footprints: Vec<Vec<Footprint<'a>>>,
    cuttable: Vec<bool>,
    bulk: Vec<bool>,
}

impl<'a> Program<'a> {
    /// `loops` has an entry for each op of `graph`.
    pub fn new(graph: &'a Graph, loops: &'a [Option<Loop>]) -> Self {
        let mut footprints: Vec<Vec<Footprint>> = Vec::new();
        for (op, declared) in graph.ops().iter().zip(loops) {
            let lists = op.accesses.iter().zip(Mode::ALL);
            footprints.push(match declared {
                Some(declared) => Footprint::of_blocks(declared, &[declared.whole().into()]),
                None => {
                    lists.flat_map(|(list, mode)| list.iter().map(move |one| Footprint::of_access(one, mode))).collect()
                }
            });
        }
        // A post holds its buffers until its wait.
        for (post, op) in graph.ops().iter().enumerate() {
            if let Some(wait) = op.wait.filter(|_| !op.buffered) {
                let held = footprints[post].clone();
                footprints[wait].extend(held);
            }
        }

        let mut covered: FxHashMap<&str, f64> = FxHashMap::default();
        for footprint in (0..loops.len()).filter(|&op| loops[op].is_some()).flat_map(|op| &footprints[op]) {
            let most = covered.entry(footprint.buffer).or_default();
            *most = most.max(footprint.count());
        }
        let is_independent = |declared: &Loop| !declared.whole().is_empty() && declared.dependence().is_none();
        let cuttable: Vec<bool> = loops.iter().map(|declared| declared.as_ref().is_some_and(is_independent)).collect();
        let is_bulk = |op: usize| {
            let own = footprints[op].iter().map(Footprint::count).fold(0.0, f64::max);
            cuttable[op] && footprints[op].iter().all(|footprint| own >= LEAST_BULK * covered[footprint.buffer])
        };
        let bulk = (0..loops.len()).map(is_bulk).collect();
        Self { graph, loops, footprints, cuttable, bulk }
    }

    pub fn len(&self) -> usize {
        self.loops.len()
    }

    /// The declaration of an op that is a loop.
    pub fn declared(&self, op: usize) -> &'a Loop {
        self.loops[op].as_ref().expect("only loops are cut")
    }

    /// All that an op uses.
    pub fn footprints(&self, op: usize) -> Vec<Footprint<'a>> {
        self.footprints[op].clone()
    }

    /// Whether it is a loop with iterations that are independent.
    pub fn is_cuttable(&self, op: usize) -> bool {
        self.cuttable[op]
    }

    /// Whether it is a loop that can be cut, and that works on more than an edge.
    pub fn is_bulk(&self, op: usize) -> bool {
        self.bulk[op]
    }

    /// Whether it starts, makes or completes a transfer.
    pub fn communicates(&self, op: usize) -> bool {
        let op = &self.graph.ops()[op];
        op.channel.is_some() || matches!(op.kind, Kind::Post | Kind::Wait)
    }

    /// Whether it uses what a message carries, as a pack and an unpack do.
    pub fn serves_a_message(&self, op: usize) -> bool {
        let mut carried =
            (0..self.len()).filter(|&other| self.communicates(other)).flat_map(|other| &self.footprints[other]);
        carried.any(|carried| self.footprints[op].iter().any(|own| own.conflicts_with(carried)))
    }

    /// Whether both ops are in the same alternative of the user's choices, or in none.
    pub fn are_together(&self, a: usize, b: usize) -> bool {
        self.graph.ops()[a].alternative == self.graph.ops()[b].alternative
    }

    /// Whether both ops can be in one schedule.
    pub fn can_meet(&self, a: usize, b: usize) -> bool {
        self.graph.tables().together(a, b)
    }

    /// Whether `op` must follow one of the ops from `first` on, for a reason other than a buffer.
    pub fn is_held_back(&self, op: usize, first: usize) -> bool {
        self.graph.ops()[first..op].iter().any(|earlier| earlier.may_end)
            || Self::declared_after(self.graph, op).iter().any(|&earlier| earlier >= first)
    }

    /// The ops that `op` is declared `after`, by itself or through a choice or a compound.
    pub fn declared_after(graph: &Graph, op: usize) -> Vec<usize> {
        let (links, mut seen, mut found) = (&graph.tables().links, vec![Node::Op(op)], Vec::new());
        let mut next = 0;
        while let Some(&node) = seen.get(next) {
            next += 1;
            for &(from, ..) in links.iter().filter(|link| link.1 == node) {
                match from {
                    Node::Op(earlier) => found.push(earlier),
                    _ if seen.contains(&from) => {}
                    _ => seen.push(from),
                }
            }
        }
        found
    }
}
