//! From the order that a program lists as its baseline to a schedule.

use std::collections::HashSet;

use khumbu_core::{Dag, Graph, Issue, Kind, Schedule, did_you_mean};

use crate::declare::op::Op;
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
    let listed = (std::mem::take(&mut hooks.baseline), std::mem::take(&mut hooks.staging), lacking);
    (hooks.baseline, hooks.staging, hooks.elsewhere) = ranks.share_value(&listed, 0)?;
    Ok(())
}

/// An order that is being put together.
struct Order<'a> {
    graph: &'a Graph,
    dag: &'a Dag,
    hooks: &'a Hooks,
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
        self.hooks.baseline.iter().find(|(name, _)| name == self.name(op)).map(|(_, stream)| *stream)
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

impl Step {
    /// The [baseline](crate::Program::baseline) that the program listed, folded onto at most `streams` streams.
    ///
    /// # Errors
    /// If the list is no legal order of the ops. Then the program could not have been built.
    pub fn baseline(&self, streams: usize) -> Result<Option<Schedule>, Error> {
        let (graph, hooks) = (self.graph(), &self.hooks);
        if hooks.baseline.is_empty() {
            return Ok(None);
        }
        let choices = graph.choose(|_| 0);
        let dag = graph.dag(&choices);
        let mut order = Order {
            graph,
            dag: &dag,
            hooks,
            streams: streams.max(1),
            issues: Vec::new(),
            is_issued: vec![false; graph.ops().len()],
            unlisted: Vec::new(),
        };
        let is_optional =
            |op: usize| hooks.staging.iter().chain(&hooks.elsewhere).any(|path| *path == graph.ops()[op].path);
        order.unlisted =
            dag.ops().iter().copied().filter(|&op| is_optional(op) && order.listed_stream(op).is_none()).collect();

        let refuse = |fault: String| Err(Error::Input(format!("the baseline {fault}")));
        for (wanted, stream) in &hooks.baseline {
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
        Ok(Some(graph.place(choices, &order.issues)))
    }

    /// Whether the program declared all values of one of the graph's choices [equivalent](crate::Program::equivalent).
    /// The ways to cut loops always are, and so is which ops are late.
    pub fn is_equivalent(&self, choice: usize) -> bool {
        let is_declared = |own: &khumbu_core::Choice| self.hooks.equivalent.contains(&own.name);
        let is_built_in = self.graph().is_cut(choice) || self.graph().late_choice() == Some(choice);
        self.graph().choices().get(choice).is_some_and(|own| is_declared(own) || is_built_in)
    }
}
