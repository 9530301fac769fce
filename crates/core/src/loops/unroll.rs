//! Several steps of a graph, written out as one.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Loop;
use super::program::Program;
use crate::{Access, Dag, Graph, GraphError, Kind, OpSpec, Spec};

/// A graph that has the ops of some steps in turn, with only their accesses. A buffer's name stands for the memory that
/// it has in the first step, so the swaps are gone.
pub(super) struct Unrolled {
    pub graph: Graph,
    /// For each op, its loop, unless that must keep its place.
    pub loops: Vec<Option<Loop>>,
    /// The ops of each step, in the graph that was unrolled.
    step: Vec<usize>,
}

impl Unrolled {
    /// Unrolls the alternatives that `choices` leave. `graph` has no cuts, and `loops` an entry for each of its ops.
    pub fn new(
        graph: &Graph,
        loops: &[Option<Loop>],
        choices: &[Option<usize>],
        steps: usize,
    ) -> Result<Self, GraphError> {
        let step = Dag::build(graph.tables(), Some(choices))?.ops().to_vec();
        // `after` stands for state that two ops share without declaring it, in every step.
        let mut tied = FxHashSet::default();
        for &op in &step {
            tied.extend(Program::declared_after(graph, op).into_iter().flat_map(|earlier| [earlier, op]));
        }

        let (mut spec, mut unrolled) = (Spec::new(&graph.spec().name), Vec::new());
        let mut memories: FxHashMap<&str, &str> = FxHashMap::default();
        for number in 1..=steps {
            let memory = |buffer: &str| memories.get(buffer).copied().unwrap_or(buffer).to_owned();
            for &op in &step {
                let name = format!("{} (op {op}) of step {number}", graph.ops()[op].name.replace('/', "."));
                let renamed =
                    |access: &Access| Access { buffer: memory(&access.buffer), region: access.region.clone() };
                let own = spec.ops.push_mut(OpSpec::new(name, Kind::Device));
                [own.reads, own.writes, own.accumulates] =
                    graph.ops()[op].accesses.each_ref().map(|list| list.iter().map(renamed).collect());
                let declared = unrolled.push_mut(loops[op].clone().filter(|_| !tied.contains(&op)));
                for reach in declared.iter_mut().flat_map(|declared| &mut declared.reaches) {
                    reach.buffer = memory(&reach.buffer);
                }
            }
            for [a, b] in &graph.spec().swaps {
                let [of_a, of_b] = [a, b].map(|buffer| memories.get(buffer.as_str()).copied().unwrap_or(buffer));
                memories.extend([(a.as_str(), of_b), (b.as_str(), of_a)]);
            }
        }
        Ok(Self { graph: Graph::expanded(spec)?, loops: unrolled, step })
    }

    /// The step that an op belongs to, from 0, and the op that it is a copy of.
    pub fn origin(&self, op: usize) -> (usize, usize) {
        (op / self.step.len(), self.step[op % self.step.len()])
    }
}
