//! The graph, drawn in columns from left to right, with the best schedule's choices.

use khumbu_core::{Dag, Edge, Graph, Kind, Run};
use maud::{Markup, html};

const ROW: f64 = 36.0;
const HEIGHT: f64 = 26.0;
const GAP: f64 = 46.0;
/// A longer name is cut, and the table has it in full.
const MOST_LETTERS: usize = 28;
/// More arrows than this would only blacken the drawing, and swell the page.
const MOST_EDGES: usize = 5000;

pub(super) fn section(run: &Run) -> Markup {
    let graph = &run.graph;
    let dag =
        graph.dag(&run.best().map_or_else(|| graph.choose(|_| 0), |best| run.trials[best].schedule.choices.clone()));
    let mut edges = Vec::from_iter(dag.edges().iter().take(MOST_EDGES));
    edges.sort_by_key(|edge| edge.to);
    html! {
        p.soft { "The ops, with the best schedule's choices. An arrow leads to an op that must come later." }
        div.scroll tabindex="0" { (draw(graph, &dag)) }
        details {
            summary { "Each op, and why it must follow others" }
            div.scroll tabindex="0" { table { @for &op in dag.ops() {
                @let (from, to) = (edges.partition_point(|e| e.to < op), edges.partition_point(|e| e.to <= op));
                tr {
                    th { (graph.label(op)) } td { (graph.ops()[op].kind) }
                    td { @for edge in &edges[from..to] { div { (graph.ops()[edge.from].name) ": " (edge.cause) } } }
                }
            } } }
        }
    }
}

fn colour(kind: Kind) -> &'static str {
    match kind {
        Kind::Device => "device",
        Kind::Post | Kind::Wait => "post",
        _ => "host",
    }
}

fn shortened(text: String) -> String {
    if text.chars().count() <= MOST_LETTERS {
        text
    } else {
        text.chars().take(MOST_LETTERS - 1).chain(['…']).collect()
    }
}

fn draw(graph: &Graph, dag: &Dag) -> Markup {
    // Each op goes as far right as its successors allow, which keeps edges short.
    let mut depth = vec![0; graph.ops().len()];
    for &op in dag.ops() {
        depth[op] = dag.predecessors(op).iter().map(|&before| depth[before] + 1).max().unwrap_or(0);
    }
    for &op in dag.ops().iter().rev() {
        depth[op] = dag.successors(op).iter().map(|&after| depth[after] - 1).min().unwrap_or(depth[op]);
    }
    let mut columns = vec![Vec::new(); depth.iter().max().map_or(0, |last| last + 1)];
    dag.ops().iter().for_each(|&op| columns[depth[op]].push(op));

    // A column keeps declaration order, with each op as near the mean height of its predecessors as that allows.
    let (mut boxes, mut left) = (vec![(0.0, 0.0, 0.0); depth.len()], 2.0);
    for column in &columns {
        let wish = |op: usize, boxes: &[(f64, f64, f64)]| match dag.predecessors(op) {
            [] => f64::INFINITY,
            before => before.iter().map(|&before| boxes[before].1).sum::<f64>() / before.len() as f64,
        };

        let longest = column.iter().map(|&op| graph.label(op).chars().count()).max().unwrap_or(0);
        let (width, mut free) = (20.0 + 7.0 * longest.clamp(4, MOST_LETTERS) as f64, 2.0);
        for &op in column {
            let top =
                Some(wish(op, &boxes)).filter(|wish| wish.is_finite()).map_or(free, |wish| wish.round().max(free));
            (boxes[op], free) = ((left, top, width), top + ROW);
        }
        left += width + GAP;
    }
    let curve = |edge: &Edge| {
        let ((x0, y0, width), (x1, y1, _)) = (boxes[edge.from], boxes[edge.to]);
        let (x0, y0, y1) = (x0 + width, y0 + HEIGHT / 2.0, y1 + HEIGHT / 2.0);
        format!("M{x0} {y0}C{} {y0} {} {y1} {x1} {y1}", x0 + GAP / 2.0, x1 - GAP / 2.0)
    };
    let height = boxes.iter().map(|place| place.1).fold(0.0, f64::max) + ROW;
    html! {
        svg width=(left - GAP + 2.0) height=(height) role="img" aria-label="the graph" {
            @for edge in dag.edges().iter().take(MOST_EDGES) {
                path.edge d=(curve(edge)) {}
            }
            @for &op in dag.ops() {
                @let ((x, y, width), kind) = (boxes[op], graph.ops()[op].kind);
                rect.(colour(kind)) x=(x) y=(y) width=(width) height=(HEIGHT) rx="5" {}
                text.middle x=(x + width / 2.0) y=(y + 17.0) { (shortened(graph.label(op))) }
            }
        }
    }
}
