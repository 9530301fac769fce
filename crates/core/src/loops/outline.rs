//! Which loops form chains, and which ways of cutting them the search is offered.
//!
//! A *stage* is a chain of consecutive loops with no message between them. A *unit* is one or more
//! stages whose cores could still run as one op. Each unit is one decision, among a few ways.
//!
//! An outline decides only what is worth trying. Any outline gives right results on any rank, because
//! each rank cuts its own loops for it. So the ranks can all take the outline of one.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::block::Block;
use super::fuse::{self, Shape, groups, limits};
use super::guess::{self, Caches, Core};
use super::program::Program;
use super::split::{Chain, Obstacles, Parts, split};
use super::{Guess, Loop};
use crate::Graph;

/// With more units than this, those that offer the same ways and tiles share one decision. A step then has
/// few decisions however many loops it has.
const MOST_SEPARATE_UNITS: usize = 4;

/// A way to cut the loops of a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Recipe {
    /// Each loop that needs a message is split by itself, so that its core can run while that travels.
    CoreFirst,
    /// Likewise, and each loop that feeds a message does the rim that is sent first.
    RimFirst,
    /// All loops of a stage are split, so that all their cores can run while its messages travel.
    SplitThrough,
    /// Each stage runs in tiles, and overlaps no message.
    Fused,
    /// Each stage is split, and its cores run in tiles.
    SplitAndFused,
    /// The cores of all stages run in tiles together, and the rims take the messages between them.
    FusedAcrossMessages,
}

impl Recipe {
    pub fn name(self) -> &'static str {
        match self {
            Self::CoreFirst => "core first",
            Self::RimFirst => "rim first",
            Self::SplitThrough => "split through",
            Self::Fused => "fused",
            Self::SplitAndFused => "split and fused",
            Self::FusedAcrossMessages => "fused across messages",
        }
    }

    pub fn is_tiled(self) -> bool {
        matches!(self, Self::Fused | Self::SplitAndFused | Self::FusedAcrossMessages)
    }
}

/// What to try first: the ways that each unit takes the first of that it has, and the index of a tile.
pub(super) fn first_trials() -> Vec<(Vec<&'static str>, usize)> {
    use Recipe::{CoreFirst, Fused, FusedAcrossMessages, RimFirst, SplitAndFused, SplitThrough};
    let most_fused = &[FusedAcrossMessages, SplitAndFused, Fused][..];
    let trials: [(&[Recipe], usize); 9] = [
        (&[CoreFirst, RimFirst], 0),
        (&[SplitAndFused, Fused], 0),
        (&[SplitThrough, CoreFirst, RimFirst], 0),
        (&[Fused], 0),
        (most_fused, 0),
        (&[RimFirst, CoreFirst], 0),
        (most_fused, 1),
        (most_fused, 2),
        (most_fused, usize::MAX),
    ];
    trials.iter().map(|(recipes, tile)| (recipes.iter().map(|recipe| recipe.name()).collect(), *tile)).collect()
}

/// Loops that are cut by one decision.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Unit {
    /// The ways besides running each loop whole. A loop that is in none of a way's chains stays whole.
    pub ways: Vec<(Recipe, Vec<Chain>)>,
    pub shapes: Vec<Shape>,
    /// What a step along a tile's first axis is called.
    pub step: String,
    pub guess: Option<Guess>,
}

impl Unit {
    pub fn chains(&self) -> impl Iterator<Item = &Chain> {
        self.ways.iter().flat_map(|way| &way.1)
    }

    /// The loops that some way cuts, ascending.
    pub fn loops(&self) -> Vec<usize> {
        let mut loops: Vec<usize> = self.chains().flat_map(|chain| chain.loops.iter().copied()).collect();
        loops.sort_unstable();
        loops.dedup();
        loops
    }
}

/// The decisions about a graph's loops. All ranks must use the same one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outline(pub(super) Vec<Unit>);

impl Outline {
    /// The outline that suits one rank. `loops` has an entry for each op of `graph`. Tiles are offered only
    /// if there are `caches`, as they pay only on the host device.
    pub fn new(graph: &Graph, loops: &[Option<Loop>], caches: Option<&Caches>) -> Self {
        let program = Program::new(graph, loops);
        let mut stages: Vec<Chain> = Vec::new();
        for op in (0..program.len()).filter(|&op| program.is_bulk(op)) {
            if !stages.iter().any(|stage| stage.loops.contains(&op)) {
                stages.push(surrounded(&program, grow(&program, op, false)));
            }
        }
        let mut units = Vec::new();
        while !stages.is_empty() {
            let (own, across) = take_unit(&program, &mut stages);
            let mut unit = unit(&program, &own, across, caches);
            unit.guess = caches.and_then(|caches| guess(&program, &unit, caches));
            units.extend((!unit.ways.is_empty()).then_some(unit));
        }
        Self(if units.len() > MOST_SEPARATE_UNITS { merged(&program, units) } else { units })
    }

    /// How much it offers. A rank without neighbours or without work finds less than the others.
    pub fn merit(&self) -> usize {
        self.0.iter().flat_map(Unit::chains).map(|chain| chain.loops.len()).sum()
    }
}

/// The op after the latest bulk loop before `op`.
fn previous_bulk_end(program: &Program, op: usize) -> usize {
    (0..op).rfind(|&other| program.is_bulk(other) && program.can_meet(other, op)).map_or(0, |other| other + 1)
}

/// `loops` as a chain that looks for messages as far as the bulk loops on either side.
fn surrounded(program: &Program, loops: Vec<usize>) -> Chain {
    let (first, last) = (loops[0], loops[loops.len() - 1]);
    let next = (last + 1..program.len()).find(|&other| program.is_bulk(other) && program.can_meet(other, last));
    Chain { around: previous_bulk_end(program, first)..next.unwrap_or(program.len()), loops, always_early: false }
}

/// The longest chain that starts with the loop `first`. It ends before a bulk loop that would keep too small a
/// core, or that is declared `after` an op of the chain's, and at a message unless it may `cross_messages`.
fn grow(program: &Program, first: usize, cross_messages: bool) -> Vec<usize> {
    let mut obstacles = Obstacles::arriving(program, previous_bulk_end(program, first)..first);
    let mut members: Vec<(usize, Block)> = Vec::new();
    for op in first..program.len() {
        if program.communicates(op) && !cross_messages {
            break;
        }
        let is_candidate = program.is_cuttable(op) && program.are_together(first, op);
        match is_candidate.then(|| core_in_chain(program, op, &members, &obstacles)).flatten() {
            Some(core) => {
                obstacles.require_rim(program.declared(op), &core);
                members.push((op, core));
            }
            None if is_candidate && program.is_bulk(op) => break,
            None => obstacles.require(program.footprints(op)),
        }
    }
    members.into_iter().map(|member| member.0).collect()
}

/// The core that the loop `op` would have, if it can join `members`.
pub(super) fn core_in_chain(
    program: &Program,
    op: usize,
    members: &[(usize, Block)],
    obstacles: &Obstacles,
) -> Option<Block> {
    let declared = program.declared(op);
    let whole = Block::from(declared.whole());
    let core = obstacles.clear_part(declared, &declared.movable());
    let Some(&(first, _)) = members.first() else { return Some(core) };
    if !declared.is_worth_having(&core, &whole) || program.is_held_back(op, first) {
        return None;
    }
    let mut cores: Vec<_> = members.iter().map(|(member, core)| (program.declared(*member), core)).collect();
    cores.push((declared, &core));
    (program.is_bulk(op) || !program.serves_a_message(op) && fuse::keeps_pace(&cores)).then_some(core)
}

/// Takes the first stage, and the next ones whose cores can join it. With several, also returns their one chain.
fn take_unit(program: &Program, stages: &mut Vec<Chain>) -> (Vec<Chain>, Option<Chain>) {
    let mut long = grow(program, stages[0].loops[0], true);
    let mut own = vec![stages.remove(0)];
    let fits = |stage: &mut Chain| stage.loops.iter().all(|op| long.contains(op) || !program.is_bulk(*op));
    own.extend(stages.extract_if(.., fits));
    let end = own.iter().flat_map(|stage| stage.loops.last()).max().copied();
    long.retain(|&op| Some(op) <= end);
    let across = (own.len() > 1).then(|| surrounded(program, long));
    (own, across)
}

/// `chain`, with no regard for the messages before and after it.
fn alone(chain: &Chain) -> Chain {
    let around: Range<usize> = chain.loops[0]..chain.loops[chain.loops.len() - 1] + 1;
    Chain { around, ..chain.clone() }
}

fn unit(program: &Program, stages: &[Chain], across: Option<Chain>, caches: Option<&Caches>) -> Unit {
    let (mut core_first, mut rim_first, mut through) = (Vec::new(), Vec::new(), Vec::new());
    let mut has_early_rims = false;
    for stage in stages {
        let parts = split(program, stage);
        if parts == split(program, &alone(stage)) {
            continue;
        }
        through.push(stage.clone());
        for (&op, in_stage) in stage.loops.iter().zip(&parts).filter(|(op, _)| program.is_bulk(**op)) {
            let single = Chain { loops: vec![op], around: stage.around.clone(), always_early: true };
            let Parts { early, late, .. } = split(program, &single).remove(0);
            // If the stage gives it a larger rim, its core alone would wait for another loop's rim.
            let overlaps = !late.is_empty() && late == in_stage.late;
            if overlaps {
                core_first.push(Chain { around: stage.around.start..op + 1, always_early: false, ..single.clone() });
            }
            has_early_rims |= !early.is_empty();
            if overlaps || !early.is_empty() {
                rim_first.push(single);
            }
        }
    }

    let first = program.declared(stages[0].loops[0]);
    let (shapes, step) = fuse::shapes(first, caches.and_then(|caches| caches.length_for_reuse(first)));
    let tiles = caches.is_some() && !shapes.is_empty();
    let offers = [
        (Recipe::CoreFirst, !core_first.is_empty(), core_first),
        (Recipe::RimFirst, has_early_rims, rim_first),
        (Recipe::SplitThrough, through.iter().any(|stage| stage.loops.len() > 1), through.clone()),
        (Recipe::Fused, tiles, stages.iter().map(alone).collect()),
        (Recipe::SplitAndFused, tiles && !through.is_empty(), stages.to_vec()),
        (Recipe::FusedAcrossMessages, tiles && across.is_some(), across.into_iter().collect()),
    ];
    let ways = offers.into_iter().filter(|offer| offer.1).map(|(recipe, _, chains)| (recipe, chains)).collect();
    Unit { ways, shapes: if tiles { shapes } else { Vec::new() }, step: step.into(), guess: None }
}

/// Of the ways that only fuse, the one with the least traffic. Whether an overlap pays depends on the network, which only a
/// trial can show.
fn guess(program: &Program, unit: &Unit, caches: &Caches) -> Option<Guess> {
    let mut all = Vec::new();
    for (way, (recipe, chains)) in unit.ways.iter().enumerate() {
        if !matches!(recipe, Recipe::Fused | Recipe::FusedAcrossMessages) {
            continue;
        }
        let parts = Vec::from_iter(chains.iter().map(|chain| split(program, chain)));
        let cores: Vec<Vec<Core>> = (chains.iter().zip(&parts))
            .map(|(chain, parts)| {
                chain.loops.iter().zip(parts).map(|(&op, own)| (program.declared(op), &own.core)).collect()
            })
            .collect();
        let longest = cores.iter().map(Vec::len).max().unwrap_or(1);
        for limit in [longest].into_iter().chain(limits(longest).skip(1)) {
            let grouped = cores.iter().flat_map(|cores| groups(cores.len(), Some(&limit)).map(|group| &cores[group]));
            let estimate = guess::estimate(&Vec::from_iter(grouped), &unit.shapes, caches);
            all.extend(estimate.map(|estimate| (estimate.traffic, Guess { way, tile: estimate.tile, limit })));
        }
    }
    all.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}

/// Joins the units that offer the same.
fn merged(program: &Program, units: Vec<Unit>) -> Vec<Unit> {
    let mut distinct: Vec<Unit> = Vec::new();
    for unit in units {
        let is_alike = |other: &&mut Unit| {
            other.ways.iter().map(|way| way.0).eq(unit.ways.iter().map(|way| way.0))
                && (&other.shapes, &other.step) == (&unit.shapes, &unit.step)
                && program.are_together(other.loops()[0], unit.loops()[0])
        };
        match distinct.iter_mut().find(is_alike) {
            Some(other) => {
                other.guess = other.guess.into_iter().chain(unit.guess).max_by_key(|guess| guess.limit);
                other.ways.iter_mut().zip(unit.ways).for_each(|(way, more)| way.1.extend(more.1));
            }
            None => distinct.push(unit),
        }
    }
    distinct
}
