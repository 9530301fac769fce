//! How fast any order of a step's ops could be, judged from the profile of one.

use std::collections::BTreeMap;

use khumbu_core::{Dag, Graph, Interval, Kind, Profile, Schedule};

/// What keeps a step from being faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The longest chain of ops that depend on each other.
    CriticalPath,
    /// The host's own ops.
    Host,
    /// The work of the host and the streams together, on this many cores.
    Cores(usize),
}

/// A time that no order can beat, and why.
#[derive(Clone, Copy, Debug)]
pub struct Bound {
    /// Seconds per step.
    pub seconds: f64,
    /// What takes that long.
    pub limit: Limit,
}

/// The bound for the choices of `schedule`, if its ops take as long as in `profiles`, of which there
/// is one for each rank. Messages count as free, since an order may hide them.
///
/// Steps that run ahead overlap, so a chain of ops bounds them only if it must end before it can begin again.
pub fn lower_bound(graph: &Graph, schedule: &Schedule, profiles: &[Profile]) -> Option<Bound> {
    let mut ranks: Vec<Vec<f64>> = profiles.iter().map(|profile| durations(graph, schedule, profile)).collect();
    // A host op may have spent its time waiting for another rank, so only the quickest rank shows its work.
    for op in (0..graph.ops().len()).filter(|&op| graph.ops()[op].kind == Kind::Host) {
        let least = ranks.iter().map(|seconds| seconds[op]).fold(f64::INFINITY, f64::min);
        ranks.iter_mut().for_each(|seconds| seconds[op] = least);
    }
    ranks.iter().zip(profiles).map(|(seconds, profile)| of_rank(graph, schedule, profile, seconds)).reduce(greater)
}

/// Of equal bounds, the first.
fn greater(first: Bound, second: Bound) -> Bound {
    if second.seconds > first.seconds { second } else { first }
}

/// The seconds of each op's own work, by its index.
fn durations(graph: &Graph, schedule: &Schedule, profile: &Profile) -> Vec<f64> {
    let mut seconds = vec![0.0; graph.ops().len()];
    for ((action, on_host), on_device) in schedule.actions.iter().zip(&profile.host).zip(&profile.device) {
        let Some(op) = action.op() else { continue };
        seconds[op] = match graph.ops()[op].kind {
            Kind::Wait => 0.0,
            Kind::Device => on_device.map_or(0.0, |ran| ran.end - ran.start),
            _ => (on_host.end - on_host.start - lent_to_streams(profile, on_host)).max(0.0),
        };
    }
    seconds
}

/// The part of `busy` that the host may have spent on running queued device ops.
fn lent_to_streams(profile: &Profile, busy: &Interval) -> f64 {
    if profile.cores.is_none() {
        return 0.0;
    }
    let inside = profile.device.iter().flatten().filter(|ran| busy.start <= ran.start && ran.end <= busy.end);
    inside.map(|ran| ran.end - ran.start).sum()
}

/// For each op, the seconds of the longest chain of dependent ops that ends with it, among the ops that `counts` accepts.
fn chains(dag: &Dag, seconds: &[f64], counts: impl Fn(usize) -> bool) -> Vec<f64> {
    let mut ends = vec![0.0; seconds.len()];
    for &op in dag.ops().iter().filter(|&&op| counts(op)) {
        ends[op] = seconds[op] + dag.predecessors(op).iter().map(|&earlier| ends[earlier]).fold(0.0, f64::max);
    }
    ends
}

/// The seconds of the longest chain of dependent ops that no two steps can be in at once.
fn critical_path(graph: &Graph, schedule: &Schedule, seconds: &[f64]) -> f64 {
    let dag = graph.dag(&graph.without_late_ops(&schedule.choices));
    if !graph.runs_ahead(schedule) {
        return chains(&dag, seconds, |_| true).into_iter().fold(0.0, f64::max);
    }
    // An op keeps its stream, so it never overlaps itself.
    let mut longest = seconds.iter().copied().fold(0.0, f64::max);
    let mut chains_from = BTreeMap::new();
    for (last, first) in dag.ties_to_next_step() {
        let from_first = || chains(&dag, seconds, |op| op == first || dag.precedes(first, op));
        longest = longest.max(chains_from.entry(first).or_insert_with(from_first)[last]);
    }
    longest
}

/// The greatest of the critical path, the host's own work, and the work for each core.
fn of_rank(graph: &Graph, schedule: &Schedule, profile: &Profile, seconds: &[f64]) -> Bound {
    let (mut on_host, mut on_cores) = (0.0, 0.0);
    for (index, action) in schedule.actions.iter().enumerate() {
        let Some(op) = action.op() else { continue };
        if action.stream().is_none() {
            on_host += seconds[op];
        }
        if !profile.sleeping.contains(&index) {
            on_cores += seconds[op];
        }
    }
    let chain = Bound { seconds: critical_path(graph, schedule, seconds), limit: Limit::CriticalPath };
    let without_cores = greater(Bound { seconds: on_host, limit: Limit::Host }, chain);
    match profile.cores {
        Some(cores) => greater(Bound { seconds: on_cores / cores as f64, limit: Limit::Cores(cores) }, without_cores),
        None => without_cores,
    }
}
