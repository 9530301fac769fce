//! Graphs and schedules in Graphviz's DOT language.

use khumbu_core::{Action, Cause, Graph, Kind, Schedule};
use khumbu_search::dot_string;
use rustc_hash::FxHashMap;

fn shape(kind: Kind) -> &'static str {
    match kind {
        Kind::Device => "shape=box, style=filled, fillcolor=lightblue",
        Kind::Post | Kind::Wait => "shape=box, style=\"filled,rounded\", fillcolor=wheat",
        _ => "shape=box",
    }
}

/// The graph in DOT, with the ops of every alternative.
pub fn graph_to_dot(graph: &Graph) -> String {
    let mut dot = format!("digraph {} {{\n", dot_string(&graph.spec().name));
    for (index, op) in graph.ops().iter().enumerate() {
        dot += &format!("  n{index} [label={}, {}];\n", dot_string(&graph.label(index)), shape(op.kind));
    }
    for edge in graph.all_alternatives().edges() {
        let label = match &edge.cause {
            Cause::Buffer(name) | Cause::Channel(name) => format!(" [label={}]", dot_string(name)),
            _ => String::new(),
        };
        dot += &format!("  n{} -> n{}{label};\n", edge.from, edge.to);
    }
    dot + "}\n"
}

/// A legal schedule in DOT: a column for the host and for each stream, joined by the syncs.
pub fn schedule_to_dot(graph: &Graph, schedule: &Schedule) -> String {
    let mut lanes = vec![(String::new(), Vec::new()); schedule.streams() + 1];
    let (mut records, mut syncs) = (FxHashMap::default(), String::new());
    for (index, (action, (lane, text))) in schedule.actions.iter().zip(graph.describe(schedule)).enumerate() {
        let style = action.op().map_or("shape=plaintext", |op| shape(graph.ops()[op].kind));
        let (name, nodes) = &mut lanes[action.stream().map_or(0, |stream| stream + 1)];
        *name = lane;
        nodes.push((index, format!("[label={}, {style}]", dot_string(&format!("{index}: {text}")))));
        if let Action::Record { event, .. } = action {
            records.insert(*event, index);
        }
        if let Some(record) = action.awaited().and_then(|event| records.get(&event)) {
            syncs += &format!("  a{record} -> a{index} [style=dashed];\n");
        }
    }
    let mut dot = format!("digraph {} {{\n", dot_string(&graph.spec().name));
    for (lane, (name, nodes)) in lanes.iter().enumerate().filter(|(_, lane)| !lane.1.is_empty()) {
        dot += &format!("  subgraph cluster_{lane} {{\n    label={};\n", dot_string(name));
        dot.extend(nodes.iter().map(|(index, style)| format!("    a{index} {style};\n")));
        dot.extend(nodes.windows(2).map(|pair| format!("    a{} -> a{};\n", pair[0].0, pair[1].0)));
        dot += "  }\n";
    }
    dot + &syncs + "}\n"
}
