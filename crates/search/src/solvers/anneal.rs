//! Minimises a score over a space that is too large to list.
//!
//! Simulated annealing moves ops, streams and alternatives, with every sync placed tightly. A move
//! within a compound is often copied to its twins, so that twelve stages change as easily as one.
//! Then a short descent moves the syncs of the best order found.

use std::sync::Arc;

use khumbu_core::{Action, Dag, Issue, Kind, Placer, Process, Schedule, Space};
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rustc_hash::FxHashMap;

use crate::model::Kin;

/// Steps times ops. It keeps a proposal's cost level as graphs grow.
const WORK: usize = 100_000;
/// The first and last temperature, in log time.
const HEAT: (f64, f64) = (1e-2, 2e-4);
/// The share of moves that are copied to twins. The rest let twins differ.
const COPIED: f64 = 0.75;
/// Half of all moves take an op no further than this.
const SHORT_REACH: usize = 4;

#[derive(Clone)]
struct Order {
    choices: Vec<Option<usize>>,
    dag: Arc<Dag>,
    issues: Vec<Issue>,
    high_priority: u64,
}

impl Order {
    /// As `clone_from`, without allocating.
    fn assign(&mut self, other: &Self) {
        self.choices.clone_from(&other.choices);
        self.dag.clone_from(&other.dag);
        self.issues.clone_from(&other.issues);
        self.high_priority = other.high_priority;
    }

    /// Moves an op, taking along those between that must stay on its far side.
    fn drag(&mut self, from: usize, to: usize) {
        let (op, mut dragged) = (self.issues[from].op, 1);
        for place in from + 1..=to {
            match self.dag.precedes(op, self.issues[place].op) {
                true => dragged += 1,
                false => self.issues[place - dragged..=place].rotate_right(1),
            }
        }
        for place in (to..from).rev() {
            match self.dag.precedes(self.issues[place].op, op) {
                true => dragged += 1,
                false => self.issues[place..=place + dragged].rotate_left(1),
            }
        }
    }

    /// Arranges the twins of the compound that holds `op` as that one is, each within the places that it has.
    fn copy_to_twins(&mut self, op: usize, kin: &Kin) {
        let Some((twins, own)) = kin.instance(op) else { return };
        let mut wanted = vec![(0, None); kin.ops.len()];
        for (place, issue) in self.issues.iter().enumerate() {
            wanted[issue.op] = (place, issue.stream);
        }
        let pattern: Vec<Issue> = self.issues.iter().copied().filter(|issue| own.contains(&issue.op)).collect();
        let mut places = Vec::new();
        for twin in twins.iter().filter(|&twin| twin != own) {
            places.clear();
            places.extend(self.dag.ops().iter().filter(|op| twin.contains(op)).map(|&op| wanted[op].0));
            places.sort_unstable();
            for (issue, &place) in pattern.iter().zip(&places) {
                // A twin that has taken another alternative has no such op, and then this is never read.
                wanted[issue.op - own.start + twin.start] = (place, issue.stream);
            }
        }
        self.issues = arrange(&self.dag, |op| wanted[op]);
    }
}

/// Orders the ops of `dag`. `wanted` gives each a place and a stream, and it comes as near that place as the edges allow.
pub(super) fn arrange(dag: &Dag, mut wanted: impl FnMut(usize) -> (usize, Option<usize>)) -> Vec<Issue> {
    let mut places = vec![0; dag.ops().iter().max().map_or(0, |last| last + 1)];
    let mut issues = Vec::with_capacity(dag.ops().len());
    for &op in dag.ops() {
        let (place, stream) = wanted(op);
        places[op] = dag.predecessors(op).iter().map(|&before| places[before]).fold(place, usize::max);
        issues.push(Issue { op, stream });
    }
    // The sort is stable, so an op that was pushed to its predecessor's place stays behind it.
    issues.sort_by_key(|issue| places[issue.op]);
    issues
}

/// One search of a space.
pub(super) struct Annealer<'a> {
    pub space: &'a Space,
    pub kin: &'a Kin,
    /// The value for a parameter that a change of alternative brings in, if one is known.
    pub favourites: &'a [Option<usize>],
    pub rng: &'a mut SmallRng,
}

impl Annealer<'_> {
    /// Makes one random move. `forks` are the choices that have alternatives to take.
    fn mutate(&mut self, order: &mut Order, forks: &[usize]) {
        let (streams, count) = (self.space.streams(), order.issues.len());
        if self.space.has_priorities() && self.rng.random_range(0..count + streams) < streams {
            order.high_priority ^= 1 << self.rng.random_range(0..streams);
            return;
        }
        let from = self.rng.random_range(0..(count + forks.len()).max(1));
        if from >= count {
            if let Some(&fork) = forks.get(from - count) {
                self.rechoose(order, fork);
            }
            return;
        }
        let op = order.issues[from].op;
        let switches = order.issues[from].stream.is_some() && self.rng.random_bool(0.5);
        if switches {
            order.issues[from].stream = Some(self.rng.random_range(0..streams));
        }
        if !switches || self.rng.random_bool(0.5) {
            let reach = if self.rng.random_bool(0.5) { SHORT_REACH } else { count };
            order.drag(from, self.rng.random_range(from.saturating_sub(reach)..count.min(from + reach + 1)));
        }
        if !self.kin.twins.is_empty() && self.rng.random_bool(COPIED) {
            order.copy_to_twins(op, self.kin);
        }
    }

    /// Changes one choice, and keeps each op that remains as near its place as the new edges allow.
    fn rechoose(&mut self, order: &mut Order, fork: usize) {
        let (space, graph) = (self.space, self.space.graph());
        let mut wanted: Vec<_> =
            order.choices.iter().zip(self.favourites).map(|(own, favourite)| own.or(*favourite)).collect();
        let value = space.values(fork).choose(self.rng).copied();
        wanted[fork] = value;
        if self.rng.random_bool(COPIED) {
            self.kin.siblings(fork).for_each(|sibling| wanted[sibling] = value);
        }
        order.choices = space.choose(|choice, allowed| match wanted[choice] {
            Some(value) if allowed.contains(&value) => value,
            _ if graph.choices()[choice].is_parameter => allowed[0],
            _ => allowed[self.rng.random_range(0..allowed.len())],
        });
        order.dag = graph.dag(&order.choices);

        // An op that comes in takes the place of the alternative that it replaces.
        let replaces = |op: usize| graph.ops()[op].alternative.map(|(choice, _)| graph.choices()[choice].name.as_str());
        let mut old = FxHashMap::default();
        for (place, issue) in order.issues.iter().enumerate() {
            old.extend(
                [Some(graph.ops()[issue.op].name.as_str()), replaces(issue.op)]
                    .into_iter()
                    .flatten()
                    .map(|name| (name, (place, issue.stream))),
            );
        }
        order.issues = arrange(&order.dag, |op| {
            let known = old.get(graph.ops()[op].name.as_str()).or_else(|| old.get(replaces(op)?));
            let (place, stream) = known.copied().unwrap_or((0, None));
            let is_device = graph.ops()[op].kind == Kind::Device;
            (place, is_device.then(|| stream.unwrap_or_else(|| self.rng.random_range(0..space.streams()))))
        });
    }

    /// The best schedule found from `start`. `score` is cheap; `is_new` is asked only of would-be
    /// winners, in canonical form, and says whether they may be returned.
    pub fn minimise(
        &mut self,
        start: &Schedule,
        mut score: impl FnMut(&Schedule) -> f64,
        is_new: impl Fn(&Schedule) -> bool,
    ) -> Option<Schedule> {
        let (space, graph) = (self.space, self.space.graph());
        let is_fork = |&choice: &usize| !graph.choices()[choice].is_parameter && space.values(choice).len() > 1;
        let forks: Vec<usize> = (0..graph.choices().len()).filter(is_fork).collect();
        let mut current = Order {
            choices: start.choices.clone(),
            dag: graph.dag(&start.choices),
            issues: start.order(),
            high_priority: start.high_priority,
        };
        current.issues.iter_mut().for_each(|issue| issue.stream = issue.stream.map(|stream| stream % space.streams()));
        let (mut next, mut placer, mut schedule) = (current.clone(), Placer::default(), start.clone());
        let (mut level, mut best) = (f64::INFINITY, (f64::INFINITY, None));
        // Twins move together, so they need no more steps than one of them.
        let distinct = (0..graph.ops().len()).filter(|&op| self.kin.ops[op] == op).count();
        let steps = (WORK / graph.ops().len()).min(8 * distinct.pow(2)).max(50);
        for step in 0..steps {
            self.mutate(&mut next, &forks);
            schedule.high_priority = next.high_priority;
            schedule.choices.clone_from(&next.choices);
            placer.place(&next.dag, &next.issues, &mut schedule.actions);
            let value = score(&schedule);
            if value < best.0 {
                let canonical = schedule.canonical();
                if is_new(&canonical) {
                    best = (value, Some(canonical));
                }
            }
            let heat = HEAT.0 * (HEAT.1 / HEAT.0).powf(step as f64 / steps as f64);
            if value < level - heat * self.rng.random::<f64>().ln() {
                level = value;
                current.assign(&next);
            } else {
                next.assign(&current);
            }
        }

        let (mut lowest, mut best) = (best.0, best.1?);
        for _ in 0..steps / 20 {
            let moved = move_sync(&best, self.rng).filter(|moved| score(moved) < lowest && graph.check(moved).is_ok());
            let Some(moved) = moved else { continue };
            let moved = moved.canonical();
            let value = score(&moved);
            if value < lowest && is_new(&moved) && space.contains(&moved) {
                (lowest, best) = (value, moved);
            }
        }
        Some(best)
    }
}

/// Moves a sync a little way, or hands a stream's wait to the host. The result may be illegal.
fn move_sync(schedule: &Schedule, rng: &mut SmallRng) -> Option<Schedule> {
    let count = schedule.actions.len();
    let from = (0..count).filter(|&at| schedule.actions[at].op().is_none()).min_by_key(|_| rng.random::<u32>())?;
    let mut moved = schedule.clone();
    let action = match moved.actions.remove(from) {
        Action::StreamWait { event, .. } if rng.random_bool(0.2) => Action::HostWait { event },
        action => action,
    };
    moved.actions.insert(rng.random_range(from.saturating_sub(3)..count.min(from + 4)), action);
    Some(moved)
}
