//! Minimises a score over a space that is too large to list.
//!
//! Simulated annealing moves ops, streams and choices, with every sync placed tightly. Then a
//! short descent moves the syncs of the best order found.

use std::sync::Arc;

use khumbu_core::{Action, Dag, Issue, Kind, Placer, Process, Schedule, Space};
use rand::Rng;
use rand::rngs::SmallRng;
use rustc_hash::FxHashMap;

/// Steps times ops. It keeps a proposal's cost level as graphs grow.
const WORK: usize = 300_000;
/// The first and last temperature, in log time.
const HEAT: (f64, f64) = (1e-2, 2e-4);

#[derive(Clone)]
struct Order {
    choices: Vec<Option<usize>>,
    dag: Arc<Dag>,
    issues: Vec<Issue>,
    high_priority: u64,
}

impl Order {
    fn mutate(&mut self, space: &Space, rng: &mut SmallRng) {
        let streams = space.streams();
        if space.has_priorities() && rng.random_range(0..self.issues.len() + streams) < streams {
            self.high_priority ^= 1 << rng.random_range(0..streams);
            return;
        }
        if self.issues.is_empty() || rng.random_range(0..self.issues.len() + self.choices.len()) < self.choices.len() {
            return self.rechoose(space, rng);
        }
        let from = rng.random_range(0..self.issues.len());
        if self.issues[from].stream.is_some() && rng.random_bool(0.5) {
            self.issues[from].stream = Some(rng.random_range(0..streams));
            if rng.random_bool(0.5) {
                return;
            }
        }
        let reach = if rng.random_bool(0.5) { 4 } else { self.issues.len() };
        self.drag(from, rng.random_range(from.saturating_sub(reach)..self.issues.len().min(from + reach + 1)));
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

    /// Changes one choice, and keeps each op that remains as near its place as the new edges allow.
    fn rechoose(&mut self, space: &Space, rng: &mut SmallRng) {
        let (graph, streams) = (space.graph(), space.streams());
        let changed = rng.random_range(0..self.choices.len());
        self.choices = graph.choose(|choice| {
            self.choices[choice]
                .filter(|_| choice != changed)
                .unwrap_or_else(|| space.values(choice)[rng.random_range(0..space.values(choice).len())])
        });
        self.dag = graph.dag(&self.choices);
        let name = |op: usize| graph.ops()[op].name.as_str();
        let old: FxHashMap<_, _> =
            self.issues.iter().enumerate().map(|(place, issue)| (name(issue.op), (place, issue.stream))).collect();
        let (mut places, mut issues) = (vec![0; graph.ops().len()], Vec::new());
        for &op in self.dag.ops() {
            let (place, stream) = old.get(name(op)).copied().unwrap_or((0, None));
            places[op] = self.dag.predecessors(op).iter().map(|&before| places[before]).fold(place, usize::max);
            let device = graph.ops()[op].kind == Kind::Device;
            issues.push(Issue { op, stream: device.then(|| stream.unwrap_or_else(|| rng.random_range(0..streams))) });
        }
        issues.sort_by_key(|issue| places[issue.op]);
        self.issues = issues;
    }
}

/// The best schedule found from `start`. `score` is cheap; `penalty` is asked only of would-be
/// winners, in canonical form, and is infinite for one that may not be returned.
pub(super) fn minimise(
    space: &Space,
    start: &Schedule,
    rng: &mut SmallRng,
    mut score: impl FnMut(&Schedule) -> f64,
    penalty: impl Fn(&Schedule) -> f64,
) -> Option<Schedule> {
    let graph = space.graph();
    let mut current = Order {
        choices: start.choices.clone(),
        dag: graph.dag(&start.choices),
        issues: start.order(),
        high_priority: start.high_priority,
    };
    current.issues.iter_mut().for_each(|issue| issue.stream = issue.stream.map(|stream| stream % space.streams()));
    let (mut next, mut placer, mut schedule) = (current.clone(), Placer::default(), start.clone());
    let (mut level, mut best) = (f64::INFINITY, (f64::INFINITY, None));
    let steps = (WORK / graph.ops().len()).min(8 * graph.ops().len().pow(2)).max(50);
    for step in 0..steps {
        next.mutate(space, rng);
        schedule.high_priority = next.high_priority;
        schedule.choices.clone_from(&next.choices);
        placer.place(&next.dag, &next.issues, &mut schedule.actions);
        let value = score(&schedule);
        if value < best.0 {
            let canonical = schedule.canonical();
            let value = value + penalty(&canonical);
            if value < best.0 {
                best = (value, Some(canonical));
            }
        }
        let heat = HEAT.0 * (HEAT.1 / HEAT.0).powf(step as f64 / steps as f64);
        let (to, from) = if value < level - heat * rng.random::<f64>().ln() {
            level = value;
            (&mut current, &next)
        } else {
            (&mut next, &current)
        };
        to.choices.clone_from(&from.choices);
        to.dag.clone_from(&from.dag);
        to.issues.clone_from(&from.issues);
        to.high_priority = from.high_priority;
    }

    let (mut lowest, mut best) = (best.0, best.1?);
    for _ in 0..steps / 20 {
        let Some(moved) = move_sync(&best, rng).filter(|moved| score(moved) < lowest && graph.check(moved).is_ok())
        else {
            continue;
        };
        let moved = moved.canonical();
        let value = score(&moved) + penalty(&moved);
        if value < lowest && space.contains(&moved) {
            (lowest, best) = (value, moved);
        }
    }
    Some(best)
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
