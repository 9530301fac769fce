//! Monte Carlo tree search.
//!
//! From the root, it takes an untried decision if there is one, and otherwise the child with the
//! highest `value + √2 · √(ln parent visits / child visits)`, leaving out subtrees that are
//! exhausted. A random rollout completes the schedule. (Pearson, Javeed, Devine: *Machine Learning
//! for CUDA+MPI Design Rules*, 2022.) Nodes hold no states: a descent replays the decisions.

use khumbu_core::{Process, Schedule, format_seconds};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustc_hash::FxHashMap;

use super::{MinTime, Solver, Stats, Strategy};
use crate::dot_string;

/// A branch point. Forced decisions get no node. Index 0 is the root, and so also means "none".
#[derive(Clone, Copy)]
struct Node {
    stats: Stats,
    /// Which of its parent's decisions leads here.
    decision: u32,
    first_child: u32,
    next_sibling: u32,
    /// Its decisions whose subtrees still hold an unseen schedule.
    open: u32,
}

/// For each branch point on the way to a schedule: the decision taken, and how many there were.
type Trail = Vec<(u32, u32)>;

/// Monte Carlo tree search with UCT.
pub struct Mcts<P: Process> {
    process: P,
    strategy: Box<dyn Strategy>,
    keep_rollouts: bool,
    rng: SmallRng,
    nodes: Vec<Node>,
    seen: FxHashMap<u64, Option<f64>>,
    /// The latest proposal, and its nodes.
    pending: (u64, Vec<usize>),
}

const UNKNOWN: u32 = u32::MAX;
const FRESH: Node = Node { stats: Stats::NONE, decision: 0, first_child: 0, next_sibling: 0, open: UNKNOWN };

impl<P: Process> Mcts<P> {
    /// A search with the [`MinTime`] strategy that discards its rollouts.
    pub fn new(process: P, seed: u64) -> Self {
        let (strategy, rng) = (Box::new(MinTime), SmallRng::seed_from_u64(seed));
        Self {
            process,
            strategy,
            keep_rollouts: false,
            rng,
            nodes: vec![FRESH],
            seen: FxHashMap::default(),
            pending: (0, Vec::new()),
        }
    }

    /// Sets the exploitation term.
    #[must_use]
    pub fn strategy(mut self, strategy: impl Strategy + 'static) -> Self {
        self.strategy = Box::new(strategy);
        self
    }

    /// Whether a whole rollout joins the tree, or only its first decision.
    #[must_use]
    pub fn keep_rollouts(mut self, keep: bool) -> Self {
        self.keep_rollouts = keep;
        self
    }

    /// The decision to take at `node`, and the child that it leads to if the tree has it.
    fn select(&mut self, node: usize, count: usize) -> (usize, Option<usize>) {
        let nodes = &self.nodes;
        if children(nodes, node).count() < count {
            let mut tried: Vec<usize> = children(nodes, node).map(|child| nodes[child].decision as usize).collect();
            tried.sort_unstable();
            let pick = self.rng.random_range(0..count - tried.len());
            return (tried.iter().fold(pick, |pick, &taken| pick + usize::from(taken <= pick)), None);
        }
        let log = 2.0 * f64::from(nodes[node].stats.visits.max(1)).ln();
        let score = |child: usize| {
            let stats = &nodes[child].stats;
            let value = self.strategy.value(&nodes[0].stats, &nodes[node].stats, stats, self.rng.random());
            (child, value + (log / f64::from(stats.visits.max(1))).sqrt())
        };
        let open = children(nodes, node).filter(|&child| nodes[child].open > 0);
        let (child, _) = open.map(score).max_by(|a, b| a.1.total_cmp(&b.1)).expect("an open node has an open child");
        (nodes[child].decision as usize, Some(child))
    }

    fn descend(&mut self) -> (Schedule, Trail) {
        let (mut state, mut decisions, mut trail) = (self.process.initial(), Vec::new(), Vec::new());
        let mut node = Some(0);
        loop {
            self.process.decisions_into(&state, &mut decisions);
            let (count, mut taken) = (decisions.len(), 0);
            if count == 0 {
                return (self.process.schedule(&state), trail);
            }
            if count > 1 {
                (taken, node) = match node {
                    Some(node) => self.select(node, count),
                    None => (self.rng.random_range(0..count), None),
                };
                trail.push((taken as u32, count as u32));
            }
            self.process.advance(&mut state, decisions[taken]);
        }
    }

    /// Adds a trail to the tree, and returns its nodes. `whole` says that it ends at a leaf.
    fn grow(&mut self, trail: &Trail, whole: bool) -> Vec<usize> {
        let (mut path, size) = (vec![0], self.nodes.len());
        for &(decision, count) in trail {
            let node = path[path.len() - 1];
            if self.nodes[node].open == UNKNOWN {
                self.nodes[node].open = count;
            }
            let known = children(&self.nodes, node).find(|&child| self.nodes[child].decision == decision);
            if known.is_none() {
                if !self.keep_rollouts && self.nodes.len() > size {
                    return path;
                }
                let child = self.nodes.len() as u32;
                let next_sibling = std::mem::replace(&mut self.nodes[node].first_child, child);
                self.nodes.push(Node { decision, next_sibling, ..FRESH });
            }
            path.push(known.unwrap_or(self.nodes.len() - 1));
        }
        let leaf = &mut self.nodes[path[path.len() - 1]];
        if whole && leaf.open == UNKNOWN {
            leaf.open = 1;
            for &node in path.iter().rev() {
                self.nodes[node].open -= 1;
                if self.nodes[node].open > 0 {
                    break;
                }
            }
        }
        path
    }

    fn credit(&mut self, path: &[usize], seconds: Option<f64>) {
        path.iter().for_each(|&node| self.nodes[node].stats.add(seconds));
    }

    /// Takes forced decisions, and returns those of the next branch point.
    fn branch(&self, state: &mut P::State) -> Vec<P::Decision> {
        loop {
            match self.process.decisions(state)[..] {
                [only] => self.process.advance(state, only),
                ref decisions => return decisions.to_vec(),
            }
        }
    }
}

fn children(nodes: &[Node], node: usize) -> impl Iterator<Item = usize> {
    let link = |index: u32| (index != 0).then_some(index as usize);
    std::iter::successors(link(nodes[node].first_child), move |&child| link(nodes[child].next_sibling))
}

impl<P: Process> Solver for Mcts<P> {
    fn propose(&mut self) -> Option<Schedule> {
        while self.nodes[0].open > 0 {
            let (schedule, trail) = self.descend();
            let (print, path) = (schedule.fingerprint(), self.grow(&trail, true));
            if let Some(&seconds) = self.seen.get(&print) {
                self.credit(&path, seconds);
                continue;
            }
            self.seen.insert(print, None);
            self.pending = (print, path);
            return Some(schedule);
        }
        None
    }

    fn observe(&mut self, schedule: &Schedule, seconds: Option<f64>) {
        let print = schedule.fingerprint();
        self.seen.insert(print, seconds);
        if self.pending.0 == print {
            let (_, path) = std::mem::take(&mut self.pending);
            return self.credit(&path, seconds);
        }
        let (mut state, mut trail) = (self.process.initial(), Trail::new());
        for decision in self.process.path(schedule) {
            let decisions = self.process.decisions(&state);
            let taken = decisions.iter().position(|&other| other == decision).expect("a path holds decisions");
            trail.extend((decisions.len() > 1).then_some((taken as u32, decisions.len() as u32)));
            self.process.advance(&mut state, decision);
        }
        let path = self.grow(&trail, self.process.schedule(&state).fingerprint() == print);
        self.credit(&path, seconds);
    }

    /// The 2,000 nodes nearest the root.
    fn to_dot(&self) -> Option<String> {
        const MOST: usize = 2000;
        let (mut dot, mut shown) = (String::from("digraph search {\n  node [shape=box];\n"), 1);
        let mut queue = std::collections::VecDeque::from([(0, self.process.initial())]);
        while let Some((node, mut state)) = queue.pop_front() {
            let stats = self.nodes[node].stats;
            let range =
                stats.range().map(|(low, high)| format!("\n{} to {}", format_seconds(low), format_seconds(high)));
            dot += &format!(
                "  n{node} [label={}];\n",
                dot_string(&format!("{} visits{}", stats.visits, range.unwrap_or_default()))
            );
            let decisions = self.branch(&mut state);
            for child in children(&self.nodes, node).take(MOST - shown) {
                let decision = decisions[self.nodes[child].decision as usize];
                dot += &format!("  n{node} -> n{child} [label={}];\n", dot_string(&self.process.describe(decision)));
                queue.push_back((child, self.process.apply(&state, decision)));
                shown += 1;
            }
        }
        Some(dot + "}\n")
    }
}
