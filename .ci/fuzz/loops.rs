//! Reads loops from clauses, cuts them in every way, and has each cut checked.

use std::sync::Arc;

use khumbu::graph::loops::{Loop, Map, Outline, Plan};
use khumbu::graph::{Graph, Kind, OpSpec, Spec};
use khumbu_front::{Array, Clauses, Element, LoopClauses};

/// An index that no region names can have any number of values, and a longer one would make too many tiles.
const LONGEST: i64 = 64;

/// Each of the first lines of `text` is a loop if it can be read as one, and otherwise a message or a device op.
pub fn loops(text: &str) {
    let array = |name: &str, shape: &[usize], lower: &[isize]| Array {
        name: name.into(),
        element: Element::Real(8),
        shape: shape.into(),
        lower: lower.into(),
        column_major: !lower.is_empty(),
    };
    let arrays = [
        array("u", &[20, 18], &[]),
        array("v", &[20, 18], &[]),
        array("f", &[12, 3, 10], &[-1, 1, 0]),
        array("p", &[16], &[]),
        array("e", &[0], &[]),
        array("s", &[], &[]),
    ];
    let offsets = [0, 2, 2, 3, 6, 7, 8, 10, 11, 12];
    let maps = [Arc::new(Map::new("m", Some(&offsets), [0, 1, 2, 3, 15, 4, 5, 6, 6, 7, 9, 8], 0).unwrap())];

    let (mut spec, mut loops) = (Spec::new("fuzz"), Vec::<Option<Loop>>::new());
    for (index, line) in text.lines().take(6).enumerate() {
        let name = format!("op{index}");
        if let Ok(LoopClauses { spec: mut op, declared, .. }) =
            LoopClauses::parse(&name, line, line.starts_with(' '), &arrays, &maps)
        {
            if declared.indices.iter().any(|index| index.range.end - index.range.start > LONGEST) {
                return;
            }
            [op.reads, op.writes, op.accumulates] = declared.accesses();
            spec.ops.push(op);
            loops.push(Some(declared));
        } else if let Ok(Clauses { spec: mut op, .. }) = Clauses::parse(&name, Kind::Device, line, &arrays) {
            let is_message = op.channel.is_some();
            op.kind = if is_message { Kind::Post } else { Kind::Device };
            spec.ops.push(op);
            if is_message {
                spec.ops.push_mut(OpSpec::new(format!("wait{index}"), Kind::Wait)).completes = Some(name);
            }
            loops.resize(spec.ops.len(), None);
        }
    }
    let Ok(whole) = Graph::new(spec) else { return };
    let mut plan = Plan::new(&whole, loops.clone(), Outline::new(&whole, &loops, Some(&Default::default())));
    let Ok(graph) = plan.finish(&plan.rims()) else { return };
    for choices in graph.likely_cuts(&graph.choose(|_| 0)) {
        plan.calls(&choices).unwrap();
        drop((graph.dag(&choices), graph.describe_loops(&choices)));
    }
}
