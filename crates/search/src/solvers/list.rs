//! List scheduling: one pass over a graph that posts early, does independent work, and waits late.
//!
//! An op is *ready* once its predecessors are issued, and *blocked* while the host would have to
//! idle for it, by a simulated clock. Of the ready ops that are not blocked, the pass issues the one
//! with the most message time still ahead of it. So whatever leads to a message goes first, and other
//! work fills the time that the message takes. If all are blocked, it takes the one freed soonest.
//! In steps that run ahead, the late ops are left until nothing else is ready, as that is what they are late for.

use khumbu_core::{Dag, Graph, Issue, Kind};

/// What the pass assumes about the machine.
#[derive(Clone, Copy, Debug)]
pub(super) struct Style {
    /// How many streams to use.
    pub streams: usize,
    /// Whether device ops take the host's own time, as they do when the two share their cores.
    pub serial: bool,
    /// Whether a wait comes only when nothing else is ready, however early its message is expected.
    pub patient: bool,
}

/// The seconds that each op is expected to take.
pub(super) struct Durations {
    /// Its own work.
    pub work: Vec<f64>,
    /// For a wait, from the last post before it until its message has arrived. Otherwise 0.
    pub transfer: Vec<f64>,
}

/// The longest path from an op to the end of the step, measured in two ways.
#[derive(Clone, Copy, Default)]
struct Ahead {
    /// Counting only the messages that are sent after the op.
    messages: f64,
    /// Counting all work and messages, the op's own included.
    total: f64,
}

fn paths_ahead(dag: &Dag, durations: &Durations) -> Vec<Ahead> {
    let mut ahead = vec![Ahead::default(); durations.work.len()];
    for &op in dag.ops().iter().rev() {
        let mut longest = Ahead::default();
        for &next in dag.successors(op) {
            longest.messages = longest.messages.max(durations.transfer[next] + ahead[next].messages);
            longest.total = longest.total.max(durations.transfer[next] + ahead[next].total);
        }
        longest.total += durations.work[op];
        ahead[op] = longest;
    }
    ahead
}

/// The simulated clocks.
struct Pass<'a> {
    graph: &'a Graph,
    dag: &'a Dag,
    durations: &'a Durations,
    style: Style,
    host: f64,
    /// When each stream is free, and its latest op.
    streams: Vec<(f64, Option<usize>)>,
    /// When each issued op ends.
    ends: Vec<f64>,
}

impl Pass<'_> {
    fn kind(&self, op: usize) -> Kind {
        self.graph.ops()[op].kind
    }

    /// When a ready op has all that it needs.
    fn inputs_ready(&self, op: usize) -> f64 {
        let arrival = |&before: &usize| match self.kind(before) {
            Kind::Post | Kind::Host => self.ends[before] + self.durations.transfer[op],
            _ => self.ends[before],
        };
        self.dag.predecessors(op).iter().map(arrival).fold(0.0, f64::max)
    }

    /// How long the host would idle if it issued a ready op now. Queueing a device op never holds it.
    fn delay(&self, op: usize) -> f64 {
        if self.kind(op) == Kind::Device { 0.0 } else { (self.inputs_ready(op) - self.host).max(0.0) }
    }

    /// The stream on which a device op starts soonest. Of equals, one that needs no sync is best.
    fn best_stream(&self, op: usize, earliest: f64) -> usize {
        let cost = |stream: usize| {
            let (free, latest) = self.streams[stream];
            let follows = latest.is_some_and(|latest| self.dag.predecessors(op).contains(&latest));
            (free.max(earliest), !follows)
        };
        (0..self.streams.len()).fold(0, |best, stream| if cost(stream) < cost(best) { stream } else { best })
    }

    fn issue(&mut self, op: usize) -> Issue {
        let earliest = self.inputs_ready(op).max(self.host);
        let stream = (self.kind(op) == Kind::Device).then(|| self.best_stream(op, earliest));
        let start = stream.map_or(earliest, |stream| earliest.max(self.streams[stream].0));
        self.ends[op] = start + self.durations.work[op];
        if let Some(stream) = stream {
            self.streams[stream] = (self.ends[op], Some(op));
        }
        if stream.is_none() || self.style.serial {
            self.host = self.ends[op];
        }
        Issue { op, stream }
    }
}

/// Orders the ops of `dag`.
pub(super) fn order(graph: &Graph, dag: &Dag, durations: &Durations, style: Style) -> Vec<Issue> {
    let count = graph.ops().len();
    let ahead = paths_ahead(dag, durations);
    let streams = vec![(0.0, None); style.streams];
    let mut pass = Pass { graph, dag, durations, style, host: 0.0, streams, ends: vec![0.0; count] };
    let mut lacking: Vec<usize> = (0..count).map(|op| dag.predecessors(op).len()).collect();
    let mut ready: Vec<usize> = dag.ops().iter().copied().filter(|&op| lacking[op] == 0).collect();
    let mut order = Vec::with_capacity(dag.ops().len());
    while !ready.is_empty() {
        // The lowest rank goes first. Serial work gains nothing from a longer path, so it keeps its
        // declared order, which the user chose with the cache in mind.
        let rank = |op: usize| {
            let is_wait = pass.kind(op) == Kind::Wait;
            let path = if style.serial { 0.0 } else { ahead[op].total };
            (dag.is_late(op), style.patient && is_wait, pass.delay(op), -ahead[op].messages, is_wait, -path, op)
        };
        let next = (1..ready.len()).fold(0, |best, at| if rank(ready[at]) < rank(ready[best]) { at } else { best });
        let op = ready.swap_remove(next);
        order.push(pass.issue(op));
        for &later in dag.successors(op) {
            lacking[later] -= 1;
            if lacking[later] == 0 {
                ready.push(later);
            }
        }
    }
    order
}
