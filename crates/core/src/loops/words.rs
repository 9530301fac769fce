//! Cuts in words.

use super::block::{Block, Runs};
use super::fuse::groups;
use super::{Loop, Part, Piece};
use crate::{Graph, Value};

/// A set with more runs than this is given by its size.
const MOST_LISTED_RUNS: usize = 4;
/// More names than this would push the verdict off its screen.
const MOST_LISTED_LOOPS: usize = 4;

/// A tile whose first axis counts in `step`s: `8 rows`, or `16 × 512`.
fn tile_in_words(tile: &Value, step: &str) -> String {
    match tile {
        Value::Integer(1) => format!("1 {step}"),
        Value::Integer(size) => format!("{size} {step}s"),
        shape => shape.to_string().replace('x', " × "),
    }
}

impl Loop {
    /// An iteration, as `j = 5, i = 7`.
    pub fn iteration_in_words(&self, iteration: &[i64]) -> String {
        let values = self.indices.iter().zip(iteration).map(|(index, value)| format!("{} = {value}", index.name));
        Vec::from_iter(values).join(", ")
    }

    /// Some of its iterations, as `j in 1:2 and 511:512, i in 0:64`. An end is one past the last value.
    pub(super) fn in_words(&self, blocks: &[Block]) -> String {
        let values = |runs: &Runs| match runs.ranges() {
            ranges if ranges.len() > MOST_LISTED_RUNS => {
                format!("{} runs of {} values in all", ranges.len(), runs.count())
            }
            ranges => Vec::from_iter(ranges.iter().map(|run| format!("{}:{}", run.start, run.end))).join(" and "),
        };
        let block = |block: &Block| {
            let indices = self.indices.iter().zip(&block.0);
            Vec::from_iter(indices.map(|(index, runs)| format!("{} in {}", index.name, values(runs)))).join(", ")
        };
        let blocks: Vec<String> = blocks.iter().filter(|block| !block.is_empty()).map(block).collect();
        if blocks.is_empty() { "nothing".into() } else { blocks.join("; ") }
    }
}

impl Graph {
    /// `a`, `a and b`, `a, b and c`, or `30 loops from a to z`.
    fn listed(&self, ops: &[usize]) -> String {
        let labels: Vec<String> = ops.iter().map(|&op| self.label(op)).collect();
        match labels.split_last() {
            Some((last, _)) if ops.len() > MOST_LISTED_LOOPS => {
                format!("{} loops from {} to {last}", ops.len(), labels[0])
            }
            Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
            _ => labels.concat(),
        }
    }

    /// How a full set of choices splits and fuses the graph's loops: a sentence for each fact, with no full
    /// stop, such as "flux, tend and apply run together in tiles of 8 rows". Loops that run whole are left out.
    pub fn describe_loops(&self, choices: &[Option<usize>]) -> Vec<String> {
        let mut sentences = Vec::new();
        if let Some(((steps, tile), tiling)) = self.time_tiling(choices).zip(self.spec().time_tiling.as_ref()) {
            sentences.push(format!("{steps} steps run together in tiles of {}", tile_in_words(tile, &tiling.step)));
        }
        for selection in self.selections(choices) {
            let cut = &self.spec().cuts[selection.cut];
            let pieces: Vec<&Piece> = self.pieces(selection).map(|piece| piece.1).collect();
            for core in pieces.iter().filter(|piece| matches!(piece.part, Part::Core | Part::TiledCore)) {
                sentences.extend(self.describe_split(core, &pieces));
                let Some(tile) = cut.tiles.get(selection.tile).filter(|_| core.part == Part::TiledCore) else {
                    continue;
                };
                let size = tile_in_words(tile, &cut.step);
                for group in groups(core.loops.len(), cut.limits.get(selection.limit)) {
                    let verb = if group.len() > 1 { "run together" } else { "runs" };
                    sentences.push(format!("{} {verb} in tiles of {size}", self.listed(&core.loops[group])));
                }
            }
        }
        sentences
    }

    fn describe_split(&self, core: &Piece, pieces: &[&Piece]) -> Option<String> {
        let has = |part: Part, op: &usize| pieces.iter().any(|piece| piece.part == part && piece.loops.contains(op));
        let mut split = core.loops.clone();
        split.retain(|op| has(Part::EarlyRim, op) || has(Part::LateRim, op));
        let [early, late] = [Part::EarlyRim, Part::LateRim].map(|part| split.iter().any(|op| has(part, op)));
        let parts = match (early, late) {
            (false, false) => return None,
            (true, false) => "a rim that can be sent early, and a core",
            (false, true) => "a core, and a rim that waits for other ops",
            (true, true) => "a rim that can be sent early, a core, and a rim that waits for other ops",
        };
        let verb = if split.len() > 1 { "are each" } else { "is" };
        Some(format!("{} {verb} split into {parts}", self.listed(&split)))
    }
}
