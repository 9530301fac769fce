//! Loops in graph files, which have no ranks and do not know the shapes of their buffers.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Along, Extent, Loop, Map, Mode, Outline, Plan, Written};
use crate::{Access, Graph, GraphError, Key, OpSpec, Spec};

/// A map as a graph file holds it: for each value of an index, the elements that a loop touches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct MapSpec {
    /// The name by which regions refer to it, as in `p[columns(i)]`.
    pub name: String,
    /// Where each row starts in `indices`, and then where the last one ends. Without them, each row has one index.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offsets: Option<Vec<i64>>,
    /// The elements of all rows.
    pub indices: Vec<i64>,
}

/// The checked maps of a graph.
pub(crate) fn maps(spec: &Spec) -> Result<Vec<Arc<Map>>, GraphError> {
    let mut maps: Vec<Arc<Map>> = Vec::new();
    for (index, MapSpec { name, offsets, indices }) in spec.maps.iter().enumerate() {
        let map = Map::new(name, offsets.as_deref(), indices.iter().copied(), 0);
        map.and_then(|map| map.add_to(&mut maps))
            .map_err(|cause| GraphError::new(&[Key::Field("map"), Key::Item(index)], cause))?;
    }
    Ok(maps)
}

/// Reads the loop of an op that has `over`. `bound` gives what a buffer's name stands for in the outermost graph.
pub(crate) fn read_loop(
    op: &OpSpec,
    over: &str,
    maps: &[Arc<Map>],
    bound: impl Fn(&Access) -> Access,
) -> Result<Loop, String> {
    let lists = [&op.reads, &op.writes, &op.accumulates].into_iter().zip(Mode::ALL);
    let texts: Vec<(String, Mode)> =
        lists.flat_map(|(list, mode)| list.iter().map(move |one| (one.to_string(), mode))).collect();
    let written = texts.iter().map(|(text, mode)| {
        let (buffer, region) = text.split_at(text.find('[').unwrap_or(text.len()));
        Written { mode: *mode, buffer: buffer.trim(), region: region.trim(), extent: Extent::default() }
    });
    let mut declared = Loop::parse(over, false, &written.collect::<Vec<_>>(), maps)?;
    for reach in &mut declared.reaches {
        let outer = bound(&Access { buffer: reach.buffer.clone(), region: Vec::new() });
        reach.buffer = outer.buffer;
        if !outer.region.is_empty() {
            reach.along = outer.region.into_iter().map(Along::Fixed).collect();
        }
    }
    Ok(declared)
}

/// `graph`, with cuts for the loops that its spec declares. A stored run's graph has its cuts already.
pub(crate) fn with_cuts(graph: Graph) -> Graph {
    let loops = &graph.tables().loops;
    if !graph.spec().cuts.is_empty() || loops.iter().all(Option::is_none) {
        return graph;
    }
    let outline = Outline::new(&graph, loops, true);
    if outline.merit() == 0 {
        return graph;
    }
    let mut plan = Plan::new(&graph, loops.clone(), outline);
    // Pieces that do not fit the graph are not offered, and the loops then run whole.
    plan.finish(&plan.rims()).unwrap_or(graph)
}
