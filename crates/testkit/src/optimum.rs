//! A yardstick for solvers: how fast a simulated machine can go.

use khumbu_core::{Process, Schedule, Space};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// The least of `seconds` that annealing finds in `steps` moves of one op, for one set of choices.
/// It runs on the machine itself, without noise, and shares no code with the solvers.
pub fn best_order(space: &Space, start: &Schedule, steps: usize, seconds: impl Fn(&Schedule) -> f64) -> f64 {
    /// At first, a move that costs this share of the time is taken about one time in three.
    const HEAT: f64 = 0.01;
    let (graph, mut rng) = (space.graph(), SmallRng::seed_from_u64(1));
    let (dag, mut order) = (graph.dag(&start.choices), start.order());
    let mut level = seconds(start);
    let mut best = level;
    for step in 0..steps {
        let mut next = order.clone();
        let mut issue = next.remove(rng.random_range(0..next.len()));
        if issue.stream.is_some() && rng.random() {
            issue.stream = Some(rng.random_range(0..space.streams()));
        }
        let first = next.iter().rposition(|other| dag.precedes(other.op, issue.op)).map_or(0, |place| place + 1);
        let last = next.iter().position(|other| dag.precedes(issue.op, other.op)).unwrap_or(next.len());
        next.insert(rng.random_range(first..=last), issue);
        let time = seconds(&graph.place(start.choices.clone(), &next));
        if (time / level).ln() < -HEAT * (1.0 - step as f64 / steps as f64) * rng.random::<f64>().ln() {
            (order, level, best) = (next, time, best.min(time));
        }
    }
    best
}
