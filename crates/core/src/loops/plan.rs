//! One rank's loops, cut as an outline says: the pieces for the graph, and the calls that each makes.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::block::Block;
use super::fuse::{groups, limits};
use super::outline::{Recipe, Unit};
use super::program::Program;
use super::selection::Selection;
use super::split::{Chain, Parts, split};
use super::{Call, Cut, Loop, Outline, Part, Piece, Way, fuse, verify};
use crate::{Access, Graph, GraphError, Spec};

/// The calls of this many selections are kept. A search goes back to few of them, and a list can be large.
const REMEMBERED: usize = 64;

/// The calls that each of some pieces makes, with the piece's op.
type Calls = Vec<(usize, Arc<[Call]>)>;

/// The iterations of each loop of a piece.
type Iterations = Vec<Vec<Block>>;

/// A rank's share of the cuts of a graph.
///
/// Ranks have different extents but the same pieces. So each makes a plan from one outline, they combine their
/// [`rims`](Self::rims), and each [finishes](Self::finish) its plan with the result.
pub struct Plan {
    /// With this rank's accesses, and once the plan is finished, with its cuts.
    graph: Graph,
    loops: Vec<Option<Loop>>,
    outline: Outline,
    /// For each chain of the outline in turn, the parts of its loops.
    parts: Vec<Vec<Parts>>,
    /// For each cut, way and piece.
    iterations: Vec<Vec<Vec<Iterations>>>,
    checked: FxHashMap<Selection, Calls>,
}

impl Plan {
    /// Cuts this rank's `loops`, which has an entry for each op of `graph`. A loop that it lacks has no iterations.
    pub fn new(graph: &Graph, mut loops: Vec<Option<Loop>>, outline: Outline) -> Self {
        for op in outline.0.iter().flat_map(Unit::loops) {
            loops[op].get_or_insert_with(Loop::empty);
        }
        let program = Program::new(graph, &loops);
        let parts = outline.0.iter().flat_map(Unit::chains).map(|chain| split(&program, chain)).collect();
        Self { graph: graph.clone(), loops, outline, parts, iterations: Vec::new(), checked: FxHashMap::default() }
    }

    /// For each loop of each chain: whether this rank has an early rim, and whether it has a late one.
    pub fn rims(&self) -> Vec<bool> {
        self.parts.iter().flatten().flat_map(|parts| [!parts.early.is_empty(), !parts.late.is_empty()]).collect()
    }

    /// Adds the cuts to this rank's graph, and returns that. `rims` says which rims any rank has.
    ///
    /// # Errors
    /// If the pieces would pass a limit, or form a cycle with edges that lead against the declared order.
    pub fn finish(&mut self, rims: &[bool]) -> Result<Graph, GraphError> {
        let graph = &self.graph;
        let (mut parts, mut rims) = (self.parts.iter(), rims.chunks(2).map(|rims| (rims[0], rims[1])));
        let mut cuts = Vec::new();
        for unit in &self.outline.0 {
            let (loops, mut ways, mut iterations) = (unit.loops(), Vec::new(), Vec::new());
            for (recipe, chains) in &unit.ways {
                let mut builder = Builder { graph, loops: &self.loops, pieces: Vec::new(), iterations: Vec::new() };
                for (chain, parts) in chains.iter().zip(&mut parts) {
                    builder.chain(*recipe, chain, parts, &rims.by_ref().take(parts.len()).collect::<Vec<_>>());
                }
                for &op in loops.iter().filter(|op| !chains.iter().any(|chain| chain.loops.contains(op))) {
                    builder.whole(op);
                }
                ways.push(Way { name: recipe.name().into(), pieces: builder.pieces });
                iterations.push(builder.iterations);
            }
            let tiled = ways.iter().flat_map(|way| &way.pieces).filter(|piece| piece.part == Part::TiledCore);
            let longest = tiled.map(|piece| piece.loops.len()).max().unwrap_or(0);
            cuts.push(Cut {
                name: graph.label(loops[0]),
                loops,
                tiles: unit.shapes.iter().map(|&shape| shape.into()).collect(),
                step: unit.step.clone(),
                limits: limits(longest).collect(),
                guess: unit.guess,
                ways,
            });
            self.iterations.push(iterations);
        }
        self.graph = Graph::expanded(Spec { cuts, ..graph.spec().clone() })?;
        Ok(self.graph.clone())
    }

    /// The calls of each piece that `choices` leave.
    ///
    /// # Errors
    /// If [`verify`] refuses them, which is a fault in Khumbu.
    pub fn calls(&mut self, choices: &[Option<usize>]) -> Result<Calls, String> {
        let (graph, mut all) = (&self.graph, Vec::new());
        if self.checked.len() > REMEMBERED {
            self.checked.clear();
        }
        for selection in graph.selections(choices) {
            if !self.checked.contains_key(&selection) {
                let calls = self.unchecked_calls(selection);
                let listed: Vec<_> = calls.iter().map(|(op, calls)| (*op, &calls[..])).collect();
                verify(graph, &self.loops, &graph.spec().cuts[selection.cut].loops, &listed)?;
                self.checked.insert(selection, calls);
            }
            all.extend_from_slice(&self.checked[&selection]);
        }
        Ok(all)
    }

    fn unchecked_calls(&self, selection: Selection) -> Calls {
        let graph = &self.graph;
        let cut = &graph.spec().cuts[selection.cut];
        let calls = |(op, piece): (usize, &Piece), iterations: &Iterations| {
            let mut calls = Vec::new();
            if piece.part == Part::TiledCore {
                let shape = self.outline.0[selection.cut].shapes[selection.tile];
                for group in groups(piece.loops.len(), cut.limits.get(selection.limit)) {
                    let core = |place: usize| Some((self.loops[piece.loops[place]].as_ref()?, &iterations[place][0]));
                    let tiles = fuse::tiled(&group.clone().filter_map(core).collect::<Vec<_>>(), shape);
                    calls.extend(
                        tiles.into_iter().map(|(place, tile)| Call { op: piece.loops[group.start + place], tile }),
                    );
                }
            } else {
                for (&op, blocks) in piece.loops.iter().zip(iterations) {
                    calls.extend(blocks.iter().flat_map(Block::tiles).map(|tile| Call { op, tile }));
                }
            }
            (op, calls.into())
        };
        let pieces = graph.pieces(selection).zip(&self.iterations[selection.cut][selection.way]);
        pieces.map(|(piece, iterations)| calls(piece, iterations)).collect()
    }
}

/// Collects the pieces of one way.
struct Builder<'a> {
    graph: &'a Graph,
    loops: &'a [Option<Loop>],
    pieces: Vec<Piece>,
    iterations: Vec<Iterations>,
}

impl Builder<'_> {
    /// `rims` says for each loop whether any rank has an early rim, and a late one.
    fn chain(&mut self, recipe: Recipe, chain: &Chain, parts: &[Parts], rims: &[(bool, bool)]) {
        let (first, places) = (chain.loops[0], 0..chain.loops.len());
        let early: Vec<usize> = places.clone().filter(|&place| rims[place].0).collect();
        let late: Vec<usize> = places.clone().filter(|&place| rims[place].1).collect();
        let members = |places: &[usize], blocks: fn(&Parts) -> Vec<Block>| {
            places.iter().map(|&place| (chain.loops[place], blocks(&parts[place]))).collect()
        };

        if !early.is_empty() {
            let suffix = if late.is_empty() { ".rim" } else { ".early_rim" };
            self.add(Part::EarlyRim, suffix, first, members(&early, |parts| parts.early.clone()));
        }
        let part = if recipe.is_tiled() { Part::TiledCore } else { Part::Core };
        let suffix = if early.is_empty() && late.is_empty() { ".all" } else { ".core" };
        self.add(part, suffix, first, members(&Vec::from_iter(places), |parts| vec![parts.core.clone()]));
        // Rims with no other op between them are one op, which leaves fewer to order.
        let are_neighbours = |a: &usize, b: &usize| chain.loops[*b] - chain.loops[*a] == b - a;
        for group in late.chunk_by(are_neighbours) {
            self.add(Part::LateRim, ".rim", chain.loops[group[0]], members(group, |parts| parts.late.clone()));
        }
    }

    fn whole(&mut self, op: usize) {
        let all = self.loops[op].iter().map(|declared| declared.whole().into()).collect();
        self.add(Part::Whole, "", op, vec![(op, all)]);
    }

    /// Adds a piece, which has the place of the op `at` in the declared order.
    fn add(&mut self, part: Part, suffix: &str, at: usize, members: Vec<(usize, Vec<Block>)>) {
        let (mut accesses, mut shares, mut over) = (<[Vec<Access>; 3]>::default(), Vec::new(), Vec::new());
        for (op, blocks) in &members {
            let declared = self.loops[*op].as_ref().expect("only loops are cut");
            declared.as_pieces_declare().declare(blocks, &mut accesses);
            let all = Block::from(declared.whole()).count().max(1.0);
            shares.push(blocks.iter().map(Block::count).sum::<f64>() / all);
            over.push(declared.in_words(blocks));
        }
        let (loops, iterations): (Vec<usize>, Iterations) = members.into_iter().unzip();
        let names: Vec<&str> = loops.iter().map(|&op| self.graph.ops()[op].name.as_str()).collect();
        let name = match names[..] {
            [first, _, _, .., last] => format!("{first}..{last}{suffix}"),
            _ => names.join("+") + suffix,
        };
        let [reads, writes, accumulates] = accesses;
        self.pieces.push(Piece { name, part, at, loops, shares, over, reads, writes, accumulates });
        self.iterations.push(iterations);
    }
}
