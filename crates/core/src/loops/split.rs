//! Splitting: cutting each loop of a chain into its core and its rims.
//!
//! The cores of a chain all run at the place of its first loop. So a core must not conflict with
//! anything that was declared before it and stays behind: a whole op between the loops, or an
//! earlier loop's rim. Walking forwards, each core is shrunk until that holds, and what it loses is
//! the loop's *late rim*, which runs in the loop's declared place. Cores are also kept clear of the
//! messages that arrive before the chain, so that they can run while those travel.
//!
//! Walking backwards, the iterations that later messages wait for are taken out of the cores too, with
//! all that they depend on. They are the *early rims*, which run before the cores.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::block::Block;
use super::footprint::Footprint;
use super::program::Program;
use super::{Along, Ends, Loop, MAX_INDICES};
use crate::Kind;

/// A core is only worth having if it keeps this share of its loop. A message that would take more of it is
/// not avoided, and a loop that would keep less does not join a chain.
const LEAST_CORE: f64 = 0.5;

/// Where calls are slow, a core that takes more calls than this must have so many iterations for each, which is about what
/// NumPy does in the time of one call. Otherwise a rim of scattered rows would make the loop many times slower.
const FEW_CALLS: usize = 16;
const ITERATIONS_FOR_A_SLOW_CALL: f64 = 500.0;

/// Loops whose cores run as one op.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Chain {
    /// Ops of the graph, ascending.
    pub loops: Vec<usize>,
    /// The ops among which it looks for messages to overlap. They include the loops.
    pub around: Range<usize>,
    /// Whether it has early rims even for a message that must also wait for a late rim.
    pub always_early: bool,
}

/// One loop of a chain, cut.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Parts {
    pub early: Vec<Block>,
    pub core: Block,
    pub late: Vec<Block>,
}

/// What cores keep clear of.
#[derive(Default)]
pub(super) struct Obstacles<'a> {
    /// Those that the result depends on.
    required: Vec<Footprint<'a>>,
    /// Those that only hinder overlap.
    wished: Vec<Footprint<'a>>,
}

impl<'a> Obstacles<'a> {
    /// The messages among `ops`, and the whole ops there that wait for them.
    pub fn arriving(program: &'a Program, ops: Range<usize>) -> Self {
        let mut obstacles = Self::default();
        for op in ops.filter(|&op| !program.is_bulk(op)) {
            obstacles.wish_if_tied(program, op, program.communicates(op));
        }
        obstacles
    }

    /// Wishes to avoid a whole op, if it is a message or conflicts with what is avoided already.
    fn wish_if_tied(&mut self, program: &'a Program, op: usize, is_message: bool) {
        let own = program.footprints(op);
        if is_message || own.iter().any(|own| self.wished.iter().any(|known| known.conflicts_with(own))) {
            self.wished.extend(own);
        }
    }

    pub fn require(&mut self, footprints: Vec<Footprint<'a>>) {
        self.required.extend(footprints);
    }

    /// Requires what a loop's iterations outside its `core` use.
    pub fn require_rim(&mut self, declared: &'a Loop, core: &Block) {
        self.require(Footprint::of_blocks(declared, &declared.rim(core)));
    }

    /// The part of `block` that is clear of the obstacles.
    pub fn clear_part(&self, declared: &Loop, block: &Block) -> Block {
        let hits = |footprints: &[Footprint]| -> Vec<Block> {
            let pairs =
                footprints.iter().flat_map(|footprint| declared.reaches.iter().map(move |reach| (footprint, reach)));
            pairs.filter_map(|(footprint, reach)| footprint.conflicting(reach, block)).collect()
        };
        let mut all = hits(&self.wished);
        all.retain(|hit| declared.is_worth_having(&declared.clear_of(block, hit), block));
        all.extend(hits(&self.required));
        // A corner costs nothing once the sides are gone, but a whole row if it is taken first.
        all.sort_by(|a, b| b.count().total_cmp(&a.count()));
        all.iter().fold(block.clone(), |clear, hit| declared.clear_of(&clear, hit))
    }
}

impl Loop {
    /// Its indices from the slowest in memory to the fastest, going by the first buffer that it writes.
    pub fn slowest_first(&self) -> [usize; MAX_INDICES] {
        let mut reaches: Vec<_> = self.reaches.iter().collect();
        reaches.sort_by_key(|reach| reach.mode == super::Mode::Reads);
        let mut order = [0, 1, 2];
        order.sort_by_key(|&index| {
            let dimension = |reach: &&super::Reach| reach.along.iter().position(|along| along.index() == Some(index));
            reaches.iter().find_map(dimension).unwrap_or(usize::MAX)
        });
        order
    }

    /// The most of `block` that can run before the iterations `other`, which stay behind.
    fn clear_of(&self, block: &Block, other: &Block) -> Block {
        let common = block.intersection(other);
        let Some(index) = self.order.filter(|_| !common.is_empty()) else { return block.clear_of(other) };
        block.part(index, i64::MIN..common.0[index].hull().start)
    }

    /// The iterations that a core may have. Those that wrap around along the slowest index are left to the rim, as they
    /// would tie the first tile to the last.
    pub(super) fn movable(&self) -> Block {
        let (whole, slowest) = (Block::from(self.whole()), self.slowest_first()[0]);
        let wrapping = self.reaches.iter().flat_map(|reach| reach.widened()).filter_map(|along| match along {
            Along::Near { index, offsets, ends: Ends::Periodic(size) } if index == slowest => {
                Some([i64::MIN..-offsets.start, size - offsets.end + 1..i64::MAX])
            }
            _ => None,
        });
        wrapping.flatten().fold(whole.clone(), |clear, values| self.clear_of(&clear, &whole.part(slowest, values)))
    }

    /// Whether `core` is enough of `all`, and not too scattered.
    pub(super) fn is_worth_having(&self, core: &Block, all: &Block) -> bool {
        let calls: usize = core.0.iter().map(|runs| runs.ranges().len()).product();
        let is_quick =
            !self.has_slow_calls || calls <= FEW_CALLS || core.count() >= ITERATIONS_FOR_A_SLOW_CALL * calls as f64;
        is_quick && core.count() >= LEAST_CORE * all.count()
    }

    /// Its iterations outside `core`.
    pub(super) fn rim(&self, core: &Block) -> Vec<Block> {
        Block::from(self.whole()).without(core, self.slowest_first())
    }
}

/// The parts of each loop of `chain`.
pub(super) fn split(program: &Program, chain: &Chain) -> Vec<Parts> {
    let (first, last) = (chain.loops[0], chain.loops[chain.loops.len() - 1]);
    let mut obstacles = Obstacles::arriving(program, chain.around.start..first);
    let mut parts = Vec::new();
    for op in first..=last {
        if chain.loops.contains(&op) {
            let declared = program.declared(op);
            // The outline may be another rank's, whose maps made the iterations independent.
            let movable = if program.is_cuttable(op) { declared.movable() } else { Block::default() };
            let core = obstacles.clear_part(declared, &movable);
            obstacles.require_rim(declared, &core);
            parts.push(Parts { early: Vec::new(), late: declared.rim(&core), core });
        } else {
            obstacles.require(program.footprints(op));
        }
    }
    with_early_rims(program, chain, &parts).unwrap_or(parts)
}

/// `parts` with early rims taken out of the cores, unless that leaves too little of one, or upsets its order.
fn with_early_rims(program: &Program, chain: &Chain, parts: &[Parts]) -> Option<Vec<Parts>> {
    // A message after a late rim usually waits for it, and so for the cores, whatever runs early.
    let first_late = chain.loops.iter().zip(parts).find(|(_, parts)| !parts.late.is_empty() && !chain.always_early);
    let end = first_late.map_or(chain.around.end, |(&op, _)| op);
    let (mut obstacles, mut parts) = (Obstacles::default(), parts.to_vec());
    for op in (chain.loops[0]..end).rev() {
        if let Ok(place) = chain.loops.binary_search(&op) {
            let (declared, own) = (program.declared(op), &mut parts[place]);
            let core = obstacles.clear_part(declared, &own.core);
            if core.count() < LEAST_CORE * LEAST_CORE * own.core.count() || declared.order.is_some() && core != own.core
            {
                return None;
            }
            own.early = own.core.without(&core, declared.slowest_first());
            own.core = core;
            obstacles.require(Footprint::of_blocks(declared, &own.early));
        } else if !program.is_bulk(op) && program.graph.ops()[op].kind != Kind::Wait {
            obstacles.wish_if_tied(program, op, program.communicates(op));
        }
    }
    Some(parts)
}
