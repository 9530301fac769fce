//! Loops in graph files, which have no ranks and do not know the shapes of their buffers.

use std::sync::Arc;

use super::{Along, Extent, Loop, Map, MapSpec, Mode, Written};
use crate::{Access, GraphError, Key, OpSpec, Spec};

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
