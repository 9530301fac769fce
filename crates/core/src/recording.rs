//! Schedules that were measured elsewhere, as a decision process: a trie of them.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{Action, Graph, Measurement, Process, Schedule};

/// A branch of a [`Recording`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Branch {
    Choose(usize, usize),
    Act(Action),
    /// Needed because a schedule with a spare sync at its end can extend another. It holds the priorities.
    End(u64),
}

#[derive(Debug, Default)]
struct Node {
    children: Vec<(Branch, usize)>,
    parent: Option<(Branch, usize)>,
}

#[derive(Debug)]
struct Shared {
    graph: Graph,
    nodes: Vec<Node>,
    leaves: Vec<usize>,
    times: FxHashMap<u64, Measurement>,
}

/// Measured schedules, which a solver can search in place of a machine. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Recording(Arc<Shared>);

fn branches(schedule: &Schedule) -> Vec<Branch> {
    let choices =
        schedule.choices.iter().enumerate().filter_map(|(choice, value)| Some(Branch::Choose(choice, (*value)?)));
    let Schedule { actions, high_priority, .. } = schedule.canonical();
    choices.chain(actions.into_iter().map(Branch::Act)).chain([Branch::End(high_priority)]).collect()
}

impl Node {
    fn child(&self, branch: Branch) -> Option<usize> {
        self.children.iter().find(|child| child.0 == branch).map(|child| child.1)
    }
}

impl Recording {
    /// Indexes legal schedules of `graph`, or returns `None` if there are none. A schedule that
    /// occurs twice keeps its first measurement.
    pub fn new(graph: &Graph, measured: impl IntoIterator<Item = (Schedule, Measurement)>) -> Option<Self> {
        let (mut nodes, mut leaves, mut times) = (vec![Node::default()], Vec::new(), FxHashMap::default());
        for (schedule, measurement) in measured {
            times.entry(schedule.fingerprint()).or_insert_with(|| {
                leaves.push(branches(&schedule).into_iter().fold(0, |node: usize, branch| {
                    nodes[node].child(branch).unwrap_or_else(|| {
                        let child = nodes.len();
                        nodes[node].children.push((branch, child));
                        nodes.push(Node { children: Vec::new(), parent: Some((branch, node)) });
                        child
                    })
                }));
                measurement
            });
        }
        (!leaves.is_empty()).then(|| Self(Arc::new(Shared { graph: graph.clone(), nodes, leaves, times })))
    }

    /// What was recorded for `schedule`, up to renaming.
    pub fn measurement(&self, schedule: &Schedule) -> Option<&Measurement> {
        self.0.times.get(&schedule.fingerprint())
    }
}

impl Process for Recording {
    type State = usize;
    type Decision = Branch;

    fn graph(&self) -> &Graph {
        &self.0.graph
    }

    fn initial(&self) -> usize {
        0
    }

    fn decisions_into(&self, state: &usize, out: &mut Vec<Branch>) {
        out.clear();
        out.extend(self.0.nodes[*state].children.iter().map(|child| child.0));
    }

    fn advance(&self, state: &mut usize, decision: Branch) {
        *state = self.0.nodes[*state].child(decision).expect("the decision is one of this state's");
    }

    fn schedule(&self, state: &usize) -> Schedule {
        let mut schedule = Schedule::new(vec![None; self.graph().choices().len()], Vec::new());
        for (branch, _) in std::iter::successors(self.0.nodes[*state].parent, |&(_, node)| self.0.nodes[node].parent) {
            match branch {
                Branch::Choose(choice, value) => schedule.choices[choice] = Some(value),
                Branch::Act(action) => schedule.actions.push(action),
                Branch::End(high_priority) => schedule.high_priority = high_priority,
            }
        }
        schedule.actions.reverse();
        schedule
    }

    fn path(&self, schedule: &Schedule) -> Vec<Branch> {
        let follow = |node: &mut usize, branch| {
            *node = self.0.nodes[*node].child(branch)?;
            Some(branch)
        };
        branches(schedule).into_iter().scan(0, follow).collect()
    }

    fn describe(&self, decision: Branch) -> String {
        match decision {
            Branch::Choose(choice, value) => {
                let choice = &self.graph().choices()[choice];
                format!("{} = {}", choice.name, choice.values[value])
            }
            Branch::Act(action) => {
                let (lane, text) = self.graph().describe(&Schedule::new(Vec::new(), vec![action])).remove(0);
                format!("{lane}: {text}")
            }
            Branch::End(_) => "end".into(),
        }
    }

    /// Uniform over the recorded schedules.
    fn sample(&self, below: &mut dyn FnMut(usize) -> usize) -> Schedule {
        self.schedule(&self.0.leaves[below(self.0.leaves.len())])
    }
}
