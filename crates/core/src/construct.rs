//! Making a graph: its spec is expanded, and then its loops get their cuts.

use crate::loops::{Caches, Outline, Plan};
use crate::{Graph, GraphError, Spec};

impl Graph {
    /// Expands and checks `spec`.
    ///
    /// # Errors
    /// On an unknown or repeated name, a post or wait without the other, a cycle, or a limit passed.
    pub fn new(spec: Spec) -> Result<Self, GraphError> {
        Self::expanded(spec).map(with_cuts)
    }
}

/// `graph`, with cuts for the loops that its spec declares. A stored run's graph has its cuts already.
fn with_cuts(graph: Graph) -> Graph {
    let loops = &graph.tables().loops;
    if !graph.spec().cuts.is_empty() || loops.iter().all(Option::is_none) {
        return graph;
    }
    let outline = Outline::new(&graph, loops, Some(&Caches::default()));
    if outline.merit() == 0 {
        return graph;
    }
    let mut plan = Plan::new(&graph, loops.clone(), outline);
    // Pieces that do not fit the graph are not offered, and the loops then run whole.
    plan.finish(&plan.rims()).unwrap_or(graph)
}
