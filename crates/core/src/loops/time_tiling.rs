//! Time tiling: fusing the loops of several steps, across their swaps and their messages.
//!
//! The steps that run together are a *batch*. It is [unrolled](super::unroll), and each loop's core is what conflicts with
//! nothing that stays behind: no earlier message, plain op or rim. So the cores shrink from step to step, like a trapezoid.
//! They all run first, tile by tile. Then each step runs by its ordinary schedule, with the cores left out of its loops.
//!
//! That needs no new ops and no deeper halos, and nothing is computed twice. The search decides only the number of steps and
//! the tile, however long a batch is. A core depends on no later step, so the first steps of a batch are a batch too.

use std::collections::BTreeMap;

use super::block::Block;
use super::fuse::{self, Shape};
use super::guess::{self, Caches, Core};
use super::outline::core_in_chain;
use super::program::Program;
use super::split::Obstacles;
use super::unroll::Unrolled;
use super::verify::verify_batch;
use super::{Call, Loop, TimeTiling};
use crate::{Graph, Value};

/// No batch has more steps, loops or ops than these. The gain levels off long before, and planning takes their square.
const MOST_STEPS: usize = 64;
const MOST_LOOPS: usize = 256;
const MOST_OPS: usize = 1024;

/// Plans one rank's batches. Ranks need not agree on them, as each step keeps all its messages.
pub struct TimeTiler {
    graph: Graph,
    loops: Vec<Option<Loop>>,
}

/// The calls of some steps that run together. Ops are those of the graph of one step.
pub struct Batch {
    /// What runs first, each call with the step that it belongs to.
    pub cores: Vec<(usize, Call)>,
    /// For each step and loop that has a core, its other iterations.
    rims: BTreeMap<(usize, usize), Vec<Block>>,
}

impl Batch {
    /// What the cores leave of a call in one of the steps.
    pub fn rest(&self, step: usize, call: Call) -> Vec<Call> {
        let Some(rim) = self.rims.get(&(step, call.op)) else { return vec![call] };
        rim.iter().flat_map(|block| block.tiles_within(&call.tile)).map(|tile| Call { tile, ..call }).collect()
    }
}

/// The loops of an unrolled graph that have a core, each with it. The first is a bulk loop, which sets the tiles' axes.
fn cores(program: &Program) -> Vec<(usize, Block)> {
    let (mut obstacles, mut members) = (Obstacles::default(), Vec::new());
    for op in 0..program.len() {
        let is_candidate = program.is_bulk(op) || program.is_cuttable(op) && !members.is_empty();
        match is_candidate.then(|| core_in_chain(program, op, &members, &obstacles)).flatten() {
            Some(core) => {
                obstacles.require_rim(program.declared(op), &core);
                members.push((op, core));
            }
            None => obstacles.require(program.footprints(op)),
        }
    }
    members
}

fn with_loops<'a>(program: &Program<'a>, members: &'a [(usize, Block)]) -> Vec<Core<'a>> {
    members.iter().map(|(op, core)| (program.declared(*op), core)).collect()
}

impl TimeTiler {
    /// `graph` has this rank's accesses and no cuts, and `loops` an entry for each of its ops.
    pub fn new(graph: &Graph, loops: Vec<Option<Loop>>) -> Self {
        Self { graph: graph.clone(), loops }
    }

    /// The batches of up to `most` steps that suit this rank. There are none unless a second step has a bulk loop with a core.
    pub fn offer(&self, most: usize, caches: &Caches) -> Option<TimeTiling> {
        let (ops, loops) = (self.graph.ops(), self.loops.iter().flatten().count());
        let most = most.min(MOST_STEPS).min(MOST_LOOPS / loops.max(1)).min(MOST_OPS / ops.len());
        // A step that may be the last cannot have others run ahead of its decision.
        if most < 2 || ops.iter().any(|op| op.may_end) {
            return None;
        }
        self.offer_with(2, caches).and_then(|_| self.offer_with(most, caches))
    }

    fn offer_with(&self, most: usize, caches: &Caches) -> Option<TimeTiling> {
        let unrolled = Unrolled::new(&self.graph, &self.loops, &self.graph.choose(|_| 0), most).ok()?;
        let program = Program::new(&unrolled.graph, &unrolled.loops);
        let members = cores(&program);
        let last_step = unrolled.origin(members.iter().rfind(|member| program.is_bulk(member.0))?.0).0;
        let first = program.declared(members[0].0);
        let (shapes, step) = fuse::shapes(first, caches.length_for_reuse(first));
        if last_step == 0 || shapes.is_empty() {
            return None;
        }

        let shorter = (1..=(most - 1).ilog2()).rev().map(|power| 1 << power);
        let counts = Vec::from_iter([most].into_iter().chain(shorter));
        let all = with_loops(&program, &members);
        let estimate = |(place, &count): (usize, &usize)| {
            let own = &all[..members.partition_point(|member| unrolled.origin(member.0).0 < count)];
            let estimate = guess::estimate(&[own], &shapes, caches).filter(|own| own.traffic < 1.0)?;
            (count <= last_step + 1).then_some((estimate.traffic, [place, estimate.tile]))
        };
        let guess = counts.iter().enumerate().filter_map(estimate).min_by(|a, b| a.0.total_cmp(&b.0));
        let tiles = shapes.into_iter().map(Value::from).collect();
        Some(TimeTiling { counts, tiles, step: step.into(), guess: guess.map(|best| best.1) })
    }

    /// The batch of `steps` steps with these `choices`, in tiles of a size that was offered.
    ///
    /// # Errors
    /// If the check of its calls refuses them, which is a fault in Khumbu.
    pub fn batch(&self, choices: &[Option<usize>], steps: usize, tile: &Value) -> Result<Batch, String> {
        let shape: Shape = tile.to_string().parse()?;
        let unrolled = Unrolled::new(&self.graph, &self.loops, choices, steps).map_err(|cause| cause.to_string())?;
        let program = Program::new(&unrolled.graph, &unrolled.loops);
        let members = cores(&program);
        let tiles = fuse::tiled(&with_loops(&program, &members), shape);
        let first = Vec::from_iter(tiles.into_iter().map(|(place, tile)| Call { op: members[place].0, tile }));

        let in_its_step = |call: &Call| {
            let (step, op) = unrolled.origin(call.op);
            (step, Call { op, ..*call })
        };
        let rims = members.iter().map(|(op, core)| (unrolled.origin(*op), program.declared(*op).rim(core)));
        let batch = Batch { cores: first.iter().map(in_its_step).collect(), rims: rims.collect() };
        let rest = |&(op, _): &(usize, Block)| {
            let (step, whole) = in_its_step(&Call { op, tile: program.declared(op).whole() });
            (op, Vec::from_iter(batch.rest(step, whole).iter().map(|call| call.tile)))
        };
        verify_batch(&unrolled.graph, &unrolled.loops, &first, &members.iter().map(rest).collect())?;
        Ok(batch)
    }
}
