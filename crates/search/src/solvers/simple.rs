//! The solvers that ignore times: depth-first and random.

use khumbu_core::{Graph, Process, Schedule, Walk};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rustc_hash::FxHashSet;

use super::Solver;

/// A process whose decisions are rotated by an amount that depends on a seed.
#[derive(Clone)]
struct Rotated<P>(P, u64);

impl<P: Process> Process for Rotated<P> {
    type State = P::State;
    type Decision = P::Decision;

    fn graph(&self) -> &Graph {
        self.0.graph()
    }

    fn initial(&self) -> P::State {
        self.0.initial()
    }

    fn decisions_into(&self, state: &P::State, out: &mut Vec<P::Decision>) {
        self.0.decisions_into(state, out);
        let turn = self.1.checked_rem(out.len() as u64).unwrap_or(0);
        out.rotate_left(turn as usize);
    }

    fn advance(&self, state: &mut P::State, decision: P::Decision) {
        self.0.advance(state, decision);
    }

    fn schedule(&self, state: &P::State) -> Schedule {
        self.0.schedule(state)
    }

    fn path(&self, schedule: &Schedule) -> Vec<P::Decision> {
        self.0.path(schedule)
    }

    fn describe(&self, decision: P::Decision) -> String {
        self.0.describe(decision)
    }
}

/// Proposes every schedule, depth first. The seed sets where it begins at each branch.
///
/// It holds one path of the tree, and a hash of each observed schedule that it has yet to reach.
pub struct DepthFirst<P: Process> {
    walk: Walk<Rotated<P>>,
    ahead: FxHashSet<u64>,
    latest: Option<u64>,
}

impl<P: Process> DepthFirst<P> {
    /// Starts a walk of `process`.
    pub fn new(process: P, seed: u64) -> Self {
        Self { walk: Walk::new(Rotated(process, seed)), ahead: FxHashSet::default(), latest: None }
    }
}

impl<P: Process> Solver for DepthFirst<P> {
    fn propose(&mut self) -> Option<Schedule> {
        self.walk.find(|schedule| !self.ahead.remove(self.latest.insert(schedule.fingerprint())))
    }

    fn observe(&mut self, schedule: &Schedule, _seconds: Option<f64>) {
        self.ahead.extend(Some(schedule.fingerprint()).filter(|&print| Some(print) != self.latest));
    }
}

/// Proposes random schedules. Once nearly all are taken, it finds the rest by walking.
pub struct Random<P: Process> {
    pub(super) process: P,
    pub(super) rng: SmallRng,
    pub(super) seen: FxHashSet<u64>,
    rest: Walk<P>,
}

impl<P: Process + Clone> Random<P> {
    /// Starts sampling `process`.
    pub fn new(process: P, seed: u64) -> Self {
        Self {
            rest: Walk::new(process.clone()),
            process,
            rng: SmallRng::seed_from_u64(seed),
            seen: FxHashSet::default(),
        }
    }
}

impl<P: Process> Random<P> {
    /// Any schedule, seen or not.
    pub(super) fn sample(&mut self) -> Schedule {
        self.process.sample(&mut |count| self.rng.random_range(0..count))
    }
}

impl<P: Process> Solver for Random<P> {
    fn propose(&mut self) -> Option<Schedule> {
        const ATTEMPTS: usize = 50;
        for _ in 0..ATTEMPTS {
            let schedule = self.sample();
            if self.seen.insert(schedule.fingerprint()) {
                return Some(schedule);
            }
        }
        self.rest.find(|schedule| self.seen.insert(schedule.fingerprint()))
    }

    fn observe(&mut self, schedule: &Schedule, _seconds: Option<f64>) {
        self.seen.insert(schedule.fingerprint());
    }
}
