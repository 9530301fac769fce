//! From the order that a program lists as its baseline to a schedule.

use std::collections::HashSet;
use std::mem::take;

use khumbu_core::{ChoiceKind, Dag, Graph, Issue, Kind, MAX_STREAMS, Part, Schedule, did_you_mean};

use crate::body::op::Op;
use crate::declare::program::Hooks;
use crate::{Coordinator, Error, Step};

/// Collective: gives all ranks the baseline of rank 0, as all run one schedule. It may leave out the ops
/// that only other ranks have.
pub(super) fn share_baseline(
    ranks: &(dyn Coordinator + 'static),
    graph: &Graph,
    own: &[Op],
    hooks: &mut Hooks,
) -> Result<(), Error> {
    let own: HashSet<&str> = own.iter().map(|op| op.id.as_str()).collect();
    let lacking: Vec<String> =
        graph.ops().iter().map(|op| op.path.clone()).filter(|path| !own.contains(&**path)).collect();
    let listed = (take(&mut hooks.baseline), take(&mut hooks.high_priority), take(&mut hooks.staging), lacking);
    (hooks.baseline, hooks.high_priority, hooks.staging, hooks.elsewhere) = ranks.share_value(&listed, 0)?;
    Ok(())
}

/// The choices that could give the pieces of loops that are listed, the likeliest first. All other loops run whole.
fn fitting_choices(graph: &Graph, listed: &[(String, usize)]) -> Vec<Vec<Option<usize>>> {
    let whole = graph.choose(|_| 0);
    let is_listed = |op: &usize| listed.iter().any(|(name, _)| *name == graph.ops()[*op].name);
    let is_part = |op: &usize| graph.piece(*op).is_some_and(|piece| piece.part != Part::Whole);
    let pieces = (0..graph.ops().len()).filter(is_part).filter(is_listed);
    let listed_ways: HashSet<(usize, usize)> = pieces.filter_map(|op| graph.ops()[op].alternative).collect();
    let keep_listed = |cuts: Vec<Option<usize>>| {
        graph.choose(|choice| cuts[choice].filter(|&way| listed_ways.contains(&(choice, way))).unwrap_or(0))
    };
    let cut: Vec<_> = graph.likely_cuts(&whole).into_iter().map(keep_listed).filter(|cuts| *cuts != whole).collect();
    if cut.is_empty() { vec![whole] } else { cut }
}

/// The list, with each loop that is not split, as on a small grid, in the place of its rim and without its core.
fn without_absent_pieces(graph: &Graph, dag: &Dag, listed: &[(String, usize)]) -> Vec<(String, usize)> {
    let exists = |name: &str| dag.ops().iter().any(|&op| graph.ops()[op].name == name);
    let present = |(name, stream): &(String, usize)| match name.rsplit_once('.') {
        Some((whole, "core")) if !exists(name) && exists(whole) => None,
        Some((whole, "rim")) if !exists(name) && exists(whole) => Some((whole.to_owned(), *stream)),
        _ => Some((name.clone(), *stream)),
    };
    listed.iter().filter_map(present).collect()
}

/// An order that is being put together.
struct Order<'a> {
    graph: &'a Graph,
    dag: &'a Dag,
    hooks: &'a Hooks,
    listed: &'a [(String, usize)],
    streams: usize,
    issues: Vec<Issue>,
    is_issued: Vec<bool>,
    /// The ops that the baseline need not list, and does not, and that are not issued yet.
    unlisted: Vec<usize>,
}

impl Order<'_> {
    fn name(&self, op: usize) -> &str {
        &self.graph.ops()[op].name
    }

    fn listed_stream(&self, op: usize) -> Option<usize> {
        self.listed.iter().find(|(name, _)| name == self.name(op)).map(|(_, stream)| *stream)
    }

    fn lacking_predecessor(&self, op: usize) -> Option<usize> {
        self.dag.predecessors(op).iter().copied().find(|&early| !self.is_issued[early])
    }

    fn issue(&mut self, op: usize, stream: usize) {
        let is_device = self.graph.ops()[op].kind == Kind::Device;
        self.issues.push(Issue { op, stream: is_device.then_some(stream % self.streams) });
        self.is_issued[op] = true;
    }

    /// Issues the unlisted ops that belong before `next`, or all that are left. A staging copy goes as early
    /// as it can, and another rank's op where it was declared. Each takes the stream of a neighbour in the graph.
    fn catch_up(&mut self, next: Option<usize>) {
        loop {
            let is_due = |&op: &usize| {
                let is_staging = self.hooks.staging.contains(&self.graph.ops()[op].path);
                let comes_first = next.is_none_or(|next| op < next || self.dag.precedes(op, next));
                (is_staging || comes_first) && self.lacking_predecessor(op).is_none()
            };
            let Some(place) = self.unlisted.iter().position(is_due) else { return };
            let op = self.unlisted.remove(place);
            let neighbours = self.dag.predecessors(op).iter().chain(self.dag.successors(op));
            let mut on_device = neighbours.filter(|&&other| self.graph.ops()[other].kind == Kind::Device);
            self.issue(op, on_device.find_map(|&other| self.listed_stream(other)).unwrap_or(0));
        }
    }
}

fn refuse<T>(fault: String) -> Result<T, Error> {
    Err(Error::Input(format!("the baseline {fault}")))
}

impl Step {
    /// The [baseline](crate::Program::baseline) that the program listed, folded onto at most `streams` streams.
    ///
    /// # Errors
    /// If the list is no legal order of the ops. Then the program could not have been built.
    pub fn baseline(&self, streams: usize) -> Result<Option<Schedule>, Error> {
        let Hooks { baseline: listed, high_priority, .. } = &self.hooks;
        if let Some(stream) = high_priority.iter().find(|&&stream| listed.iter().all(|op| op.1 != stream)) {
            return refuse(format!("gives stream {stream} high priority, but lists no op on it"));
        }
        if listed.is_empty() {
            return Ok(None);
        }
        // Several cuts can have pieces of the same names. The first in which the order is legal is meant.
        let tries =
            fitting_choices(self.graph(), listed).into_iter().map(|choices| self.listed_order(choices, streams));
        tries.reduce(|first, next| if first.is_err() && next.is_ok() { next } else { first }).transpose()
    }

    fn listed_order(&self, choices: Vec<Option<usize>>, streams: usize) -> Result<Schedule, Error> {
        let (graph, hooks) = (self.graph(), &self.hooks);
        let dag = graph.dag(&choices);
        let listed = without_absent_pieces(graph, &dag, &hooks.baseline);
        let mut order = Order {
            graph,
            dag: &dag,
            hooks,
            listed: &listed,
            streams: streams.max(1),
            issues: Vec::new(),
            is_issued: vec![false; graph.ops().len()],
            unlisted: Vec::new(),
        };
        let is_optional =
            |op: usize| hooks.staging.iter().chain(&hooks.elsewhere).any(|path| *path == graph.ops()[op].path);
        order.unlisted =
            dag.ops().iter().copied().filter(|&op| is_optional(op) && order.listed_stream(op).is_none()).collect();

        for (wanted, stream) in &listed {
            let Some(&op) = dag.ops().iter().find(|&&op| order.name(op) == wanted) else {
                let hint = did_you_mean(wanted, dag.ops().iter().map(|&op| order.name(op)));
                return refuse(format!("names op {wanted:?}, which does not exist{hint}"));
            };
            order.catch_up(Some(op));
            if let Some(early) = order.lacking_predecessor(op) {
                return refuse(format!("must list {:?} before {wanted:?}", order.name(early)));
            } else if order.is_issued[op] {
                return refuse(format!("lists op {wanted:?} twice"));
            }
            order.issue(op, *stream);
        }
        order.catch_up(None);
        if let Some(&missing) = dag.ops().iter().find(|&&op| !order.is_issued[op]) {
            return refuse(format!("leaves out op {:?}", order.name(missing)));
        }
        let mut schedule = graph.place(choices, &order.issues);
        // A stream that is folded onto another takes that one's priority. With a single stream, priority means nothing.
        let used: HashSet<usize> = order.issues.iter().filter_map(|issue| issue.stream).collect();
        if self.gpu().is_some() && used.len() > 1 {
            let urgent = used.iter().filter(|&&stream| stream < MAX_STREAMS && hooks.high_priority.contains(&stream));
            schedule.high_priority = urgent.map(|stream| 1 << stream).sum();
        }
        Ok(schedule)
    }

    /// Whether the program declared all values of one of the graph's choices [equivalent](crate::Program::equivalent).
    /// The ways to cut loops always are, as are which ops are late, whether ops are replayed, and how a message travels.
    pub fn is_equivalent(&self, choice: usize) -> bool {
        let own = self.graph().choices().get(choice);
        own.is_some_and(|own| own.kind != ChoiceKind::Declared || self.hooks.equivalent.contains(&own.name))
    }
}
