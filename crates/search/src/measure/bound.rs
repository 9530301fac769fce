//! How fast any order of a step's ops could be, judged from the profile of one.

use khumbu_core::{Graph, Interval, Kind, Profile, Schedule};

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
/// Steps that run ahead overlap, so the critical path of one is no bound for them. Only the work on each resource is.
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

/// The seconds of the longest chain of ops that depend on each other.
fn critical_path(graph: &Graph, schedule: &Schedule, seconds: &[f64]) -> f64 {
    let dag = graph.dag(&schedule.choices);
    let mut ends = vec![0.0; seconds.len()];
    for &op in dag.ops() {
        ends[op] = seconds[op] + dag.predecessors(op).iter().map(|&earlier| ends[earlier]).fold(0.0, f64::max);
    }
    ends.into_iter().fold(0.0, f64::max)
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
    let mut without_cores = Bound { seconds: on_host, limit: Limit::Host };
    if !graph.runs_ahead(schedule) {
        let seconds = critical_path(graph, schedule, seconds);
        without_cores = greater(without_cores, Bound { seconds, limit: Limit::CriticalPath });
    }
    match profile.cores {
        Some(cores) => greater(Bound { seconds: on_cores / cores as f64, limit: Limit::Cores(cores) }, without_cores),
        None => without_cores,
    }
}
